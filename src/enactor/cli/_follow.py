"""Following a run to its end or its pause: printing how it ended, and how to resume it."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from enactor._errors import JournalError, SandboxError, UsageError
from enactor._text import counted
from enactor.cli._approval import show_pending
from enactor.cli._exit import Exit
from enactor.cli._progress import Progress
from enactor.cli._terminal import Terminal
from enactor.gate import Call, Plan
from enactor.journal import IN_MEMORY, default_path, locate, open_journal
from enactor.session import Driver, LiveSession, Result
from enactor.tools import public_fields, to_text

if TYPE_CHECKING:
    from enactor.agent import Run, Runner
    from enactor.models import Usage


@dataclass(frozen=True)
class ResumeHint:
    """Tells the user the exact command that goes on with an unfinished run."""

    terminal: Terminal
    journal: str | None
    overrides: Sequence[str] = ()  # flags that the run does not remember

    @classmethod
    def of(cls, terminal: Terminal, journal: str | None, overrides: Sequence[str] = ()) -> Self:
        """Call it before any tools file runs, since that may change the working folder."""
        path = locate(journal)
        is_named = journal or path != os.path.expanduser(default_path())  # as a relative one is
        return cls(terminal, path if is_named else None, overrides)

    def show(self, run_id: str, pending: Sequence[Call] = (), plan: Plan | None = None) -> None:
        if self.journal == IN_MEMORY and pending:
            self.terminal.say("It cannot be resumed, because its journal was :memory:.")
        if not self._is_open(run_id):
            return
        if not pending:
            self.terminal.say("To go on: ", (self._command(run_id), "bold"))
        # By id, never `all`: the command then covers only the calls that were shown with it.
        for decision in ("approve", "deny") if pending else ():
            words = [word for call in pending for word in (f"--{decision}", call.id)]
            self.terminal.say(f"To {decision}: ", (self._command(run_id, *words), "bold"))
        if pending and plan and len(plan.calls) > len(pending):
            whole = self._command(run_id, "--approve", plan.id)
            self.terminal.say("To approve the whole plan: ", (whole, "bold"))

    def interrupted(self, run_id: str) -> Exit:
        status = "interrupted" if self._is_open(run_id) else "cancelled"
        self.terminal.fail("Interrupted.", status=status, id=run_id)
        self.show(run_id)
        return Exit.INTERRUPTED

    def show_way_back(self, run_id: str) -> None:
        """To the chat whose last turn this was."""
        if (self.journal or default_path()) != IN_MEMORY:
            lead = "Then, to come back: " if self._is_open(run_id) else "To come back: "
            self.terminal.say(lead, (self._spelled("chat", "--after", run_id), "bold"))

    def show_pictures(self, run: Run) -> None:
        """A terminal cannot show them, and they are not files."""
        count = sum(artifact.data is not None for artifact in run.artifacts)
        if count and (self.journal or default_path()) != IN_MEMORY:
            command = replace(self, overrides=())._spelled("view", run.id)
            self.terminal.say(f"To see {counted(count, 'picture')}: ", (command, "bold"))

    def _command(self, run_id: str, *decisions: str) -> str:
        return self._spelled("resume", run_id, *decisions)

    def _spelled(self, *words: str) -> str:
        journal = ["--journal", self.journal] if self.journal else []
        return shlex.join(["enactor", *words, *journal, *self.overrides])

    def _is_open(self, run_id: str) -> bool:
        try:
            with contextlib.ExitStack() as cleanup:
                journal = open_journal(self.journal)
                cleanup.callback(journal.release)
                return journal.run(run_id).ended is None
        except UsageError:  # it was never recorded
            return False
        except JournalError:  # so its end cannot have been recorded either
            return True


def follow_session(
    session: LiveSession, act: Callable[[Driver], Result], progress: Progress, hint: ResumeHint
) -> Exit:
    """Show an action to its end or its pause, and close the session."""
    terminal, run_id = hint.terminal, session.id
    driver = Driver(on_call=lambda *_: progress.count_call(), ends_process=True)
    try:
        with contextlib.closing(session):
            for warning in session.toolbox.warnings:
                terminal.warn(warning)
            with progress:
                result = session.answered(act(driver))
            usage = _helper_usage(session)
    except KeyboardInterrupt:
        return hint.interrupted(run_id)
    except (JournalError, SandboxError) as error:
        terminal.fail(str(error), id=run_id)
        hint.show(run_id)
        return Exit.FAILED
    for warning in session.log.warnings:
        terminal.warn(warning)
    progress.show_calls(result.calls)
    if terminal.is_live:
        terminal.say((f"{run_id}: {progress.totals(usage)}", "dim"))
    status = _report_result(terminal, run_id, result)
    hint.show(run_id, result.pending, result.plan)
    return status


def _helper_usage(session: LiveSession) -> Usage | None:
    if session.toolbox.helper is None:
        return None
    from enactor.agent import helper_usage

    return helper_usage(session.log.journal, session.id)


def follow_agent(
    runner: Runner, work: Callable[[], Run], progress: Progress, hint: ResumeHint
) -> Exit:
    """Show a run to its end or its pause, and close the agent."""
    terminal = hint.terminal
    # A misspelt policy is worth knowing about before the model acts.
    early_warnings = runner.warnings
    try:
        with contextlib.closing(runner):
            for warning in early_warnings:
                terminal.warn(warning)
            with progress:
                run = work()
    except KeyboardInterrupt:
        if progress.run_id is None:
            raise
        return hint.interrupted(progress.run_id)
    return show_ending(run, progress, hint, early_warnings)


def show_ending(run: Run, progress: Progress, hint: ResumeHint, warned: Sequence[str]) -> Exit:
    """`warned` are the warnings that have been shown already."""
    terminal = hint.terminal
    for warning in run.warnings:
        if warning not in warned:
            terminal.warn(warning)
    is_helped = run.usage.requests > sum(step.usage.requests for step in run.steps)
    terminal.say((f"{run.id}: {progress.totals(run.usage if is_helped else None)}", "dim"))
    status = _report_run(terminal, run)
    hint.show_pictures(run)
    hint.show(run.id, run.pending if run.status == "paused" else (), run.plan)
    return status


def _report_result(terminal: Terminal, run_id: str, result: Result) -> Exit:
    if terminal.as_json:
        terminal.output_json({"id": run_id} | public_fields(result))
        return Exit.of(result.status)
    terminal.output(result.stdout)
    if result.stderr:
        terminal.say(result.stderr.removesuffix("\n"))
    terminal.output(to_text(result.value) if result._final else result._shown or "")
    if result.error:
        terminal.say((result.error.rstrip("\n"), "red"))
    if result.status == "paused":
        show_pending(terminal, run_id, result.pending, result.plan)
    return Exit.of(result.status)


def _report_run(terminal: Terminal, run: Run) -> Exit:
    if terminal.as_json:
        terminal.output_json(run)
    elif run.status == "done":
        terminal.output(to_text(run.answer))
    elif run.status == "paused":
        show_pending(terminal, run.id, run.pending, run.plan)
    else:
        terminal.error(run.error or f"The run was {run.status}.")
    return Exit.of(run.status)
