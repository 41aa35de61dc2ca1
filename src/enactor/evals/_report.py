"""An eval's results in the terminal, as JSON and as CSV, and the words that the page shares."""

import csv
import io
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from itertools import zip_longest
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from enactor._errors import UsageError
from enactor._text import counted, one_line, visible
from enactor.evals._results import FAILURES, SUMMARY_FORMAT, Results, Trial
from enactor.evals._statistics import (
    Comparison,
    Figures,
    by_kind,
    by_mode,
    failure_of,
    is_partial,
    paired_tests,
    planned_trials,
)
from enactor.tools import to_jsonable

ReportPath = str | os.PathLike[str]


def save(text: str, path: ReportPath) -> None:
    data = text.encode(errors="backslashreplace")
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)
    except OSError as error:
        raise UsageError(
            f"Cannot write the report {os.fspath(path)}: {error.strerror}. Choose another path."
        ) from None


Rows = list[list[str]]  # the first row and the first column are headings


def scope(results: Results) -> str:
    repeats = f", {results.repeats} repeats each" if results.repeats > 1 else ""
    return f"{results.model}, {counted(len(results.tasks), 'task')}{repeats}"


def partial_notice(results: Results) -> str | None:
    if not is_partial(results):
        return None
    done = f"{len(results.trials):,} of {counted(planned_trials(results), 'trial')}"
    return f"Partial results: {done} ran. {results.stopped or ''}".strip()


def verdict(comparison: Comparison) -> str:
    return f"{'Worse' if comparison.is_worse else 'No worse'} than the eval {comparison.earlier}"


def trace_command(results: Results, run: str) -> str:
    journal = ["--journal", results.journal] if results.journal else []
    return shlex.join(["enactor", "trace", run, *journal])


