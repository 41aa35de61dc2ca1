"""The flags of `enactor replay`."""

from typing import Annotated

import typer

from enactor.cli import _flags as option
from enactor.cli._exit import Exit, guarded

commands = typer.Typer()

_Live = Annotated[
    bool, typer.Option("--live", help="Issue the reads again, and compare their results.")
]


@commands.command("replay")
def _replay(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The id of the run.")],
    live: _Live = False,
    tools: option.Tools = None,
    mcp: option.Mcp = None,
    backend: option.Backend = None,
    journal: option.Journal = None,
    config: option.Config = None,
    as_json: option.Json = False,
) -> Exit:
    """Run a run's code again, and report the first difference.

    It gets the recorded results: no model is asked and, without --live, no tool runs. The exit
    status is 0 if all is the same, and 1 if not.
    """
    from enactor.cli._options import Flags
    from enactor.cli._replay import replay_run

    flags = Flags(tools=tools or (), mcp=mcp or (), backend=backend, journal=journal, config=config)
    return guarded(as_json, lambda terminal: replay_run(terminal, flags, run, live))
