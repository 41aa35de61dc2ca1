"""Suites that are data files: CSV, JSON and YAML."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from enactor._errors import UsageError
from enactor._text import nearest
from enactor._user_text import NotText, RepeatedKey, decode_text, without_repeats
from enactor.evals._task import Task

REQUIRED = ("id", "task", "expect")
_FIELDS = (*REQUIRED, "tolerance", "kind", "tools", "images")
_OTHER_WORDS = {"tol": "tolerance", "margin": "tolerance", "answer": "expect", "question": "task"}


@dataclass(frozen=True)
class Row:
    place: str  # such as "row 3"
    cells: Sequence[tuple[str, object]]


class RowError(Exception):
    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place}: {cause}")


def field_of(key: str) -> str:
    """The field that a column or key holds, or "" if it is the user's own."""
    return name if (name := key.strip().casefold()) in _FIELDS else ""


def field_names(keys: Sequence[str], place: str) -> list[str]:
    """The field of each key. Refuses keys that would lose something if they were ignored."""
    names = [field_of(key) for key in keys]
    absent = [name for name in _FIELDS if name not in names]
    for key, name in zip(keys, names, strict=True):
        typed = key.strip().casefold()
        if name and names.count(name) > 1:
            raise RowError(place, f"`{name}` is there twice. Remove one.")
        if typed == "check":
            raise RowError(place, "only a suite in Python can have a `check`. Remove or rename it.")
        if not name and (meant := nearest(_OTHER_WORDS.get(typed, typed), absent, cutoff=0.75)):
            raise RowError(place, f"{key.strip()!r} is not a field. Did you mean `{meant[0]}`?")
    if missing := [name for name in REQUIRED if name in absent]:
        raise RowError(place, f"`{missing[0]}` is missing. Each task needs id, task and expect.")
    return names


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
    """As spreadsheets save them. Rows are numbered as a spreadsheet shows them."""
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
        yield Row(
            place, [(name, _cell_value(name, cell, mark, place)) for name, cell in row.items()]
        )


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


def _cell_value(name: str, cell: str, mark: str | None, place: str) -> object:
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


_NEXT_VALUE = re.compile(r"[^\s,]")


def json_rows(text: str) -> Iterator[Row]:
    decoder = json.JSONDecoder(object_pairs_hook=without_repeats)
    start, end, line = 0, 0, 1
    while found := _NEXT_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = "" if error.lineno == line else f" of line {error.lineno}"
            cause = f"this is not JSON. {error.msg}: see column {error.colno}{where}."
            raise RowError(f"line {line}", cause) from None
        except RepeatedKey as error:
            raise RowError(f"line {line}", f"{error.key!r} is there twice. Remove one.") from None
        except ValueError as error:
            raise RowError(f"line {line}", str(error)) from None
        if isinstance(value, dict) and "task" not in value:
            value = value.get("tasks", value)
        if isinstance(value, list):
            yield from (_json_row(item, f"item {number}") for number, item in enumerate(value, 1))
        else:
            yield _json_row(value, f"line {line}")


def _json_row(value: object, place: str) -> Row:
    if not isinstance(value, dict):
        raise RowError(place, "a task must be an object with id, task and expect.")
    return Row(place, list(value.items()))


_MOST_VALUES = 10_000  # in one field, however its aliases multiply
_HASH_IN_TEXT = re.compile(r" +#\w")


def yaml_rows(text: str) -> Iterator[Row]:
    """No object is constructed and every scalar stays text, so `no` and `007` hold."""
    try:
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = (
            f"this is not YAML: {error.problem}. Put text with ': ' in quotes, indent by spaces."
        )
        raise RowError(f"line {line}", cause) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise RowError(f"line {line}", "there is a control character. Remove it.") from None
    for document in documents:
        if isinstance(document, yaml.MappingNode):
            document = next((v for k, v in document.value if k.value == "tasks"), document)
        for node in document.value if isinstance(document, yaml.SequenceNode) else [document]:
            if not _is_null(node):
                yield _yaml_row(node, text)


def _yaml_row(node: yaml.Node, text: str) -> Row:
    if not isinstance(node, yaml.MappingNode):
        raise _error(node, "a task must be a mapping with id, task and expect.")
    cells = []
    for key, value in _pairs(node):
        is_plain = isinstance(value, yaml.ScalarNode) and not value.style
        if field_of(key) and is_plain and _HASH_IN_TEXT.match(text, value.end_mark.index):
            raise _error(value, f"YAML drops the rest of `{key}` from the #. Put it in quotes.")
        cells.append(
            (key, _yaml_value(value, iter(range(_MOST_VALUES, 0, -1))) if field_of(key) else None)
        )
    return Row(f"line {node.start_mark.line + 1}", cells)


