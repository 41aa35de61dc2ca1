"""Walking a JSON Schema and following its references, in the spelling of any draft."""

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from enactor.tools._contract import PYTHON_TYPE, RETURNS, Schema

if TYPE_CHECKING:
    from referencing import Specification


_PLAIN_REFERENCE = re.compile(r"#/\$defs/([\w.-]+)")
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
        for child in children(schema):
            yield from subschemas(child)


def children(schema: Schema) -> Iterator[Schema]:
    """The schemas directly inside `schema`, in the spelling of any draft."""
    for keyword, held in schema.items():
        if keyword in _HOLD_NAMED_SCHEMAS and isinstance(held, dict):
            yield from (each for each in held.values() if isinstance(each, dict))
        elif keyword in _HOLD_SCHEMAS:
            items = held if isinstance(held, list) else [held]
            yield from (each for each in items if isinstance(each, dict))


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
    # This is the one form that pydantic writes, so Python tools never wait for `referencing`.
    if (plain := _PLAIN_REFERENCE.fullmatch(reference)) and isinstance(root.get("$defs"), dict):
        target = root["$defs"].get(plain[1])
    else:
        from referencing import Registry

        resource = any_draft().create_resource(root)
        addresses = ("", str(root.get("$id", "")).rstrip("#"))
        registry: Registry[Any] = Registry().with_resources((each, resource) for each in addresses)
        target = look_up(reference, registry.resolver())
    return target if isinstance(target, dict | bool) else None


def look_up(reference: str, resolver: Any) -> Any:
    from referencing.exceptions import Unresolvable

    try:
        return resolver.lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):  # the last two, for a pointer into a scalar
        return None


def any_draft(id_keyword: str | None = None) -> "Specification[Any]":
    """Schemas in the wild mix drafts. With no `id_keyword`, an embedded id sets no new base."""
    import referencing

    library: Any = referencing  # mypy cannot see the constructors that attrs writes for it

    def anchors_in(draft: "Specification[Any]", schema: Schema) -> list[object]:
        ids = (str(schema.get(key, "")).partition("#")[2] for key in ("$id", id_keyword or "$id"))
        names = (schema.get("$anchor"), schema.get("$dynamicAnchor"), *ids)
        return [library.Anchor(str(name), draft.create_resource(schema)) for name in names if name]

    draft: Specification[Any] = library.Specification(
        name="any draft",
        id_of=lambda schema: str(schema.get(id_keyword, "")).partition("#")[0] or None,
        subresources_of=children,
        anchors_in=anchors_in,
        maybe_in_subresource=lambda segments, resolver, subresource: resolver,
    )
    return draft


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


def field_schemas(parts: list[Schema], key: object) -> list[Any]:
    """What each of an object's schemas says of the value under `key`, or None."""
    return [part.get("properties", {}).get(key, part.get("additionalProperties")) for part in parts]


def item_schema(schema: Schema, index: int) -> Any:
    """The schema of an array's item, in the spelling of any draft."""
    items = schema.get("items", {})
    prefix, rest = schema.get("prefixItems", []), items
    if isinstance(items, list):
        prefix, rest = items, schema.get("additionalItems", {})
    return prefix[index] if isinstance(prefix, list) and index < len(prefix) else rest


def unbundle(root: dict[str, Any], id_keyword: str) -> None:
    """Make each reference within `root` a pointer from its top, the one kind that all can read."""
    from referencing import Registry

    schemas = list(subschemas(root))
    embedded = [each for each in schemas[1:] if id_keyword in each]
    if not embedded or not any("$ref" in each for each in schemas):
        return
    draft = any_draft(id_keyword)
    registry: Registry[Any] = Registry().with_resource("", draft.create_resource(root)).crawl()
    pointers = dict(_pointers(root, "#"))
    pending = [(root, registry.resolver())]
    for schema, outer in pending:
        resolver = outer.in_subresource(draft.create_resource(schema))
        pending += [(child, resolver) for child in children(schema)]
        if isinstance(reference := schema.get("$ref"), str):
            # Generators that use `$id` as a mere label mean their pointers from the top already.
            schema["$ref"] = pointers.get(id(look_up(reference, resolver)), reference)
    for schema in embedded:
        if not str(schema[id_keyword]).startswith("#"):
            del schema[id_keyword]


def _pointers(value: Any, pointer: str) -> Iterator[tuple[int, str]]:
    """The identity of each value that could be a schema, with its pointer."""
    from urllib.parse import quote  # slow to import, and few schemas get here

    if isinstance(value, dict | bool):
        yield id(value), pointer
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            step = quote(str(key).replace("~", "~0").replace("/", "~1"), "$", errors="replace")
            yield from _pointers(item, f"{pointer}/{step}")
