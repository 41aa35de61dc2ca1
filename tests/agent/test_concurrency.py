"""One agent used from loops, threads and its own tools."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from enactor import Agent
from enactor.agent._runner import KEPT_SANDBOXES
from enactor.models import Reply, ToolResult
from tests.agent.kit import PATIENCE, call, code, echo
from tests.support.providers import without_scene


class RunsTheTask:
    """Runs each task as code, and answers with what came of it."""

    async def respond(self, request, on_text=None):
        last = request.messages[-1]
        if isinstance(last, ToolResult):
            return Reply(last.text)
        return Reply(calls=[code(without_scene(last.text))])


def test_sync_forms_work_inside_a_running_loop(scripted):
    agent, _ = scripted(code("add(1, 2)"), echo, "Streamed.")

    async def main():
        return agent.run("Go.").answer, list(agent.stream("Go."))[-1].run.answer

    assert asyncio.run(main()) == ("3", "Streamed.")


def test_arun_lends_its_loop_and_context_to_tools(scripted):
    user, seen = contextvars.ContextVar("user"), []

    async def whoami() -> None:
        """Note who asks."""
        seen.append((asyncio.get_running_loop(), user.get()))

    async def main():
        user.set("ann")
        async with scripted([call("whoami"), code("whoami()")], "Ok.", tools=[whoami])[0] as agent:
            await agent.arun("Go.")
        assert seen == [(asyncio.get_running_loop(), "ann")] * 2

    asyncio.run(main())


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "delegation", ["in_sync('21')", "in_async('21')", "in_async('int(in_sync(str(21)))')"]
)
def test_a_tool_can_run_its_own_agent(is_async, delegation):
    def in_sync(task: str) -> str:
        """Delegate."""
        return agent.run(task).answer

    async def in_async(task: str) -> str:
        """Delegate."""
        return agent.run(task).answer

    task = f"int({delegation}) * 2"
    with Agent(RunsTheTask(), [in_sync, in_async]) as agent:
        run = asyncio.run(agent.arun(task)) if is_async else agent.run(task)
    assert run.answer == "42"


@pytest.mark.parametrize("is_async", [False, True])
def test_concurrent_runs_have_their_own_variables(is_async):
    count = KEPT_SANDBOXES + 4
    everyone = threading.Barrier(count)

    def meet() -> None:
        """Returns only once all runs have called it."""
        everyone.wait(PATIENCE)

    async def gather():
        return await asyncio.gather(*map(agent.arun, tasks))

    tasks = [f"x = {n}\nmeet()\nx" for n in range(count)]
    with Agent(RunsTheTask(), [meet]) as agent, ThreadPoolExecutor(count) as pool:
        runs = asyncio.run(gather()) if is_async else list(pool.map(agent.run, tasks))
        assert [run.answer for run in runs] == [str(n) for n in range(count)]
        later = [agent.run("x", after=run).answer for run in runs]
    assert later == [str(n) for n in range(count)]


def test_two_runs_after_one_do_not_share_variables():
    with Agent(RunsTheTask()) as agent:
        first = agent.run("x = [1]")
        assert agent.run("x.append(2)\nx", after=first).answer == "[1, 2]"
        assert agent.run("x", after=first.id).answer == "[1]"
        assert "[1" not in agent.run("x").answer
