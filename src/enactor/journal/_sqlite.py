"""The journal as a SQLite file."""

import atexit
import contextlib
import functools
import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence

from enactor._errors import JournalError, UsageError
from enactor.journal._forking import guard_forks
from enactor.journal._journal import Row, Scope, columns
from enactor.journal._leases import FileLeases
from enactor.journal._location import IN_MEMORY
from enactor.journal._records import Stored
from enactor.journal._sql import SqlJournal, as_read
from enactor.journal._sqlite_schema import as_stored, is_current, migrate

BUSY_SECONDS = 10.0
_BATCH_ROWS = 64  # a chunk may have a megabyte
_REMEDIES = {
    "SQLITE_BUSY": "Another program holds it locked; end that program, or try again.",
    "SQLITE_FULL": "Free some disk space, or remove old runs with `enactor runs --prune`.",
    "SQLITE_IOERR": "Check that its disk has space left.",
    "SQLITE_CORRUPT": "It is damaged; restore a copy, or move it away to start a new one.",
    "SQLITE_NOTADB": "It is damaged or is not a journal; move it away, or choose another file.",
}


class SqliteJournal(SqlJournal):
    """One connection for a whole process."""

    DIFFERS = "IS NOT"
    leases: FileLeases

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
            self.leases = FileLeases(None if path == IN_MEMORY else f"{path}-leases")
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
    def transaction(
        self, *, durable: bool = False, scope: Scope = "all"
    ) -> Iterator[sqlite3.Connection]:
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

    def put(self, kind: type[Stored], rows: Sequence[Row]) -> None:
        insert = _insert(kind.TABLE, columns(kind))
        try:
            self._db.executemany(insert, rows)
        except UnicodeEncodeError:
            self._db.executemany(insert, [tuple(map(as_stored, row)) for row in rows])

    def batches(self, kind: type[Stored]) -> Iterator[list[Row]]:
        """Every row of a table, a few at a time."""
        names = columns(kind)
        with self._lock, self._explained("read"):
            cursor = self._db.execute(f"SELECT {', '.join(names)} FROM {kind.TABLE}")
            while rows := cursor.fetchmany(_BATCH_ROWS):
                yield as_read(kind, names, rows)

    def _among(self, values: Sequence[object]) -> tuple[str, object]:
        return "IN (SELECT value FROM json_each(?))", json.dumps(values)

    def revision(self) -> str:
        changes = self.query("SELECT data_version, total_changes() FROM pragma_data_version")[0]
        return "-".join(map(str, (id(self), *changes)))

    def erase_remains(self) -> str | None:
        """Deleted rows linger in free space and in the write-ahead log."""
        try:
            self.query("VACUUM")
            is_busy = self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        except JournalError as error:
            return str(error)
        return "Another program is reading it; let it finish." if is_busy else None

    def query(self, sql: str, *parameters: object) -> list[Row]:
        with self._lock, self._explained("read"):
            return self._db.execute(sql, [as_stored(value) for value in parameters]).fetchall()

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
        is_ready = is_current(self._db, self.path)
        give_up = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:  # this one ignores the busy timeout
                if _primary_code(error) != "SQLITE_BUSY" or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)
        if not is_ready:
            with self.transaction() as db:
                migrate(db, self.path)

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
def _insert(table: str, names: tuple[str, ...]) -> str:
    marks = ", ".join("?" * len(names))
    return f"INSERT OR REPLACE INTO {table} ({', '.join(names)}) VALUES ({marks})"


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


_open: dict[str, SqliteJournal] = {}
_open_lock = threading.Lock()
_on_disk: weakref.WeakSet[SqliteJournal] = weakref.WeakSet()


def open_file(path: str) -> SqliteJournal:
    with _open_lock:
        if path == IN_MEMORY:
            journal = SqliteJournal(path)
        else:
            path = os.path.realpath(path)
            known = _open.get(path)
            if known and known.identity != _identify(path):  # the file was removed or replaced
                del _open[path]
                if not known.users:
                    known.close()
            journal = _open[path] = _open.get(path) or SqliteJournal(path)
        journal.users += 1
        return journal


@contextlib.contextmanager
def snapshot(path: str) -> Iterator[tuple[SqliteJournal, Callable[[], None]]]:
    """A private copy in today's format, so that the file itself is not upgraded.

    With it comes a check that the file is at rest, and has had no commit since.
    """
    import tempfile

    path = os.path.realpath(path)

    def require_unchanged() -> None:
        with _explained_for_copy(path):
            if _is_in_use(path):  # first, since a run commits before it lets go
                raise UsageError(f"A run in {path} is still going. Let it end, or stop it, first.")
            if source.execute("PRAGMA data_version").fetchall() != version:
                raise UsageError(
                    f"{path} changed while it was read, so nothing was copied. Stop the programs "
                    "that use it first."
                )

    with contextlib.ExitStack() as cleanup:
        with _explained_for_copy(path):
            copy = os.path.join(cleanup.enter_context(tempfile.TemporaryDirectory()), "journal.db")
            cleanup.callback((source := sqlite3.connect(path, timeout=BUSY_SECONDS)).close)
            is_current(source, path)  # refuses what is no journal of ours
            version = source.execute("PRAGMA data_version").fetchall()
            with contextlib.closing(sqlite3.connect(copy)) as target:
                source.backup(target)
        require_unchanged()
        yield cleanup.enter_context(contextlib.closing(SqliteJournal(copy))), require_unchanged


@contextlib.contextmanager
def _explained_for_copy(path: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        remedy = _REMEDIES.get(_primary_code(error), "Check the file, and room in TMPDIR.")
        raise JournalError(f"Cannot copy the journal {path}: {error}. {remedy}") from None


def _is_in_use(path: str) -> bool:
    with _open_lock:
        if known := _open.get(path):  # to close another descriptor would drop its locks
            return known.leases.is_any_held()
        if not os.path.exists(f"{path}-leases"):
            return False
        with contextlib.closing(FileLeases(f"{path}-leases")) as leases:
            return leases.is_any_held()


@atexit.register
def close_idle_journals() -> None:
    with _open_lock:
        for journal in [journal for journal in _open.values() if not journal.users]:
            journal.close()


def _fork_guards() -> Iterator[contextlib.AbstractContextManager[object]]:
    """No connection may cross a fork, even unused.

    A child inherits SQLite's note of the locks that it holds, but not the locks. So its own
    connections would take none, and another process could remove the log that they write to.
    """
    yield _open_lock
    for journal in list(_on_disk):
        yield journal.disconnected()


guard_forks(_fork_guards, in_child=_open.clear)  # their leases are the parent's
