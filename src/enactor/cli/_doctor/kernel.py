"""What this kernel offers the native backend. Each feature is tried, since flags can mislead."""

import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from enactor._errors import SandboxError
from enactor.sandbox import Limits

# By the ABI that closes it.
_LANDLOCK_GAPS = {
    2: "moving files between folders: code cannot rename or link across them",
    3: "rules for truncation: seccomp or read-only mounts stand in",
    4: "rules for TCP: seccomp refuses every socket anyway",
    5: "rules for device ioctls: seccomp allows only a few anyway",
    6: "scoped signals: the supervisor or a pid namespace stands in",
}
_NOT_PERMITTED = "In a container, its seccomp profile must allow the {} system calls."


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """None stands for a feature that could not be tried, because an earlier one is missing."""

    version: str
    user: str
    cgroups: str | None = None
    landlock_abi: int | None = None
    landlock_lacks: list[str] | None = None
    seccomp: bool | None = None
    namespaces: bool | None = None
    why_not_namespaces: str | None = None
    why_not_native: str | None = None

    def remedy(self) -> str:
        """For `why_not_native`."""
        others = "choose --backend container or --backend monty."
        cause = self.why_not_native or ""
        if "Landlock" in cause:
            boot = "Boot Linux 5.13 or later with `landlock` in its `lsm=` parameter."
            return f"{boot} {_NOT_PERMITTED.format('landlock_*')} Or {others}"
        if "seccomp" in cause:
            boot = "Boot a kernel built with CONFIG_SECCOMP_FILTER."
            return f"{boot} {_NOT_PERMITTED.format('seccomp and prctl')} Or {others}"
        return others.capitalize()


def examine_kernel() -> Kernel:
    version = f"{platform.system()} {platform.release()} on {platform.machine()}"
    if sys.platform != "linux":
        return Kernel(version=version, user=_user(), why_not_native="it needs Linux")
    from enactor.sandbox import CannotConfine, shared_server

    server = shared_server(())
    abi = seccomp = cause = None
    try:
        abi = server.facts()["landlock_abi"]
        lines, _ = server.launch(Limits(), None)
        lines.close()
        seccomp = True
    except CannotConfine as error:
        cause = error.cause
        seccomp = False if "seccomp" in cause else None
    except SandboxError as error:
        cause = str(error).rstrip(".")
    return Kernel(
        version=version,
        user=_user(),
        cgroups=_cgroups(),
        landlock_abi=abi,
        landlock_lacks=abi and [gap for closed, gap in _LANDLOCK_GAPS.items() if abi < closed],
        seccomp=seccomp,
        namespaces=None if cause else server.best_tier == "namespaced",
        why_not_namespaces=None if cause else server.why_not_namespaced,
        why_not_native=cause,
    )


def _user() -> str:
    if sys.platform == "win32":
        return os.environ.get("USERNAME", "unknown")
    return f"ordinary (uid {os.geteuid()})" if os.geteuid() else "root"


def _cgroups() -> str | None:
    root = Path("/sys/fs/cgroup")
    if os.path.exists(root / "cgroup.controllers"):
        return "v2"
    return "v1" if os.path.exists(root / "memory") else None
