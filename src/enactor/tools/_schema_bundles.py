"""Schemas that embed others under an `$id`, each of which is the base of its own references."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from referencing import Registry

from enactor.tools._schema_walk import any_draft, children, look_up, subschemas


def unbundle(root: dict[str, Any], id_keyword: str) -> None:
    """Make each reference within `root` a pointer from its top, the one kind that all can read."""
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
    if isinstance(value, dict | bool):
        yield id(value), pointer
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            step = quote(str(key).replace("~", "~0").replace("/", "~1"), "$", errors="replace")
            yield from _pointers(item, f"{pointer}/{step}")
