"""Closing, exiting and forking in mid-run. The model's turns are scripted."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from enactor import Agent, Policy, Session, tool
from enactor.journal import open_journal, standing
from enactor.models import ScriptedModel
from tests.agent.kit import PATIENCE, Stalled, as_turn, call, code, run_script

ALLOWED = Policy(allow=["refund"])
REFUNDS = "for order in range(1, 41):\n    refund(order)"


class Bank:
    """Refund 17 is in flight until `go_on` is set."""

    def __init__(self):
        self.paid, self.reached, self.go_on = [], threading.Event(), threading.Event()

    def refund(self, order: int) -> int:
        if order == 17:
            self.reached.set()
            self.go_on.wait(PATIENCE)
        self.paid.append(order)
        return order

    def agent(self, *turns, is_async=False, **options):
        async def refund(order: int) -> int:
            return await asyncio.to_thread(self.refund, order)

        tools = [tool(refund if is_async else self.refund, effect="write")]
        return Agent(ScriptedModel(map(as_turn, turns)), tools, **{"policy": ALLOWED} | options)

    def go_on_soon(self):
        threading.Timer(0.2, self.go_on.set).start()

    def check_resume(self, run_id, orders=range(1, 41)):
        with self.agent("Done.") as agent:
            run = agent.resume(run_id)
        assert (run.status, self.paid) == ("done", list(orders))
        assert [call.status for call in run.steps[0].calls] == ["ok"] * len(orders)


def standing_of(run_id):
    journal = open_journal()
    try:
        return standing(journal, journal.run(run_id))
    finally:
        journal.release()


@pytest.mark.parametrize("is_async", [False, True])
def test_async_with_ending_at_refund_17_leaves_40_refunds_in_the_end(is_async):
    bank = Bank()

    async def deploy():
        async with bank.agent(code(REFUNDS), is_async=is_async) as agent:
            task = asyncio.create_task(agent.arun("Refund."))
            await asyncio.to_thread(bank.reached.wait, PATIENCE)
            bank.go_on_soon()
        assert len(bank.paid) == 17
        return await task

    run = asyncio.run(deploy())
    assert run.status == standing_of(run.id) == "interrupted"
    bank.check_resume(run.id)


@pytest.mark.parametrize(
    ("turn", "orders"), [(code(REFUNDS), range(1, 41)), (call("refund", order=17), [17])]
)
def test_with_waits_for_the_call_in_flight(turn, orders):
    bank = Bank()
    with ThreadPoolExecutor() as pool, bank.agent(turn) as agent:
        running = pool.submit(agent.run, "Refund.")
        assert bank.reached.wait(PATIENCE)
        bank.go_on_soon()
    assert running.result().status == "interrupted"
    bank.check_resume(running.result().id, orders)


def test_a_workspace_has_each_line_once_after_a_close(tmp_path):
    bank, folder = Bank(), tmp_path / "work"
    folder.mkdir()
    source = f"{REFUNDS}\n    with open('log', 'a') as log: print(order, file=log)"
    with ThreadPoolExecutor() as pool, bank.agent(code(source), workspace=folder) as agent:
        running = pool.submit(agent.run, "Refund.")
        assert bank.reached.wait(PATIENCE)
        bank.go_on_soon()
    with bank.agent("Done.", workspace=folder) as agent:
        assert agent.resume(running.result()).status == "done"
    assert list(map(int, (folder / "log").read_text().split())) == bank.paid == list(range(1, 41))


def test_a_signal_handler_can_close_the_agent_that_its_thread_is_running():
    assert output_of("""
