"""The session's event loop: made when first needed, kept across actions, and re-entrant."""

import asyncio
import os
import selectors
import threading
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakSet

from .. import cpython
from .pending import awaited_calls
from .replay.ordering import Timeline

_MAX_IDLE_TURNS = 1000  # a task that spins on sleep(0) must not keep its action from ending


class SessionLoop(cpython.ReentrantLoop):
    """A loop on which `asyncio.run` works even under a top-level `await`."""

    paused_seconds = 0.0

    def __init__(self) -> None:
        super().__init__(selectors.PollSelector())  # a fork would share an epoll set
        self._jobs: set[asyncio.Future[Any]] = set()
        self._known_waiting: WeakSet[asyncio.Task[Any]] = WeakSet()
        self.timeline = Timeline(self)

    def time(self) -> float:
        """It stands still in a pause, so no timeout runs out while a person decides."""
        return super().time() - self.paused_seconds

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        return self.timeline.set_timer(super().call_at, when, callback, *args, context=context)

    def run_until_complete(self, future: Any) -> Any:
        future = asyncio.ensure_future(future, loop=self)
        try:
            if self.is_running():
                self.reenter(future)
            else:
                self._run_until(future)
        except BaseException:
            future.cancel()  # an exit from another task must not leave this one to resume later
            raise
        return future.result()

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        job = super().run_in_executor(executor, func, *args)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return job

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not isinstance(context.get("exception"), SystemExit):  # that one ended its action
            super().call_exception_handler(context)

    def drain(self) -> None:
        """Run until every task is done or waits for something other than a tool or a thread."""
        if self.has_callbacks() or self._jobs or awaited_calls(self):
            self.run_until_complete(self._quiet())

    def cancel(self, tasks: set[asyncio.Task[Any]]) -> None:
        """Cancel `tasks` and let them unwind."""
        for task in tasks:
            task.cancel()
        self.drain()

    def count_newly_waiting(self) -> int:
        """How many unfinished tasks there are that no earlier count included."""
        tasks = asyncio.all_tasks(self).difference(self._known_waiting)
        self._known_waiting.update(tasks)
        return len(tasks)

    def before_turn(self) -> None:
        if self.timeline.expected and not self.has_callbacks():
            self.timeline.advance()

    async def _quiet(self) -> None:
        idle_turns = 0
        while idle_turns < _MAX_IDLE_TURNS:
            await asyncio.sleep(0)
            idle_turns += 1
            if outstanding := awaited_calls(self) | self._jobs:
                await asyncio.tasks.wait(outstanding)
                idle_turns = 0
            elif not self.has_callbacks():
                return

    def _run_until(self, future: asyncio.Future[Any]) -> None:
        # An exit can leave this callback queued, and then it must not stop a later run.
        current = True
        future.add_done_callback(lambda _: self.stop() if current else None)
        try:
            self.run_forever()
        finally:
            current = False
        if not future.done():
            raise RuntimeError("Event loop stopped before Future completed.")


_loop: SessionLoop | None = None
_owner: tuple[int, int] | None = None


def adopt() -> None:
    """Give the session's loop to the calling thread of the calling process."""
    global _owner
    _owner = (os.getpid(), threading.get_ident())


def existing_loop() -> SessionLoop | None:
    return None if _loop is None or _loop.is_closed() else _loop


def session_loop() -> SessionLoop | None:
    """The session's loop, or None in a thread or child process that does not own it."""
    global _loop
    if _owner != (os.getpid(), threading.get_ident()):
        return None
    if existing_loop() is None:
        _loop = SessionLoop()
    asyncio.set_event_loop(_loop)
    return _loop


def current_loop() -> asyncio.AbstractEventLoop:
    """The running loop, else the one on which work that is scheduled now will run."""
    return cpython.running_loop() or session_loop() or asyncio.events.get_event_loop()


def complete(awaitable: Awaitable[Any]) -> Any:
    return current_loop().run_until_complete(awaitable)
