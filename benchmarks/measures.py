"""One process measures one executor: it reads a measure's name, and prints one sample of it."""

import subprocess
import sys
import time

import psutil

from benchmarks import executors

CALLS = 1000
IMPORT = "import math\nmath.floor(2.5)"  # a checkpoint follows all but brief work on plain data
LOOP = "def f(n):\n    t = 0\n    for i in range(n):\n        t += i * i % 7\n    return t\nf({})"


class Measures:
    def __init__(self, name):
        self.name, self.new = name, executors.EXECUTORS[name]
        self.live = self.new()
        self.live.run("1")

    def cold_start(self):
        command = [sys.executable, "-m", "benchmarks.executors", self.name]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"2\n"
            return time.perf_counter() - started

    def new_session(self):
        return median(self._one_session, 1 if self.name == "ipykernel" else 9, pause=0.02)

    def action(self):
        return median(lambda: self._timed("1 + 1", 2), 15, pause=0.02)

    def action_back_to_back(self):
        return median(lambda: self._timed("1 + 1", 2), 5 if self.name == "ipykernel" else 101)

    def data_back_to_back(self):
        self.live.run("stock = {'bolt': 0, 'nut': 3}\n0")
        code = "stock['bolt'] = 4\ntotal = sum([n * 2 for n in stock.values()])\ntotal"
        return median(lambda: self._timed(code, 14), 5 if self.name == "ipykernel" else 101)

    def checkpointed(self):
        return median(lambda: self._timed(IMPORT, 2), 15, pause=0.02)

    def checkpointed_back_to_back(self):
        return median(lambda: self._timed(IMPORT, 2), 5 if self.name == "ipykernel" else 101)

    def action_after_idling(self):
        return median(lambda: self._timed("1 + 1", 2), 1, pause=0.3)

    def tool_call(self):
        return self._timed(f"t = 0\nfor _ in range({CALLS}):\n    t = add(t, 1)\nt", CALLS) / CALLS

    def concurrent_calls(self):
        code = "import asyncio\nsum(await asyncio.gather(*[slow(i) for i in range(100)]))"
        return self._timed(code, 4950)

    def rows(self):
        executors.ROWS[:] = [{"id": i, "name": f"n{i}", "v": i % 10} for i in range(100_000)]
        try:
            return self._timed("sum([row['v'] for row in rows()])", 450_000)
        finally:
            executors.ROWS.clear()

    def cpu_loop(self):
        return self._timed(LOOP.format(2_100_000), 4_200_000)

    def idle_memory(self):
        """The growth of the whole process tree's PSS, for each of several more sessions."""
        count = 3 if self.name == "ipykernel" else 20
        before = tree_pss()
        sessions = [self.new() for _ in range(count)]
        for session in sessions:
            session.run("x = 1\nx")
        grown = tree_pss() - before
        for session in sessions:
            session.close()
        return grown / count

    def _one_session(self):
        started = time.perf_counter()
        session = self.new()
        assert session.run("1 + 1") == 2
        elapsed = time.perf_counter() - started
        session.close()
        return elapsed

    def _timed(self, code, expected):
        started = time.perf_counter()
        value = self.live.run(code)
        elapsed = time.perf_counter() - started
        assert value == expected, value
        return elapsed


def median(sample, count, pause=0.0):
    samples = []
    for _ in range(count):
        if pause:
            time.sleep(pause)
        samples.append(sample())
    return sorted(samples)[count // 2]


def tree_pss():
    time.sleep(0.3)
    me = psutil.Process()
    return sum(process.memory_full_info().pss for process in [me, *me.children(recursive=True)])


if __name__ == "__main__":
    measures = Measures(sys.argv[1])
    print("ready", flush=True)
    for line in sys.stdin:
        print(getattr(measures, line.strip())(), flush=True)
    measures.live.close()
