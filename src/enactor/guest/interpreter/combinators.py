"""asyncio's helpers, widened to take started tool calls and values that are already there.

A tool call that ran blocking hands `gather` its result. The stock function would raise at that,
after the call had its effect.
"""

import asyncio
import selectors
from collections.abc import Callable, Coroutine, Iterable
from functools import wraps
from inspect import isawaitable
from typing import Any

from .loop import current_loop, session_loop
from .pending import PendingCall
from .replay import ordering

_widened: list[Callable[..., Any]] = []


def install() -> None:
    """Patch the `asyncio` package. Its submodules, which its internals use, stay as they are."""
    selectors.DefaultSelector = selectors.PollSelector  # type: ignore[misc, assignment]
    asyncio.get_event_loop = current_loop
    for name, replacement in _FUNCTIONS.items():
        _patch(asyncio, name, replacement)
    for owner in (asyncio.TaskGroup, asyncio.BaseEventLoop):
        _patch(owner, "create_task", _widen_method(owner.create_task))


def is_combinator(callee: object) -> bool:
    """Whether `callee` knows what to do with a `PendingCall`."""
    function = getattr(callee, "__func__", callee)
    return any(function is widened for widened in _widened)


async def finished(value: Any) -> Any:
    return value


def _patch(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    setattr(owner, name, wraps(getattr(owner, name))(replacement))
    _widened.append(replacement)


async def _awaiting(awaitable: Any) -> Any:
    return await awaitable


def _as_coroutine(value: Any) -> Coroutine[Any, Any, Any]:
    if asyncio.iscoroutine(value):
        return value
    if isawaitable(value):
        return _awaiting(value)
    # No tool returns either of these, so they are mistakes that asyncio would have reported.
    if callable(value):
        raise TypeError(f"an awaitable is required, not {value!r}: call it")
    if type(value) in (list, tuple) and value and isawaitable(value[0]):
        raise TypeError("an awaitable is required, not a list of them: unpack it with *")
    return finished(value)


def _as_future(value: Any, *, loop: asyncio.AbstractEventLoop | None = None) -> Any:
    if asyncio.isfuture(value):
        return asyncio.tasks.ensure_future(value, loop=loop)
    return (loop or current_loop()).create_task(_as_coroutine(value))


def _as_futures(values: Iterable[Any]) -> list[Any]:
    loop = current_loop()
    futures: dict[int, Any] = {}  # a coroutine that is given twice runs once
    values = list(values)
    for value in values:
        if id(value) not in futures:
            started = isinstance(value, PendingCall)  # needs no task to drive it
            futures[id(value)] = value.future(loop) if started else _as_future(value)
    return [futures[id(value)] for value in values]


def _each_a_future(values: Iterable[Any]) -> list[Any]:
    """For helpers that take a set, in which equal finished values must stay apart."""
    if isawaitable(values):
        raise TypeError(f"expect a list of futures, not {type(values).__name__}")
    values = ordering.in_order(values)
    return _as_futures([v if isawaitable(v) else _as_coroutine(v) for v in values])


def _gather(*awaitables: Any, return_exceptions: bool = False) -> Any:
    return asyncio.tasks.gather(*_as_futures(awaitables), return_exceptions=return_exceptions)


def _create_task(coro: Any, **options: Any) -> Any:
    return current_loop().create_task(coro, **options)


def _ensure_future(coro_or_future: Any, *, loop: Any = None) -> Any:
    return _as_future(coro_or_future, loop=loop)


def _shield(arg: Any) -> Any:
    return asyncio.tasks.shield(_as_future(arg))


async def _wait_for(fut: Any, timeout: float | None) -> Any:
    return await asyncio.tasks.wait_for(fut if isawaitable(fut) else _as_coroutine(fut), timeout)


async def _wait(fs: Iterable[Any], **options: Any) -> Any:
    return await ordering.wait(_each_a_future(fs), **options)


def _as_completed(fs: Iterable[Any], *, timeout: float | None = None) -> Any:
    return ordering.AsCompleted(_each_a_future(fs), current_loop(), timeout)


def _run(main: Any, **options: Any) -> Any:
    loop = None if options.get("loop_factory") else session_loop()
    if loop is None:
        return asyncio.runners.run(_as_coroutine(main), **options)
    if loop.is_running():
        return loop.run_until_complete(main)
    earlier = asyncio.all_tasks(loop)
    try:
        result = loop.run_until_complete(main)
        loop.drain()
        return result
    finally:
        loop.cancel(asyncio.all_tasks(loop) - earlier)


def _widen_method(stock: Callable[..., Any]) -> Callable[..., Any]:
    def create_task(self: object, coro: Any, **options: Any) -> Any:
        return stock(self, _as_coroutine(coro), **options)

    return create_task


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "as_completed": _as_completed,
    "create_task": _create_task,
    "ensure_future": _ensure_future,
    "gather": _gather,
    "run": _run,
    "shield": _shield,
    "wait": _wait,
    "wait_for": _wait_for,
}
NAMES = frozenset(_FUNCTIONS)
