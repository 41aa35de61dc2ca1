"""Reading the tasks of a suite that is a data file."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from enactor._errors import UsageError
from enactor._user_text import NotText, decode_text
from enactor.evals._suite_files.csv_form import csv_rows
from enactor.evals._suite_files.fields import REQUIRED, Row, RowError, field_names
from enactor.evals._suite_files.json_form import json_rows
from enactor.evals._suite_files.yaml_form import yaml_rows
from enactor.evals._task import Task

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
