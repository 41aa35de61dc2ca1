"""From a server's definitions to tools, and from their results to values."""

import base64
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from mcp import types
from mcp.types import CallToolResult

from enactor._errors import ToolError, UsageError
from enactor.tools._contract import Arguments, Schema, glimpse
from enactor.tools._mcp.config import ServerConfig
from enactor.tools._render import Part, result_text, to_text
from enactor.tools._schemas import edited
from enactor.tools._sources import ByCaller
from enactor.tools._tool import Options, Provenance, Tool, schema_tool

_TEXT = "_text"  # the key under which code gets what a server says beside its structured content


def value_of(result: types.CallToolResult, *, has_schema: bool, is_wrapped: bool) -> ByCaller:
    parts, structured = [_part(block) for block in result.content], result.structured_content
    is_text = all(part["type"] == "text" for part in parts)
    if structured == {} and parts and not has_schema:  # a library's default, not the result
        structured = None
    if structured is not None:
        said = [p for p in parts if p["type"] == "text" and not _repeats(p["text"], structured)]
        if is_wrapped and isinstance(structured, dict):
            structured = structured.get("result", structured)
        whole = [*parts, {"type": "text", "text": to_text(structured)}]
        text = "\n".join(part["text"] for part in said)
        direct = f"{text}\n{to_text(structured)}" if said else structured
        if not (is_text or has_schema):
            return ByCaller(code=whole, direct=whole)
        if said and isinstance(structured, dict) and _TEXT not in structured:
            structured = structured | {_TEXT: text}
        elif said and not has_schema:
            structured = whole
        return ByCaller(code=structured, direct=direct if is_text else whole)
    if not parts or not is_text:
        return ByCaller(code=parts or None, direct=parts or None)
    text = "\n".join(part["text"] for part in parts)
    return ByCaller(code=_parsed(text) if len(parts) == 1 else parts, direct=text)


def error_of(result: types.CallToolResult) -> str:
    """The reason is in the text. Structured content may add a code, or only repeat it."""
    unstructured = result.model_copy(update={"structured_content": None})
    text = result_text(value_of(unstructured, has_schema=False, is_wrapped=False).direct or "")
    details = result.structured_content
    if not details or details == _parsed(text):
        return text
    return f"{text}\n{to_text(details)}".lstrip()


def _repeats(text: str, structured: Any) -> bool:
    """Libraries also write the value out as text: whole, unwrapped, or an item to a part."""
    values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        values += structured.values()
    if isinstance(values[-1], list):
        values += values[-1]
    if not text.strip() or text in values:
        return True
    try:
        return json.loads(text) in values
    except (ValueError, RecursionError):
        return text in map(str, values)


def _parsed(text: str) -> Any:
    """Only an object or an array: a file that holds `42` or `null` is still text."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(block: types.ContentBlock) -> Part:
    if isinstance(block, types.TextContent):
        return {"type": "text", "text": block.text}
    if isinstance(block, types.ImageContent | types.AudioContent):
        return _with_data({"type": block.type, "media_type": block.mime_type}, block.data)
    if isinstance(block, types.ResourceLink):
        return {
            "type": "resource_link",
            "uri": str(block.uri),
            "name": block.name,
            "description": block.description,
            "media_type": block.mime_type,
        }
    resource = block.resource
    part = {"type": "resource", "uri": str(resource.uri), "media_type": resource.mime_type}
    if isinstance(resource, types.TextResourceContents):
        return part | {"text": resource.text}
    return _with_data(part, resource.blob)


def _with_data(part: Part, encoded: str) -> Part:
    digits = "".join(encoded.split())
    try:
        return part | {"data": base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)}
    except ValueError:
        return {"type": "text", "text": f"[A part of type {part['type']!r} is not valid base64.]"}


_HOLD_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_HOLD_OBJECTS = (
    *_HOLD_NAMED,
    *("items", "additionalItems", "additionalProperties", "unevaluatedProperties"),
    *("dependencies", "dependentRequired", "propertyNames"),
)

Send = Callable[[str, Arguments], Awaitable[CallToolResult]]


def tools_of(
    definitions: list[Any], config: ServerConfig, send: Send
) -> tuple[list[Tool], list[str]]:
    """The tools, and what is wrong with each definition that gives none."""
    tools: dict[str, Tool] = {}
    faults = []
    for definition in definitions:
        try:
            tool = _tool(definition, config, send)
            if tools.setdefault(tool.name, tool) is not tool:
                raise UsageError(f"Tool {tool.name!r}: it is listed twice, and the first is kept.")
        except UsageError as error:
            faults.append(str(error))
    return list(tools.values()), faults


def _tool(definition: Any, config: ServerConfig, send: Send) -> Tool:
    if not isinstance(definition, dict) or not isinstance(name := definition.get("name"), str):
        raise UsageError(f"Its definition ({glimpse(definition)}) has no name.")
    output_schema = _as_meant(definition.get("outputSchema") or None)
    inner_schema = _unwrapped(output_schema)
    is_wrapped = inner_schema is not None

    async def call(arguments: Arguments) -> Any:
        result = await send(name, arguments)
        if result.is_error:
            raise ToolError(config.secrets.hide(error_of(result)))
        value = value_of(result, has_schema=bool(output_schema), is_wrapped=is_wrapped)
        return ByCaller(*config.secrets.without_credentials((value.code, value.direct)))

    hints = definition.get("annotations")
    says_read = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    options = Options(
        effect="read" if says_read and config.trust_annotations else "write",
        timeout=config.call_seconds,
    )
    description, takes = definition.get("description") or "", definition.get("inputSchema")
    make = partial(schema_tool, name, description, _input_schema(takes), call)
    provenance = Provenance(server=config.name)
    try:
        return make(output_schema if inner_schema is None else inner_schema, options, provenance)
    except UsageError:  # results are not validated, so a bad output schema costs only a hint
        return make(None, options, provenance)


def _input_schema(given: Any) -> Any:
    return {"type": "object"} if given in (None, []) else _as_meant(given)


def _as_meant(schema: Any) -> Any:
    try:
        return edited(schema, _mend) if isinstance(schema, dict) else schema
    except RecursionError:  # its check says so
        return schema


def _mend(schema: Schema) -> None:
    """Go and Java write null for what is not set. PHP writes `{}` as `[]`, and Lua `[]` as `{}`."""
    for keyword, held in list(schema.items()):
        if held is None and keyword not in ("const", "default"):
            del schema[keyword]
        elif held == [] and keyword in _HOLD_OBJECTS:
            schema[keyword] = {}
        elif held == {} and keyword in ("required", "examples"):
            schema[keyword] = []
        elif isinstance(held, dict) and keyword in _HOLD_NAMED:
            schema[keyword] = {name: {} if each == [] else each for name, each in held.items()}


def _unwrapped(schema: Any) -> dict[str, Any] | None:
    """Python's server libraries send what is not an object as `{"result": ...}`."""
    match schema:
        case {"properties": {"result": dict(inner), **others}, "required": ["result"]} if (
            not others
        ):
            return inner | {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    return None
