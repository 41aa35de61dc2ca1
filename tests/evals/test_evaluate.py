"""`evaluate`, on agents of the user's own. Model turns are scripted."""

import json

import pytest

from enactor import Agent, ModelError, ToolContext, UsageError, tool
from enactor.evals import Task, evaluate, load_results
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.support.providers import FakeProvider, HttpError

SUM = Task("sum", "What is 2 + 2?", 4)
PAY = Reply(calls=[ToolCall.of("pay", cents=5)])


@tool(effect="write")
def pay(ctx: ToolContext, cents: int) -> None:
    ctx.deps.append((ctx.metadata["user"], cents))


def making(*turns, **options):
    return lambda mode: Agent(ScriptedModel(turns), [pay], mode=mode, **options)


def test_each_mode_gets_an_agent_and_a_verdict():
    def make_agent(mode):
        return making("4" if mode == "code" else "5")(mode)

    result = evaluate(make_agent, [SUM], repeats=2)
    assert (bool(result), result.passed, len(result.trials)) == (False, False, 8)
    assert {(each.mode, each.failure) for each in result.failures} == {
        (mode, "silent_wrong_answer") for mode in ("direct", "hybrid", "auto")
    }
    assert "silent_wrong_answer" in str(result)
    summary = json.loads(json.dumps(result.to_dict()))
    assert (summary["model"], summary["modes"]["code"]["passed"]) == ("scripted", 2)


def test_the_agent_keeps_its_instructions_and_its_type():
    seen = []
    turn = lambda request: seen.append(request.instructions) or "4"  # noqa: E731
    assert evaluate(making(turn, instructions="Be kind."), [SUM], ["direct"])
    assert evaluate(making(turn, output_type=int, journal=":memory:"), [vars(SUM)], ["direct"])
    assert [("Be kind." in each, "Answer: VALUE" in each) for each in seen] == [
        (True, True),
        (False, False),
    ]


@pytest.mark.parametrize("approve", [True, False])
def test_a_write_runs_only_if_that_is_asked_for(approve):
    book = []
    task = Task("pay", "Pay.", check=lambda run: book == [("u17", 5)])
    inputs = {"deps": book, "metadata": {"user": "u17"}, "approve_writes": approve}
    [trial] = evaluate(making(PAY, "Paid."), [task], ["direct"], **inputs).trials
    assert (trial.passed, bool(book)) == (approve, approve)
    assert any("approve_writes=True" in each for each in trial.warnings) != approve


def test_it_reads_a_file_and_stores_what_the_command_reads(tmp_path):
    (suite := tmp_path / "tasks.csv").write_text("id,task,expect\nsum,What is 2 + 2?,4\n")
    result = evaluate(making("4"), suite, ["direct"], out=tmp_path / "out.jsonl")
    assert list(load_results(result.to_dict()["result"]).trials) == result.trials
    assert (tmp_path / "out.html").exists()


def test_a_wrong_key_stops_it(monkeypatch):
    with FakeProvider("local", [HttpError(401, "bad key")]) as fake:
        fake.install(monkeypatch)
        with pytest.raises(ModelError, match="key"):
            evaluate(lambda mode: Agent(fake.model, base_url=fake.base_url, mode=mode), [SUM])


@pytest.mark.parametrize(
    ("make_agent", "tasks", "modes", "complaint"),
    [
        (lambda mode: Agent(ScriptedModel([])), [SUM], ["code"], "in mode 'auto'"),
        (lambda mode: None, [SUM], ["code"], "not an Agent"),
        (making(), [], ["code"], "at least one"),
        (making(), [SUM, SUM], ["code"], "'sum'"),
        (making(), [SUM], ["cod"], "takes some of"),
        (making(), [Task("w", "Go.", check=lambda run, workspace: True)], ["code"], "has none"),
    ],
)
def test_what_would_give_a_wrong_report_is_refused(make_agent, tasks, modes, complaint):
    with pytest.raises(UsageError, match=complaint):
        evaluate(make_agent, tasks, modes)
