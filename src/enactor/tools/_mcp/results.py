"""From a call's result to the value that its caller gets."""

import base64
import json
from typing import Any

from mcp import types

from enactor.tools._parts import Part, result_text
from enactor.tools._render import to_text
from enactor.tools._sources import ByCaller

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
