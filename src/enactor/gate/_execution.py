"""Running the user's function, sync or async, without ever blocking the one who asked."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from enactor import _threads

if TYPE_CHECKING:
    from asyncio import Task

Done = Callable[[Any, BaseException | None], None]
_PLAIN = frozenset({type(None), bool, int, float, str, list, dict})  # a failing `hasattr` is slow


class Execution:
    """Calls `done(value, error)` once the function ends, unless it was cancelled first.

    A coroutine is really cancelled. A thread cannot be, so it is left to finish unheard.
    """

    def __init__(
        self,
        function: Callable[[], Any],
        origin: _threads.CallerContext,
        done: Done,
        enter: _threads.Job = lambda: None,
    ) -> None:
        """`enter` sets the context variables that the function is to see."""
        self._enter = enter
        self._function, self._origin, self._done = function, origin, done
        self._task: Task[None] | None = None
        self._cancelled = self.is_in_loop = False
        self._on_thread = threading.Lock()  # held while the function runs there

    def run_here(self) -> None:
        """Call it on this thread. If it returns an awaitable, that goes on in the loop."""
        try:
            with self._on_thread:
                if self._cancelled:
                    return None
                value = self._origin.call(self._call)
        except BaseException as error:
            return self._finish(None, error)
        if type(value) in _PLAIN or not hasattr(type(value), "__await__"):
            return self._finish(value, None)
        self._function = lambda: value
        return self.run_in_loop()

    def run_in_loop(self) -> None:
        self.is_in_loop = True
        try:
            self._origin.soon(self._start_task)
        except RuntimeError as error:  # the caller's loop has closed
            self._finish(None, error)

    def cancel(self) -> None:
        self._cancelled = True
        if self._task:
            with contextlib.suppress(RuntimeError):
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        if self.is_in_loop:
            self._origin.suspect_loop()

    @property
    def is_on_thread(self) -> bool:
        return self._on_thread.locked()

    def await_thread(self) -> None:
        """After `cancel`: block until the function has returned."""
        with self._on_thread:
            pass

    def _call(self) -> Any:
        self._enter()
        return self._function()

    def _start_task(self) -> None:
        import asyncio

        self._task = asyncio.create_task(self._await(self._function))
        if self._cancelled:  # an eager task has begun by now, and `cancel` found none
            self._task.cancel()

    async def _await(self, function: Callable[[], Awaitable[Any]]) -> None:
        if self._cancelled:  # while it waited for its turn in the loop
            return
        try:
            self._enter()
            value = await function()
        except BaseException as error:  # SystemExit, left alone, would stop the loop
            self._finish(None, error)
        else:
            self._finish(value, None)

    def _finish(self, value: Any, error: BaseException | None) -> None:
        if not self._cancelled:
            self._done(value, error)


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # from its own __str__
        return type(error).__name__
