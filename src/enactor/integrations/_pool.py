"""Sessions by conversation, for frameworks that do not say when one has ended."""

import contextlib
import threading
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial

from enactor import _threads
from enactor.integrations._sessions import Blueprint, LazySession

MAX_IDLE = 64
IDLE_SECONDS = 1800
VARIABLES_LOST = "This is a new session: the variables of earlier calls are gone."


@dataclass(eq=False)
class _Slot:
    session: LazySession
    users: int = 0
    alarm: object = None


class Pool:
    """Invariant: a session has one key at a time, and only `close` ends one that is in use."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._lock = threading.Lock()
        self._slots: dict[Hashable, _Slot] = {}  # the least recently used first

    @contextlib.contextmanager
    def use(self, key: Hashable, *, after: Hashable = None) -> Iterator[tuple[LazySession, bool]]:
        """The session of `key`, else that of `after`, else a new one; and whether it is new."""
        with self._lock:
            known = self._slots.pop(key, None) or self._slots.pop(after, None)
            slot = self._slots[key] = known or _Slot(LazySession(self._blueprint))
            slot.users += 1
            _threads.cancel_call(slot.alarm)
        try:
            yield slot.session, known is None
        finally:
            with self._lock:
                slot.users -= 1
                if key in self._slots and not slot.users:
                    self._slots[key] = self._slots.pop(key)
                    slot.alarm = _threads.call_later(IDLE_SECONDS, partial(self.end, key))
                idle = [key for key, each in self._slots.items() if not each.users]
            for oldest in idle[:-MAX_IDLE]:
                _threads.spawn(partial(self.end, oldest))

    def end(self, key: Hashable) -> None:
        with self._lock:
            slot = self._slots.get(key)
            if slot is None or slot.users:
                return
            del self._slots[key]
        _close(slot)

    def close(self) -> None:
        with self._lock:
            slots, self._slots = self._slots, {}
        for slot in slots.values():
            _close(slot)
        self._blueprint.close()


def _close(slot: _Slot) -> None:
    _threads.cancel_call(slot.alarm)
    slot.session.close()
