"""What the harness needs of a suite, whatever it was written in."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from enactor.evals._task import Task
from enactor.gate import Policy
from enactor.workspace import WorkspaceLike


@dataclass(frozen=True)
class Stage:
    """The fresh state of one trial. The task's `check` looks at this state and no other."""

    task: Task
    tools: Sequence[object] = ()
    workspace: WorkspaceLike | None = None
    policy: Policy | None = None  # for the suite's own tools


class Suite(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def tasks(self) -> Sequence[Task]: ...

    def stage(self, task_id: str) -> AbstractContextManager[Stage]:
        """Many stages can be open at once, from any threads."""
