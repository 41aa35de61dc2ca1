"""Everything that doctor finds out, as data. It is also what `--json` prints."""

import os
import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from enactor._errors import JournalError, SandboxError
from enactor._text import counted
from enactor.cli._commands.doctor import checks, egress
from enactor.cli._commands.doctor.checks import Check, secret_in_environment
from enactor.cli._commands.doctor.drift import Confinement, Drift, Strength, find_drift
from enactor.cli._config import Config
from enactor.journal import IN_MEMORY
from enactor.sandbox import Limits
from enactor.session import Options, Settings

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


_NAMESPACES_REMEDY = "Allow user namespaces, or accept the landlock tier with --backend native."


@dataclass(frozen=True)
class Limit:
    value: float
    strength: Strength


@dataclass(frozen=True, kw_only=True)
class Choice:
    backend: str
    why_backend: str
    tier: str
    why_tier: str | None
    container: dict[str, str]
    preload: list[str]
    limits: dict[str, Limit]


@dataclass(kw_only=True)
class Diagnosis:
    status: Literal["done", "failed"] = "done"
    error: str | None = None
    kernel: Kernel
    sandbox: Choice | None = None  # None if code cannot be confined
    checks: list[Check] = field(default_factory=list)
    drift: Drift | None = None

    def fail(self, cause: str) -> None:
        self.status, self.error = "failed", f"{self.error}\n{cause}" if self.error else cause


def diagnose(config: Config, backend_flag: str | None, journal: str | None) -> Diagnosis:
    settings = Settings(limits=config.limits, preload=config.preload, container=config.container)
    options = settings.options(backend=backend_flag or config.backend, journal=IN_MEMORY)
    present = None
    # Set before any server starts, or a server that inherits the environment would pass.
    with secret_in_environment() as secret:
        diagnosis = Diagnosis(kernel=examine_kernel())
        try:
            present = Confinement.of_options(options)
            diagnosis.sandbox = _explain(present, diagnosis.kernel, config, backend_flag)
            diagnosis.checks.extend(run_checks(options, secret))
        except SandboxError as error:
            diagnosis.fail(_cause_and_remedy(error, options, diagnosis.kernel))
    if unmet := [c.name for c in diagnosis.checks if c.verdict in ("failed", "inconclusive")]:
        diagnosis.fail(
            f"{counted(len(unmet), 'check')} did not pass: {', '.join(unmet)}. "
            "Do not run untrusted code with this backend here."
        )
    try:
        diagnosis.drift = find_drift(journal, present)
    except JournalError as error:
        diagnosis.fail(str(error))
    return diagnosis


def run_checks(options: Options, secret: str) -> Iterator[Check]:
    yield from checks.run_checks(options, secret)
    yield from egress.run_checks(options, secret)


def _explain(present: Confinement, kernel: Kernel, config: Config, flag: str | None) -> Choice:
    asked = flag or config.backend
    source = "--backend" if flag else config.path
    by_platform = f"auto takes it {'on' if sys.platform == 'linux' else 'outside'} Linux"
    why_tier = None
    if present.backend == "native":
        best = "the highest there is" if kernel.namespaces else "namespaces are unavailable"
        why_tier = f"set by {source}" if ":" in asked else best
    elif present.backend == "monty":
        why_tier = "the interpreter confines code, not the kernel"
    elif present.backend == "ray":
        why_tier = f"the highest on the node {present.sandbox['host']}; others may differ"
    return Choice(
        backend=present.backend,
        why_backend=by_platform if asked == "auto" else f"set by {source}",
        tier=present.tier,
        why_tier=why_tier,
        container=present.container,
        preload=present.preload,
        limits={
            name: Limit(present.in_force(name), present.strength(name)) for name in present.limits
        },
    )


def _cause_and_remedy(error: SandboxError, options: Options, kernel: Kernel) -> str:
    is_native = isinstance(options.backend, str) and options.backend.startswith("native")
    if is_native and kernel.why_not_native:
        return f"The native backend cannot confine code: {kernel.why_not_native}. {kernel.remedy()}"
    if options.backend == "native:namespaced" and kernel.why_not_namespaces:
        cause = kernel.why_not_namespaces
        return f"The namespaced tier is unavailable: {cause}. {_NAMESPACES_REMEDY}"
    return str(error)
