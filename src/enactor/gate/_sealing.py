"""Which parts of a call's outcome are sealed, so that others' text reaches no planning model."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from enactor.gate._field_names import map_declared_fields
from enactor.gate._json_text import map_quoted_fields
from enactor.gate._privacy import Vault, json_in, map_fields
from enactor.guest.wire.images import media_type
from enactor.guest.wire.tables import Table
from enactor.guest.wire.values import decode, encode
from enactor.tools import Schema, Tool, facets, item_schema

_SEQUENCES = (list, tuple, set, frozenset)


@dataclass(frozen=True, slots=True)
class Shaped:
    """A result whose shape the code chose. If it is sealed, its choices and bools stay open."""

    value: Any
    schema: Schema


class Sealer:
    """For one call of a tool that is untrusted, or that was given a sealed argument."""

    def __init__(self, vault: Vault, tool: Tool, origins: Collection[str]) -> None:
        """`origins` are those of the sealed values that the call was given."""
        self._vault, self._tool, self._is_derived = vault, tool, bool(origins)
        self._origin = f"the result of {tool.name}"
        if origins:  # only the first link of a chain is told, so that the words stay few
            first = next(iter(origins)).rpartition(", given ")[2]
            self._origin += f", given {first}"
        self.left_image = False  # open, since a model must see it as it is
        self._has_found = False
        self._made: set[str] = set()

    def error(self, text: str) -> str:
        details = self._vault.seal(text, f"an error of {self._tool.name}")
        return f"{self._tool.name} failed. The reason may quote untrusted text: {details}"

    def result(self, data: bytes, made: Any, schema: Schema | None) -> bytes:
        """`made` is the object that the tool returned."""
        value, fields = decode(data), self._tool.untrusted
        if schema is not None:
            return encode(self._by_schema(value, [schema], schema))
        if self._is_derived:  # even its length may depend on the text
            return encode(self._vault.seal(value, self._origin))
        if isinstance(fields, bool):
            return encode(self._each(value, self._origin))
        sealed = map_declared_fields(self._without_prose(value), made, fields, self._field)
        sealed = map_fields(sealed, fields, self._field)
        sealed = map_quoted_fields(sealed, fields, self._field)
        if not self._has_found and value:
            lacks = (
                f"A result of {self._tool.name} lacks its untrusted fields: {', '.join(fields)}."
            )
            self._vault.log.warn(lacks)
        self.left_image |= _holds_image(sealed)
        return encode(sealed)

    def _field(self, name: str, value: Any) -> Any:
        self._has_found = True
        return self._each(value, f"the field {name!r} of {self._tool.name}")

    def _each(self, value: Any, origin: str) -> Any:
        """A token for each item of a list, so that code can still count and loop."""
        if type(value) is Table:
            value = value.rows()
        if type(value) in _SEQUENCES:
            return type(value)(self._each(item, origin) for item in value)
        if _is_image(value):
            self.left_image = True
            return value
        if value is None or (type(value) is str and value in self._made):
            return value
        self._made.add(token := self._vault.seal(value, origin))
        return token

    def _without_prose(self, value: Any) -> Any:
        """Text that stands in no record has no fields, so any part of it may be theirs."""
        match value:
            case list() | tuple():
                return type(value)(map(self._without_prose, value))
            case {"type": "text", "text": text} if len(value) == 2:
                return value | {"text": self._without_prose(text)}
            case str() if value and json_in(value) is None:
                self._has_found = True
                return self._each(value, self._origin)
        return value

    def _by_schema(self, value: Any, schemas: list[Any], root: Schema) -> Any:
        parts = facets(schemas, root)
        listed = [each for part in parts for each in part.get("enum", ())]
        listed += [part["const"] for part in parts if "const" in part]
        if value is None or type(value) is bool:
            return value
        if value in listed:
            return listed[listed.index(value)]
        if type(value) is list and any(item_schema(part, 0) for part in parts):
            return [
                self._by_schema(item, [item_schema(part, index) for part in parts], root)
                for index, item in enumerate(value)
            ]
        fields = [part["properties"] for part in parts if "properties" in part]
        declared = [*dict.fromkeys(key for each in fields for key in each)]
        if type(value) is dict and fields and value.keys() <= {*declared}:
            return {
                key: self._by_schema(value[key], [each.get(key) for each in fields], root)
                for key in declared  # not in the order that the helper chose
                if key in value
            }
        return self._vault.seal(value, self._origin)


def _is_image(value: object) -> bool:
    match value:
        case bytes(data) | {"type": "image" | "resource", "data": bytes(data)}:
            return bool(media_type(data))
    return False


def _holds_image(value: Any) -> bool:
    if type(value) is Table:
        return any(map(_holds_image, value.texts()))
    if type(value) in (dict, *_SEQUENCES):
        return any(map(_holds_image, value.values() if type(value) is dict else value))
    return _is_image(value)
