"""Writing a workspace's history: the folder as a run found it, and each change since."""

import contextlib
import time
from collections.abc import Mapping

from enactor._errors import JournalError
from enactor.gate import Account
from enactor.journal import (
    MAX_FILE_BYTES,
    MAX_NEW_BYTES,
    Author,
    ChangeRecord,
    Contents,
    FolderRecord,
)
from enactor.session._files import history
from enactor.session._files.artifacts import Artifact, media_type_of
from enactor.session._files.history import named
from enactor.session._toolbox import Toolbox
from enactor.workspace import Entry, FileRefused, Tree, clean_up, read_file, updated


class Recorder:
    """Invariant: the rows that were saved lead from the first listing to `tree`."""

    def __init__(self, toolbox: Toolbox, account: Account) -> None:
        assert toolbox.access.folder
        self._toolbox, self._account = toolbox, account
        self.folder, self._read_only = toolbox.access.folder, toolbox.access.read_only
        self.journal = account.log.journal
        self._contents = Contents(self.journal)
        store = None if self._read_only else self._contents
        self.scanner = history.primed_scanner(
            self.journal, self.folder, store, toolbox.access.expose
        )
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
        self._toolbox.check_workspace()
        self._contents.room = MAX_NEW_BYTES
        past = history.FileHistory(self.journal, log.run.id if log.is_stored else log.run.parent)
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
            listing = history.keep_listing(self._contents, self.scanner)
            self._contents.flush()
            keeps = not self._read_only
            record = FolderRecord(log.run.id, self.folder, listing, keeps, time.time())
            log.save(record)
            if keeps:
                log.flush()  # from here on, pruning spares what the listing names
                if self._contents.missing([listing]):
                    history.keep_listing(self._contents, self.scanner)
                    self._contents.flush()
                self._secure_copies(self.scanner.tree)
        self.record, self._unkept = record, set()
        self._warn_of_unkept(tree)

    def save(self, changes: Mapping[str, Entry | None], author: Author) -> None:
        self._contents.flush()
        log, first = self._account.log, len(self.rows)
        for path, entry in changes.items():
            before, after = history.as_text(self.tree.get(path)), history.as_text(entry)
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
            for change in history.net_changes(own)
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
