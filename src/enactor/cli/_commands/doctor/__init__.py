"""`enactor doctor`: what confines code on this machine, whether it holds, and what has changed."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table

from enactor.cli._commands.doctor.checks import Check
from enactor.cli._commands.doctor.diagnosis import Choice, Diagnosis, Kernel, diagnose
from enactor.cli._commands.doctor.drift import Change, Drift, spell
from enactor.cli._config import load_config
from enactor.cli._exit import Exit
from enactor.cli._flags import CommonFlags, Flags, command
from enactor.cli._terminal import Terminal, styled


@command(CommonFlags, "as_json")
def main(terminal: Terminal, flags: Flags) -> Exit:
    diagnosis = diagnose(load_config(flags.config), flags.backend, flags.journal)
    if terminal.as_json:
        terminal.output_json(diagnosis)
    else:
        terminal.output_layout(lay_out(diagnosis))
        if (drift := diagnosis.drift) and drift.changes != []:
            # Not laid out, since a wrapped line would no longer be TOML.
            terminal.output(f"\nTo go back, put this in enactor.toml:\n\n{drift.config}")
    if diagnosis.error:
        terminal.error(diagnosis.error)
    return Exit.of(diagnosis.status)


Cell = str | tuple[str, str]  # a text, or a text and its style
Row = tuple[Cell, ...]

_VERDICTS = {
    "passed": ("pass", "green"),
    "failed": ("FAIL", "bold red"),
    "inconclusive": ("UNSURE", "bold yellow"),
    "inexpressible": ("n/a", "dim"),
}
_STRENGTH_STYLES = {"hard": "green", "soft": "yellow"}
_NOT_TRIED = ("not tried", "dim")


def lay_out(diagnosis: Diagnosis) -> RenderableType:
    sections = [_section("Kernel", _kernel_rows(diagnosis.kernel))]
    if choice := diagnosis.sandbox:
        sections.append(_section("Sandbox", _choice_rows(choice)))
        note = "hard: cannot be passed; soft: the action is ended just past it"
        sections.append(_section("Limits", _limit_rows(choice), note))
    if checks := diagnosis.checks:
        rows = ((_VERDICTS[check.verdict], check.name, (check.evidence, "dim")) for check in checks)
        sections.append(_section("Checks", rows, _tally(checks)))
    sections += _drift_sections(diagnosis.drift)
    return Group(*[part for section in sections for part in ("", section)][1:])


def _section(title: str, rows: Iterable[Row], note: str = "") -> RenderableType:
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*map(styled, row))
    for column in table.columns:
        column.overflow = "fold"  # an image's digest must not be cut short
    heading = styled((title, "bold"), (note and f"  {note}", "dim"))
    return Group(heading, Padding(table, (0, 0, 0, 2), expand=False)) if table.rows else heading


def _kernel_rows(kernel: Kernel) -> Iterator[Row]:
    yield "version", kernel.version
    yield "user", kernel.user
    yield "Landlock", f"ABI {kernel.landlock_abi}" if kernel.landlock_abi else ("no", "yellow")
    for gap in kernel.landlock_lacks or ():
        yield "", (f"lacks {gap}", "dim")
    yield "seccomp", _availability(kernel.seccomp, kernel.why_not_native)
    yield "namespaces", _availability(kernel.namespaces, kernel.why_not_namespaces)
    yield "cgroups", f"{kernel.cgroups or 'none'}; the native backend needs none"


def _availability(works: bool | None, why_not: str | None) -> Cell:
    if works is None:
        return _NOT_TRIED
    return "yes" if works else (f"no: {why_not}", "yellow")


def _choice_rows(choice: Choice) -> Iterator[Row]:
    yield "backend", f"{choice.backend} ({choice.why_backend})"
    yield "tier", f"{choice.tier} ({choice.why_tier})" if choice.why_tier else choice.tier
    yield from choice.container.items()
    if choice.preload:
        yield "preload", spell(choice.preload)


def _limit_rows(choice: Choice) -> Iterator[Row]:
    figures = {name: f"{limit.value:,}" for name, limit in choice.limits.items()}
    width = max(map(len, figures.values()))
    for name, limit in choice.limits.items():
        yield name, figures[name].rjust(width), (limit.strength, _STRENGTH_STYLES[limit.strength])


def _tally(checks: list[Check]) -> str:
    counts = Counter(check.verdict for check in checks)
    tally = f"{counts['passed']} of {len(checks)} passed"
    if untried := counts["inexpressible"]:
        tally += f"; {untried} cannot be expressed here, so they show nothing"
    return tally


def _drift_sections(drift: Drift | None) -> Iterator[RenderableType]:
    if drift is None:
        yield _section("Drift", (), "found no earlier run to compare with")
        return
    since = f"since {drift.run} ({drift.started})"
    if drift.changes is None:
        yield _section("Drift", (), f"unknown {since}")
    else:
        note = since if drift.changes else f"none {since}"
        yield _section("Drift", map(_change_row, drift.changes), note)
    if drift.earlier_changes:
        note = f"the last two runs differ: from {drift.earlier_run} to {drift.run}"
        yield _section("Earlier drift", map(_change_row, drift.earlier_changes), note)


def _change_row(change: Change) -> Row:
    return change.setting, spell(change.before), ("->", "dim"), (spell(change.after), "yellow")
