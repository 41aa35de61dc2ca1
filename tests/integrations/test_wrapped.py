"""An Enactor tool keeps its options inside any wrapper. Every model is scripted."""

import functools
from typing import Annotated

import pytest
from pydantic import BaseModel

from enactor import Session, tool
from enactor.tools import as_tool
from tests.integrations.test_dspy import factory_of, outputs, run
from tests.integrations.test_smolagents import agent_of
from tests.support.frameworks import LangGraph, OpenAIAgents, PydanticAI

pytestmark = pytest.mark.filterwarnings("ignore:Function .* has decorators other than")

EMAIL = "ann@example.org"
OPTIONS = {
    "effect": "write",
    "allowed_callers": ("code",),
    "examples": ({"to": "ann", "body": "Hi"},),
    "timeout": 500,
    "sensitive": ("email",),
    "reveals": ("to",),
    "untrusted": ("reply",),
    "destinations": ("to",),
    "concurrency": 2,
}


def mail(to: str, body: str) -> dict:
    """Send a mail.

    Args:
        to: The address.
        body: The text.
    """
    return {"email": EMAIL}


def options_of(made):
    return {option: getattr(made, option) for option in OPTIONS}


def wraps(inner):
    return functools.wraps(inner)(lambda *args, **kwargs: inner(*args, **kwargs))


def wraps_partial(inner):
    return wraps(functools.partial(inner))


def smolagents(inner):
    from smolagents import tool

    return tool(inner)


def langchain(inner):
    from langchain_core.tools import tool

    return tool(inner)


def openai_agents(inner, **more):
    from agents import function_tool

    return function_tool(inner, **more)


def pydantic_ai(inner, **more):
    from pydantic_ai import Tool

    return Tool(inner, **more)


def toolset(inner):
    from pydantic_ai import FunctionToolset

    return FunctionToolset([inner])


def nested_toolset(inner):
    from pydantic_ai import CombinedToolset

    renamed = CombinedToolset([toolset(inner).prefixed("my")]).renamed({"mail": "my_mail"})
    return renamed.filtered(lambda ctx, definition: True)


def dspy(inner):
    from dspy import Tool

    return Tool(inner)


def smolagents_from_langchain(inner):
    from smolagents import Tool

    return Tool.from_langchain(langchain(inner))


def pydantic_ai_from_langchain(inner):
    from pydantic_ai.ext.langchain import tool_from_langchain

    return tool_from_langchain(langchain(inner))


def dspy_from_langchain(inner):
    from dspy import Tool

    return Tool.from_langchain(langchain(inner))


FRAMEWORKS = [smolagents, langchain, openai_agents, pydantic_ai, toolset, dspy]
CONVERTERS = [smolagents_from_langchain, pydantic_ai_from_langchain, dspy_from_langchain]


@pytest.mark.parametrize(
    "wrap", [*FRAMEWORKS, *CONVERTERS, wraps, functools.partial, wraps_partial, functools.cache]
)
def test_every_option_is_kept_unless_it_is_given_again(wrap):
    wrapper = wrap(tool(mail, **OPTIONS))
    assert options_of(as_tool(wrapper)) == OPTIONS
    again = tool(wrapper, effect="read", sensitive=iter(["to"]))
    assert options_of(again) == OPTIONS | {"effect": "read", "sensitive": ("to",)}


def test_what_the_framework_was_told_wins():
    inner = tool(mail, **OPTIONS)
    assert options_of(tool(pydantic_ai(inner, timeout=7))) == OPTIONS | {"timeout": 7}
    theirs = openai_agents(inner, allowed_callers=["direct"])
    assert options_of(tool(theirs)) == OPTIONS | {"allowed_callers": ("direct",)}


@pytest.mark.parametrize("wrap", [langchain, openai_agents, pydantic_ai])
def test_an_async_tool_is_awaited_and_its_result_is_private(wrap):
    @tool(sensitive=["email"])
    async def find(name: str) -> dict:
        """Find a customer."""
        return {"email": EMAIL}

    with Session([wrap(find)]) as session:
        assert session.run("find('Ann')['email']").value.startswith("<private:")


def test_a_langchain_tool_that_takes_its_id_still_has_fields():
    from langchain_core.tools import InjectedToolCallId

    @tool(sensitive=["email"])
    def find(name: str, call_id: Annotated[str, InjectedToolCallId] = "") -> dict:
        """Find a customer."""
        return {"email": EMAIL}

    with Session([langchain(find)]) as session:
        shown = str(session.run("find('Ann')"))
    assert "<private:" in shown
    assert EMAIL not in shown


def test_an_argument_that_a_partial_fixes_by_position_is_no_destination():
    made = tool(functools.partial(tool(mail, **OPTIONS), "ann"))
    assert options_of(made) == OPTIONS | {"examples": (), "reveals": (), "destinations": ()}


class Letter(BaseModel):
    to: str
    body: str


def test_arguments_that_stand_in_for_a_destination_are_destinations():
    @tool(effect="read", destinations=["letter"], reveals=["letter"])
    def preview(letter: Letter) -> str:
        """Show a letter."""
        return letter.body

    made = tool(pydantic_ai(preview))  # it offers the fields of a lone model as the arguments
    assert (made.destinations, made.reveals) == (("to", "body"), ())


def test_wrappers_share_the_limit_on_concurrency():
    inner = tool(mail, concurrency=1)
    assert as_tool(langchain(inner))._slots is as_tool(wraps(inner))._slots is inner._slots


def in_smolagents(wrapper, code, **options):
    with agent_of(code, "final_answer(1)", tools=[wrapper], options=options) as agent:
        agent.run("Go")
    step = agent.memory.steps[1]
    return f"{step.observations} {step.error}"


def in_dspy(wrapper, code, **options):
    from dspy import RLM

    module = RLM("task -> answer", tools=[wrapper], interpreter_factory=factory_of(**options))
    return outputs(run(module, code, "SUBMIT('Done')", task="Go"))[0]


def in_app(app, wrapper, code, **options):
    return app([wrapper], **options).say(code).told


def subclass(inner, label=None):
    from smolagents import Tool

    label = label or tool(effect=inner.effect, sensitive=inner.sensitive)

    class Mail(Tool):
        name, description, output_type = "mail", "Send a mail.", "object"
        inputs = {n: {"type": "string", "description": n} for n in ("to", "body")}  # noqa: RUF012

        @label
        def forward(self, to: str, body: str) -> dict:
            return inner(to, body)

    return Mail()


def ready_made(inner):
    theirs = subclass(inner, label=lambda forward: forward)
    theirs.forward = tool(theirs.forward, effect=inner.effect, sensitive=inner.sensitive)
    return theirs


@pytest.mark.parametrize(
    ("wrap", "told"),
    [
        (smolagents, in_smolagents),
        (subclass, in_smolagents),
        (ready_made, in_smolagents),
        (dspy, in_dspy),
        (dspy_from_langchain, in_dspy),
        (langchain, functools.partial(in_app, LangGraph)),
        (openai_agents, functools.partial(in_app, OpenAIAgents)),
        (pydantic_ai, functools.partial(in_app, PydanticAI)),
        (nested_toolset, functools.partial(in_app, PydanticAI)),
    ],
)
def test_in_the_frameworks_own_agent_a_write_asks_and_a_field_is_private(wrap, told):
    asked = []
    wrapper = wrap(tool(mail, effect="write", sensitive=["email"]))
    code = "print(mail(to='ann', body='Hi'))"
    shown = told(wrapper, code, approver=lambda call: asked.append(call.tool) or True)
    assert asked == ["mail"]
    assert "<private:" in shown
    assert EMAIL not in shown
