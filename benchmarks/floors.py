"""Where the time of a call and of an action goes: `python -m benchmarks.floors`.

Each part is measured alone, so with warm caches. The rest is framing, the guest, and cold caches.
"""

import os
import socket
import sqlite3
import statistics
import tempfile
import time

import enactor
from benchmarks import executors
from benchmarks.latency import print_table
from benchmarks.measures import Measures, median

ROUNDS = 9
BATCH = 900  # fewer rows than make the journal flush by itself


class Echo:
    """Two Python processes that only pass a byte to and fro: what any process boundary costs."""

    def __init__(self):
        self.ours, theirs = socket.socketpair()
        self.child = os.fork()
        if self.child == 0:
            self.ours.close()
            while data := theirs.recv(1):
                theirs.send(data)
            os._exit(0)
        theirs.close()

    def round_trip(self):
        started = time.perf_counter()
        self.ours.send(b".")
        self.ours.recv(1)
        return time.perf_counter() - started

    def close(self):
        self.ours.close()
        os.waitpid(self.child, 0)


def gate_alone(session):
    """The real gate and journal, fed by a loop in place of a sandbox."""
    from enactor._threads import CallerContext
    from enactor.gate import Gate, Ledger, Request
    from tests.support.internals import executor_of, toolbox_of

    executor = executor_of(session)
    authority = toolbox_of(session).authority
    gate = Gate(authority, Ledger(executor.account, time.time_ns()), CallerContext())
    started = time.perf_counter()
    for number in range(BATCH):
        gate.submit(Request("code", "add", [number, 1], {}), lambda record: None)()
    gated = time.perf_counter()
    executor.account.log.flush()
    return (gated - started) / BATCH, (time.perf_counter() - gated) / BATCH


def main():
    echo = Echo()
    ours, monty, plain = Measures("Enactor"), Measures("Monty"), Measures("exec")
    session = enactor.Session([enactor.tool(executors.add, effect="read")])
    parts = {
        "Read call: Monty, whole": monty.tool_call,
        "Read call: Enactor, whole": ours.tool_call,
        "of which a bare round trip between two processes": lambda: median(echo.round_trip, 501),
        "of which validating, authorizing, timing and recording": lambda: gate_alone(session)[0],
        f"of which SQLite {sqlite3.sqlite_version}'s insert": lambda: gate_alone(session)[1],
        "Action, 20 ms apart: Monty, whole": monty.action,
        "Action, 20 ms apart: Enactor, whole": ours.action,
        "of which a bare round trip, after the pause": lambda: median(echo.round_trip, 15, 0.02),
        "of which CPython compiling and running it, after the pause": plain.action,
    }
    samples = {label: [] for label in parts}
    for _ in range(ROUNDS):
        for label, sample in parts.items():
            time.sleep(0.05)
            samples[label].append(sample())
    rows = [[label, f"{statistics.median(each) * 1e6:,.0f}"] for label, each in samples.items()]
    print_table(["", "µs"], rows)
    for opened in (session, ours.live, monty.live, echo):
        opened.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ENACTOR_JOURNAL"] = f"{folder}/journal.db"
        main()
