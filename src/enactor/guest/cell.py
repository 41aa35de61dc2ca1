"""The order of confinement. Any step that fails raises, and no code runs.

`Machine` is what the fork server learns once. `open_cell` turns a fresh fork into a session's
supervisor, and `Cell.lock_in` confines each worker that the supervisor forks.
"""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from . import filling
from .confine import identity, landlock, libc, namespaces, paths, seccomp
from .confine.syscalls import AUDIT_ARCH, MACHINE
from .file_guard import FileGuard
from .scratch import Scratch, authority_path
from .wire.control import Spec
from .wire.protection import Protection


class UnsupportedKernel(Exception):
    """This kernel lacks what every tier needs."""


class Machine:
    def __init__(self, also_readable: Iterable[str] = ()) -> None:
        if AUDIT_ARCH is None or sys.maxsize < 2**32:
            raise UnsupportedKernel(
                f"there is no system call filter for this processor ({MACHINE})"
            )
        try:
            self.abi = landlock.abi()
        except OSError as error:
            raise UnsupportedKernel(f"this kernel has no Landlock ({error.strerror})") from None
        self.readable = paths.find_readable(also_readable)
        self.capabilities = identity.capabilities()
        self.own_ids = identity.can_take_own_id()
        self.filters = {tier: self.filter(tier) for tier in ("namespaced", "landlock")}

    def filter(self, tier: str, tcp: bool = False, broker_files: bool = False) -> bytes:
        has_mounts = tier == "namespaced"
        return seccomp.build(
            read_only_mounts=has_mounts,
            guard_truncation=not has_mounts and self.abi < landlock.TRUNCATE_ABI,
            broker_signals=not has_mounts and self.abi < landlock.SCOPE_ABI,
            tcp=tcp and has_mounts,
            broker_tcp=tcp and not has_mounts,
            broker_files=broker_files,
        )


class Cell(Protocol):
    """What a supervisor and its workers need of the place in which they run."""

    @property
    def home(self) -> str: ...
    @property
    def scratch(self) -> Scratch | None: ...
    @property
    def counts_processes(self) -> bool: ...
    def lock_in(self) -> int | None: ...
    def file_guard(self) -> FileGuard | None: ...


@dataclass(frozen=True)
class NativeCell:
    machine: Machine
    tier: str
    scratch: Scratch | None  # None where the kernel holds the files, and caps and removes them
    counts_processes: bool  # whether RLIMIT_NPROC sees this session's processes, and only them
    workspace: str | None
    read_only: bool
    expose: list[str]
    has_egress: bool
    packages: list[str]
    filler: int | None = None  # the socket over which the host fills a private copy's stand-ins

    @property
    def home(self) -> str:
        return self.scratch.path if self.scratch else namespaces.SCRATCH

    @property
    def brokers_signals(self) -> bool:
        return self.tier == "landlock" and self.machine.abi < landlock.SCOPE_ABI

    def lock_in(self) -> int | None:
        """Confine this single-threaded process. Returns the fd of its brokered calls, if any."""
        readable, writable = self._open_paths()
        program, port = self.machine.filters[self.tier], None
        if self.has_egress and self.tier == "namespaced":
            port = namespaces.PROXY[1]
        if self.has_egress or self.workspace:
            program = self.machine.filter(self.tier, self.has_egress, bool(self.workspace))
        if self.workspace:  # to run its programs; the supervisor does all else there
            readable.append(self.workspace)
        landlock.restrict(self.machine.abi, readable, writable, port)
        listens = self.brokers_signals or bool(self.workspace) or (self.has_egress and not port)
        listener = seccomp.install(program, listen=listens)
        return listener if listens else None

    def file_guard(self) -> FileGuard | None:
        """What judges the calls that `lock_in` leaves to the supervisor."""
        if not self.workspace:
            return None
        readable, writable = self._open_paths()
        (readable if self.read_only else writable).append(self.workspace)
        return FileGuard(Protection(self.workspace, self.expose), readable, writable, self.filler)

    def _open_paths(self) -> tuple[list[str], list[str]]:
        """What code may read, and what it may write, beside its workspace."""
        readable = [*self.machine.readable.roots, *self.packages]
        readable += [] if self.scratch else ["/proc"]
        readable += [authority_path(self.scratch)] if self.has_egress else []
        writable = [self.scratch.path] if self.scratch else [*namespaces.WRITABLE]
        return readable, [*writable, *paths.DEVICES]


def open_cell(machine: Machine, spec: Spec) -> Cell:
    """Isolate this process as far as a supervisor can be; in a pid namespace, as its process 1."""
    tier = spec["tier"]
    workspace = spec.get("workspace")
    owner = identity.choose(workspace) if machine.own_ids else None
    privileged = owner is not None and bool(machine.capabilities & identity.CAP_SYS_ADMIN)
    is_root = os.getuid() == 0
    scratch = None
    filler = filling.connect(spec["copy"]) if "copy" in spec else None
    os.umask(spec.get("umask", 0o022))
    if tier == "namespaced":
        owner = owner if privileged else None
        namespaces.enter(privileged=privileged)
        namespaces.build_root(machine.readable, spec, owner)
    else:
        libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
        scratch = Scratch(spec["scratch"], owner, spec.get("authority"))
    os.setsid()
    # Any file of root's interpreter or packages may be closed to the new user. Overriding file
    # modes opens nothing else, since Landlock still decides which files can be opened.
    keep = 0 if owner is None else identity.CAP_DAC_OVERRIDE
    identity.drop(owner, keep & machine.capabilities)
    # Since Linux 5.14 a user namespace counts its own processes. Root's are never counted.
    in_own_count = tier == "namespaced" and not is_root and _kernel_version() >= (5, 14)
    has_own_id = owner is not None and not workspace
    return NativeCell(
        machine,
        tier,
        scratch,
        counts_processes=has_own_id or in_own_count,
        workspace=workspace,
        read_only=spec.get("read_only", False),
        expose=spec.get("expose", []),
        has_egress=bool(spec.get("egress")),
        packages=spec.get("packages", []),
        filler=filler,
    )


def _kernel_version() -> tuple[int, ...]:
    numbers = os.uname().release.replace("-", ".").split(".")[:2]
    return tuple(int(number) for number in numbers if number.isdigit())
