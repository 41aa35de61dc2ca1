"""Arguments that do not fit their schema as written, but can mean only one thing."""

import json
from typing import Any

from enactor._user_text import without_repeats
from enactor.guest.wire.values import MAX_DEPTH, is_too_deep
from enactor.tools._contract import Arguments, Schema
from enactor.tools._schemas import facets, item_schema, referent, types_of

_JSON_TYPES = {str: "string", list: "array", dict: "object", type(None): "null"}
_ANY = frozenset(_JSON_TYPES.values())


def as_meant(arguments: Arguments, root: Schema) -> Arguments:
    """`arguments` itself, if there is no slip in them.

    JSON text stands for its list or object where no string fits. A None is left out where it does
    not fit, yet is the default.
    """
    try:
        meant: Arguments = _Reader(root).read(arguments, [root])
    except RecursionError:
        return arguments
    return meant


class _Reader:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._known: dict[int, frozenset[str]] = {}

    def read(self, value: Any, schemas: list[Any]) -> Any:
        """`schemas` are alternatives: whatever one of them may take is left alone."""
        if type(value) is str:
            return self._decoded(value, schemas)
        if type(value) not in (dict, list, tuple):
            return value
        kind = "object" if type(value) is dict else "array"
        parts = [
            part
            for part in facets(schemas, self._root)
            if kind in self._types(part) and not _only_refers(part)
        ]
        if not parts:
            return value
        if type(value) is dict:
            return self._fields(value, parts)
        items = [
            self.read(item, [item_schema(part, index) for part in parts])
            for index, item in enumerate(value)
        ]
        return value if all(a is b for a, b in zip(items, value, strict=True)) else items

    def _fields(self, value: dict[Any, Any], parts: list[Schema]) -> dict[Any, Any]:
        fields = {}
        for key, item in value.items():
            held = [part["properties"][key] for part in parts if key in part.get("properties", ())]
            held = held or [part.get("additionalProperties", True) for part in parts]
            if item is not None or not self._is_left_out(held):
                fields[key] = self.read(item, held)
        is_same = len(fields) == len(value) and all(fields[key] is value[key] for key in value)
        return value if is_same else fields

    def _is_left_out(self, schemas: list[Any]) -> bool:
        """Beside any other default, None may mean "no limit" or "clear it"."""
        defaults = [part["default"] for part in facets(schemas, self._root) if "default" in part]
        return defaults[:1] == [None] and "null" not in self._any_of(schemas)

    def _decoded(self, text: str, schemas: list[Any]) -> Any:
        wanted = self._any_of(schemas)
        if "string" in wanted or wanted.isdisjoint(("array", "object")):
            return text
        try:
            value = json.loads(text, strict=False, object_pairs_hook=without_repeats)
        except ValueError:
            return text
        if is_too_deep(value, MAX_DEPTH):
            return text
        meant = self.read(value, schemas)  # which may be JSON text again
        return meant if _JSON_TYPES.get(type(meant)) in wanted else text

    def _any_of(self, schemas: list[Any]) -> frozenset[str]:
        return frozenset().union(*map(self._types, schemas))

    def _types(self, schema: Any) -> frozenset[str]:
        """Which of `_ANY` may fit. A keyword that is not read here rules none out."""
        if not isinstance(schema, dict):
            return frozenset() if schema is False else _ANY
        if id(schema) not in self._known:
            self._known[id(schema)] = _ANY  # for a reference that leads back here
            kinds = _ANY.intersection(types_of(schema) or _ANY)
            if schema.get("nullable") is True:
                kinds |= {"null"}
            if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
                kinds = kinds.intersection(_JSON_TYPES.get(type(each)) for each in choices)
            referred = [referent(schema["$ref"], self._root)] if "$ref" in schema else []
            kinds = kinds.intersection(*map(self._types, [*referred, *schema.get("allOf", ())]))
            for keyword in schema.keys() & {"anyOf", "oneOf"}:
                kinds &= self._any_of(schema[keyword])
            self._known[id(schema)] = kinds
        return self._known[id(schema)]


def _only_refers(schema: Schema) -> bool:
    """Its members are described by the schemas that it leads to."""
    keys = schema.keys()
    return not keys.isdisjoint(("$ref", "allOf", "anyOf", "oneOf")) and keys.isdisjoint(
        ("properties", "additionalProperties", "items", "prefixItems")
    )
