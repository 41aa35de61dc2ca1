"""What the formats of a suite share: a row, and the names of its fields."""

from collections.abc import Sequence
from dataclasses import dataclass

from enactor._spelling import nearest

REQUIRED = ("id", "task", "expect")
_FIELDS = (*REQUIRED, "tolerance", "kind", "tools", "images")
_OTHER_WORDS = {"tol": "tolerance", "margin": "tolerance", "answer": "expect", "question": "task"}


@dataclass(frozen=True)
class Row:
    place: str  # such as "row 3"
    cells: Sequence[tuple[str, object]]


class RowError(Exception):
    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place}: {cause}")


def field_of(key: str) -> str:
    """The field that a column or key holds, or "" if it is the user's own."""
    return name if (name := key.strip().casefold()) in _FIELDS else ""


def field_names(keys: Sequence[str], place: str) -> list[str]:
    """The field of each key. Refuses keys that would lose something if they were ignored."""
    names = [field_of(key) for key in keys]
    absent = [name for name in _FIELDS if name not in names]
    for key, name in zip(keys, names, strict=True):
        typed = key.strip().casefold()
        if name and names.count(name) > 1:
            raise RowError(place, f"`{name}` is there twice. Remove one.")
        if typed == "check":
            raise RowError(place, "only a suite in Python can have a `check`. Remove or rename it.")
        if not name and (meant := nearest(_OTHER_WORDS.get(typed, typed), absent, cutoff=0.75)):
            raise RowError(place, f"{key.strip()!r} is not a field. Did you mean `{meant[0]}`?")
    if missing := [name for name in REQUIRED if name in absent]:
        raise RowError(place, f"`{missing[0]}` is missing. Each task needs id, task and expect.")
    return names
