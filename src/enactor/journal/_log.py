"""Writing one run. Rows wait in a buffer, and each flush commits all that came before it."""

import contextlib
import copy
import json
import operator
import os
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

from enactor import _threads
from enactor._errors import JournalError, UsageError
from enactor.journal._journal import Journal, columns, despite_disconnection, lost_lease
from enactor.journal._large_values import HUGE_BYTES, Outgoing, has_large_values
from enactor.journal._records import UNFINISHED, CallRecord, Record, RunRecord, RunStatus

_SOON = 0.05  # seconds
_MAX_BUFFERED_ROWS = 1000
_MAX_BUFFERED_BYTES = 8 * 2**20
_AS_ROW = {kind: operator.attrgetter(*columns(kind)) for kind in get_args(Record)}


class RunIsHeld(UsageError):
    """Another has the run's lease, and nothing was changed. A later try may succeed."""


def require_unfinished(run: RunRecord) -> RunRecord:
    if run.status not in UNFINISHED:
        raise UsageError(f"The run {run.id} has finished ({run.status}), so it cannot be resumed.")
    return run


class RunLog:
    """Holds the run's lease while it is being driven, and alone changes the run's own row.

    Invariant: the file always holds a prefix of what was saved. So once a call's intent is
    committed, everything that led the code to make that call is committed too.
    """

    def __init__(self, journal: Journal, run: RunRecord) -> None:
        self.journal, self.run = journal, run
        self._buffer: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self._bytes = 0
        self._must_sync = self._flush_is_due = self._is_failing = False
        self.holds_lease = False
        self._buffer_lock = threading.Lock()
        self._flush_lock = threading.Lock()
        self._stored_epoch: int | None = None  # None until the run's row is in the file
        self._sent_epochs: set[int] = set()  # of this lease's commits that may have been made
        self._has_lost_lease = False

    @classmethod
    def begin(
        cls,
        journal: Journal,
        kind: Literal["agent", "session"],
        options: Mapping[str, Any],
        *,
        task: str | None = None,
        parent: str | None = None,
        owner: str | None = None,
        metadata: str = "{}",
        child_of: CallRecord | None = None,
    ) -> "RunLog":
        if child_of:
            if not journal.leases.acquire(run_id := child_of.child or ""):
                raise UsageError(f"The run {run_id} is being run by another process or thread.")
        else:
            while not journal.leases.acquire(run_id := f"run_{os.urandom(6).hex()}"):
                pass
        record = RunRecord(
            run_id, kind, time.time(), json.dumps(options), task=task, parent=parent, owner=owner
        )
        record.metadata, record.delegator = metadata, child_of.run if child_of else None
        log = cls(journal, record)
        log.holds_lease = True
        log.save(record)
        return log

    @classmethod
    def take_over(cls, journal: Journal, run_id: str, *, even_finished: bool = False) -> "RunLog":
        """Become the one process that drives a run."""
        journal.run(run_id)
        if not journal.leases.acquire(run_id):
            raise RunIsHeld(f"The run {run_id} is being run by another process or thread.")
        try:
            run = journal.run(run_id)
            log = cls(journal, run if even_finished else require_unfinished(run))
        except BaseException:
            journal.leases.release(run_id)
            raise
        log.holds_lease, log._stored_epoch = True, log.run.epoch
        return log

    @property
    def is_stored(self) -> bool:
        return self._stored_epoch is not None

    @property
    def latest_stored(self) -> str | None:
        """The id of the conversation's latest run that the journal has, if it has any."""
        return self.run.id if self.is_stored else self.run.parent

    @property
    def is_failing(self) -> bool:
        """The latest commit was not made."""
        return self._is_failing

    def reclaim(self) -> None:
        """Take back the lease of a run that this log left paused, if nobody has resumed it."""
        if self.journal.leases.acquire(self.run.id):
            self.holds_lease = True
            self._has_lost_lease &= bool(self._buffer)  # those rows may be out of date
            try:
                self.flush()
                if self.journal.run(self.run.id).epoch == self.run.epoch:
                    return
            except BaseException:
                self.release()
                raise
            self.release()
        raise RunIsHeld(f"The run {self.run.id} was resumed by another process or thread.")

    def supersede(self) -> None:
        """Sandboxes that were kept from before the run was taken over are stale from now on."""
        self.run.epoch += 1
        self.save(self.run)

    def proceed(self) -> None:
        """Mark a run that was taken over as running."""
        self.run.epoch += 1
        self.mark("running")

    @property
    def warnings(self) -> list[str]:
        return list(json.loads(self.run.warnings))

    def warn(self, warning: str) -> None:
        if warning not in (warnings := self.warnings):
            self.run.warnings = json.dumps([*warnings, warning])
            self.save(self.run)

    def note_sandbox(self, config: Mapping[str, Any]) -> None:
        self.run.sandbox = json.dumps(config)
        self.save(self.run)

    def note_pins(self, pins: list[str]) -> None:
        self.run.pins = json.dumps(pins)
        self.save(self.run)

    def note_exposure(self, cause: str) -> None:
        self.run.exposure = cause
        self.save(self.run)

    def note_outcome(self, answer: bytes | None, error: str | None) -> None:
        """It is saved with the next status."""
        self.run.answer, self.run.error = answer, error

    def note_status(self, status: RunStatus, along_with: Iterable[Record] = ()) -> None:
        self.run.status = status
        self.run.ended = None if status in UNFINISHED else time.time()
        self.save_together([*along_with, self.run])

    def mark(self, status: RunStatus, along_with: Iterable[Record] = ()) -> None:
        """`note_status`, committed."""
        self.note_status(status, along_with)
        self.flush()

    def leave(self, status: RunStatus) -> None:
        """Record how the run stands, and give up its lease."""
        try:
            self.mark(status)
        finally:
            self.release()

    def release(self) -> None:
        if self.holds_lease:
            self.holds_lease = False
            self._sent_epochs.clear()
            self._has_lost_lease |= not self.journal.leases.release(self.run.id)

    def save(self, record: Record, *, durable: bool = False, size: int = 0) -> None:
        """Buffer the record as it is now. `size` is that of any large values in it."""
        kind = type(record)
        row = _AS_ROW[kind](record)
        with self._buffer_lock:
            self._buffer[kind, *row[: kind.KEY_COLUMNS]] = row
            self._must_sync |= durable
            self._bytes += size
        if size > HUGE_BYTES and self.is_stored:  # compress it while the code goes on
            _threads.spawn(self._try_to_flush)

    def save_together(self, records: Iterable[Record]) -> None:
        """No commit holds some of these without the rest."""
        rows = [(type(record), _AS_ROW[type(record)](record)) for record in records]
        keyed = {(kind, *row[: kind.KEY_COLUMNS]): row for kind, row in rows}
        with self._buffer_lock:
            self._buffer.update(keyed)

    def flush_if_large(self) -> None:
        if len(self._buffer) >= _MAX_BUFFERED_ROWS or self._bytes > _MAX_BUFFERED_BYTES:
            self._try_to_flush()

    def flush_soon(self) -> None:
        """Flush within a moment, on another thread. For rows on which no effect depends."""
        if self._is_failing or not self.is_stored:
            self.flush()
        elif not self._flush_is_due:
            self._flush_is_due = True
            _threads.call_later(_SOON, self._try_to_flush)

    def flush(self) -> None:
        """Threads that arrive during a commit share the next one. A failure keeps the rows."""
        with self._flush_lock:
            with self._buffer_lock:
                rows, durable = self._buffer, self._must_sync
                self._buffer, self._must_sync, self._bytes = {}, False, 0
            try:
                if rows:
                    despite_disconnection(lambda: self._commit(rows, durable))
            except BaseException:
                with self._buffer_lock:
                    self._buffer = rows | self._buffer
                    self._must_sync |= durable
                self._is_failing = True
                raise
            self._is_failing = False

    def _try_to_flush(self) -> None:
        self._flush_is_due = False
        with contextlib.suppress(JournalError):  # the next flush that matters reports it
            self.flush()

    def _commit(self, rows: dict[tuple[Any, ...], tuple[Any, ...]], durable: bool) -> None:
        tables: dict[type[Record], list[tuple[Any, ...]]] = {}
        for key, row in rows.items():
            tables.setdefault(key[0], []).append(row)
        large = Outgoing(self.journal, self.run.id, tables) if has_large_values(tables) else None
        with self.journal.transaction(durable=durable, scope="shared" if large else "run"):
            if self._has_lost_lease:
                raise lost_lease(self.run.id)
            self.journal.leases.fence(self.run.id, is_holder=self.holds_lease)
            if self._stored_epoch is not None:
                # The fence behind the lease, for a file system whose locks do not hold.
                stored = self.journal.select(RunRecord, ["epoch"], id=self.run.id)
                if not stored or stored[0][0] not in (self._stored_epoch, *self._sent_epochs):
                    raise JournalError(f"Another process took over or removed run {self.run.id}.")
            if large:
                large.write()
            for kind, batch in tables.items():
                self.journal.put(kind, batch)
            if RunRecord in tables and self.holds_lease:
                self._sent_epochs.add(self.run.epoch)
        if RunRecord in tables:
            self._sent_epochs.clear()
            self._stored_epoch = self.run.epoch


class ScratchLog(RunLog):
    """Passes for a run's log, and keeps nothing."""

    def __init__(self, log: RunLog) -> None:
        super().__init__(log.journal, copy.copy(log.run))

    def save(self, record: Record, *, durable: bool = False, size: int = 0) -> None:
        pass

    def save_together(self, records: Iterable[Record]) -> None:
        pass
