"""Tool definitions, marked strict where the provider can enforce the schema exactly as written."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic_ai.tools import ToolDefinition

from enactor.models._adapter.replies import encodable
from enactor.models._endpoint import Api
from enactor.models._types import ToolSpec

_Schema: TypeAlias = Mapping[str, Any]

_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "anyOf"}
_KEYWORDS = frozenset(
    _STRUCTURE | {"$defs", "$ref", "const", "description", "enum", "format", "title"}
)
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"}
_FORMATS = {"date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid"}
_MAX_DEPTH = 10  # OpenAI's limit. It also rules out recursion, which Anthropic refuses.
_MAX_SUBSCHEMAS = 200
_MAX_ENUM_VALUES = 250

# Where a schema holds others: by name, or alone or in a list.
_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_UNNAMED = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)
# Lookaround, named groups and flags; back references; Unicode classes; other dialects' escapes.
_NOT_PORTABLE = re.compile(r"\(\?(?!:)|\\[^\WdDsSwWbBfnrtvux]|\\[ux]\{|\[\^?\]|\[\[|[*+?}]\+")


@dataclass(frozen=True, slots=True)
class _StrictMode:
    """The keywords that a provider enforces, and its limits over one request's strict tools."""

    keywords: frozenset[str]
    limits: Mapping[str, int]


_OPENAI = _StrictMode(_KEYWORDS | _BOUNDS, {"optional": 0})
_STRICT_MODES: Mapping[Api, _StrictMode] = {
    "anthropic": _StrictMode(_KEYWORDS | {"default"}, {"tools": 20, "optional": 24, "unions": 16}),
    "openai-chat": _OPENAI,
    "openai-responses": _OPENAI,
}


class _NotEnforceable(Exception):
    """Strict mode would refuse this schema or change what it accepts."""


def to_definitions(
    tools: Sequence[ToolSpec], api: Api, *, strict: bool, patterns: bool = True
) -> list[ToolDefinition]:
    """Earlier tools get the provider's allowance first, so adding one changes none before it."""
    mode = _STRICT_MODES.get(api) if strict else None
    spent: Counter[str] = Counter()
    definitions = []
    for tool in tools:
        schema = json.loads(encodable(json.dumps(dict(tool.parameters), ensure_ascii=False)))
        schema.setdefault("type", "object")
        schema.setdefault("properties", {})  # OpenAI refuses an object without.
        if api != "anthropic" or not patterns:
            _drop_patterns(schema, keep_portable=patterns)
        definitions.append(
            ToolDefinition(
                name=tool.name,
                description=encodable(tool.description),
                parameters_json_schema=schema,
                strict=mode is not None and _admit(schema, mode, spent),
            )
        )
    return definitions


def _drop_patterns(schema: dict[str, Any], *, keep_portable: bool) -> None:
    """One pattern that a provider cannot compile fails the request. The gate still enforces it."""
    nodes: list[Any] = [schema]
    while nodes:
        if isinstance(node := nodes.pop(), list):
            nodes += node
        elif isinstance(node, dict):
            if "pattern" in node and not (keep_portable and _is_portable(node["pattern"])):
                del node["pattern"]
            if not all(
                keep_portable and _is_portable(p) for p in node.get("patternProperties", ())
            ):
                del node["patternProperties"]
                node.pop("additionalProperties", None)  # it would now refuse those names
            nodes += [node[key] for key in _UNNAMED if key in node]
            nodes += [[*node[key].values()] for key in _NAMED if isinstance(node.get(key), dict)]


def _is_portable(pattern: object) -> bool:
    if not isinstance(pattern, str) or _NOT_PORTABLE.search(pattern):
        return False
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def _admit(schema: _Schema, mode: _StrictMode, spent: Counter[str]) -> bool:
    """Whether `schema` can be strict. If so, it is charged to `spent`."""
    cost = Counter(tools=1)
    try:
        for node in _walk(schema, schema.get("$defs", {}), depth=0):
            cost.update(
                subschemas=1,
                enum_values=len(node.get("enum", ())),
                optional=len(node.get("properties", {}).keys() - set(node.get("required", ()))),
                unions=int("anyOf" in node or isinstance(node.get("type"), list)),
            )
            if not _is_enforceable(node, mode) or cost["subschemas"] > _MAX_SUBSCHEMAS:
                return False
    except _NotEnforceable:
        return False
    if "anyOf" in schema or cost["enum_values"] > _MAX_ENUM_VALUES:
        return False
    if any(spent[name] + cost[name] > limit for name, limit in mode.limits.items()):
        return False
    spent.update(cost)
    return True


def _walk(node: object, definitions: _Schema, depth: int) -> Iterator[_Schema]:
    if not isinstance(node, dict) or depth > _MAX_DEPTH:
        raise _NotEnforceable
    yield node
    children = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
    children += node.get("$defs", {}).values()
    if "items" in node:
        children.append(node["items"])
    if "$ref" in node:
        children.append(definitions.get(node["$ref"].removeprefix("#/$defs/")))
    for child in children:
        yield from _walk(child, definitions, depth + 1)


def _is_enforceable(node: _Schema, mode: _StrictMode) -> bool:
    if not node.keys() <= mode.keywords or ("format" in node and node["format"] not in _FORMATS):
        return False
    if "$ref" in node:
        return len(node) == 1
    if any(isinstance(value, dict | list) for value in [*node.get("enum", ()), node.get("const")]):
        return False
    declared = node.get("type", [])
    types = {declared} if isinstance(declared, str) else set(declared)
    if "object" in types:
        is_closed = node.get("additionalProperties") is False and "properties" in node
        return is_closed and node["properties"].keys() >= set(node.get("required", ()))
    if "array" in types:
        return "items" in node
    return bool(types) or "anyOf" in node
