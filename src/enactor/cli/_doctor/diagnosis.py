"""Everything that doctor finds out, as data. It is also what `--json` prints."""

import sys
from dataclasses import dataclass, field
from typing import Literal

from enactor._errors import JournalError, SandboxError
from enactor._text import counted
from enactor.cli._config import Config
from enactor.cli._doctor import canaries
from enactor.cli._doctor.checks import Check, run_checks
from enactor.cli._doctor.confinement import Confinement, Strength
from enactor.cli._doctor.drift import Drift, find_drift
from enactor.cli._doctor.kernel import Kernel, examine_kernel
from enactor.journal import IN_MEMORY
from enactor.session import Options, Settings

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
    with canaries.secret_in_environment() as secret:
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
