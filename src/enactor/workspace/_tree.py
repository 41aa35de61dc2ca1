"""What a folder holds, path by path, and making a path hold it again.

Some files make sense only together, as a store: a git repository's, or an SQLite database's.
"""

import os
import re
import stat
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from enactor.workspace import _files

_KIND_TESTS = (stat.S_ISREG, stat.S_ISDIR)

_REPOSITORY = re.compile(r"(?:[^/]+/)*?\.git(?=/|\Z)")
_DATABASE = re.compile(r".+(?=-(?:wal|shm|journal)\Z)", re.DOTALL)


class Entry(NamedTuple):
    kind: Literal["file", "folder", "link"]
    mode: int
    uid: int
    gid: int
    size: int = 0
    modified_ns: int = 0
    identity: str = ""  # a file's SHA-256, if it was read; a link's target
    is_kept: bool = True  # whether it can be put back


Tree = dict[str, Entry]


def is_same(one: Entry | None, other: Entry | None) -> bool:
    """Owners and times do not count, but for a file that was not read."""
    if one is None or other is None:
        return one is other
    if (one.kind, one.mode, one.size) != (other.kind, other.mode, other.size):
        return False
    if one.identity and other.identity:
        return one.identity == other.identity
    return one.modified_ns == other.modified_ns


def differences(old: Mapping[str, Entry], new: Mapping[str, Entry]) -> dict[str, Entry | None]:
    """What each path that differs is in `new`."""
    if old is new:
        return {}
    found: dict[str, Entry | None] = dict.fromkeys(old.keys() - new.keys())
    for path, entry in new.items():
        if (before := old.get(path)) is entry or is_same(before, entry):
            continue
        # SQLite changes its log's index through a memory map, and can always rebuild it.
        if not (before and path.endswith("-shm") and f"{path[:-3]}wal" in new):
            found[path] = entry
    return found


def updated(tree: Tree, changes: Mapping[str, Entry | None]) -> Tree:
    new = tree.copy()
    for path, entry in changes.items():
        if entry:
            new[path] = entry
        else:
            new.pop(path, None)
    return new


def in_working_order(changes: Mapping[str, Entry | None]) -> list[tuple[str, Entry | None]]:
    """Removals from the inside out, and then the rest from the outside in."""
    paths = sorted(changes)
    removals = [path for path in reversed(paths) if changes[path] is None]
    return [(path, changes[path]) for path in (*removals, *filter(changes.get, paths))]


def put(
    folder: str,
    path: str,
    entry: Entry | None,
    contents: Iterable[bytes] = (),
    *,
    in_place: bool = False,
) -> None:
    """Raises `FileRefused`. `in_place` is for a file that code may be holding open."""
    was = _files.status_of(folder, path)
    was_file, was_folder = (bool(was and test(was.st_mode)) for test in _KIND_TESTS)
    stays = entry and {"file": not was_folder, "folder": was_folder, "link": False}[entry.kind]
    if was and not stays:
        _files.remove(folder, path)
    if entry is None:
        return
    owner, mode = (entry.uid, entry.gid), entry.mode
    if entry.kind == "folder":
        _files.make_folder(folder, path, mode, owner)
    elif entry.kind == "link":
        _files.make_link(folder, path, entry.identity, owner)
    elif in_place and was and was_file and was.st_mode & stat.S_IWUSR:
        _overwrite(folder, path, entry, contents)
    else:
        when = entry.modified_ns
        _files.write_file(folder, path, contents, mode=mode, owner=owner, modified_ns=when)


def _overwrite(folder: str, path: str, entry: Entry, contents: Iterable[bytes]) -> None:
    with _files.parent_of(folder, path) as (parent, name):
        fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        with open(fd, "wb") as file:
            file.truncate(0)  # fails for anything but a regular file
            file.writelines(contents)
            file.flush()
            os.fchmod(fd, entry.mode)
            os.utime(fd, ns=(entry.modified_ns, entry.modified_ns))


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
