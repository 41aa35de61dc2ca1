"""A typed call's result that holds images, or sources to cite."""

from dataclasses import dataclass, field
from typing import Any

from enactor.agent._images import attach
from enactor.guest.wire.images import MAX_SHOWN, media_type
from enactor.models import Image, sources_text
from enactor.tools import result_text, to_text

_MAX_DEPTH = 4


@dataclass
class Rich:
    text: str = ""
    images: list[Image] = field(default_factory=list)
    sources: list[dict[str, str]] = field(default_factory=list)


def rich_result(value: Any) -> Rich:
    rich = Rich()
    parts = value if isinstance(value, list | tuple) else [value]
    if not any(_file_in(part) or _source_in(part) for part in parts):
        rich.text = result_text(_with_notes(value, rich.images, _MAX_DEPTH))
        return rich
    lines = []
    for part in parts:
        if source := _source_in(part):
            rich.sources.append(source)
            continue
        match _with_notes(part, rich.images, _MAX_DEPTH):
            case {"type": "text", "text": str(text)}:
                lines.append(to_text(text))
            case {"type": str(), "media_type": _, "data": bytes()} as other:
                lines.append(result_text([other]))
            case other:
                lines.append(to_text(other))
    rich.text = "\n\n".join(filter(None, (sources_text(rich.sources), "\n".join(lines))))
    return rich


def _with_notes(value: Any, images: list[Image], depth: int) -> Any:
    """`value` with a note in place of each image, which goes to `images`."""
    if not isinstance(value, bytes | dict | list | tuple):
        return value
    if file := _file_in(value):
        if len(images) >= MAX_SHOWN:
            return f"[Not shown: an image beyond the first {MAX_SHOWN}]"
        return attach(file, images)
    if isinstance(value, bytes) or not depth:
        return value
    if isinstance(value, dict):
        return {key: _with_notes(item, images, depth - 1) for key, item in value.items()}
    return type(value)(_with_notes(item, images, depth - 1) for item in value)


def _file_in(part: object) -> bytes | None:
    match part:
        case {"type": "image", "data": bytes(data)}:
            return data
        case bytes(data) | {"type": "resource", "data": bytes(data)} if media_type(data):
            return data
    return None


def _source_in(part: object) -> dict[str, str] | None:
    match part:
        case {"type": "search_result", "source": str(source), "title": str(title), "content": body}:
            text = "\n".join(map(_text_of, body if isinstance(body, list) else [body]))
            fields = {"source": source, "title": title, "text": text}
            return {key: to_text(item.strip() or "(none)") for key, item in fields.items()}
    return None


def _text_of(passage: object) -> str:
    match passage:
        case {"type": "text", "text": str(text)}:
            return text
    return to_text(passage)
