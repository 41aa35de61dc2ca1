"""An event loop's timers, in their recorded order among the answers to its calls.

So a replay skips `asyncio.sleep`, and a timeout expires if, and only if, it did then.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from ... import cpython
from ...wire.tape import MAX_CLOCK_READINGS
from . import recorder
from .strands import branch, may_be_waiting_for_others

_KEY = "timer"
_GRACE = 1.0  # seconds that a timer waits for its turn, on a loop that is never idle


class Timeline:
    def __init__(self, loop: asyncio.BaseEventLoop) -> None:
        self._loop = loop
        self._timers: WeakValueDictionary[int, asyncio.TimerHandle] = WeakValueDictionary()
        self._held: deque[tuple[Callable[[Any], None], Any]] = deque()
        self.expected: OrderedDict[int, int] = OrderedDict()  # timer -> answers before it
        self._answers = 0
        self.begin()

    def begin(self) -> None:
        """Take up the tape of a new action."""
        self.expected.clear()
        self._release()
        self._answers = 0
        while recorder.tape and (firing := recorder.tape.recall(_KEY)):
            self.expected[firing[0]] = firing[1]

    def set_timer(
        self, call_at: Callable[..., asyncio.TimerHandle], when: float, *call: Any, context: Any
    ) -> asyncio.TimerHandle:
        name = branch(f"timer {recorder.action}")
        if name in self.expected:
            when += _GRACE
        timer = call_at(when, self._fire, name, *call, context=context)
        if recorder.tape and recorder.tape.is_replay:
            self._timers[name] = timer
        return timer

    def answer(self, resolve: Callable[[Any], None], future: Any) -> None:
        """Resolve the future of a call, once the timers that came before it have fired."""
        if self._held or (self.expected and self._is_a_timer_due()):
            self._held.append((resolve, future))
        else:
            self._answers += 1
            resolve(future)

    def advance(self) -> None:
        """The loop has nothing to do, so bring on what came next."""
        name = next(iter(self.expected))
        timer: Any = self._timers.get(name) if self._is_a_timer_due() else None
        if timer is None:
            self._release_one()
        elif timer.cancelled():
            del self.expected[name]
            self._loop.call_soon(self._release)
        elif self._loop.time() < (due := timer.when() - _GRACE) and may_be_waiting_for_others():
            asyncio.BaseEventLoop.call_at(self._loop, due, int)  # only to wake the loop
        else:
            cpython.call_now(self._loop, timer)
            timer.cancel()

    def _is_a_timer_due(self) -> bool:
        return next(iter(self.expected.values())) <= self._answers

    def _fire(self, name: int, callback: Callable[..., object], *args: Any) -> None:
        if self.expected.pop(name, None) is None and recorder.tape:
            recorder.tape.note(_KEY, [name, self._answers], MAX_CLOCK_READINGS)
        if self._held:
            self._loop.call_soon(self._release)
        callback(*args)

    def _release(self) -> None:
        while self._held and not (self.expected and self._is_a_timer_due()):
            self._release_one()

    def _release_one(self) -> None:
        if self._held:
            resolve, future = self._held.popleft()
            self._answers += 1
            resolve(future)
