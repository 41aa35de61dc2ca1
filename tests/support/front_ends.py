"""A driver for each way to the gate, on the public surface alone. Every model is scripted.

A driver is a generator that yields one function. That makes a list of calls, one after another in
one session or conversation, and returns all that the model or the caller was told.
"""

import contextlib
import os
import re
import sys
from pathlib import Path

import anyio.from_thread

from enactor import Agent, Budget, Policy, Session
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.support import gate_tools, gateway
from tests.support.frameworks import LangGraph, OpenAIAgents, PydanticAI
from tests.support.providers import Call
from tests.support.server import serving

NAMES = ("free", "typed_only", "code_only", "forbidden", "capped", "guarded")
TOOLS = [getattr(gate_tools, name) for name in NAMES]
CONFIG = """
[policy]
deny = ["forbidden"]
ask = ["guarded"]
[budget.calls]
capped = 1
search_tools = 1
"""


def options(folder):
    return {
        "policy": Policy(deny=["forbidden"], ask=["guarded"]),
        "budget": Budget(calls={"capped": 1, "search_tools": 1}),
        "approver": lambda call: call.arguments["text"] == "yes",
        "journal": folder / "journal.db",
    }


def as_code(calls):
    """The arguments are hidden from the preflight."""
    step = "given = {1!r}\ntry:\n    print({0}(**given))\nexcept Exception as e:\n    print(e)\n"
    return "".join(step.format(*call) for call in calls)


def session(folder, route):
    def make(calls):
        with Session(TOOLS, **options(folder)) as session:
            if route == "code":
                return str(session.run(as_code(calls)))
            return "\n".join(str(session.call(*call)) for call in calls)

    yield make


def agent(folder, route):
    def make(calls):
        turns = [("run_python", {"code": as_code(calls)})] if route == "code" else calls
        replies = [Reply(calls=[ToolCall.of(name, **given)]) for name, given in turns]
        model = ScriptedModel([*replies, Reply("Done.")])
        with Agent(model, tools=TOOLS, mode="hybrid", **options(folder)) as agent:
            agent.run("Go.")
        return "\n".join(message.text for message in model.requests[-1].messages)

    yield make


def server_flags(folder):
    (folder / "enactor.toml").write_text(CONFIG)
    (folder / "mine.py").write_text(Path(gate_tools.__file__).read_text())
    return "--tools", "mine.py"


def rest(folder, route):
    def make(calls):
        session = f"/v1/sessions/{client.post('/v1/sessions', json={}).json()['id']}"
        told = []
        for name, given in calls:
            if route == "code":
                reply = client.post(f"{session}/run", json={"code": as_code([(name, given)])})
            else:
                reply = client.post(f"{session}/call", json={"name": name, "arguments": given})
            for call in reply.json()["pending"]:
                decision = "approve" if call["arguments"]["text"] == "yes" else "deny"
                reply = client.post(f"{session}/resume", json={decision: [call["id"]]})
            told.append(reply.text)
        client.delete(session)
        return "\n".join(told)

    with serving(folder, *server_flags(folder)) as server:
        client = server.client()
        yield make


def messages(folder, route):
    from_code = gateway.CODE["type"]
    callers = {"typed_only": ["direct"], "code_only": [from_code]}
    tools = [gateway.CODE] + [
        gateway.tool(name, callers.get(name, ["direct", from_code]), box="string", text="string")
        for name in NAMES
    ]

    def make(calls):
        turns = [gateway.python(as_code(calls))] if route == "code" else [Call(*c) for c in calls]
        model.says(*turns, "Done.")
        sent = {"messages": gateway.ASK}
        while uses := gateway.uses(reply := client.create(tools=tools, **sent)):
            results = [gateway.result(use, gate_tools.leave(**use.input)) for use in uses]
            sent = gateway.continued(sent["messages"], reply, results)
        return "\n".join(text for each in model.requests for text in each.conversation.results)

    (folder / "enactor.toml").write_text(CONFIG)
    with gateway.scripted_model() as model, gateway.gateway_to(model, folder) as client:
        yield make


