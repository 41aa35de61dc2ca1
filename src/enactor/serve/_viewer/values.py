"""Values as the page gets them: text, images, and arguments that a person can read."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

from enactor.journal import RunRecord
from enactor.tools import in_order, to_jsonable

_MAX_TEXT = 20_000
_MAX_ONE_LINE = 100
_MAX_INLINE = 60
_MAX_DEPTH = 8
_MAX_IMAGES = 24
MAX_IMAGE_BYTES = 16 * 2**20  # of one value
# No SVG: it is a document, which can hold script.
_MAGIC = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)",
    re.DOTALL,
)


def show_value(value: object) -> dict[str, Any]:
    """Its text, and its images as data URLs."""
    if value is None:
        return {"text": "None", "images": []}
    images = _Images()
    plain = to_jsonable(images.extract(value))
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    text = text or '""'
    if not isinstance(plain, str) and _MAX_ONE_LINE < len(text) < _MAX_TEXT:
        text = json.dumps(plain, ensure_ascii=False, indent=2)
    return {"text": shorten(text), "images": images.urls}


def image_url(data: bytes) -> str | None:
    """A data URL, if the bytes begin as a raster image does."""
    magic = _MAGIC.match(data)
    return magic and f"data:image/{magic.lastgroup};base64,{base64.b64encode(data).decode()}"


def shorten(text: str | None, limit: int = _MAX_TEXT) -> str | None:
    if text is None or len(text) <= limit:
        return text
    return f"{text[:limit]}… ({len(text) - limit:,} more characters)"


def as_fields(arguments: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Each name with its value in full. No line break in either can pass for another argument."""
    return [(_label(name), _outline(to_jsonable(value), 1)) for name, value in arguments.items()]


def show_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """As fields, unless they are so long that they are cut like any value."""
    images = _Images()
    fields = as_fields({name: images.extract(value) for name, value in arguments.items()})
    if len(_json(fields)) > _MAX_TEXT:
        return show_value(dict(arguments))
    return {"fields": fields, "images": images.urls}


def metadata_of(run: RunRecord) -> list[str]:
    pairs = json.loads(run.metadata).items()
    return [f"{key}: {value if isinstance(value, str) else _json(value)}" for key, value in pairs]


def _outline(value: Any, depth: int) -> dict[str, Any]:
    """`json`; `lines` for a text of several; or `fields` for what is too much for one line."""
    if isinstance(value, str) and "\n" in value:
        return {"lines": value}
    text = _json(value)
    if not isinstance(value, dict | list) or (len(text) <= _MAX_INLINE and "\\n" not in text):
        return {"json": text}
    is_flat = isinstance(value, list) and all(isinstance(item, int | float) for item in value)
    if depth >= _MAX_DEPTH or is_flat:
        return {"json": text}
    if isinstance(value, dict):
        return {"fields": [(_label(k), _outline(v, depth + 1)) for k, v in value.items()]}
    return {"fields": [(f"[{at}]", _outline(item, depth + 1)) for at, item in enumerate(value)]}


def _label(name: str) -> str:
    return name if name.isidentifier() else _json(name)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class _Images:
    def __init__(self) -> None:
        self.urls: list[str] = []
        self._room = MAX_IMAGE_BYTES

    def extract(self, value: object) -> object:
        """The value with a label in place of each image."""
        if isinstance(value, dict):
            return {key: self.extract(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [self.extract(item) for item in in_order(value)]
        if not isinstance(value, bytes) or not (magic := _MAGIC.match(value)):
            return value
        label = f"image/{magic.lastgroup}, {len(value):,} bytes"
        if len(value) > self._room or len(self.urls) == _MAX_IMAGES:
            return f"<{label}, not shown>"
        self._room -= len(value)
        self.urls.append(image_url(value) or "")
        return f"<{label}>"
