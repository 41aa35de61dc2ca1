"""A plain loop's reads run ahead of the code, and nothing that it can see changes."""

import asyncio
import sys
import threading
from traceback import walk_stack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enactor import Agent, Budget, Policy, Session, ToolError, tool
from enactor.agent import load_trace
from enactor.journal import reading
from tests.support.helpers import Helper, code, data_in
from tests.support.processes import eventually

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
        "import pandas\nf = pandas.DataFrame({'k': keys})\n"
        "[get(int(r['k'])) for _, r in f.sort_values('k').iterrows()]",
        "seen = set()\nfor k in keys * 2:\n    if k in seen: continue\n    get(k)\n    seen.add(k)",
        "[get(', '.join(str(t) for t in row['tags'])) for row in rows]",
        "big = [*range(3000)]\nfor k in keys: print(get(k), [n for n in big if n == k])",
        "same = lambda n: n\nfor k in keys: print(same(get(k)))",
        "import os\nfor k in keys: print(os.path.splitext('a.b'), get(k))",
        "from contextlib import suppress\n"
        "for k in range(10, 18):\n    with suppress(ToolError): get(k)",
        "def each():\n    for k in keys: yield get(k)\nlist(each())",
        "[get(*pair) for pair in zip(keys, keys)]",
        "from collections import Counter\n[get(k) for k in Counter(keys)]",
        "from itertools import islice\n[get(k) for k in islice(map(str, keys), 6)]",
        "def logged(f):\n    def g(*a): return f(*a)\n    return g\n"
        "@logged\ndef one(k): return get(k)\n[one(k) for k in keys]",
        "def check(k):\n    if k == 2: raise ValueError\n"
        "for k in keys:\n    try:\n        check(k)\n        get(k)\n    except ValueError: pass",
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
        "import time\ndef nap(): time.sleep(0)\n"
        "def tick(): nap()\nfor k in range(6):\n    get(k)\n    tick()\n    if id(k): break",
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


def test_a_loop_that_pauses_in_each_round_wastes_no_more_than_n():
    store = Store(2)
    model = Helper(Go=[code("for k in range(6):\n    get(k)\n    bump()\nfinal_answer(1)")])
    with Agent(model, store.tools) as agent:
        run = agent.run("Go")
        while run.pending:
            run = agent.resume(run, approve=run.pending)
        assert run.answer == 1
        assert len(unused(run)) <= 2


@pytest.mark.parametrize("write", ["bump()", "if got: bump()"])
def test_a_write_between_inner_loops_leaves_the_next_to_run_ahead(write):
    barrier = threading.Barrier(N, timeout=20)

    @tool(effect="read", concurrency=N)
    def get(key: int) -> int:
        barrier.wait()
        return key

    source = f"for n in range(3):\n    got = [get(n * 10 + k) for k in range({N})]\n    {write}"
    with Session([get, Store().tools[1]], policy=Policy(allow=["*"])) as session:
        assert session.run(f"{source}\ngot").value == [20, 21, 22, 23]
        assert not unused(session)


def test_what_became_private_after_an_early_read_is_hidden_in_it():
    all_read = threading.Barrier(4, timeout=20)

    @tool(effect="read", sensitive=["email"])
    def customer(n: int) -> dict:
        return {"email": f"user{n}@example.com"}

    @tool(effect="read", concurrency=N)
    def note(n: int) -> str:
        all_read.wait()
        if n == 3:
            raise ToolError(f"No note from user{n}@example.com")
        return f"From user{n}@example.com"

    source = """for n in range(4):
    customer(n)
    try: print(note(n))
    except ToolError as error: print(error)"""
    with Session([customer, note]) as session:
        shown = session.run(source).stdout
    assert shown.count("<private:") == 4
    assert "example.com" not in shown


@pytest.mark.parametrize(
    "statement",
    [
        "Spy.get(k)",
        "Spy[k]",
        "str([spy])",
        "f'{[spy]}'",
        "k in [spy]",
        "sorted([k], key=Spy)",
        "sorted(zip([spy, other], 'ab'))",
        "pair.to_dict()",
        "pair.size",
        "get(k, Table(a=1))",
        "paths[k].replace(f'{paths[k]}.done')",
        "zero / zero",
    ],
)
def test_predicting_does_nothing_that_the_code_could_notice(statement):
    source = f"""import pathlib, tempfile, typing
{"import numpy; zero = numpy.zeros(1)" * ("zero" in statement)}
log = []
class Spy:
    def __init__(self, *_): log.append('init')
    def __repr__(self): return log.append('repr') or ''
    def __eq__(self, _): return log.append('eq')
    def __lt__(self, _): return log.append('lt')
    def __class_getitem__(cls, _): log.append('item')
    @classmethod
    def get(cls, _): log.append('get')
class Pair(typing.NamedTuple):
    a: int
    def to_dict(self): log.append('to_dict')
    size = property(lambda _: log.append('size'))
class Table(dict):
    def __iter__(self): return log.append('iter') or super().__iter__()
    def keys(self): return log.append('keys') or super().keys()
spy, other, pair, folder = Spy(), Spy(), Pair(1), pathlib.Path(tempfile.mkdtemp())
paths = [folder / str(n) for n in range(6)]
for path in paths: path.touch()
for k in range(6):
    get(k)
    {statement}
log"""
    seen = []
    for store in (Store(None), Store()):
        with store.open() as session:
            result = session.run(source)
        seen.append((result.error, result.value, result.stderr))
    assert seen[0] == seen[1]
    assert not seen[0][0]


def test_a_cancel_does_not_wait_for_unused_replies():
    async def main():
        is_held = asyncio.Event()

        async def answer(request):
            if data_in(request) != ["0"]:
                is_held.set()
                await asyncio.Event().wait()
            await is_held.wait()
            return "yes"

        with Session(helper_model=Helper(answer)) as session:
            source = "for n in range(9):\n    if ask_model('Is it?', n): break"
            task = asyncio.create_task(session.arun(source))
            await asyncio.to_thread(eventually, is_waiting)
            task.cancel()
            await asyncio.wait([task], timeout=20)
            assert task.done()
            assert (await asyncio.wait_for(session.arun("1"), 20)).value == 1

    def is_waiting():
        stacks = sys._current_frames().values()
        return any(f.f_code.co_name == "finish" for top in stacks for f, _ in walk_stack(top))

    asyncio.run(main())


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


def test_ask_model_runs_ahead_while_the_budget_is_ample():
    full = asyncio.Event()

    async def answer(request):
        if helper.at_once == 8:
            full.set()
        if data_in(request) != ["0"]:
            await asyncio.wait_for(full.wait(), 20)
        return "fine"

    helper = Helper(answer)
    with Session(helper_model=helper, budget=Budget(tokens=40 * 12)) as session:
        result = session.run("ask_model('?', 0)\nfor n in range(1, 99): ask_model('?', n)")
    assert [call.status for call in result.calls] == ["ok"] * 40 + ["denied"]
    assert len(helper.asked) == 40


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
