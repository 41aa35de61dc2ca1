"""Where one driver and its journal become the limit: `python -m benchmarks.cluster`.

Each session makes calls, one after another, to a tool that does nothing. Cells are journalled calls
a second over all sessions, the median of the rounds. "Journal alone" saves and commits the same
rows with no sandbox and no gate, so no number of nodes can pass it. The cluster is two nodes on
loopback, which share this machine's cores with the driver.
"""

import contextlib
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from enactor import Policy, Session, tool
from enactor.guest.wire.values import encode
from enactor.journal import ActionRecord, CallRecord, RunLog, open_journal
from tests.support.ray_cluster import Cluster

ROUNDS, CALLS = 3, 200  # for each session: with few, an action's start and end would be timed
SESSIONS = (1, 4, 16, 64)
TOOLS = [tool(lambda n: n, name=effect, effect=effect) for effect in ("read", "write")]


def in_session(backend, stack, journal, effect):
    session = Session(TOOLS, backend=backend, journal=journal, policy=Policy(allow=["*"]))
    stack.enter_context(session).run("1")

    def work(calls):
        result = session.run(f"sum({effect}(1) for _ in range({calls}))")
        assert result.value == calls, result

    return work


def in_journal(stack, location, effect):
    journal = open_journal(location)
    stack.callback(journal.release)
    log = RunLog.begin(journal, "session", {})
    stack.callback(log.release)
    log.save(ActionRecord(log.run.id, 1, None, None, "", 0, 0, time.time()))
    log.flush()
    request, is_write = encode([effect, [1], {}]), effect == "write"

    def work(calls):
        for n in range(calls):
            call = CallRecord(log.run.id, 1, n, f"call_{n}", effect, "code", 1, request, 0.0)
            for call.status in ("running", "ok"):
                log.save(call, durable=is_write and call.status == "running")
                if is_write:  # as the gate does: the intent is synced, and the result committed
                    log.flush()
        log.flush()

    return work


def rate(opener, journal, effect, sessions):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(sessions) as pool:
        works = [opener(stack, journal, effect) for _ in range(sessions)]
        samples = []
        for _ in range(ROUNDS):
            started = time.perf_counter()
            list(pool.map(lambda work: work(CALLS), works))
            samples.append(sessions * CALLS / (time.perf_counter() - started))
    return statistics.median(samples)


def main():
    native, ray = partial(in_session, "native"), partial(in_session, "ray")
    print("| Calls | Sessions | Native | Native, :memory: | Ray | Ray, :memory: | Journal alone "
          "| Ray / native | Ray / journal |\n|---|" + "--:|" * 8)  # fmt: skip
    with Cluster(), tempfile.TemporaryDirectory(dir=os.getcwd()) as folder:  # /tmp may be in memory
        file = os.path.join(folder, "journal.db")
        columns = [(each, place) for each in (native, ray) for place in (file, ":memory:")]
        for effect in ("read", "write"):
            for count in SESSIONS:
                rates = [rate(*each, effect, count) for each in (*columns, (in_journal, file))]
                cells = [f"{each:,.0f}" for each in rates]
                cells += [f"{rates[2] / other:.2g}" for other in (rates[0], rates[4])]
                print(f"| {effect} | {count} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
