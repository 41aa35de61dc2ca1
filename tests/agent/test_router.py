"""The router behind `auto`. Model turns are scripted; tools, sandbox and journal are real."""

import asyncio
import itertools
import json
import threading

import pytest

from enactor import Agent, Policy, UsageError, tool
from enactor.agent._router.profiles import load_profile, save_profile
from enactor.models import ScriptedModel
from tests.agent.kit import PATIENCE, call, code, echo, last_result, python
from tests.support.providers import Call

LOOKUP, FAN_OUT = "What is the title of row 7?", "Add up the rows of every table."
ADD, BROKEN = call("add", a=2, b=3), code("def (")


@tool(allowed_callers=["code"])
def bulk() -> int:
    return 1


@tool(allowed_callers=["direct"])
def confirm() -> str:
    return "confirmed"


@tool(effect="read")
def passages(query: str) -> list[dict[str, str]]:
    return [{"type": "search_result", "source": "a", "title": query, "content": "text " * 2000}]


def modes(run):
    assert run.status == "done", run.error
    return [step.mode for step in run.steps]


def offered(request):
    return {spec.name for spec in request.tools}


def outcomes(trials, **passed):
    return {mode: {f"t{n}": n < count for n in range(trials)} for mode, count in passed.items()}


@pytest.mark.parametrize("task", [LOOKUP, FAN_OUT, "Is order 1007 paid at all?", "Wie viele?"])
def test_a_run_begins_as_in_hybrid_whatever_its_words(scripted, task):
    (auto, routed), (hybrid, fixed) = scripted("Done."), scripted("Done.", mode="hybrid")
    assert modes(auto.run(task)) == modes(hybrid.run(task)) == ["hybrid"]
    assert routed.requests == fixed.requests


def test_the_other_route_is_honoured_within_allowed_callers(scripted, desk):
    assert scripted(code("add(2, 3)"), echo)[0].run(LOOKUP).answer == "5"
    agent, model = scripted([ADD, call("bulk")], "Done.", tools=[*desk.tools, bulk, confirm])
    run = agent.run(FAN_OUT)
    assert [each.status for each in run.steps[0].calls] == ["ok", "denied"]
    assert offered(model.requests[0]) & {"bulk", "confirm"} == {"confirm"}


def test_a_large_result_moves_the_run_to_code(scripted):
    agent, model = scripted(call("rows", count=2000), code("len(result_1)"), echo)
    run = agent.run(LOOKUP)
    assert (modes(run), run.answer) == (["hybrid", "code", "code"], "2000")
    assert "Advice: use run_python" in model.requests[1].messages[-1].text


def test_a_request_only_adds_to_the_one_before(scripted):
    """Through a switch, a resume elsewhere and a follow-up, so no cache or signature is lost."""
    first, before = scripted(call("rows", count=2000), code("publish('x')"))
    second, after = scripted("Published.", "Counted.")
    paused = first.run(LOOKUP)
    second.run(FAN_OUT, after=second.resume(paused, approve=paused.pending))
    requests = [*before.requests, *after.requests]
    assert len(requests) == 4
    for earlier, later in itertools.pairwise(requests):
        assert (earlier.instructions, earlier.tools) == (later.instructions, later.tools)
        assert list(earlier.messages) == list(later.messages)[: len(earlier.messages)]


@pytest.mark.parametrize("turns", [[ADD] * 3, [[ADD] * 5]])
def test_a_repeated_call_moves_the_run_to_code(scripted, turns):
    run = scripted(*turns, lambda request: request.messages[-2].text)[0].run(LOOKUP)
    assert (modes(run), run.answer) == (["hybrid"] * len(turns) + ["code"], "5")
    assert "add was repeated" in run.steps[-1].reason


def test_passages_to_cite_stay_typed(scripted):
    agent, _ = scripted(*[call("passages", query="refunds")] * 4, "Done.", tools=[passages])
    assert set(modes(agent.run(LOOKUP))) == {"hybrid"}


def test_broken_code_withdraws_run_python_for_good(served, desk):
    turns = [python("def (")] * 3 + [python("bump()"), [Call("add", {"a": 2, "b": 3})] * 5]
    agent, fake = served(*turns, Call("rows", {"count": 2000}), last_result)
    run = agent.run(FAN_OUT)
    assert modes(run) == ["hybrid"] * 3 + ["direct"] * 4
    assert "run_python" not in fake.requests[3].conversation.tools
    assert "failed in 3 turns in a row" in fake.requests[4].conversation.results[-1]
    assert "bump" not in desk.ran
    assert len(json.loads(run.answer)) == 2000  # whole, since no code can read a variable


def test_code_that_recovers_or_is_denied_is_not_broken(scripted):
    turns = [BROKEN, BROKEN, code("1"), BROKEN, *[code("publish('x')")] * 3, "Done."]
    agent, _ = scripted(*turns, policy=Policy(deny=["publish"]))
    assert set(modes(agent.run(FAN_OUT))) == {"hybrid"}


@pytest.mark.parametrize("need", ["tools", "workspace", "skills", "nothing"])
def test_code_stays_where_something_needs_it(scripted, desk, tmp_path, need):
    (folder := tmp_path / "folder").mkdir()
    by_tools = {"tools": {"tools": [*desk.tools, bulk]}, "nothing": {"tools": []}}
    options = by_tools.get(need, {need: folder})
    agent, model = scripted(*[BROKEN] * 3, code("6 * 7"), echo, **options)
    run = agent.run(LOOKUP)
    assert (set(modes(run)), run.answer) == ({"hybrid"}, "42")
    assert not any("bulk" in offered(request) for request in model.requests)


