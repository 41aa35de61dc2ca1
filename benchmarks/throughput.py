"""Calls a second: `python -m benchmarks.throughput [--rounds N] [sessions] [loop]`.

`sessions` compares one session with many in one process. Each makes calls, one after another, to a
read that does nothing. `loop` compares a plain loop over slow reads with and without `concurrency`.
Sessions are warm, and have their default confinement, rollback and a journal on disk. The sides
take turns, every result is checked, and cells are medians over the rounds.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.latency import print_table
from enactor import Session, tool

SESSIONS, SESSIONS_TARGET = (1, 4, 16, 64), 0.7
# In one action of each session. Its start and end cost as much as some tens of calls, so there are
# enough that calls are what is timed.
CALLS = 500
READS, READ_SECONDS, CONCURRENCY, LOOP_TARGET = 100, 0.05, 20, 8


def echo(n: int) -> int:
    return n


def fetch(n: int) -> int:
    time.sleep(READ_SECONDS)
    return n


def warm_session(stack, read):
    session = stack.enter_context(Session([read]))
    session.run("1")
    return session


def sum_in_loop(session, name, count):
    result = session.run(f"total = 0\nfor n in range({count}):\n    total += {name}(n)\ntotal")
    assert result.value == sum(range(count)), result.error
    assert [call.status for call in result.calls] == ["ok"] * count


def timed(work, *arguments):
    """Seconds on the clock, and of this process's processor."""
    time.sleep(0.05)  # for the last one's background work to end
    started, used = time.perf_counter(), time.process_time()
    work(*arguments)
    return time.perf_counter() - started, time.process_time() - used


def medians(samples):
    return map(statistics.median, zip(*samples, strict=True))


def sessions(rounds):
    read, samples = tool(echo, effect="read"), {count: [] for count in SESSIONS}
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(max(SESSIONS)) as pool:
        opened = [warm_session(stack, read) for _ in range(max(SESSIONS))]

        def work(count, calls=CALLS):
            list(pool.map(lambda session: sum_in_loop(session, "echo", calls), opened[:count]))

        work(len(opened), 10)  # starts the threads
        for _ in range(rounds):
            for count, taken in samples.items():
                taken.append([each / (count * CALLS) for each in timed(work, count)])
    figures = {count: [*medians(taken)] for count, taken in samples.items()}
    print_table(
        ["Sessions", "Calls a second", "Ratio to one", "Host's processor, µs a call"],
        [
            [str(count), f"{1 / each:,.0f}", f"{figures[1][0] / each:.2f}", f"{used * 1e6:.0f}"]
            for count, (each, used) in figures.items()
        ],
    )
    print(f"The target for {max(SESSIONS)} is a ratio of {SESSIONS_TARGET}.\n")


def loop(rounds):
    reads = {
        "Serial": tool(fetch, effect="read"),
        f"`concurrency={CONCURRENCY}`": tool(fetch, effect="read", concurrency=CONCURRENCY),
    }
    samples = {name: [] for name in reads}
    with contextlib.ExitStack() as stack:
        opened = {name: warm_session(stack, read) for name, read in reads.items()}
        for _ in range(rounds):
            for name, session in opened.items():
                samples[name].append(timed(sum_in_loop, session, "fetch", READS)[0])
    figures = {name: statistics.median(taken) for name, taken in samples.items()}
    print_table(
        [f"{READS} reads of {READ_SECONDS * 1000:.0f} ms in a plain loop", "ms", "Times faster"],
        [
            [name, f"{seconds * 1000:,.0f}", f"{figures['Serial'] / seconds:.1f}"]
            for name, seconds in figures.items()
        ],
    )
    print(f"The target is {LOOP_TARGET} times faster.\n")


if __name__ == "__main__":
    measures = {"sessions": sessions, "loop": loop}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=", ".join(measures))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as folder:  # /tmp may be in memory
        os.environ["ENACTOR_JOURNAL"] = os.path.join(folder, "journal.db")
        for name in options.measures or measures:
            measures[name](options.rounds)
    print(f"The load average was {os.getloadavg()[0]:.1f}.")
