"""What HTTP lets a header be."""

import re

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)  # and a cookie's
HEADER_LINE = re.compile(rf"{HEADER_NAME.pattern}:[\t -~]*", re.ASCII)


def header_fault(name: str, value: object) -> str | None:
    """What follows the word "header" in an error. A name may hold a secret after a colon."""
    shown, colon, _ = name.partition(":")
    if not isinstance(value, str) or not HEADER_LINE.fullmatch(f"{name}:{value.strip()}"):
        return f"{shown!r} must be one line of ASCII text."
    return f"{shown!r} has a colon in its name. Give its name and value apart." if colon else None
