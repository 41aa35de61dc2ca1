import asyncio
from contextlib import closing
from typing import Annotated

import pytest

from enactor import Agent, Policy, Session, UsageError
from enactor.models import ScriptedModel


def run_python(*tools, **options):
    from enactor.integrations.langchain import RunPython

    return closing(RunPython(tools, **options))


def agent_of(tool, **more):
    """Its model runs the user's message as code, and repeats what that gave."""
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            last = messages[-1]
            call = {"name": "run_python", "args": {"code": last.content}, "id": f"c{len(messages)}"}
            is_result = last.type == "tool"
            reply = AIMessage(last.content) if is_result else AIMessage("", tool_calls=[call])
            return ChatResult(generations=[ChatGeneration(message=reply)])

    return create_agent(Scripted(), [tool], **more)


def say(agent, code, after=(), **more):
    return agent.invoke({"messages": [*after, ("user", code)]}, **more)["messages"]


def test_concurrent_threads_have_their_own_context_and_variables():
    from langchain.tools import ToolRuntime, tool
    from langgraph.checkpoint.memory import InMemorySaver

    both = asyncio.Barrier(2)

    @tool
    async def whose(end: str, runtime: ToolRuntime[dict]) -> str:
        """The user."""
        await both.wait()
        return runtime.context["name"] + end

    async def talk(agent, name):
        more = {"config": {"configurable": {"thread_id": name}}, "context": {"name": name}}
        await agent.ainvoke({"messages": [("user", "name = whose('!')")]}, **more)
        return (await agent.ainvoke({"messages": [("user", "name")]}, **more))["messages"][-1].text

    async def two(agent):
        return await asyncio.gather(talk(agent, "Ann"), talk(agent, "Bo"))

    with run_python(whose) as python:
        assert "def whose(end: str) -> str" in python.description
        agent = agent_of(python, checkpointer=InMemorySaver(), context_schema=dict)
        assert asyncio.run(two(agent)) == ["'Ann!'", "'Bo!'"]


def test_injected_arguments_are_supplied_or_refused_by_name():
    from langchain.tools import InjectedState, InjectedToolArg, InjectedToolCallId, tool

    @tool
    def count(
        messages: Annotated[list, InjectedState("messages")],
        call_id: Annotated[str, InjectedToolCallId],
    ) -> str:
        """How many."""
        return f"{len(messages)} {bool(call_id)}"

    @tool
    def private(user: Annotated[str, InjectedToolArg]) -> str:
        """Whose."""
        return user

    with run_python(count) as python:
        assert say(agent_of(python), "count()")[-1].content == "'2 True'"
        assert "messages" in say(agent_of(python), "count(messages=[])")[-1].content
    with pytest.raises(UsageError, match=r"'count'.*`messages`"):
        Session([count])
    with pytest.raises(UsageError, match=r"'private'.*`user`"):
        run_python(private)


def test_a_call_that_cannot_ask_or_that_interrupts_does_not_run():
    from langchain.tools import tool
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import interrupt

    done = []

    @tool
    def careful() -> None:
        """Asks first."""
        done.append(interrupt("May I?"))

    def pay() -> None:
        done.append("paid")

    with run_python(careful, pay, policy=Policy(ask=["pay"])) as python:
        agent = agent_of(python, checkpointer=InMemorySaver())
        config = {"configurable": {"thread_id": "1"}}
        assert "no approver" in say(agent_of(python), "pay()")[-1].content
        assert "ToolError" in say(agent, "careful()", config=config)[-1].content
    assert done == []


def test_outside_a_graph_only_a_thread_id_keeps_variables():
    config = {"configurable": {"thread_id": "1"}}
    with run_python() as python:
        python.invoke({"code": "n = 1"}, config)
        python.invoke({"code": "n = 2"})
        assert python.invoke({"code": "'n' in globals()"}) == "False"
        assert python.invoke({"code": "n"}, config) == "1"


def test_its_tools_are_ours_and_their_failures_raise():
    from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException

    def share(total: int, among: int = 2) -> dict[str, float]:
        """Divide."""
        if not among:
            raise ToolException("Among nobody?")
        return {"each": total / among}

    class Twice(BaseTool):
        name: str = "twice"
        description: str = "Doubles."

        def _run(self, n: int) -> int:
            return 2 * n

    tools = [
        StructuredTool.from_function(share, handle_tool_error=True),
        Tool("shout", str.upper, "Shouts."),
        Twice(),
    ]
    with Session(tools) as session:
        assert session.run("share(3), shout('a'), twice(2)").value == ({"each": 1.5}, "A", 4)
        assert "ToolError: Among nobody?" in session.run("share(3, 0)").error
    model = ScriptedModel(["```python\nfinal_answer(twice(4))\n```"])
    assert Agent(model, tools, text_actions=True).run("Go").answer == 8


def wipe() -> int:
    """Wipe."""
    return 7


def test_middleware_that_would_miss_the_calls_in_code_is_refused():
    from langchain.agents import middleware as kinds

    class Guard(kinds.AgentMiddleware):
        async def awrap_tool_call(self, request, handler):
            return await handler(request)

    @kinds.wrap_model_call
    def choose_tools(request, handler):
        return handler(request)

    guards = [
        Guard(),
        choose_tools,
        kinds.HumanInTheLoopMiddleware({"wipe": True}),
        kinds.ToolCallLimitMiddleware(tool_name="wipe", run_limit=1),
    ]
    with run_python(wipe) as tool:
        for guard in guards:
            with pytest.raises(UsageError, match="sees only run_python"):
                agent_of(tool, middleware=[guard])
    harmless = [
        kinds.dynamic_prompt(lambda request: "Be brief."),
        kinds.HumanInTheLoopMiddleware({"other": True}),
        kinds.ToolRetryMiddleware(),
    ]
    with run_python(wipe, outer_middleware=[choose_tools]) as tool:
        agent = agent_of(tool, middleware=[choose_tools, *harmless])
        assert say(agent, "wipe()")[-1].content == "7"
