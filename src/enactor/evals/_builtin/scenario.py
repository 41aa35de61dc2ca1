"""What the built-in suite's six sets of tools have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from random import Random
from typing import Literal, TypeVar

from enactor._errors import ToolError
from enactor.agent import Run
from enactor.evals._task import Task
from enactor.tools import Tool

Kind = Literal[
    "lookup", "search", "reading", "aggregation", "join", "branching", "write", "files", "images"
]
_T = TypeVar("_T")

NUMBER = "Answer with the number alone."
NAME = "Answer with the name alone."
DONE = "Change nothing else. Then answer: done."


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


PEOPLE = words(
    "Alice Amir Bruno Carla Chen Dana Diego Elena Emil Farah Felix Greta Hana Hugo Ines Ivan "
    "Jonas Julia Kenji Lara Leo Maya Nadia Noah Olga Omar Paula Priya Rosa Sven Tara Yusuf"
)
CITIES = words(
    "Athens Berlin Boston Cairo Dublin Geneva Lima Lisbon Madrid Nairobi Oslo Prague Seoul "
    "Sydney Tokyo Vienna"
)
PRODUCTS = words("kettle lamp chair mirror blanket toaster clock vase pillow ladder basket desk")


class Scenario(ABC):
    """Data made from a seed, the tools that reach it, and the tasks about it."""

    def __init__(self, seed: int) -> None:
        self.random = Random(f"{type(self).__name__} {seed}")

    @abstractmethod
    def tools(self) -> list[Tool]: ...

    @abstractmethod
    def tasks(self) -> list[Task]:
        """Call it once, before any tool: it draws from the seed and notes the state."""

    def state(self) -> dict[str, object]:
        """All that the tools can change."""
        return {}

    def task(
        self,
        id: str,
        kind: Kind,
        text: str,
        expect: object,
        needs: Sequence[Tool],
        *,
        changes: Mapping[str, object] | None = None,
        images: Sequence[bytes] = (),
    ) -> Task:
        """A task that fails if the state changes in any way but by `changes`."""
        check = self._check(self.state() | dict(changes or {})) if self.state() else None
        names = tuple(tool.name for tool in needs)
        return Task(id, text, expect, check=check, tools=names, images=images, kind=kind)

    def _check(self, wanted: dict[str, object]) -> Callable[[Run], bool]:
        def check(_: Run) -> bool:
            found = self.state()
            for key in wanted | found:
                if found.get(key) != wanted.get(key):
                    raise AssertionError(
                        f"The {key} is {found.get(key)!r}, and should be {wanted.get(key)!r}."
                    )
            return True

        return check


def key_in(records: Mapping[str, object], key: str, what: str) -> str:
    """The key as `records` spells it: the tasks do not test letter case."""
    for known in records:
        if known.casefold() == key.strip().casefold():
            return known
    raise ToolError(f"There is no {what} {key!r}.")


def look_up(records: Mapping[str, _T], key: str, what: str) -> _T:
    return deepcopy(records[key_in(records, key, what)])
