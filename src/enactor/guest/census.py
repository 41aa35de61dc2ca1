"""A walk of the session's processes, and a cheap way to tell that another would find no news.

Most running actions only wait for a tool. Walking each of them at every tick would take most of a
machine that has a few dozen. But threads, memory and processor time grow only if a process is
started, or one that is there does some work.
"""

import os
import time

from . import process_tree

_LITTLE_WORK_NS = 5_000_000  # a fifth of what one busy thread does between two ticks
_LONGEST = 1.0  # seconds


class Census:
    def __init__(self) -> None:
        self._expires = time.monotonic() + _LONGEST
        self._births = _births()  # first, so that a process which the walk misses shows as new
        self.everyone = list(process_tree.descendants())
        self._work = self._work_done()
        self._work_last_seen: int | None = None

    def still_holds(self) -> bool:
        if not self._births or self._work is None or time.monotonic() > self._expires:
            return False
        work = self._work_done()
        if work is None or work - self._work > _LITTLE_WORK_NS:
            return False
        if work != self._work_last_seen and _births() != self._births:
            return False
        self._work_last_seen = work
        return True

    def _work_done(self) -> int | None:
        """None if a process has gone."""
        try:  # the clock's id is what clock_getcpuclockid(3) gives, which Python lacks
            return sum([time.clock_gettime_ns(~each.pid << 3 | 2) for each in self.everyone])
        except OSError:
            return None


def _births() -> object:
    """Something that a new process changes. It is empty if the kernel does not say."""
    if os.getpid() == 1:  # so /proc lists only the session's own
        return os.listdir("/proc")
    return process_tree.read("/proc/sys/kernel/ns_last_pid")
