"""A schema's regular expressions. They may be a stranger's, and `re` cannot be stopped."""

import math
import re
from functools import lru_cache

import regex

from enactor.tools._contract import InvalidArguments, clip, glimpse

_MATCH_SECONDS = 2.0
_MOST_PARTS = 20_000  # of a few hundred bytes each
_REPEAT = re.compile(r"\+|\{[\d\s]+#?|\{#")  # in verbose mode, a count may hold a comment
_PART = re.compile(rf"\\.|\[(?:\\.|[^\]\\])*\]?|{_REPEAT.pattern}|.", re.DOTALL)
# Syntax beyond JSON Schema's, under which a bracket may not be what it seems.
_UNUSUAL_GROUP = re.compile(r"\(\?(?![:=!<]|P<)|\(\*")
_UNUSUAL_SET = re.compile(r"\[\^?\]|\[.*\[:", re.DOTALL)
_JAVASCRIPTS = re.compile(
    r"\\u\{(?P<point>[0-9A-Fa-f]{1,6})\}|\\c(?P<control>[A-Za-z])|\\k<(?P<group>\w+)>"
    r"|(?P<anything>\[\^\])|\\.",
    re.DOTALL,
)


@lru_cache(128)
def compiled(pattern: str) -> "regex.Pattern[str]":
    """Raises ValueError."""
    try:
        return _compile(pattern)
    except ValueError:
        return _compile(_JAVASCRIPTS.sub(_in_python, pattern))


def _in_python(match: re.Match[str]) -> str:
    """JSON Schema's patterns are JavaScript's, and `regex` lacks a few of their spellings."""
    if match["point"]:
        return rf"\U{match['point']:0>8}"
    if match["control"]:
        return rf"\x{ord(match['control']) % 32:02x}"
    if match["group"]:
        return rf"\g<{match['group']}>"
    return r"[\s\S]" if match["anything"] else match[0]


def _compile(pattern: str) -> "regex.Pattern[str]":
    if len(pattern) > _MOST_PARTS or _unrolled_size(pattern) > _MOST_PARTS:
        raise ValueError("it is too large with its repeats written out; use minLength for a length")
    try:
        return regex.compile(pattern, cache_pattern=False)
    except Exception as error:  # not only `regex.error`
        raise ValueError(str(error)) from None


def matches(pattern: str, text: str) -> bool:
    """Other threads run meanwhile. Raises when it gives up, since `not` would invert a False."""
    try:
        return bool(compiled(pattern).search(text, timeout=_MATCH_SECONDS))
    except (TimeoutError, MemoryError):
        raise InvalidArguments(
            f"matching {glimpse(text)} against the pattern {clip(pattern, 100)!r} was stopped. "
            "Give another value, or simplify the tool's pattern."
        ) from None


def _unrolled_size(pattern: str) -> int:
    """`regex` compiles a copy for each repeat that is required, and no timeout stops that."""
    parts = _PART.findall(re.sub(r"^\(\?[aimsu]+\)", "", pattern))
    outline = "".join("x" if part[0] in "\\[" else part for part in parts)
    if _UNUSUAL_GROUP.search(outline) or any(map(_UNUSUAL_SET.match, parts)):
        # As if every repeat were inside the next.
        return len(pattern) * math.prod(map(_copies, _REPEAT.findall(pattern)))
    groups, last = [0], 0
    for part in parts:
        if part == "(":
            groups.append(0)
        elif part == ")" and len(groups) > 1:
            last = groups.pop() + 1
            groups[-1] += last
        elif _REPEAT.fullmatch(part):
            groups[-1] += last * (_copies(part) - 1)
        else:
            groups[-1] += 1
            last = 1
        if groups[-1] > _MOST_PARTS:
            break
    return sum(groups)


def _copies(repeat: str) -> int:
    digits = re.sub(r"\D", "", repeat)
    return _MOST_PARTS if "#" in repeat or len(digits) > 9 else int(digits or 1) + 1
