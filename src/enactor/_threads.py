"""The process's background threads: workers, a timer and an event loop. Each starts on first use.

All are daemons, unlike those of `concurrent.futures`: a tool that never returns must not keep
the host from exiting.
"""

from __future__ import annotations

import contextlib
import contextvars
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

    from enactor._background_loop import BackgroundLoop


T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Job = Callable[[], object]

_WORKER_LINGER = 20.0
_LONGEST_NAP = 10.0
_NEVER = float("inf")
_RETRY_DELAY = 0.1
_WIND_DOWN_SECONDS = 5.0
EXIT_SECONDS = 10.0  # how long the calls in flight may keep Python from exiting


class _Worker:
    def __init__(self, job: Job) -> None:
        self.job: Job | None = job
        self.wake = threading.Lock()
        self.wake.acquire()
        threading.Thread(target=self._work, name="enactor-worker", daemon=True).start()

    def _work(self) -> None:
        while self.job:
            self.job()
            self.job = None
            _state.idle[self] = None
            # If it is no longer listed after the wait, `spawn` has just chosen this worker.
            if not self.wake.acquire(timeout=_WORKER_LINGER) and _state.idle.pop(self, True):
                self.wake.acquire()


class _Timer:
    """Most alarms are cancelled long before they are due, so neither step wakes the thread.

    Nor does either take a lock. Every call of every session would, and once threads queue for a
    lock they go on doing so, since whoever gets it must first wait for the GIL.

    Invariant: an alarm is stored before `_wakes_at` is read, and that is infinite from before the
    thread reads the alarms until it has planned its next nap. So one of the two sees the other.
    """

    def __init__(self) -> None:
        self._alarms: dict[object, tuple[float, Job]] = {}
        self._changed = threading.Condition(threading.Lock())
        self._wakes_at = _NEVER
        self._has_thread = False

    def add(self, delay: float, job: Job) -> object:
        ticket, due = object(), time.monotonic() + delay
        self._alarms[ticket] = (due, job)
        if due < self._wakes_at:
            with self._changed:
                if not self._has_thread:
                    threading.Thread(target=self._run, name="enactor-timer", daemon=True).start()
                    self._has_thread = True
                if due < self._wakes_at:
                    self._wakes_at = due
                    self._changed.notify()
        return ticket

    def cancel(self, ticket: object) -> None:
        self._alarms.pop(ticket, None)

    def _run(self) -> None:
        with self._changed:
            while True:
                self._changed.wait(self._ring())

    def _ring(self) -> float:
        self._wakes_at, now = _NEVER, time.monotonic()
        wakes_at = now + _LONGEST_NAP
        for ticket, (due, job) in self._alarms.copy().items():
            if due > now:
                wakes_at = min(wakes_at, due)
            elif ticket in self._alarms:
                try:
                    spawn(job)
                    self.cancel(ticket)
                except RuntimeError:  # no thread can start just now: the timer must outlive that
                    wakes_at = min(wakes_at, now + _RETRY_DELAY)
        self._wakes_at = wakes_at
        return wakes_at - now


class _State:
    def __init__(self) -> None:
        self.idle: dict[_Worker, None] = {}
        self.timer = _Timer()
        self.loops: dict[int, list[BackgroundLoop]] = {}
        self.loops_lock = threading.Lock()


_state = _State()
_this_thread = threading.local()
# In user code: the marks of the origins whose work it is part of, and their background loop.
_lineage: contextvars.ContextVar[tuple[tuple[object, ...], int]] = contextvars.ContextVar(
    "enactor_lineage", default=((), 0)
)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_state.__init__)  # type: ignore[misc]


def spawn(job: Job | None) -> None:
    """Run `job`, which must not raise, on the most recently used idle thread or a new one."""
    if job is None:
        return
    try:
        worker, _ = _state.idle.popitem()
    except KeyError:
        _Worker(job)
    else:
        worker.job = job
        worker.wake.release()


