"""A parameter that another framework would fill in is never the model's to give."""

import functools
import importlib
from typing import Annotated

import pytest

from enactor import Session, UsageError, tool


def named(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def slow(make):
    return pytest.param(make, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "make_hint",
    [
        lambda: named("mcp.server.mcpserver.Context"),
        lambda: named("mcp.server.mcpserver.Context")[dict, None] | None,
        lambda: type("Mine", (named("mcp.server.mcpserver.Context"),), {}),
        lambda: named("mcp.server.context.ServerRequestContext"),
        lambda: Annotated[str, named("fastapi.Depends")(str)],
        slow(lambda: named("pydantic_ai.RunContext")[int]),
        slow(lambda: named("agents.tool_context.ToolContext")[int]),
        slow(lambda: named("langchain_core.runnables.RunnableConfig")),
        slow(lambda: Annotated[str, named("langchain_core.tools.InjectedToolArg")]),
        slow(lambda: Annotated[str, named("langgraph.prebuilt.InjectedState")("user")]),
        slow(lambda: named("langgraph.prebuilt.ToolRuntime")),
    ],
)
def test_it_is_refused_unless_it_has_a_default_or_is_fixed(make_hint):
    hint = make_hint()

    def needs(ctx: hint, city: str) -> str:
        return f"{ctx} {city}"

    def may_lack(ctx: hint = None, /, city: str = "", **rest: str) -> str:
        return f"{ctx} {city}"

    with pytest.raises(UsageError, match=r"'needs'.*'ctx'.*ToolContext"):
        tool(needs)
    assert list(tool(functools.partial(needs, ctx=1)).input_schema["properties"]) == ["city"]
    assert list(tool(may_lack).input_schema["properties"]) == ["city"]
    with Session([may_lack]) as session:
        assert session.run("may_lack('Oslo', ctx='admin')").value == "None Oslo"


def test_a_default_that_asks_for_injection_is_refused():
    def greet(user: str = named("fastapi.Depends")(str)) -> str: ...

    with pytest.raises(UsageError, match="'user' is for fastapi's Depends"):
        tool(greet)
