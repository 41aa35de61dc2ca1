"""`enactor run` of one step beside one request by the openai SDK: `python -m benchmarks.startup`.

Each is a new process, timed to its exit. They take turns, and ask a fake provider on loopback,
which this process serves. Every answer is checked. Cells are medians over the rounds.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.latency import number, print_table
from tests.support.providers import FakeProvider

TARGET = 2
TASK, ANSWER = "What is the capital of France?", "Paris"
SDK = """
import os, sys, openai
model, base_url, task = sys.argv[1:]
client = openai.OpenAI(base_url=base_url, api_key=os.environ["ENACTOR_MODEL_API_KEY"])
print(client.responses.create(model=model, input=[{"role": "user", "content": task}]).output_text)
"""
TOOLS = """
from enactor import tool

@tool(effect="read")
def population(city: str) -> int:
    "How many live there."
    return 2_000_000
"""


def commands(fake):
    run = ["run", TASK, "--model", fake.model, "--base-url", fake.base_url]
    name = fake.model.partition(":")[2]
    return {
        "enactor run": [sys.executable, "-m", "enactor", *run],
        "enactor run --tools": [sys.executable, "-m", "enactor", *run, "--tools", "cities.py"],
        "openai SDK": [sys.executable, "-c", SDK, name, fake.base_url, TASK],
    }


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def sample(command, **where):
    """Seconds on the clock, and of CPU."""
    started, cpu = time.perf_counter(), children_cpu()
    done = subprocess.run(command, capture_output=True, text=True, check=False, **where)
    elapsed = time.perf_counter() - started
    assert (done.returncode, done.stdout.strip()) == (0, ANSWER), done.stderr
    return elapsed, children_cpu() - cpu


def measure(rounds):
    turns = [ANSWER] * 3 * (rounds + 1)
    with FakeProvider("openai-responses", turns) as fake, tempfile.TemporaryDirectory() as folder:
        environment = os.environ | fake.env | {"ENACTOR_JOURNAL": f"{folder}/journal.db"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        Path(folder, "cities.py").write_text(TOOLS)
        samples = {name: [] for name in commands(fake)}
        for _ in range(rounds + 1):
            for name, command in commands(fake).items():
                samples[name].append(sample(command, env=environment, cwd=folder))
    # The first round writes the bytecode and makes the journal.
    return {
        name: [statistics.median(column) for column in zip(*rows[1:], strict=True)]
        for name, rows in samples.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    figures = measure(parser.parse_args().rounds)
    rows = []
    for name, row in figures.items():
        ratio = row[0] / figures["openai SDK"][0]
        verdict = "" if name == "openai SDK" else "met" if ratio <= TARGET else "missed"
        rows.append([name, *(number(each, 1e3) for each in row), f"{ratio:.2f}", verdict])
    print_table(["", "To its exit, ms", "CPU, ms", "Ratio", f"At most {TARGET}"], rows)
