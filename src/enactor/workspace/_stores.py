"""Files that make sense only together: a git repository's, or an SQLite database's."""

import re
from collections.abc import Iterable

_REPOSITORY = re.compile(r"(?:[^/]+/)*?\.git(?=/|\Z)")
_DATABASE = re.compile(r".+(?=-(?:wal|shm|journal)\Z)", re.DOTALL)


def store_of(path: str) -> str:
    """The `.git` folder or the database that this path is part of; else the path itself."""
    match = _REPOSITORY.match(path) or _DATABASE.match(path)
    return match[0] if match else path


def stores_among(paths: Iterable[str]) -> set[str]:
    return {store for path in paths if (store := store_of(path)) != path}


def is_database_log(path: str) -> bool:
    """SQLite keeps these beside a database while a connection or a transaction is open."""
    return not is_in_repository(path) and bool(_DATABASE.match(path))


def is_in_repository(path: str) -> bool:
    return bool(_REPOSITORY.match(path))


def is_git_index(path: str) -> bool:
    """Even `git status` rewrites it, as editors run it unasked, and it cannot be put back."""
    return f"/{path}".endswith("/.git/index")
