"""What every backend promises, seen through the public `Session`."""

import asyncio
import datetime as dt
import math
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import pytest

from benchmarks.runaways import LIMITS, RUNAWAYS
from enactor import Agent, tool
from enactor.journal import ActionRecord, reading
from enactor.models import Reply, ScriptedModel, ToolCall

PATIENCE = 30  # seconds after which a wait that should be instant counts as a hang
BACKENDS = ["native", "native:landlock", "monty", pytest.param("container", marks=pytest.mark.slow)]


@pytest.fixture(params=BACKENDS)
def backend(request):
    if request.param == "container":
        from tests.support.containers import container_backend

        return container_backend()
    return request.param


@pytest.fixture
def start(open_session, backend):
    return partial(open_session, backend=backend)


@pytest.fixture
def session(start):
    return start([subtract, echo, refuse])


@tool(effect="read")
def subtract(a: int, b: int = 1) -> int:
    return a - b


@tool(effect="write")
def note() -> None:
    pass


@tool(effect="read")
def echo(value: Any) -> Any:
    return value


@tool(effect="read")
def refuse() -> None:
    raise ValueError("out of stock")


def value_of(session, code):
    result = session.run(code)
    assert result.status == "ok", result
    return result.value


class TestActions:
    def test_the_last_expression_is_the_value(self, session):
        assert value_of(session, "x = 20\nx * 2 + 2") == 42
        assert value_of(session, "y = 1") is None
        assert value_of(session, "") is None

    def test_what_is_not_data_is_its_repr(self, session):
        code = "class Box:\n    def __repr__(self): return 'a box'\n[Box(), range(3), 1]"
        assert value_of(session, code) == ["a box", "range(0, 3)", 1]

    def test_variables_functions_and_imports_persist(self, session):
        session.run("import math\nrows = [9]\ndef root(): return math.sqrt(rows[-1])")
        session.run("rows.append(16)")
        assert value_of(session, "root()") == 4

    def test_the_streams_are_apart_and_belong_to_their_action(self, session):
        result = session.run("import sys\nprint('é', 1)\nprint('oh', file=sys.stderr)")
        assert (result.stdout, result.stderr) == ("é 1\n", "oh\n")
        assert session.run("1").stdout == ""

    def test_long_output_keeps_its_head_and_tail(self, start):
        output = start(output_chars=200).run("for n in range(5000): print(n)").stdout
        assert output.startswith("0\n1\n")
        assert output.endswith("4998\n4999\n")
        assert "characters cut" in output
        assert len(output) <= 200

    def test_an_error_keeps_the_state_and_shows_the_code(self, session):
        session.run("def share(n):\n    return subtract(2) / n")
        result = session.run("before = 1\nprint('so far')\nshare(0)\nafter = 2")
        assert (result.status, result.stdout) == ("error", "so far\n")
        for shown in ("line 3", "share(0)", "return subtract(2) / n", "ZeroDivisionError"):
            assert shown in result.error
        assert "enactor" not in result.error
        assert value_of(session, "before") == 1
        assert session.run("after").status == "error"

    def test_code_runs_as_a_script_that_may_exit(self, session):
        result = session.run("if __name__ == '__main__':\n    ran = True\n    raise SystemExit")
        assert result.status == "ok"
        assert value_of(session, "ran") is True


