"""`wait` and `as_completed`, of asyncio and of concurrent.futures, with their order on the tape."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, Self

from ... import cpython
from . import recorder, strands
from .patching import replace_function

_TIMED_OUT = -1


def install() -> None:
    """asyncio's pair is installed with its other helpers."""
    replace_function(concurrent.futures, "wait", _wait_for_jobs)
    replace_function(concurrent.futures, "as_completed", _jobs_as_completed)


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
