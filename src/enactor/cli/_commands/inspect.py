"""The flags of `enactor runs` and `enactor trace`."""

from typing import Annotated

import typer
from typer import Argument, Option

from enactor.cli import _flags as option
from enactor.cli._exit import Exit, guarded

commands = typer.Typer()


@commands.command("runs")
def _runs(
    status: Annotated[
        str | None,
        Option(
            "--status",
            metavar="STATUS",
            help="running, paused, interrupted, done, failed or cancelled.",
        ),
    ] = None,
    tool: Annotated[
        str | None, Option("--tool", metavar="GLOB", help="Only runs that called such a tool.")
    ] = None,
    since: Annotated[
        str | None,
        Option("--since", metavar="AGE|DATE", help="Only runs started since: 7d, 2026-01-31."),
    ] = None,
    limit: Annotated[
        int | None, Option("--limit", metavar="N", min=1, help="List the newest N. Default: 20.")
    ] = None,
    counts: Annotated[bool, Option("--counts", help="Count calls by tool and status.")] = False,
    prune: Annotated[
        str | None,
        Option("--prune", metavar="AGE", help="Remove runs that finished this long ago: 30d."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what --prune would remove.")] = False,
    journal: option.Journal = None,
    as_json: option.Json = False,
) -> Exit:
    """List the recorded runs, count their calls, or remove old ones."""
    from enactor.cli._runs import RunsFlags, run_runs

    flags = RunsFlags(status, tool, since, limit, counts, prune, dry_run, journal)
    return guarded(as_json, lambda terminal: run_runs(terminal, flags))


@commands.command("trace")
def _trace(
    run: Annotated[str, Argument(metavar="RUN", help="A run's id, or the start of it.")],
    journal: option.Journal = None,
    as_json: option.Json = False,
) -> Exit:
    """Show a run's steps and calls, and who allowed each call."""
    from enactor.cli._trace import show_trace

    return guarded(as_json, lambda terminal: show_trace(terminal, run, journal))
