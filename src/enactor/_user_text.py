"""The text of a file that a user wrote, whichever editor or shell saved it, and its JSON."""

import io
import json
import re
import tokenize
from typing import Any

# What a parser reports as a mere "invalid value", in TOML and JSON alike.
_SLIPS = {
    r"[\u2018\u2019\u201c-\u201e]": 'Use straight quotes ("), not curly ones.',
    r"[\xa0\u200b\u202f\ufeff]": "Retype the line's spaces: one is no-break or invisible.",
    r"[A-Za-z]:\\(?!\\)": "Write a path with / or with doubled backslashes.",
    r"[=:]\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
}


class NotText(ValueError):
    """Its text says why, as in "the file ..."."""


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16, told apart by the BOM or by where the zero bytes are."""
    return _decoded(data, json.detect_encoding(data))


def decode_python(data: bytes) -> str:
    """As `decode_text`, and a coding line is obeyed."""
    if not json.detect_encoding(data).startswith("utf-8"):
        return decode_text(data)
    try:
        return _decoded(data, tokenize.detect_encoding(io.BytesIO(data).readline)[0])
    except (SyntaxError, LookupError) as error:
        decode_text(data)  # bad bytes in the first lines are reported as a bad coding line
        raise NotText(f"has a coding line that cannot be used ({error})") from None


def syntax_hint(text: str, line: int, slips: dict[str, str]) -> str:
    """A remedy, after a space, for a line that failed to parse. The line may hold a secret."""
    written = "".join(text.split("\n")[line - 1 : line])
    return next(
        (f" {fix}" for slip, fix in (_SLIPS | slips).items() if re.search(slip, written)), ""
    )


def _decoded(data: bytes, encoding: str) -> str:
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        name = encoding.removesuffix("-sig").upper()
        raise NotText(f"is not {name} text at line {line}") from None
    except UnicodeError:
        raise NotText(f"is not {encoding} text") from None
    text = re.sub(r"\r\r\n|\r\n?", "\n", text.lstrip("\ufeff"))
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise NotText(f"has zero bytes at line {line}, as when PowerShell's >> adds UTF-16")
    return text


class RepeatedKey(ValueError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the key {key[:100]!r} appears twice")
        self.key = key


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`. By itself, `json` keeps a key's last value in silence."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise RepeatedKey(key)
        mapping[key] = value
    return mapping
