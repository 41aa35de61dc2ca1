"""Typed calls, code and smolagents' CodeAgent, on one local model and the same 24 tasks.

    python -m benchmarks.real_model OUT --seed 7

Each contender's trials are kept in OUT, so the same command goes on after an interruption.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import smolagents

from benchmarks.real_model import peer, server
from enactor.evals._builtin import SMALL_MODEL_TASKS, builtin_suite

MAX_STEPS, MAX_TOKENS, TEMPERATURE = 4, 300, 0
FLAGS = {
    "direct": ["--modes", "direct"],
    "code": ["--modes", "code"],
    "code-as-text": ["--modes", "code", "--text-actions"],
}
Trials = list[dict[str, Any]]


def run_enactor(name: str, url: str, seed: int, out: Path) -> Trials:
    saved = out / f"{name}.json"
    if not saved.exists():
        command = [
            *(sys.executable, "-m", "enactor", "eval", "builtin", "--json", *FLAGS[name]),
            *("--model", f"openai:{server.NAME}", "--base-url", url, "--seed", seed),
            *("--only", ",".join(SMALL_MODEL_TASKS), "--max-steps", MAX_STEPS),
            *("--temperature", TEMPERATURE, "--max-tokens", MAX_TOKENS),
            *("--journal", out / "journal.db"),
        ]
        saved.write_bytes(subprocess.check_output([str(word) for word in command]))
    return json.loads(saved.read_text())["trials"]


def run_smolagents(url: str, seed: int, out: Path) -> Trials:
    saved, suite = out / "smolagents.jsonl", builtin_suite(seed)
    saved.touch()
    trials = [json.loads(line) for line in saved.read_text().splitlines()]
    model = smolagents.OpenAIServerModel(
        server.NAME, url, "none", temperature=TEMPERATURE, max_tokens=MAX_TOKENS
    )
    for task in SMALL_MODEL_TASKS[len(trials) :]:
        with suite.environment(task) as environment:
            trials.append(trial := peer.run_trial(environment, model, MAX_STEPS))
        with saved.open("a") as lines:
            print(json.dumps(trial), file=lines)
        print(f"smolagents {task}: {trial['reason'] or 'passed'}", file=sys.stderr)
    return trials


def row(name: str, trials: Trials) -> str:
    passed, turns, read, written = (
        sum(trial[key] for trial in trials)
        for key in ("passed", "turns", "input_tokens", "output_tokens")
    )
    failures = Counter(trial["failure"] for trial in trials if trial.get("failure"))
    classes = ", ".join(f"{count} {failure}" for failure, count in failures.most_common())
    return f"| {name} | {passed}/{len(trials)} | {turns} | {read:,} | {written:,} | {classes} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--base-url", help="a server that is already running")
    parser.add_argument("--only", nargs="+", choices=[*FLAGS, "smolagents"])
    options = parser.parse_args()
    out = options.out / f"seed-{options.seed}"
    out.mkdir(parents=True, exist_ok=True)
    print("| | Passed | Turns | Input tokens | Output tokens | Failures |\n" + "|---" * 6 + "|")
    with nullcontext(options.base_url) if options.base_url else server.serving() as url:
        for name in options.only or [*FLAGS, "smolagents"]:
            if name in FLAGS:
                print(row(name, run_enactor(name, url, options.seed, out)), flush=True)
            else:
                print(row(name, run_smolagents(url, options.seed, out)), flush=True)


if __name__ == "__main__":
    main()
