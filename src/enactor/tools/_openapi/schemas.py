"""OpenAPI's schemas as JSON Schema 2020-12, each with only the definitions that it uses.

Only well-formed keywords are carried over, so the result needs no check against the metaschema,
which would take minutes for a large service. What is dropped, the service still checks itself.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any, Literal

from enactor.tools._contract import Schema
from enactor.tools._openapi.document import Document, is_set
from enactor.tools._validator import compiled

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_HOLD_ONE = (
    *("items", "contains", "unevaluatedItems", "not", "if", "then", "else"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
)
_CHOICES = ("anyOf", "oneOf")
_DEFS = "#/$defs/"


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_pattern(value: Any) -> bool:
    try:
        return isinstance(value, str) and bool(compiled(value))
    except ValueError:
        return False


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


_KEPT: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("description", "format", "contentEncoding"), lambda v: isinstance(v, str)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(
        (f"{end}{of}" for end in ("min", "max") for of in ("Length", "Items", "Properties")),
        lambda value: type(value) is int and value >= 0,
    ),
    **dict.fromkeys(("const", "default"), lambda _: True),
    **dict.fromkeys(("uniqueItems", "deprecated"), lambda value: value is True),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "enum": lambda value: isinstance(value, list) and bool(value),
    "pattern": _is_pattern,
    "dependentRequired": lambda v: isinstance(v, dict) and all(map(_is_names, v.values())),
}


class Schemas:
    """Those of requests, which lack what is `readOnly`, or of responses, `writeOnly`."""

    def __init__(self, document: Document, without: Literal["readOnly", "writeOnly"]) -> None:
        self._document, self._without = document, without
        self._names: dict[str, str] = {}  # by reference
        self._taken: set[str] = set()
        self._definitions: dict[str, tuple[Any, list[str]]] = {}  # with the references in each

    def of_arguments(self, schemas: dict[str, Any], required: list[str]) -> Schema:
        """A parameter stays, even if it has the schema of a `readOnly` property, such as an id."""
        used: list[str] = []
        in_order = dict.fromkeys([*required, *schemas])
        properties = {key: self._converted(schemas[key], used) for key in in_order}
        root = {"type": "object", "properties": properties, "required": required}
        return self._with_definitions(root | {"additionalProperties": False}, used)

    def of_result(self, schema: Any) -> Schema:
        used: list[str] = []
        return self._with_definitions(self._converted(schema, used), used)

    def _with_definitions(self, root: Any, pending: list[str]) -> Schema:
        """Each is converted once, and shared by the tools that use it."""
        definitions = {}
        for reference in pending:
            if (name := self._name(reference)) not in definitions:
                if reference not in self._definitions:
                    used: list[str] = []
                    converted = self._converted(self._document.target(reference), used)
                    self._definitions[reference] = converted, used
                definitions[name], used = self._definitions[reference]
                pending += used
        schema: Schema = root if isinstance(root, dict) else {}
        return schema | {"$defs": definitions} if definitions else schema

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2]) or "Root"
            self._names[reference] = unused(name, self._taken)
        return self._names[reference]

    def _converted(self, given: Any, used: list[str], hidden: frozenset[str] = frozenset()) -> Any:
        """`hidden` are the properties that another part of the same object leaves out."""
        if not isinstance(given, dict):
            return given if isinstance(given, bool) else {}
        schema: Schema = {}
        if "$ref" in given:
            self._document.target(given["$ref"])
            used.append(given["$ref"])
            schema["$ref"] = _DEFS + self._name(given["$ref"])
            if self._document.is_3_0:  # which ignores what stands beside a reference
                given = {key: given[key] for key in ("description", "nullable") if key in given}
        schema |= _plain_keywords(given)
        for keyword in _HOLD_ONE:
            if isinstance(given.get(keyword), dict | bool):
                schema[keyword] = self._converted(given[keyword], used)
        if isinstance(prefix := given.get("prefixItems", given.get("items")), list) and prefix:
            schema["prefixItems"] = [self._converted(each, used) for each in prefix]
        if "required" in given or "properties" in given or "allOf" in given:
            hidden |= self._hidden_in(given)
        schema |= self._object_keywords(given, used, hidden)
        schema |= self._branches(given, used, hidden)
        return _or_null(schema) if is_set(given.get("nullable")) else schema

    def _object_keywords(self, given: Schema, used: list[str], hidden: frozenset[str]) -> Schema:
        schema: Schema = {}
        admits: dict[str, Callable[[str], bool]] = {
            "properties": lambda name: name not in hidden,
            "patternProperties": _is_pattern,
            "dependentSchemas": bool,
        }
        for keyword, is_kept in admits.items():
            if isinstance(named := given.get(keyword), dict):
                kept = filter(is_kept, named)
                schema[keyword] = {name: self._converted(named[name], used) for name in kept}
        if _is_names(required := given.get("required", False)):
            schema["required"] = [name for name in dict.fromkeys(required) if name not in hidden]
        return schema

    def _branches(self, given: Schema, used: list[str], hidden: frozenset[str]) -> Schema:
        """`oneOf` becomes `anyOf`: its branches often overlap, and a discriminator decides."""
        parts = [self._as_parent(part, given) for part in _list(given, "allOf")]
        all_of = [self._converted(part, used, hidden) for part in parts]
        choices = [
            {"anyOf": [self._converted(branch, used, hidden) for branch in branches]}
            for keyword in _CHOICES
            if (branches := _list(given, keyword))
        ]
        all_of += choices[1:]
        return (choices[0] if choices else {}) | ({"allOf": all_of} if all_of else {})

    def _as_parent(self, part: Any, child: Schema) -> Any:
        """A parent that lists its children, which extend it, would be checked without end."""
        parent = self._followed(part)
        if any(self._followed(each) is child for key in _CHOICES for each in _list(parent, key)):
            return {key: held for key, held in parent.items() if key not in _CHOICES}
        return part

    def _followed(self, schema: Any) -> Schema:
        if isinstance(schema, dict) and "$ref" in schema:
            schema = self._document.target(schema["$ref"])
        return schema if isinstance(schema, dict) else {}

    def _hidden_in(self, schema: Schema) -> frozenset[str]:
        return frozenset(
            name
            for part in self._parts(schema)
            if isinstance(properties := part.get("properties"), dict)
            for name, held in properties.items()
            if any(is_set(each.get(self._without)) for each in self._parts(held))
        )

    def _parts(self, schema: Any) -> list[Schema]:
        found: dict[int, Schema] = {}
        pending = [schema]
        for part in pending:
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                pending += _list(part, "allOf")
                if isinstance(part.get("$ref"), str) and part["$ref"].startswith("#"):
                    pending.append(self._followed(part))
        return list(found.values())


def unused(name: str, taken: set[str]) -> str:
    """`name`, with a number if it is taken. It then is."""
    free, number = name, 1
    while free in taken:
        free = f"{name}_{(number := number + 1)}"
    taken.add(free)
    return free


def _list(schema: Schema, keyword: str) -> list[Any]:
    held = schema.get(keyword)
    return held if isinstance(held, list) else []


def _plain_keywords(given: Schema) -> Schema:
    schema = {key: held for key, held in given.items() if key in _KEPT and _KEPT[key](held)}
    named = given.get("type")
    kinds = [kind or "null" for kind in named] if isinstance(named, list) else [named]
    if kinds and all(kind in _TYPES for kind in kinds):
        schema["type"] = [*dict.fromkeys(kinds)] if len(kinds) > 1 else kinds[0]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if is_set(given.get(exclusive)) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if named == "string" and "enum" in schema:  # YAML's authors forget to quote `1` and `true`
        schema["enum"] = [
            json.dumps(choice) if isinstance(choice, int | float) else choice
            for choice in schema["enum"]
        ]
    return schema


def _or_null(schema: Schema) -> Schema:
    if not schema.keys().isdisjoint(("$ref", "allOf", "anyOf", "not", "const")):
        either: Schema = {"anyOf": [schema, {"type": "null"}]}
        for key in ("description", "default"):
            if key in schema:
                either[key] = schema.pop(key)
        return either
    if "type" in schema:
        kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        schema["type"] = [*dict.fromkeys([*kinds, "null"])]
    if None not in schema.get("enum", [None]):
        schema["enum"] = [*schema["enum"], None]
    return schema
