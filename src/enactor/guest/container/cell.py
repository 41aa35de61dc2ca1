"""A worker's confinement in a container: the engine's, and ours too where the runtime allows.

The caps are read from the kernel, since an engine may accept one and ignore it.
"""

import os
import signal
from collections.abc import Callable

from .. import filling, process_tree
from ..confine import landlock, libc, namespaces, paths, seccomp
from ..file_guard import FileGuard
from ..wire.control import Spec
from ..wire.protection import Protection

_HIDDEN = ("/dev", "/run", "/sys")  # what an engine adds to the image, secrets included

# Each in the files of cgroup v2, and then in those of v1.
_MEMORY = ("memory.max", "memory/memory.limit_in_bytes")
_PIDS = ("pids.max", "pids/pids.max")
_CPU = ("cpu.max", "cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us")


class Refusal(Exception):
    """The message names the cause and the remedy."""


class ContainerCell:
    """Each guard is tried first in a throwaway process; one that passed there must hold."""

    scratch = None  # the engine's tmpfs
    counts_processes = False  # RLIMIT_NPROC would count every container of the same user

    def __init__(self, spec: Spec) -> None:
        self.home, self._spec, self._workspace = spec["scratch"], spec, spec.get("workspace")
        libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
        self._abi = landlock.abi() if _works(lambda: self._restrict(landlock.abi())) else 0
        self._brokers_signals = self._abi < landlock.SCOPE_ABI and _works(lambda: _filter(True))
        self._filters = self._brokers_signals or _works(lambda: _filter(False))
        if self._workspace:
            _require_usable(self._workspace)
            _require_in_place(self._workspace, spec.get("folder_marks"))
            os.umask(spec["umask"])
        if "egress" in spec:
            with open(spec["authority_path"], "x") as file:
                file.write(spec["authority"])

    @property
    def guards(self) -> list[str]:
        applied = {"landlock": self._abi, "seccomp": self._filters}
        return [name for name in applied if applied[name]]

    def file_guard(self) -> FileGuard | None:
        """It needs no Landlock: with a workspace, code opens no file but through the supervisor."""
        if not self._workspace:
            return None
        spec, (readable, writable) = self._spec, self._open_paths()
        (readable if spec["read_only"] else writable).append(self._workspace)
        protection = Protection(self._workspace, spec["expose"], kept=spec["protected"])
        filler = filling.connect(spec["copy"]) if "copy" in spec else None
        return FileGuard(protection, readable, writable, filler)

    def lock_in(self) -> int | None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the supervisor's watch on the relay
        libc.prctl(libc.PR_SET_DUMPABLE, 1)  # or the watchdog could not read our memory figures
        if self._abi:
            self._restrict(self._abi)
        if self._workspace:
            return _filter(self._brokers_signals, files=True, tcp="egress" in self._spec)
        return _filter(self._brokers_signals) if self._filters else None

    def _restrict(self, abi: int) -> None:
        readable, writable = self._open_paths()
        readable += filter(None, [self._workspace])  # to run its programs
        port = namespaces.PROXY[1] if "egress" in self._spec else None
        landlock.restrict(abi, readable, writable, port)

    def _open_paths(self) -> tuple[list[str], list[str]]:
        """What code may read, and what it may write, beside its workspace."""
        image = (f"/{name}" for name in os.listdir("/") if f"/{name}" not in _HIDDEN)
        writable = (self.home, "/dev/shm", *paths.DEVICES)
        return [*filter(os.path.exists, image)], [*filter(os.path.exists, writable)]


def _require_usable(workspace: str) -> None:
    if not _works(lambda: _filter(False, files=True)):
        raise Refusal(
            "A workspace's secrets and hooks cannot be guarded in this container, since its "
            "runtime offers no seccomp notifications. Use runc or crun on Linux 5.9 or later, or "
            "use no workspace"
        )
    try:
        os.listdir(workspace)
    except OSError as error:
        raise Refusal(
            f"The container cannot read the workspace ({error.strerror}). Make it readable by its "
            "owner; under SELinux, label it with `chcon -R -t container_file_t`"
        ) from None


def _require_in_place(workspace: str, marks: list[int] | None) -> None:
    """The guard knows files by their real paths, and the host tracks only its own folder."""
    if (real := os.path.realpath(workspace)) != workspace:
        raise Refusal(
            f"A link in the image leads the workspace's path to {real}, where its secrets cannot "
            "be guarded. Move the files to another folder, or use another image"
        )
    status = os.stat(workspace)
    # Either will do: some file systems renumber a folder, and somebody may be writing in it.
    if marks and status.st_ino != marks[0] and status.st_mtime_ns != marks[1]:
        raise Refusal(
            "The engine has another folder at the workspace's path. If Enactor itself runs in a "
            "container, give the folder the same path there as on the engine's machine"
        )


def _filter(broker_signals: bool, *, files: bool = False, tcp: bool = False) -> int | None:
    program = seccomp.build(
        read_only_mounts=True,
        guard_truncation=False,
        broker_signals=broker_signals,
        broker_files=files,
        tcp=tcp,
    )
    listener = seccomp.install(program, listen=broker_signals or files)
    return listener if broker_signals or files else None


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
