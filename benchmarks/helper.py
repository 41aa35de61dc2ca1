"""300 `ask_model` calls under `gather`, against the ideal: `python -m benchmarks.helper`.

The helper is a fake provider in another process, which takes 100 ms and is asked through its real
SDK. The session has its default confinement, and a journal on disk.
"""

import asyncio
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path

from openai import AsyncOpenAI

from enactor import Session
from tests.support.providers import FakeProvider

CALLS, CONCURRENCY, LATENCY, SAMPLES, TARGET = 300, 8, 0.1, 3, 1.2
IDEAL = math.ceil(CALLS / CONCURRENCY) * LATENCY
SOURCE = """import asyncio
await asyncio.gather(*[ask_model('Repeat it.', n, returns=int) for n in range({})])"""


def repeat(conversation):
    time.sleep(LATENCY)
    return conversation.prompts[0].splitlines()[-2]  # the line between the data tags


def serve(pipe):
    with FakeProvider("openai-chat", [repeat] * (CALLS + CONCURRENCY) * SAMPLES * 2) as fake:
        pipe.send((fake.model, fake.base_url, fake.env["ENACTOR_MODEL_API_KEY"]))
        pipe.recv()  # until the benchmark ends


def from_code(model, base_url, api_key):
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


async def sdk_alone(model, base_url, api_key):
    """The same requests, with nothing around them."""
    slots = asyncio.Semaphore(CONCURRENCY)

    async def ask(number):
        message = {"role": "user", "content": f"<data>\n{number}\n</data>"}
        async with slots:
            chunks = await client.chat.completions.create(
                model=model.partition(":")[2], messages=[message], stream=True
            )
            texts = [each.delta.content async for chunk in chunks for each in chunk.choices]
        return int("".join(filter(None, texts)))

    async with AsyncOpenAI(base_url=base_url, api_key=api_key) as client:
        await asyncio.gather(*map(ask, range(CONCURRENCY)))
        started, used = time.perf_counter(), time.process_time()
        assert await asyncio.gather(*map(ask, range(CALLS))) == [*range(CALLS)]
        return time.perf_counter() - started, time.process_time() - used


def main():
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    server = spawn.Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    address = ours.recv()
    rounds = [(from_code(*address), asyncio.run(sdk_alone(*address))) for _ in range(SAMPLES)]
    ours.send(None)
    server.join()
    print(f"| | Median, ms | Ratio to {IDEAL * 1000:,.0f} ms | Host's processor, ms a call |")
    print("| --- | --- | --- | --- |")
    names = "`ask_model`", "OpenAI's SDK alone"
    for name, samples in zip(names, zip(*rounds, strict=True), strict=True):
        seconds, used = map(statistics.median, zip(*samples, strict=True))
        cells = f"{seconds * 1000:,.0f} | {seconds / IDEAL:.2f} | {used / CALLS * 1000:.1f}"
        print(f"| {name} | {cells} |")
    print(f"The target is {TARGET}. The load average was {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
