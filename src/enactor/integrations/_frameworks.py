"""What every integration needs of its framework: that it is installed, and what it was asked."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def needing(package: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error}. This integration needs its framework: pip install {package}"
        raise ModuleNotFoundError(message, name=error.name) from None


def arguments_of(function: Callable[..., object]) -> dict[str, Any] | None:
    """The variables of the innermost call of `function` that this thread is in."""
    code, frame = inspect.unwrap(function).__code__, inspect.currentframe()
    while frame and frame.f_code is not code:
        frame = frame.f_back
    return dict(frame.f_locals) if frame else None
