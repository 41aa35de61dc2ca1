"""Suites as spreadsheets save them. Rows are numbered as a spreadsheet shows them."""

import csv
import io
import json
import re
from collections.abc import Iterator

from enactor.evals._suite_files.fields import Row, RowError, field_names, field_of

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_NUMERIC_CELL = re.compile(r"[-+\u2212\d.,\s'\u2019$€£¥₹%±/|]+|[-+]?[\d.,]+[eE][-+]?\d+")
_NUMBER = re.compile(r"\d+(?:[ \u00a0\u202f'\u2019]\d{3}\b|[.,]\d+)*")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_BY_DECIMAL_MARK = {
    ".": re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[^\d.]\d{3})+)(?:\.\d+)?"),
    ",": re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[^\d,]\d{3})+)(?:,\d+)?"),
}


def csv_rows(text: str) -> Iterator[Row]:
    if not text.strip():
        return
    lines = io.StringIO(text).readlines()
    start, delimiter = _find_header(lines)
    (place, header), *records = _records(lines[start:], delimiter, start + 1)
    names = field_names(header, place)
    width = max(column for column, title in enumerate(header, 1) if title)
    rows = {}
    for place, cells in records:
        if any(cells[width:]):
            cause = f"there are more cells than columns. Put text with {delimiter!r} in quotes."
            raise RowError(place, cause)
        if any(cells) and cells != header:
            padded = cells + [""] * len(names)
            rows[place] = {name: cell for name, cell in zip(names, padded, strict=False) if name}
    mark = "." if delimiter == "," else _decimal_mark(list(rows.values()))
    for place, row in rows.items():
        yield Row(place, [(name, _value(name, cell, mark, place)) for name, cell in row.items()])


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The first line that names the most fields, under any title or `sep=;` line."""

    def fields_named(choice: tuple[int, str]) -> int:
        cells = lines[choice[0]].split(choice[1])
        return len({field_of(cell.strip().strip('"')) for cell in cells} - {""})

    choices = [(n, each) for n in range(len(lines[:_HEADER_WITHIN])) for each in _DELIMITERS]
    best = max(choices, key=fields_named)
    if not fields_named(best):
        raise RowError("row 1", "there is no header. Add a row that says id,task,expect.")
    return best


def _records(lines: list[str], delimiter: str, number: int) -> Iterator[tuple[str, list[str]]]:
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            yield f"row {number}", [cell.strip() for cell in cells]
            number += 1
    except csv.Error as error:
        cause = f'this is not CSV ({error}). Close each quote, and write "" for one inside a cell.'
        raise RowError(f"row {number}", cause) from None


def _is_numeric(name: str, cell: str) -> bool:
    return name in ("expect", "tolerance") and bool(_NUMERIC_CELL.fullmatch(cell))


def _decimal_mark(rows: list[dict[str, str]]) -> str | None:
    """The one that the file's numbers show beyond doubt, if they do."""
    cells = [cell for row in rows for name, cell in row.items() if _is_numeric(name, cell)]
    shown = {marks[0] for n in _NUMBER.findall("|".join(cells)) if len(marks := _marks(n)) == 1}
    return shown.pop() if len(shown) == 1 else None


def _marks(number: str) -> list[str]:
    """The decimal marks by which this is a number."""
    return [mark for mark, form in _BY_DECIMAL_MARK.items() if form.fullmatch(number)]


def _value(name: str, cell: str, mark: str | None, place: str) -> object:
    if name in ("expect", "tools", "images") and cell.startswith(("[", "{")):
        try:
            return json.loads(cell)
        except ValueError:
            cause = f'`{name}` is not JSON. Write ["a", "b"], a|b or {{"text": "[a]"}}.'
            raise RowError(place, cause) from None
    if _is_numeric(name, cell):
        cell = _NUMBER.sub(lambda found: _with_point(found[0], mark, place), cell)
    if name == "expect" and "|" in cell:
        return [member.strip() for member in cell.split("|") if member.strip()]
    return cell


def _with_point(number: str, mark: str | None, place: str) -> str:
    if not (marks := _marks(number)):
        return number  # a version, or a date with points
    if (mark and mark not in marks) or (not mark and _EITHER_WAY.fullmatch(number)):
        raise RowError(
            place,
            f"{number} can be read in two ways. Write a number as 1234 or 1.2340, "
            'a set as 1|234, and text as {"text": "1,234"}.',
        )
    mark = mark or marks[0]
    return re.sub(rf"[^\d{mark}]", "", number).replace(mark, ".")
