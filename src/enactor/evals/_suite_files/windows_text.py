"""Excel's plain "CSV", which is in the computer's code page and does not say which that is."""

import re
from typing import NamedTuple

from enactor._user_text import decode_text

_MOST_SAMPLES = 8
_UNUSUAL_WORD = re.compile(r"(?a:\w){0,20}[^\0-\x7f](?:\w|[^\0-\x7f]){0,20}")
# What other encodings look like when they are read as Windows-1252.
_MISREAD = re.compile(
    r"[\xc0-\xff]{4}"  # Cyrillic, Greek, Hebrew, Arabic
    r"|[^\0-\x7f]{6}"  # Chinese, Japanese, Korean
    r"|[a-z][ŽŠŒŸƒ\u201a\u02c6‡†‰¹³£¥¿¾][a-z]"  # Mac Roman, DOS, Central European
    r"|\0"
)


class WesternText(NamedTuple):
    text: str
    samples: str  # by which a person can tell whether it was read rightly


def western_text(data: bytes) -> WesternText | None:
    """None if the bytes show signs of another encoding. No sign is not proof: show `samples`."""
    if re.search(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}|^\xef\xbb\xbf", data):
        return None  # partly UTF-8
    try:
        text = data.decode("cp1252")
    except UnicodeDecodeError:
        return None
    if _MISREAD.search(text):
        return None
    words = list(dict.fromkeys(_UNUSUAL_WORD.findall(text)))
    return WesternText(decode_text(text.encode()), ", ".join(map(repr, words[:_MOST_SAMPLES])))
