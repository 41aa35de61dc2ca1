"""Why the native sandbox cannot confine code on this machine, and what to do about it."""

from enactor._errors import SandboxError

_REMEDY = (
    "The native sandbox needs Linux 5.13 or later with Landlock and seccomp enabled. Run "
    "`enactor doctor`, or choose backend='container' or backend='monty'."
)


class CannotConfine(SandboxError):
    def __init__(self, cause: str, where: str = "here", remedy: str = _REMEDY) -> None:
        super().__init__(f"Cannot confine code {where}: {cause}. {remedy}")
        self.cause = cause


class TierUnavailable(CannotConfine):
    def __init__(self, tier: str, cause: str) -> None:
        remedy = _REMEDY
        if tier == "namespaced":
            remedy = "Allow user namespaces, or accept the landlock tier with backend='native'."
        super().__init__(cause, f"at the {tier} tier", remedy)
