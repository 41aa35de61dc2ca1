"""Text on its way to and from a provider."""

import re
from collections.abc import Callable

from enactor.models._endpoint import Endpoint
from enactor.models._markup import before_open_thought, without_thoughts

_OPEN = "<think>"
_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")


def encodable(text: str) -> str:
    """`text` with its lone surrogates, which UTF-8 cannot carry, replaced by U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def visible_text(content: str, endpoint: Endpoint) -> str:
    """What the user is to see of a reply's content."""
    return _tidy(without_thoughts(content) if endpoint.speaks_chat else content)


class VisibleText:
    """`visible_text` of a reply as it arrives. What may prove to be a thought is held back."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._has_tags = endpoint.speaks_chat
        self._content = self._visible = ""
        self._is_thinking = False

    def after(self, delta: str) -> str:
        self._content += delta
        # Only a tag, or the character after one, changes how the text is read.
        if self._has_tags and "think>" in self._content[-len(delta) - len(_OPEN) :].lower():
            self._visible, self._is_thinking = before_open_thought(self._content)
        elif not self._is_thinking:
            self._visible += delta
        return _tidy(_without_partial_tag(self._visible) if self._has_tags else self._visible)


def _tidy(text: str) -> str:
    return _LEADING_BLANK_LINES.sub("", encodable(text), count=1) if text.strip() else ""


def _without_partial_tag(text: str) -> str:
    start = text.rfind("<", -len(_OPEN))
    return text[:start] if start >= 0 and _OPEN.startswith(text[start:].lower()) else text


class LiveText:
    """Turns the growing text of a reply into deltas, without repeating itself after a retry."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._shown = ""

    def update(self, text: str) -> None:
        if not self._shown.startswith(text):
            self._show(text)

    def finish(self, text: str) -> None:
        if text and text != self._shown:
            self._show(text)

    def _show(self, text: str) -> None:
        # What was shown cannot be taken back, so a different text starts on a new line.
        continues = text.startswith(self._shown)
        self._on_text(text.removeprefix(self._shown) if continues else f"\n{text}")
        self._shown = text
