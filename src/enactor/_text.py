"""Making text fit to show: harmless on a terminal, short enough, and in good English."""

import re
import unicodedata

_UNUSUAL = re.compile(r"[^\t\n -~]")
# Controls, invisible formatting (bidi overrides, tags), surrogates, line and paragraph breaks.
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # part of ordinary spelling in Persian, Indic scripts and emoji


def visible(text: str) -> str:
    """`text` with each character that could steer a terminal, or hide, spelled as its escape."""
    return _UNUSUAL.sub(_spell, text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """A lone surrogate becomes its escape, which inside a JSON string means the same."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def excerpt(text: str, lines: int, width: int = 200) -> str:
    """The first and last lines of a long text, with a count of those between."""
    kept = [clip(line, width) for line in text.strip("\n").split("\n")]
    if len(kept) > lines + 1:
        tail = lines // 3
        kept[lines - tail : len(kept) - tail] = [f"... {len(kept) - lines:,} more lines ..."]
    return "\n".join(kept)


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def one_line(text: str, width: int) -> str:
    return clip(" ".join(text.split()), width)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _spell(match: re.Match[str]) -> str:
    character = match[0]
    if character in _JOINERS or unicodedata.category(character) not in _HIDDEN_CATEGORIES:
        return character
    return character.encode("unicode_escape").decode()
