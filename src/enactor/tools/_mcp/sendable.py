"""Arguments that cannot be written. They would end the connection, with every call on it."""

import json
from collections.abc import Iterator
from typing import Any

from enactor.tools._contract import Arguments, InvalidArguments, Path


def unsendable(arguments: Arguments) -> str | None:
    """What is wrong, and where."""
    problem = next(_problems(arguments, ()), None)
    return problem and str(InvalidArguments.at([problem]))


def _problems(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except ValueError:
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from _problems(key, (*path, key))
                yield from _problems(item, (*path, key))
        elif isinstance(value, str):
            yield path, "it holds a lone surrogate, which UTF-8 cannot"
        else:
            yield path, "it has too many digits for JSON"
