"""The flags of `enactor changes` and `enactor undo`."""

from typing import Annotated

import typer

from enactor.cli import _flags as option
from enactor.cli._exit import Exit, guarded

commands = typer.Typer()

_Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or the start of it.")]


@commands.command("changes")
def _changes(
    run: _Run,
    diff: Annotated[bool, typer.Option("--diff", help="Show the lines that changed.")] = False,
    journal: option.Journal = None,
    as_json: option.Json = False,
) -> Exit:
    """List what a run created, changed and deleted in its workspace."""
    from enactor.cli._changes import show_changes

    return guarded(as_json, lambda terminal: show_changes(terminal, run, journal, diff))


@commands.command("undo")
def _undo(run: _Run, journal: option.Journal = None, as_json: option.Json = False) -> Exit:
    """Put back what a run changed in its workspace.

    Whatever has changed again since is left alone, and the exit status is then 1. The effects of
    tools outside the workspace are not undone.
    """
    from enactor.cli._changes import undo_run

    return guarded(as_json, lambda terminal: undo_run(terminal, run, journal))
