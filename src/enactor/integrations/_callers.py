"""What a framework was asked to do, where it tells its plug-ins nothing of that."""

import inspect
from collections.abc import Callable
from typing import Any


def arguments_of(function: Callable[..., object]) -> dict[str, Any] | None:
    """The variables of the innermost call of `function` that this thread is in."""
    code, frame = inspect.unwrap(function).__code__, inspect.currentframe()
    while frame and frame.f_code is not code:
        frame = frame.f_back
    return dict(frame.f_locals) if frame else None
