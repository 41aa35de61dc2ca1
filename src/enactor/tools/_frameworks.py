"""The tools of other frameworks, as ours. A framework is imported only for an object of its own."""

import importlib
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


def framework_of(candidate: object) -> str | None:
    bases = ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(candidate).__mro__)
    return next((_ADAPTERS[base] for base in bases if base in _ADAPTERS), None)


def adopted_one(candidate: object) -> "Tool | None":
    if (framework := framework_of(candidate)) is None:
        return None
    if len(tools := adopt_all(candidate, framework)) != 1:
        raise UsageError(f"This {type(candidate).__name__} is not one tool. Put it in tools=[...].")
    return tools[0]


def adopt_all(candidate: object, framework: str) -> "list[Tool]":
    return list(importlib.import_module(f"enactor.tools._adapters.{framework}").adopt(candidate))
