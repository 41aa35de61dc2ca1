"""300 `ask_model` calls under `gather`, against the ideal: `python -m benchmarks.helper`.

The helper is a fake provider in another process, which takes 100 ms and is asked through its real
SDK. The session has its default confinement, and a journal on disk.
"""

import math
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path

from enactor import Session
from tests.support.providers import FakeProvider

CALLS, CONCURRENCY, LATENCY, SAMPLES, TARGET = 300, 8, 0.1, 5, 1.2
IDEAL = math.ceil(CALLS / CONCURRENCY) * LATENCY
SOURCE = """import asyncio
await asyncio.gather(*[ask_model('Repeat it.', n, returns=int) for n in range({})])"""


def repeat(conversation):
    time.sleep(LATENCY)
    return conversation.prompts[0].splitlines()[-2]  # the line between the data tags


def serve(provider, pipe):
    with FakeProvider(provider, [repeat] * (CALLS + CONCURRENCY) * SAMPLES) as fake:
        pipe.send((fake.model, fake.base_url, fake.env["ENACTOR_MODEL_API_KEY"]))
        pipe.recv()


def sample(model, base_url, api_key):
    """Seconds on the clock, and of this process's processor."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Session(
            helper_model=model, base_url=base_url, api_key=api_key, journal=Path(folder, "runs.db")
        ) as session,
    ):
        session.run(SOURCE.format(CONCURRENCY))  # loads the SDK and opens the connections
        started, used = time.perf_counter(), time.process_time()
        result = session.run(SOURCE.format(CALLS))
        times = time.perf_counter() - started, time.process_time() - used
        assert result.value == [*range(CALLS)], result.error
        assert session.usage.requests == CONCURRENCY + CALLS
    return times


def main():
    print("| API | Median, ms | Ideal, ms | Ratio | At most | | Host's processor, ms a call |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    spawn = multiprocessing.get_context("spawn")
    for provider in ("openai-chat", "anthropic"):
        ours, theirs = spawn.Pipe()
        server = spawn.Process(target=serve, args=(provider, theirs), daemon=True)
        server.start()
        address = ours.recv()
        samples = [sample(*address) for _ in range(SAMPLES)]
        ours.send(None)
        server.join()
        seconds, used = map(statistics.median, zip(*samples, strict=True))
        ratio = seconds / IDEAL
        print(
            f"| {provider} | {seconds * 1000:,.0f} | {IDEAL * 1000:,.0f} | {ratio:.2f} | {TARGET} "
            f"| {'met' if ratio <= TARGET else 'missed'} | {used / CALLS * 1000:.1f} |",
            flush=True,
        )
    print(f"Load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
