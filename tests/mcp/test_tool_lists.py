import asyncio
import json
import subprocess
import sys

import pytest

from enactor import Agent, Budget, Policy, Session, UsageError, mcp_tools
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.tools import ServerList
from enactor.tools._mcp.definitions import tools_of
from tests.support.mcp_servers import session_with, shelf, unruly, value
from tests.support.processes import eventually


def test_every_page_loads():
    with session_with(one=unruly("paged")) as session:
        assert value(session.run("[note(), callable(reply), callable(refuse)]")) == ["note", 1, 1]


@pytest.mark.parametrize(
    "entry",
    [
        {"disabledTools": ["note"]},
        {"disabledTools": ["no*", "xyzzy"]},
        {"excludeTools": ["note"]},
        {"includeTools": ["about"]},
    ],
)
def test_a_tool_that_the_entry_switches_off_is_not_offered(entry):
    with session_with(one=unruly(**entry)) as session:
        assert [session.call(name).status for name in ("about", "note")] == ["ok", "error"]


def test_a_misspelt_tool_to_switch_off_is_pointed_out():
    with pytest.warns(UserWarning, match="no tool 'notes' to leave out, and offers 'note'"):
        session_with(one=unruly(disabledTools=["notes"])).close()


def test_a_repeating_cursor_is_named():
    with pytest.raises(UsageError, match=r"'one'.*repeats the cursor '7'"):
        session_with(one=unruly("endless"))


def test_a_bad_definition_keeps_its_neighbours():
    with pytest.warns(UserWarning, match="left out") as caught:
        session = session_with(one=unruly("bad-definitions"))
    with session:
        assert value(session.run("note()")) == "note"
    said = "\n".join(str(warning.message) for warning in caught)
    assert all(word in said for word in ("'remote'", "'shapeless'", "no name", "listed twice"))


@pytest.mark.parametrize(
    ("entry", "options", "status"),
    [
        ({}, {}, "ok"),
        ({"trustAnnotations": False}, {}, "paused"),
        ({}, {"trust_annotations": False}, "paused"),
    ],
)
def test_only_a_trusted_read_runs_unasked(entry, options, status):
    with Session(mcp_tools({"servers": {"one": unruly(**entry)}}, **options)) as session:
        assert session.call("about").status == status
        session.cancel()
        assert session.call("note").status == "paused"


def test_shared_names_get_the_servers_and_globs_match_the_original():
    tools = [mcp_tools({"servers": {name: unruly()}}) for name in ("a", "b-c")]
    with Session(tools, policy=Policy(deny=["big"]), budget=Budget(calls={"about": 2})) as session:
        assert value(session.run("a_about()['pid'] != b_c_about()['pid']")) is True
        assert "budget" in session.call("a_about").error
        assert "denied by policy" in session.call("b-c_big").error


def test_a_function_keeps_its_name():
    def note() -> str:
        return "mine"

    with session_with(note, one=unruly()) as session:
        assert value(session.run("note(), one_note(), big()")) == ("mine", "note", "")


def test_a_change_reaches_preflight_code_and_typed_calls():
    with session_with(one=unruly()) as session:
        assert session.run("fresh()").status == "error"
        value(session.run("swap()"))
        assert value(session.run("fresh()")) == value(session.call("fresh")) == "fresh"
        assert "NameError" in session.run("note()").error


def test_a_change_in_the_stateless_protocol():
    with session_with(one=shelf()) as session:
        value(session.run("grow()"))
        assert eventually(lambda: session.run("sprout()").value) == "here"


def test_a_change_reaches_the_agents_next_step():
    model = ScriptedModel([Reply(calls=[ToolCall.of("swap")]), "done"])
    tools = mcp_tools({"servers": {"one": unruly()}})
    with Agent(model, tools, mode="direct", policy=Policy(allow=["*"])) as agent:
        agent.run("Swap.")
    before, after = ({tool.name for tool in request.tools} for request in model.requests)
    assert (before - after, after - before) == ({"note"}, {"fresh"})


def test_one_session_serves_sync_callers_and_any_loop():
    async def use(session):
        return [value(session.run("note()")), value(await session.arun("await note()"))]

    async def opened():
        return session_with(one=unruly())

    with asyncio.run(opened()) as session:
        assert asyncio.run(use(session)) == asyncio.run(use(session)) == ["note", "note"]


@pytest.mark.parametrize(
    "definition",
    [
        {"inputSchema": None},
        {"inputSchema": [], "outputSchema": [], "annotations": []},
        {"inputSchema": {"type": "object", "properties": None, "required": None}},
        {"outputSchema": {"properties": {"a": {"$ref": "#/missing"}}}},
    ],
)
def test_a_harmless_flaw_does_not_cost_the_tool(definition):
    server_list = ServerList()
    server_list.read({"servers": {"one": unruly()}})
    tools, faults = tools_of([{"name": "a", **definition}], server_list.servers[0], send=None)
    assert ([tool.name for tool in tools], faults) == (["a"], [])


def test_empty_objects_that_are_written_as_lists():
    with session_with(one=unruly("php")) as session:
        assert value(session.run("bare()")) == "bare"
        assert value(session.run("reply(content=[], structuredContent=[], _meta=[])")) == {}


def test_empty_and_unset_keywords_at_any_depth():
    inner = {"properties": [], "required": {}, "description": None, "default": None}
    sent = {"properties": {"a": inner, "b": [], "c": {"items": [], "default": []}}, "$defs": []}
    server_list = ServerList()
    server_list.read({"servers": {"one": unruly()}})
    definitions = [{"name": "a", "inputSchema": sent, "outputSchema": sent}]
    (tool,), _ = tools_of(definitions, server_list.servers[0], send=None)
    inner = {"properties": {}, "required": [], "default": None}
    read = {"properties": {"a": inner, "b": {}, "c": {"items": {}, "default": []}}, "$defs": {}}
    assert tool.input_schema == tool.output_schema == read


def test_a_near_miss_of_a_tool_that_comes_late_does_not_let_it_run():
    tools = mcp_tools({"servers": {"one": unruly()}})
    with pytest.warns(UserWarning, match="matches no tool"):
        session = Session(tools, policy=Policy(allow=["*"], deny=["fersh"]))
    with session:
        value(session.run("swap()"))
        for _ in range(2):
            with pytest.raises(UsageError, match="Did you mean 'fresh'"):
                session.run("fresh()")


FORKING = """
import json, os, sys
from enactor import Agent, Policy, mcp_tools
from enactor.models import Reply, ScriptedModel, ToolCall

tools = mcp_tools({"servers": {"one": json.loads(sys.argv[1])}})

def new_agent():
    turns = [Reply(calls=[ToolCall.of("note")]), lambda seen: seen.messages[-1].text]
    model = ScriptedModel(turns * 2)
    return Agent(model, tools, mode="direct", policy=Policy(allow=["*"]))

with new_agent() as agent:
    agent.run("Go.")
    if os.fork() == 0:
        print(agent.run("Go.").error, flush=True)
        with new_agent() as own:
            print(own.run("Go.").answer, flush=True)
        os._exit(0)
    os.wait()
    print(agent.run("Go.").answer)
"""


def test_a_forked_child_does_not_share_a_connection():
    command = [sys.executable, "-c", FORKING, json.dumps(unruly())]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    refusal, *statuses = ran.stdout.splitlines() or [ran.stderr]
    assert "connected by another process" in refusal
    assert statuses == ["note", "note"], ran.stderr
