"""The backend that runs a subset of Python on Monty. It needs nothing of the operating system."""

from importlib.util import find_spec

from enactor._errors import UsageError, missing_extra
from enactor.sandbox._contract import Limits, Sandbox


def open_monty(limits: Limits, preload: tuple[str, ...]) -> Sandbox:
    if preload:
        raise UsageError(
            f"The monty backend has only its own modules, so it cannot preload "
            f"{', '.join(preload)}. Remove `preload`, or use backend='native' or 'container'."
        )
    if find_spec("pydantic_monty") is None:
        raise missing_extra("The monty backend", "monty")
    from enactor.sandbox._monty.sandbox import MontySandbox

    return MontySandbox(limits)
