"""`enactor run`: one task for an agent."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from enactor._threads import Origin
from enactor.cli._approval import approver_for
from enactor.cli._config import load_config
from enactor.cli._exit import Exit
from enactor.cli._follow import WayBack, report_run, way_back
from enactor.cli._options import Flags, open_runner
from enactor.cli._progress import Progress
from enactor.cli._terminal import Terminal
from enactor.journal import find_run, reading

if TYPE_CHECKING:
    from enactor.agent import Run, Runner


def run_task(
    terminal: Terminal, flags: Flags, task: str, after: str | None, images: Sequence[Path] = ()
) -> Exit:
    progress, back = Progress(terminal), way_back(terminal, flags.journal)
    if after is not None:
        with reading(back.journal) as journal:
            after = find_run(journal, after)
    runner = open_runner(flags, load_config(flags.config), approver_for(terminal, progress))
    work = partial(runner.start, task, Origin(), progress, images=images, after=after)
    return follow_agent(runner, work, progress, back)


def follow_agent(
    runner: Runner, work: Callable[[], Run], progress: Progress, back: WayBack
) -> Exit:
    """Show a run to its end or its pause, and close the agent."""
    terminal = back.terminal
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
        return back.interrupted(progress.run_id)
    for warning in run.warnings:
        if warning not in early_warnings:
            terminal.warn(warning)
    terminal.say((f"{run.id}: {progress.totals()}", "dim"))
    status = report_run(terminal, run)
    back.show(run.id, run.pending if run.status == "paused" else ())
    return status
