"""Enactor's four modes and smolagents' CodeAgent, on one local model and the same 24 tasks.

    python -m benchmarks.real_model OUT --seed 7

Every trial and every reply is kept in OUT, so the same command goes on after an interruption.
"""

import argparse
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from typing import Any

from benchmarks.real_model import replies, server
from benchmarks.real_model.tuning import TuningSuite
from enactor import Agent, ModelError
from enactor.agent import cause_of, toolbox_of
from enactor.evals._builtin import SMALL_MODEL_TASKS, builtin_suite
from enactor.evals._failures import classify
from enactor.evals._scoring import Unclear, judge
from enactor.evals._statistics import sign_flip_p, spell_p
from enactor.evals._task import Environment, Suite

MAX_STEPS = 4
SETTINGS = {"temperature": 0, "max_tokens": 300, "timeout": 3600}
CONTENDERS = ("auto", "hybrid", "code", "direct", "smolagents")
Trial = dict[str, Any]


def run_trial(contender: str, environment: Environment, url: str) -> Trial:
    """Each gets the task's text and its tools, and no instructions but its own."""
    if contender == "smolagents":
        from benchmarks.real_model import peer

        return peer.run_trial(environment, peer.model_at(url, server.NAME, SETTINGS), MAX_STEPS)
    task = environment.task
    with Agent(
        f"openai:{server.NAME}",
        environment.tools,
        base_url=url,
        policy=environment.policy,
        model_settings=SETTINGS,
        max_steps=MAX_STEPS,
        mode=contender,
        journal=":memory:",
    ) as agent:
        run = agent.run(task.task)
        reason, journal = judge(task, run), toolbox_of(agent).journal
        failure = reason and classify(task, run, journal, is_unclear=isinstance(reason, Unclear))[0]
    if isinstance(cause_of(run), ModelError):  # an outage is no result
        raise RuntimeError(run.error)
    return {
        "task": task.id,
        "passed": reason is None,
        "reason": reason,
        "failure": failure,
        "answer": str(run.answer),
        "turns": len(run.steps),
        "input_tokens": run.usage.input_tokens,
        "output_tokens": run.usage.output_tokens,
        "trace": [
            (step.text, [(r.code or [c.tool for c in r.calls], str(r)) for r in step.results])
            for step in run.steps
        ],
    }


def stored(out: Path, contender: str) -> dict[str, Trial]:
    lines = file.read_text().splitlines() if (file := out / f"{contender}.jsonl").exists() else []
    return {trial["task"]: trial for trial in map(json.loads, lines)}


def run_missing(suite: Suite, tasks: list[str], contenders: list[str], url: str, out: Path) -> None:
    def run_series(contender: str, series: list[str]) -> None:
        for task in series:
            with suite.environment(task) as environment:
                trial = run_trial(contender, environment, url)
            with (out / f"{contender}.jsonl").open("a") as lines:
                lines.write(json.dumps(trial) + "\n")
            print(f"{contender} {task}: {trial['reason'] or 'passed'}", file=sys.stderr)

    # Tasks that share tools share a prompt, so one slot of the server takes them in a row.
    with ThreadPoolExecutor(server.SLOTS) as pool:
        jobs = [
            pool.submit(run_series, contender, [t for t in series if t not in done])
            for contender in contenders
            for done in [stored(out, contender)]
            for _, series in groupby(tasks, key=lambda task: task.partition("-")[0])
        ]
    for job in jobs:
        job.result()


def report(results: dict[str, dict[str, Trial]]) -> None:
    print("| | Passed | Turns | Input tokens | Output tokens | Failures |\n" + "|---" * 6 + "|")
    for name, trials in results.items():
        passed, turns, read, written = (
            sum(trial[key] for trial in trials.values())
            for key in ("passed", "turns", "input_tokens", "output_tokens")
        )
        failures = Counter(trial["failure"] for trial in trials.values() if trial.get("failure"))
        classes = ", ".join(f"{count} {failure}" for failure, count in failures.most_common())
        print(f"| {name} | {passed}/{len(trials)} | {turns} | {read:,} | {written:,} | {classes} |")
    (first, ours), *others = results.items()
    for name, theirs in others:
        gaps = [ours[task]["passed"] - theirs[task]["passed"] for task in ours.keys() & theirs]
        p = spell_p(sign_flip_p(gaps))
        print(f"{first} against {name}: won {gaps.count(1)}, lost {gaps.count(-1)}, {p}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--base-url", help="a server that is already running")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--tuning", action="store_true", help="the tasks that are not reported")
    options = parser.parse_args()
    suite = TuningSuite(options.seed) if options.tuning else builtin_suite(options.seed)
    tasks = [task.id for task in suite.tasks] if options.tuning else list(SMALL_MODEL_TASKS)
    out = options.out / f"{suite.name}-seed-{options.seed}"
    out.mkdir(parents=True, exist_ok=True)
    if any(stored(out, name).keys() < {*tasks} for name in options.only):
        with (
            nullcontext(options.base_url) if options.base_url else server.serving() as model_url,
            replies.remembering(model_url, options.out / "replies") as url,
        ):
            run_missing(suite, tasks, options.only, url, out)
    report({name: stored(out, name) for name in options.only})


if __name__ == "__main__":
    main()
