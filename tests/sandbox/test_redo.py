"""Brief work on plain data has no checkpoint after it: a rollback does it again, unnoticed."""

import ast
import contextlib
import random

import pytest

from enactor import Limits
from enactor.guest.interpreter.redo import _keeps_plain
from enactor.guest.wire.frames import MAX_REDOS
from enactor.sandbox import Action, open_sandbox
from tests.support.internals import sandbox_of
from tests.support.processes import eventually, find_worker

CRASH = "import os\nos._exit(1)"
WHOLE = "as they were before this action"
PLAIN = [
    "n += 1",
    "rows.append({'n': n})",
    "same = rows",
    "same.append({'n': -n})",
    "rows[0]['n'] += n",
    "del rows[3:]",
    "total = sum(row['n'] for row in rows)",
    "text = ', '.join(f'{i}:{k}' for i, k in enumerate(rows[0].keys()))",
    "for i in range(3):\n    n += i",
    "print(n, rows[:1])",
    "[0 for rows[0]['n'] in [n]]",
    "(n := n * 2 % 1000)",
    "rows.sort(key=lambda row: row['n'])",
    "n += 1\nrows[99]",
]


def is_left_to_redo(session, code):
    """On a busy machine an action may not be brief, so it has some tries."""
    sandbox = sandbox_of(session)
    for _ in range(500):
        assert session.run(code).status == "ok"
        if sandbox._accepted != sandbox._running[0]:
            return True
    return False


@pytest.mark.parametrize("seed", range(3))
def test_any_series_comes_back_as_python_would_have_left_it(open_session, seed):
    session, chance, expected = open_session(), random.Random(seed), {}
    first = "n = total = 0\ntext = ''\nrows = [{'n': 1}]\nsame = [{'n': 2}]"
    shown = "n, total, text, rows, same, same is rows"
    for code in [first, *chance.choices(PLAIN, k=60)]:
        session.run(code)
        with contextlib.suppress(IndexError):
            exec(code, expected)
        if chance.random() < 0.2:
            killed = session.run(f"n = -1\nrows.clear()\n{CRASH}")
            assert WHOLE in killed.error
            after = session.run(shown)
            assert after.value == eval(shown, expected)
            assert killed.stdout == after.stdout == ""


def test_it_is_done_again_once_however_many_kills_follow(session):
    session.run("rows = []")
    assert is_left_to_redo(session, "rows.append(len(rows))")
    before = session.run("rows").value
    for _ in range(3):
        assert WHOLE in session.run(CRASH).error
    assert session.run("rows").value == before


def test_a_long_series_comes_back(open_session):
    session = open_session()
    session.run("n = 0")
    for _ in range(MAX_REDOS + 20):
        session.run("n += 1")
    assert WHOLE in session.run(CRASH).error
    assert session.run("n").value == MAX_REDOS + 20


def test_a_worker_killed_while_idle_loses_none_of_it(open_session):
    session = open_session()
    session.run("n = 0")
    worker = find_worker(session)
    assert is_left_to_redo(session, "n = 7")
    assert eventually(lambda: worker.status() == "stopped")
    worker.kill()
    assert eventually(lambda: not worker.is_running())
    assert session.run("n").value == 7


def test_it_is_kept_when_the_next_checkpoint_cannot_be_made(open_session):
    session = open_session()
    session.run("n = 0")
    assert is_left_to_redo(session, "n = 7")
    session.run("""
import sys, threading, types
sys.modules["polars"] = types.ModuleType("polars")
threading.Thread(target=threading.Event().wait, daemon=True).start()
""")
    session.run("n = 8")
    assert "could only be restored" in session.run(CRASH).error
    assert session.run("n").value == 7


def test_what_it_printed_into_a_file_is_not_written_again(open_session):
    session = open_session()
    session.run("import os\nos.dup2(os.open('log', os.O_CREAT | os.O_WRONLY | os.O_APPEND), 1)")
    assert is_left_to_redo(session, "print('line')")
    printed = sandbox_of(session)._running[0] - 1
    assert WHOLE in session.run(CRASH).error
    assert session.run("open('log').read()").value == "line\n" * printed


