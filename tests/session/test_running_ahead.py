"""A plain loop's reads run ahead of the code, and nothing that it can see changes."""

import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enactor import Agent, Budget, Policy, Session, ToolError, tool
from enactor.agent import load_trace
from enactor.journal import reading
from tests.support.helpers import Helper, code, data_in

N = 4


class Store:
    def __init__(self, concurrency=N, *, together=False):
        """With `together`, no call ends until `concurrency` of them have run at once."""
        self.asked, self.values, self.offset = [], {}, 0
        full = threading.Event()

        @tool(effect="read", concurrency=concurrency)
        def get(key: int | str, extra: object = None) -> dict:
            self.asked.append(key)
            if len(self.asked) >= (concurrency or 0):
                full.set()
            assert not together or full.wait(20)
            if key == 13:
                raise ToolError("No such key.")
            return {"key": key, "value": self.values.get(key, self.offset), "next": str(key) + "!"}

        @tool(effect="write")
        def bump() -> None:
            self.offset += 1

        self.tools = [get, bump]

    def open(self, **options):
        return Session(self.tools, **{"policy": Policy(allow=["*"])} | options)


def unused(session):
    with reading(None) as journal:
        steps = load_trace(journal, session.id).steps
    return [call for step in steps for action in step.results for call in action.unused]


SETUP = """\
import asyncio, json
from dataclasses import dataclass
from collections import namedtuple
keys = list(range(8))
rows = [{'id': n, 'tags': [n, n + 100]} for n in keys]
def twice(n, by=2):
    return get(n * by)['key']
@dataclass
class Row:
    id: int
"""


@pytest.mark.parametrize(
    "source",
    [
        "[get(k) for k in keys]",
        "{k: get(key=k) for k in range(8)}",
        "sum(get(k)['value'] for k in keys)",
        "out = []\nfor k in keys: out.append(get(k))\nout",
        "for i, row in enumerate(rows): row['got'] = get(f\"{row['id']:03}-{i}\")\nrows",
        "for i in range(len(rows)): rows[i]['got'] = get(rows[i]['id'])\nrows",
        "for a, b in zip(keys, keys[1:]):\n    key = a + b * 10\n    if key > 10: print(get(key))",
        "[get(t) for row in rows for t in row['tags'] if t % 7]",
        "for k, v in {str(n): n for n in keys}.items(): print(get(k.upper(), {'v': [v]}))",
        "for k in range(10, 18):\n    try: print(get(k))\n    except ToolError as e: print(e)",
        "n = 0\nfor _ in keys:\n    n += 2\n    print(get(n))",
        "seen = {}\nfor k in keys * 2:\n    if k not in seen: seen[k] = get(k)\nseen",
        "[twice(k) for k in keys]",
        "def all_of(keys):\n    return [get(k) for k in keys]\nall_of(range(9))",
        "[get(row.id) for row in [Row(n) for n in keys]]",
        "for k in keys: print(await get(k))",
        "async def main():\n    for k in keys: print(get(k))\nasyncio.run(main())",
        "for k in keys:\n    if k == 2: continue\n    print(get(json.dumps({'k': k})))",
        "import pandas\nf = pandas.DataFrame({'k': keys})\n[get(r.k) for r in f.itertuples()]",
        "import pandas\nf = pandas.DataFrame({'k': keys})\n[get(int(k)) for k in f['k']]",
    ],
)
def test_these_run_ahead_and_give_what_the_serial_loop_gives(source):
    results = []
    for store in (serial := Store(None), early := Store(together=True)):
        with store.open() as session:
            session.run(SETUP)
            result = session.run(source)
            assert not unused(session)
        calls = [(call.arguments, call.status, call.line) for call in result.calls]
        results.append((result.status, result.value, result.stdout, calls))
    assert results[0] == results[1]
    assert results[0][0] == "ok"
    assert sorted(map(str, early.asked)) == sorted(map(str, serial.asked))


@pytest.mark.parametrize(
    "source",
    [
        "key = 'a'\nfor _ in range(6): key = get(key)['next']",
        "for _ in range(6): get(1)",
        "import time\nfor k in range(6):\n    get(k)\n    time.sleep(0)",
        "import time\ndef slowly(k):\n    time.sleep(0)\n    get(k)\nfor k in range(6): slowly(k)",
        "for k in range(6):\n    if id(k) and k == 3: continue\n    get(k)",
        "keys = (k for k in range(6))\nfor k in enumerate(keys): get(k[1])",
        "it = iter(range(9))\nfor k in range(6): get(next(it))",
        "import collections as c\nd = c.defaultdict(int)\nfor k in range(6): get(d[k] + len(d))",
    ],
)
def test_these_cannot_and_make_the_very_same_calls(source):
    for store in (serial := Store(None), early := Store()):
        with store.open() as session:
            assert session.run(source).status == "ok"
    assert early.asked == serial.asked


