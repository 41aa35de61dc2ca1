"""From a call's result to the value that its caller gets."""

import base64
import json
from typing import Any

from mcp import types

from enactor.tools._parts import Part, result_text
from enactor.tools._render import to_text
from enactor.tools._sources import ByCaller


def value_of(result: types.CallToolResult, *, has_schema: bool, is_wrapped: bool) -> ByCaller:
    parts, structured = [_part(block) for block in result.content], result.structured_content
    is_text = all(part["type"] == "text" for part in parts)
    if structured == {} and parts and not has_schema:  # a library's default, not the result
        structured = None
    if structured is not None:
        if is_wrapped and isinstance(structured, dict):
            structured = structured.get("result", structured)
        whole = structured if is_text else [*parts, {"type": "text", "text": to_text(structured)}]
        return ByCaller(code=structured if has_schema else whole, direct=whole)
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
