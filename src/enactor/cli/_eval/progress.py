"""How far an eval is, on stderr: a bar on a terminal, and otherwise a line for each trial."""

from typing import Self

from rich import progress

from enactor._text import one_line
from enactor.cli._terminal import Terminal
from enactor.evals import Results, Trial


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
