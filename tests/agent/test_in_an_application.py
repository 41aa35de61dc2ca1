"""What one run is given, who it is booked to, and finding it again. Model turns are scripted."""

import asyncio
import json
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest

from enactor import Agent, Policy, Session, ToolContext, UsageError, idempotency_key, tool
from enactor.models import Reply, ScriptedModel, ToolCall

USER = {"user": "u17"}


def code(source):
    return Reply(calls=[ToolCall.of("run_python", code=source)])


def agent(*turns, tools=None, **options):
    return Agent(ScriptedModel(turns), [refund] if tools is None else tools, **options)


@tool(effect="write")
async def refund(ctx: ToolContext[list], order: int) -> str:
    """Pay a customer back."""
    assert ctx.idempotency_key == idempotency_key()
    ctx.deps.append((order, ctx.metadata["user"], ctx.approved_by, ctx.run_id, ctx.call_id))
    return "paid"


@pytest.mark.parametrize("turn", [code("refund(7)"), Reply(calls=[ToolCall.of("refund", order=7)])])
@pytest.mark.parametrize("is_warm", [True, False])
def test_a_write_is_booked_to_who_asked_with_who_approved(turn, is_warm, journal_path):
    first, then, now = agent(turn, "Done."), [], []
    paused = first.run("Refund it.", deps=then, metadata=USER)
    [call] = paused.pending
    assert (call.metadata, call.arguments) == (USER, {"order": 7})
    second = first if is_warm else agent("Done.")
    run = second.resume(paused.id, [call], by="u02", deps=now)
    assert (then, now) == ([], [(7, "u17", "u02", run.id, call.id)])
    assert (run.status, run.metadata) == ("done", USER)


def test_the_model_sees_neither_the_context_nor_the_metadata():
    requests = []
    agent(lambda request: requests.append(request) or "Hi.").run("Go.", metadata=USER, deps=[])
    assert "refund" in (sent := repr(requests))
    assert "ctx" not in sent
    assert "u17" not in sent


def test_a_context_may_stand_anywhere_and_cannot_be_forged():
    def positional(a: int, ctx: ToolContext, /, *rest: int) -> list:
        return [a, ctx.deps, *rest]

    def keyword(*, ctx: Annotated[ToolContext | None, "ours"] = None, **extra) -> list:
        return [ctx.deps, ctx.approved_by, extra]

    with Session([positional, keyword], deps="real") as session:
        assert session.run("positional(1, [2, 3])").value == [1, "real", 2, 3]
        assert session.run("keyword(ctx='forged', b=1)").value == ["real", None, {"b": 1}]
        assert session.call("positional", {"a": 1, "ctx": {}}).calls[0].status == "invalid"


def test_concurrent_runs_each_have_their_own():
    def turn(request):
        return "Done." if len(request.messages) > 1 else code("refund(1)")

    async def main():
        with agent(*[turn] * 16, policy=Policy(allow=["*"])) as one:
            await asyncio.gather(
                *(one.arun("Go.", deps=books[n], metadata={"user": n}) for n in range(8))
            )

    books = [[] for _ in range(8)]
    asyncio.run(main())
    assert [[row[1:3] for row in book] for book in books] == [[(n, None)] for n in range(8)]


def test_rules_and_approvers_know_whose_call_it_is():
    seen = []

    def rule(call):
        seen.append(call.metadata.pop("user"))

    def approver(call):
        return seen.append(call.metadata["user"]) or True

    book, options = [], {"policy": Policy(rules=[rule]), "approver": approver}
    with Session([refund], deps=book, metadata=USER, **options) as session:
        session.run("refund(1)")
    assert (seen, book[0][1:3]) == (["u17", "u17"], ("u17", "the approver"))


