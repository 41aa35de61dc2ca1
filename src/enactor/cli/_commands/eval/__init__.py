"""`enactor eval`: run a suite's trials, store them, and report."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from rich import progress

from enactor._errors import EnactorError, UsageError
from enactor._text import counted, one_line
from enactor.agent import save_profile
from enactor.cli._commands.eval.plan import (
    EvalFlags,
    ExtentFlags,
    Plan,
    ReportFlags,
    TrialFlags,
    plan_eval,
)
from enactor.cli._exit import Exit
from enactor.cli._flags import CommonFlags, ModelFlags, command
from enactor.cli._terminal import Terminal
from enactor.evals import (
    NOT_APPROVED,
    Comparison,
    Harness,
    Results,
    Slot,
    Store,
    Trial,
    check_allowed_drop,
    compare,
    load_results,
    open_store,
    page_of,
    print_report,
    slots_left,
    summary,
    write_csv,
    write_html,
)
from enactor.journal import IN_MEMORY

_RESUME = "Run the same command to resume."


@command(
    "suite",
    "tools",
    "mcp",
    "workspace",
    ModelFlags,
    "helper_model",
    "model_settings",
    "modes",
    "text_actions",
    "instructions",
    ExtentFlags,
    "max_steps",
    TrialFlags,
    ReportFlags,
    CommonFlags,
    "as_json",
)
def main(terminal: Terminal, flags: EvalFlags) -> Exit:
    """The same command resumes an eval that was interrupted. The exit status is 0 even if tasks
    fail, and 1 if the eval could not finish or did worse than --compare.
    """
    check_allowed_drop(flags.allowed_drop)
    if flags.allowed_drop and not flags.compare:
        raise UsageError("--allowed-drop needs --compare, with the earlier result.")
    earlier = load_results(flags.compare) if flags.compare else None
    plan = plan_eval(flags)
    slots = slots_left(plan.blank)
    if earlier and not _overlap(earlier, slots):
        raise UsageError(f"{flags.compare} has none of these tasks in these modes. Name another.")
    with_code = next((slot for slot in slots if slot.mode != "direct"), slots[0])
    for warning in (*plan.warnings, *plan.trial_runner.rehearse(with_code)):
        terminal.warn(warning)

    with open_store(plan.path, plan.fingerprint, plan.blank) as store:
        _run_trials(terminal, flags, plan, store)
    results = store.results
    if not results.stopped:
        _save_profile(terminal, plan, results)
    comparison = None
    if earlier and _overlap(earlier, results.trials):  # an early stop may leave none
        comparison = compare(earlier, results, flags.allowed_drop)
    _present(terminal, flags, results, comparison, store.path)
    return Exit.FAILED if results.stopped or (comparison and comparison.is_worse) else Exit.DONE


def _overlap(earlier: Results, now: Iterable[Slot | Trial]) -> bool:
    ran = {(trial.task, trial.mode) for trial in earlier.trials}
    return any((each.task, each.mode) in ran for each in now)


def _run_trials(terminal: Terminal, flags: EvalFlags, plan: Plan, store: Store) -> None:
    if done := len(store.results.trials):
        terminal.say(f"Resuming {store.path} after {counted(done, 'trial')}.")
    try:
        with EvalProgress(terminal, store.results) as progress:
            stopped = Harness(plan.trial_runner, store, progress).run(
                flags.concurrency, flags.max_cost
            )
        store.end(stopped and f"{stopped} To resume, run the command with a higher --max-cost.")
    except KeyboardInterrupt as interrupt:
        done = len(store.results.trials)
        interrupt.add_note(f"{store.path} holds {counted(done, 'trial')}. {_RESUME}")
        raise
    except EnactorError as error:
        if not store.results.trials:
            store.path.unlink()
            raise
        if isinstance(error, UsageError):  # such as a check that is broken
            raise
        store.end(f"{error} {_RESUME}")


def _save_profile(terminal: Terminal, plan: Plan, results: Results) -> None:
    """A trial that the provider or a missing approval failed says nothing of the model."""
    outcomes: dict[str, dict[str, bool]] = defaultdict(dict)
    for trial in results.trials:
        if trial.passed or not (trial.failure == "provider_error" or _lacked_approval(trial)):
            outcomes[trial.mode][f"{results.suite}/{trial.task}/{trial.repeat}"] = trial.passed
    try:
        save_profile(results.model, plan.base_url, outcomes, results.journal or IN_MEMORY)
    except EnactorError as error:  # the report matters more
        terminal.warn(str(error))


def _lacked_approval(trial: Trial) -> bool:
    return any(warning.startswith(NOT_APPROVED) for warning in trial.warnings)


def _present(
    terminal: Terminal,
    flags: EvalFlags,
    results: Results,
    comparison: Comparison | None,
    stored: Path,
) -> None:
    page = page_of(stored)
    for path in filter(None, (page, flags.html)):
        write_html(results, path, comparison=comparison)
    if flags.csv:
        write_csv(results, flags.csv, comparison=comparison)
    if terminal.as_json:
        files = {"result": str(stored), "report": str(page)}
        terminal.output_json(summary(results, comparison=comparison) | files)
    else:
        print_report(results, terminal.output_console, comparison=comparison)
    if denied := sum(map(_lacked_approval, results.trials)):
        terminal.warn(
            f"Calls that need approval were denied in {counted(denied, 'trial')}. If the tools "
            "are safe to run for real, pass --approve-writes."
        )
    terminal.say(f"Result: {stored}\nReport: {page}")
    if results.stopped:
        terminal.error(results.stopped)


class EvalProgress:
    def __init__(self, terminal: Terminal, results: Results) -> None:
        self._terminal = terminal
        self._total = len(results.tasks) * len(results.modes) * results.repeats
        self._done = len(results.trials)
        self._passed = sum(trial.passed for trial in results.trials)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("trials, {task.fields[passed]} passed"),
            progress.TimeElapsedColumn(),
            console=terminal.console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._row = self._bar.add_task(
            "", total=self._total, completed=self._done, passed=self._passed
        )

    def __enter__(self) -> Self:
        if self._terminal.is_live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._terminal.is_live:
            self._bar.stop()

    def __call__(self, trial: Trial) -> None:
        self._done += 1
        self._passed += trial.passed
        self._bar.update(self._row, completed=self._done, passed=self._passed)
        if not self._terminal.is_live:
            self._terminal.say(
                f"[{self._done}/{self._total}] {one_line(trial.task, 60)} {trial.mode}: "
                f"{trial.failure or 'passed'} ({trial.seconds:.1f} s)"
            )
