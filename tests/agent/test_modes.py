"""What each mode offers, and what the model is told of its actions."""

import re
import threading

import pytest

from enactor import Agent, Limits, UsageError, tool
from enactor.agent._feedback import CALL_CUT_OFF, CUT_OFF
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.agent.kit import PATIENCE, block, call, code, echo, told

TYPED = ["add", "rows", "bump", "publish", "hold"]


@pytest.mark.parametrize(
    ("options", "offered", "has_stubs"),
    [
        ({"mode": "direct"}, TYPED, False),
        ({"mode": "code"}, ["run_python"], True),
        ({"mode": "hybrid"}, ["run_python", *TYPED], True),
        ({}, ["run_python", *TYPED], True),
        ({"text_actions": True}, [], True),
    ],
)
def test_each_mode_offers_its_routes(scripted, options, offered, has_stubs):
    agent, model = scripted("Hi.", instructions="Be brief.", **options)
    assert agent.run("Go.").answer == "Hi."
    [request] = model.requests
    assert sorted(spec.name for spec in request.tools) == sorted(offered)
    assert request.instructions.startswith("Be brief.")
    assert bool(re.search(r"^add\(a.*\) -> int$", request.instructions, re.M)) == has_stubs


def test_a_route_that_the_mode_lacks_is_refused(scripted, desk):
    direct, _ = scripted(code("add(1, 2)"), echo, mode="direct")
    assert "run_python" in direct.run("Go.").answer
    in_code, _ = scripted(call("add", a=1, b=2), echo, mode="code")
    assert "Call it in Python code" in in_code.run("Go.").answer
    assert desk.ran == []


def test_steps_hold_each_action_in_order(scripted):
    agent, model = scripted([call("add", a=1, b=2), code("add(3, 4)"), call("rows", count=1)], "Ok")
    first, second = agent.run("Go.").steps
    assert told(model, 1) == ["3", "7", '[{"n":0}]']
    assert [result.code for result in first.results] == [None, "add(3, 4)", None]
    assert [each.caller for each in first.calls] == ["direct", "code", "direct"]
    assert (second.number, second.text, second.results) == (2, "Ok", [])


def test_typed_calls_of_one_turn_overlap(scripted):
    everyone = threading.Barrier(8)

    def meet(n: int) -> int:
        """Returns only once all have been called."""
        everyone.wait(PATIENCE)
        return n

    agent, model = scripted([call("meet", n=n) for n in range(8)], "Done.", tools=[meet])
    agent.run("Go.")
    assert told(model, 1)[:8] == list("01234567")


def test_allowed_callers_limit_what_is_offered_and_what_runs(scripted):
    ran = []

    @tool(allowed_callers=["code"])
    def bulk() -> None:
        """For code."""
        ran.append("bulk")

    @tool(allowed_callers=["direct"])
    def single() -> None:
        """For typed calls."""
        ran.append("single")

    wrong, right = [call("bulk"), code("single()")], [code("bulk()"), call("single")]
    agent, model = scripted(wrong, right, "Done.", tools=[bulk, single])
    agent.run("Go.")
    assert ran == ["bulk", "single"]
    assert [result.is_error for result in model.requests[1].messages[-2:]] == [True, True]
    assert [spec.name for spec in model.requests[0].tools] == ["run_python", "single"]
    assert "single(" not in model.requests[0].instructions

    agent, _ = scripted("Done.", tools=[bulk, single], mode="direct")
    [warning] = agent.run("Go.").warnings
    assert "bulk is not offered" in warning


def test_a_tool_named_run_python_does_not_hide_the_sandbox(scripted):
    def run_python(job: str) -> str:
        """The user's own."""
        return f"queued {job}"

    def call_both(request):
        names = [spec.name for spec in request.tools]
        return Reply(calls=[code("1 + 1"), call(names[1], job="x")])

    agent, model = scripted(call_both, "Done.", tools=[run_python])
    agent.run("Go.")
    assert told(model, 1) == ["2", "queued x"]


def test_errors_go_back_for_repair(scripted, desk):
    turns = code("total = 5\nad(total, 1)"), code("total = 5\ntotal / 0"), code("add(total, 1)")
    agent, model = scripted(*turns, call("add", a="one", b=2), "Done.")
    assert agent.run("Go.").status == "done"
    assert "add" in told(model, 1)[0]
    assert "ZeroDivisionError" in told(model, 2)[0]
    assert told(model, 3) == ["6"]
    assert model.requests[4].messages[-1].is_error
    assert desk.ran == ["add"]


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (ToolCall("", "add", "[1, 2]"), "must be a JSON object"),
        (ToolCall("", "add", '{"a": 1, "a": 2, "b": 3}'), "appears twice"),
        (ToolCall("", "add", '{"a":' + "[" * 100_000), "nested more than"),
        (call("run_python", source="1"), "takes one argument"),
        (call("run_python", code=1), "takes one argument"),
    ],
    ids=["array", "repeat", "deep", "misnamed", "not text"],
)
def test_bad_arguments_spoil_only_their_own_call(scripted, desk, bad, complaint):
    agent, model = scripted([bad, call("rows", count=0)], "Done.")
    agent.run("Go.")
    refusal, result = told(model, 1)
    assert complaint in refusal
    assert (result, desk.ran) == ("[]", ["rows"])


