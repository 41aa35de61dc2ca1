"""Printing how a session's action or an agent's run ended."""

from __future__ import annotations

from typing import TYPE_CHECKING

from enactor.cli._approval import show_pending
from enactor.cli._exit import Exit
from enactor.cli._terminal import Terminal
from enactor.session import Result
from enactor.tools import public_fields, to_text

if TYPE_CHECKING:
    from enactor.agent import Run


def report_result(terminal: Terminal, run_id: str, result: Result) -> Exit:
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
        show_pending(terminal, run_id, result.pending)
    return Exit.of(result.status)


def report_run(terminal: Terminal, run: Run) -> Exit:
    if terminal.as_json:
        terminal.output_json(run)
    elif run.status == "done":
        terminal.output(to_text(run.answer))
    elif run.status == "paused":
        show_pending(terminal, run.id, run.pending)
    else:
        terminal.error(run.error or f"The run was {run.status}.")
    return Exit.of(run.status)
