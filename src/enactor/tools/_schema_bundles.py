"""Schemas that embed others under an `$id`, each of which is the base of its own references."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urldefrag, urljoin

from enactor.tools._schema_walk import referent, subschemas


def unbundle(root: dict[str, Any], id_keyword: str) -> None:
    """Make each reference within `root` a pointer from its top, the one kind that all can read."""
    schemas = {id(each) for each in subschemas(root)}
    located = list(_located(root, "", "", schemas, id_keyword))
    embedded = [each for each, _, _ in located[1:] if id_keyword in each]
    referrers = [(each, base) for each, _, base in located if isinstance(each.get("$ref"), str)]
    if not embedded or not referrers:
        return
    pointers: dict[str, str] = {}
    for schema, pointer, base in located:
        pointers.setdefault(base, pointer)
        anchors = (schema.get("$anchor"), str(schema.get(id_keyword, "")).partition("#")[2])
        pointers.update({f"{base}#{name}": pointer for name in anchors if name})
    for schema, base in referrers:
        address, fragment = _resolved(base, schema["$ref"])
        is_anchor = fragment and not fragment.startswith("/")
        start = pointers.get(f"{address}#{fragment}" if is_anchor else address)
        local = f"#{start}{'' if is_anchor else fragment}"
        # Generators that use `$id` as a mere label mean their pointers from the top already.
        if start is not None and referent(local, root) is not None:
            schema["$ref"] = local
    for schema in embedded:
        if not str(schema[id_keyword]).startswith("#"):
            del schema[id_keyword]


def _located(
    value: Any, pointer: str, base: str, schemas: set[int], id_keyword: str
) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Each of `schemas`, outermost first, with its pointer and its base address."""
    if id(value) in schemas:
        base = _resolved(base, str(value.get(id_keyword, "")))[0]
        yield value, pointer, base
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            step = quote(str(key).replace("~", "~0").replace("/", "~1"), "$", errors="replace")
            yield from _located(item, f"{pointer}/{step}", base, schemas, id_keyword)


def _resolved(base: str, reference: str) -> tuple[str, str]:
    address, fragment = urldefrag(reference)
    return urljoin(base, address), fragment