def test_a_resume_without_its_deps_is_refused_and_decides_nothing():
    paused = agent(code("refund(7)")).run("Go.", deps=[], metadata=USER)
    with pytest.raises(UsageError, match="give them again"):
        agent().resume(paused, paused.pending)
    assert agent().get(paused.id).pending == paused.pending


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"metadata": {"at": Path()}}, "under 'at' is not"),
        ({"metadata": {"ids": {1: 2}}}, "key that is not text"),
        ({"metadata": {"x": float("nan")}}, "must be JSON"),
        ({"metadata": ["u17"]}, "must be a dict"),
        ({"variables": {"lock": threading.Lock()}}, "variable lock"),
        ({"variables": {"a b": 1}}, "needs a name"),
        ({"variables": {"refund": 1}}, "would hide the function"),
        ({"variables": {"final_answer": 1}}, "would hide the function"),
        ({"instructions": 5}, "must be text"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(given, complaint):
    with agent() as one:
        with pytest.raises(UsageError, match=complaint):
            one.run("Go.", **given)
        assert one.runs() == []


def test_variables_need_a_mode_with_code():
    with pytest.raises(UsageError, match="mode 'direct'"):
        agent(mode="direct").run("Go.", variables={"a": 1})


def test_the_model_is_told_of_variables_and_not_shown_them():
    def check(request):
        assert "orders: list" in (task := request.messages[0].text)
        assert "secret" not in task
        return code("final_answer(len(orders))")

    orders = [{"id": n, "note": "secret"} for n in range(500)]
    assert agent(check).run("What is the order?", variables={"orders": orders}).answer == 500


@pytest.mark.parametrize("is_warm", [True, False])
def test_a_variable_is_set_once_and_a_follow_up_can_set_it_anew(is_warm):
    turns = ["No code.", code("n += 1; refund(n)"), code("final_answer([n, m])")]
    turns += [code("n += 1"), code("refund(n)"), code("final_answer([n, m])")]
    model, inputs = ScriptedModel(turns), {"deps": [], "metadata": USER}
    warm = Agent(model, [refund])

    def next_agent():
        return warm if is_warm else Agent(model, [refund])

    run = next_agent().run("One.", variables={"n": 1, "m": "kept"})
    for variables, expected in ((None, 2), ({"n": 10}, 11)):
        run = next_agent().run("More.", after=run, variables=variables, **inputs)
        run = next_agent().resume(run, run.pending, deps=[])
        assert (run.answer, run.warnings) == ([expected, "kept"], [])


def test_a_session_takes_variables_with_an_action():
    with Session() as session:
        assert session.run("a = a + 1\na", variables={"a": 1}).value == 2
        assert session.run("a").value == 2
        assert session.run("a", variables={"a": {"b": (1, 2)}}).value == {"b": (1, 2)}


def test_instructions_last_for_their_run_and_no_longer():
    sent = []

    def noting(turn):
        return lambda request: sent.append(request.instructions) or turn

    options = {"instructions": "Be kind."}
    paused = agent(noting(code("refund(1)")), **options).run("Go.", instructions="In French.")
    second = agent(noting("Fini."), noting("Done."), **options)
    second.run("Again.", after=second.resume(paused, deny=paused.pending))
    assert [("Be kind." in each, "In French." in each) for each in sent] == [
        (True, True),
        (True, True),
        (True, False),
    ]


def test_runs_are_found_by_status_and_metadata_newest_first():
    with agent("A.", code("refund(1)"), "C.", code("refund(2)")) as one:
        tags = [{"user": 1}, {"user": 1, "team": "x"}, {"user": True}, None]
        a, b, c, d = (one.run("Go.", metadata=tag).id for tag in tags)
    Session().close()
    with agent() as other:

        def ids(**wanted):
            return [run.id for run in other.runs(**wanted)]

        assert (ids(), ids(limit=1), ids(status="paused")) == ([d, c, b, a], [d], [d, b])
        assert (ids(metadata={"user": 1}), ids(metadata={"user": None})) == ([b, a], [])
        assert ids(status="done", metadata={"user": 1}, limit=1) == [a]
        with pytest.raises(UsageError, match="no status 'pausd'"):
            ids(status="pausd")


def test_a_run_is_seen_running_and_then_interrupted():
    seen = []

    def look(ctx: ToolContext) -> None:
        seen.append(reader.get(ctx.run_id))
        worker.close()

    reader, worker = agent(), agent(code("look(); look()"), tools=[look])
    run = worker.run("Go.")
    assert [(each.status, each.steps[0].results[0].status) for each in seen] == [("running",) * 2]
    assert (run.status, reader.runs(status="interrupted")) == ("interrupted", [run])


def test_a_stored_answer_has_its_type_again():
    @dataclass
    class Total:
        cents: int

    run = agent(json.dumps({"cents": 5}), output_type=Total).run("Go.")
    assert agent(output_type=Total).get(run.id).answer == Total(5)
    assert agent().get(run.id).answer == {"cents": 5}


def test_a_resume_can_be_streamed():
    paused = agent(code("refund(7)")).run("Go.", deps=[], metadata=USER)

    async def events():
        stream = agent("Done.").stream_resume(paused, paused.pending, by="u02", deps=[])
        return [event async for event in stream]

    seen = asyncio.run(events())
    assert [each.call.status for each in seen if each.kind == "call"] == ["ok"]
    assert (seen[0].kind, seen[-1].run.answer) == ("start", "Done.")
