"""Plain data as a model or a person sees it: as JSON, as text, or as a summary of its shape."""

import base64
import dataclasses
import datetime as dt
import json
import math
from collections.abc import Callable, Collection
from decimal import Decimal
from itertools import islice
from typing import Any, TypeAlias

from enactor._text import counted, encodable
from enactor.guest.wire.tables import TYPES, Table, as_rows, library_of, map_tables
from enactor.guest.wire.values import plain

_MAX_INT_BITS = 14_000  # by default, Python neither prints nor reads ints of over 4,300 digits
_MAX_DECIMAL_BITS = 2**17  # decimal digits take quadratic time to work out, and hex ones do not
_ARRAYS = (list, tuple, set, frozenset)

_SAMPLE = 50
_MAX_FIELDS = 20
_MAX_DEPTH = 4
_MAX_SHAPE = 600
_MAX_TABLE_SHAPE = 3000


def to_text(value: object) -> str:
    """The result of a typed call: a string as itself, the rest as compact JSON."""
    return encodable(value) if isinstance(value, str) else encodable(_dump(_convert(value, False)))


def to_jsonable(value: object) -> Any:
    """Plain data in a form that `json.dumps` turns into strict JSON, which encodes as UTF-8."""
    return _convert(value, True)


def shape(value: object) -> str:
    """A type-like summary with lengths but no values. Large collections are sampled."""
    text = _shape([value], 0)
    most = _MAX_TABLE_SHAPE if type(value) is Table else _MAX_SHAPE
    text = encodable(text if len(text) <= most else f"{text[:most]}...")
    if type(value) is Table:
        return f"{text} ({counted(len(value), 'row')})"
    if not isinstance(value, (str, bytes, dict, *_ARRAYS)) or _is_record([value]):
        return text
    unit = "character" if isinstance(value, str) else "byte" if isinstance(value, bytes) else "item"
    return f"{text} ({counted(len(value), unit)})"


def in_order(items: Collection[Any]) -> list[Any]:
    """The items of a sequence, or those of a set in an order that is the same in every run."""
    if not isinstance(items, set | frozenset):
        return list(items)
    if all(type(item) in (int, float) for item in items):
        return sorted(items)
    return sorted(items, key=to_text)


def _dump(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))


def _convert(value: Any, strict: bool) -> Any:
    if isinstance(value, str):
        return encodable(value) if strict else value
    if value is None or isinstance(value, int):
        return _spell(value) if value and value.bit_length() > _MAX_INT_BITS else value
    if isinstance(value, float):
        return _dump(value) if strict and not math.isfinite(value) else value
    if isinstance(value, dict):
        pairs = [(_convert(key, strict), _convert(item, strict)) for key, item in value.items()]
        mapping = {key if isinstance(key, str) else _dump(key): item for key, item in pairs}
        # Keys such as 1 and "1" have one JSON form; a list of pairs loses neither.
        return mapping if len(mapping) == len(pairs) else [list(pair) for pair in pairs]
    if isinstance(value, _ARRAYS):
        return [_convert(item, strict) for item in in_order(value)]
    if type(value) is Table or library_of(value):
        return _convert(as_rows(plain(value)), strict)
    return _spell(value)


def _spell(value: Any) -> Any:
    if isinstance(value, int):
        return hex(value) if value.bit_length() > _MAX_DECIMAL_BITS else str(Decimal(value))
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        span = abs(value)
        seconds = f"{span.seconds}.{span.microseconds:06}".rstrip("0").rstrip(".")
        return f"{'-' if value.days < 0 else ''}P{f'{span.days}D' if span.days else ''}T{seconds}S"
    return encodable(str(value))


def _shape(values: list[Any], depth: int) -> str:
    """The shape that `values` have between them."""
    groups: dict[type, list[Any]] = {}
    for value in values:
        groups.setdefault(type(value), []).append(value)
    shapes = [_group_shape(kind, group, depth) for kind, group in groups.items()]
    return " | ".join(sorted(shapes, key=lambda each: each == "None"))