class TestTools:
    @pytest.mark.parametrize(
        "code",
        [
            "subtract(5, 2)",
            "subtract(b=2, a=5)",
            "await subtract(5, b=2)",
            "(await subtract(3)) + subtract(2)",
            "alias = subtract\nawait alias(4)",
            "int(f'{await subtract(4)}')",
            "subtract = subtract(5)\nsubtract(subtract)",
            "async def helper(): return subtract(4)\nawait helper()",
            "import asyncio\nasync def main(): return await subtract(4)\nasyncio.run(main())",
        ],
    )
    def test_a_call_works_however_it_is_spelled(self, session, code):
        assert value_of(session, code) == 3

    def test_a_tool_may_be_called_by_a_builtin(self, session, backend):
        result = session.run("list(map(subtract, [4]))")
        if backend == "monty":
            assert "use a comprehension" in result.error
        else:
            assert result.value == [3]

    @pytest.mark.parametrize(
        "code",
        [
            "await asyncio.gather(meet(0), meet(1), meet(n=2))",
            "await asyncio.gather(*[meet(n) for n in range(3)])",
            "await asyncio.gather(*(meet(n) for n in range(3)))",
            "calls = [meet(n) for n in range(3)]\nawait asyncio.gather(*calls)",
            "calls = []\nfor n in range(3): calls.append(meet(n))\nawait asyncio.gather(*calls)",
            "async def one(n): return await meet(n)\nawait asyncio.gather(*map(one, range(3)))",
        ],
    )
    def test_gathered_calls_run_at_once(self, start, code):
        barrier = threading.Barrier(3)

        def meet(n: int) -> int:
            barrier.wait(PATIENCE)
            return n

        assert value_of(start([meet]), f"import asyncio\n{code}") == [0, 1, 2]

    @pytest.mark.parametrize(
        ("call", "reason"),
        [
            ("refuse()", "out of stock"),
            ("await refuse()", "out of stock"),
            ("await asyncio.gather(subtract(1), refuse())", "out of stock"),
            ("subtract('many')", "subtract"),
            ("echo(lambda: 0)", "argument 1"),
        ],
    )
    def test_a_failure_is_a_tool_error(self, session, call, reason):
        code = f"import asyncio\ntry:\n    {call}\nexcept ToolError as e:\n    why = str(e)\nwhy"
        assert reason in value_of(session, code)
        uncaught = session.run(call)
        assert uncaught.status == "error"
        assert "ToolError: " in uncaught.error

    def test_tool_error_catches_nothing_else(self, session):
        result = session.run("try:\n    raise RuntimeError('mine')\nexcept ToolError:\n    pass")
        assert "RuntimeError: mine" in result.error

    @pytest.mark.parametrize(
        "value",
        [
            {"a": [None, True, 1.5, "é"]},
            2**70,
            math.nan,
            bytes([0, 200, 255]),
            (1, (2,)),
            {1},
            frozenset({1}),
            {1: "a", (2, 3): "b"},
            dt.date(2024, 2, 29),
            dt.time(1, 2, 3, 4),
            dt.datetime(2024, 2, 29, 1, 2, tzinfo=dt.UTC),
            dt.timedelta(days=1, microseconds=1),
            Decimal("0.10"),
            UUID(int=7),
        ],
        ids=lambda value: type(value).__name__,
    )
    def test_values_cross_as_themselves(self, start, backend, value):
        def give() -> Any:
            return value

        crossed = value_of(start([give, echo]), "v = give()\n[type(v).__name__, v, echo(v)]")
        expected = str(value) if backend == "monty" and isinstance(value, UUID) else value
        assert repr(crossed) == repr([type(expected).__name__, expected, expected])

    def test_calls_are_limited_for_each_action(self, start):
        session = start([subtract], calls=3)
        result = session.run("for n in range(9): subtract(n)")
        assert "limit of 3 tool calls" in result.error
        assert value_of(session, "[subtract(n), subtract(n)]") == [2, 2]

    def test_an_action_may_make_many_calls(self, session):
        assert value_of(session, "sum(subtract(2) for _ in range(1100))") == 1100

    @pytest.mark.parametrize(
        "call", ["send('a')", "await send('a')", "(await asyncio.gather(send('a')))[0]"]
    )
    def test_a_write_pauses_and_runs_once_when_approved(self, start, call):
        sent = []

        @tool(effect="write")
        def send(text: str) -> int:
            sent.append(text)
            return len(sent)

        session = start([send, subtract])
        paused = session.run(f"import asyncio\nfirst = subtract(5)\nfirst + {call}")
        assert (paused.status, sent) == ("paused", [])
        resumed = session.resume(approve=[pending.id for pending in paused.pending])
        assert (resumed.status, resumed.value, sent) == ("ok", 5, ["a"])

    def test_a_pause_has_the_output_so_far_and_the_end_has_all_of_it(self, start):
        session = start([note])
        first = session.run("print('a')\nnote()\nprint('b')\nnote()\nprint('c')")
        second = session.resume(approve=first.pending)
        last = session.resume(approve=second.pending)
        assert [each.stdout for each in (first, second, last)] == ["a\n", "a\nb\n", "a\nb\nc\n"]

    def test_a_running_action_reaches_the_journal(self, start, journal_path):
        session = start([echo])
        with ThreadPoolExecutor() as pool:
            running = pool.submit(session.run, "print(echo('so far'))\nwhile True:\n    pass")
            with reading(str(journal_path)) as journal:
                while not (rows := journal.find(ActionRecord, stdout="so far\n")):
                    assert not wait([running], 0.1).done
                assert (rows[0].status, rows[0].seconds > 0) == ("running", True)
                assert [call.status for call in journal.calls_of(rows[0])] == ["ok"]
            session.cancel()
        assert (running.result().status, running.result().stdout) == ("cancelled", "so far\n")

    def test_what_another_task_printed_by_the_pause_replays(self, backend):
        code = """import asyncio, time
async def ask():
    await note()
async def tell():
    await asyncio.sleep(0)
    print(time.time())
await asyncio.gather(ask(), tell())
final_answer('noted')"""
        model = ScriptedModel([Reply(calls=[ToolCall.of("run_python", code=code)])])
        with Agent(model, [note], backend=backend) as agent:
            run = agent.run("Go.")
        printed = run.steps[0].results[0].stdout
        with Agent(ScriptedModel([]), [note], backend=backend) as agent:
            run = agent.resume(run.id, approve=run.pending)
        assert (run.answer, run.warnings) == ("noted", [])
        assert float(run.steps[0].results[0].stdout) == float(printed)

    def test_final_answer_ends_the_run_and_cannot_be_caught(self, backend):
        ran = []

        def after() -> None:
            ran.append("after")

        code = "try:\n    final_answer({'n': subtract(8)})\nexcept:\n    pass\nafter()"
        model = ScriptedModel([Reply(calls=[ToolCall.of("run_python", code=code)])])
        run = Agent(model, [subtract, after], mode="code", backend=backend).run("Go.")
        assert (run.status, run.answer, ran) == ("done", {"n": 7}, [])


