"""What can go wrong while a run is being brought back."""

import pytest

from enactor import Agent, Policy, SandboxError, Session, UsageError, tool
from enactor.models import ScriptedModel
from enactor.session import Toolbox
from enactor.session._interpreter import Interpreter
from tests.agent.kit import Desk, as_turn, code, echo
from tests.support.processes import eventually, is_gone, processes_of


@pytest.fixture
def desk():
    return Desk()


def agent_with(desk, *turns, **options):
    return Agent(ScriptedModel(map(as_turn, turns)), desk.tools, **options)


@pytest.fixture
def paused(desk):
    """A run whose agent has gone, so that it can only go on by replay."""
    with agent_with(desk, code("x = add(1, 2)"), code("y = 5"), code("publish(str(x))")) as agent:
        return agent.run("Go.")


def no_sandbox(*arguments):
    raise SandboxError("No sandbox today.")


@pytest.mark.parametrize("during", [1, 2, 3])
@pytest.mark.usefixtures("without_saves")
def test_a_cancellation_during_replay_keeps_the_variables(desk, paused, monkeypatch, during):
    restart = Interpreter.restart

    def cancelling(interpreter, action, *rest):
        sandbox = restart(interpreter, action, *rest)
        if action.number == during:
            agent.cancel()
        return sandbox

    with agent_with(desk, code("x, y"), echo) as agent:
        with monkeypatch.context() as patch:
            patch.setattr(Interpreter, "restart", cancelling)
            run = agent.resume(paused, approve=paused.pending)
        assert (run.status, run.warnings) == ("cancelled", [])
        assert agent.run("And?", after=run).answer == "(3, 5)"
    assert desk.ran == ["add"]


def test_a_sandbox_that_cannot_start_costs_no_approval(desk, paused, monkeypatch):
    with agent_with(desk, echo) as agent:
        with monkeypatch.context() as patch:
            patch.setattr(Toolbox, "open_sandbox", no_sandbox)
            run = agent.resume(paused, approve=paused.pending)
        assert (run.status, len(run.steps), "can be resumed" in run.error) == ("failed", 3, True)
        assert agent.resume(run).answer == "'published 3'"
    assert desk.ran == ["add", "publish"]


def test_a_paused_sandbox_that_was_killed_is_rebuilt(desk, monkeypatch):
    with Session(desk.tools) as session:
        session.run("x = add(1, 2)")
        processes = processes_of(session)
        pending = session.run("bump()\npublish(str(x))").pending
        processes[0].kill()
        assert eventually(lambda: all(map(is_gone, processes)))
        with monkeypatch.context() as patch:
            patch.setattr(Toolbox, "open_sandbox", no_sandbox)
            with pytest.raises(SandboxError):
                session.resume(approve=pending)
        with pytest.raises(UsageError, match="is paused"):
            session.run("1")
        assert session.resume().value == "published 3"
        assert session.run("x").value == 3
    assert desk.ran == ["add", "bump", "publish"]


def test_a_decision_holds_under_other_options(desk, paused):
    asked = []
    options = {"policy": Policy(ask=["*"]), "approver": asked.append, "mode": "direct"}
    with agent_with(desk, echo, **options) as agent:
        assert agent.resume(paused, approve=paused.pending).answer == "'published 3'"
    assert (asked, desk.ran) == ([], ["add", "publish"])


def test_a_live_session_is_told_that_another_process_went_on(resume):
    pay = tool(lambda number: None, name="pay", effect="write")
    with Session([pay]) as session:
        pending = session.run("pay(1)").pending
        assert resume(session.id, "--deny", "all", "--tools", "bank.py").status == 1
        with pytest.raises(UsageError, match="another process"):
            session.resume(approve=pending)


@pytest.mark.parametrize(
    ("options", "flags", "complaint"),
    [
        ({"policy": Policy(rules=[lambda call: None])}, (), "has policy rules"),
        ({"output_type": int}, (), "has an output_type"),
        ({}, (), "Pass --model"),
        ({}, ("--model", "ollama:x", "--base-url", "http://127.0.0.1:1/v1"), "Pass --tools"),
    ],
)
def test_the_command_drops_nothing_that_python_gave(desk, resume, options, flags, complaint):
    with agent_with(desk, code("publish('a')"), **options) as agent:
        run = agent.run("Go.")
        refused = resume(run.id, "--approve", "all", *flags)
        assert (refused.status, complaint in refused.err) == (2, True)
        assert agent.resume(run).pending == run.pending
