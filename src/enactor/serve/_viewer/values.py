"""Values and code as the page shows them. Nothing here makes markup."""

import base64
import json
import re
from typing import Any

from pygments.lexers.python import PythonLexer
from pygments.token import Token, is_token_subtype

from enactor.agent import source_lines
from enactor.tools import in_order, to_jsonable

_MAX_TEXT = 20_000
_MAX_ONE_LINE = 100
_MAX_IMAGES = 24
MAX_IMAGE_BYTES = 16 * 2**20  # of one value
# No SVG: it is a document, which can hold script.
_MAGIC = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)",
    re.DOTALL,
)
_STYLES = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.String: "string",
    Token.Number: "number",
    Token.Name.Builtin: "name",
    Token.Name.Function: "name",
    Token.Name.Class: "name",
}


def show_value(value: object) -> dict[str, Any] | None:
    """Its text, and its images as data URLs."""
    if value is None:
        return None
    images = _Images()
    plain = to_jsonable(images.extract(value))
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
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


def highlight(code: str) -> list[list[tuple[str, str]]]:
    """For each line, its pieces as (style, text)."""
    lines: list[list[tuple[str, str]]] = [[]]
    source = "\n".join(source_lines(code)).rstrip("\n")
    for _, token, text in PythonLexer().get_tokens_unprocessed(f"{source}\n"):
        style = next((name for kind, name in _STYLES.items() if is_token_subtype(token, kind)), "")
        first, *rest = text.split("\n")
        lines[-1].append((style, first))
        lines += ([(style, piece)] for piece in rest)
    return lines[:-1]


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
