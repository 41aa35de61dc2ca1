"""Bytes that come back in the form in which a typed call's result shows them."""

import base64
from typing import Any

from enactor.tools._contract import PYTHON_TYPE, Schema
from enactor.tools._schema_walk import facets, item_schema, subschemas, types_of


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
        return {key: with_bytes(item, _held(parts, key), root) for key, item in value.items()}
    if value.keys() == {"base64"} and any(map(_is_bytes, parts)):
        try:
            return base64.b64decode(value["base64"], validate=True)
        except (TypeError, ValueError):  # validation then refuses it
            pass
    return value


def _held(parts: list[Schema], key: object) -> list[Any]:
    return [part.get("properties", {}).get(key, part.get("additionalProperties")) for part in parts]


def _is_bytes(schema: Schema) -> bool:
    return schema.get(PYTHON_TYPE) == "bytes" and schema.get("type") == "string"
