"""Enactor beside its peers: `python -m benchmarks.latency [--rounds N] [MEASURE ...]`.

Each executor has a process of its own. They take turns, round by round, so that a change in the
machine's load falls on all alike. Every result is checked. Cells are medians over the rounds.
"""

import argparse
import contextlib
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version

from benchmarks.executors import EXECUTORS

WITH_TOOLS = ["Enactor", "Monty", "Monty, own process", "smolagents", "exec"]
ALL = list(EXECUTORS)

# name: label, factor to the label's unit, who takes part
MEASURES = {
    "idle_memory": ("Idle session, MiB PSS", 2**-20, ALL),
    "cold_start": ("Cold start, import included, ms", 1e3, ALL),
    "new_session": ("New session to its first result, 20 ms apart, ms", 1e3, ALL),
    "action": ("Trivial action, 20 ms apart, µs", 1e6, ALL),
    "action_back_to_back": ("Trivial action, back to back, µs", 1e6, ALL),
    "data_back_to_back": ("Three lines on a small dict, back to back, µs", 1e6, ALL),
    "checkpointed": ("Action that needs a checkpoint, 20 ms apart, µs", 1e6, ALL),
    "checkpointed_back_to_back": ("Action that needs a checkpoint, back to back, µs", 1e6, ALL),
    "action_after_idling": ("Trivial action, 300 ms apart, µs", 1e6, ALL),
    "tool_call": ("Read call from code, µs", 1e6, WITH_TOOLS),
    "concurrent_calls": ("100 concurrent calls of 50 ms, ms", 1e3, ["Enactor", "exec"]),
    "rows": ("100,000 rows into code, summed, ms", 1e3, WITH_TOOLS),
    "cpu_loop": ("CPU loop, ms", 1e3, [name for name in ALL if name != "smolagents"]),
}
# measure, peer, the most that Enactor's figure may be of the peer's
TARGETS = [
    ("new_session", "Monty, own process", 1),
    ("new_session", "ipykernel", 1 / 100),
    ("action", "Monty", 2),
    ("action_back_to_back", "Monty", 10),
    ("tool_call", "Monty", 2),
    ("concurrent_calls", "exec", 1.3),
    ("rows", "Monty", 1 / 2),
    ("cpu_loop", "exec", 1.1),
    ("cold_start", "Monty", 1.5),
    ("idle_memory", "ipykernel", 1 / 6),
]


def measure(names, peers, rounds):
    figures = {}
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        environment = os.environ | {"ENACTOR_JOURNAL": f"{folder}/journal.db"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        processes = {}
        for peer in peers:
            command = [sys.executable, "-m", "benchmarks.measures", peer]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen(command, env=environment, bufsize=1, **pipes)
            processes[peer] = stack.enter_context(process)
            assert process.stdout.readline() == "ready\n"
        for name in names:
            samples = {peer: [] for peer in MEASURES[name][2] if peer in peers}
            for _ in range(1 if name == "idle_memory" else rounds):  # freed memory would be reused
                for peer in samples:
                    time.sleep(0.05)  # for the last one's background work to end
                    print(name, file=processes[peer].stdin)
                    samples[peer].append(float(processes[peer].stdout.readline()))
            figures[name] = {peer: statistics.median(samples[peer]) for peer in samples}
    return figures


def report(figures, peers):
    libraries = ("pydantic-monty", "smolagents", "ipykernel")
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    print(f"{os.cpu_count()} cores, CPython {platform.python_version()}, {versions}\n")
    print_table(
        ["", *peers],
        [
            [MEASURES[name][0], *(number(row.get(peer), MEASURES[name][1]) for peer in peers)]
            for name, row in figures.items()
        ],
    )
    verdicts = []
    for name, peer, most in TARGETS:
        if peer in figures.get(name, ()):
            ratio = figures[name]["Enactor"] / figures[name][peer]
            label = MEASURES[name][0].rpartition(",")[0]
            verdict = "met" if ratio <= most else "missed"
            verdicts.append([label, peer, f"{ratio:.3g}", f"{most:.3g}", verdict])
    print_table(["Target", "Against", "Ratio", "At most", ""], verdicts)


def number(value, factor):
    if value is None:
        return ""
    value *= factor
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}" if value < 10 else f"{value:.1f}"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=", ".join(MEASURES))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", action="append", choices=ALL, help="a peer to keep; repeatable")
    options = parser.parse_args()
    chosen = ["Enactor", *options.only] if options.only else ALL
    report(measure(options.measures or MEASURES, chosen, options.rounds), chosen)
