"""The journal as a SQLite file."""

import atexit
import contextlib
import dataclasses
import functools
import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from enactor._errors import JournalError, UsageError
from enactor._state_folder import state_folder as state_folder
from enactor.journal._journal import AtLeast, Below, Journal, Not, Row, columns
from enactor.journal._leases import FileLeases
from enactor.journal._records import CallRecord, Stored
from enactor.journal._sqlite_schema import as_stored, is_current, migrate

Location = str | os.PathLike[str] | None

IN_MEMORY = ":memory:"
BUSY_SECONDS = 10.0
_RECENT_CALLS = 20_000  # calls have no index by tool, so this bounds the work of a search
_OPERATORS = {Not: "IS NOT", AtLeast: ">=", Below: "<"}
_REMEDIES = {
    "SQLITE_BUSY": "Another program holds it locked; end that program, or try again.",
    "SQLITE_FULL": "Free some disk space, or remove old runs with `enactor runs --prune`.",
    "SQLITE_IOERR": "Check that its disk has space left.",
    "SQLITE_CORRUPT": "It is damaged; restore a copy, or move it away to start a new one.",
    "SQLITE_NOTADB": "It is damaged or is not a journal; move it away, or choose another file.",
}


class SqliteJournal(Journal):
    """One connection for a whole process."""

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
    def transaction(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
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

    def delete(self, kind: type[Stored], /, **where: object) -> None:
        condition, parameters = _condition(where)
        self.query(f"DELETE FROM {kind.TABLE} WHERE {condition}", *parameters)

    def select(
        self,
        kind: type[Stored],
        names: Sequence[str],
        /,
        *,
        order: Sequence[str] = (),
        limit: int | None = None,
        **where: object,
    ) -> list[Row]:
        condition, parameters = _condition(where)
        keys = order or columns(kind)[: kind.KEY_COLUMNS]
        ordering = ", ".join(f"{key[1:]} DESC" if key[0] == "-" else key for key in keys)
        rest = f"WHERE {condition} ORDER BY {ordering} LIMIT ?"
        most = -1 if limit is None else min(limit, 2**62)
        return self._select(kind, names, rest, *parameters, most)

    def count(self, kind: type[Stored], /, *by: str, **where: object) -> dict[Row, int]:
        condition, parameters = _condition(where)
        rest = f"WHERE {condition}" + (f" GROUP BY {', '.join(by)}" if by else "")
        rows = self._select(kind, [*by, "count(*)"], rest, *parameters)
        return {row[:-1]: row[-1] for row in rows}

    def select_results(self, tool: str, limit: int, max_bytes: int) -> list[Row]:
        rest = f"""
            WHERE rowid > (SELECT max(rowid) FROM calls) - {_RECENT_CALLS}
            AND tool = ? AND status = 'ok' AND length(result) <= ? ORDER BY rowid DESC LIMIT ?"""
        return self._select(CallRecord, columns(CallRecord), rest, tool, max_bytes, limit)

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

    def _select(
        self, kind: type[Stored], names: Sequence[str], rest: str, *parameters: object
    ) -> list[Row]:
        rows = self.query(f"SELECT {', '.join(names)} FROM {kind.TABLE} {rest}", *parameters)
        binary = _binary_columns(cast(type, kind))
        return [
            tuple(
                value.decode(errors="surrogatepass")
                if type(value) is bytes and name not in binary
                else value
                for name, value in zip(names, row, strict=True)
            )
            for row in rows
        ]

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


def _condition(where: Mapping[str, Any]) -> tuple[str, list[object]]:
    tests, parameters = ["1"], []
    for name, wanted in where.items():
        operator = _OPERATORS.get(type(wanted))
        value = wanted.value if operator else wanted
        if isinstance(value, list | tuple):
            tests.append(f"{name} {'NOT ' if operator else ''}IN (SELECT value FROM json_each(?))")
            value = json.dumps(value)
        else:
            tests.append(f"{name} {operator or ('IS' if value is None else '=')} ?")
        parameters.append(value)
    return " AND ".join(tests), parameters


@functools.cache
def _insert(table: str, names: tuple[str, ...]) -> str:
    marks = ", ".join("?" * len(names))
    return f"INSERT OR REPLACE INTO {table} ({', '.join(names)}) VALUES ({marks})"


@functools.cache
def _binary_columns(kind: Any) -> frozenset[str]:
    return frozenset(f.name for f in dataclasses.fields(kind) if f.type in (bytes, bytes | None))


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


_open: dict[str, SqliteJournal] = {}
_open_lock = threading.Lock()
_on_disk: weakref.WeakSet[SqliteJournal] = weakref.WeakSet()
_forking = threading.local()


def open_journal(location: Location = None) -> Journal:
    """The journal at `location`, or the default one. Call its `release` when done."""
    if not isinstance(location, str | os.PathLike | None) or "\0" in str(location):
        raise UsageError(f'`journal` must be the path of a file, or ":memory:", not {location!r}.')
    path = os.fspath(location or default_path())
    with _open_lock:
        if path == IN_MEMORY:
            journal = SqliteJournal(path)
        else:
            path = os.path.realpath(os.path.expanduser(path))
            known = _open.get(path)
            if known and known.identity != _identify(path):  # the file was removed or replaced
                del _open[path]
                if not known.users:
                    known.close()
            journal = _open[path] = _open.get(path) or SqliteJournal(path)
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
