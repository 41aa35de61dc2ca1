"""The longest that an application's event loop waits during an agent's first two runs.

Each sample is a new process, which asks a fake provider on loopback through its real SDK.
"""

import os
import statistics
import subprocess
import sys

from tests.support.providers import Call, FakeProvider

SAMPLES = 3
PROGRAM = """
import asyncio, sys, time
from enactor import Agent

def ping() -> None: ...

async def longest_stall(work):
    task, longest = asyncio.ensure_future(work), 0.0
    while not task.done():
        before = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - before)
    assert task.result().status == "done", task.result().error
    return longest * 1000

async def main(agent):
    print(await longest_stall(agent.arun("Go.")), await longest_stall(agent.arun("Go.")))

with Agent(sys.argv[1], [ping], base_url=sys.argv[2], journal=":memory:") as agent:
    asyncio.run(main(agent))
"""


def sample(provider):
    with FakeProvider(provider, [Call("ping"), "Done."] * 2) as fake:
        command = [sys.executable, "-c", PROGRAM, fake.model, fake.base_url]
        printed = subprocess.check_output(command, env=os.environ | fake.env, text=True)
    return map(float, printed.split())


def main():
    print("| API | First run, ms | Second run, ms |\n| --- | --- | --- |")
    for provider in ("anthropic", "openai-responses", "gemini"):
        samples = zip(*(sample(provider) for _ in range(SAMPLES)), strict=True)
        first, second = map(statistics.median, samples)
        print(f"| {provider} | {first:,.0f} | {second:,.0f} |")


if __name__ == "__main__":
    main()
