"""How a run ends: answers, their types, and failures."""

import datetime
from typing import Literal

import pytest
from pydantic import BaseModel

from enactor import Agent, SandboxError, UsageError
from enactor.models import Reply
from tests.agent.kit import block, call, code, echo, told


class Verdict(BaseModel):
    name: str
    due: datetime.date


VERDICT = Verdict(name="Ann", due=datetime.date(2030, 1, 2))
VERDICT_JSON = VERDICT.model_dump_json()


def test_final_answer_ends_the_run_only_when_it_executes(scripted, desk):
    unused = code("# final_answer(0)\nif False:\n    final_answer(1)")
    used = code("if True:\n    final_answer(\n        {'sum': add(1, 2)}\n    )\nbump()")
    run = scripted(unused, used)[0].run("Go.")
    assert (run.status, run.answer, len(run.steps)) == ("done", {"sum": 3}, 2)
    assert desk.ran == ["add"]


@pytest.mark.parametrize("value", [None, 0, "", False])
def test_a_false_value_is_an_answer(scripted, value):
    run = scripted(code(f"final_answer({value!r})"))[0].run("Go.")
    assert (run.status, run.answer) == ("done", value)


@pytest.mark.parametrize("other", [code("final_answer(2)"), call("add", a=1, b=1)])
def test_an_answer_beside_unseen_results_is_not_accepted(scripted, other):
    agent, model = scripted([code("final_answer(1)"), other], code("final_answer(3)"))
    assert agent.run("Go.").answer == 3
    refusal, result = told(model, 1)
    assert "not accepted" in refusal
    assert "2" in result


def test_an_answer_after_a_silent_block_is_accepted(scripted):
    agent, _ = scripted(block("x = 4") + block("final_answer(x)"), text_actions=True)
    assert agent.run("Go.").answer == 4


def test_a_call_without_await_completes(scripted):
    source = "receipt = publish(text='hi')\nn = await add(1, 2)\nfinal_answer([receipt, n])"
    agent, _ = scripted(code(source), approver=lambda call: True)
    assert agent.run("Go.").answer == ["published hi", 3]


def test_the_repr_of_unfinished_work_is_not_an_answer(scripted):
    quoted = "<coroutine object from_a_log at 0x1>"
    agent, model = scripted(
        code("async def total(): return 1\nfinal_answer(f'It is {total()}')"),
        code("final_answer(n for n in [1])"),
        code(f"final_answer({quoted!r})"),
    )
    assert agent.run("Go.").answer == quoted
    assert "await total(...)" in told(model, 1)[0]
    assert "pass list(...)" in told(model, 2)[0]


@pytest.mark.parametrize(
    ("mode", "name", "meant"),
    [
        ("direct", "maths.add", "add?"),
        ("hybrid", "python", "run_python"),
        ("code", "run_pyton", "run_python?"),
        ("code", "row", "rows, in Python code?"),
    ],
)
def test_a_misspelt_tool_gets_the_nearest_name_in_every_mode(scripted, mode, name, meant):
    assert f"Did you mean {meant}" in scripted(call(name), echo, mode=mode)[0].run("Go.").answer


def test_exit_ends_only_the_action(scripted):
    script = code("import sys\nif __name__ == '__main__':\n    x = 7\nsys.exit(0)")
    run = scripted(script, code("x"), echo)[0].run("Go.")
    assert (run.steps[0].results[0].status, run.answer) == ("ok", "7")


def test_the_step_limit_fails_with_the_steps_so_far(scripted):
    run = scripted(*[call("bump")] * 3, max_steps=2)[0].run("Go.")
    assert (run.status, run.answer) == ("failed", None)
    assert "max_steps" in run.error
    assert [len(step.calls) for step in run.steps] == [1, 1]


def test_a_good_turn_forgives_earlier_empty_ones(scripted):
    agent, _ = scripted("", "", "", call("bump"), "", "", "", "Done.")
    assert agent.run("Go.").answer == "Done."


def test_a_refusal_fails_and_runs_nothing(scripted, desk):
    run = scripted(Reply("No.", [call("bump")], finish="refusal"))[0].run("Go.")
    assert (run.status, run.error, desk.ran) == ("failed", "The model refused. No.", [])


