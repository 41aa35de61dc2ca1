"""A session's limits: the kernel keeps them for each process, and a watchdog for their sum."""

import contextlib
import math
import os
import resource
import threading

from . import process_tree
from .census import Census
from .disk_usage import Growth
from .scratch import Scratch, size_on_disk
from .wire.control import Spec, writable_workspace

_MB = 2**20
_IS_ITEMISED = b"RssAnon:" in process_tree.read("/proc/self/status")  # gVisor gives only the total
_HELD = (b"RssAnon:", b"RssShmem:") if _IS_ITEMISED else (b"VmRSS:",)
_SHARE = (b"Pss_Anon:", b"Pss_Shmem:")  # a page that n processes hold counts 1/n for each
CHECKPOINT_PROCESSES = 2  # a new copy and its short-lived parent

_THREAD_STACK = 4 * _MB
_OPEN_FILES = 1024
_BYSTANDERS = 2  # the supervisor and the parked checkpoint


class Watchdog:
    def __init__(self, spec: Spec, scratch: Scratch | None) -> None:
        self._spec = spec
        self._scratch = scratch
        self._growth: Growth | None = None  # from the first action, for which a spare may wait long
        self._baseline = _memory(os.getpid(), "status", _HELD)
        self._cpu_at_start: float | None = None
        self._census: Census | None = None

    def start_action(self) -> None:
        self._cpu_at_start = self._census = None

    def mark_workspace(self, worker: int | None) -> None:
        """Code is about to run, or to go on after a pause."""
        if self._growth is None and (folder := writable_workspace(self._spec)):
            self._growth = Growth(folder, self._spec["disk_mb"] * _MB)
        if self._growth:
            self._growth.start_action(worker)

    def check(
        self, worker: int, checkpoint: int | None, *, is_idle: bool = False, is_tick: bool = False
    ) -> str | None:
        """The name of the field of `Limits` that is exceeded, if one is, or "workspace"."""
        if not (is_tick and self._census and self._census.still_holds()):
            self._census = Census()
            if exceeded := self._check_processes(self._census.everyone, worker, checkpoint):
                self._census = None
                return exceeded
        return self._check_disk(self._census.everyone, is_idle)  # which fills with little work

    def _check_processes(
        self, everyone: list[process_tree.Process], worker: int, checkpoint: int | None
    ) -> str | None:
        active = [process for process in everyone if process.pid != checkpoint]
        tasks = sum(process.threads for process in active)
        if tasks > self._spec["processes"] + CHECKPOINT_PROCESSES:
            return "processes"
        if (crowd := tasks / len(self._spec["cpus"])) > 4:
            _yield_to_other_sessions(active, worker, crowd)
        if self._over_memory(everyone, checkpoint):
            return "memory_mb"
        return "seconds" if self._over_cpu(everyone) else None

    def _check_disk(self, everyone: list[process_tree.Process], is_idle: bool) -> str | None:
        disk = self._spec["disk_mb"] * _MB
        if self._scratch and self._scratch.exceeds(disk - _deleted_but_open(everyone)):
            return "disk_mb"
        growth = self._growth
        if growth and growth.exceeds(_deleted_but_open(everyone, growth.device), is_idle=is_idle):
            return "workspace"
        return None

    def make_room(self, exceeded: str | None) -> None:
        if self._growth and exceeded == "workspace":
            self._growth.trim()
        if self._scratch and exceeded == "disk_mb":
            self._scratch.trim(self._spec["disk_mb"] * _MB)

    def _over_memory(self, everyone: list[process_tree.Process], checkpoint: int | None) -> bool:
        limit = self._spec["memory_mb"] * _MB + self._baseline

        def is_over(sizes: dict[int, int]) -> bool:
            # The checkpoint may hold the old version of every page, hence twice the limit.
            total = sum(sizes.values())
            return total - sizes.get(checkpoint or 0, 0) > limit or total > 2 * limit

        # Each measure is dearer than the one before it, and overstates less.
        are_whole = all(process.state != b"Z" or process.threads == 1 for process in everyone)
        if are_whole and not is_over({process.pid: process.resident for process in everyone}):
            return False
        if not is_over({p.pid: _memory(p.pid, "status", _HELD) for p in everyone}):
            return False
        # Reading shares takes a lock, which a running process that is starved can hold for long.
        process_tree.freeze(patience=0.2)
        stopped = [process.pid for process in process_tree.descendants() if process.state in b"TZ"]
        shares = {pid: _memory(pid, "smaps_rollup", _SHARE) for pid in stopped}
        if is_over(shares):
            return True
        process_tree.thaw()
        return False

    def _over_cpu(self, processes: list[process_tree.Process]) -> bool:
        """The host's clock stops while a tool runs; this one catches code that spins meanwhile."""
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        used = reaped.ru_utime + reaped.ru_stime + sum(p.cpu_seconds for p in processes)
        if self._cpu_at_start is None:
            self._cpu_at_start = used
        allowed = self._spec["seconds"] * len(self._spec["cpus"]) + 0.2
        return used - self._cpu_at_start > allowed


