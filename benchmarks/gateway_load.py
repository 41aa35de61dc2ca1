"""Many clients at once: `python -m benchmarks.gateway_load [--clients N] [--seconds N]`.

Each holds one conversation after another, each in a new container: one call, then five at once.
Every conversation has numbers of its own, so a lost or crossed result shows in its answer.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.gateway_rig import SCRIPTED, Client, calls_in, gateway
from benchmarks.latency import print_table

CODE = """\
import asyncio
first = int(await double({"n": %d}))
print(first, *await asyncio.gather(*[double({"n": first + i}) for i in range(5)]))"""
SAMPLES = 10


def converse(client, number):
    """How it went."""
    response, batches = client.begin(CODE % number), []
    while response["stop_reason"] == "tool_use":
        batches.append([call["input"]["n"] for call in calls_in(response)])
        response = client.answer(response)
    later = [2 * number + i for i in range(5)]
    answer = " ".join(map(str, [2 * number, *(2 * n for n in later)]))
    asked = [n for batch in batches for n in batch]
    if asked != [number, *later] or response["content"][-1]["text"] != answer:
        return "lost or crossed"
    return "right" if len(batches) == 2 else "right, with parallel calls in several responses"


def keep_busy(url, numbers, until, outcomes):
    client = Client(url)
    while (started := time.monotonic()) < until:
        try:
            outcome = converse(client, 100 * next(numbers))
        except Exception as error:
            outcome, client = f"failed: {error!r:.200}", Client(url)
        outcomes.append((outcome, time.monotonic() - started))


def footprint(server):
    sandboxes = 0
    for process in (children := server.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            sandboxes += process.memory_full_info().pss
    own = server.memory_info().rss
    return [own >> 20, sandboxes >> 20, len(children), server.num_threads(), server.num_fds()]


def main(clients, seconds):
    outcomes, rows, numbers = [], [], itertools.count(1)
    with gateway() as server, ThreadPoolExecutor(clients) as pool:
        converse(Client(server.url), 0)  # the server loads the model's SDK
        process, started = psutil.Process(server.process.pid), time.monotonic()
        for _ in range(clients):
            pool.submit(keep_busy, server.url, numbers, started + seconds, outcomes)
        for sample in range(1, SAMPLES + 1):
            time.sleep(max(0, started + seconds * sample / SAMPLES - time.monotonic()))
            row = [round(time.monotonic() - started), len(outcomes), *footprint(process)]
            rows.append([f"{figure:,}" for figure in row])
    print(f"{clients} clients, {os.cpu_count()} cores. {SCRIPTED}\n")
    memory = ["Server, MiB RSS", "Sandboxes, MiB PSS"]
    print_table(["Second", "Conversations", *memory, "Processes", "Threads", "Descriptors"], rows)
    counts = Counter(outcome for outcome, _ in outcomes)
    print_table(["Outcome", "Conversations"], [[name, f"{n:,}"] for name, n in counts.items()])
    print(f"A conversation took {statistics.median(s for _, s in outcomes):.2f} s at the median.")
    return 0 if all(outcome.startswith("right") for outcome in counts) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=120)
    options = parser.parse_args()
    sys.exit(main(options.clients, options.seconds))
