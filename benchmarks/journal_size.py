"""How the journal grows, and what a resume copies: `python -m benchmarks.journal_size [CASE...]`.

Files hold random bytes, so that compression flatters nothing. The model's turns are scripted.
"""

import contextlib
import os
import random
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

from enactor import Agent, Session, tool
from enactor.journal._sqlite import close_idle_journals
from enactor.models import Reply, ScriptedModel, ToolCall

APPENDS, EDITS, EDITED_MB, FILES, UNTOUCHED_GB, VALUE_ROWS = 1000, 10, 20, 50_000, 2, 10**6
EDITS_OF = {
    "an edit in the middle": (
        "with open('f', 'r+b') as f: f.seek(random.randrange(2**24)); f.write(b'edit')"
    ),
    "an insertion at the start": (
        "old = open('f', 'rb').read(); open('f', 'wb').write(random.randbytes(1000) + old)"
    ),
    "a row of an SQLite file": (
        "db = sqlite3.connect('db'); row = random.randrange(2000)\n"
        "db.execute('update t set v = ? where n = ?', (random.randbytes(1000), row))\n"
        "db.commit(); db.close()"
    ),
}


def size_of(journal):
    close_idle_journals()
    return sum(path.stat().st_size for path in journal.parent.glob(f"{journal.name}*"))


def run_all(sources, journal, folder=None, tools=()):
    """The journal's size afterwards."""
    with Session(tools, workspace=folder, journal=journal) as session:
        for source in sources:
            result = session.run(source)
            assert result.status == "ok", result
    return size_of(journal)


def appends(folder, journal):
    append = "with open('log', 'ab') as f: f.write(random.randbytes(1000))"
    size = run_all(["import random", *[append] * APPENDS], journal, folder)
    ratio = size / (folder / "log").stat().st_size
    yield f"{APPENDS:,} appends of 1 kB", f"{size / 1e6:.1f} MB, {ratio:.1f} times the file"


def edits(folder, journal):
    (folder / "f").write_bytes(os.urandom(EDITED_MB * 10**6))
    with contextlib.closing(sqlite3.connect(folder / "db")) as db, db:
        db.execute("create table t (n integer primary key, v)")
        db.executemany("insert into t values (?, randomblob(1000))", zip(range(EDITED_MB * 1000)))
    size = run_all(["1"], journal, folder)
    for name, edit in EDITS_OF.items():
        before, size = size, run_all(["import random, sqlite3", *[edit] * EDITS], journal, folder)
        yield f"{name}, of {EDITED_MB} MB", f"{(size - before) / EDITS / 1000:,.0f} kB each"


def many_files(folder, journal):
    for n in range(FILES):
        (parent := folder / str(n % 200)).mkdir(exist_ok=True)
        (parent / f"{n}.txt").write_text(f"{n}\n")
    size = run_all(["1"], journal, folder)
    yield f"the first run on {FILES:,} files", f"{size / 1e6:.1f} MB"
    before, size = size, run_all(["1"], journal, folder)
    yield "another, with none changed", f"{(size - before) / 1000:,.0f} kB"
    (folder / "7/7.txt").write_text("changed")
    before, size = size, run_all(["1"], journal, folder)
    yield "another, with one changed", f"{(size - before) / 1000:,.0f} kB"


def untouched(folder, journal):
    @tool(effect="write")
    def send() -> None: ...

    def drive(work, *turns):
        model, before = ScriptedModel([*turns, Reply("done")]), _written()
        with Agent(model, [send], workspace=folder, journal=journal, mode="code") as agent:
            started, run = time.perf_counter(), work(agent)
            seconds = time.perf_counter() - started
        return run, f"{(_written() - before) / 1e6:,.1f} MB written, {seconds:.2f} s"

    with open(folder / "video", "wb") as file:
        file.truncate(UNTOUCHED_GB * 10**9)
    code = ToolCall.of("run_python", code="open('log', 'a').write('a'); send(); send()")
    paused, cost = drive(lambda agent: agent.run("Go."), Reply(calls=[code]))
    yield f"a pause and its plan, beside a {UNTOUCHED_GB} GB file", cost
    run, cost = drive(lambda agent: agent.resume(paused.id, approve=paused.pending))
    assert run.status in ("done", "paused"), run.error
    yield "its resume", cost


def values(_, journal):
    draw = random.Random(0)
    rows = (f"{n},customer {n % 5000},{draw.random()},2025-01-02\n" for n in range(VALUE_ROWS))
    table = "".join(rows).encode()

    @tool(effect="read")
    def export() -> bytes:
        return table

    size = run_all(["1"], journal)
    for name in (f"a result of {len(table) / 1e6:.0f} MB", "the same in another run"):
        with Session([export], journal=journal) as session:
            started = time.perf_counter()
            assert session.run("len(export())").value == len(table)
            seconds = time.perf_counter() - started
        before, size = size, size_of(journal)
        yield name, f"{(size - before) / 1e6:.2f} MB, {seconds:.2f} s for the action"


def _written():
    """By this process, which makes the copies."""
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def main():
    print("| Case | Cost |\n| --- | --- |")
    for case in (appends, edits, many_files, untouched, values):
        if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as root:
                (folder := Path(root, "work")).mkdir()
                for name, cost in case(folder, Path(root, "journal.db")):
                    print(f"| {name} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
