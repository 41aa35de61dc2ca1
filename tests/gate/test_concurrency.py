"""`tool(concurrency=N)`."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from enactor import Policy, Session, UsageError, tool
from enactor.tools import ToolOptions, Toolset
from tests.support.processes import eventually

MANY = "import asyncio\nawait asyncio.gather(*[work(n) for n in range(12)])"


@pytest.mark.parametrize("effect", ["read", "write"])
def test_so_many_run_at_once_in_all_sessions_together(effect):
    running, counts, full = set(), [], threading.Event()

    @tool(effect=effect, concurrency=3)
    def work(n: int) -> int:
        running.add(mark := object())
        counts.append(len(running))
        if len(running) >= 3:
            full.set()
        full.wait()
        time.sleep(0.005)
        running.remove(mark)
        return n

    def run(_):
        with Session([work], policy=Policy(allow=["*"])) as session:
            return session.run(MANY).value

    with ThreadPoolExecutor() as pool:
        assert [*pool.map(run, range(2))] == [[*range(12)]] * 2
    assert max(counts) == 3


@pytest.mark.parametrize("own", [None, 8])
def test_a_table_of_options_sets_the_number(own):
    running, counts, full = set(), [], threading.Barrier(2, timeout=30)

    @tool(concurrency=own)
    def work(n: int) -> None:
        running.add(n)
        counts.append(len(running))
        full.wait()
        time.sleep(0.02)  # room for one too many to start
        running.remove(n)

    with Session([work, ToolOptions({"work": {"concurrency": 2}})]) as session:
        assert session.run(MANY).status == "ok"
    assert max(counts) == 2


def test_a_tool_made_of_another_shares_its_places_unless_it_has_another_number():
    work = tool(lambda n: n, name="work", concurrency=2)
    own, same, more = Toolset([work, tool(work, name="b"), tool(work, name="c", concurrency=3)])
    assert same.slots is own.slots
    assert more.slots.count == 3


def test_a_calls_timeout_starts_with_its_turn():
    work = tool(lambda n: time.sleep(0.3), name="work", concurrency=1, timeout=3)
    with Session([work]) as session:
        assert session.run(MANY).status == "ok"


def test_closing_starts_none_of_those_that_wait():
    started, go, made = threading.Event(), threading.Event(), []

    @tool(concurrency=1)
    def work(n: int) -> None:
        made.append(n)
        started.set()
        go.wait()

    session = Session([work])
    with ThreadPoolExecutor() as pool:
        result = pool.submit(session.run, MANY)
        started.wait()
        closing = pool.submit(session.close)
        time.sleep(1)
        go.set()
        closing.result()
    assert (result.result().status, len(made) < 12) == ("interrupted", True)


@pytest.mark.parametrize("most", [0, 1.5, True, "2"])
def test_a_bad_number_is_refused(most):
    with pytest.raises(UsageError, match="concurrency must be a whole number"):
        tool(lambda: 1, name="one", concurrency=most)


def test_a_call_that_has_timed_out_counts_while_it_runs():
    go, made = threading.Event(), []
    work = tool(lambda n: made.append(n) or go.wait(), name="work", concurrency=1, timeout=1)
    with Session([work]) as session:
        assert "timed out" in session.run("work(1)").error
        assert "still running" in session.run("work(2)").error
        assert 2 not in made
        go.set()
        assert eventually(lambda: session.run("work(3)").status == "ok")
