"""What the journal holds of a workspace: the folder as a run found it, and each change since."""

import contextlib
import json
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from enactor._errors import JournalError
from enactor.gate import Account
from enactor.journal import (
    MAX_FILE_BYTES,
    MAX_NEW_BYTES,
    ActionRecord,
    AtLeast,
    Author,
    ChangeRecord,
    Contents,
    FolderRecord,
    Journal,
    Not,
    read_contents,
)
from enactor.session._artifacts import Artifact, artifacts_of, media_type_of
from enactor.session._toolbox import Toolbox
from enactor.workspace import (
    Entry,
    FileRefused,
    Scanner,
    Stamp,
    Tree,
    clean_up,
    is_same,
    read_file,
    status_of,
    updated,
)

HEARTBEAT_SECONDS = 0.1
_LAST_GASP_SECONDS = 1.0  # how long after its last heartbeat a run may still have been writing


@dataclass(frozen=True)
class Change:
    path: str
    before: Entry | None
    after: Entry | None
    is_sure: bool = True  # that the run made it


class FileHistory:
    """Of a whole conversation."""

    def __init__(self, journal: Journal, run_id: str | None) -> None:
        runs = [run.id for run in journal.lineage(run_id)] if run_id else []
        self.folders = [row for run in runs for row in journal.find(FolderRecord, run=run)]
        self.rows = [row for run in runs for row in journal.find(ChangeRecord, run=run)]
        self.first = _listing(journal, self.folders[0].listing)[0] if self.folders else {}

    def tree(self, before_action: int | None = None) -> Tree:
        """The folder as that action found it, or as it was last seen."""
        rows = self.rows
        if before_action is not None:
            rows = [row for row in rows if (row.action, row.moment) <= (before_action, 0)]
        return updated(self.first, outcome_of(rows))

    def tree_after(self, action: int) -> Tree:
        return updated(self.first, outcome_of(row for row in self.rows if row.action <= action))


def named(paths: Collection[str], most: int = 5) -> str:
    rest = f" and {len(paths) - most:,} more" if len(paths) > most else ""
    return ", ".join(map(repr, sorted(paths)[:most])) + rest


def versions_of(row: ChangeRecord) -> tuple[Entry | None, Entry | None]:
    return _entry(row.before), _entry(row.after)


def outcome_of(rows: Iterable[ChangeRecord]) -> dict[str, Entry | None]:
    return {row.path: _entry(row.after) for row in rows}


def net_changes(rows: Iterable[ChangeRecord]) -> list[Change]:
    """The run's own changes, each from the last version that it did not write."""
    changes: dict[str, Change] = {}
    interrupted: set[str] = set()
    for row in rows:
        if row.author == "user":
            interrupted.add(row.path)
            continue
        earlier = None if row.path in interrupted else changes.get(row.path)
        interrupted.discard(row.path)
        before = earlier.before if earlier else _entry(row.before)
        changes[row.path] = Change(row.path, before, _entry(row.after), row.author != "unknown")
    return [change for _, change in sorted(changes.items()) if not _is_void(change)]


def removed_files(journal: Journal, run_id: str) -> frozenset[str]:
    """The paths that changed during the run, and held no file when it last saw them."""
    last = outcome_of(journal.find(ChangeRecord, run=run_id))
    return frozenset(path for path, entry in last.items() if not entry or entry.kind != "file")


def author_after_crash(folder: FolderRecord, path: str) -> Author:
    """Who made a change that was found only after the run's process had died."""
    while (status := status_of(folder.path, path)) is None and path:
        path = path.rpartition("/")[0]  # a deletion marks the folder that held it
    if status is None:
        return "unknown"
    if status.st_ctime <= folder.seen:
        return "code"
    return "unknown" if status.st_ctime <= folder.seen + _LAST_GASP_SECONDS else "user"


def keep_listing(contents: Contents, scanner: Scanner) -> str:
    return contents.keep(json.dumps([scanner.tree, scanner.stamps], sort_keys=True).encode())


def primed_scanner(
    journal: Journal, folder: str, contents: Contents | None, expose: Sequence[str]
) -> Scanner:
    """One that does not read again what the latest run in this folder kept."""
    scanner = Scanner(folder, contents, expose)
    keeps = AtLeast(contents is not None)
    for row in journal.find(
        FolderRecord, path=folder, keeps_contents=keeps, order=["-seen"], limit=1
    ):
        scanner.tree, scanner.stamps = _listing(journal, row.listing)
    return scanner


def as_text(entry: Entry | None) -> str | None:
    return json.dumps(entry) if entry else None


def contents_of(journal: Journal, runs: list[str]) -> Iterator[str]:
    """The SHA-256 of everything that these runs' rows name."""
    for listing in {row.listing for row in journal.find(FolderRecord, run=runs)}:
        yield listing
        yield from (entry.identity for entry in _listing(journal, listing)[0].values())
    for row in journal.find(ChangeRecord, run=runs):
        yield from (entry.identity for entry in map(_entry, (row.before, row.after)) if entry)
    for action in journal.find(ActionRecord, run=runs, artifacts=Not(None)):
        yield from (artifact.sha256 for artifact in artifacts_of(action))


def _listing(journal: Journal, sha256: str) -> tuple[Tree, dict[str, Stamp]]:
    tree, stamps = json.loads(read_contents(journal, sha256) or "[{}, {}]")
    entries = {path: Entry(*fields) for path, fields in tree.items()}
    return entries, {path: tuple(stamp) for path, stamp in stamps.items()}