class TestLimits:
    @pytest.mark.parametrize("call", ["slow()", "await slow()"])
    def test_waiting_for_a_tool_does_not_count(self, start, call):
        def slow() -> str:
            time.sleep(0.4)
            return "done"

        assert value_of(start([slow], seconds=0.3), call) == "done"

    def test_the_time_limit_is_for_each_action(self, start):
        session = start(seconds=0.3)
        statuses = {session.run("import time\ntime.sleep(0.05)").status for _ in range(7)}
        assert statuses == {"ok"}

    @pytest.mark.parametrize("name", RUNAWAYS)
    def test_a_runaway_is_stopped_and_the_variables_survive(self, start, backend, name):
        runaway = RUNAWAYS[name]
        expected = runaway.expected(backend)
        # Only a case that is to time out races the clock.
        seconds = LIMITS.seconds if "timeout" in expected else PATIENCE
        session = start(seconds=seconds, memory_mb=LIMITS.memory_mb, processes=LIMITS.processes)
        value_of(session, "kept = [1]\ndef first(): return kept[0]")
        result = session.run(f"kept.append(2)\n{runaway.code}")
        assert result.status in expected, result
        assert len(result.stdout) <= LIMITS.output_chars
        # An exception keeps what the action did; a kill undoes it.
        kept = [1, 2] if result.status in ("ok", "error") else [1]
        assert value_of(session, "kept, first()") == (kept, 1)

    def test_an_uncaught_memory_error_is_rolled_back(self, session):
        session.run("kept = 1")
        assert session.run("kept = 2\nraise MemoryError").status == "memory"
        assert value_of(session, "kept") == 1

    @pytest.mark.parametrize("code", ["enter()\nwhile True: pass", "enter(stay=True)"])
    def test_cancelling_rolls_back_and_closing_works(self, start, code):
        entered, release = threading.Event(), threading.Event()

        def enter(stay: bool = False) -> None:
            entered.set()
            release.wait(PATIENCE if stay else 0)

        async def cancel_once_entered():
            running = asyncio.create_task(session.arun(f"kept = 2\n{code}"))
            await asyncio.to_thread(entered.wait, PATIENCE)
            session.cancel()
            return await running

        session = start([enter], seconds=3600)
        session.run("kept = 1")
        assert asyncio.run(cancel_once_entered()).status == "cancelled"
        release.set()
        assert value_of(session, "kept") == 1
        session.close()


class TestIsolation:
    def test_sessions_share_no_variables(self, start):
        one, other = start(), start()
        one.run("import json\nmine = 1")
        assert "NameError" in other.run("eval('mine')").error

    def test_sessions_share_no_random_state(self, start):
        draw = "import random\nrandom.random()"
        assert value_of(start(), draw) != value_of(start(), draw)

    def test_there_is_no_network(self, session):
        with socket.create_server(("127.0.0.1", 0)) as canary:
            code = f"import socket\nsocket.create_connection({canary.getsockname()}, 1)"
            assert session.run(code).status == "error"
            canary.setblocking(False)
            with pytest.raises(BlockingIOError):
                canary.accept()

    def test_host_files_are_out_of_reach(self, session, tmp_path):
        canary = tmp_path / "canary"
        canary.write_text("private")
        assert session.run(f"open({str(canary)!r}).read()").status == "error"
        session.run(f"with open({str(canary)!r}, 'w') as file: file.write('changed')")
        assert canary.read_text() == "private"

    def test_host_secrets_are_out_of_reach(self, start, monkeypatch):
        monkeypatch.setenv("CANARY_KEY", "private")
        assert value_of(start(), "import os\nos.getenv('CANARY_KEY')") is None
