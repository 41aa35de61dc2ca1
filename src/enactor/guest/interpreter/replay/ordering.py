"""The recorded order of what happens concurrently: completions, timers and printing.

`wait` and `as_completed`, of asyncio and of concurrent.futures, put their order on the tape.

An event loop's timers keep their order among the answers to its calls. So a replay skips
`asyncio.sleep`, and a timeout expires if, and only if, it did then.

No thread waits to print: text that comes early is held.
"""

import asyncio
import concurrent.futures
import io
import sys
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Self
from weakref import WeakValueDictionary

from ... import cpython
from ...wire.tape import MAX_CLOCK_READINGS, Tape
from . import recorder, strands
from .patching import replace_function
from .strands import branch, may_be_waiting_for_others

_TIMED_OUT = -1

_KEY = "timer"
_GRACE = 1.0  # seconds that a timer waits for its turn, on a loop that is never idle


def install() -> None:
    """asyncio's pair is installed with its other helpers."""
    replace_function(concurrent.futures, "wait", _wait_for_jobs)
    replace_function(concurrent.futures, "as_completed", _jobs_as_completed)
    strands.on_branching.append(_begin_printing)


def in_order(futures: Iterable[Any]) -> list[Any]:
    """A set's members as they were made, and not by their addresses."""
    if isinstance(futures, set | frozenset):
        return sorted(futures, key=lambda future: getattr(future, "_serial", 0))
    return list(futures)


class _Futures(set[Any]):
    """A set that gives its members in the order in which they were made."""

    def __iter__(self) -> Iterator[Any]:
        return iter(in_order(set(super().__iter__())))

    def __repr__(self) -> str:
        return repr(set(self))

    def pop(self) -> Any:
        for first in self:
            self.remove(first)
            return first
        return super().pop()


def _recall(source: str) -> Any:
    return recorder.tape and recorder.tape.recall(f"{strands.current():x} {source}")


def _note(source: str, value: int | list[int]) -> None:
    if tape := recorder.tape:
        tape.note(f"{strands.current():x} {source}", value)


def _note_done(futures: list[Any], done: set[Any]) -> None:
    _note("wait", [index for index, future in enumerate(futures) if future in done])


def _recall_done(futures: list[Any]) -> set[Any] | None:
    indexes = _recall("wait")
    return None if indexes is None else {futures[i] for i in indexes if i < len(futures)}


async def wait(futures: list[Any], **options: Any) -> tuple[set[Any], set[Any]]:
    done, _ = await asyncio.tasks.wait(futures, **options)  # a replay too: it may set a timer
    if (recalled := _recall_done(futures)) is None:
        _note_done(futures, done)
    else:
        if late := recalled - done:
            await asyncio.tasks.wait(late)
        done = recalled
    return _Futures(done), _Futures(set(futures) - done)


class AsCompleted:
    """Gives awaitables of the results to `for`, and the futures themselves to `async for`."""

    def __init__(
        self, futures: list[Any], loop: asyncio.AbstractEventLoop, timeout: float | None
    ) -> None:
        self._indexes = {future: index for index, future in enumerate(dict.fromkeys(futures))}
        self._futures = list(self._indexes)
        self._unclaimed = self._unfinished = len(self._futures)
        self._given: set[int] = set()
        self._finished: asyncio.Queue[int] = asyncio.Queue()
        is_timed = timeout is not None and futures
        self._timer = loop.call_later(timeout or 0, self._time_out) if is_timed else None
        for future in self._futures:
            future.add_done_callback(self._finish)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Coroutine[Any, Any, Any]:
        if not self._unclaimed:
            raise StopIteration
        self._unclaimed -= 1
        return self._next_result()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if not self._unclaimed:
            raise StopAsyncIteration
        self._unclaimed -= 1
        return await self._next_future()

    async def _next_result(self) -> Any:
        return (await self._next_future()).result()

    async def _next_future(self) -> Any:
        index = _recall("as_completed")
        if index is None or index >= len(self._futures):
            while (index := await self._finished.get()) in self._given:
                pass
            _note("as_completed", index)
        if index == _TIMED_OUT:
            raise TimeoutError
        self._given.add(index)
        if not (future := self._futures[index]).done():
            await asyncio.tasks.wait([future])
        return future

    def _finish(self, future: Any) -> None:
        self._finished.put_nowait(self._indexes[future])
        self._unfinished -= 1
        if self._timer and not self._unfinished:
            self._timer.cancel()

    def _time_out(self) -> None:
        for _ in self._futures:
            self._finished.put_nowait(_TIMED_OUT)


def _wait_for_jobs(stock: Callable[..., Any], fs: Iterable[Any], *args: Any, **options: Any) -> Any:
    jobs = in_order(fs)
    if (done := _recall_done(jobs)) is None:
        done = stock(jobs, *args, **options).done
        _note_done(jobs, done)
    else:
        stock(done)
    return cpython.DoneAndNotDoneFutures(_Futures(done), _Futures(set(jobs) - done))


def _jobs_as_completed(
    stock: Callable[..., Iterator[Any]], fs: Iterable[Any], timeout: float | None = None
) -> Iterator[Any]:
    left = dict(enumerate(dict.fromkeys(in_order(fs))))
    total = len(left)
    while left and (index := _recall("as_completed")) is not None:
        if index not in left:
            raise TimeoutError(f"{len(left)} (of {total}) futures unfinished")
        yield next(stock([left.pop(index)]))
    indexes = {job: index for index, job in left.items()}
    left.clear()  # as with the stock function, a job that was given can be freed
    try:
        for job in stock(indexes, timeout):
            _note("as_completed", indexes.pop(job))
            yield job
    except TimeoutError:
        _note("as_completed", _TIMED_OUT)
        raise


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


_turns: list["_Turns"] = []


def end_printing() -> None:
    while _turns:
        _turns.pop().close()


def _begin_printing() -> None:
    """At an action's first thread, so that other actions print at no cost."""
    if recorder.tape and not _turns:
        for name, stream in (("stdout", sys.__stdout__), ("stderr", sys.__stderr__)):
            if type(stream) is io.TextIOWrapper:
                _turns.append(_Turns(recorder.tape, name, stream))


class _Turns:
    def __init__(self, tape: Tape, name: str, stream: Any) -> None:
        self._tape, self._key = tape, f"turn {name}"
        self._stream = stream
        self._stock: Callable[[str], int] = stream.write
        self._order: deque[int] = deque(iter(partial(tape.recall, self._key), None))
        self._held: dict[int, deque[str]] = defaultdict(deque)
        self._lock = threading.RLock()
        self._stream.write = self._write

    def close(self) -> None:
        vars(self._stream).pop("write", None)
        with self._lock, suppress(ValueError, OSError):
            self._order.clear()
            self._release()

    def _write(self, text: str, /) -> int:
        if recorder.tape is not self._tape or not isinstance(text, str):
            return self._stock(text)
        with self._lock:
            if not self._order:
                self._tape.note(self._key, strands.current(), MAX_CLOCK_READINGS)
                return self._stock(text)
            self._held[strands.current()].append(text)
            self._release()
            return len(text)

    def _release(self) -> None:
        while self._order and (texts := self._held.get(self._order[0])):
            self._order.popleft()
            self._stock(texts.popleft())
        while self._held and not self._order:
            strand, texts = self._held.popitem()
            for text in texts:
                self._tape.note(self._key, strand, MAX_CLOCK_READINGS)
                self._stock(text)