def test_a_large_result_waits_in_a_variable(scripted, desk):
    turns = call("rows", count=5000), code("sum(row['n'] for row in result_1)"), echo
    agent, model = scripted(*turns)
    assert agent.run("Go.").answer == str(sum(range(5000)))
    notice, _advice = told(model, 1)
    assert "`result_1`" in notice
    assert '[{"n":0},{"n":1}' in notice
    assert len(notice) < 1000
    assert desk.ran == ["rows"]


def test_direct_mode_has_nowhere_to_park_a_result(scripted):
    agent, _ = scripted(call("rows", count=5000), echo, mode="direct")
    assert agent.run("Go.").answer.endswith('{"n":4999}]')


def test_a_parked_result_takes_no_name_that_is_in_use(scripted):
    large = [call("rows", count=2000), call("rows", count=3000)]
    check = code("result_1, len(result_2), len(result_3)")
    agent, _ = scripted(code("result_1 = 'mine'"), large, check, "Done.")
    assert agent.run("Go.").steps[2].results[0].value == ("mine", 2000, 3000)


@pytest.mark.parametrize("before", [[], [code("len(result_1)")]], ids=["unused", "used"])
def test_a_parked_result_survives_a_killed_action(scripted, before):
    killed = code("result_1.clear()\nwhile True: pass")
    turns = call("rows", count=2000), *before, killed, code("len(result_1)"), echo
    agent, _ = scripted(*turns, limits=Limits(seconds=0.5))
    run = agent.run("Go.")
    assert run.steps[-3].results[0].status == "timeout"
    assert run.answer == "2000"


def test_only_python_blocks_outside_thoughts_run(scripted, desk):
    reply = f"<think>{block('bump()')}</think>{block('bump()', '')}{block('add(1, 2)')}"
    agent, _ = scripted(reply, echo, text_actions=True)
    assert agent.run("Go.").answer == "Output:\n3"
    assert desk.ran == ["add"]


def test_blocks_run_in_order_until_one_fails(scripted, desk):
    reply = "".join(map(block, ["w = 5", "print(w + 1)", "w / 0", "bump()"]))
    agent, _ = scripted(reply, echo, text_actions=True)
    answer = agent.run("Go.").answer
    assert "block 2:\n6" in answer
    assert "block 4:\nNot run" in answer
    assert desk.ran == []


def test_every_spelling_of_a_block_runs(scripted, desk):
    spellings = [block("bump()", tag) for tag in ("py", "Python", "python3")]
    spellings += [block("bump()").replace("\n", "\r\n"), "  ```python\n  bump()\n  ```"]
    agent, _ = scripted(*spellings, "Done.", text_actions=True)
    agent.run("Go.")
    assert desk.ran == ["bump"] * 5


@pytest.mark.parametrize(
    "reply",
    [
        Reply(block("bump()") + "```python\nbump()", finish="length"),
        Reply(calls=[code("bump()")], finish="length"),
    ],
)
def test_a_cut_off_program_does_not_run(scripted, desk, reply):
    agent, _ = scripted(reply, echo, text_actions=not reply.calls)
    assert "token limit" in agent.run("Go.").answer
    assert desk.ran == []


@pytest.mark.parametrize("mode", ["auto", "hybrid", "direct"])
@pytest.mark.parametrize("other", [call("bump"), call("publish", text="x"), code("bump()")])
def test_of_a_cut_off_reply_only_the_whole_reads_run(scripted, desk, mode, other):
    calls = [other, call("add", a=1, b=2), call("add", a=1, b=20)]  # the last may have been 200
    agent, model = scripted(Reply(calls=calls, finish="length"), "3", mode=mode)
    assert agent.run("Go.").status == "done"
    assert (told(model, 1), desk.ran) == ([CALL_CUT_OFF, "3", CALL_CUT_OFF], ["add"])


def test_a_cut_off_reply_makes_no_typed_call_that_a_whole_one_could_not(scripted, desk):
    calls = [call("add", a=1, b=2), call("add", a=1, b=20)]
    agent, _ = scripted(Reply(calls=calls, finish="length"), echo, mode="code")
    assert (agent.run("Go.").answer, desk.ran) == (CUT_OFF, [])


def test_code_wrapped_in_a_fence_runs(scripted):
    agent, _ = scripted(code(block("add(1, 2)")), echo)
    assert agent.run("Go.").answer == "3"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"mode": "typed"}, "no mode 'typed'"),
        ({"mode": "direct", "text_actions": True}, "never runs"),
        ({"max_steps": 0}, "max_steps"),
        ({"instructions": ["Be brief."]}, "instructions must be text"),
        ({"output_type": threading.Thread}, "no JSON schema"),
        ({"base_url": "http://127.0.0.1"}, "no effect"),
    ],
)
def test_bad_options_are_refused(options, complaint):
    with pytest.raises(UsageError, match=complaint):
        Agent(ScriptedModel([]), **options)