@contextlib.contextmanager
def mcp_client(folder):
    """Yields a function that calls one of the server's two tools, and gives its text."""
    from mcp import Client, StdioServerParameters, types
    from mcp.client.stdio import stdio_client

    async def answer(context, question):
        if "yes" in question.message:  # of a plan, only the rows that say so
            rows = re.findall(r"(?m)^ +(\d+)\. (?!.*yes)", question.message)
            return types.ElicitResult(action="accept", content={"except": " ".join(rows)})
        return types.ElicitResult(action="decline")

    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "enactor", "mcp", *server_flags(folder)],
        cwd=folder,
        env=os.environ | {"ENACTOR_JOURNAL": str(folder / "journal.db")},
    )
    with (
        open(folder / "log", "w") as log,
        anyio.from_thread.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(
            Client(stdio_client(server, log), elicitation_callback=answer)
        ) as client,
    ):
        yield lambda name, **given: portal.call(client.call_tool, name, given).content[0].text


def mcp(folder, route):
    with mcp_client(folder) as call:
        yield lambda calls: call("run_python", code=as_code(calls))


def pydantic_ai_run(tools, code, **options):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from enactor.integrations.pydantic_ai import CodeToolset

    def scripted(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("run_python", {"code": code})])
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    agent = Agent(FunctionModel(scripted), toolsets=[CodeToolset(tools, **options)])
    return anyio.run(agent.run, "Go.").output


def pydantic_ai(folder, route):
    yield lambda calls: pydantic_ai_run(TOOLS, as_code(calls), **options(folder))


def langchain(folder, route):
    from enactor.integrations.langchain import RunPython

    with contextlib.closing(RunPython(TOOLS, **options(folder))) as run_python:
        yield lambda calls: str(run_python.invoke({"code": as_code(calls)}))


def openai_agents(folder, route):
    import agents
    from agents.testing import ScriptedModel, assistant_message, function_call

    from enactor.integrations.openai_agents import RunPython

    def make(calls):
        call = function_call("run_python", {"code": as_code(calls)}, call_id="1")
        model = ScriptedModel([[call], [assistant_message("Done.")]])
        agent = agents.Agent("Shop", tools=[run_python], model=model)
        config = agents.RunConfig(tracing_disabled=True)
        run = anyio.run(lambda: agents.Runner.run(agent, "Go.", run_config=config))
        return run.new_items[1].output

    with contextlib.closing(RunPython(TOOLS, **options(folder))) as run_python:
        yield make


def smolagents(folder, route):
    from enactor.integrations.smolagents import Executor

    def make(calls):
        executor = Executor(**options(folder))
        try:
            executor.send_tools(dict(zip(NAMES, TOOLS, strict=True)))
            return executor(as_code(calls)).logs
        finally:
            executor.cleanup()

    yield make


def dspy(folder, route):
    from dspy import RLM, context
    from dspy.utils import DummyLM

    from enactor.integrations.dspy import InterpreterFactory

    def make(calls):
        steps = [{"plan": "Next.", "code": code} for code in (as_code(calls), "SUBMIT('')")]
        with context(lm=DummyLM(steps)):
            return rlm(task="Go.").trajectory[0]["output"]

    rlm = RLM("task -> end", tools=TOOLS, interpreter_factory=InterpreterFactory(**options(folder)))
    yield make


def pausing(kind):
    """With no approver: the application answers the framework's own pause."""

    def driver(folder, route):
        def make(calls):
            turn = app.say(as_code(calls))
            while turn.asks:
                turn = app.answer(
                    turn, *(given["text"] == "yes" or "No." for _, given in turn.asks)
                )
            return turn.told

        app = kind(TOOLS, **options(folder) | {"approver": None})
        with contextlib.closing(app.tool):
            yield make

    driver.__name__ = f"pausing_{kind.__name__}"
    return driver


FRONT_ENDS = [
    *((each, route) for each in (session, agent, rest, messages) for route in ("direct", "code")),
    *((each, "code") for each in (mcp, pydantic_ai, langchain, openai_agents, smolagents, dspy)),
    *((pausing(each), "code") for each in (PydanticAI, LangGraph, OpenAIAgents)),
]
