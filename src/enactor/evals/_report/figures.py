"""The figures that every form of the report shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations
from statistics import mean

from enactor._text import counted
from enactor.evals._results import FAILURES, Failure, Results, Trial
from enactor.evals._statistics import SIGNIFICANCE, holm, sign_flip_p, wilson_interval

Outcomes = dict[str, list[bool]]  # for each task, whether each repeat passed


@dataclass(frozen=True)
class Figures:
    """Of some trials in one mode. From `actions` on, they are totals."""

    tasks: int  # each repeat counts, so that this is `passed` plus the failures
    passed: int
    failures: dict[Failure, int]
    distinct_tasks: int
    rate: float | None
    interval: tuple[float, float] | None
    actions: int
    calls: int
    turns: int
    input_tokens: int
    output_tokens: int
    tokens: int
    cost: float | None
    seconds: float


@dataclass(frozen=True)
class PairedTest:
    first: str
    second: str
    tasks: int  # that both ran
    first_wins: int
    second_wins: int
    p: float
    p_adjusted: float
    better: str | None
    sentence: str


def by_mode(results: Results) -> dict[str, Figures]:
    return _by_mode(results.trials, results.modes)


def by_kind(results: Results) -> dict[str, dict[str, Figures]]:
    """Empty if no task has a kind."""
    kind_of = {task.id: task.kind or "other" for task in results.tasks}
    kinds = dict.fromkeys(kind_of.values()) if any(task.kind for task in results.tasks) else ()
    return {
        kind: _by_mode([t for t in results.trials if kind_of.get(t.task) == kind], results.modes)
        for kind in kinds
    }


def paired_tests(results: Results) -> list[PairedTest]:
    outcomes = {mode: outcomes_in(results.trials, mode) for mode in results.modes}
    pairs = {
        (first, second): differences(outcomes[first], outcomes[second])
        for first, second in combinations(results.modes, 2)
    }
    p_values = [sign_flip_p(leads) for leads in pairs.values()]
    return [
        _paired_test(*pair, pairs[pair], p, adjusted)
        for pair, p, adjusted in zip(pairs, p_values, holm(p_values), strict=True)
    ]


def outcomes_in(trials: Iterable[Trial], mode: str) -> Outcomes:
    outcomes: Outcomes = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.repeat):
        if trial.mode == mode:
            outcomes[trial.task].append(trial.passed)
    return dict(outcomes)


def pass_rate(tasks: Iterable[Sequence[bool]]) -> Fraction:
    """Every task weighs the same, however often it ran."""
    return mean(Fraction(sum(repeats), len(repeats)) for repeats in tasks)


def differences(first: Outcomes, second: Outcomes) -> list[int]:
    """For each shared task, the first's lead in passes. Only equal numbers of repeats are fair."""
    return [
        sum(a - b for a, b in zip(first[task], second[task], strict=False))
        for task in first
        if task in second
    ]


def failure_of(trial: Trial) -> Failure | None:
    return None if trial.passed else trial.failure or "silent_wrong_answer"


def planned_trials(results: Results) -> int:
    return len(results.tasks) * len(results.modes) * results.repeats


def is_partial(results: Results) -> bool:
    return len(results.trials) < planned_trials(results)


def _by_mode(trials: Sequence[Trial], modes: Iterable[str]) -> dict[str, Figures]:
    return {mode: _figures([t for t in trials if t.mode == mode], mode) for mode in modes}


def _figures(trials: Sequence[Trial], mode: str) -> Figures:
    outcomes = outcomes_in(trials, mode)
    rate = float(pass_rate(outcomes.values())) if trials else None
    failures = Counter(map(failure_of, trials))
    costs = [trial.cost for trial in trials if trial.cost is not None]
    return Figures(
        tasks=len(trials),
        passed=sum(trial.passed for trial in trials),
        failures={failure: failures[failure] for failure in FAILURES},
        distinct_tasks=len(outcomes),
        rate=rate,
        interval=None if rate is None else wilson_interval(rate, len(outcomes)),
        actions=sum(trial.actions for trial in trials),
        calls=sum(trial.calls for trial in trials),
        turns=sum(trial.turns for trial in trials),
        input_tokens=sum(trial.input_tokens for trial in trials),
        output_tokens=sum(trial.output_tokens for trial in trials),
        tokens=sum(trial.input_tokens + trial.output_tokens for trial in trials),
        cost=sum(costs) if trials and len(costs) == len(trials) else None,
        seconds=sum(trial.seconds for trial in trials),
    )


def _paired_test(
    first: str, second: str, leads: list[int], p: float, adjusted: float
) -> PairedTest:
    wins = {first: sum(lead > 0 for lead in leads), second: sum(lead < 0 for lead in leads)}
    ahead, behind = (first, second) if sum(leads) > 0 else (second, first)
    better = ahead if adjusted < SIGNIFICANCE else None
    tasks = counted(len(leads), "task")
    score = f"{ahead} won {wins[ahead]} and lost {wins[behind]}"
    evidence = f"{score} ({spell_p(adjusted)})" if any(leads) else "they tied on each"
    if not leads:
        sentence = f"No task ran in both {first} and {second}."
    elif better:
        sentence = f"{ahead} beats {behind} on {tasks}: {evidence}."
    else:
        sentence = f"{tasks} cannot tell {ahead} from {behind}: {evidence}."
    return PairedTest(
        first, second, len(leads), wins[first], wins[second], p, adjusted, better, sentence
    )


def spell_p(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
