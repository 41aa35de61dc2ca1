"""`enactor runs`: list runs, count their calls, or prune them."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, get_args

from rich.cells import cell_len
from rich.text import Text
from typer import Option

from enactor._errors import UsageError
from enactor._text import counted, one_line, visible
from enactor.cli._exit import Exit
from enactor.cli._flags import Flags, command
from enactor.cli._terminal import Terminal, spell_moment, status_style, styled
from enactor.gate import public_runs
from enactor.journal import Journal, RunFilter, RunStatus, RunSummary, count_calls, prune, reading
from enactor.session import contents_of
from enactor.tools import public_fields

_STATUSES = (*get_args(RunStatus), "interrupted")
_DEFAULT_LIMIT = _NAMED_RUNS = 20
_AGE = re.compile(r"([0-9]+(?:\.[0-9]+)?)(s|min|m|h|d|w)")
_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


@dataclass(frozen=True, kw_only=True)
class RunsFlags(Flags):
    status: Annotated[
        str | None,
        Option(
            "--status",
            metavar="STATUS",
            help="List only runs that are running, paused, interrupted, done, failed or cancelled.",
        ),
    ] = None
    tool: Annotated[
        str | None,
        Option(
            "--tool", metavar="GLOB", help="List only runs that called a tool whose name matches."
        ),
    ] = None
    since: Annotated[
        str | None,
        Option(
            "--since",
            metavar="AGE|DATE",
            help="List only runs that started since then, such as 7d or 2026-01-31.",
        ),
    ] = None
    limit: Annotated[
        int | None, Option("--limit", metavar="N", min=1, help="List the newest N. Default: 20.")
    ] = None
    counts: Annotated[bool, Option("--counts", help="Count calls by tool and status.")] = False
    prune: Annotated[
        str | None,
        Option(
            "--prune",
            metavar="AGE",
            help="Remove the runs that finished at least this long ago, such as 30d.",
        ),
    ] = None
    dry_run: Annotated[bool, Option("--dry-run", help="Say what --prune would remove.")] = False


@command(RunsFlags, "journal", "as_json")
def main(terminal: Terminal, flags: RunsFlags) -> Exit:
    _check(flags)
    since = None if flags.since is None else _parse_moment("--since", flags.since)
    wanted = RunFilter(flags.status, flags.tool, since)
    with reading(flags.journal, may_be_absent=True) as journal:
        if flags.prune is not None:
            return _prune(terminal, journal, _parse_cutoff("--prune", flags.prune), flags.dry_run)
        if flags.counts:
            _count(terminal, journal, wanted)
        else:
            _list(terminal, journal, wanted, flags.limit or _DEFAULT_LIMIT)
    return Exit.DONE


def _check(flags: RunsFlags) -> None:
    if flags.status not in (None, *_STATUSES):
        raise UsageError(f"--status takes one of {', '.join(_STATUSES)}, not {flags.status!r}.")
    if flags.dry_run and flags.prune is None:
        raise UsageError("--dry-run goes with --prune AGE.")
    if flags.counts and flags.limit:
        raise UsageError("--counts covers every matching run. Narrow it with --since, not --limit.")
    filters = (flags.status, flags.tool, flags.since, flags.limit, flags.counts or None)
    if flags.prune is not None and any(each is not None for each in filters):
        raise UsageError(
            "--prune goes by age alone. Leave out --status, --tool, --since, --limit and --counts."
        )


def _parse_moment(flag: str, text: str) -> float:
    """The time that an age or an ISO date names. A date without a zone is local."""
    if age := _AGE.fullmatch(text):
        return time.time() - float(age[1]) * _UNITS[age[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            f"{flag} takes an age such as 90min, 12h, 7d or 2w, or a date such as 2026-01-31, "
            f"not {text!r}."
        ) from None


def _parse_cutoff(flag: str, text: str) -> float:
    """A moment before which things are removed, so that a likely slip is refused."""
    if (age := _AGE.fullmatch(text)) and age[2] == "m":
        raise UsageError(
            f"{flag} {text} could mean minutes or months. Write {age[1]}min, or days such as 90d."
        )
    moment = _parse_moment(flag, text)
    if not age and moment > time.time():
        raise UsageError(f"{flag} {text} is in the future. To remove every finished run, give 0s.")
    return moment


def _list(terminal: Terminal, journal: Journal, wanted: RunFilter, limit: int) -> None:
    runs = public_runs(journal, wanted, limit + 1)
    if terminal.as_json:
        terminal.output_json({"runs": runs[:limit], "more": len(runs) > limit})
    elif runs:
        header = ("RUN", "STATUS", "STARTED", "STEPS", "CALLS", "TASK")
        _table(terminal, header, [_row(run) for run in runs[:limit]])
        if len(runs) > limit:
            terminal.say((f"These are the newest {limit:,}. --limit shows more.", "dim"))
    else:
        terminal.say("No runs are recorded." if wanted == RunFilter() else "No runs match.")


def _row(run: RunSummary) -> Sequence[str]:
    task = "(session)" if run.kind == "session" else one_line(run.task or "", 60)
    return run.id, run.status, spell_moment(run.started), f"{run.steps:,}", f"{run.calls:,}", task


def _count(terminal: Terminal, journal: Journal, wanted: RunFilter) -> None:
    counts = count_calls(journal, wanted)
    if terminal.as_json:
        terminal.output_json({"counts": counts})
    elif counts:
        rows = [(one_line(each.tool, 80), each.status, f"{each.calls:,}") for each in counts]
        _table(terminal, ("TOOL", "STATUS", "CALLS"), rows)
    else:
        terminal.say("No calls match.")


def _prune(terminal: Terminal, journal: Journal, before: float, dry_run: bool) -> Exit:
    pruned = prune(journal, before, contents_of, dry_run=dry_run)
    if terminal.as_json:
        terminal.output_json({"dry_run": dry_run} | public_fields(pruned))
    else:
        terminal.output(
            f"{'Would remove' if dry_run else 'Removed'} {counted(len(pruned.runs), 'run')}, with "
            f"{counted(pruned.rows['calls'], 'call')} and "
            f"{counted(pruned.rows['private_values'], 'private value')}."
        )
        for run_id in pruned.runs[:_NAMED_RUNS]:
            terminal.output(f"  {run_id}")
        if unnamed := pruned.runs[_NAMED_RUNS:]:
            terminal.output(f"  and {len(unnamed):,} more, which --json lists")
        if pruned.continued:
            kept = counted(len(pruned.continued), "old run")
            terminal.output(f"Kept {kept} whose conversation a kept run continues.")
    for warning in pruned.warnings:
        terminal.warn(warning)
    return Exit.FAILED if pruned.warnings else Exit.DONE


def _table(terminal: Terminal, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Never narrowed to fit, since an id that is cut is of no use."""
    cells = [[visible(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines: list[Text] = []
    for row in cells:
        line = styled()
        for name, cell, width in zip(header, row, widths, strict=True):
            gap = " " * (width - cell_len(cell))
            style = "bold" if not lines else status_style(cell) if name == "STATUS" else ""
            line.append(f"{gap}{cell}  " if name in ("STEPS", "CALLS") else f"{cell}{gap}  ", style)
        line.rstrip()
        lines.append(line)
    terminal.output_lines(lines)