def spell_cost(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    if 0 < dollars < 0.0001:
        return "<$0.0001"
    return f"${dollars:.4f}" if 0 < dollars < 1 else f"${dollars:,.2f}"


def spell_rate(rate: float) -> str:
    """Rounding never turns some into none, or most into all."""
    return f"{min(max(rate, 0.01), 0.99) if 0 < rate < 1 else rate:.0%}"


def spell_interval(interval: tuple[float, float]) -> str:
    return "-".join(map(spell_rate, interval)).replace("%", "", 1)


def mode_rows(modes: Mapping[str, Figures]) -> Rows:
    labels = ["Passed", "Success", "95% interval", "Mean actions", "Mean tool calls"]
    labels += ["Mean turns", "Mean input tokens", "Mean output tokens", "Mean seconds"]
    labels += ["Total cost"]
    columns = [_mode_column(f) if f.tasks else ["-"] * len(labels) for f in modes.values()]
    return [["", *modes], *map(list, zip(labels, *columns, strict=True))]


def failure_rows(modes: Mapping[str, Figures]) -> Rows:
    rows: Rows = [
        [failure, *(f"{figures.failures[failure]:,}" for figures in modes.values())]
        for failure in FAILURES
        if any(figures.failures[failure] for figures in modes.values())
    ]
    return [["Failures", *modes], *rows] if rows else []


def kind_rows(results: Results) -> Rows:
    rows = [
        [kind, *(f"{f.passed}/{f.tasks}" if f.tasks else "-" for f in modes.values())]
        for kind, modes in by_kind(results).items()
    ]
    return [["Passed, by kind", *results.modes], *rows] if rows else []


def _mode_column(figures: Figures) -> list[str]:
    assert figures.rate is not None
    assert figures.interval is not None
    count = figures.tasks
    return [
        f"{figures.passed}/{count}",
        spell_rate(figures.rate),
        spell_interval(figures.interval),
        *(f"{total / count:,.1f}" for total in (figures.actions, figures.calls, figures.turns)),
        *(f"{total / count:,.0f}" for total in (figures.input_tokens, figures.output_tokens)),
        f"{figures.seconds / count:,.2f}",
        spell_cost(figures.cost),
    ]


_MAX_FAILED_TRIALS = 8
_MAX_NAMED_TASKS = 12


def print_report(results: Results, console: Console, comparison: Comparison | None = None) -> None:
    """Every piece is a `Text`, so that none is read as markup."""
    console.print(Group(*_sections(results)))
    if failed := list(_failed_trials(results)):
        console.print(Group(Text(), *failed))
        if results.journal:  # not wrapped, so that it can be copied
            command = trace_command(results, "RUN")
            console.print(_text(f"See why: {command}", "dim"), soft_wrap=True)
    if comparison:
        console.print(Group(Text(), *_changes(comparison)))


def _sections(results: Results) -> Iterator[RenderableType]:
    modes = by_mode(results)
    yield _text(results.suite, "bold") + _text(f"  {scope(results)}")
    if notice := partial_notice(results):
        yield _text(notice, "bold yellow")
    yield Text()
    yield _table(mode_rows(modes), failure_rows(modes), kind_rows(results))
    for test in paired_tests(results):
        yield _text(test.sentence, "bold" if test.better else "")


def _table(main: Rows, *others: Rows) -> Table:
    """One table for all, so that each mode keeps its column."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, caption=Text(" "))
    for index, heading in enumerate(main[0]):
        table.add_column(_text(heading), justify="right" if index else "left", overflow="fold")
    for label, *cells in main[1:]:
        table.add_row(*map(_text, [label, *cells]), style="bold" if label == "Success" else "")
    for headings, *rows in filter(None, others):
        table.add_row()
        table.add_row(_text(headings[0], "bold"))
        for label, *cells in rows:
            table.add_row(*map(_text, [one_line(label, 28), *cells]))
    return table


def _failed_trials(results: Results) -> Iterator[Text]:
    of_modes = ([t for t in results.trials if t.mode == m and not t.passed] for m in results.modes)
    failed = [trial for in_turn in zip_longest(*of_modes) for trial in in_turn if trial]
    for trial in failed[:_MAX_FAILED_TRIALS]:
        line = _text(one_line(trial.task, 40), "bold") + _text(f" in {trial.mode}: ")
        run = f"  {trial.run}" if results.journal else ""
        yield line + _text(str(failure_of(trial)), "red") + _text(run, "dim")
        if trial.reason:
            yield _text(f"  {one_line(trial.reason, 150)}")
    if (more := len(failed) - _MAX_FAILED_TRIALS) > 0:
        yield _text(f"{more:,} more failed. The HTML, CSV and JSON reports list them all.", "dim")


def _changes(comparison: Comparison) -> Iterator[Text]:
    yield _text(verdict(comparison), "bold red" if comparison.is_worse else "bold green")
    for change in comparison.modes.values():
        yield _text(change.sentence, "red" if change.is_worse else "")
        for label, tasks in (("failed", change.newly_failed), ("passed", change.newly_passed)):
            if tasks:
                named = ", ".join(one_line(task, 40) for task in tasks[:_MAX_NAMED_TASKS])
                more = len(tasks) - _MAX_NAMED_TASKS
                yield _text(f"  Newly {label}: {named}{f' and {more:,} more' if more > 0 else ''}")
    for note in comparison.notes:
        yield _text(note, "yellow")


def _text(text: str, style: str = "") -> Text:
    return Text.assemble((visible(text), style))


def summary(results: Results, comparison: Comparison | None = None) -> dict[str, Any]:
    """Strict JSON data: the results as they are, and the figures computed from them."""
    data: dict[str, Any] = to_jsonable(
        {
            "format": SUMMARY_FORMAT,
            **asdict(results),
            "partial": is_partial(results),
            "modes": {mode: asdict(figures) for mode, figures in by_mode(results).items()},
            "kinds": {
                kind: {mode: asdict(figures) for mode, figures in modes.items()}
                for kind, modes in by_kind(results).items()
            },
            "tests": [asdict(test) for test in paired_tests(results)],
            "comparison": asdict(comparison) if comparison else None,
        }
    )
    return data


_BOM = "\ufeff"  # without it, Excel does not read UTF-8
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
_SURVIVES_AS_NUMBER = re.compile(r"(?=.{1,11}$)(?!-0$)-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
_FORMULA = re.compile(r"['\t\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # also in full width
# Numbers such as 007 and 1e5, amounts, dates, times and truth values.
_CONVERTED = re.compile(
    rf"(?=.*\d)([\d\s.,:/%$€£()+-]|(?<=[\d.])e|{_MONTH}|[ap]m)+|\s*(true|false)\s*", re.IGNORECASE
)


def write_csv(results: Results, path: ReportPath, comparison: Comparison | None = None) -> None:
    """A trial a row, in a form that a spreadsheet neither runs nor rewrites."""
    notes = {task.id: task for task in results.tasks}
    partial = is_partial(results)
    columns = [*(field.name for field in fields(Trial)), "kind", "prompt", "expect", "partial"]
    out = io.StringIO()
    writer = csv.DictWriter(out, [*columns, "change"] if comparison else columns)
    writer.writeheader()
    for trial in results.trials:
        row = asdict(trial) | {
            "failure": failure_of(trial),
            "cost": "unknown" if trial.cost is None else trial.cost,
            "warnings": "\n".join(trial.warnings),
            "partial": partial,
        }
        if note := notes.get(trial.task):
            row |= {"kind": note.kind, "prompt": note.task, "expect": note.expect}
        if comparison:
            row["change"] = _change(trial, comparison)
        writer.writerow({name: _cell(value) for name, value in row.items()})
    save(_BOM + out.getvalue(), path)


def _change(trial: Trial, comparison: Comparison) -> str:
    change = comparison.modes.get(trial.mode)
    if change and trial.task in change.newly_failed:
        return "newly_failed"
    return "newly_passed" if change and trial.task in change.newly_passed else ""


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = visible(value)
    is_at_risk = _FORMULA.match(text) or _CONVERTED.fullmatch(text)
    return f"'{text}" if is_at_risk and not _SURVIVES_AS_NUMBER.fullmatch(text) else text
