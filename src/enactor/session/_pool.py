"""`SessionPool`: which sessions stay warm between uses."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
S = TypeVar("S")


@dataclass(eq=False)
class _Entry(Generic[S]):
    session: S
    users: int = 0
    used: float = field(default_factory=time.monotonic)


class SessionPool(Generic[K, S]):
    """Safe from any thread. It closes nothing: whoever takes a session out does that.

    A session is idle unless it is being used, or `is_busy` says otherwise. Of the idle ones,
    those of the lowest `worth` go first, and among them the least recently used.
    """

    def __init__(
        self,
        *,
        most_idle: float = math.inf,
        idle_seconds: float = math.inf,
        is_busy: Callable[[S], bool] = lambda _: False,
        worth: Callable[[S], int] = lambda _: 0,
    ) -> None:
        self._most_idle, self._idle_seconds = most_idle, idle_seconds
        self._is_busy, self._worth = is_busy, worth
        self._lock = threading.RLock()
        self._entries: dict[K, _Entry[S]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[S]:
        with self._lock:
            return iter([entry.session for entry in self._entries.values()])

    def get(self, key: K) -> S | None:
        entry = self._entries.get(key)
        return entry.session if entry else None

    def add(self, key: K, session: S) -> None:
        with self._lock:
            self._entries[key] = _Entry(session)

    def is_in_use(self, key: K) -> bool:
        entry = self._entries.get(key)
        return bool(entry and entry.users)

    def touch(self, key: K) -> None:
        if entry := self._entries.get(key):
            entry.used = time.monotonic()

    @contextlib.contextmanager
    def use(self, key: K, new: Callable[[], S], *, after: K | None = None) -> Iterator[S]:
        """The session of `key`; else that of `after`, which passes to `key`; else a new one."""
        with self._lock:
            known = self._entries.get(key) or (after is not None and self._entries.pop(after, None))
            entry = self._entries[key] = known or _Entry(new())
            entry.users += 1
        try:
            yield entry.session
        finally:
            with self._lock:
                entry.users, entry.used = entry.users - 1, time.monotonic()

    def take(self, key: K) -> S | None:
        with self._lock:
            if key not in self._entries:
                return None
            return self._entries.pop(key).session

    def take_idlest(
        self, seconds: float = 0, among: Callable[[S], bool] = lambda _: True
    ) -> S | None:
        """The first to go of those that have been idle for so long."""
        with self._lock:
            before = time.monotonic() - seconds
            old = [(key, entry) for key, entry in self._idle() if entry.used <= before]
            old = [(key, entry) for key, entry in old if among(entry.session)]
            if not old:
                return None
            key, _ = min(old, key=lambda each: (self._worth(each[1].session), each[1].used))
            return self._entries.pop(key).session

    def take_surplus(self) -> Iterator[S]:
        """One by one, those that are over the cap or have been idle for too long."""
        while True:
            with self._lock:
                is_over = len(self._idle()) > self._most_idle
                session = self.take_idlest(0 if is_over else self._idle_seconds)
            if session is None:
                return
            yield session

    def take_all(self) -> list[S]:
        with self._lock:
            entries, self._entries = self._entries, {}
        return [entry.session for entry in entries.values()]

    def _idle(self) -> list[tuple[K, _Entry[S]]]:
        unused = ((key, entry) for key, entry in self._entries.items() if not entry.users)
        return [(key, entry) for key, entry in unused if not self._is_busy(entry.session)]
