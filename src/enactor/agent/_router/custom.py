"""A user's own router: what it is shown, and what it may answer."""

import reprlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from enactor._errors import UsageError
from enactor.agent._router.routes import Route
from enactor.agent._run import Step
from enactor.tools import Tool


@dataclass(frozen=True, slots=True)
class RouterView:
    """What a `router` is shown before each turn of the model."""

    task: str
    step: int
    """The number of the turn to come, from 1."""
    steps: tuple[Step, ...]
    tools: tuple[Tool, ...]
    mode: str | None
    """The current one; None until the first has been chosen."""
    suggestion: tuple[str, str]
    """The built-in router's mode and reason."""


_Choice: TypeAlias = str | tuple[str, str] | None
Router: TypeAlias = Callable[[RouterView], _Choice | Awaitable[_Choice]]


def as_route(choice: object, suggested: Route) -> Route:
    match (choice, "") if isinstance(choice, str) else choice:
        case ("direct" | "code" | "hybrid" as mode, str(reason)):
            refuses_code = suggested.refuses_code and mode == suggested.mode
            return Route(mode, reason.strip() or "chosen by your router", refuses_code)
    raise UsageError(
        f"The router returned {reprlib.repr(choice)}. It must return 'direct', 'code' or 'hybrid', "
        "a pair of one of them and a reason, or None to keep the mode."
    )
