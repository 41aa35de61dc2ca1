import pytest


def test_state_persists_and_the_last_expression_is_the_value(host):
    first = host.run("import math\ndef f(): ...\nx = 'a'\nprint('hi', end='')")
    assert first.variables == {"math": "module", "f": "function", "x": "str"}
    assert (first.value, first.text, first.stdout) == (None, None, "hi")
    second = host.run("x * 2")
    assert (second.value, second.text, second.variables) == ("aa", "'aa'", None)


def test_assigned_variables_are_there_before_the_code_runs(host):
    assert host.value("rows[0]", assign={"rows": [(1, 2)]}) == (1, 2)


def test_the_namespace_is_the_main_module(host):
    host.run("from __future__ import annotations\nimport dataclasses, pickle")
    host.run("@dataclasses.dataclass\nclass P:\n  x: Later")
    assert host.value("__name__, pickle.loads(pickle.dumps(P(1)))") == ("__main__", {"x": 1})


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("{'f': len, 'n': [1]}", {"f": "<built-in function len>", "n": [1]}),
        ("range(10**12)", "range(0, 1000000000000)"),
        ("a = []\na.append(a)\na", "[[...]]"),
        ("a = []\nfor _ in range(150):\n  a = [a]\na", "[" * 151 + "]" * 151),
        ("10**5000 - 10**5000 + 2**70", 2**70),
        (
            "class A:\n  def __repr__(self): raise SystemExit(3)\nA()",
            "<A object; its repr raised SystemExit>",
        ),
    ],
)
def test_what_is_not_data_is_its_repr(host, code, value):
    assert host.value(code) == value


def test_long_text_keeps_its_head_and_tail(host):
    result = host.run("'a' + 'x' * 300_000 + 'z'")
    assert len(result.value) == 300_002
    assert (result.text[:2], result.text[-2:]) == ("'a", "z'")
    assert len(result.text) < 101_000


def test_a_table_is_sent_as_an_expression_and_as_an_answer(host):
    pytest.importorskip("pandas")
    shown = host.value("import pandas\ntable = pandas.DataFrame({'a': [1]})\n[table, 2]")
    assert (shown[0].rows(), shown[1]) == ([{"a": 1}], 2)
    assert host.value("final_answer(table)").rows() == [{"a": 1}]


@pytest.mark.parametrize("use", ["[f()]", "final_answer(f())", "final_answer({'a': f()})"])
def test_a_coroutine_is_never_a_value(host, use):
    result = host.run("async def f(): ...\n" + use)
    assert (result.status, result.final) == ("error", False)
    assert "f(...) was never awaited" in result.error


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("import sys\nsys.exit(0)\n1 / 0", "ok"),
        ("exit()", "ok"),
        ("await echo(1)\nquit()", "ok"),
        ("exit(2)", "error"),
        ("exit('no')", "error"),
        ("raise KeyboardInterrupt", "error"),
        ("await echo(1)\nraise KeyboardInterrupt", "error"),
        ("import asyncio\nawait echo(1)\nraise asyncio.CancelledError", "error"),
        (
            "import asyncio\nawait echo(1)\nasyncio.get_running_loop().stop()\nawait echo(1)",
            "error",
        ),
        ("import asyncio\nasyncio.get_event_loop().close()", "ok"),
        ("input()", "error"),
        ("raise MemoryError", "memory"),
        ("class E(Exception):\n  __notes__ = property(lambda _: 1 / 0)\nraise E", "error"),
        ("import sys\nsys.stdout.close()", "ok"),
        ("import sys\nsys.stdout = None", "ok"),
        ("import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer)", "ok"),
        ("import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.detach())", "ok"),
        ("import sys\nsys.setrecursionlimit(20)", "ok"),
        ("globals().clear()", "ok"),
        ("", "ok"),
    ],
)
def test_the_session_outlives(host, code, status):
    assert host.run(code).status == status
    after = host.run("print(await echo('alive'))")
    assert (after.stdout, after.stderr, after.error) == ("alive\n", "", None)


@pytest.mark.parametrize(
    "code",
    [
        "if True:\n  final_answer(\n    [1])",
        "final_answer(answer=[1])",
        "try:\n  final_answer([1])\nexcept Exception:\n  print('swallowed')",
        "while True:\n  try:\n    final_answer([1])\n  except:\n    print('swallowed')",
        "a = [1]\ntry:\n  final_answer(a)\nfinally:\n  a.append(2)\n  final_answer(a)",
        "import contextlib\nwith contextlib.suppress(BaseException):\n  final_answer([1])",
        "async def f():\n  final_answer([1])\n"
        "await asyncio.gather(f(), asyncio.sleep(99), return_exceptions=True)",
        "async def f():\n  final_answer([1])\nasyncio.run(f())",
        "async def f():\n  final_answer([1])\nawait asyncio.sleep(0)\nasyncio.run(f())",
        "async def f():\n  final_answer([1])\n"
        "async with asyncio.TaskGroup() as g:\n  g.create_task(f())",
        "import threading\nt = threading.Thread(target=final_answer, args=[[1]])\n"
        "t.start()\nt.join()",
    ],
)
def test_final_answer_ends_the_action(host, code):
    result = host.run(f"import asyncio\n{code}\necho('too late')")
    assert (result.status, result.final, result.value) == ("ok", True, [1])
    assert (result.calls, result.stdout, result.stderr) == ([], "", "")
    after = host.run("# final_answer(2)\nimport gc\ngc.collect()\nawait echo(3)")
    assert (after.final, after.value, after.stderr, len(after.calls)) == (False, 3, "", 1)


def test_a_forked_child_ends_with_the_action(host):
    host.run("import os\npid = os.fork()")
    assert host.value("os.waitpid(pid, 0)[1]") == 0


def test_a_child_process_cannot_call_tools(host):
    code = """
import multiprocessing
def f(x):
    return echo(x)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(f, [1])"""
    result = host.run(code)
    assert "ToolError: tools cannot be called from a child process" in result.error
    assert result.calls == []


def test_variables_are_sent_when_they_change_and_after_a_restore(host):
    assert host.run("x = 1").variables == {"x": "int"}
    assert host.run("x = 2").variables is None
    assert host.run("def echo(): ...").variables == {"x": "int", "echo": "function"}
    assert host.run("del x, echo").variables == {}
    assert host.run("").variables is None
    assert host.run("", restore=True).variables == {}
