"""What the journal holds of a workspace: how it began, and each change since."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from enactor.journal import (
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
from enactor.session._files.artifacts import artifacts_of
from enactor.workspace import Entry, Scanner, Stamp, Tree, is_same, status_of, updated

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