@pytest.mark.parametrize(
    "source",
    ["for k in range(50):\n    if get(k)['key'] == 5: break", "[get(k) for k in range(8, 50)]"],
)
def test_at_most_n_go_unused_and_they_spend_no_calls(source):
    store = Store()
    with store.open(budget=Budget(calls={"get": 20})) as session:
        assert len(session.run(source).calls) == 6
        wasted = unused(session)
        assert {call.arguments["key"] for call in wasted} >= {*store.asked} - {*range(14)}
        assert len(wasted) <= N
        assert session.run("[get(k) for k in range(100, 114)]").status == "ok"


def test_no_call_runs_ahead_of_the_budget_or_the_policy():
    store = Store()
    policy = Policy(rules=[lambda call: {2: "deny", 3: "ask"}.get(call.arguments["key"])])
    source = "for k in range(20):\n    try: get(k)\n    except ToolError: pass"
    with store.open(policy=policy, budget=Budget(calls={"get": 6}), approver=lambda _: False) as s:
        statuses = [call.status for call in s.run(source).calls]
    assert statuses == ["ok", "ok", "denied", "denied", *["ok"] * 4, *["denied"] * 12]
    assert {*store.asked} <= {0, 1, 4, 5, 6, 7, 8}  # 8 may start while 3 seems to spend a call


def test_a_write_discards_what_was_read_and_ends_it():
    store = Store()
    with store.open() as session:
        source = "out = []\nfor k in range(12):\n    out.append(get(k)['value'])\n    bump()\nout"
        assert session.run(source).value == [*range(12)]
        assert len(store.asked) <= 12 + N
        assert len(unused(session)) <= N


def test_so_does_a_file_that_the_code_writes(tmp_path):
    (folder := tmp_path / "work").mkdir()
    peek = tool(lambda n: (folder / "f").read_text(), name="peek", effect="read", concurrency=N)
    source = (
        "import pathlib\n[pathlib.Path('f').write_text('x' * n) and peek(n) for n in range(1, 7)]"
    )
    loop = """out = []
for n in range(1, 7):
    open('f', 'w').write('x' * n)
    out.append(peek(n))
out"""
    with Session([peek], workspace=folder) as session:
        for each in (source, loop):
            assert session.run(each).value == ["x" * n for n in range(1, 7)]


def test_a_later_loop_gets_nothing_that_an_earlier_one_read():
    store = Store()
    tools = [
        *store.tools,
        tool(lambda: store.values.update({1: "new"}), name="wait", effect="read"),
    ]
    source = """def first(n):
    for k in range(9):
        got = get(k)
        if got['key'] == n: return got['value']
first(0), wait(), first(1)"""
    with Session(tools) as session:
        assert session.run(source).value == (0, None, "new")


def test_a_pause_discards_and_another_process_replays_only_what_was_used():
    store = Store()
    source = """out = []
for k in range(9):
    out.append(get(k)['value'])
    if k == 3: bump()
final_answer(out)"""
    model = Helper(Go=[code(source)])
    with Agent(model, store.tools) as agent:
        run = agent.run("Go")
    with Agent(model, store.tools) as agent:
        run = agent.resume(run, approve=run.pending)
    assert (run.answer, run.warnings) == ([0] * 4 + [1] * 5, [])


def test_ask_model_runs_ahead_and_unused_replies_count():
    full = asyncio.Event()

    async def answer(request):
        if helper.at_once == 8:
            full.set()
        await full.wait()
        return "true" if data_in(request) == ["20"] else "false"

    helper = Helper(answer)
    source = """from typing import Literal
for n in range(100):
    if ask_model(f'Is it {n}?', n, returns=Literal[True, False]): break
n"""
    with Session(helper_model=helper) as session:
        assert session.run(source).value == 20
        assert session.usage.requests == len(helper.asked) == 21 + len(unused(session)) <= 29


def test_the_same_question_gets_a_reply_each_time():
    numbers = iter(range(99))
    with Session(helper_model=Helper(lambda _: str(next(numbers)))) as session:
        value = session.run("[ask_model('Pick.', returns=int) for _ in range(20)]").value
    assert sorted(value) == [*range(20)]


STATEMENTS = st.sampled_from(
    [
        "out.append(get(k))",
        "out.append(get(k + n))",
        "r = get(k * 2)",
        "out.append(get(r['next']))",
        "n += 1",
        "n += r['value']",
        "bump()",
        "if k % 3 == 0: continue",
        "if r['key'] == 8: break",
        "if r['value'] % 2: bump()",
        "keys[k % 5] = k",
        "for j in keys[:2]: out.append(get(j + k))",
        "out.append(twice(k))",
    ]
)


@settings(max_examples=40)
@given(st.lists(STATEMENTS, min_size=1, max_size=5))
def test_any_loop_gives_what_it_gives_serially(statements):
    body = "".join(f"    {line}\n" for line in statements)
    source = f"{SETUP}out, n, r = [], 0, get(0)\nfor k in keys:\n{body}out, n, r, keys"
    seen = []
    for store in (Store(None), Store()):
        with store.open(journal=":memory:") as session:
            result = session.run(source)
        seen.append((result.value, result.error, [(c.tool, c.arguments) for c in result.calls]))
    assert seen[0] == seen[1]
