"""The journal in a PostgreSQL database, which many hosts share."""

import atexit
import dataclasses
import functools
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast, get_args

from enactor._errors import JournalError
from enactor.journal._forking import guard_forks
from enactor.journal._journal import Row, Scope, columns
from enactor.journal._location import DatabaseUrl
from enactor.journal._postgres_leases import PostgresLeases
from enactor.journal._postgres_link import Link
from enactor.journal._postgres_schema import MIGRATIONS, format_of, migrate
from enactor.journal._records import Stored
from enactor.journal._sql import SqlJournal

# Locks with two keys, which no lease has. The first spells "ENAC".
_JOURNAL, _SHARED_ROWS = "(1162756419, 1)", "(1162756419, 2)"
_LOCKS: dict[Scope, str] = {
    "run": f"pg_advisory_xact_lock_shared{_JOURNAL}",
    "shared": f"pg_advisory_xact_lock_shared{_JOURNAL}, pg_advisory_xact_lock{_SHARED_ROWS}",
    "all": f"pg_advisory_xact_lock{_JOURNAL}",
}
_QUICKLY_REWRITTEN_BYTES = 128 * 2**20


class PostgresJournal(SqlJournal):
    """One connection for a whole process. Every commit is durable."""

    DIFFERS = "IS DISTINCT FROM"
    leases: PostgresLeases

    def __init__(self, url: DatabaseUrl) -> None:
        self.path = url
        self.users = 0
        self.link = Link(url, self._on_connect)
        self.leases = PostgresLeases(self.link)
        self._format = 0
        _all.add(self)

    def prepare(self, *, create: bool) -> bool:
        """Whether the database has a journal now."""
        if self._format < len(MIGRATIONS):
            self._format = format_of(self.link)
            if self._format < len(MIGRATIONS) and (create or self._format):
                with self.transaction():
                    migrate(self.link)
                self._format = len(MIGRATIONS)
        return bool(self._format)

    def _on_connect(self) -> None:
        if self._format and format_of(self.link):  # a newer Enactor may have upgraded it since
            self.leases.win_back()
        else:
            self._format = 0
            self.leases.forget()

    def transaction(
        self, *, durable: bool = False, scope: Scope = "all"
    ) -> AbstractContextManager[None]:
        return self.link.transaction(_LOCKS[scope], is_long=scope == "all")

    def put(self, kind: type[Stored], rows: Sequence[Row]) -> None:
        self.link.execute_many(_upsert(cast(type, kind)), [[*map(_as_stored, r)] for r in rows])

    def query(self, sql: str, *parameters: object) -> list[Row]:
        return self.link.query(sql, *map(_as_stored, parameters))

    def _among(self, values: Sequence[object]) -> tuple[str, object]:
        return "= ANY(?)", [*map(_as_stored, values)]

    def _ordering(self, kind: type[Stored], keys: Sequence[str]) -> str:
        return _ordering(cast(type, kind), tuple(keys))

    def revision(self) -> str:
        """Which transactions have ended. A counter would make every commit wait for one row."""
        return str(self.query("SELECT md5(pg_current_snapshot()::text)")[0][0])

    def erase_remains(self) -> str | None:
        """Deleted rows linger until their table is rewritten, which stops its users meanwhile."""
        tables = """
            SELECT oid::regclass::text, pg_total_relation_size(oid), pg_has_role(relowner, 'USAGE')
            FROM pg_class WHERE relnamespace = 'enactor'::regnamespace AND relkind = 'r'"""
        obstacle = None
        try:
            for table, size, is_own in self.query(tables):
                is_rewritten = size < _QUICKLY_REWRITTEN_BYTES or not self.leases.is_any_held()
                if not is_own:
                    return "Only the owner of its tables can rewrite them; connect as that user."
                if not is_rewritten:
                    obstacle = "To rewrite its large tables would stall live runs; let them end."
                self.link.maintain(f"VACUUM (FULL {is_rewritten}, ANALYZE) {table}")
        except JournalError as error:
            return str(error)
        return obstacle

    def release(self) -> None:
        """The last journal used stays open, since connecting costs more than a session."""
        with _open_lock:
            self.users -= 1
            _close_idle(but=self)

    def close(self) -> None:
        with self.link.lock:
            self.link.close()
            self.leases.forget()


def _as_stored(value: object) -> object:
    """Text is stored as bytes: PostgreSQL's own holds no NUL or surrogate, and sorts by locale."""
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return int(value) if type(value) is bool else value


@functools.cache
def _upsert(kind: Any) -> str:
    names = columns(kind)
    changes = ", ".join(f"{name} = excluded.{name}" for name in names[kind.KEY_COLUMNS :])
    return (
        f"INSERT INTO {kind.TABLE} ({', '.join(names)}) VALUES ({', '.join(['%s'] * len(names))})"
        f" ON CONFLICT ({', '.join(names[: kind.KEY_COLUMNS])})"
        f" DO {f'UPDATE SET {changes}' if changes else 'NOTHING'}"
    )


@functools.cache
def _ordering(kind: Any, keys: tuple[str, ...]) -> str:
    """NULL is the least value, as in SQLite. The key settles ties, so that an order is stable."""
    optional = {f.name for f in dataclasses.fields(kind) if type(None) in get_args(f.type)}
    terms = {}
    for key in (*keys, *columns(kind)[: kind.KEY_COLUMNS]):
        name = key.removeprefix("-")
        way, nulls = (" DESC", " NULLS LAST") if key != name else ("", " NULLS FIRST")
        if name not in terms:
            terms[name] = name + way + nulls * (name in optional)
    return ", ".join(terms.values())


_open: dict[tuple[object, ...], PostgresJournal] = {}
_open_lock = threading.Lock()
_all: weakref.WeakSet[PostgresJournal] = weakref.WeakSet()


def open_database(url: DatabaseUrl, *, create: bool) -> PostgresJournal | None:
    key = (url, *sorted(url.secrets.items()))
    with _open_lock:
        journal = _open[key] = _open.get(key) or PostgresJournal(url)
        journal.users += 1
    is_there = False
    try:
        is_there = journal.prepare(create=create)
    finally:
        if not is_there:
            journal.release()
    return journal if is_there else None


def _close_idle(but: PostgresJournal | None) -> None:
    for key, journal in [*_open.items()]:
        if not journal.users and journal is not but:
            _open.pop(key).close()


@atexit.register
def close_idle_databases() -> None:
    with _open_lock:
        _close_idle(but=None)


def _fork_guards() -> Iterator[AbstractContextManager[object]]:
    yield _open_lock
    for journal in list(_all):
        yield journal.link.lock


def _leave_to_parent() -> None:
    for journal in _all:
        journal.link.leave_to_parent()
        journal.leases.forget()
    _open.clear()


guard_forks(_fork_guards, in_child=_leave_to_parent)
