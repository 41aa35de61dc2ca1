"""An event loop on a daemon thread, which outlasts whatever the coroutines on it do."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
Spawn = Callable[[Callable[[], object]], None]

_ANSWER_SECONDS = 1.0  # a loop that leaves a probe unanswered for longer is blocked


class BackgroundLoop:
    def __init__(self, spawn: Spawn, on_start: Callable[[], object]) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(_DaemonExecutor(spawn))
        self._answered = threading.Event()
        self._answered.set()
        self._answer_by = 0.0
        self._thread = threading.Thread(
            target=self._run, args=[on_start], name="enactor-loop", daemon=True
        )
        self._thread.start()

    def probe(self) -> None:
        if self._answered.is_set():
            self._answer_by = time.monotonic() + _ANSWER_SECONDS
            self._answered.clear()
            self.loop.call_soon_threadsafe(self._answered.set)

    def is_responsive(self) -> bool:
        """Waits for the answer to a probe, for as long as that may still come in time."""
        if self._answered.is_set() or threading.current_thread() is self._thread:
            return True
        return self._answered.wait(self._answer_by - time.monotonic())

    def _run(self, on_start: Callable[[], object]) -> None:
        on_start()
        while not self.loop.is_closed():
            # asyncio lets these out of any task. Whoever awaits that task still gets them.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()


class _DaemonExecutor(ThreadPoolExecutor):
    """For `asyncio.to_thread`. Python waits at exit for the stock executor's threads."""

    def __init__(self, spawn: Spawn) -> None:
        super().__init__()  # a loop accepts no other kind of executor
        self._spawn = spawn

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        outcome: Future[T] = Future()

        def work() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    outcome.set_exception(error)

        self._spawn(work)
        return outcome
