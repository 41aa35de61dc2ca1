"""Suites in JSON: an object a line, or one list of them."""

import json
import re
from collections.abc import Iterator

from enactor._json import RepeatedKey, without_repeats
from enactor.evals._suite_files.fields import Row, RowError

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
            yield from (_row(item, f"item {number}") for number, item in enumerate(value, 1))
        else:
            yield _row(value, f"line {line}")


def _row(value: object, place: str) -> Row:
    if not isinstance(value, dict):
        raise RowError(place, "a task must be an object with id, task and expect.")
    return Row(place, list(value.items()))
