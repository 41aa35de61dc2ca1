"""A private copy of a workspace, in which a replay can write without writing twice."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from functools import partial

from enactor._errors import SandboxError
from enactor.journal._contents import read_contents
from enactor.journal._records import ActionRecord, CallRecord, ChangeRecord
from enactor.journal._store import Journal
from enactor.session._files.history import FileHistory, outcome_of
from enactor.session._temporary import ClaimedFolder
from enactor.workspace._files import FileRefused, open_file
from enactor.workspace._scan import Scanner
from enactor.workspace._tree import (
    Entry,
    Tree,
    differences,
    in_working_order,
    put,
    status_of,
    updated,
)


class PrivateCopy:
    def __init__(self, journal: Journal, folder: str, expose: tuple[str, ...]) -> None:
        self._journal, self._folder = journal, folder
        self._run: str | None = None
        self._history = FileHistory(journal, None)
        self._claimed = ClaimedFolder("enactor-copy-", "files")
        self.path = self._claimed.path
        with contextlib.suppress(OSError):
            status = os.stat(folder)
            os.chown(self.path, status.st_uid, status.st_gid)
        self._scanner = Scanner(self.path, expose=expose)
        self._given: Tree = {}  # what is here, but for what code has done since
        self._due: list[ChangeRecord] = []
        self._used: set[str] = set()

    def stage(self, action: ActionRecord) -> None:
        """Be as the folder was when this action began."""
        if action.run != self._run:
            self._run, self._history = action.run, FileHistory(self._journal, action.run)
        self.become(self._history.tree(before_action=action.number))
        own = (row for row in self._history.rows if row.action == action.number)
        self._due = [row for row in own if row.moment and row.author in ("tool", "user")]

    def before_answer(self, call: CallRecord | None) -> None:
        """Put in what others had changed by the time of this answer; with None, all of it."""
        last = float("inf") if call is None else (call.answered or 0) + 1
        if rows := [row for row in self._due if row.moment <= last]:
            self._due = self._due[len(rows) :]
            self.receive(outcome_of(rows))

    def become(self, tree: Tree) -> None:
        self.take_changes()
        self.receive(differences(self._given, tree))
        self._scanner.mirror_hidden(self._folder)

    def receive(self, changes: Mapping[str, Entry | None]) -> None:
        changes = self._scanner.without_hidden(changes)
        done: dict[str, Entry | None] = {}
        folders = {p: e for p, e in changes.items() if e and e.kind == "folder"}
        for path, entry in in_working_order(changes):
            if entry and entry.kind == "file" and not (entry.is_kept or self._is_live(path, entry)):
                entry = None  # code that needs it will diverge
            if path in self._given and self.was_used(path):
                self._used.add(path)
            try:
                opened = folders[path]._replace(mode=0o700) if path in folders else entry
                put(self.path, path, opened, self._contents(path, entry), in_place=True)
            except FileRefused as refusal:
                if entry:
                    raise SandboxError(
                        f"Cannot copy the workspace for a replay: {refusal} "
                        "Free some disk space, or set TMPDIR to a folder that has it."
                    ) from None
            else:
                done[path] = entry
        for path in sorted(folders, reverse=True):  # last, since one may be closed to writing
            with contextlib.suppress(FileRefused):
                put(self.path, path, folders[path])
        if done:
            self._given = updated(self._given, done)
            self._scanner.tree = updated(self._scanner.tree, done)

    def take_changes(self) -> dict[str, Entry | None]:
        """What code has changed here since the last time of asking."""
        tree = self._scanner.scan()
        changes, self._given = differences(self._given, tree), tree
        return changes

    def watch(self) -> None:
        self._scanner.watch()

    def was_used(self, path: str) -> bool:
        """Code has read or written the file. Each is given with its two times equal."""
        status, given = status_of(self.path, path), self._given.get(path)
        if status is None or given is None or given.kind != "file":
            return path in self._used
        return path in self._used or status.st_atime_ns != status.st_mtime_ns

    def close(self) -> None:
        self._scanner.close()
        self._claimed.remove()

    def _is_live(self, path: str, entry: Entry) -> bool:
        status = status_of(self._folder, path)
        is_same = status and (status.st_size, status.st_mtime_ns) == (entry.size, entry.modified_ns)
        return bool(is_same) and os.access(os.path.join(self._folder, path), os.R_OK)

    def _contents(self, path: str, entry: Entry | None) -> Iterator[bytes]:
        assert entry
        kept = read_contents(self._journal, entry.identity) if entry.is_kept else None
        yield from chunks_of(self._folder, path) if kept is None else [kept]


def chunks_of(folder: str, path: str) -> Iterator[bytes]:
    with open_file(folder, path) as file:
        yield from iter(partial(file.read, 1 << 20), b"")
