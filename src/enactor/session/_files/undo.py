"""What a run changed in its workspace, and putting it back."""

import errno
import hashlib
import json
import os
from dataclasses import dataclass, field

from enactor._errors import UsageError
from enactor.journal._contents import MAX_FILE_BYTES, read_contents
from enactor.journal._records import ActionRecord, ChangeRecord, RunRecord
from enactor.journal._store import Journal
from enactor.session._files.history import (
    Change,
    FileHistory,
    as_text,
    author_after_crash,
    net_changes,
    primed_scanner,
)
from enactor.workspace._files import FileRefused, read_file
from enactor.workspace._stores import store_of, stores_among
from enactor.workspace._tree import Entry, Tree, differences, in_working_order, is_same, put

_CHANGED_SINCE = "it has changed since the run"
_NOT_KEPT = "no copy of it was kept"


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
        undone, now = Undone(), self._now(folder)
        due = {c.path: c for c in self.changes if not is_same(now.get(c.path), c.before)}
        staying = self._stores_that_stay(now)
        for path, before in in_working_order({path: c.before for path, c in due.items()}):
            reason = staying.get(store_of(path)) or self._put_back(folder, due[path], now.get(path))
            if reason:
                undone.skipped[path] = reason
            else:
                (undone.restored if before else undone.removed).append(path)
        return undone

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

    def _put_back(self, folder: str, change: Change, now: Entry | None) -> str | None:
        """Returns why it was not done."""
        if reason := _obstacle(change, now):
            return reason
        before, contents = change.before, b""
        if before and before.kind == "file":
            if (kept := read_contents(self._journal, before.identity)) is None:
                return _NOT_KEPT
            contents = kept
        try:
            put(folder, change.path, before, [contents])
        except FileRefused as refusal:
            is_occupied = os.strerror(errno.ENOTEMPTY) in str(refusal)
            return "it holds files that stay" if is_occupied else str(refusal).removesuffix(".")
        return None

    def _unrecorded(self) -> list[ChangeRecord]:
        """What an action has done that is still running, or whose process was killed."""
        latest = "run = ? ORDER BY number DESC LIMIT 1"
        last = self._journal.select(ActionRecord, latest, self._run)
        if not (self._record and self._record.keeps_contents and last):
            return []
        if last[0].status != "running":
            return []
        known, rows = self._history.tree(), []
        for path, entry in differences(known, self._now(self._record.path)).items():
            author = author_after_crash(self._record, path)
            versions = as_text(known.get(path)), as_text(entry)
            rows.append(ChangeRecord(self._run, 0, last[0].number, 0, author, path, *versions))
        return rows

    def _now(self, folder: str) -> Tree:
        (run,) = self._journal.select(RunRecord, "id = ?", self._run)
        # A run that was stored without `expose` had nothing hidden from it.
        expose = (json.loads(run.options).get("workspace") or {}).get("expose", ["**"])
        return primed_scanner(self._journal, folder, None, expose).scan()


def _obstacle(change: Change, now: Entry | None) -> str | None:
    """Why this change cannot be undone."""
    if not is_same(now, change.after):
        return _CHANGED_SINCE
    if not change.is_sure:
        return "it changed just as the run was killed, so the change may be yours"
    if change.before and change.before.kind == "file" and not change.before.is_kept:
        return _NOT_KEPT
    return None