def call_later(delay: float, job: Job) -> object:
    """Returns a ticket for `cancel_call`."""
    return _state.timer.add(delay, job)


def cancel_call(ticket: object) -> None:
    _state.timer.cancel(ticket)


class Slots:
    """A semaphore for which no thread waits: a job that finds none free is queued."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._start_afresh()

    def take(self, job: Job) -> bool:
        """After False, `job` is spawned once a slot has been taken for it."""
        if self._process != os.getpid():  # the holders are threads of the parent
            self._start_afresh()
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            self._queue.append(job)
            return False

    def give_back(self) -> None:
        with self._lock:
            job = self._queue.popleft() if self._queue else None
            self._free += job is None
        spawn(job)

    def _start_afresh(self) -> None:
        self._process, self._free, self._lock = os.getpid(), self.count, threading.Lock()
        self.overdue: set[object] = set()  # holders that were given up on, and still run
        self._queue: deque[Job] = deque()


class CallerContext:
    """Where work was asked for: the context that user code sees, and the loop that awaits it.

    An async caller lends its own loop. Sync callers share one in the background, so that async
    tools and models can keep their connections between calls.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.abandoned = False  # the task that awaited the work was cancelled
        self._loop = loop
        self._jobs: deque[Job] = deque()
        self._waking: asyncio.AbstractEventLoop | None = None
        marks, depth = _lineage.get()
        self._marks = (*marks, object())
        # A sync form called on a background loop blocks that loop, so it takes the next one.
        self._depth: int = max(depth, getattr(_this_thread, "depth", 0))
        self._context = contextvars.copy_context()
        self._context.run(_lineage.set, (self._marks, self._depth))

    def is_within(self, other: CallerContext) -> bool:
        """Whether this work was asked for by user code, such as a tool, that `other` runs."""
        return other._marks[-1] in self._marks[:-1]

    def needs_this_thread(self) -> bool:
        """Whether to wait here for this work would hold it up: in its own tool, or in its loop."""
        if self._marks[-1] in _lineage.get()[0]:
            return True
        if self._loop is None:
            return False
        import asyncio

        try:
            return asyncio.get_running_loop() is self._loop
        except RuntimeError:
            return False

    def call(self, function: Callable[[], T]) -> T:
        return self._context.copy().run(function)

    def soon(self, job: Job) -> None:
        """Run `job` in the loop. Jobs that come close together wake it once.

        It never waits for the loop, which may need a lock that the caller holds.
        """
        self._jobs.append(job)
        self._wake()

    def _wake(self) -> None:
        if not self._jobs:
            return
        if (loop := self._loop) is None:
            background = _background_loop(self._depth)
            loop = background.loop
            if (seconds := background.seconds_to_answer()) is not None:
                call_later(seconds, self._wake)  # if it proves blocked, another takes the jobs
        if self._waking is not loop:
            self._waking = loop
            try:
                loop.call_soon_threadsafe(self._run_jobs)
            except RuntimeError:  # it has closed
                self._waking = None
                self._jobs.clear()
                raise

    def suspect_loop(self) -> None:
        """Work in the loop was given up on. If it blocks a background loop, others avoid that."""
        if self._loop is None:
            for background in _state.loops.get(self._depth, ()):
                background.probe()

    def _run_jobs(self) -> None:
        self._waking = None
        with contextlib.suppress(IndexError):  # a loop that was blocked may be taking jobs too
            while self._jobs:
                self.call(self._jobs.popleft())

    def submit(self, work: Awaitable[T]) -> Future[T]:
        """As `run_coroutine_threadsafe`, which loses its future to a Ctrl-C in mid-call."""
        from concurrent.futures import Future

        loop = self._loop or _answering_loop(self._depth)
        outcome: Future[T] = Future()
        try:
            loop.call_soon_threadsafe(_start_task, work, outcome, context=self._context.copy())
        except BaseException:
            outcome.cancel()
            raise
        return outcome


