"""The SQLite file: opening it, writing rows in transactions, and reading them back."""

import atexit
import contextlib
import dataclasses
import functools
import os
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from enactor._errors import JournalError, UsageError
from enactor.journal import _schema
from enactor.journal._damage import damaged_column
from enactor.journal._leases import Leases
from enactor.journal._records import Record, RunRecord

R = TypeVar("R", bound=Record)
Location = str | os.PathLike[str] | None

IN_MEMORY = ":memory:"
BUSY_SECONDS = 10.0
_REMEDIES = {
    "SQLITE_BUSY": "Another program holds it locked; end that program, or try again.",
    "SQLITE_FULL": "Free some disk space, or remove old runs with `enactor runs --prune`.",
    "SQLITE_IOERR": "Check that its disk has space left.",
    "SQLITE_CORRUPT": "It is damaged; restore a copy, or move it away to start a new one.",
    "SQLITE_NOTADB": "It is damaged or is not a journal; move it away, or choose another file.",
}


class Journal:
    """One connection, shared by a process's threads and sessions. Get it with `open_journal`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.users = 0
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._is_closed = False
        with self._explained("open"), contextlib.ExitStack() as on_failure:
            if path != IN_MEMORY:
                _create_private(path)
            self._connection = _connect(path)
            on_failure.callback(self._db.close)
            self._prepare()
            self.leases = Leases(None if path == IN_MEMORY else f"{path}-leases")
            self.identity = _identify(path)
            on_failure.pop_all()
        if path != IN_MEMORY:
            _on_disk.add(self)

    @property
    def _db(self) -> sqlite3.Connection:
        if self._connection is None:
            if self._is_closed or _identify(self.path) != self.identity:
                raise sqlite3.OperationalError("it was closed, removed or replaced")
            self._connection = _connect(self.path)
        return self._connection

    @contextlib.contextmanager
    def disconnected(self) -> Iterator[None]:
        """Nobody uses the file meanwhile. Its next use connects again; the leases stay."""
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None
            yield

    @contextlib.contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """Any commit survives the process. A durable one also survives a loss of power."""
        with self._lock, self._explained("write"):
            db = self._db
            if durable:
                db.execute("PRAGMA synchronous = FULL")
            try:
                db.execute("BEGIN IMMEDIATE")
                yield db
                db.execute("COMMIT")
            finally:
                if db.in_transaction:
                    db.execute("ROLLBACK")
                if durable:
                    db.execute("PRAGMA synchronous = NORMAL")

    def put(self, kind: type, rows: Sequence[tuple[Any, ...]]) -> None:
        """Insert or replace rows, inside a transaction."""
        try:
            self._db.executemany(_insert(kind), rows)
        except UnicodeEncodeError:
            self._db.executemany(_insert(kind), [tuple(map(_storable, row)) for row in rows])

    def select(self, kind: type[R], where: str = "1", *parameters: object) -> list[R]:
        """Rows in the order of their key, unless `where` ends in an order of its own."""
        records = self.select_unchecked(kind, where, *parameters)
        for record in records:
            if column := damaged_column(record):
                run = record.id if isinstance(record, RunRecord) else record.run
                raise JournalError(
                    f"Cannot read the journal {self.path}: the run {run} is damaged, in "
                    f"{kind.TABLE}.{column}. Restore a copy of the journal, or start a new run."
                )
        return records

    def select_unchecked(self, kind: type[R], where: str, *parameters: object) -> list[R]:
        """For a caller that decodes no column, and that one damaged run must not stop."""
        record: Any = kind
        names = columns(record)
        order = "" if "ORDER BY" in where else f"ORDER BY {', '.join(names[: kind.KEY_COLUMNS])}"
        query = f"SELECT {', '.join(names)} FROM {kind.TABLE} WHERE {where} {order}"
        return [record(*_restored(record, row)) for row in self.query(query, *parameters)]

    def query(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self._lock, self._explained("read"):
            return self._db.execute(sql, [_storable(value) for value in parameters]).fetchall()

    def run(self, run_id: str) -> RunRecord:
        for record in self.select(RunRecord, "id = ?", run_id):
            return record
        raise UsageError(
            f"The journal {self.path} has no run {run_id!r}. `enactor runs` lists those it has."
        )

    def token_key(self) -> bytes:
        """The secret from which the tokens for private values are made."""
        return bytes(self.query("SELECT value FROM settings WHERE name = 'token_key'")[0][0])

    def lineage(self, run_id: str) -> list[RunRecord]:
        """The runs of one conversation, from the first up to this one."""
        runs = [self.run(run_id)]
        while runs[0].parent:
            runs.insert(0, self.run(runs[0].parent))
        return runs

    def release(self) -> None:
        """The last journal used stays open, since opening and closing cost more than a session."""
        with _open_lock:
            self.users -= 1
            for journal in [*_open.values(), self]:
                is_kept = journal is self and _open.get(self.path) is self
                if not journal.users and not is_kept:
                    journal.close()

    def close(self) -> None:
        if _open.get(self.path) is self:
            del _open[self.path]
        with self.disconnected():
            self._is_closed = True
            self.leases.close()

    def _prepare(self) -> None:
        version = _schema.check(self._db, self.path)
        give_up = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:  # this one ignores the busy timeout
                if _primary_code(error) != "SQLITE_BUSY" or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)
        if version < len(_schema.MIGRATIONS):
            with self.transaction() as db:
                _schema.migrate(db, self.path)

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            code = _primary_code(error)
            remedy = _REMEDIES.get(code, "Choose another file with `journal=` or --journal.")
            cause = getattr(error, "strerror", None) or error
            raise JournalError(
                f"Cannot {verb} the journal {self.path}: {cause}. {remedy}"
            ) from None


def _connect(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain sync stops at the drive's cache
    except BaseException:
        db.close()
        raise
    return db


def _primary_code(error: Exception) -> str:
    """`SQLITE_BUSY` for `SQLITE_BUSY_RECOVERY` too."""
    return "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])


@functools.cache
def columns(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


@functools.cache
def _insert(kind: Any) -> str:
    names = columns(kind)
    marks = ", ".join("?" * len(names))
    return f"INSERT OR REPLACE INTO {kind.TABLE} ({', '.join(names)}) VALUES ({marks})"


def _storable(value: object) -> object:
    """SQLite text cannot hold a lone surrogate, so such text goes in as bytes."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return value.encode(errors="surrogatepass")
    return value


