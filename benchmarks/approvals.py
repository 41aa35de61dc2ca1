"""How plans, saved variables and conversations scale: `python -m benchmarks.approvals`.

The model's turns are scripted, and take no time. Each resume is by a new agent, which has only the
journal. Cells are medians over the rounds.
"""

import statistics
import tempfile
import time
from pathlib import Path

from enactor import Agent, tool
from enactor.models import Reply, ScriptedModel, ToolCall

ROUNDS = 3
SECONDS = 10
COMPUTE = f"""\
import time
total, end = 0, time.process_time() + {SECONDS}
while time.process_time() < end:
    total += sum(range(10**6))
"""


@tool(effect="write")
def refund(order: int) -> str:
    return f"R{order}"


def python(code):
    return Reply(calls=[ToolCall.of("run_python", code=code)])


def timed(journal, turns, work):
    with Agent(ScriptedModel(turns), [refund], journal=journal, mode="code") as agent:
        started = time.perf_counter()
        run = work(agent)
        return run, time.perf_counter() - started


def pause_and_resume(journal, *sources):
    paused, first = timed(journal, [*map(python, sources)], lambda agent: agent.run("Refund."))
    done, second = timed(journal, ["Done."], lambda agent: agent.resume(paused, [paused.plan.id]))
    assert (done.status, done.warnings) == ("done", []), done
    return first, second


def by_plan(journal, count):
    return sum(pause_and_resume(journal, f"for order in range({count}): refund(order)"))


def conversation(journal, turns):
    script = [turn for n in range(turns) for turn in (python(f"x{n} = {n}\nx0"), "Done.")]

    def talk(agent):
        run = None
        for _ in range(turns):
            run = agent.run("Go on.", after=run)
        assert run.steps[0].results[0].value == 0, run

    return timed(journal, script, talk)[1]


def median(measure, *arguments):
    def once():
        with tempfile.TemporaryDirectory() as folder:
            return measure(Path(folder, "journal.db"), *arguments)

    return statistics.median(once() for _ in range(ROUNDS))


def main():
    median(by_plan, 2)  # starts the fork server, which no side should pay for
    print("| Measure | ms | Against | ms | Ratio |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        pair = pause_and_resume(Path(folder, "journal.db"), COMPUTE, "refund(total)")[::-1]
    for name, base, (large, small) in (
        ("A resume", f"The {SECONDS} s of computation before it", pair),
        ("400 approvals by plan", "40", [median(by_plan, n) for n in (400, 40)]),
        ("A conversation of 200 turns", "20", [median(conversation, n) for n in (200, 20)]),
    ):
        print(
            f"| {name} | {large * 1e3:,.0f} | {base} | {small * 1e3:,.0f} | {large / small:.3g} |"
        )


if __name__ == "__main__":
    main()
