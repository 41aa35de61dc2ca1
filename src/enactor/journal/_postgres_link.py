"""A process's connection to PostgreSQL: making it, bounding each wait, and making it again."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from enactor._errors import JournalError
from enactor.journal._journal import Disconnected, Row
from enactor.journal._location import DatabaseUrl, malformed_url

RECONNECT_SECONDS = 10.0  # long enough for a restart
ANSWER_SECONDS = 60.0  # for a server that is silent, though its machine answers
_LONG_ANSWER_SECONDS = 3600.0
_OLDEST_SERVER = 14
# The URL may set each. The server is given the same, so both ends notice a cut link.
_DEFAULTS = {
    "application_name": "enactor",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "5",
    "tcp_user_timeout": "15000",
    "target_session_attrs": "primary",  # a standby takes no write, and knows of no lease
}
_SETTINGS = {
    "search_path": "enactor",
    "default_transaction_isolation": "read committed",  # a statement sees what a lock waited for
    "lock_timeout": "30s",
    "statement_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "60s",  # a frozen host must not stop the others
}
_REMEDIES = {  # by SQLSTATE, or its class
    "25006": "Name the primary server, which takes writes.",
    "42501": "Give its user that right, or make that user the database's owner.",
    "53100": "Free some of its disk, or remove old runs with `enactor runs --prune`.",
    "55P03": "Another program holds it locked; end that program, or try again.",
    "XX": "It is damaged; restore a backup.",
}


class _Connection(psycopg.Connection[Row]):
    patience = ANSWER_SECONDS

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        """psycopg has no timeout of its own, but it resumes `gen` ten times a second."""
        return super().wait(self._bounded(gen), *args, **kwargs)

    def _bounded(self, steps: Any) -> Any:
        give_up = time.monotonic() + self.patience
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    give_up = time.monotonic() + self.patience
                elif time.monotonic() > give_up:
                    self.pgconn.finish()
                    raise psycopg.OperationalError("the server does not answer")
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


class Link:
    """Leases and writes share the one connection, so no write can outlive its lease."""

    def __init__(self, url: DatabaseUrl, on_connect: Callable[[], None]) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            raise malformed_url() from None
        self.url, self._on_connect = url, on_connect
        self._parameters: dict[str, Any] = _DEFAULTS | given | url.secrets
        self._parameters["client_encoding"] = "utf8"
        self.lock = threading.RLock()
        self._db: _Connection | None = None
        self._backend: Row | None = None  # the id and start of the server's process for it
        self._is_pinned = False  # what is under way makes sense on this connection alone
        self._is_closed = False
        self._lost_at = self._next_attempt = float("-inf")
        self._failure = ""

    @property
    def is_up(self) -> bool:
        return self._db is not None

    def query(self, sql: str, *parameters: object) -> list[Row]:
        """Outside a transaction it may run twice, as the connection may have died while idle."""
        asked = time.monotonic()
        with self.lock:
            if self._db and not self._is_pinned:
                with contextlib.suppress(Disconnected):
                    return self._run(sql, parameters)
            self._connect(asked)
            return self._run(sql, parameters)

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        """Inside a transaction."""
        with self._explained() as db:
            if len(rows) == 1:
                db.execute(sql, rows[0])
            elif rows:
                db.cursor().executemany(sql, rows)

    @contextlib.contextmanager
    def transaction(self, locks: str, *, is_long: bool = False) -> Iterator[None]:
        """`locks` are the calls that take them, in order."""
        asked = time.monotonic()
        with self.lock:
            self._connect(asked)
            try:
                [(backend, *_)] = self.query(f"BEGIN; SELECT pg_backend_pid(), {locks}")
                if not self._backend or backend != self._backend[0]:
                    raise JournalError(
                        f"Cannot use the journal {self.url}: a pooler shares its connection, so "
                        "no lease would hold. Connect directly, or pool by session."
                    )
                with self.pinned(), self._patient() if is_long else contextlib.nullcontext():
                    yield
                    self._commit()
            finally:
                self._roll_back()

    def maintain(self, sql: str) -> None:
        """While it waits for a table, as for a backup, all others wait behind it. So not long."""
        with self.lock:
            self.query("SET lock_timeout = '2s'")
            try:
                with self._patient():
                    self.query(sql)
            finally:
                self.query(f"SET lock_timeout = '{_SETTINGS['lock_timeout']}'")

    @contextlib.contextmanager
    def pinned(self) -> Iterator[None]:
        """A lost connection is not made again meanwhile."""
        before, self._is_pinned = self._is_pinned, True
        try:
            yield
        finally:
            self._is_pinned = before

    @contextlib.contextmanager
    def _patient(self) -> Iterator[None]:
        """For work that grows with the journal."""
        with self._explained() as db:
            db.patience = _LONG_ANSWER_SECONDS
        try:
            yield
        finally:
            db.patience = ANSWER_SECONDS

    def drop(self) -> None:
        """The next use connects again."""
        if db := self._db:
            self._db, self._lost_at = None, time.monotonic()
            db.close()

    def close(self) -> None:
        with self.lock:
            self._is_closed = True
            self.drop()

    def leave_to_parent(self) -> None:
        """After a fork. A child with the socket open would keep a dead parent's leases alive."""
        if self._db and not self._db.closed:
            with open(os.devnull, "wb") as nowhere:  # so that the server hears no goodbye
                os.dup2(nowhere.fileno(), self._db.fileno(), inheritable=False)
        self.drop()
        self._backend = None

    def _run(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        with self._explained() as db:
            if parameters:
                cursor = db.execute(sql.replace("?", "%s"), parameters, binary=True)
            else:
                cursor = db.execute(sql, prepare=False)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.rownumber is not None else []

    def _commit(self) -> None:
        with self._explained() as db:
            if db.pgconn.transaction_status != TransactionStatus.INTRANS:  # COMMIT would not say
                raise psycopg.OperationalError("a statement of the transaction failed")
            db.commit()

    def _roll_back(self) -> None:
        if (db := self._db) and db.pgconn.transaction_status != TransactionStatus.IDLE:
            try:
                db.rollback()
            except psycopg.Error:
                self.drop()

    def _connect(self, asked: float) -> None:
        """A failure stands for as long again as it took, or each use would wait for its own."""
        if self._db or self._is_pinned:
            return None
        if self._is_closed:
            raise JournalError(f"Cannot use the journal {self.url}: it was closed.")
        lost_at = self._lost_at
        while asked > self._next_attempt:
            started = time.monotonic()
            try:
                return self._connect_once()
            except Disconnected as error:
                self._lost_at = lost_at
                if (now := time.monotonic()) > lost_at + RECONNECT_SECONDS:
                    self._next_attempt, self._failure = now + (now - started), str(error)
                else:
                    time.sleep(0.1)
        raise JournalError(self._failure)

    def _connect_once(self) -> None:
        try:
            self._db = _Connection.connect(autocommit=True, **self._parameters)
        except (psycopg.Error, UnicodeError) as error:
            self._failure = (
                f"Cannot connect to the journal {self.url}: {_cause(error)}. Check that the "
                "server is up, and the URL's host, database, user and password. A password can "
                "also be in ENACTOR_JOURNAL's URL, PGPASSWORD or ~/.pgpass."
            )
        if self._db is None:  # raised here, so that no chained traceback holds the password
            raise Disconnected(self._failure)
        try:
            with self.pinned():
                self._set_up(self._db)
                self._on_connect()
        except BaseException:
            self.drop()
            raise

    def _set_up(self, db: _Connection) -> None:
        db.patience = ANSWER_SECONDS
        if (version := db.info.server_version // 10_000) < _OLDEST_SERVER:
            raise JournalError(
                f"The journal {self.url} is on PostgreSQL {version}. Use {_OLDEST_SERVER} or later."
            )
        settings = _SETTINGS | {
            f"tcp_{name.removeprefix('tcp_')}": str(self._parameters[name])
            for name in _DEFAULTS
            if name.startswith(("keepalives", "tcp"))
        }
        self.query(
            "SELECT set_config(a, b, false) FROM unnest(?::text[], ?::text[]) pairs(a, b)",
            [*settings],
            [*settings.values()],
        )
        # A restart must not take back a commit, since the run goes on from it.
        self.query(
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )
        if self._backend:  # it may not have noticed yet, and still have our locks or a commit
            self.query(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                " WHERE pid = ? AND extract(epoch FROM backend_start) = ?",
                *self._backend,
            )
        [self._backend] = self.query(
            "SELECT pid, extract(epoch FROM backend_start) FROM pg_stat_activity"
            " WHERE pid = pg_backend_pid()"
        )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[_Connection]:
        if (db := self._db) is None:
            raise Disconnected(f"Lost the connection to the journal {self.url}.")
        try:
            yield db
        except psycopg.Error as error:
            if db.closed or db.pgconn.transaction_status == TransactionStatus.ACTIVE:
                self.drop()
                raise Disconnected(
                    f"Lost the connection to the journal {self.url}: {_cause(error)}."
                ) from None
            code = error.sqlstate or ""
            remedy = _REMEDIES.get(code) or _REMEDIES.get(code[:2], "See the server's log.")
            raise JournalError(
                f"Cannot use the journal {self.url}: {_cause(error)}. {remedy}"
            ) from None
        except BaseException:  # such as Ctrl-C, which may leave a statement half sent
            if db.pgconn.transaction_status == TransactionStatus.ACTIVE:
                self.drop()
            raise


def _cause(error: Exception) -> str:
    """The first line, without the server's details, which may quote a row."""
    if isinstance(error, UnicodeError):
        return "its URL has a character that cannot be sent"
    line = str(error).strip().partition("\n")[0].rpartition("failed: ")[2]
    return line.removeprefix("FATAL:").strip().rstrip(".")
