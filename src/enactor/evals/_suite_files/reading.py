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
from enactor.evals._suite_files.windows_text import western_text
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
        if read is not csv_rows or not (western := western_text(data)):
            raise UsageError(f"The suite {path} {error}. Save it {remedy}.") from None
    warn(
        f"The suite {path} is not UTF-8, so it was read as Windows-1252, which gives "
        f"{western.samples}. If that is wrong, save it {remedy}."
    )
    return read(western.text)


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
