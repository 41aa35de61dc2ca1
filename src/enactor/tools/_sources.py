"""Tools that come from somewhere that must be connected to, and whose list can change."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

from enactor._errors import ToolError, UsageError
from enactor.tools._frameworks import adopt_all, framework_of
from enactor.tools._overrides import ToolOptions
from enactor.tools._tool import Tool, as_tool, provenance_of, renamed

# From a command line and the paths that it may read, to one that runs it in the sandbox.
Confine: TypeAlias = Callable[[Sequence[str], Sequence[str]], Sequence[str]]

# In a call: what the tool calls to say that it is still at work, so that its timeout starts again.
on_progress: ContextVar[Callable[[], None]] = ContextVar("enactor_progress", default=lambda: None)


class NeedsApproval(Exception):
    """A tool has found that this call needs an approval. With one, the gate calls `approved`."""

    def __init__(self, approved: Callable[[], object]) -> None:
        self.approved = approved


class OutcomeUnknown(ToolError):
    """The call was sent, and its end was not seen. Only for a read is that a plain failure."""


@dataclass(frozen=True, slots=True)
class ByCaller:
    """A result that code and a typed call each get in a form of their own."""

    code: Any
    direct: Any


class Connected(Protocol):
    @property
    def tools(self) -> Sequence[Tool]:
        """The very same object until the list changes. It must not block."""

    @property
    def warnings(self) -> Sequence[str]:
        """What could not be offered, and why."""

    @property
    def instructions(self) -> str:
        """What its servers had to say to the model when they were connected."""

    def close(self) -> None: ...


class ToolSource(ABC):
    """A description only. Each session or agent that is given one makes its own connection."""

    _options: ToolOptions | None = None  # for its tools, whenever it lists them

    @abstractmethod
    def _connect(self, confine: Confine | None = None) -> Connected: ...

    def __iter__(self) -> Iterator[Self]:
        """So that `tools=source`, `[source]` and `[*source]` all mean the same."""
        yield self


def adopted(candidate: object, *, in_run_of: str | None = None) -> Iterator[object]:
    """The tools that `candidate` stands for. Anything that is not foreign stands for itself."""
    if (framework := framework_of(candidate)) is None:
        yield candidate
        return
    for tool in adopt_all(candidate, framework):
        if (refusal := provenance_of(tool).needs_run) and framework != in_run_of:
            raise UsageError(refusal)
        yield tool


def split(given: Iterable[object]) -> tuple[list[object], list[ToolSource]]:
    items = [item for each in given for item in adopted(each)]
    sources = [item for item in items if isinstance(item, ToolSource)]
    return [item for item in items if not isinstance(item, ToolSource)], sources


def merge(own: Iterable[object], lists: Iterable[Sequence[Tool]]) -> list[Tool]:
    """A server's tool that shares its name with any other gets the server's name in front."""
    tools = [*map(as_tool, own), *(tool for listed in lists for tool in listed)]
    counts = Counter(tool.name for tool in tools)
    taken = set(counts)
    for place, tool in enumerate(tools):
        if (server := provenance_of(tool).server) is not None and counts[tool.name] > 1:
            name = f"{server}_{tool.name}"
            while name in taken:
                name += "_"
            taken.add(name)
            tools[place] = renamed(tool, name)
    return tools
