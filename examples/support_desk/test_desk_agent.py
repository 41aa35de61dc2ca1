"""Tests of the desk's agent: run `pytest` in this folder.

Scripted turns test your tools and policy, and say nothing of a model. The last test measures a
real one, and runs only if DESK_MODEL is set.
"""

import os

import pytest
from desk_agent import make_agent, refund
from shop import Shop

from enactor import ToolContext, ToolError
from enactor.evals import Task, evaluate
from enactor.models import Reply, ScriptedModel, ToolCall

ADA = {"user": "ada"}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("ENACTOR_JOURNAL", str(tmp_path / "journal.db"))
    return Shop(tmp_path / "desk.db")


def scripted(code):
    model = ScriptedModel([Reply(calls=[ToolCall.of("run_python", code=code)]), "Done."])
    return make_agent(model=model)


def test_nobody_is_refunded_for_another_customers_order(shop):
    with pytest.raises(ToolError, match="no late order 4"):
        refund(ToolContext(deps=shop, metadata=ADA), order=4, cents=100)


def test_a_small_refund_needs_nobody(shop):
    with scripted("refund(4, 1200)") as agent:
        assert agent.run("Refund me.", deps=shop, metadata={"user": "bo"}).status == "done"
    assert shop.refunds() == [(4, 1200, "bo", None)]


def test_a_large_refund_waits_and_is_booked_to_who_asked(shop):
    with scripted("refund(1, 2500)") as agent:
        run = agent.run("Refund me.", deps=shop, metadata=ADA)
        assert (run.status, shop.refunds()) == ("paused", [])
        agent.resume(run, approve=run.pending, by="kim", deps=shop)
    assert shop.refunds() == [(1, 2500, "ada", "kim")]


@pytest.mark.skipif("DESK_MODEL" not in os.environ, reason="it needs a model")
def test_the_model_reads_orders_rightly(shop):
    tasks = [
        Task("late", "How many of my orders came late?", 2),
        Task("total", "How many cents have I spent in all?", 7400),
    ]
    result = evaluate(make_agent, tasks, modes=["auto"], deps=shop, metadata=ADA)
    assert result.passed, result