def _entry(text: str | None) -> Entry | None:
    return Entry(*json.loads(text)) if text else None


def _is_void(change: Change) -> bool:
    return is_same(change.before, change.after)


class Recorder:
    """Invariant: the rows that were saved lead from the first listing to `tree`."""

    def __init__(self, toolbox: Toolbox, account: Account) -> None:
        assert toolbox.access.folder
        self._toolbox, self._account = toolbox, account
        self.folder, self._read_only = toolbox.access.folder, toolbox.access.read_only
        self.journal = account.log.journal
        self._contents = Contents(self.journal)
        store = None if self._read_only else self._contents
        self.scanner = primed_scanner(self.journal, self.folder, store, toolbox.access.expose)
        self.record: FolderRecord | None = None
        self.tree: Tree = {}
        self.rows: list[ChangeRecord] = []  # of this run
        self.action = self.moment = 0  # where the next rows belong
        self._at_risk: dict[str, Entry] = {}  # files whose copies pruning may have taken
        self._unkept: set[str] = set()
        self._notes: list[str] = []

    def prepare(self) -> None:
        """Keep the folder as it is, once for each run."""
        log = self._account.log
        if self.record and self.record.run == log.run.id:
            return
        self._toolbox.check_workspace(self.journal)
        self._contents.room = MAX_NEW_BYTES
        past = FileHistory(self.journal, log.latest_stored)
        tree = self.scanner.scan(reads_all=False)
        if not self._read_only and clean_up(self.scanner):
            tree = self.scanner.scan(reads_all=False)
        self.scanner.watch()
        self.tree = self.scanner.without_hidden(past.tree()) if past.folders else tree
        self.rows = [row for row in past.rows if row.run == log.run.id]
        record = next((row for row in past.folders if row.run == log.run.id), None)
        if record is None:
            self.scanner.scan(reads_all=False)  # stamps what has settled since
            self.tree = self.tree if past.folders else self.scanner.tree
            listing = keep_listing(self._contents, self.scanner)
            self._contents.flush()
            keeps = not self._read_only
            record = FolderRecord(log.run.id, self.folder, listing, keeps, time.time())
            log.save(record)
            if keeps:
                log.flush()  # from here on, pruning spares what the listing names
                if self._contents.missing([listing]):
                    keep_listing(self._contents, self.scanner)
                    self._contents.flush()
                self._secure_copies(self.scanner.tree)
        self.record, self._unkept = record, set()
        self._warn_of_unkept(tree)

    def save(self, changes: Mapping[str, Entry | None], author: Author) -> None:
        self._contents.flush()
        log, first = self._account.log, len(self.rows)
        for path, entry in changes.items():
            before, after = as_text(self.tree.get(path)), as_text(entry)
            place = (len(self.rows), self.action, self.moment)
            self.rows.append(ChangeRecord(log.run.id, *place, author, path, before, after))
        if changes:
            log.save_together(self.rows[first:])
            self.tree = updated(self.tree, changes)
            self._warn_of_unkept(changes)
        if not self._read_only:
            # The next flush that matters reports it, and the next save tries again.
            with contextlib.suppress(JournalError):
                self._secure_copies(changes)

    def report(self, action: int) -> tuple[list[Artifact], set[str], list[str]]:
        """The action's artifacts, all the paths that changed in it, and the notes so far."""
        own = [row for row in self.rows if row.action == action]
        paths = {row.path for row in own}
        made = [
            Artifact(change.path, media_type_of(change.path), entry.size, entry.identity)
            for change in net_changes(own)
            if (entry := change.after) and entry.kind == "file" and change.is_sure
        ]
        notes, self._notes = self._notes, []
        return made, paths, notes

    def warn(self, warning: str) -> None:
        """Tell the user and the model."""
        self._account.log.warn(warning)
        self.tell(warning)

    def tell(self, note: str) -> None:
        self._notes.append(note)

    def _secure_copies(self, entries: Mapping[str, Entry | None]) -> None:
        """Call once the rows that name these are saved, and before the run changes them.

        A copy may be another run's too, and go when that is pruned. Pruning spares what committed
        rows name, so what is there after the commit stays; the rest is read from the folder again.
        """
        self._at_risk |= {p: e for p, e in entries.items() if e and e.kind == "file" and e.is_kept}
        if not self._at_risk:
            return
        self._account.log.flush()
        lost = self._contents.missing(entry.identity for entry in self._at_risk.values())
        for path, entry in self._at_risk.items():
            if entry.identity in lost:
                with contextlib.suppress(FileRefused):
                    self._contents.restore(entry.identity, read_file(self.folder, path, entry.size))
        self._contents.flush()
        self._at_risk = {}

    def _warn_of_unkept(self, entries: Mapping[str, Entry | None]) -> None:
        paths = {path for path, entry in entries.items() if entry and not entry.is_kept}
        if not self._read_only and (paths := paths - self._unkept):
            self._unkept |= paths
            self.warn(
                f"No copy is kept of {named(paths)}, so a change there cannot be undone. The "
                f"journal keeps readable files of up to {MAX_FILE_BYTES >> 20} MB, and "
                f"{MAX_NEW_BYTES >> 20:,} MB for a run."
            )