def test_a_cut_off_answer_goes_back(scripted):
    agent, model = scripted(Reply("12", finish="length"), "1234", output_type=int)
    assert agent.run("Go.").answer == 1234
    assert "cut off by the token limit" in model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    ("output_type", "turn", "answer"),
    [
        (Verdict, VERDICT_JSON, VERDICT),
        (Verdict, f"Here it is:\n{block(VERDICT_JSON, 'json')}", VERDICT),
        (Verdict, code("final_answer({'name': 'Ann', 'due': '2030-01-02'})"), VERDICT),
        (Verdict, code(f"final_answer({VERDICT_JSON!r})"), VERDICT),
        (list[int], "[1, 2]", [1, 2]),
        (list[str], '["```a```"]', ["```a```"]),
        (Literal["yes", "no"], "yes", "yes"),
        (str, '"quoted"', '"quoted"'),
        (str | None, "plain words", "plain words"),
        (str | None, "null", None),
    ],
)
def test_the_answer_has_the_output_type(scripted, output_type, turn, answer):
    run = scripted(turn, output_type=output_type)[0].run("Go.")
    assert (run.status, run.answer) == ("done", answer)


@pytest.mark.parametrize("wrong", ['{"name": "Ann"}', code("final_answer({'name': 'Ann'})")])
def test_an_invalid_answer_is_retried_a_few_times(scripted, wrong):
    agent, model = scripted(wrong, VERDICT_JSON, *[wrong] * 9, output_type=Verdict)
    assert agent.run("Go.").answer == VERDICT
    assert '"required":["name","due"]' in model.requests[0].instructions
    assert "due: Field required" in told(model, 1)[0]
    run = agent.run("Again.")
    assert (run.status, len(run.steps)) == ("failed", 4)
    assert "due: Field required" in run.error


def test_a_sandbox_that_cannot_start_fails_the_run_with_its_message(scripted, monkeypatch):
    def cannot_confine(*arguments):
        raise SandboxError("This kernel cannot confine code. Use a newer one.")

    monkeypatch.setattr("enactor.session._toolbox.open_sandbox", cannot_confine)
    agent, _ = scripted(code("1"), "Still here.")
    run = agent.run("Go.")
    assert (run.status, run.error) == (
        "failed",
        "This kernel cannot confine code. Use a newer one.",
    )
    assert agent.run("And now?", after=run).answer == "Still here."


class NotAsync:
    def respond(self, request, on_text=None):
        return Reply("Hi.")


class NotAReply:
    async def respond(self, request, on_text=None):
        return "Hi."


@pytest.mark.parametrize(("model", "complaint"), [(NotAsync, "async"), (NotAReply, "not a Reply")])
def test_a_model_that_breaks_the_protocol_is_named(model, complaint):
    with Agent(model()) as agent:
        run = agent.run("Go.")
    assert run.status == "failed"
    assert run.error.startswith(f"{model.__name__}.respond")
    assert complaint in run.error


def test_a_model_of_your_own_may_leave_out_ids_and_text(desk):
    class Careless:
        async def respond(self, request, on_text=None):
            self.messages = request.messages
            turns = [Reply(None), Reply(calls=[call("bump"), call("bump")]), Reply("Done.")]
            return turns[sum(isinstance(message, Reply) for message in request.messages)]

    with Agent(model := Careless(), desk.tools) as agent:
        assert agent.run("Go.").answer == "Done."
    *_, reply, first, second = model.messages
    assert [each.id for each in reply.calls] == [first.call_id, second.call_id]
    assert "" != first.call_id != second.call_id != ""


def test_a_bug_in_the_model_is_raised_and_the_run_can_be_resumed(scripted, desk):
    agent, _ = scripted(call("bump"), lambda request: 1 / 0, "Done.")
    with pytest.raises(ZeroDivisionError) as caught:
        agent.run("Go.")
    run_id = caught.value.__notes__[0].split()[2]
    assert (agent.resume(run_id).answer, desk.ran) == ("Done.", ["bump"])


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda agent: agent.run(" "), "not blank"),
        (lambda agent: agent.run("Go.", after="run_0"), "has no run"),
        (lambda agent: agent.run("Go.", after=""), "has no run"),
        (lambda agent: agent.resume(None), "named by its id"),
        (lambda agent: agent.cancel("run_0"), "has no run"),
        (lambda agent: agent.close() or agent.run("Go."), "closed"),
        (lambda agent: agent.close() or agent.cancel("run_0"), "closed"),
    ],
)
def test_misuse_is_refused_before_the_model_is_asked(scripted, misuse, complaint):
    agent, model = scripted()
    with pytest.raises(UsageError, match=complaint):
        misuse(agent)
    assert model.requests == []
