"""How costs grow at ten times the usual size: `python -m benchmarks.scaling [WORD ...]`.

Linear growth is a ratio of 10, and no growth is 1. Time is the lesser of two rounds: by the clock,
which includes the sandbox, and of the host's processor. Memory is the peak of the host's Python
heap, in a round of its own. The model's turns are scripted, and take no time. Words pick the rows.
"""

import contextlib
import gc
import io
import sqlite3
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

from enactor import Agent, Session, Tool, tool
from enactor.cli._main import dispatch
from enactor.models import Reply, ToolCall

ROUNDS = 2
ROWS_OF_A_RUN = 25  # about: its own, and those of its messages, actions and calls


@tool(effect="read")
def add(a: int, b: int) -> int:
    return a + b


@tool(effect="read")
def rows(count: int) -> list[dict]:
    return [{"id": i, "text": f"{i:080}"} for i in range(count)]  # 100 bytes each, as JSON


@tool(effect="read")
def page(number: int) -> str:
    return f"page {number} " * 100


@tool(effect="write")
def publish(total: int) -> int:
    return total


class Script:
    """Unlike `ScriptedModel`, it keeps no request, which would count as memory."""

    def __init__(self, *calls):
        self.calls = enumerate(calls)

    async def respond(self, request, on_text=None):
        for number, call in self.calls:
            return Reply(calls=[ToolCall(f"call{number}", call.name, call.arguments)])
        return Reply("Done.")


def python(code):
    return ToolCall.of("run_python", code=code)


def run_agent(journal, calls, tools=(add, rows, page), **options):
    with Agent(Script(*calls), tools, journal=journal, max_steps=10**6, **options) as agent:
        run = agent.run("Work.")
    assert run.status == "done", run.error


def run_code(journal, code, expected):
    with Session([add, rows], journal=journal) as session:
        result = session.run(code)
    assert result.value == expected, result


# Each case prepares a journal, and returns the work to be measured.


def tools(journal, count):
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}

    def work():
        catalogue = [
            Tool.from_schema(f"get_{i}", f"Get a record of kind {i}.", schema, str, effect="read")
            for i in range(count)
        ]
        run_agent(journal, [python("search_tools('kind 7')\nget_7(id=1)")], catalogue, mode="code")

    return work


def calls(journal, count):
    return partial(run_code, journal, f"sum(add(i, 1) - i for i in range({count}))", count)


def result_to_code(journal, size):
    return partial(run_code, journal, f"len(rows({size // 100}))", size // 100)


def typed_result(journal, size):
    return partial(run_agent, journal, [ToolCall.of("rows", count=size // 100)], mode="hybrid")


def code_steps(journal, count, **options):
    turns = [python(f"print(page({i}))") for i in range(count)]
    return partial(run_agent, journal, turns, **options)


def typed_steps(journal, count):
    turns = [ToolCall.of("page", number=i) for i in range(count)]
    return partial(run_agent, journal, turns, mode="direct")


def new_run(journal, count):
    fill(journal, count)
    return partial(run_agent, journal, [python("add(1, 2)")])


def list_runs(journal, count):
    fill(journal, count)

    def work():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert dispatch(["runs", "--journal", str(journal)]) == 0

    return work


def resume(journal, count):
    fill(journal, count)
    agent = partial(Agent, tools=[add, publish], journal=journal)
    paused = []
    for _ in range(ROUNDS + 1):
        with agent(Script(python("final_answer(publish(add(1, 2)))"))) as first:
            paused.append(first.run("Work."))

    def work():
        run = paused.pop()
        with agent(Script()) as second:
            assert second.resume(run, run.pending).answer == 3

    return work


def fill(journal, count):
    """Make one real run, and copy it under other ids until there are about `count` rows."""
    run_agent(journal, [python("[add(i, 1) for i in range(5)]")] * 3)
    copies = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
    with contextlib.closing(sqlite3.connect(journal)) as db, db:
        for table in ("runs", "messages", "actions", "calls"):
            run, *rest = (f'"{column[1]}"' for column in db.execute(f"PRAGMA table_info({table})"))
            select = f"SELECT printf('%s%07d', {run}, i), {', '.join(rest)} FROM n, {table}"
            db.execute(f"{copies} INSERT INTO {table} {select}", [count // ROWS_OF_A_RUN])
        db.execute("UPDATE runs SET started = started - rowid")  # or a list would sort every tie


CASES = [
    ("Tools: defined, searched, one called", tools, 200),
    ("Calls in one action", calls, 1_000),
    ("Result bytes, to code", result_to_code, 10**6),
    ("Result bytes, of a typed call", typed_result, 10**6),
    ("Steps of code", partial(code_steps, mode="code"), 50),
    ("Steps of code, routed", partial(code_steps, mode="auto"), 50),
    ("Steps of code, with a window", partial(code_steps, context_tokens=200_000), 50),
    ("Steps of typed calls", typed_steps, 50),
    ("Journal rows: a new run", new_run, 50_000),
    ("Journal rows: `enactor runs`", list_runs, 50_000),
    ("Journal rows: a resume", resume, 50_000),
]


def measure(case, size):
    """Seconds by the clock, seconds of the processor, and bytes."""
    with tempfile.TemporaryDirectory() as folder:
        work = case(Path(folder, "journal.db"), size)
        clock, processor = zip(*(timed(work) for _ in range(ROUNDS)), strict=True)
        tracemalloc.start()
        work()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return min(clock), min(processor), peak


def timed(work):
    gc.collect()
    clock, processor = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - processor


def main(words):
    print("| What grows | Usual size | Clock, ms | Processor, ms | Memory, MB |")
    print("|---|---|---|---|---|")
    for name, case, size in CASES:
        if not words or any(word.lower() in name.lower() for word in words):
            pairs = zip(
                measure(case, size), measure(case, 10 * size), (1e3, 1e3, 1e-6), strict=True
            )
            cells = [f"{a * unit:,.1f} → {b * unit:,.1f} ({b / a:.1f}x)" for a, b, unit in pairs]
            print(f"| {name} | {size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
