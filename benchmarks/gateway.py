"""What the gateway adds to a pause and resume: `python -m benchmarks.gateway [--rounds N]`.

A resume hands in one result and is answered with the code's next call. Each is followed by a
request to an empty route, on the same connection. Every result is checked.
"""

import argparse
import os
import statistics
import time
from collections import defaultdict

from benchmarks.gateway_rig import SCRIPTED, Client, gateway
from benchmarks.latency import print_table

CALLS = 10
CODE = f"n = 1\nfor _ in range({CALLS}):\n    n = int(await double({{'n': n}}))\nprint(n)"
EMPTY = "Empty route"
# A sandbox that has waited for 100 ms is frozen, and must be woken.
WAITS = {"Resume and pause": 0, "Resume and pause, after 200 ms": 0.2}
TARGET_MS = 10


def measure(client, rounds):
    samples = defaultdict(list)

    def timed(name, send, *arguments):
        started = time.perf_counter()
        response = send(*arguments)
        samples[name].append((time.perf_counter() - started) * 1e3)
        return response

    for number in range(rounds + 1):
        for name, wait in WAITS.items():
            response = timed("First request: model, new sandbox, pause", client.begin, CODE)
            for _ in range(CALLS - 1):
                time.sleep(wait)
                response = timed(name, client.answer, response)
                timed(EMPTY, client.send, "GET", "/health")
            response = timed("Last request: resume, model", client.answer, response)
            assert response["content"][-1]["text"] == str(2**CALLS), response
        if not number:  # the server has now loaded the model's SDK
            samples.clear()
    return samples


def report(samples):
    empty = statistics.median(samples[EMPTY])
    rows = []
    for name, times in samples.items():
        median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        verdict = "met" if median - empty < TARGET_MS else "missed"
        figures = [f"{figure:.2f}" for figure in (median, slow, median - empty)]
        rows.append([name, *figures, f"{median / empty:.1f}", verdict if name in WAITS else ""])
    print(f"{os.cpu_count()} cores. {SCRIPTED}\n")
    print_table(["ms", "Median", "p95", "Added", "Ratio", f"Under {TARGET_MS} added"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    with gateway() as server:
        report(measure(Client(server.url), options.rounds))