def _memory(pid: int, file: str, keys: tuple[bytes, ...]) -> int:
    # When the first thread has exited, only the others still show the memory.
    for task in process_tree.threads_of(pid)[:2]:
        lines = process_tree.read(f"/proc/{pid}/task/{task}/{file}").splitlines()
        if figures := [int(line.split()[1]) for line in lines if line.startswith(keys)]:
            return sum(figures) * 1024
    return 0 if keys is _HELD else _memory(pid, "status", _HELD)


def _deleted_but_open(processes: list[process_tree.Process], device: int | None = None) -> int:
    sizes = {}
    for process in processes:
        with contextlib.suppress(OSError):
            for fd in os.listdir(f"/proc/{process.pid}/fd"):
                with contextlib.suppress(OSError):
                    status = os.stat(f"/proc/{process.pid}/fd/{fd}")
                    if status.st_nlink == 0 and device in (None, status.st_dev):
                        sizes[status.st_ino] = size_on_disk(status)
    return sum(sizes.values())


def _yield_to_other_sessions(
    processes: list[process_tree.Process], worker: int, crowd: float
) -> None:
    """The scheduler shares a core by task, so a crowd would starve a session with one."""
    niceness = min(19, round(math.log(crowd / 4, 1.25)))  # a step of niceness weighs 1.25 times
    for process in processes:
        for task in process_tree.threads_of(process.pid):
            if task != worker:
                with contextlib.suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, task, niceness)


def set_rlimits(spec: Spec, *, counts_processes: bool) -> None:
    os.sched_setaffinity(0, spec["cpus"])
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as score:
        score.write(b"1000")  # if the machine runs out, the kernel picks us before the host
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_NOFILE, _OPEN_FILES)
    if not writable_workspace(spec):  # else the supervisor sets it, by the files that are there
        _lower(resource.RLIMIT_FSIZE, spec["disk_mb"] * _MB)
    tasks = spec["processes"] + _BYSTANDERS
    if not counts_processes:
        # The count includes all of this user's other tasks, so this only backs the watchdog up.
        everything = process_tree.read("/proc/loadavg").partition(b"/")[2].split()
        tasks += int(everything[0] if everything else 0) + 4096
    _lower(resource.RLIMIT_NPROC, tasks, tasks + CHECKPOINT_PROCESSES)
    data_pages = int(process_tree.read("/proc/self/statm").split()[5])
    _limit_data(data_pages * resource.getpagesize() + spec["memory_mb"] * _MB, spec["processes"])


def _limit_data(allowed: int, threads: int) -> None:
    """RLIMIT_DATA counts thread stacks in full, used or not, so each thread adds its own."""
    ceiling = _lower(resource.RLIMIT_DATA, allowed, allowed + threads * _THREAD_STACK)
    threading.stack_size(_THREAD_STACK)
    start = threading.Thread.start

    def start_with_room(self: threading.Thread) -> None:
        wanted = allowed + threading.active_count() * _THREAD_STACK
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_DATA, (min(wanted, ceiling), ceiling))
        start(self)

    threading.Thread.start = start_with_room  # type: ignore[method-assign]


def _lower(limit: int, soft: int, hard: int = 0) -> int:
    hard = max(soft, hard)
    _, inherited = resource.getrlimit(limit)
    if inherited != resource.RLIM_INFINITY:
        hard = min(hard, inherited)
    resource.setrlimit(limit, (min(soft, hard), hard))
    return hard
