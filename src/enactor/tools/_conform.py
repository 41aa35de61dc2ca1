"""Holds plain data to the types and keys of a schema that pydantic made.

pydantic's lax mode reads both JSON and native forms, but it also takes True for 1 and drops
unknown fields. This check runs first and refuses those; constraints are left to pydantic.
"""

import base64
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from types import NoneType
from typing import Any, TypeAlias

from enactor.guest.wire.tables import TYPES, Table
from enactor.tools._contract import PYTHON_TYPE, Path, Schema, glimpse, unknown_key
from enactor.tools._schemas import (
    facets,
    field_schemas,
    item_schema,
    referent,
    subschemas,
    types_of,
)

Problem: TypeAlias = tuple[Path, str]

_ENOUGH = 6
_NUMBER = re.compile(r"[+-]?[\d.]+(?:[eE][+-]?\d+)?")
_ARRAYS = (list, tuple, set, frozenset)
_TYPES: dict[str, tuple[type, ...]] = {
    "null": (NoneType,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (float,),
    "string": (str,),
    "array": _ARRAYS,
    "object": (dict,),
}


def mismatches(value: Any, schema: Schema) -> list[Problem]:
    """The first few places where `value` has the wrong type or an unknown key."""
    return list(islice(_Check(schema).walk(value, schema, ()), _ENOUGH))


class _Check:
    def __init__(self, root: Schema) -> None:
        self._root = root
        # Without this, a recursive union would take time exponential in the value's depth.
        self._followed: dict[tuple[str, Path], list[Problem]] = {}

    def walk(self, value: Any, schema: Any, path: Path) -> Iterator[Problem]:
        if not isinstance(schema, dict) or _is_native(value, schema):
            return
        if "$ref" in schema:
            yield from self._follow(value, schema["$ref"], path)
        elif branches := schema.get("anyOf") or schema.get("oneOf"):
            yield from self._best_branch(value, branches, path)
        elif not _has_type(value, schema):
            yield path, f"expected {_expected([schema], self._root)}, got {glimpse(value)}"
        elif type(value) is dict:
            yield from self._fields(value, schema, path)
        elif isinstance(value, _ARRAYS):
            for index, item in enumerate(value):
                yield from self.walk(item, item_schema(schema, index), (*path, index))

    def _follow(self, value: Any, reference: str, path: Path) -> list[Problem]:
        if (reference, path) not in self._followed:
            problems = self.walk(value, referent(reference, self._root), path)
            self._followed[reference, path] = list(islice(problems, _ENOUGH))
        return self._followed[reference, path]

    def _fields(self, value: dict[Any, Any], schema: Schema, path: Path) -> Iterator[Problem]:
        properties = schema.get("properties", {})
        patterned = next(iter(schema.get("patternProperties", {}).values()), None)
        others = schema.get("additionalProperties", patterned)
        for key, item in value.items():
            if key not in properties and others is False:
                yield (*path, key), unknown_key(key, properties)
            else:
                yield from self.walk(item, properties.get(key, others), (*path, key))
        for key in schema.get("required", ()):
            if key not in value:
                yield (*path, key), "required, but missing"

    def _best_branch(self, value: Any, branches: list[Any], path: Path) -> list[Problem]:
        """Nothing if a branch fits, else the problems of the branch that was most likely meant."""
        inside = []
        for branch in branches:
            problems = list(islice(self.walk(value, branch, path), _ENOUGH))
            if not problems:
                return []
            if problems[0][0] != path:
                inside.append(problems)
        if inside:
            return min(inside, key=len)
        return [(path, f"expected {_expected(branches, self._root)}, got {glimpse(value)}")]


def _is_native(value: Any, schema: Schema) -> bool:
    """Whether `value` is the very date, Decimal or the like that `schema` gives a JSON form of."""
    if type(value) is Table:
        return schema.get(PYTHON_TYPE) in TYPES.values()
    is_scalar = schema.get("type") not in ("array", "object")
    return is_scalar and type(value).__name__ == schema.get(PYTHON_TYPE)


def _has_type(value: Any, schema: Schema) -> bool:
    if (choices := _choices(schema)) and type(value) in (bool, int, float, str):
        return any(
            value == each and (value is each or bool not in (type(value), type(each)))
            for each in choices
        )
    if type(value) is str and schema.get(PYTHON_TYPE) in ("date", "datetime"):
        return not _NUMBER.fullmatch(value)  # pydantic would read "20240229" as seconds since 1970
    names = types_of(schema)
    return not names or any(
        type(value) in _TYPES.get(name, ()) or _converts_exactly(value, name) for name in names
    )


def _converts_exactly(value: Any, name: str) -> bool:
    try:
        if name == "integer":
            return type(value) is float and value.is_integer()
        if name == "number" and type(value) is Decimal:
            return Decimal(repr(float(value))) == value
        return name == "number" and type(value) is int and float(value) == value
    except (ArithmeticError, ValueError):
        return False


def _choices(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def _expected(schemas: list[Any], root: Schema) -> str:
    words: list[str] = []
    for schema in facets(schemas, root):
        form = f" ({schema['format']})" if "format" in schema else ""
        words += [*map(glimpse, _choices(schema))] or [name + form for name in types_of(schema)]
    return " or ".join(list(dict.fromkeys(words))[:20])


def takes_bytes(root: Schema) -> bool:
    return any(map(_is_bytes, subschemas(root)))


def with_bytes(value: Any, schemas: list[Any], root: Schema) -> Any:
    """`value`, with `{"base64": ...}` decoded wherever `schemas` take bytes and no object."""
    if type(value) not in (dict, list) or not (parts := facets(schemas, root)):
        return value
    if type(value) is list:
        return [
            with_bytes(item, [item_schema(part, index) for part in parts], root)
            for index, item in enumerate(value)
        ]
    if any("object" in types_of(part) for part in parts):
        return {
            key: with_bytes(item, field_schemas(parts, key), root) for key, item in value.items()
        }
    if value.keys() == {"base64"} and any(map(_is_bytes, parts)):
        try:
            return base64.b64decode(value["base64"], validate=True)
        except (TypeError, ValueError):  # validation then refuses it
            pass
    return value


def _is_bytes(schema: Schema) -> bool:
    return schema.get(PYTHON_TYPE) == "bytes" and schema.get("type") == "string"