def _group_shape(kind: type, group: list[Any], depth: int) -> str:
    if kind is Table:
        return " | ".join(dict.fromkeys(map(table_shape, group)))
    if not issubclass(kind, (dict, *_ARRAYS)) or depth == _MAX_DEPTH or not any(group):
        return "None" if group[0] is None else kind.__name__
    if not issubclass(kind, dict):
        return f"{kind.__name__}[{_shape(sample_of(group), depth + 1)}]"
    if not _is_record(group):
        items = sample_of([mapping.values() for mapping in group])
        return f"dict[{_shape(sample_of(group), depth + 1)}, {_shape(items, depth + 1)}]"
    fields, length = [], 0
    for key in dict.fromkeys(key for record in group for key in record):
        held = [record[key] for record in group if key in record]
        fields.append(f"{key}{'?' if len(held) < len(group) else ''}: {_shape(held, depth + 1)}")
        length += len(fields[-1])
        if length > _MAX_SHAPE:
            break
    return f"{{{', '.join(fields)}}}"


def table_shape(table: Table, may_show: Callable[[Any], bool] = lambda _: True) -> str:
    """Its type, with those of its columns."""
    index, types = table.index_names(), table.types()
    parts = [
        f"{name if may_show(name) else '<str>'}{' (index)' if name in index else ''}: {kind}"
        for name, kind in types.items()
    ]
    return f"{TYPES[table.layout.library]}[{', '.join(parts)}]"


def beginning(value: object, rows: int) -> Any:
    """`value` with only the first rows of each table, for a text that will be cut anyway."""
    return map_tables(plain(value) if library_of(value) else value, lambda table: table.head(rows))


def _is_record(group: list[Any]) -> bool:
    """Whether these are dicts whose keys look like the names of fields, not like data."""
    if not all(isinstance(each, dict) and len(each) <= _MAX_FIELDS for each in group):
        return False
    keys = {key for record in group for key in record}
    return 0 < len(keys) <= _MAX_FIELDS and all(
        isinstance(key, str)
        and len(key) <= 40
        and key.replace("-", "_").replace(" ", "_").isidentifier()
        for key in keys
    )


def sample_of(collections: list[Any]) -> list[Any]:
    share = max(1, _SAMPLE // len(collections))
    sample: list[Any] = []
    for items in collections:
        spread = items[:: max(1, len(items) // share)] if isinstance(items, list | tuple) else items
        sample += islice(spread, share)
    return sample


def to_json(value: object, indent: int | None = None) -> str:
    """Strict JSON in ASCII, which is safe in every locale and on a terminal."""
    return json.dumps(to_jsonable(_as_fields(value)), allow_nan=False, indent=indent)


def public_fields(record: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names if not name.startswith("_")}


def _as_fields(value: object) -> object:
    if dataclasses.is_dataclass(value):
        value = public_fields(value)
    if isinstance(value, dict):
        return {key: _as_fields(item) for key, item in value.items()}
    return [_as_fields(item) for item in value] if isinstance(value, list) else value


Part: TypeAlias = dict[str, Any]


def result_text(value: object) -> str:
    """What a typed call shows. A part's bytes are of no use as text, so a note stands for them."""
    if not isinstance(value, list) or not any(map(_is_binary, value)):
        return to_text(value)
    return "\n".join(map(_shown, value))


def _is_binary(part: object) -> bool:
    match part:
        case {"type": str(), "media_type": _, "data": bytes()}:
            return True
    return False


def _shown(part: Any) -> str:
    if _is_binary(part):
        facts = (part["type"], part.get("uri"), part["media_type"], f"{len(part['data']):,} bytes")
        return to_text(f"[Not shown: {', '.join(str(fact) for fact in facts if fact)}]")
    match part:
        case {"type": "text", "text": str(text)}:
            return to_text(text)
    return to_text(part)
