"""A batch of typed calls, made to look like code that asks for them all and awaits the answers."""

import threading
from collections import deque
from collections.abc import Sequence

from enactor._waiting import wait_in_spells
from enactor.gate import Request
from enactor.sandbox import Outcome


class TypedCalls:
    def __init__(self, requests: Sequence[Request]) -> None:
        self._unasked = deque(requests)
        self._unanswered = len(requests)
        self._cancelled = False
        self._changed = threading.Condition()

    def next_event(self, timeout: float | None = None) -> Request | Outcome | None:
        with self._changed:
            if self._unasked and not self._cancelled:
                return self._unasked.popleft()
            wait_in_spells(self._wait_for_end, timeout)
            if not self._unanswered:
                return Outcome("ok")
            return (
                Outcome("cancelled", error="The action was cancelled.") if self._cancelled else None
            )

    def reply(self, request: object, *, ok: bool, body: bytes) -> None:
        with self._changed:
            self._unanswered -= 1
            self._changed.notify()

    def suspend(self) -> bool:
        return True

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify()

    def _wait_for_end(self, seconds: float) -> bool:
        return self._changed.wait_for(lambda: self._cancelled or not self._unanswered, seconds)
