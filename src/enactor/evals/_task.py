"""One task of a suite."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from enactor.agent._images import ImageLike
from enactor.agent._run import Run


@dataclass(frozen=True)
class Task:
    """It passes if the answer is `expect` and `check` holds. Either may be left out."""

    id: str
    task: str
    expect: Any = None
    """Text, a number, or a set or list of them in any order."""
    _: KW_ONLY
    tolerance: float | None = None
    """How far a number may be from `expect`."""
    check: Callable[[Run], object] | None = None
    """Looks at the final state, and returns false or raises `AssertionError` if it is wrong."""
    tools: Sequence[str] = ()
    """The tools that the task needs. It only helps to tell why a run failed."""
    images: Sequence[ImageLike] = ()
    kind: str = ""
    """A label by which the report groups tasks."""
