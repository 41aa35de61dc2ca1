"""An eval against an earlier one, for CI."""

from dataclasses import dataclass

from enactor._errors import UsageError
from enactor._text import counted
from enactor.evals._report.figures import (
    Outcomes,
    differences,
    is_partial,
    outcomes_in,
    pass_rate,
    spell_p,
)
from enactor.evals._results import Results
from enactor.evals._statistics import SIGNIFICANCE, holm, sign_flip_p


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
