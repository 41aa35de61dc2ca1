"""An event loop on a daemon thread, which outlasts whatever the coroutines on it do."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
Spawn = Callable[[Callable[[], object]], None]

_ANSWER_SECONDS = 1.0  # a loop that leaves a probe unanswered for longer is blocked
_MAX_THREADS = 32  # the most that the stock executor has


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

    def seconds_to_answer(self) -> float | None:
        """None unless a probe is unanswered. Below zero, the loop is blocked."""
        if self._answered.is_set() or threading.current_thread() is self._thread:
            return None
        return self._answer_by - time.monotonic()

    def is_blocked(self) -> bool:
        return (self.seconds_to_answer() or 0) < 0

    def answers_in_time(self) -> bool:
        seconds = self.seconds_to_answer()
        return seconds is None or self._answered.wait(seconds)

    def _run(self, on_start: Callable[[], object]) -> None:
        on_start()
        while not self.loop.is_closed():
            # asyncio lets these out of any task. Whoever awaits that task still gets them.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()


class _DaemonExecutor(ThreadPoolExecutor):
    """For `asyncio.to_thread`. Python waits at exit for the stock executor's threads."""

    def __init__(self, spawn: Spawn) -> None:
        super().__init__(_MAX_THREADS)  # a loop accepts no other kind of executor
        self._spawn = spawn
        self._lock = threading.Lock()  # guards both below
        self._backlog: deque[Callable[[], None]] = deque()
        self._busy = 0

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        outcome: Future[T] = Future()

        def work() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    outcome.set_exception(error)

        with self._lock:
            if self._busy < _MAX_THREADS:
                self._spawn(self._work_off_backlog)
                self._busy += 1
            self._backlog.append(work)
        return outcome

    def _work_off_backlog(self) -> None:
        while True:
            with self._lock:
                if not self._backlog:
                    self._busy -= 1
                    return
                work = self._backlog.popleft()
            work()
