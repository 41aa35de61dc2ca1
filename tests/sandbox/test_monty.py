"""What is particular to the monty backend. `test_contract.py` has what it shares."""

import json
import signal
import subprocess
import sys
import textwrap
import threading
from functools import partial
from typing import Any
from uuid import UUID

import psutil
import pytest

from enactor import Agent, Session, UsageError, tool
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.support.processes import eventually, is_gone


@tool(effect="read")
def echo(value: Any) -> Any:
    return value


@pytest.fixture
def start(open_session):
    return partial(open_session, backend="monty")


@pytest.fixture
def session(start):
    session = start([echo])
    session.run("import asyncio")
    return session


def test_a_generator_makes_no_call_after_the_one_that_settles_the_result(session):
    for source, value, calls in [
        ("any(echo(x) for x in [0, 1, 2])", True, 2),
        ("all(echo(x) for (x, _) in [(1, 1), (0, 0), (2, 2)])", False, 2),
        ("all(any(echo(x) for x in row) for row in [[1, 1], [0], [1]])", False, 2),
        ("next(echo(x) for x in [3, 4])", 3, 1),
        ("any(y for x in [0, 1, 2] for y in echo([x]))", True, 2),
        ("def send(x): return echo(x)\nany(send(x) for x in [0, 0])", False, 2),
    ]:
        result = session.run(source)
        assert (result.error, result.value, len(result.calls)) == (None, value, calls), source
    result = session.run("next((x for x in [0, 1, 2] if echo(x)), None)")
    assert (result.error, result.value, len(result.calls)) == (None, 1, 2)


def workers(parent=None):
    children = (parent or psutil.Process()).children()
    return {child for child in children if not is_gone(child) and child.name() == "monty"}


def python(source):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("'é€'; await(echo('é'))", "é"),
        ("x = 1\r\nawait echo(\r\n  x,  # )\r\n)", 1),
        ("f'{echo(1)=}'", "echo(1)=1"),
        ("1, *[echo(2)]", (1, 2)),
        ("await (x := echo(1)), x", (1, 1)),
        ("a, b = echo(1), echo(2)\nawait asyncio.gather(a, b)", [1, 2]),
        ("xs = [echo(1)]\n[await asyncio.gather(*xs), xs]", [[1], [1]]),
        ("from asyncio import gather as g\nawait g(echo(1))", [1]),
        ("def gather(x): return x\ngather(echo(1))", 1),
        ("await asyncio.create_task(echo(1))", 1),
        ("await asyncio.gather(asyncio.sleep(0.01, 1), echo(2))", [1, 2]),
        ("try: 1 / 0\nexcept(BaseException): x = 1\nx", 1),
        ("type = list = len = locals = repr = 0\necho([1])", [1]),
        ("sum(await asyncio.gather(*[echo(1) for _ in range(300)]))", 300),
        ("import dataclasses as d\n@d.dataclass\nclass P: a: int\necho(P(1))", {"a": 1}),
        ("echo(range(2)), echo({1: 2}.keys())", ([0, 1], [1])),
        ("x = []\nx.append(x)\nx", "[[...]]"),
        pytest.param("10**5000", 10**5000, id="too long for repr"),
    ],
)
def test_the_hooks_do_not_change_what_code_means(session, code, value):
    result = session.run(code)
    assert (result.error, result.value) == (None, value)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("x = []\nx.append(x)\necho(value=x)", "value cannot be sent"),
        ("echo([1j])", "holds a complex"),
        ("async def f(): pass\n[f()]", "never awaited"),
        ("async def f(): pass\nfinal_answer(f'{f()}')", "repr of a coroutine"),
    ],
)
def test_what_cannot_cross_is_an_error(session, code, reason):
    result = session.run(code)
    assert reason in result.error
    assert result.calls == []


@pytest.mark.parametrize("value", ["\ud800", {UUID(int=1): 1, str(UUID(int=1)): 2}], ids=ascii)
def test_a_result_that_monty_cannot_hold_is_a_tool_error(start, value):
    def give() -> Any:
        return value

    assert "ToolError: give ran, but its result cannot be" in start([give]).run("give()").error


def test_no_snippet_is_silently_wrong(start, shared):
    right = 0
    for line in (shared / "cases" / "snippets.jsonl").read_text().splitlines():
        snippet = json.loads(line)
        result = start().run(snippet["code"])
        if result.status != "error":
            assert json.loads(json.dumps(result.value)) == snippet["expect"], snippet["id"]
            right += 1
    assert right >= 24


def test_preflight_knows_every_live_name(session):
    session.run("exec('hidden = 1')\ndef f():\n    global late\n    late = 2\nf()\n1 / 0")
    assert session.run("hidden + late").value == 3


def test_tracebacks_stay_true_after_a_rollback(session):
    session.run("def fail():\n    return 1 / 0")
    session.run("del fail")
    assert session.run("raise MemoryError").status == "memory"
    assert session.run("echo(1)\nfail()").error.splitlines() == [
        "Traceback (most recent call last):",
        '  File "<action 5>", line 2, in <module>',
        "    fail()",
        '  File "<action 2>", line 2, in fail',
        "    return 1 / 0",
        "ZeroDivisionError: division by zero",
    ]


