"""JSON as editors let people write it: with comments and trailing commas."""

import json
import re
from typing import Any

from enactor._json import without_repeats

# An unclosed string or comment matches to the end, so that no text is scanned twice.
_STRING = r'"(?:[^"\\]|\\.?)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])", re.DOTALL)


def loads(text: str) -> Any:
    """Raises ValueError. What is dropped becomes spaces, so that an error's position is true."""
    plain = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))
    return json.loads(plain, object_pairs_hook=_object)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Only keys that stand in for comments may be repeated."""
    without_repeats([pair for pair in pairs if not pair[0].startswith(("//", "#", "_comment"))])
    return dict(pairs)


def _blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0]
