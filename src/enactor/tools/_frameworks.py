"""The tools of other frameworks, as ours. A framework is imported only for an object of its own."""

import functools
import importlib
import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING

from enactor._errors import UsageError

if TYPE_CHECKING:
    from enactor.tools._tool import Tool

# From the package and name of a base class to the adapter whose `adopt` takes its instances.
_ADAPTERS = {
    ("agents", "FunctionTool"): "openai_agents",
    ("langchain_core", "BaseTool"): "langchain",
    ("pydantic_ai", "AbstractToolset"): "pydantic_ai",
    ("pydantic_ai", "Tool"): "pydantic_ai",
    ("smolagents", "MultiStepAgent"): "smolagents",
    ("smolagents", "Tool"): "smolagents",
}
# Where a framework's tool keeps what it calls. The OpenAI Agents SDK uses `__wrapped__`.
_CALLED = {
    ("dspy", "Tool"): ("func",),
    ("langchain_core", "BaseTool"): ("coroutine", "func"),
    ("pydantic_ai", "Tool"): ("function",),
    ("smolagents", "Tool"): ("forward", "langchain_tool"),
}
# The functions of these modules keep the LangChain tool that they call only in a closure.
_CONVERTERS = ("dspy.utils.langchain_tool", "pydantic_ai.ext.langchain")


def _bases(candidate: object) -> Iterator[tuple[str, str]]:
    return ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(candidate).__mro__)


def framework_of(candidate: object) -> str | None:
    return next((_ADAPTERS[base] for base in _bases(candidate) if base in _ADAPTERS), None)


def wrapped_by(wrapper: object) -> list[object]:
    """What a wrapper, of Python's or of a framework, passes its calls on to."""
    if isinstance(wrapper, functools.partial):
        return [wrapper.func]
    if inspect.ismethod(wrapper):
        return [wrapper.__func__]
    if inspect.isfunction(wrapper) and wrapper.__globals__.get("__name__") in _CONVERTERS:
        return [*filter(framework_of, inspect.getclosurevars(wrapper).nonlocals.values())]
    names = ["__wrapped__", *(name for base in _bases(wrapper) for name in _CALLED.get(base, ()))]
    return [inner for name in names if (inner := getattr(wrapper, name, None)) is not None]


def adopted_one(candidate: object) -> "Tool | None":
    if (framework := framework_of(candidate)) is None:
        return None
    if len(tools := adopt_all(candidate, framework)) != 1:
        raise UsageError(f"This {type(candidate).__name__} is not one tool. Put it in tools=[...].")
    return tools[0]


def adopt_all(candidate: object, framework: str) -> "list[Tool]":
    return list(importlib.import_module(f"enactor.tools._adapters.{framework}").adopt(candidate))
