"""Data work beside plain CPython: `python -m benchmarks.data_work`.

Both sides run the same code, in turns, and must give the same answer. A first groupby is timed
from the start of the session or the interpreter; the table, both from there and from after the
imports. A million rows go from a tool into code, beside Arrow through a file: converted, written,
read and converted back. Cells are medians over the rounds.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from enactor import Limits, Session, tool

ROUNDS = 5
SESSIONS_A_ROUND = 5
TABLE_ROUNDS = 3
TABLE_MB = 100
FRAME_ROWS = 1_000_000
FRAME_ROUNDS = 7
PRELOAD = ["pandas", "matplotlib.pyplot"]
IMPORTS = "import pandas as pd, matplotlib.pyplot as plt"
GROUPBY = "int(pd.DataFrame({'k': list('abab'), 'v': [1, 2, 3, 4]}).groupby('k')['v'].sum().max())"
AGGREGATE = "int(pd.read_csv('table.csv').groupby('region')['units'].sum().max())"
FIRST = f"{IMPORTS}\nprint({GROUPBY}, flush=True)"
TABLE = f"{IMPORTS}\nprint(flush=True)\ninput()\nprint({AGGREGATE}, flush=True)"


def python(code, folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen([sys.executable, "-c", code], cwd=folder, **pipes)


def first_in_python(folder):
    started = time.perf_counter()
    with python(FIRST, folder) as process:
        assert process.stdout.readline() == "6\n"
        return time.perf_counter() - started


def first_in_session(journal, workspace):
    time.sleep(0.05)  # sessions do not start back to back
    started = time.perf_counter()
    with Session(preload=PRELOAD, journal=journal, workspace=workspace) as session:
        result = session.run(FIRST)
        assert result.stdout == "6\n", result
        return time.perf_counter() - started


def table_in_python(folder, expected):
    opened = time.perf_counter()
    with python(TABLE, folder) as process:
        process.stdout.readline()
        started = time.perf_counter()
        process.stdin.write("\n")
        assert int(process.stdout.readline()) == expected
        return time.perf_counter() - started, time.perf_counter() - opened


def table_in_session(journal, folder, expected):
    limits, opened = Limits(memory_mb=2048), time.perf_counter()
    with Session(preload=PRELOAD, journal=journal, workspace=folder, limits=limits) as session:
        session.run(IMPORTS)
        started = time.perf_counter()
        result = session.run(AGGREGATE)
        assert result.value == expected, result
        return time.perf_counter() - started, time.perf_counter() - opened


def write_table(path):
    """Returns the largest total of a region."""
    rows = [(n, f"region-{n % 7}", n % 13, n * 0.37) for n in range(50_000)]
    block = "".join(f"{n},{region},{units},{price:.2f}\n" for n, region, units, price in rows)
    repeats = -(-TABLE_MB * 10**6 // len(block))
    path.write_text("id,region,units,price\n" + block * repeats)
    return repeats * max(sum(row[2] for row in rows[first::7]) for first in range(7))


def make_frame(seed):
    """Another for each round, so that no store has seen it."""
    import numpy as np
    import pandas as pd

    random, n = np.random.default_rng(seed), FRAME_ROWS
    regions = np.array([f"region-{number}" for number in range(7)], dtype=object)
    columns = {
        "id": np.arange(n) + seed,
        "region": regions[random.integers(0, 7, n)],
        "units": random.integers(0, 1000, n),
        "price": random.random(n) * 100,
        "at": pd.date_range("2024-01-01", periods=n, freq="s"),
        "paid": random.random(n) < 0.5,
    }
    return pd.DataFrame(columns)


def frame_through_a_file(frame, path):
    import pyarrow as pa

    started = time.perf_counter()
    table = pa.Table.from_pandas(frame)
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    with pa.OSFile(str(path)) as file:
        copy = pa.ipc.open_file(file).read_all().to_pandas()
    assert copy.shape == frame.shape
    seconds = time.perf_counter() - started
    path.unlink()
    return seconds


def frames(root):
    held, ours, plain = [], [], []
    load = tool(lambda: held[0], name="load", effect="read")
    with Session([load], preload=["pandas"], journal=Path(root, "frames.db")) as session:
        for seed in range(FRAME_ROUNDS + 1):
            held[:] = [frame := make_frame(seed)]
            plain.append(frame_through_a_file(frame, Path(root, "frame.arrow")))
            started = time.perf_counter()
            result = session.run("frame = load()\nframe.shape")
            ours.append(time.perf_counter() - started)
            assert result.value == frame.shape, result
            assert session.run("int(frame.units.sum())").value == frame.units.sum()
            session.run("del frame")
    name = "A million rows from a tool, beside Arrow through a file"
    report(name, ours[1:], plain[1:], "3 times")  # the first round imports


def report(name, ours, plain, target):
    ours, plain = statistics.median(ours), statistics.median(plain)
    ratio = f"{plain / ours:.1f} times faster" if ours < plain / 2 else f"{ours / plain:.2f} times"
    print(f"| {name} | {ours * 1e3:,.1f} | {plain * 1e3:,.1f} | {ratio} | {target} |", flush=True)


def main():
    with tempfile.TemporaryDirectory() as root:
        journal, folder = Path(root, "journal.db"), Path(root, "work")
        folder.mkdir()
        first_in_session(journal, None)  # starts the fork server
        plain, samples = [], {None: [], folder: []}
        for _ in range(ROUNDS):
            plain.append(first_in_python(folder))
            for workspace, times in samples.items():
                times += [first_in_session(journal, workspace) for _ in range(SESSIONS_A_ROUND)]
        print("| Work | Enactor, ms | CPython, ms | Ratio | Target |\n|---|--:|--:|--:|--:|")
        report("First groupby", samples[None], plain, "20 times faster")
        report("First groupby, in a workspace", samples[folder], plain, "20 times faster")
        expected = write_table(folder / "table.csv")
        rounds = [
            (table_in_session(journal, folder, expected), table_in_python(folder, expected))
            for _ in range(TABLE_ROUNDS)
        ]
        for index, name in enumerate((f"Read and aggregate {TABLE_MB} MB", "With start-up")):
            ours, plain = ([times[index] for times in side] for side in zip(*rounds, strict=True))
            report(name, ours, plain, "1.2 times")
        frames(root)


if __name__ == "__main__":
    main()
