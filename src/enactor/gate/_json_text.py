"""Fields in a text that holds JSON but is not JSON: after a sentence, line by line, cut short."""

import json
import re
from collections.abc import Callable, Collection
from typing import Any

from enactor.guest.wire.tables import Table

_STRING = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"', re.DOTALL)
_BARE = re.compile(r"[^,}\]\n]*")
_DECODER = json.JSONDecoder(strict=False)

Change = Callable[[str, Any], Any]  # from a field and its value


def map_quoted_fields(value: Any, fields: Collection[str], change: Change) -> Any:
    """Plain data in whose texts and bytes the value after each `"FIELD":` is changed."""
    keys = {json.dumps(name, ensure_ascii=each): name for name in fields for each in (True, False)}
    starts = re.compile(rf'({"|".join(map(re.escape, keys))})\s*:\s*|(?<!\\)(?="\s*[{{\[])')

    def in_text(text: str) -> str:
        parts, done, at = [], 0, 0
        while found := starts.search(text, at):
            start, key = found.end(), found[1]
            at = max(start, found.start() + 1)
            if key or _STRING.match(text, start):  # a string may hold JSON in turn
                old, end = _value_at(text, start)
                if (new := change(keys[key], old) if key else in_text(old)) != old:
                    parts += [text[done:start], json.dumps(new, ensure_ascii=False)]
                    at = done = end
        return "".join([*parts, text[done:]])

    def mapped(value: Any) -> Any:
        if type(value) is dict:
            return {key: mapped(item) for key, item in value.items()}
        if type(value) in (list, tuple, set, frozenset):
            return type(value)(map(mapped, value))
        if type(value) is Table:
            return value.changed(mapped)
        if type(value) is bytes and value.lstrip()[:1] in (b"{", b"["):
            return in_text(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        return in_text(value) if type(value) is str else value

    return mapped(value) if fields else value


def _value_at(text: str, start: int) -> tuple[Any, int]:
    """And its end. One that cannot be read is taken as text, as far as it may reach."""
    is_string, is_nested = text.startswith('"', start), text.startswith(("{", "["), start)
    token = None if is_nested else (_STRING if is_string else _BARE).match(text, start)
    end = token.end() if token else len(text)
    try:
        return (_DECODER.decode(token[0]), end) if token else _DECODER.raw_decode(text, start)
    except ValueError:
        return text[start + is_string : end], end
