import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest

from enactor import Agent, UsageError
from enactor.agent import load_run
from enactor.journal import open_journal
from tests.agent.kit import PATIENCE, Stalled, call, code, echo, run_script
from tests.support.internals import journal_of, run_with_listener

KINDS = ["start", "reply", "code", "call", "result", "text", "reply", "end"]


def recorded_status(run_id):
    journal = open_journal()
    try:
        return load_run(journal, run_id).status
    finally:
        journal.release()


async def collect(stream):
    return [event async for event in stream]


@pytest.mark.parametrize("read", [list, lambda stream: asyncio.run(collect(stream))])
def test_a_stream_tells_the_run_in_order_and_only_once(scripted, read):
    stream = scripted(code("add(1, 2)"), echo)[0].stream("Go.")
    events = read(stream)
    assert [event.kind for event in events] == KINDS
    assert (events[2].text, events[3].call.tool, events[4].result.value) == ("add(1, 2)", "add", 3)
    assert {event.run_id for event in events} == {events[-1].run.id}
    assert events[-1].run.answer == "3"
    with pytest.raises(UsageError, match="only once"):
        read(stream)


def test_a_stream_raises_what_run_would(scripted):
    with pytest.raises(UsageError, match="not blank"):
        list(scripted()[0].stream(""))


def test_leaving_a_stream_cancels_its_run(scripted):
    for event in scripted(code("while True: pass"))[0].stream("Go."):
        if event.kind == "code":
            break
    assert recorded_status(event.run_id) == "cancelled"


def test_leaving_an_async_stream_cancels_its_run():
    async def first_event(agent):
        async with aclosing(aiter(agent.stream("Go."))) as events:
            return await anext(events)

    with Agent(Stalled()) as agent:
        assert recorded_status(asyncio.run(first_event(agent)).run_id) == "cancelled"


def test_an_unfinished_stream_does_not_keep_python_from_exiting():
    script = """
        import asyncio
        from enactor import Agent

        scope = {"asyncio": asyncio}
        exec("async def respond(*arguments): await asyncio.Event().wait()", scope)
        events = iter(Agent(type("Stalled", (), scope | {"__module__": "x"})()).stream("Go."))
        print(next(events).kind)
    """
    assert run_script(script) == "start"


@pytest.mark.parametrize(
    ("stop", "status"), [(Agent.cancel, "cancelled"), (Agent.close, "interrupted")]
)
def test_stopping_interrupts_the_model(stop, status):
    with Agent(model := Stalled(), journal=":memory:") as agent, ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run, "Go.")
        assert model.asked.wait(PATIENCE)
        stop(agent)
        assert running.result(PATIENCE).status == status
    assert model.interrupted.wait(PATIENCE)


@pytest.mark.parametrize("action", [call("hold"), code("hold()"), code("hold()\nwhile 1: pass")])
def test_cancelling_stops_an_action_and_the_rest_of_its_turn(scripted, desk, action):
    agent, model = scripted([action, code("bump()")], "Never.")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run, "Go.")
        assert desk.entered.wait(PATIENCE)
        agent.cancel()
        run = running.result(PATIENCE)
    assert (run.status, [r.status for r in run.steps[0].results]) == ("cancelled", ["cancelled"])
    assert (desk.ran, len(model.requests)) == ([], 1)


def test_a_reply_that_arrives_with_the_cancellation_is_not_acted_on(scripted):
    agent, _ = scripted(code("bump()"))
    run = run_with_listener(agent, "Go.", lambda e: e.kind == "reply" and agent.cancel())
    assert (run.status, run.steps[0].results) == ("cancelled", [])


def test_cancelling_one_run_spares_the_others():
    with Agent(Stalled()) as agent:
        doomed, spared = iter(agent.stream("One.")), iter(agent.stream("Two."))
        doomed_id, spared_id = next(doomed).run_id, next(spared).run_id
        agent.cancel(doomed_id)
        assert next(doomed).run.status == "cancelled"
        with pytest.raises(UsageError, match="another process or thread"):
            agent.resume(spared_id)


def test_cancelling_the_task_of_arun_cancels_the_run(scripted, desk):
    agent, _ = scripted(code("hold()"))

    async def main():
        task = asyncio.create_task(agent.arun("Go."))
        assert await asyncio.to_thread(desk.entered.wait, PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert journal_of(agent).query("SELECT status FROM runs") == [("cancelled",)]