def _yaml_value(node: yaml.Node, allowance: Iterator[int]) -> object:
    if not next(allowance, 0):
        raise _error(node, f"a field has over {_MOST_VALUES:,} values. Check its aliases.")
    if not re.fullmatch(r"tag:yaml\.org,2002:\w+", node.tag):
        raise _error(node, f"the tag {node.tag!r} is not supported. Remove it, or quote the text.")
    if isinstance(node, yaml.SequenceNode):
        return [_yaml_value(item, allowance) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        fields = {key: _yaml_value(value, allowance) for key, value in _pairs(node)}
        is_set = all(value.value == "" for _, value in node.value)  # {a, b}
        return list(fields) if is_set else fields
    return None if _is_null(node) else node.value


def _pairs(node: yaml.MappingNode) -> Iterator[tuple[str, yaml.Node]]:
    seen = set()
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
            raise _error(key, "a key must be a plain name, and << is not supported. Write it out.")
        if key.value in seen:
            raise _error(key, f"{key.value!r} is there twice. Remove one, or start a task with -.")
        seen.add(key.value)
        yield key.value, value


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _error(node: yaml.Node, cause: str) -> RowError:
    return RowError(f"line {node.start_mark.line + 1}", cause)


_READERS = {
    ".jsonl": json_rows,
    ".ndjson": json_rows,
    ".json": json_rows,
    ".csv": csv_rows,
    ".tsv": csv_rows,
    ".txt": csv_rows,  # Excel's "Unicode Text"
    ".yaml": yaml_rows,
    ".yml": yaml_rows,
}
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_CODE_PAGES = (
    *(f"cp{number}" for number in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 850, 932, 949)),
    *("big5", "gb18030", "mac-roman"),
)
_PARTLY_UNICODE = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}|^\xef\xbb\xbf|\0")
_UNUSUAL_WORD = re.compile(r"(?a:\w){0,20}[^\0-\x7f](?:\w|[^\0-\x7f]){0,20}")


def read_tasks(path: Path, warn: Callable[[str], object]) -> list[Task]:
    """Raises `UsageError` with the file, the row and the cause."""
    tasks, places = [], dict[str, str]()
    try:
        for row in _rows(path, warn):
            task = _task(row, path.parent)
            if task.id in places:
                cause = f"the id {task.id!r} is also that of {places[task.id]}. Change one."
                raise RowError(row.place, cause)
            places[task.id] = row.place
            tasks.append(task)
    except RowError as error:
        raise UsageError(f"{path}, {error}") from None
    except RecursionError:
        raise UsageError(f"The suite {path} is nested too deeply to be a list of tasks.") from None
    if not tasks:
        raise UsageError(f"The suite {path} has no tasks. Each needs id, task and expect.")
    return tasks


def _rows(path: Path, warn: Callable[[str], object]) -> Iterator[Row]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"The suite {path} cannot be read: {error.strerror}.") from None
    if data.startswith(_WORKBOOK_STARTS):
        raise UsageError(f"The suite {path} is a workbook or an archive. Save it as CSV UTF-8.")
    if not (read := _READERS.get(path.suffix.lower())):
        raise UsageError(f"The suite {path} must end in .jsonl, .json, .csv, .tsv, .yaml or .py.")
    try:
        return read(decode_text(data))
    except NotText as error:
        remedy = "as UTF-8 (in Excel, as CSV UTF-8)"
        if read is not csv_rows or not _may_be_western(data):
            raise UsageError(f"The suite {path} {error}. Save it {remedy}.") from None
    text = decode_text(data.decode("cp1252").encode())
    samples = ", ".join(map(repr, list(dict.fromkeys(_UNUSUAL_WORD.findall(text)))[:8]))
    warn(
        f"The suite {path} is not UTF-8, so it was read as Windows-1252, which gives "
        f"{samples}. If that is wrong, save it {remedy}."
    )
    return read(text)


def _may_be_western(data: bytes) -> bool:
    """Whether Windows-1252 is a likely reading. Excel's plain CSV does not name its code page."""
    import chardet

    if _PARTLY_UNICODE.search(data) or "\ufffd" in data.decode("cp1252", "replace"):
        return False
    # Lines of plain English would outvote the few letters that tell code pages apart.
    lines = re.sub(rb"[\x1b\xa0]", b" ", data).splitlines()
    if not (sample := b"\n".join(line for line in lines if not line.isascii())):
        return True
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_CODE_PAGES)
    # A word or two prove little, unless they have the bytes that are Mac's and DOS's letters.
    has_their_letters = re.search(rb"[a-z][\x80-\x8f][a-z]", sample)
    slack = 0 if has_their_letters else 0.015
    return any(
        sample.decode(guess["encoding"] or "ascii", "replace") == sample.decode("cp1252")
        for guess in guesses
        if guess["confidence"] >= 0.8 * guesses[0]["confidence"] - slack
    )


def _task(row: Row, folder: Path) -> Task:
    names = field_names([key for key, _ in row.cells], row.place)
    given: dict[str, Any] = {
        name: value.strip() if isinstance(value, str) else value
        for name, (_, value) in zip(names, row.cells, strict=True)
    }
    fields = {name: value for name, value in given.items() if name and value not in (None, "")}
    if missing := [name for name in REQUIRED if name not in fields]:
        raise RowError(row.place, f"`{missing[0]}` is empty. Each task needs id, task and expect.")
    for name in ("id", "kind"):
        if type(fields.get(name)) in (int, float):
            fields[name] = str(fields[name])
    fields["tools"] = _names(fields.get("tools", []), r"[|,;\s]+", "tools", row)
    images = _names(fields.get("images", []), r"[|\n]", "images", row)
    fields["images"] = tuple(_image(name, folder, row) for name in images)
    try:
        return Task(**fields)
    except UsageError as error:
        raise RowError(row.place, str(error)) from None


def _names(given: object, separator: str, field: str, row: Row) -> tuple[str, ...]:
    names = re.split(separator, given) if isinstance(given, str) else given
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise RowError(row.place, f"`{field}` must be a list of names.")
    return tuple(name.strip() for name in names if name.strip())


def _image(name: str, folder: Path, row: Row) -> Path:
    path = (folder / name.replace("\\", "/")).absolute()
    if not os.path.isfile(path):
        cause = f"there is no image {name!r}. Give its path from the folder of the suite."
        raise RowError(row.place, cause)
    return path
