"""Running a series of quick calls with no switch of thread between them.

A tool cannot run on the caller's thread, which must stay free to time it out. Handing each call
to another thread would cost more than the rest of the call. So one worker takes over the driving
too, and the caller only watches, and takes the driving back when a tool turns out to be slow.
"""

import contextvars
import threading
from collections.abc import Callable

from enactor import _threads
from enactor._threads import Job

_GLANCE = 0.002  # seconds between looks, shared by all callers: each look takes the GIL
_watched: set["Relay"] = set()


class Relay:
    """Invariant: only the holder of the baton calls `next_job`. It is free while a job runs."""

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
        seen = self._laps
        try:
            _watched.add(self)
            while not self._finished.acquire(timeout=_GLANCE * len(_watched)):
                if self._laps == seen and self._baton.acquire(blocking=False):
                    return
                seen = self._laps
        finally:
            _watched.discard(self)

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