def test_awaiting_an_earlier_actions_task_does_not_hang(session):
    session.run("async def f(): await asyncio.sleep(9)\ntask = asyncio.create_task(f())")
    assert "can never finish" in session.run("await task").error
    assert session.run("echo(1)").value == 1


def test_variables_too_big_to_save_are_rolled_back(start):
    session = start(memory_mb=64)
    session.run("kept = 'x' * 10_000_000")
    assert session.run("kept = 'x' * 45_000_000").status == "memory"
    assert session.run("len(kept)").value == 10_000_000


def test_a_worker_that_dies_while_idle_is_replaced(start):
    others = workers()
    session = start([echo])
    session.run("kept = 1")
    [worker] = workers() - others
    worker.kill()
    assert eventually(lambda: is_gone(worker))
    assert session.run("echo(kept)").value == 1


def test_a_worker_that_dies_in_an_action_is_a_crash(start):
    others = workers()

    def kill_worker() -> None:
        [worker] = workers() - others
        worker.kill()

    session = start([kill_worker])
    session.run("kept = 1")
    assert session.run("kept = 2\nkill_worker()\nwhile True: pass").status == "crashed"
    assert session.run("kept").value == 1


def test_closing_a_busy_session_ends_its_worker(start):
    others, entered = workers(), threading.Event()

    def enter() -> None:
        entered.set()

    session = start([enter], seconds=3600)
    running = threading.Thread(target=session.run, args=["enter()\nwhile True: pass"])
    running.start()
    entered.wait()
    assert len(workers() - others) == 1
    session.close()
    running.join()
    assert eventually(lambda: workers() <= others)


BUSY_HOST = """
from enactor import Limits, Session
def enter() -> None: print(flush=True)
session = Session([enter], backend="monty", limits=Limits(seconds=3600))
session.run("kept = 1")
try:
    session.run("kept = 2; enter()\\nwhile True: pass")
except KeyboardInterrupt:
    print(session.run("kept").value)
"""


@pytest.fixture
def busy_host():
    with python(BUSY_HOST) as host:
        try:
            host.stdout.readline()
            [worker] = workers(psutil.Process(host.pid))
            assert eventually(lambda: worker.cpu_times().user > 0.05)
            yield host
        finally:
            host.kill()


def test_nothing_outlives_a_killed_host(busy_host):
    children = psutil.Process(busy_host.pid).children()
    busy_host.kill()
    assert eventually(lambda: all(map(is_gone, children)))


def test_ctrl_c_ends_a_busy_loop(busy_host):
    busy_host.send_signal(signal.SIGINT)
    assert busy_host.communicate(timeout=20) == ("1\n", "")


def test_a_paused_run_resumes_in_a_new_agent():
    ran = []

    def bump(n: int) -> int:
        ran.append(n)
        return n

    @tool(effect="write")
    def publish(total: int) -> int:
        ran.append("publish")
        return total

    def agent(*actions):
        turns = [Reply(calls=[ToolCall.of("run_python", code=code)]) for code in actions]
        return Agent(ScriptedModel(turns), [bump, publish], mode="code", backend="monty")

    gathered = "import asyncio\nxs = await asyncio.gather(bump(1), bump(2))"
    with agent(gathered, "final_answer(publish(sum(xs) + bump(3)))") as first:
        run = first.run("Go.")
    assert run.status == "paused"
    with agent() as second:
        run = second.resume(run.id, approve=[call.id for call in run.pending])
    assert (run.status, run.answer) == ("done", 6)
    assert (sorted(ran[:2]), ran[2:]) == ([1, 2], [3, "publish"])


def test_it_needs_nothing_that_only_linux_has():
    host = python("""
        import asyncio, os, select, signal, subprocess, sys, sysconfig
        sysconfig.get_config_vars()  # like those imports, it needs the real platform
        sys.platform = "darwin"
        sys.modules.update(fcntl=None, resource=None, termios=None, pwd=None, grp=None)
        del select.poll, select.epoll, os.fork, os.sched_getaffinity, signal.SIGKILL

        from enactor import Agent, Limits, Session
        from enactor.models import Reply, ScriptedModel, ToolCall

        def double(n: int) -> int: return 2 * n

        with Session([double], journal=":memory:", limits=Limits(seconds=0.3)) as session:
            session.run("n = double(1)")
            print(session.backend, session.run("while True: pass").status, session.run("n").value)
        turn = Reply(calls=[ToolCall.of("run_python", code="final_answer(double(2))")])
        print(Agent(ScriptedModel([turn]), [double], journal=":memory:").run("Go.").answer)
        print([m for m in sys.modules if "enactor.guest." in m and ".wire" not in m])
    """)
    notice = (
        "Outside Linux, code runs on Monty: a subset of Python, with no files or packages. For "
        "full Python, install Docker Desktop or Podman, and choose backend='container'. To keep "
        "Monty without this notice, choose backend='monty'.\n"
    )
    assert host.communicate() == ("monty timeout 2\n4\n[]\n", notice)


def test_preload_is_refused():
    with pytest.raises(UsageError, match="cannot preload pandas"):
        Session(backend="monty", preload=["pandas"]).run("1")


def test_a_missing_package_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    with pytest.raises(UsageError, match=r"pip install .*\[monty\]"):
        Session(backend="monty").run("1")