def _start_task(work: Awaitable[T], outcome: Future[T]) -> None:
    import asyncio

    def pass_on_ending(task: asyncio.Future[T]) -> None:
        if task.cancelled():
            outcome.cancel()
            return
        error = task.exception()  # taken even if nobody waits, or asyncio would log it
        if not outcome.set_running_or_notify_cancel():
            return
        if error is None:
            outcome.set_result(task.result())
        else:
            outcome.set_exception(error)

    def pass_on_cancel(_: Future[T]) -> None:
        if outcome.cancelled():
            with contextlib.suppress(RuntimeError):  # the loop has closed
                task.get_loop().call_soon_threadsafe(task.cancel)

    async def awaited() -> T:  # not `ensure_future`, which would wait on another loop's future
        return await work

    task: asyncio.Task[T] = asyncio.create_task(work if asyncio.iscoroutine(work) else awaited())
    task.add_done_callback(pass_on_ending)
    outcome.add_done_callback(pass_on_cancel)


def _answering_loop(depth: int) -> asyncio.AbstractEventLoop:
    while not (background := _background_loop(depth)).answers_in_time():
        pass
    return background.loop


def _background_loop(depth: int) -> BackgroundLoop:
    """The first that is not blocked, so work goes back to where its connections are."""
    with _state.loops_lock:
        loops = _state.loops.setdefault(depth, [])
        if not (found := next((each for each in loops if not each.is_blocked()), None)):
            from enactor._background_loop import BackgroundLoop

            found = BackgroundLoop(spawn, lambda: setattr(_this_thread, "depth", depth + 1))
            loops.append(found)
        return found


async def to_thread(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Not asyncio's small pool, which a few slow pieces of work would fill."""
    return await in_thread(lambda _: work(*arguments), interrupt=lambda _: None)


async def in_thread(
    job: Callable[[CallerContext], T], interrupt: Callable[[CallerContext], object]
) -> T:
    """Await blocking work. Cancellation calls `interrupt` and waits for the work to wind down."""
    import asyncio
    import concurrent.futures

    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    origin = CallerContext(asyncio.get_running_loop())

    def work() -> None:
        try:
            outcome.set_result(origin.call(lambda: job(origin)))
        except BaseException as error:
            outcome.set_exception(error)

    outcome.set_running_or_notify_cancel()
    spawn(work)
    waiting = asyncio.wrap_future(outcome)
    try:
        return await asyncio.shield(waiting)
    except asyncio.CancelledError:
        waiting.add_done_callback(asyncio.Future.exception)  # else asyncio logs it as unseen
        origin.abandoned = True
        interrupt(origin)
        await asyncio.wait([waiting], timeout=_WIND_DOWN_SECONDS)
        raise


_MAIN_THREAD_SPELL = 0.1
_LONGEST_SPELL = 3600.0  # the system's calls overflow on an endless timeout


def spell(seconds: float = _LONGEST_SPELL) -> float:
    """How much of a wait of `seconds` this thread may spend in one call, so Ctrl-C ends it.

    Python runs a signal's handler in the main thread, between two instructions. A signal does not
    wake that thread if it comes just before a wait, if another thread receives it, or on Windows.
    """
    if seconds <= _MAIN_THREAD_SPELL:
        return seconds
    is_main = threading.current_thread() is threading.main_thread()
    return min(seconds, _MAIN_THREAD_SPELL if is_main else _LONGEST_SPELL)


def wait_in_spells(wait: Callable[[float], object], timeout: float | None = None) -> None:
    """Call `wait`, such as an event's, until it returns true or `timeout` has passed."""
    left = float("inf") if timeout is None else timeout
    give_up = time.monotonic() + left
    while not wait(spell(left)) and (left := give_up - time.monotonic()) > 0:
        pass


def result_of(future: Future[T]) -> T:
    while not future.done():
        with contextlib.suppress(TimeoutError):  # `result` would mix this up with the work's own
            future.exception(spell())
    return future.result()


def next_in(items: queue.SimpleQueue[T]) -> T:
    while True:
        with contextlib.suppress(queue.Empty):
            return items.get(timeout=spell())
