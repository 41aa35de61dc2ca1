"""What a run changed in its workspace, and putting it back."""

import hashlib
import os
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from enactor._errors import UsageError
from enactor.journal import (
    MAX_FILE_BYTES,
    ChangeRecord,
    Journal,
    has_contents,
    read_contents,
)
from enactor.session._files.history import (
    Change,
    FileHistory,
    as_text,
    author_after_crash,
    named,
    net_changes,
    primed_scanner,
)
from enactor.session._settings import RunSpec
from enactor.workspace import (
    Entry,
    FileRefused,
    Tree,
    carry,
    chunks_of,
    clean_up,
    differences,
    in_working_order,
    is_moving,
    is_same,
    read_file,
    store_of,
    stores_among,
)

_CHANGED_SINCE = "it has changed since the run"
_NOT_KEPT = "no copy of it was kept"
_OCCUPIED = "it holds files that stay"


@dataclass
class Undone:
    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # with the reason


class RunChanges:
    def __init__(self, journal: Journal, run_id: str) -> None:
        self._journal, self._run = journal, run_id
        self._history = FileHistory(journal, run_id)
        self._record = next((row for row in self._history.folders if row.run == run_id), None)
        self.folder = self._record.path if self._record else None
        self._rows = [row for row in self._history.rows if row.run == run_id] + self._unrecorded()
        self.changes = net_changes(self._rows)

    def contents(self, path: str, entry: Entry) -> bytes | None:
        """None if the journal does not have them, and the folder no longer does."""
        if (kept := read_contents(self._journal, entry.identity)) is not None or not self.folder:
            return kept
        try:
            found = read_file(self.folder, path, min(entry.size, MAX_FILE_BYTES))
        except FileRefused:
            return None
        return found if hashlib.sha256(found).hexdigest() == entry.identity else None

    def undo(self) -> Undone:
        """A path that is not as the run left it is never touched, so this is safe to repeat."""
        if not self._journal.leases.acquire(self._run):
            raise UsageError(f"The run {self._run} is still going. Let it end, or stop it, first.")
        try:
            return self._undo(self.folder) if self.folder else Undone()
        finally:
            self._journal.leases.release(self._run)

    def _undo(self, folder: str) -> Undone:
        if not os.path.isdir(folder):
            raise UsageError(f"The workspace {folder} no longer exists. Put it back there first.")
        undone, now = Undone(), self._now(folder, cleans=True)
        due = {c.path: c for c in self.changes if not is_same(now.get(c.path), c.before)}
        moved = _moved(due.values(), now)
        staying = self._stores_that_stay(now)
        for path, change in due.items():
            reason = staying.get(store_of(path)) or _obstacle(change, now.get(path), path in moved)
            if reason or (reason := self._missing(change, moved)):
                undone.skipped[path] = reason
        _spare_last_copies(due, now, undone.skipped)
        changes = {path: c.before for path, c in due.items() if path not in undone.skipped}

        def contents(path: str) -> Iterable[bytes]:
            if path in moved:
                return chunks_of(folder, moved[path])
            before = changes[path]
            return [(before and read_contents(self._journal, before.identity)) or b""]

        try:
            undone.skipped |= dict.fromkeys(carry(folder, now, changes, contents), _OCCUPIED)
        except FileRefused as refusal:
            now = self._now(folder)
            left = (path for path, entry in changes.items() if not is_same(now.get(path), entry))
            undone.skipped |= dict.fromkeys(left, str(refusal).removesuffix("."))
        if any(map(is_moving, now)):
            self._now(folder, cleans=True)
        undone.skipped = dict(sorted(undone.skipped.items()))
        for path, before in in_working_order(changes):
            if path not in undone.skipped:
                (undone.restored if before else undone.removed).append(path)
        return undone

    def _missing(self, change: Change, moved: Container[str]) -> str | None:
        old = change.before
        if old is None or old.kind != "file" or change.path in moved:
            return None
        return None if has_contents(self._journal, old.identity) else _NOT_KEPT

    def _stores_that_stay(self, now: Tree) -> dict[str, str]:
        """With the reason. To undo a part of a repository or a database would corrupt it."""
        own = {change.path: change for change in self.changes}
        obstacles: dict[str, str | None] = dict.fromkeys(
            differences(self._history.tree(), now).keys() - own.keys(), _CHANGED_SINCE
        )
        for path, change in own.items():
            if not is_same(now.get(path), change.before):
                obstacles[path] = _obstacle(change, now.get(path))
        written: set[str] = set()
        for row in self._rows:
            if row.author != "user":
                written.add(store_of(row.path))
            elif store_of(row.path) in written:
                obstacles[row.path] = "you changed it during the run"
        stores = stores_among([*own, *obstacles])
        return {
            store: f"{store} is undone whole or not at all ({path}: {reason})"
            for path, reason in sorted(obstacles.items(), reverse=True)
            if reason and (store := store_of(path)) in stores
        }

    def _unrecorded(self) -> list[ChangeRecord]:
        """What an action has done that is still running, or whose process was killed."""
        last = self._journal.last_action(self._run)
        if not (self._record and self._record.keeps_contents and last):
            return []
        if last.status != "running":
            return []
        known, rows = self._history.tree(), []
        for path, entry in differences(known, self._now(self._record.path)).items():
            author = author_after_crash(self._record, path)
            versions = as_text(known.get(path)), as_text(entry)
            rows.append(ChangeRecord(self._run, 0, last.number, 0, author, path, *versions))
        return rows

    def _now(self, folder: str, *, cleans: bool = False) -> Tree:
        workspace = RunSpec.of(self._journal.run(self._run)).workspace
        # A run that was stored without `expose` had nothing hidden from it.
        expose = workspace.expose if "expose" in workspace.model_fields_set else ["**"]
        scanner = primed_scanner(self._journal, folder, None, expose)
        tree = scanner.scan()
        return scanner.scan() if cleans and clean_up(scanner) else tree


def _moved(changes: Iterable[Change], now: Tree) -> dict[str, str]:
    """Where each file is now that the run only moved, and of which no copy was kept."""
    changes = list(changes)
    places = {
        (entry.size, entry.modified_ns): change.path
        for change in changes
        if (entry := now.get(change.path)) and entry.kind == "file"
    }
    return {
        change.path: places[old.size, old.modified_ns]
        for change in changes
        if (old := change.before) and not old.is_kept and (old.size, old.modified_ns) in places
    }


def _spare_last_copies(due: Mapping[str, Change], now: Tree, skipped: dict[str, str]) -> None:
    """What the run made of a file that cannot be put back may be all that is left of it."""
    lost = [path for path in skipped if (old := due[path].before) and not old.is_kept]
    if lost := [path for path in lost if path not in now]:
        reason = f"it may be all that is left of {named(lost)}"
        made = (path for path, change in due.items() if change.after and not change.after.is_kept)
        skipped |= {path: reason for path in made if path not in skipped}


def _obstacle(change: Change, now: Entry | None, is_moved: bool = False) -> str | None:
    """Why this change cannot be undone."""
    # An undo that was killed may have just made way for a file in place of a folder.
    kinds = {entry.kind for entry in (change.before, change.after) if entry}
    if not (is_same(now, change.after) or (now is None and len(kinds) > 1)):
        return _CHANGED_SINCE
    if not change.is_sure:
        return "it changed just as the run was killed, so the change may be yours"
    if change.before and change.before.kind == "file" and not (change.before.is_kept or is_moved):
        return _NOT_KEPT
    return None