def test_a_resumed_turn_is_read_as_it_began(scripted, desk):
    turn = [call("publish", text="x"), code("bump()")]
    paused = scripted(*[BROKEN] * 3, turn)[0].run(FAN_OUT)
    agent, model = scripted("Done.", mode="code")
    run = agent.resume(paused.id, approve=[each.id for each in paused.pending])
    assert (modes(run)[3:], desk.ran) == (["direct", "direct"], ["publish"])
    assert any("[run_python is withdrawn" in each.text for each in model.requests[0].messages)


def test_a_follow_up_keeps_its_variables_in_reach(scripted):
    agent, _ = scripted(code("x = 1"), "Done.", "One.")
    assert modes(agent.run(LOOKUP, after=agent.run(FAN_OUT))) == ["hybrid"]


@pytest.mark.parametrize(
    ("options", "mode"), [({"mode": "code"}, "code"), ({"text_actions": True}, "text")]
)
def test_other_modes_are_not_routed(scripted, options, mode):
    [step] = scripted("Done.", **options)[0].run(LOOKUP).steps
    assert (step.mode, step.reason) == (mode, "")
    with pytest.raises(UsageError, match="needs mode 'auto'"):
        scripted(router=lambda view: None, **options)


@pytest.mark.parametrize(
    ("measured", "is_poor"),
    [
        (outcomes(4, code=0, direct=4), True),
        (outcomes(40, code=20, direct=32), True),
        (outcomes(10, code=1), True),
        (outcomes(4, code=3, direct=4), False),
        (outcomes(40, code=30, direct=34), False),
        (outcomes(8, code=0, direct=0), False),
    ],
)
def test_what_poor_means(measured, is_poor):
    save_profile("scripted", None, measured, None)
    assert load_profile("scripted", None, None).is_poor_at_code == is_poor


def test_a_poor_coder_is_kept_on_typed_calls(scripted):
    save_profile("scripted", None, outcomes(4, code=0, direct=4), None)
    save_profile("scripted", None, outcomes(4, direct=1, hybrid=4), None)
    run = scripted(call("rows", count=2000), code("1"), echo)[0].run(FAN_OUT)
    assert set(modes(run)) == {"direct"}
    assert "poor at code (0 of 4 passed, against 4" in run.steps[0].reason
    assert "withdrawn" in run.answer
    save_profile("scripted", None, outcomes(4, code=4, direct=4), None)
    assert modes(scripted("Done.")[0].run(FAN_OUT)) == ["hybrid"]


def test_a_profile_belongs_to_a_model_at_an_address(monkeypatch, tmp_path):
    url, poor = "http://127.0.0.1:9/v1", outcomes(4, code=0)
    save_profile("openai:small", url.replace("//", "//me:secret@") + "/", poor, None)
    assert "secret" not in next(tmp_path.glob("state/*-profiles/*")).read_text()
    assert not load_profile("openai:large", url, None)
    assert not load_profile("openai:small", "http://127.0.0.1:10/v1", None)
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert load_profile("openai:small", None, None)
    monkeypatch.chdir(tmp_path)
    save_profile("openai:small", url, poor, ":memory:")
    assert not list(tmp_path.glob("*memory*"))


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"version": 1, "trials": "4"}'])
def test_a_damaged_profile_is_a_warning(scripted, tmp_path, text):
    save_profile("scripted", None, outcomes(4, code=0), None)
    next(tmp_path.glob("state/*-profiles/*")).write_text(text)
    run = scripted("Done.")[0].run(FAN_OUT)
    assert modes(run) == ["hybrid"]
    assert "is damaged" in run.warnings[0]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_router_of_ones_own(scripted, desk, is_async):
    views = []

    def router(view):
        views.append(view)
        return [("direct", "mine"), None, "code"][view.step - 1]

    async def later(view):
        return router(view)

    turns, tools = [call("rows", count=2000), ADD, "Done."], [*desk.tools, bulk]
    agent, model = scripted(*turns, tools=tools, router=later if is_async else router)
    run = agent.run(FAN_OUT)
    assert modes(run) == ["direct", "direct", "code"]
    assert [step.reason for step in run.steps] == ["mine", "mine", "chosen by your router"]
    assert [(view.mode, len(view.steps)) for view in views[:2]] == [(None, 0), ("direct", 1)]
    assert (views[0].task, views[0].suggestion[0], views[0].tools[-1]) == (FAN_OUT, "hybrid", bulk)
    assert "bulk" not in offered(model.requests[0])
    assert "bulk is not offered" in run.warnings[0]
    assert "result_1" not in model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    ("router", "error"),
    [
        (lambda view: "auto", "returned 'auto'. It must return"),
        (lambda view: ("code", 1), "returned ('code', 1)"),
        (lambda view: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_faulty_router_fails_the_run(scripted, router, error):
    agent, model = scripted("Done.", router=router)
    run = agent.run("Go.")
    assert (run.status, model.requests) == ("failed", [])
    assert error in run.error


def test_a_run_resumed_without_its_router_keeps_its_mode(scripted):
    paused = scripted(call("publish", text="x"), router=lambda view: "direct")[0].run(FAN_OUT)
    run = scripted("Done.")[0].resume(paused.id, approve=[each.id for each in paused.pending])
    assert modes(run) == ["direct", "direct"]
    assert "router that was not given" in run.warnings[0]


def test_cancelling_interrupts_an_async_router():
    asked = threading.Event()

    async def stalls(view):
        asked.set()
        await asyncio.Event().wait()

    with Agent(ScriptedModel([]), router=stalls) as agent:
        threading.Thread(target=lambda: asked.wait(PATIENCE) and agent.cancel()).start()
        assert agent.run("Go.").status == "cancelled"