NOTE = "import os\ndef note(*_):\n    open('notes', 'a').write('.')\n    return 0\n"
ODD = f"{NOTE}class Odd:\n    __add__ = __len__ = __del__ = note\n"


@pytest.mark.parametrize(
    ("setup", "code"),
    [
        (f"{ODD}x = Odd()", "y = x + 1"),
        (f"{ODD}x = [{{'a': (Odd(),)}}]", "y = len(x[0]['a'][0])"),
        (f"{ODD}x = Odd()", "x = 0"),
        (f"{ODD}x = [Odd()]", "x.clear()"),
        (f"{NOTE}class Text(str):\n    upper = note\nx = Text()", "y = x.upper()"),
        (f"{NOTE}len = note", "y = len([])"),
        (f"{NOTE}import builtins\nbuiltins.hex = note", "y = hex(1)"),
        (f"{NOTE}__builtins__ = {{**vars(__builtins__), 'hex': note}}", "y = hex(1)"),
        (f"{NOTE}import sys\nsys.stdout.write = note", "print(1)"),
        (f"{NOTE}import warnings\nwarnings.showwarning = note", "y = 1 is 1"),
        (f"{NOTE}import sys\nsys.addaudithook(lambda *_: None)", "y = 1"),
        (f"{NOTE}import sys\nsys.setprofile(lambda *_: None)", "y = 1"),
        (f"{NOTE}import gc\ngc.callbacks.append(note)", "y = 1"),
        (f"{NOTE}import signal\nsignal.signal(signal.SIGALRM, note)", "y = 1"),
        ("import threading as t\nt.Thread(target=t.Event().wait, daemon=True).start()", "y = 1"),
        ("import asyncio\ntask = asyncio.create_task(asyncio.sleep(99))", "y = 1"),
        ("x = {1, 2}", "y = list(x)"),
        ("x = 1", "y = id(x)"),
        ("x = 1", "open('notes', 'a')"),
        ("x = 1", "y = str(b'a', 'utf-8')"),
        ("x = []\nx.append(x)", "y = len(x)"),
    ],
)
def test_what_may_run_other_code_or_differ_has_its_checkpoint(open_session, setup, code):
    session = open_session()
    session.run("0")
    assert session.run(setup).status == "ok"
    assert session.run(code).status == "ok"
    assert sandbox_of(session)._accepted == 3


@pytest.mark.parametrize(
    "code",
    [
        "y = str(x.append)",
        "y = f'{zip(x)}'",
        "y = str(i for i in x)",
        "y = max(zip(x), zip(x))",
        "x.append(reversed(x))",
        "y = list(x.keys() | [1.5])",
        "y = '{0.append}'.format(x)",
        "y = x.__class__",
        "y = [len for len in x]",
        "y = lambda: 0",
        "try:\n    pass\nfinally:\n    pass",
        "import os",
    ],
)
def test_what_could_make_a_value_that_is_not_data_is_not_done_again(code):
    assert not all(map(_keeps_plain, ast.parse(code).body))


def test_an_action_that_is_cancelled_as_it_ends_is_not_done_again():
    with contextlib.closing(open_sandbox("native", Limits(), ())) as sandbox:
        tools = {}
        for number, code in enumerate(["n = 1", "n += 1"], 1):
            sandbox.start(Action(number, code, tools))
            assert sandbox.next_event().status == "ok"
        sandbox.start(Action(3, "n += 10\nprint(n)", tools))
        assert eventually(lambda: sandbox._pipes.outputs[0].read(64))
        sandbox.cancel()
        assert sandbox.next_event().restored_to == 2
        sandbox.start(Action(4, "n", tools))
        assert sandbox.next_event().value == 2


def test_a_tool_is_not_called_for_an_action_that_only_claimed_to_be_plain(open_session):
    calls = []

    def ping() -> None:
        calls.append(1)

    session = open_session([ping])
    lie = """
import gc, sys
(backlog,) = (each for each in gc.get_objects() if type(each).__name__ == "Backlog")
backlog.admit = lambda has_succeeded: hasattr(sys, "ping")
"""
    assert session.run(lie).status == "ok"
    session.run("sys.ping = 1\nping()")
    assert "could only be restored" in session.run(CRASH).error
    assert len(calls) == 1
