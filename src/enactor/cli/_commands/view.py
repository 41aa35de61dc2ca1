"""The flags of `enactor view`."""

from typing import Annotated

import typer
from typer import Argument, Option

from enactor.cli import _flags as option
from enactor.cli._exit import Exit, guarded

commands = typer.Typer()


@commands.command("view")
def _view(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="The run to open. Default: the newest.")
    ] = None,
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="Default: any free port.")
    ] = 0,
    journal: option.Journal = None,
) -> Exit:
    """Browse runs, and approve or deny calls, on a local page."""
    from enactor.cli._view import view

    return guarded(False, lambda terminal: view(terminal, run, port, journal))
