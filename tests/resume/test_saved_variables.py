"""A follow-up by a new agent gets the variables from their save. Model turns are scripted."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from enactor import Agent, Limits, Session, tool
from enactor.journal import ActionRecord, SaveRecord, reading
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.session import _executor
from enactor.session._restore import Restorer

# It differs in each sandbox, and no tape has it.
CHANCE = "int.from_bytes(open('/dev/urandom', 'rb').read(6))"


@tool(effect="read")
def double(n: int) -> int:
    return 2 * n


@tool(effect="write")
def pay(cents: int) -> int:
    return cents


def agent_for(*codes, **options):
    turns = [Reply(calls=[ToolCall.of("run_python", code=code)]) for code in codes]
    return Agent(ScriptedModel([*turns, "Done."]), [double, pay], mode="code", **options)


def follow_up(first, second, **options):
    with agent_for(first, **options) as agent:
        run = agent.run("One.")
    assert run.steps[0].results[0].status == "ok", run.steps[0].results[0].error
    with agent_for(second, **options) as agent:
        later = agent.run("Two.", after=run)
    return run.steps[0].results[0], later.steps[0].results[0], later.warnings


@pytest.fixture
def replayed(monkeypatch):
    """The numbers of the finished actions that were run again."""
    numbers, replay = [], Restorer.replay

    def watched(self, action, calls):
        numbers.append(action.number)
        replay(self, action, calls)

    monkeypatch.setattr(Restorer, "replay", watched)
    return numbers


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("a = [1]; b = {'k': a}", "a.append(2); b", {"k": [1, 2]}),
        ("rate = 1\ndef f(): return rate", "rate = 5; f()", 5),
        ("n = 0\ndef bump():\n    global n\n    n += 1", "bump(); n", 1),
        (
            "def make():\n    n = 0\n    def up():\n        nonlocal n; n += 1\n"
            "    return up, lambda: n\nup, get = make(); up()",
            "up(); get()",
            2,
        ),
        (
            "from dataclasses import dataclass, field\n@dataclass\nclass P:\n    x: int\n"
            "    ys: list = field(default_factory=list)\n    @property\n    def y(self): return k\n"
            "p = P(1); k = 1",
            "k = 7; [p == P(1), isinstance(p, P), p.y]",
            [True, True, 7],
        ),
        (
            "class A:\n    def f(self): return 1\nclass B(A):\n"
            "    def f(self): return super().f() + 1\nb = B()",
            "b.f()",
            2,
        ),
        ("import enum\nclass C(enum.Enum):\n    R = 1\nc = C.R", "c is C.R", True),
        ("import collections as c\nT = c.namedtuple('T', 'x'); t = T(1)", "t.x", 1),
        ("import collections as c\nd = c.defaultdict(lambda: 3)", "d[0]", 3),
        (
            "twice = double\nimport functools\nsix = functools.partial(double, 3)",
            "twice(six())",
            12,
        ),
        ("import xml.etree.ElementTree", "xml.etree.ElementTree.fromstring('<a/>').tag", "a"),
        ("from random import seed, random\nseed(1); random()", "random()", 0.8474337369372327),
        ("from decimal import *\ngetcontext().prec = 3", "str(Decimal(1) / 3)", "0.333"),
        ("import os\nos.environ['A'] = 'b'", "os.environ['A']", "b"),
        ("from time import time, sleep", "time() > 0", True),
        ("it = iter([1, 2, 3]); next(it)", "list(it)", [2, 3]),
        ("import re\nm = re.search(r'(\\d+)', 'a 12')", "m[1]", "12"),
        ("import csv\nwith open('/dev/null') as f:\n    r = csv.DictReader(f)", "f.closed", True),
        ("import sqlite3\ndb = sqlite3.connect(':memory:'); db.close(); x = 1", "x", 1),
        ("def f():\n    global late\n    late = 4", "f(); late", 4),
        ("s = set(range(0, 800, 8))\nlen(s)", "8 in s", True),
        (
            "class E(Exception):\n    def __init__(self, n): super().__init__(f'no {n}')\ne = E(5)",
            "str(e)",
            "no 5",
        ),
        ("async def f(): return await double(2)", "await f()", 4),
        ("import functools\n@functools.cache\ndef f(n): return n + 1", "f(1)", 2),
    ],
)
def test_they_come_back_without_a_replay(replayed, first, second, expected):
    _, result, warnings = follow_up(first, second)
    assert (result.value, result.error, warnings, replayed) == (expected, None, [], [])


@pytest.mark.slow
def test_arrays_and_frames_come_back_without_a_replay(replayed):
    code = "import numpy as np, pandas as pd\nnp.random.seed(1)\nt = pd.DataFrame({'a': [1, 2]})"
    _, result, _ = follow_up(code, "[int(t.a.sum()), int(np.random.randint(100))]")
    assert (result.value, replayed) == ([3, 37], [])


def test_however_they_were_computed():
    first, second, warnings = follow_up(f"x = {CHANCE}\nx", "x")
    assert (second.value, warnings) == (first.value, [])


def test_a_traceback_quotes_a_saved_function():
    _, result, _ = follow_up("def f():\n    return 1 / 0", "f()")
    assert "return 1 / 0" in result.error


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("g = (n for n in range(3)); next(g)", "list(g)", [1, 2]),
        ("import sqlite3\ndb = sqlite3.connect(':memory:')", "db.total_changes", 0),
        ("open('a.txt', 'w').write('hi')", "open('a.txt').read()", "hi"),
        ("import json\njson.extra = 3", "json.extra", 3),
        ("import csv\ncsv.field_size_limit(99)", "csv.field_size_limit()", 99),
        ("import logging\nlog = logging.getLogger('a')\nlog.setLevel(7)", "log.level", 7),
        ("d = {}; keys = d.keys()", "d[1] = 2; list(keys)", [1]),
        ("s = set(range(0, 800, 8))\nfirst = list(s)", "list(s) == first", True),
        ("import os\nos.umask(0o27)", "os.umask(0)", 0o27),
        (
            "import numpy as np\na = np.zeros(2); parts = np.split(a, 2)",
            "parts[0][:] = 1; a.tolist()",
            [1, 0],
        ),
        ("big = bytes(49 * 2**20)", "len(big)", 49 * 2**20),
    ],
)
def test_what_no_save_holds_comes_back_by_replay(replayed, first, second, expected):
    _, result, warnings = follow_up(first, second)
    assert (result.value, result.error, warnings, replayed) == (expected, None, [], [1])


@pytest.mark.parametrize("shown", ["x", "None"])
def test_if_the_replay_differs_the_saved_ones_stay_and_the_others_are_named(shown):
    code = f"x = {CHANCE}\ny = -x\ng = (n for n in range(3))\n{shown}"
    first, second, [warning] = follow_up(code, "[x, x + y, 'g' in globals()]")
    assert second.value == [first.value or second.value[0], 0, False]
    assert "could not be saved: g." in warning
    assert warning in str(second)


def test_only_the_open_action_is_replayed(replayed):
    with agent_for(f"x = {CHANCE}\nx", "[pay(x) for _ in 'ab']") as agent:
        paused = agent.run("Pay.")
    with agent_for() as agent:
        run = agent.resume(paused, [paused.plan.id])
    x = run.steps[0].results[0].value
    assert (run.steps[1].results[0].value, run.warnings, replayed) == ([x, x], [], [])


def test_an_open_action_that_diverges_leaves_the_saved_variables():
    with agent_for(f"x = {CHANCE}\nx", f"print({CHANCE})\npay(1)") as agent:
        paused = agent.run("Pay.")
    with agent_for("x") as agent:
        first, second, third, _ = agent.resume(paused, paused.pending).steps
    assert "Variables are as they were before this action." in second.results[0].error
    assert third.results[0].value == first.results[0].value


def test_a_follow_up_works_in_the_users_folder(tmp_path, replayed):
    (folder := tmp_path / "work").mkdir()
    first = "with open('a.txt', 'w') as f:\n    f.write('one')\nx = 'two'"
    follow_up(first, "with open('a.txt', 'a') as f:\n    f.write(x)", workspace=folder)
    assert ((folder / "a.txt").read_text(), replayed) == ("onetwo", [])


def test_a_module_of_the_workspace_keeps_its_state(tmp_path):
    (folder := tmp_path / "work").mkdir()
    (folder / "own.py").write_text("seen = []")
    _, result, _ = follow_up("import own\nx = own.seen.append(1)", "own.seen", workspace=folder)
    assert result.value == [1]


@pytest.mark.parametrize("damage", [b"", b"\x00" * 9])
def test_a_save_that_does_not_load_gives_way_to_a_replay(journal_path, damage):
    with agent_for("x = 41") as agent:
        run = agent.run("One.")
    with reading(str(journal_path)) as journal, journal.transaction():
        [save] = journal.find(SaveRecord)
        journal.put(SaveRecord, [(save.run, save.state, save.facts, damage)])
    with agent_for("x + 1") as agent:
        assert agent.run("Two.", after=run).steps[0].results[0].value == 42


def test_the_host_never_unpickles(tmp_path):
    code = f"""\
