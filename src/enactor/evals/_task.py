"""One task of a suite."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from enactor._errors import UsageError
from enactor.agent import ImageLike
from enactor.evals._scoring.expect import read_expect


@dataclass(frozen=True)
class Task:
    """One task of a suite. It passes if the answer is `expect` and `check` holds.

    One of the two may be left out.

    Args:
        id: Its name in reports, unique in the suite.
        task: The text that the model is given.
        expect: Text, a number, or a set or list of them in any order.
        tolerance: How far a number may be from `expect`.
        check: Takes the `Run`, and returns false or raises `AssertionError` if the final state is
            wrong. A parameter named `workspace` gets the `Path` of the trial's copy of the
            workspace.
        tools: The names of the tools that it needs. They only help to tell why a run failed.
        images: Pictures that the model is given with the text.
        kind: A label by which the report groups tasks.

    Example:
        ```python
        from enactor.evals import Task

        tasks = [
            Task("mean", "What is the mean of 1, 2 and 4?", 2.33, tolerance=0.01),
            Task(
                "note",
                "Write a greeting to note.txt.",
                check=lambda run, workspace: (workspace / "note.txt").exists(),
            ),
        ]
        ```
    """

    id: str
    task: str
    expect: Any = None
    _: KW_ONLY
    tolerance: float | None = None
    check: Callable[..., object] | None = None
    tools: Sequence[str] = ()
    images: Sequence[ImageLike] = ()
    kind: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id.strip():
            raise UsageError(f"The id of a task must be text such as 'q1', not {self.id!r}.")
        try:
            self._validate()
        except UsageError as error:
            raise UsageError(f"Task {self.id!r}: {error}") from None

    def _validate(self) -> None:
        if not isinstance(self.task, str) or not self.task.strip():
            raise UsageError("`task` must be the text to give to the model.")
        if self.check is not None and not callable(self.check):
            raise UsageError("`check` must be a function that takes the run.")
        if callable(self.expect):
            raise UsageError("`expect` is a function. Pass it as check=...")
        if self.expect is not None:
            read_expect(self.expect, self.tolerance)
        elif self.check is None:
            raise UsageError("there is nothing to score. Give `expect`, `check` or both.")
        elif self.tolerance is not None:
            raise UsageError("a tolerance needs a number in `expect`.")
        for name, given in (("tools", self.tools), ("images", self.images)):
            if isinstance(given, str | bytes) or not isinstance(given, Collection):
                raise UsageError(f"`{name}` must be a list, even of one.")
        if not all(isinstance(name, str) for name in self.tools):
            raise UsageError("`tools` must hold the names of tools, as text.")
        if not isinstance(self.kind, str):
            raise UsageError("`kind` must be text.")