import os, signal
from enactor import Agent
from enactor.models import Reply, ScriptedModel, ToolCall
def deploy() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
turn = Reply(calls=[ToolCall.of("run_python", code="deploy()\\nwhile True: pass")])
agent = Agent(ScriptedModel([turn]), [deploy])
signal.signal(signal.SIGTERM, lambda *_: agent.close())
run = agent.run("Go.")
print(run.status, run.steps[0].calls[0].status)
""") == ["interrupted", "ok"]


def test_a_close_that_would_block_the_loop_of_its_run_does_not_wait():
    bank = Bank()

    async def deploy():
        with bank.agent(code(REFUNDS), is_async=True) as agent:
            task = asyncio.create_task(agent.arun("Refund."))
            await asyncio.to_thread(bank.reached.wait, PATIENCE)
        assert len(bank.paid) == 16
        bank.go_on.set()
        return await task

    bank.check_resume(asyncio.run(deploy()).id)


def test_a_tool_can_close_its_own_agent_or_session():
    def stop() -> None:
        owner.close()

    owner = Agent(ScriptedModel([as_turn(code("stop(); stop()"))]), [stop])
    run = owner.run("Go.")
    owner = Session([stop])
    for result in (run.steps[0], ended := owner.run("stop(); stop()")):
        assert [call.status for call in result.calls] == ["ok"]
    assert run.status == ended.status == "interrupted"


def test_a_question_to_the_approver_is_asked_again_after_a_close():
    bank, asked, answer = Bank(), threading.Event(), threading.Event()
    options = {"policy": Policy(ask=["refund"])}

    def undecided(_):
        asked.set()
        return answer.wait(PATIENCE)

    agent = bank.agent(code("refund(1)"), approver=undecided, **options)
    with ThreadPoolExecutor() as pool, agent:
        running = pool.submit(agent.run, "Refund.")
        assert asked.wait(PATIENCE)
    answer.set()
    assert (running.result().status, bank.paid) == ("interrupted", [])
    with bank.agent("Done.", approver=lambda _: True, **options) as agent:
        assert (agent.resume(running.result()).status, bank.paid) == ("done", [1])


def test_a_stream_ends_as_interrupted_while_the_model_is_asked():
    agent = Agent(Stalled())
    events = iter(agent.stream("Go."))
    next(events)
    agent.close()
    [event] = events
    assert event.run.status == "interrupted"
    with Agent(ScriptedModel(["Done."])) as agent:
        assert agent.resume(event.run).answer == "Done."


def test_a_closed_session_is_left_interrupted():
    bank = Bank()
    session = Session([tool(bank.refund, effect="write")], policy=ALLOWED)
    with ThreadPoolExecutor() as pool, session:
        running = pool.submit(session.run, REFUNDS)
        assert bank.reached.wait(PATIENCE)
        bank.go_on_soon()
    assert running.result().status == standing_of(session.id) == "interrupted"
    assert [call.status for call in running.result().calls] == ["ok"] * 17


def output_of(script):
    # From 3.12 on, Python warns of a fork beside threads.
    return run_script(f"import warnings; warnings.simplefilter('ignore')\n{script}").split()


def test_python_exits_only_once_the_call_in_flight_has_ended():
    [run_id] = output_of(f"""
import threading, time
from enactor import Agent, idempotency_key
from enactor.models import Reply, ScriptedModel, ToolCall
reached = threading.Event()
def refund(order: int) -> int:
    if order == 17:
        print(idempotency_key().partition("-")[0])
        reached.set()
        time.sleep(0.5)
    return order
turn = Reply(calls=[ToolCall("c", "run_python", __import__("json").dumps({{"code": {REFUNDS!r}}}))])
agent = Agent(ScriptedModel([turn]), [refund])
threading.Thread(target=agent.run, args=["Refund."], daemon=True).start()
reached.wait()
""")
    bank = Bank()
    bank.paid = list(range(1, 18))
    bank.check_resume(run_id)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_leaves_sessions_and_live_runs_to_the_parent():
    assert output_of("""
import asyncio, json, os, sys, threading
from enactor import Agent, Session, UsageError
from enactor.models import Reply, ToolCall
class Model:
    async def respond(self, request, on_text=None):
        last = request.messages[-1]
        if getattr(last, "text", "").startswith("py "):
            source = last.text[3:].partition("\\n")[0]
            return Reply(calls=[ToolCall("", "run_python", json.dumps({"code": source}))])
go_on = threading.Event()
def hold() -> None:
    go_on.wait()
session, agent = Session(), Agent(Model(), [hold], mode="code")
session.run("x = 1")
first = agent.run("py y = 2; final_answer(y)")
events = iter(agent.stream("py hold(); final_answer('held')"))
live = next(event for event in events if event.kind == "code").run_id
for closes in (True, False):
    sys.stdout.flush()
    if not (child := os.fork()):
        uses = [lambda: session.run("x = 9"), lambda: asyncio.run(session.arun("x = 9"))]
        uses += [session.cancel, lambda: next(events), lambda: agent.cancel(live)]
        for use in [*uses, lambda: agent.resume(live)]:
            try:
                print(use())
            except UsageError:
                pass
        print(agent.run("py y += 5; final_answer(y)", after=first).answer)
        if closes:
            session.close(), agent.close()
        sys.exit()
    os.waitpid(child, 0)
go_on.set()
print(session.run("x").value, agent.run("py final_answer(y)", after=first).answer)
print(list(events)[-1].run.answer)
""") == ["7", "7", "1", "2", "held"]
