"""A worker's confinement in a container: the engine's, and ours too where the runtime allows.

The caps are read from the kernel, since an engine may accept one and ignore it.
"""

import os
import signal
from collections.abc import Callable

from .. import process_tree
from ..confine import landlock, libc, paths, seccomp

_HIDDEN = ("/dev", "/run", "/sys")  # what an engine adds to the image, secrets included

# Each in the files of cgroup v2, and then in those of v1.
_MEMORY = ("memory.max", "memory/memory.limit_in_bytes")
_PIDS = ("pids.max", "pids/pids.max")
_CPU = ("cpu.max", "cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us")


class ContainerCell:
    """Each guard is tried first in a throwaway process; one that passed there must hold."""

    scratch = None  # the engine's tmpfs
    counts_processes = False  # RLIMIT_NPROC would count every container of the same user

    def __init__(self, home: str) -> None:
        self.home = home
        libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
        self._abi = landlock.abi() if _works(lambda: self._restrict(landlock.abi())) else 0
        self._brokers_signals = self._abi < landlock.SCOPE_ABI and _works(lambda: _filter(True))
        self._filters = self._brokers_signals or _works(lambda: _filter(False))

    @property
    def guards(self) -> list[str]:
        applied = {"landlock": self._abi, "seccomp": self._filters}
        return [name for name in applied if applied[name]]

    def file_guard(self) -> None:
        """A container has no workspace."""

    def lock_in(self) -> int | None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the supervisor's watch on the relay
        libc.prctl(libc.PR_SET_DUMPABLE, 1)  # or the watchdog could not read our memory figures
        if self._abi:
            self._restrict(self._abi)
        return _filter(self._brokers_signals) if self._filters else None

    def _restrict(self, abi: int) -> None:
        image = (f"/{name}" for name in os.listdir("/") if f"/{name}" not in _HIDDEN)
        writable = (self.home, "/dev/shm", *paths.DEVICES)
        landlock.restrict(abi, filter(os.path.exists, image), filter(os.path.exists, writable))


def _filter(broker_signals: bool) -> int | None:
    program = seccomp.build(
        read_only_mounts=True, guard_truncation=False, broker_signals=broker_signals
    )
    listener = seccomp.install(program, listen=broker_signals)
    return listener if broker_signals else None


def _works(attempt: Callable[[], object]) -> bool:
    if (pid := os.fork()) == 0:
        try:
            attempt()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def cgroup_caps(root: str = "/sys/fs/cgroup") -> dict[str, float]:
    """Those of `memory_mb`, `processes` and `cpus` that this process's cgroup has."""
    found: dict[str, float] = {}
    if memory := _numbers(root, _MEMORY):
        found["memory_mb"] = memory[0] / 2**20
    if pids := _numbers(root, _PIDS):
        found["processes"] = pids[0]
    if len(cpu := _numbers(root, _CPU)) == 2:
        found["cpus"] = cpu[0] / cpu[1]
    return found


def _numbers(root: str, versions: tuple[str, str]) -> list[int]:
    """None where there is no cap, which is written as "max" or -1."""
    for files in versions:
        words = [
            word for file in files.split() for word in process_tree.read(f"{root}/{file}").split()
        ]
        if words and all(word.isdigit() for word in words):
            return [int(word) for word in words]
    return []
