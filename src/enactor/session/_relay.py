"""Running a series of quick calls with no switch of thread between them.

A tool cannot run on the caller's thread, which must stay free to time it out. Handing each call to
another thread would cost more than the rest of the call. So a worker takes over the driving too,
and gives it back when a tool turns out to be slow: a `Relay` for one action, and the `Switchboard`
for many at once.
"""

import contextvars
import os
import select
import threading
import time
from collections.abc import Callable
from typing import Protocol

from enactor import _threads
from enactor._threads import Job

_GLANCE = 0.002  # seconds between looks, shared by all callers: each look takes the GIL
_PATIENCE = 0.02  # seconds for which a line's output, limit and cancellation may go unseen
_JOIN_MS = 1  # the longest that a new line waits for an idle switchboard


class Relay:
    """The caller only watches, and takes the driving back if a job is slow.

    Invariant: only the holder of the baton calls `next_job`. It is free while a job runs.
    """

    def __init__(self, next_job: Callable[[], Job | None]) -> None:
        self._next_job = next_job
        self._baton = threading.Lock()
        self._finished = threading.Lock()
        self._laps = 0
        self._recalled = False
        self._error: BaseException | None = None

    def run(self, job: Job) -> None:
        """Run `job` and those that follow. Returns when there is none, or one is slow."""
        self._finished.acquire()
        context = contextvars.copy_context()
        _threads.spawn(lambda: context.run(self._carry, job))
        try:
            self._watch()
        except BaseException:  # Ctrl-C: two threads must not drive at once
            self._recalled = True
            self._watch()
            raise
        if self._error:
            raise self._error

    def _watch(self) -> None:
        seen, watched = self._laps, _state.watched
        try:
            watched.add(self)
            while not self._finished.acquire(timeout=_GLANCE * len(watched)):
                if self._laps == seen and self._baton.acquire(blocking=False):
                    return
                seen = self._laps
        finally:
            watched.discard(self)

    def _carry(self, job: Job | None) -> None:
        try:
            while job:
                job()
                if not self._baton.acquire(blocking=False):
                    return
                if job := None if self._recalled else self._next_job():
                    self._laps += 1
                    self._baton.release()
        except BaseException as error:
            self._error = error
        self._finished.release()


class Caller(Protocol):
    """An action, as the switchboard sees it."""

    def next_job(self, queued: float) -> Job | None:
        """Once the descriptor is readable, after `queued` seconds of others' turns. Never waits."""

    def shareable(self) -> int | None:
        """The descriptor on which its next call will show, if that is likely to be quick."""

    def has_open_call(self) -> bool: ...


class Line:
    """One action's stay on the switchboard."""

    def __init__(self, caller: Caller, descriptor: int) -> None:
        self.caller, self.descriptor = caller, descriptor
        self.context = contextvars.copy_context()
        self.heard = self.busy_by_then = 0.0  # the time, and the switchboard's, after its last turn
        self.error: BaseException | None = None
        self.baton = threading.Lock()  # held during `next_job`
        self.dropped = threading.Event()

    def run(self) -> None:
        """Returns once it is dropped. Not for the main thread, where Ctrl-C could end the wait."""
        with _state.lock:
            board = _state.board = _state.board or Switchboard()
            board.joining.append(self)
        self.dropped.wait()
        with self.baton:
            if self.error:
                raise self.error

    def take_turn(self, queued: float) -> bool:
        """With the baton, which it lets go of. True if it ran a job."""
        job = None
        try:
            job = self.caller.next_job(queued)
        except BaseException as error:
            self.error = error
        self.baton.release()
        try:
            if job:
                job()
        except BaseException as error:
            self.error, job = error, None
        return job is not None


class Switchboard:
    """One thread takes the calls of all its lines in turn. It ends when none is left.

    With a thread for each, every system call would pass the GIL on, and that costs several times
    as much as a call. If a turn is slow, a watcher drops that line, leaves the thread to it, and
    starts another for the rest. So no session's tool holds up another for more than a moment.

    Invariant: one thread owns the lines. During a turn none does, and whoever empties `_turn` is
    the next.
    """

    def __init__(self) -> None:
        self.joining: list[Line] = []  # under the module's lock
        self._lines: dict[int, Line] = {}
        self._poller = select.poll()
        self._turn: list[Line] = []
        self._busy = 0.0  # seconds of all turns so far
        _threads.spawn(self._watch)

    def _watch(self) -> None:
        self._start_carrier()
        seen, since = None, 0.0
        while _state.board is self:
            time.sleep(_GLANCE)
            if (turn := self._turn) is not seen:
                seen, since = turn, time.monotonic()
                continue
            # Outside a call, the thread most likely just waits for a core, as another would.
            is_in_call = any(line.caller.has_open_call() for line in [*turn])
            if (is_in_call or time.monotonic() - since > _PATIENCE) and (line := _claim(turn)):
                self._drop(line)
                self._start_carrier()

    def _start_carrier(self) -> None:
        with _state.lock:  # so the first line has joined
            try:
                _threads.spawn(self._carry)
            except RuntimeError:  # no thread can start, so each goes back to its own
                _state.board = None
                for line in (*self.joining, *self._lines.values()):
                    line.dropped.set()

    def _carry(self) -> None:
        while self._admit():
            ready, now = self._poller.poll(_JOIN_MS), time.monotonic()
            began = now
            for descriptor, _ in ready:
                line = self._lines[descriptor]
                line.baton.acquire()
                turn = self._turn = [line]
                has_run = line.context.run(line.take_turn, self._busy - line.busy_by_then)
                if not _claim(turn):
                    return
                line.heard = time.monotonic()
                self._busy += line.heard - began
                line.busy_by_then, began = self._busy, line.heard
                if not has_run or line.caller.shareable() != descriptor:
                    self._drop(line)
            long_ago = now - min(_GLANCE * len(self._lines), _PATIENCE)
            for line in [line for line in self._lines.values() if line.heard < long_ago]:
                self._drop(line)

    def _admit(self) -> bool:
        """False if there is nobody left, and so the switchboard has closed."""
        with _state.lock:
            while self.joining:
                line = self.joining.pop()
                self._lines[line.descriptor], line.heard = line, time.monotonic()
                line.busy_by_then = self._busy
                self._poller.register(line.descriptor, select.POLLIN)
            if not self._lines:
                _state.board = None
            return bool(self._lines)

    def _drop(self, line: Line) -> None:
        del self._lines[line.descriptor]
        self._poller.unregister(line.descriptor)
        line.dropped.set()


def _claim(turn: list[Line]) -> Line | None:
    try:
        return turn.pop()
    except IndexError:
        return None


def is_crowded() -> bool:
    """In a relay's job: whether other actions are making series of calls too."""
    return _state.board is not None or len(_state.watched) > 1


class _State:
    def __init__(self) -> None:
        self.watched: set[Relay] = set()
        self.lock = threading.Lock()
        self.board: Switchboard | None = None


_state = _State()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_state.__init__)  # type: ignore[misc]
