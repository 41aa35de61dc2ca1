"""Journalled calls a second with 1, 2 and 4 worker processes, on PostgreSQL and on SQLite.

Each worker has a session whose code calls a tool that does nothing. Both databases sync to the
same disk. CPU is in milliseconds a call: of the workers with their sandboxes, and of the server.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import psutil

from enactor import Policy, Session, tool
from tests.support.postgres import Server

SECONDS = 1.5
BATCHES = {"read": 500, "write": 25}


def cpu_seconds():
    own = psutil.Process()
    total = 0.0
    for process in (own, *own.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def work():
    tools = [tool(lambda: 1, name=effect, effect=effect) for effect in BATCHES]
    with Session(tools, policy=Policy(allow=["write"])) as session:
        session.run("read(); write()")
        print("ready", flush=True)
        for effect in map(str.strip, sys.stdin):
            calls, cpu, started = 0, cpu_seconds(), time.perf_counter()
            while time.perf_counter() - started < SECONDS:
                result = session.run(f"for _ in range({BATCHES[effect]}): {effect}()")
                assert result.status == "ok", result.error
                calls += BATCHES[effect]
            print(calls, time.perf_counter() - started, cpu_seconds() - cpu, flush=True)


def measure(name, journal, server_cpu):
    with contextlib.ExitStack() as cleanup:
        workers = [
            cleanup.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", "benchmarks.postgres", "--worker"],
                    env=os.environ | {"ENACTOR_JOURNAL": journal},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for _ in range(4)
        ]
        assert all(worker.stdout.readline() == "ready\n" for worker in workers)
        for effect in BATCHES:
            for count in (1, 2, 4):
                before = server_cpu()
                for worker in workers[:count]:
                    print(effect, file=worker.stdin, flush=True)
                told = [map(float, each.stdout.readline().split()) for each in workers[:count]]
                calls, seconds, cpu = zip(*told, strict=True)
                server, made, wall = server_cpu() - before, sum(calls), max(seconds)
                print(
                    f"{name:<11}{effect:<7}{count:>7}{made / wall:>9,.0f}"
                    f"{1000 * sum(cpu) / made:>12.3f}{1000 * server / made:>11.3f}"
                    f"{(sum(cpu) + server) / wall:>12.2f}",
                    flush=True,
                )


def sync_milliseconds(folder):
    with open(os.path.join(folder, "probe"), "wb", buffering=0) as file:
        started = time.perf_counter()
        for _ in range(50):
            file.write(bytes(4096))
            os.fsync(file.fileno())
    return (time.perf_counter() - started) * 1000 / 50


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Server(fsync=True)) as server:
        print(f"{os.cpu_count()} cores; a sync takes {sync_milliseconds(folder):.2f} ms.")
        print("journal    calls  workers  calls/s  worker CPU server CPU  cores busy")
        measure("SQLite", os.path.join(folder, "journal.db"), lambda: 0.0)
        measure("PostgreSQL", server.new_url(), server.cpu_seconds)


if __name__ == "__main__":
    work() if "--worker" in sys.argv else main()
