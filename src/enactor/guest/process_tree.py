"""The processes below a supervisor. It is their reaper, so none can leave by orphaning itself."""

import contextlib
import os
import signal
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_HAS_CHILD_LISTS = os.path.exists("/proc/thread-self/children")
_AT_REST = b"TtZX"

bystanders: set[int] = set()  # children that are no part of the session: a container's relay


class Process(NamedTuple):
    pid: int
    state: bytes
    parent: int
    group: int
    threads: int
    cpu_seconds: float  # its own, and that of the children it has waited for
    resident: int


def read(path: str) -> bytes:
    """A file of /proc, or nothing if its process has gone."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(fd, 8192), b""))
        finally:
            os.close(fd)
    except OSError:
        return b""


def describe(pid: int) -> Process | None:
    fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    cpu_seconds = sum(map(int, fields[11:15])) / _TICKS
    parent, group, threads, pages = (int(fields[index]) for index in (1, 2, 17, 21))
    return Process(pid, fields[0], parent, group, threads, cpu_seconds, pages * _PAGE)


def threads_of(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def children_of(pid: int) -> list[int]:
    if not _HAS_CHILD_LISTS:
        everyone = (describe(int(name)) for name in os.listdir("/proc") if name.isdigit())
        return [process.pid for process in everyone if process and process.parent == pid]
    lists = (read(f"/proc/{pid}/task/{thread}/children") for thread in threads_of(pid))
    return [int(child) for listed in lists for child in listed.split()]


def is_child(pid: int) -> bool:
    """A child's pid cannot be reused until we reap it, so it is safe to remember."""
    return pid not in bystanders and pid in children_of(os.getpid())


def descendants(of: int | None = None) -> Iterator[Process]:
    """Each is given before its children are read, so a caller that stops it wins the race."""
    waiting = [pid for pid in children_of(of or os.getpid()) if pid not in bystanders]
    while waiting:
        if process := describe(waiting.pop()):
            yield process
            waiting += children_of(process.pid)


def is_busy() -> bool:
    """Whether any thread is running, or waiting for a core or a disk."""
    return any(
        read(f"/proc/{process.pid}/task/{thread}/stat").rpartition(b")")[2][1:2] in (b"R", b"D")
        for process in descendants()
        for thread in threads_of(process.pid)
    )


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def freeze(patience: float = 2) -> bool:
    """Stop them all. False if some keep running, as by waking each other."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        at_rest = True
        for process in descendants():
            # A zombie's other threads may live on, so signal it too.
            send(process.pid, signal.SIGSTOP)
            at_rest &= process.state in _AT_REST
        if at_rest:
            return True
        time.sleep(0.001)
    return False


def thaw() -> None:
    for process in descendants():
        send(process.pid, signal.SIGCONT)


def kill(spare: Collection[int] = ()) -> dict[int, int]:
    """Kill and reap all but `spare`. Returns the wait statuses, by pid."""
    statuses: dict[int, int] = {}
    while True:
        for pid in spare:
            send(pid, signal.SIGSTOP)  # else it could fork for ever
        doomed = []
        for process in descendants():
            if process.pid not in spare:
                send(process.pid, signal.SIGKILL)
                if process.state != b"Z" or process.parent not in spare or process.threads > 1:
                    doomed.append(process)
        reaped = reap()
        statuses |= reaped
        # A process that exits during a walk hides its children from that walk.
        if not doomed and not reaped:
            return statuses
        time.sleep(0.0002)


def reap() -> dict[int, int]:
    statuses = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = ended[1]
    return statuses
