"""The leases of a PostgreSQL journal. Each is an advisory lock, so it dies with its connection.

Whoever takes one also signs its row. After a lost connection, a holder that gets the lock and finds
its own signature knows that nobody had the run meanwhile. Otherwise the lease is lost for good.
"""

import contextlib
import hashlib
import os
import threading
import time

from enactor._errors import JournalError
from enactor.journal._journal import lost_lease
from enactor.journal._postgres_link import Link

_WATCH_SECONDS = 2.0
# Nothing depends on a lease's row until a later commit, which syncs it too.
_UNSYNCED = "set_config('synchronous_commit', 'off', true)"
_HELD = """
    SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


class PostgresLeases:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._held: dict[str, bytes] = {}  # each with its signature
        self._lost: set[str] = set()  # those that their holders here have yet to release
        self._is_watched = False

    def acquire(self, name: str) -> bool:
        with self._link.lock:
            if name in self._held or name in self._lost:
                return False
            signature = os.urandom(16)
            try:
                is_won = self._link.query(
                    "INSERT INTO leases SELECT ?, ? WHERE pg_try_advisory_lock(?::bigint)"
                    " ON CONFLICT (lock) DO UPDATE SET signature = excluded.signature"
                    f" RETURNING {_UNSYNCED}",
                    _key(name),
                    signature,
                    _key(name),
                )
                if is_won:
                    self._watch()
                    self._held[name] = signature
            except BaseException:  # it may have the lock all the same
                self._link.drop()
                raise
            return bool(is_won)

    def release(self, name: str) -> bool:
        with self._link.lock:
            self._lost.discard(name)
            if self._held.pop(name, None) is None or not self._link.is_up:
                return False
            is_released = False
            try:
                with contextlib.suppress(JournalError), self._link.pinned():
                    is_released = self._link.query(
                        "WITH gone AS (DELETE FROM leases WHERE lock = ? RETURNING 1)"
                        f" SELECT pg_advisory_unlock(?::bigint), {_UNSYNCED}"
                        " FROM (SELECT count(*) FROM gone) first",
                        _key(name),
                        _key(name),
                    )[0][0]
            finally:
                if not is_released:
                    self._link.drop()
            return is_released

    def is_held(self, name: str) -> bool:
        """Asks without taking the lease, so it never makes a resume fail."""
        is_it = "(classid::bigint << 32 | objid::bigint) = ?"
        return bool(self._link.query(f"{_HELD} AND {is_it}", _key(name))[0][0])

    def is_any_held(self) -> bool:
        return bool(self._link.query(_HELD)[0][0])

    def fence(self, name: str, *, is_holder: bool) -> None:
        if is_holder:
            is_safe = name in self._held
        else:
            lock = "SELECT pg_try_advisory_xact_lock(?::bigint)"
            is_safe = name not in self._lost and self._link.query(lock, _key(name))[0][0]
        if not is_safe:
            raise lost_lease(name)

    def win_back(self) -> None:
        """On a new connection, before anything else uses it."""
        for name, signature in [*self._held.items()]:
            key = _key(name)
            # The signature is read first too, so as not to stand in a later holder's way.
            signed = "FROM leases WHERE lock = ? AND signature = ?"
            lock = f"SELECT pg_try_advisory_lock(lock) {signed}"
            if self._link.query(lock, key, signature) == [(True,)]:
                if self._link.query(f"SELECT 1 {signed}", key, signature):
                    continue
                self._link.query("SELECT pg_advisory_unlock(?::bigint)", key)
            del self._held[name]
            self._lost.add(name)

    def forget(self) -> None:
        """They are the parent process's, or the journal is closed."""
        self._held, self._lost, self._is_watched = {}, set(), False

    def _watch(self) -> None:
        if not self._is_watched:
            threading.Thread(target=self._keep, name="enactor-leases", daemon=True).start()
            self._is_watched = True

    def _keep(self) -> None:
        """An idle holder must notice a restart too, or its runs would pass for interrupted."""
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._link.lock:
                if not self._held:
                    self._is_watched = False
                    return
            with contextlib.suppress(JournalError):
                self._link.query("SELECT 1")


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:8]) >> 1
