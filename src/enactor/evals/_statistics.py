"""The figures that every report shows, and an eval against an earlier one.

The unit is always the task, since its repeats are not independent.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations
from statistics import NormalDist, mean

from enactor._errors import UsageError
from enactor._text import counted
from enactor.evals._results import FAILURES, Failure, Results, Trial

SIGNIFICANCE = 0.05
_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)


def wilson_interval(rate: float, tasks: int) -> tuple[float, float]:
    """The 95% interval of a pass rate.

    With repeats it errs on the wide side: a share of passes varies no more than a single pass.
    """
    pull = _Z**2 / tasks
    centre = (rate + pull / 2) / (1 + pull)
    half = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return 0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half


def sign_flip_p(differences: Iterable[int]) -> float:
    """The exact chance of a total this far from 0, if each difference could have either sign.

    For differences of -1, 0 and 1 this is McNemar's exact test.
    """
    unequal = [difference for difference in differences if difference]
    chances = [1.0]  # of each sum of the differences that came out positive
    for difference in unequal:
        gap = [0.0] * abs(difference)
        chances = [(a + b) / 2 for a, b in zip(chances + gap, gap + chances, strict=True)]
    gained = sum(difference for difference in unequal if difference > 0)
    smaller_side = min(gained, len(chances) - 1 - gained)
    return min(1.0, 2 * math.fsum(chances[: smaller_side + 1]))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, raised so that the chance of any false alarm among them stays in bounds."""
    adjusted = [0.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, p_values[index] * (len(p_values) - rank))
        adjusted[index] = min(1.0, highest)
    return adjusted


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


@dataclass(frozen=True)
class ModeChange:
    tasks: int  # that both evals ran
    earlier_rate: float
    rate: float
    newly_failed: list[str]  # with repeats: pass less often than they did
    newly_passed: list[str]
    p_adjusted: float
    is_worse: bool
    sentence: str


@dataclass(frozen=True)
class Comparison:
    earlier: str  # its id
    allowed_drop: float
    is_worse: bool
    modes: dict[str, ModeChange]
    notes: list[str]  # on what else differs between the two


def compare(earlier: Results, now: Results, allowed_drop: float = 0.0) -> Comparison:
    """It is worse if any mode's pass rate on the shared tasks fell by more than `allowed_drop`.

    Significance is reported but not required: five tasks that all break would never reach it.
    """
    check_allowed_drop(allowed_drop)
    shared = _shared_outcomes(earlier, now)
    p_values = holm([sign_flip_p(differences(*pair)) for pair in shared.values()])
    modes = {
        mode: _change(mode, *shared[mode], p, allowed_drop)
        for mode, p in zip(shared, p_values, strict=True)
    }
    is_worse = any(change.is_worse for change in modes.values())
    return Comparison(earlier.id, allowed_drop, is_worse, modes, _notes(earlier, now, modes))


def check_allowed_drop(allowed_drop: float) -> None:
    if not 0 <= allowed_drop <= 1:
        raise UsageError(
            f"The allowed drop is a share from 0 to 1, such as 0.05 for five points, "
            f"not {allowed_drop:g}."
        )


def _shared_outcomes(earlier: Results, now: Results) -> dict[str, tuple[Outcomes, Outcomes]]:
    if not set(earlier.modes) & set(now.modes):
        raise UsageError(
            f"The two evals share no mode: the earlier ran {', '.join(earlier.modes)}, and this "
            f"one {', '.join(now.modes)}. Give the same --modes."
        )
    shared = {}
    for mode in now.modes:
        before, after = outcomes_in(earlier.trials, mode), outcomes_in(now.trials, mode)
        if ids := [task.id for task in now.tasks if task.id in before and task.id in after]:
            shared[mode] = {task: before[task] for task in ids}, {task: after[task] for task in ids}
    if not shared:
        raise UsageError(
            f"The two evals ran no task in common: the earlier is of {earlier.suite}, and this one "
            f"of {now.suite}. Tasks are matched by id, so compare results of the same suite."
        )
    return shared


def _change(mode: str, before: Outcomes, after: Outcomes, p: float, allowed: float) -> ModeChange:
    was, rate = pass_rate(before.values()), pass_rate(after.values())
    gains = {task: pass_rate([after[task]]) - pass_rate([before[task]]) for task in after}
    is_worse = float(was - rate) > allowed
    tasks = counted(len(after), "task")
    if rate == was:
        sentence = f"{mode} stayed at {float(rate):.1%} on {tasks}."
    else:
        moved = f"{'rose' if rate > was else 'fell'} from {float(was):.1%} to {float(rate):.1%}"
        excuse = ", within the allowed drop" if rate < was and not is_worse else ""
        chance = "is unlikely to be" if p < SIGNIFICANCE else "may be"
        sentence = f"{mode} {moved} on {tasks}{excuse}. That {chance} chance ({spell_p(p)})."
    return ModeChange(
        tasks=len(after),
        earlier_rate=float(was),
        rate=float(rate),
        newly_failed=[task for task, gain in gains.items() if gain < 0],
        newly_passed=[task for task, gain in gains.items() if gain > 0],
        p_adjusted=p,
        is_worse=is_worse,
        sentence=sentence,
    )


def _notes(earlier: Results, now: Results, modes: dict[str, ModeChange]) -> list[str]:
    notes = []
    if earlier.model != now.model:
        notes.append(f"The earlier eval ran {earlier.model}.")
    if is_partial(earlier):
        notes.append("The earlier eval is partial.")
    if left_out := [mode for mode in dict.fromkeys(earlier.modes + now.modes) if mode not in modes]:
        notes.append(f"Not compared, since only one eval ran it: {', '.join(left_out)}.")
    if unshared := {t.task for t in earlier.trials} ^ {t.task for t in now.trials}:
        notes.append(f"Not compared: {counted(len(unshared), 'task')} that only one eval ran.")
    asked = {task.id: (task.task, task.expect) for task in earlier.tasks}
    if edited := sum(t.id in asked and asked[t.id] != (t.task, t.expect) for t in now.tasks):
        notes.append(f"The wording or expected answer of {counted(edited, 'task')} has changed.")
    return notes
