"""Runs or resumes one job, and notes each request and payment in a file: `worker.py JOB FILE`."""

import asyncio
import json
import os
import random
import sys
import time

from enactor import Agent, Budget, Policy, tool
from tests.support.helpers import Helper, code, data_in, last_result

JOBS = {
    "ask": """import asyncio
asked = [ask_model('Double it.', n, returns=int) for n in range(2000)]
final_answer(await asyncio.gather(*asked))""",
    "delegate": "final_answer([delegate(f'Pay {n}', returns=int) for n in range(0, 60, 20)])",
}
job, notes = sys.argv[1], os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


async def double(request):
    os.write(notes, f"{data_in(request)[0]}\n".encode())
    await asyncio.sleep(random.random() / 100)
    return str(2 * int(data_in(request)[0]))


@tool(effect="write")
def pay(number: int) -> None:
    os.write(notes, f"{number}\n".encode())
    time.sleep(0.005)


def pay_twenty(request):
    first = int(request.messages[0].text.split()[1])
    loop = f"for n in range({first}, {first + 20}):\n    try: pay(n)\n    except ToolError: pass"
    return code(f"{loop}\nfinal_answer({first})")


with Agent(
    Helper(Go=[code(JOBS[job]), last_result]),
    [pay],
    mode="code",
    helper_model=Helper(double, Pay=[pay_twenty]),
    policy=Policy(allow=["pay"]),
    budget=Budget(calls={"ask_model": 2000}),
) as agent:
    run = next(iter(agent.runs()), None) or agent.run("Go")
    while run.status in ("interrupted", "paused"):
        run = agent.resume(run, deny=[call for call in run.pending if call.status == "unknown"])
    print(json.dumps([run.answer, run.usage.requests, run.error]))
