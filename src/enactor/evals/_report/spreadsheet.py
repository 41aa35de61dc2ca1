"""The trials as CSV, one a row, in a form that a spreadsheet neither runs nor rewrites."""

import csv
import io
import re
from dataclasses import asdict, fields

from enactor._text import visible
from enactor.evals._report.comparison import Comparison
from enactor.evals._report.figures import failure_of, is_partial
from enactor.evals._report.files import ReportPath, save
from enactor.evals._results import Results, Trial

_BOM = "\ufeff"  # without it, Excel does not read UTF-8
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
_SURVIVES_AS_NUMBER = re.compile(r"(?=.{1,11}$)(?!-0$)-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
_FORMULA = re.compile(r"['\t\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # also in full width
# Numbers such as 007 and 1e5, amounts, dates, times and truth values.
_CONVERTED = re.compile(
    rf"(?=.*\d)([\d\s.,:/%$€£()+-]|(?<=[\d.])e|{_MONTH}|[ap]m)+|\s*(true|false)\s*", re.IGNORECASE
)


def write_csv(results: Results, path: ReportPath, comparison: Comparison | None = None) -> None:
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
