"""The source's regular expressions mean the same on every Python that it supports."""

import re
from pathlib import Path

import enactor

POSSESSIVE_GROUP = re.compile(r"(?<!\()\)(?:[*+?]|\{[\d,]+\})\+")


def test_no_group_is_repeated_possessively():
    """Debian 12's Python 3.11.2 matches `(?:x)*+` wrongly. Write `(?>(?:x)*)`."""
    assert POSSESSIVE_GROUP.search("(?:x)*+")
    files = Path(enactor.__file__).parent.rglob("*.py")
    assert [file.name for file in files if POSSESSIVE_GROUP.search(file.read_text("utf-8"))] == []
