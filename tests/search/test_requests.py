"""What a scripted model is sent when its tools are past the budget, and how it calls them."""

import json

import pytest

from enactor import Policy, ToolSearch
from tests.agent.kit import block, call, code, echo, last_result, python, told
from tests.search.kit import catalogue, github, needs_data
from tests.support.providers import Call

ALWAYS, NEVER = ToolSearch(budget_tokens=0), ToolSearch(budget_tokens=10**9)
MODES = pytest.mark.parametrize("mode", ["direct", "code", "hybrid"])
ONE_PROVIDER = pytest.mark.parametrize("provider", ["anthropic"])


def first_request(served, **options):
    agent, fake = served("Done.", **options)
    assert agent.run("Go.").status == "done"
    return len(fake.requests[0].raw)


@needs_data
@MODES
@ONE_PROVIDER
def test_githubs_catalogue_costs_a_twentieth(served, mode):
    tools = github()
    searched = first_request(served, tools=tools, mode=mode)
    whole = first_request(served, tools=tools, mode=mode, search=NEVER)
    assert searched <= 0.05 * whole


@MODES
@ONE_PROVIDER
def test_5000_tools_cost_what_500_do(served, mode):
    few, many = (first_request(served, tools=catalogue(n), mode=mode) for n in (500, 5000))
    assert many <= 1.1 * few < 4000


def test_a_few_dozen_tools_are_sent_whole(scripted):
    agent, model = scripted("Done.", tools=catalogue(48))
    agent.run("Go.")
    assert len(model.requests[0].tools) == 1 + 48


def test_finding_and_calling_leave_the_prefix_as_it_was(served):
    agent, fake = served(
        Call("search_tools", {"query": "sum of numbers"}),
        Call("call_tool", {"name": "add", "arguments": {"a": 1, "b": 2}}),
        python("bump(); print(search_tools('count a visit')[0]['stub'])"),
        Call("add", {"a": 20, "b": 22}),
        last_result,
        search=ALWAYS,
    )
    assert agent.run("Go.").answer == "42"
    seen = fake.requests[-1].conversation
    assert seen.tools == ["run_python", "search_tools", "call_tool"]
    assert '"input_schema"' in seen.results[0]
    assert seen.results[1] == "3"
    bodies = [request.body for request in fake.requests]
    [history] = bodies[0].keys() & {"messages", "input", "contents"}
    for before, after in zip(bodies, bodies[1:], strict=False):  # noqa: RUF007
        grown = after | {history: after[history][: len(before[history])]}
        assert json.dumps(unmarked(grown)) == json.dumps(unmarked(before))


def unmarked(body):
    """The mark of where a cache ends moves on with each request, and is no part of the prefix."""
    if isinstance(body, dict):
        return {key: unmarked(value) for key, value in body.items() if key != "cache_control"}
    return list(map(unmarked, body)) if isinstance(body, list) else body


def wrapped(name, arguments):
    return call("call_tool", name=name, arguments=arguments)


def test_call_tool_is_judged_as_the_real_tool(scripted, desk):
    turns = wrapped("add", {"a": 1, "b": 2}), wrapped("publish", '{"text": "x"}'), echo
    agent, model = scripted(*turns, mode="direct", search=ALWAYS, policy=Policy(deny=["add"]))
    run = agent.run("Go.")
    [pending] = run.pending
    assert (pending.tool, pending.arguments, desk.ran) == ("publish", {"text": "x"}, [])
    assert agent.resume(run.id, approve=[pending.id]).answer == "published x"
    assert "add was denied by policy" in told(model, 1)[0]
    assert "add" not in model.requests[0].instructions


@pytest.mark.parametrize(
    ("turn", "complaint"),
    [
        (wrapped(3, {}), "call_tool takes"),
        (wrapped("add", [1]), "must be a JSON object"),
        (wrapped("add", {"a": 1}), "Invalid arguments for add"),
        (wrapped("ad", {}), "Did you mean add"),
        (wrapped("call_tool", {"name": "bump"}), "no tool named"),
        (wrapped("run_python", {"code": "bump()"}), "no tool named"),
    ],
)
def test_a_bad_call_tool_is_explained(scripted, desk, turn, complaint):
    agent, _ = scripted(turn, echo, mode="direct", search=ALWAYS)
    assert complaint in agent.run("Go.").answer
    assert desk.ran == []


def test_long_definitions_are_shown_and_not_parked(scripted):
    agent, _ = scripted(call("search_tools", query="get", limit=90), echo, tools=catalogue(500))
    assert len(json.loads(agent.run("Go.").answer)) == 90


@pytest.mark.parametrize(
    ("act", "options", "offered"),
    [(code, {"mode": "code"}, ["run_python"]), (block, {"text_actions": True}, [])],
)
def test_without_typed_calls_search_is_in_code(scripted, act, options, offered):
    agent, model = scripted(act("search_tools('sum')[0]['stub']"), echo, search=ALWAYS, **options)
    assert "def add(a: int, b: int) -> int" in agent.run("Go.").answer
    assert [spec.name for spec in model.requests[0].tools] == offered
    assert "search_tools(query" in model.requests[0].instructions
    assert "add(" not in model.requests[0].instructions


def test_a_shape_is_found_by_search_and_never_enters_the_instructions(scripted):
    turns = code("app0_get_user('a')"), code("search_tools('app0_get_user', 1)"), echo
    agent, model = scripted(*turns, tools=catalogue(3), mode="code")
    assert "Has returned: {key: str}" in agent.run("Go.").answer
    [instructions] = {request.instructions for request in model.requests}
    assert "search_tools(name, 1)" in instructions


def test_a_search_is_replayed_for_another_agent(scripted):
    first, _ = scripted(code("found = search_tools('sum')[0]['name']\npublish(found)"))
    run = first.run("Go.")
    first.close()
    second, _ = scripted(echo)
    assert "published add" in second.resume(run.id, approve=[run.pending[0].id]).answer
