"""Ways around a JSON Schema that tell its keywords from the names and data that it holds."""

from collections.abc import Callable, Iterator
from typing import Any

from enactor.tools._contract import PYTHON_TYPE, RETURNS, Schema

_BRANCHES = ("allOf", "anyOf", "oneOf")
_HOLD_NAMED_SCHEMAS = frozenset(
    {"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"}
)
_HOLD_SCHEMAS = frozenset(_BRANCHES).union(
    ("additionalItems", "contains", "items", "prefixItems", "unevaluatedItems"),
    ("additionalProperties", "propertyNames", "unevaluatedProperties"),
    ("contentSchema", "else", "if", "not", "then"),
)


def subschemas(schema: Any) -> Iterator[Schema]:
    """`schema` and every schema inside it. References are not followed."""
    if isinstance(schema, list):
        for item in schema:
            yield from subschemas(item)
    elif isinstance(schema, dict):
        yield schema
        for keyword, held in schema.items():
            if keyword in _HOLD_SCHEMAS:
                yield from subschemas(held)
            elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(held, dict):
                yield from subschemas(list(held.values()))


def edited(schema: Schema, edit: Callable[[Schema], object]) -> Schema:
    """A copy of `schema`, with `edit` applied in place to each schema in it."""
    import copy

    result = copy.deepcopy(schema)
    for subschema in subschemas(result):
        edit(subschema)
    return result


def without_marks(schema: Schema) -> Schema:
    """A schema that pydantic made, as providers and users see it: with no marks or titles."""

    def unmark(subschema: Schema) -> None:
        subschema.pop(PYTHON_TYPE, None)
        subschema.pop(RETURNS, None)
        subschema.pop("title", None)

    return edited(schema, unmark)


def referent(reference: str, root: Schema) -> Any:
    """What a reference within `root` points at, or None."""
    from urllib.parse import unquote

    base, _, fragment = reference.partition("#")
    if base and base != str(root.get("$id", "")).rstrip("#"):
        return None
    if fragment and not fragment.startswith("/"):
        anchors = (("$anchor", fragment), ("$dynamicAnchor", fragment), ("$id", f"#{fragment}"))
        found = (each for each in subschemas(root) if any(pair in each.items() for pair in anchors))
        return next(found, None)
    target: Any = root
    for step in unquote(fragment).split("/")[1:]:
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        if not isinstance(target, dict):
            return None
        target = target.get(step.replace("~1", "/").replace("~0", "~"))
    return target if isinstance(target, dict | bool) else None


def facets(schemas: list[Any], root: Schema, through: tuple[str, ...] = _BRANCHES) -> list[Schema]:
    """`schemas`, and all that they apply to the same value by reference or `through` keywords."""
    found: dict[int, Schema] = {}
    pending = list(schemas)
    for schema in pending:
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            if "$ref" in schema:
                pending.append(referent(schema["$ref"], root))
            for keyword in through:
                held = schema.get(keyword, [])
                pending += held if isinstance(held, list) else [held]
    return list(found.values())


def types_of(schema: Schema) -> list[str]:
    """The JSON types that `schema` names."""
    named = schema.get("type", [])
    names = named if isinstance(named, list) else [named]
    return names if all(isinstance(name, str) for name in names) else []  # draft 3 allows schemas


def item_schema(schema: Schema, index: int) -> Any:
    """The schema of an array's item, in the spelling of any draft."""
    items = schema.get("items", {})
    prefix, rest = schema.get("prefixItems", []), items
    if isinstance(items, list):
        prefix, rest = items, schema.get("additionalItems", {})
    return prefix[index] if isinstance(prefix, list) and index < len(prefix) else rest
