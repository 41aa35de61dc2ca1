"""Programs that draw on what no tape holds, paused at random and resumed in a new process."""

import contextlib
import random
import sqlite3
from pathlib import Path

import pytest

from tests.resume.kit import python

PRELUDE = """import concurrent.futures as cf, multiprocessing, os, random, sqlite3, sys, time, uuid
class Thing:
    def __init__(self, n): self.n = n
def race():
    order = []
    def job(n):
        sum(range(int(open('/dev/urandom', 'rb').read(1)[0]) * 200)); order.append(n)
    with cf.ThreadPoolExecutor(4) as pool: list(pool.map(job, range(8)))
    return order
def in_child():
    with multiprocessing.Pool(1) as pool: return pool.apply(os.urandom, [4]).hex()
db = sqlite3.connect('shop.db')
db.execute('pragma journal_mode = {mode}')
db.execute('create table t (k)'); db.execute('create index i on t (k)'); db.commit()
"""
TAPED = ["random.random()", "time.time()", "uuid.uuid4()", "list(set('abcdef'))"]
NATIVE = [
    "db.execute('select random()').fetchone()",
    "run_shell('seq 30 | shuf')['stdout'].split()",
    "run_shell('date +%N')['stdout'].strip()",
    "in_child()",
    "race()",
    "[thing.n for thing in {Thing(n) for n in range(30)}]",
]
SHOWINGS = [
    "print({0})",
    "{0}",
    "print({0}, file=sys.stderr)",
    "open('{0}.txt', 'w').write({0})",
    "db.executemany('insert into t values (?)', [({0},)] * 300); db.commit()",
]
REPORT = (
    "{name: value for name, value in globals().items() if name[0] == 'v' and name[1:].isdigit()}"
)


def program(chance):
    sources = TAPED if chance.random() < 0.3 else TAPED + NATIVE
    actions = [PRELUDE.format(mode=chance.choice(["delete", "wal"]))]
    for number in range(chance.randint(2, 4)):
        name = f"v{number}"
        steps = [f"{name} = str({chance.choice(sources)})", chance.choice(SHOWINGS).format(name)]
        if chance.random() < 0.4:
            steps.insert(chance.randint(0, 2), f"pay({number})")
        actions.append("\n".join(steps))
    return [*actions, "pay(9)", REPORT], sources is TAPED


def kept_rows():
    """Read from a copy, since even to open a database changes its log."""
    Path("peek").mkdir(exist_ok=True)
    for name in ("shop.db", "shop.db-wal"):
        source = Path("work", name)
        Path("peek", name).write_bytes(source.read_bytes() if source.exists() else b"")
    with contextlib.closing(sqlite3.connect("peek/shop.db")) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return [k for (k,) in db.execute("select k from t order by rowid")]


def kept_files():
    return {path.stem: path.read_text() for path in Path("work").glob("*.txt")}


@pytest.mark.parametrize(
    "seed", [0, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in [1, *range(3, 45)])]
)
def test_no_shown_value_changes_in_silence(enactor, resume, serve, seed):
    actions, is_repeatable = program(random.Random(seed))
    fake = serve(*map(python, actions), "Done.")
    Path("work").mkdir()
    run = enactor("run", "Go.", "--mode", "code", "--workspace", "work", *fake.flags)
    while run.status == 3:
        rows, files = kept_rows(), kept_files()
        run = resume(run, "--approve", "all")
        assert (kept_rows()[: len(rows)], kept_files().items() >= files.items()) == (rows, True)
    results = [result for step in run.json["steps"] for result in step["results"]]
    assert (run.json["status"], len(results)) == ("done", len(actions)), run.json["error"]
    for name, value in results[-1]["value"].items():
        own = results[1 + int(name[1:])]
        printed = (own["stdout"] + own["stderr"]).strip()
        returned = own["value"] if own["code"].endswith(name) else None
        assert (printed or kept_files().get(name) or returned) in (value, None)
        if "insert" in own["code"] and own["status"] == "ok":
            assert value in kept_rows()
    # Only an action that was open at a pause, and then diverged, loses what it had set.
    stopped = [each for each in results if "diverged" in (each["error"] or "")]
    assert all("pay(" in each["code"] for each in stopped)
    finished = [n for n, each in enumerate(results[1:-2]) if each["status"] == "ok"]
    assert {f"v{number}" for number in finished} <= results[-1]["value"].keys()
    is_told = b"Replay diverged" in fake.requests[-1].raw
    assert is_told == any("Replay diverged" in warning for warning in run.json["warnings"])
    assert is_told or len(finished) == len(actions) - 3
    assert not (is_repeatable and is_told)
