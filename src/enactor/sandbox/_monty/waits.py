"""What suspended code is waiting for: the answers of tools, and the ends of sleeps."""

import heapq
import math
import threading
import time

from pydantic_monty import ExternalSettledResult

from enactor._text import encodable
from enactor._waiting import spell
from enactor.guest.wire.values import CannotCross, decode
from enactor.sandbox._contract import CallRequest
from enactor.sandbox._monty.tracebacks import TOOL_ERROR
from enactor.sandbox._monty.values import inward


def tool_error(message: str) -> ExternalSettledResult:
    return {"exc_type": TOOL_ERROR, "message": encodable(message)}


class Waits:
    """Each is known by Monty's id of the call. `answer` and `wake` may come from any thread."""

    def __init__(self) -> None:
        self.settled: dict[int, ExternalSettledResult] = {}  # oldest first, until they are taken
        self.unanswered: dict[CallRequest, int] = {}
        self._sleeps: list[tuple[float, int]] = []  # a heap, by when they end
        self._inbox: list[tuple[CallRequest, bool, bytes]] = []
        self._news = threading.Event()

    def sleep(self, call_id: int, seconds: float) -> None:
        heapq.heappush(self._sleeps, (time.monotonic() + seconds, call_id))

    def is_asleep(self, call_id: int) -> bool:
        return call_id not in self.settled and call_id not in self.unanswered.values()

    def end_sleep(self, call_id: int) -> None:
        self._sleeps = sorted(sleep for sleep in self._sleeps if sleep[1] != call_id)
        self.settled[call_id] = {"return_value": None}

    def answer(self, request: CallRequest, ok: bool, body: bytes) -> None:
        self._inbox.append((request, ok, body))
        self.wake()

    def wake(self) -> None:
        self._news.set()

    @property
    def has_news(self) -> bool:
        return bool(self._inbox)

    @property
    def known(self) -> set[int]:
        return {*self.settled, *self.unanswered.values(), *(id_ for _, id_ in self._sleeps)}

    def collect(self, until: float) -> None:
        """Block until something may have happened, and settle all that has."""
        until = min(until, self._sleeps[0][0] if self._sleeps else math.inf)
        self._news.wait(spell(until - time.monotonic()))
        self._news.clear()
        while self._inbox:
            request, ok, body = self._inbox.pop(0)
            if request in self.unanswered:
                self.settled[self.unanswered.pop(request)] = _result(request, ok, body)
        while self._sleeps and self._sleeps[0][0] <= time.monotonic():
            self.settled[heapq.heappop(self._sleeps)[1]] = {"return_value": None}


def _result(request: CallRequest, ok: bool, body: bytes) -> ExternalSettledResult:
    if not ok:
        return tool_error(decode(body))
    try:
        return {"return_value": inward(decode(body))}
    except CannotCross as error:
        return tool_error(f"{request.name} ran, but its result cannot be received: {error}")