@functools.cache
def _holds_bytes(kind: Any) -> tuple[bool, ...]:
    return tuple(field.type in (bytes, bytes | None) for field in dataclasses.fields(kind))


def _restored(kind: Any, row: tuple[Any, ...]) -> Iterable[Any]:
    return (
        value.decode(errors="surrogatepass") if type(value) is bytes and not binary else value
        for value, binary in zip(row, _holds_bytes(kind), strict=True)
    )


def _create_private(path: str) -> None:
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    if os.path.getsize(path) == 0 and os.path.isfile(path):
        os.chmod(path, 0o600)  # an empty file that someone made for us


def _identify(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def default_path() -> str:
    return os.environ.get("ENACTOR_JOURNAL") or os.path.join(state_folder(), "journal.db")


def state_folder() -> str:
    if sys.platform == "win32":
        folder = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        folder = "~/Library/Application Support"
    else:
        folder = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return os.path.join(folder, "enactor")


_open: dict[str, Journal] = {}
_open_lock = threading.Lock()
_on_disk: weakref.WeakSet[Journal] = weakref.WeakSet()
_forking = threading.local()


def open_journal(location: Location = None) -> Journal:
    """The journal at `location`, or the default one. Call its `release` when done."""
    if not isinstance(location, str | os.PathLike | None) or "\0" in str(location):
        raise UsageError(f'`journal` must be the path of a file, or ":memory:", not {location!r}.')
    path = os.fspath(location or default_path())
    with _open_lock:
        if path == IN_MEMORY:
            journal = Journal(path)
        else:
            path = os.path.realpath(os.path.expanduser(path))
            known = _open.get(path)
            if known and known.identity != _identify(path):  # the file was removed or replaced
                del _open[path]
                if not known.users:
                    known.close()
            journal = _open[path] = _open.get(path) or Journal(path)
        journal.users += 1
        return journal


@atexit.register
def close_idle_journals() -> None:
    with _open_lock:
        for journal in [journal for journal in _open.values() if not journal.users]:
            journal.close()


def _before_fork() -> None:
    """No connection may cross a fork, even unused.

    A child inherits SQLite's note of the locks that it holds, but not the locks. So its own
    connections would take none, and another process could remove the log that they write to.
    """
    _forking.held = held = contextlib.ExitStack()
    held.enter_context(_open_lock)
    for journal in list(_on_disk):
        held.enter_context(journal.disconnected())


def _after_fork() -> None:
    _forking.held.close()


def _after_fork_in_child() -> None:
    _open.clear()  # their leases are the parent's
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