class Mark:
    def __reduce__(self):
        return open, ({str(tmp_path / "mark")!r}, "w")
mark = Mark()
"""
    _, result, _ = follow_up(code, "type(mark).__name__")
    assert (result.value, (tmp_path / "mark").exists()) == ("Mark", False)


def test_a_save_that_never_ends_loses_nothing():
    code = "class Slow:\n    def __reduce__(self):\n        while True: pass\ns, x = Slow(), 1"
    with agent_for(code, "x", limits=Limits(seconds=0.5)) as agent:
        assert agent.run("Go.").steps[1].results[0].value == 1


def test_the_model_is_asked_while_the_variables_are_being_saved(journal_path, monkeypatch):
    asked, order, stock = threading.Event(), [], _executor.save

    def held_save(*args):
        order.append(asked.wait(60))
        stock(*args)

    def answer(request):
        asked.set()
        return "Done."

    monkeypatch.setattr(_executor, "save", held_save)
    action = Reply(calls=[ToolCall.of("run_python", code="x = 1")])
    with Agent(ScriptedModel([action, answer]), mode="code") as agent:
        assert agent.run("Go.").status == "done"
        with reading(str(journal_path)) as journal:
            assert (order, journal.values(SaveRecord, ["state"])) == ([True], [(1,)])


def test_a_runs_last_save_holds_up_no_other_run(monkeypatch):
    is_awaited, may_end = threading.Event(), threading.Event()
    stock_save, stock_wait = _executor.save, _executor.BackgroundSave.wait

    def held_save(*args):
        may_end.wait()
        stock_save(*args)

    def noted_wait(saving):
        is_awaited.set()
        stock_wait(saving)

    monkeypatch.setattr(_executor, "save", held_save)
    monkeypatch.setattr(_executor.BackgroundSave, "wait", noted_wait)
    action = Reply(calls=[ToolCall.of("run_python", code="x = 1\nfinal_answer(x)")])
    with Agent(ScriptedModel([action, "Two."]), mode="code") as agent, ThreadPoolExecutor() as pool:
        try:
            first = pool.submit(agent.run, "Go.")
            assert is_awaited.wait(60)
            assert pool.submit(agent.run, "Go too.").result(30).answer == "Two."
        finally:
            may_end.set()
        assert first.result(60).answer == 1


def test_a_bare_session_saves_only_before_code_that_may_ask(journal_path):
    with Session([double, pay]) as session, reading(str(journal_path)) as journal:
        session.run("x = 1")
        session.run("x = double(x)")
        assert (journal.total(ActionRecord), journal.total(SaveRecord)) == (2, 0)
        session.run("pay(x)")
        assert journal.values(SaveRecord, ["state"]) == [(2,)]
