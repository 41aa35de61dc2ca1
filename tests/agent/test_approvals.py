"""Calls that ask, within one process."""

import asyncio

import pytest

from enactor import UsageError
from tests.agent.kit import block, call, code, echo
from tests.support.internals import run_with_listener

TURNS = {
    "typed": [call("bump"), call("publish", text="a")],
    "code": code("bump()\npublish('a')"),
    "mixed": [code("bump()"), call("publish", text="a")],
    "text": block("bump()") + block("publish('a')"),
}


@pytest.fixture(params=TURNS)
def publishing(request, scripted):
    def publishing(**options):
        turn = TURNS[request.param]
        return scripted(turn, echo, text_actions=isinstance(turn, str), **options)[0]

    return publishing


@pytest.mark.parametrize("verdict", [True, False])
def test_the_approver_decides(publishing, desk, verdict):
    asked = []
    run = publishing(approver=lambda call: asked.append(call.arguments) or verdict).run("Go.")
    assert (run.status, asked) == ("done", [{"text": "a"}])
    assert ("publish" in desk.ran) == verdict


def test_approving_runs_each_call_once(publishing, desk):
    agent = publishing()
    run = agent.run("Go.")
    assert (run.status, [each.tool for each in run.pending]) == ("paused", ["publish"])
    assert agent.resume(run.id).pending == run.pending
    run = agent.resume(run.id, approve=[each.id for each in run.pending])
    assert "published a" in run.answer
    assert (desk.ran, run.pending, len(run.steps)) == (["bump", "publish"], [], 2)
    with pytest.raises(UsageError, match="has finished"):
        agent.resume(run)


def test_a_denial_reaches_the_model_with_its_reason(publishing, desk):
    agent = publishing()
    run = agent.run("Go.")
    run = asyncio.run(agent.aresume(run, deny={run.pending[0].id: "Not today."}))
    assert "Not today." in run.answer
    assert desk.ran == ["bump"]


def test_a_paused_run_can_be_cancelled_but_not_continued(publishing, desk):
    agent = publishing()
    run = agent.run("Go.")
    with pytest.raises(UsageError, match="has not finished"):
        agent.run("Next.", after=run)
    with pytest.raises(UsageError, match="no pending call"):
        agent.resume(run, approve=["nope"])
    agent.cancel(run)
    with pytest.raises(UsageError, match=r"has finished \(cancelled\)"):
        agent.resume(run, approve=run.pending)
    assert desk.ran == ["bump"]


def test_a_run_cancelled_as_it_pauses_is_cancelled(publishing, desk):
    def cancel_on_pause(event):
        if event.result and event.result.status == "paused":
            agent.cancel(event.run_id)

    agent = publishing()
    run = run_with_listener(agent, "Go.", cancel_on_pause)
    assert (run.status, run.pending) == ("cancelled", [])
    assert agent.run("Next.", after=run).answer.startswith("Next.\n\n[The task before this one was")
    assert desk.ran == ["bump"]
