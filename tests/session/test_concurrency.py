"""Overlapping calls, threads, event loops and cancellation."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from enactor import Policy, Session, UsageError, tool

PATIENCE = 20
GATHER = "import asyncio\nawait asyncio.gather(*[meet(n) for n in range(100)])"
SPIN = "started()\nwhile True: pass"


def meeting(is_async, effect):
    """A tool that returns only once 100 calls of it are running."""
    threads, tasks = threading.Barrier(100), asyncio.Barrier(100)

    def meet(n: int) -> int:
        threads.wait(PATIENCE)
        return n

    async def meet_on_loop(n: int) -> int:
        await tasks.wait()
        return n

    return tool(meet_on_loop if is_async else meet, name="meet", effect=effect, timeout=PATIENCE)


def signalling(event):
    return tool(lambda: event.set(), name="started", effect="read")


@pytest.mark.parametrize("effect", ["read", "write", None])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_hundred_gathered_calls_overlap(is_async, effect):
    with Session([meeting(is_async, effect)], policy=Policy(allow=["*"])) as session:
        assert session.run(GATHER).value == list(range(100))


@pytest.mark.parametrize(
    "code",
    [
        "async def one(n): return await meet(n)\nawait asyncio.gather(*map(one, range(100)))",
        "async with asyncio.TaskGroup() as g:\n"
        "    tasks = [g.create_task(meet(n)) for n in range(100)]\n"
        "[task.result() for task in tasks]",
        "from concurrent.futures import ThreadPoolExecutor\n"
        "list(ThreadPoolExecutor(100).map(meet, range(100)))",
    ],
    ids=["async def", "TaskGroup", "thread pool"],
)
def test_other_forms_overlap(code):
    with Session([meeting(True, "read")]) as session:
        result = session.run(f"import asyncio\n{code}")
    assert result.value == list(range(100)), result.error


def test_calls_beyond_the_cap_wait_their_turn():
    with Session([tool(lambda n: n, name="meet", effect="read")]) as session:
        assert session.run(GATHER.replace("100", "600")).value == list(range(600))


def test_many_threads_share_a_session():
    with Session() as session, ThreadPoolExecutor(8) as pool:
        session.run("n = 0")
        counts = pool.map(lambda _: session.run("n += 1\nn").value, range(64))
        assert sorted(counts) == list(range(1, 65))


@pytest.mark.parametrize("effect", ["read", None])
def test_context_variables_reach_tools_by_sync_and_async_forms(effect):
    user = contextvars.ContextVar("user")

    async def on_loop() -> str:
        return user.get()

    async def main():
        tools = [tool(on_loop, effect=effect), tool(lambda: user.get(), name="who", effect=effect)]
        async with Session(tools) as session:
            user.set("ann")
            assert session.run("on_loop() + who()").value == "annann"
            user.set("bob")
            assert (await session.arun("on_loop() + who()")).value == "bobbob"
            assert (await session.acall("on_loop")).value == "bob"
        with pytest.raises(UsageError, match="closed"):
            await session.arun("1")

    asyncio.run(main())


def test_cancelling_a_task_ends_its_own_action_and_no_other():
    async def main():
        running, release = asyncio.Event(), asyncio.Event()

        async def started() -> None:
            running.set()
            await release.wait()

        async with Session([started]) as session:
            first = asyncio.create_task(session.arun("started()\nx = 1"))
            await running.wait()
            queued = asyncio.create_task(session.arun("x = 2"))
            await asyncio.sleep(0)
            queued.cancel()
            await asyncio.wait([queued])
            release.set()
            assert (await first).status == "ok"
            running.clear()
            busy = asyncio.create_task(session.arun(SPIN))
            await running.wait()
            busy.cancel()
            await asyncio.wait([busy])
            assert queued.cancelled()
            assert busy.cancelled()
            assert (await session.arun("x")).value == 1

    asyncio.run(main())


@pytest.mark.parametrize(
    ("stop", "status"), [(Session.cancel, "cancelled"), (Session.close, "interrupted")]
)
def test_a_busy_loop_is_stopped_from_another_thread(stop, status):
    running = threading.Event()
    with ThreadPoolExecutor(1) as pool, Session([signalling(running)]) as session:
        action = pool.submit(session.run, SPIN)
        assert running.wait(PATIENCE)
        stop(session)
        assert action.result().status == status


def test_cancelling_an_idle_session_spares_the_next_action():
    with Session() as session:
        session.cancel()
        assert session.run("1").value == 1


def test_a_storm_of_cancellations_leaves_the_session_sound():
    with ThreadPoolExecutor(1) as pool, Session() as session:
        for _ in range(10):
            action = pool.submit(session.run, "while True: pass")
            while not action.done():
                session.cancel()
            assert action.result().status == "cancelled"
        assert session.run("1").value == 1


def test_a_cancellation_just_before_a_pause_wins():
    def rule(call):
        session.cancel()
        return "ask"

    with Session([signalling(None)], policy=Policy(rules=[rule])) as session:
        result = session.call("started")
    assert (result.status, result.calls[0].status) == ("cancelled", "cancelled")


def test_a_tool_cannot_wait_for_its_own_session():
    def again() -> None:
        session.run("ran = 1")

    async def again_on_loop() -> None:
        await session.arun("ran = 1")

    with Session([again, again_on_loop]) as session:
        for code in ("again()", "again_on_loop()"):
            assert "use another session" in session.run(code).error
        assert session.run("'ran' in globals()").value is False


def test_sessions_nest_through_sync_and_async_tools():
    def through(inner):
        with Session([tool(inner, name="inner", timeout=PATIENCE)]) as session:
            return session.run("inner()").value

    async def innermost():
        return 7

    async def outermost():
        return through(lambda: through(innermost))

    assert through(outermost) == 7


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, SystemExit])
def test_an_interruption_on_the_host_ends_the_action(interruption):
    def rule(call):
        raise interruption

    with Session([signalling(None)], policy=Policy(rules=[rule])) as session:
        with pytest.raises(interruption):
            session.run("started()")
        assert session.run("1").value == 1
