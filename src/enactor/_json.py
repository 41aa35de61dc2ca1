"""JSON: writing the public fields of runs, results and calls, and reading with no key lost."""

import dataclasses
import json
from typing import Any

from enactor.tools._render import to_jsonable


class RepeatedKey(ValueError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the key {key[:100]!r} appears twice")
        self.key = key


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`. By itself, `json` keeps a key's last value in silence."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise RepeatedKey(key)
        mapping[key] = value
    return mapping


def to_json(value: object, indent: int | None = None) -> str:
    """Strict JSON in ASCII, which is safe in every locale and on a terminal."""
    return json.dumps(to_jsonable(_plain(value)), allow_nan=False, indent=indent)


def public_fields(record: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names if not name.startswith("_")}


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        value = public_fields(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
