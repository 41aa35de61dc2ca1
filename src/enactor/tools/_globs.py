"""Which tools a glob means."""

import functools
from fnmatch import fnmatchcase

from enactor.tools._toolset import Entry


def matches(glob: str, entry: Entry) -> bool:
    names = entry.spellings
    return glob in names or any(fnmatchcase(name, glob) for name in names)


def restricts(glob: str, entry: Entry) -> bool:
    """For a glob that holds calls back, a slip of case, spacing or punctuation opens no door."""
    return matches(glob, entry) or any(
        fnmatchcase(name if "[" in part else name.casefold(), part)
        for part in _as_meant(glob)
        for name in entry.spellings
    )


@functools.lru_cache(maxsize=4096)
def _as_meant(glob: str) -> frozenset[str]:
    if "[" in glob:  # the case, commas and dashes of a set of characters have a meaning
        return frozenset({glob.strip()})
    parts = [part.strip() for part in glob.casefold().split(",")]
    return frozenset((*parts, *(part.replace("-", "_") for part in parts)))
