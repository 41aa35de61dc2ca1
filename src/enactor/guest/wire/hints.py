"""The `returns` of `ask_model` and `delegate`: a Python type as JSON Schema, and its values back.

Not with pydantic, which a container may lack, and which would refuse a sealed token for an `int`.
"""

import collections.abc as abc
import dataclasses
import datetime as dt
import enum
import typing
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, Literal

Schema = dict[str, Any]
TAKERS = ("ask_model", "delegate")
_MAX_DEPTH = 20
_DAY = r"^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_SCALARS: dict[object, Schema] = {
    Any: {},
    object: {},
    None: {"type": "null"},
    NoneType: {"type": "null"},
    str: {"type": "string"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    Decimal: {"type": "string", "pattern": r"^-?\d+(\.\d+)?$"},
    dt.date: {"type": "string", "format": "date", "pattern": f"{_DAY}$"},
    dt.datetime: {"type": "string", "format": "date-time", "pattern": rf"{_DAY}[T ]\d\d:\d\d"},
}
_ARRAYS = (list, set, frozenset, tuple, abc.Sequence, abc.Iterable)
_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired)


def is_hint(value: object) -> bool:
    """Also `{"urgent": bool}`, as models like to write a record."""
    if type(value) is dict:
        return bool(value) and all(map(is_hint, value.values()))
    return value is Any or isinstance(value, type) or typing.get_origin(value) is not None


def schema_of(hint: Any) -> Schema:
    """Raises TypeError."""
    definitions: Schema = {}
    schema = _schema(hint, definitions, 0)
    return schema | {"$defs": definitions} if definitions else schema


def _schema(hint: Any, definitions: Schema, depth: int) -> Schema:
    def of(inner: Any) -> Schema:
        return _schema(inner, definitions, depth + 1)

    if depth > _MAX_DEPTH:
        raise TypeError("it refers to itself")
    kind, arguments = _parts(hint)
    if hasattr(kind, "model_json_schema"):
        schema: Schema = kind.model_json_schema()
        definitions |= schema.pop("$defs", {})
        return schema
    if (fields := _fields(kind)) is not None:
        properties = {name: of(each) for name, each in fields.items()}
        closed = {"required": _required(kind, fields), "additionalProperties": False}
        return {"type": "object", "properties": properties, **closed}
    if kind is Literal or isinstance(kind, enum.EnumType):
        choices: Any = arguments or kind
        return {"enum": [getattr(each, "value", each) for each in choices]}
    if kind in (typing.Union, UnionType):
        return {"anyOf": [*map(of, arguments)]}
    if kind is tuple and arguments and arguments[-1] is not ...:
        length = dict.fromkeys(("minItems", "maxItems"), len(arguments))
        return {"type": "array", "prefixItems": [*map(of, arguments)], **length}
    if kind in _ARRAYS:
        return {"type": "array", "items": of(arguments[0] if arguments else Any)}
    if kind in (dict, abc.Mapping):
        return {"type": "object", "additionalProperties": of(arguments[1] if arguments else Any)}
    if kind in _SCALARS:
        return dict(_SCALARS[kind])
    raise TypeError(f"{getattr(hint, '__name__', hint)} has no JSON form")


def built(hint: Any, value: Any) -> Any:
    """JSON data that fits `hint`, as that type. Where a token stands, it stays."""
    kind, arguments = _parts(hint)
    if value is None or (type(value) is str and value.startswith(("<sealed:", "<private:"))):
        return value
    if kind in (typing.Union, UnionType):
        return built(next((each for each in arguments if _may_be(each, value)), Any), value)
    if type(value) is dict:
        return _built_record(kind, arguments, value)
    if type(value) is list and kind in _ARRAYS:
        is_fixed = kind is tuple and arguments and arguments[-1] is not ...
        hints = arguments if is_fixed else [arguments[0] if arguments else Any] * len(value)
        return (kind if kind in _ARRAYS[:4] else list)(map(built, hints, value))
    if kind in (dt.date, dt.datetime):
        return kind.fromisoformat(value)
    if kind is Decimal:
        return Decimal(str(value))
    return kind(value) if kind in (int, float) or isinstance(kind, enum.EnumType) else value


def _built_record(kind: Any, arguments: tuple[Any, ...], value: dict[str, Any]) -> Any:
    if hasattr(kind, "model_validate"):
        if "<sealed:" not in repr(value):
            return kind.model_validate(value)
        hints = {each.alias or name: each.annotation for name, each in kind.model_fields.items()}
        return kind.model_construct(**{k: built(hints.get(k, Any), v) for k, v in value.items()})
    fields, other = _fields(kind), arguments[1] if len(arguments) == 2 else Any
    record = {key: built((fields or {}).get(key, other), item) for key, item in value.items()}
    return kind(**record) if fields is not None and isinstance(kind, type) else record


def _may_be(hint: Any, value: Any) -> bool:
    kind, _ = _parts(hint)
    if type(value) is dict:
        fields = getattr(kind, "model_fields", None) or _fields(kind)
        return value.keys() <= fields.keys() if fields else kind in (dict, abc.Mapping)
    schema = schema_of(hint)
    if "enum" in schema:
        return value in schema["enum"]
    names = {str: "string", bool: "boolean", int: "integer number", float: "number", list: "array"}
    return schema.get("type") in names[type(value)].split()


def _parts(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    return _parts(arguments[0]) if origin in _WRAPPERS else (origin or hint, arguments)


def _fields(kind: Any) -> dict[str, Any] | None:
    if type(kind) is dict:
        return kind
    is_record = dataclasses.is_dataclass(kind) or hasattr(kind, "__total__")
    return typing.get_type_hints(kind) if is_record or hasattr(kind, "_fields") else None


def _required(kind: Any, fields: dict[str, Any]) -> list[str]:
    optional = {*getattr(kind, "__optional_keys__", ()), *getattr(kind, "_field_defaults", ())}
    for each in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if (each.default, each.default_factory) != (dataclasses.MISSING,) * 2:
            optional.add(each.name)
    return [name for name in fields if name not in optional]
