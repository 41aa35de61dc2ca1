"""Text for people and models: harmless on a terminal, short enough, and what a slip meant."""

import re
import unicodedata
from collections.abc import Collection, Iterable

BYTES_PER_TOKEN = 4  # of UTF-8, wherever tokens are estimated without a tokenizer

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


_MAX_COMPARED = 100  # characters; the name may come from a model, and be of any length


def nearest(name: object, names: Iterable[str], count: int = 1, cutoff: float = 0.6) -> list[str]:
    """The `names` most like `name`, best first, ignoring case."""
    import difflib

    if not isinstance(name, str):
        return []
    spellings = {candidate.lower(): candidate for candidate in names}
    matches = difflib.get_close_matches(name[:_MAX_COMPARED].lower(), spellings, count, cutoff)
    return [spellings[match] for match in matches]


def meant_key(typed: str, keys: Collection[str], cutoff: float = 0.6) -> str | None:
    """Swapped letters come first: by similarity alone, `modle` is nearer to `mode` than `model`."""
    swapped = [key for key in keys if sorted(key.lower()) == sorted(typed.lower())]
    return next(iter(swapped or nearest(typed, keys, cutoff=cutoff)), None)
