"""Making many changes to the user's folder, in an order that a kill or a full disk cannot harm.

1. Every new version is written whole, as a hidden draft. A failure here changes nothing.
2. A draft that is a moved file gets a visible name, if the original is about to be replaced.
3. The drafts are renamed into place, new names first.
4. Only then is anything removed.
"""

import contextlib
import errno
import fcntl
import os
import re
import struct
import sys
from collections.abc import Callable, Iterable, Mapping
from itertools import zip_longest

from enactor.workspace import _files
from enactor.workspace._files import FileRefused, status_of
from enactor.workspace._scan import Scanner
from enactor.workspace._tree import Entry, Tree, is_database_log, put, store_of

Changes = Mapping[str, Entry | None]
is_moving = re.compile(r"\.moving-[0-9a-f]{16}\Z").search
_LOCK = struct.Struct("hhqqi4x")
_SQLITE_LOCK_BYTES = (0x40000000, 512)


def carry(
    folder: str, old: Tree, changes: Changes, contents: Callable[[str], Iterable[bytes]]
) -> list[str]:
    """Turn `old` into what `changes` say. Raises `FileRefused`, with no file's contents lost.

    Returns the folders that stay, because they hold files that `old` does not know of.
    """
    in_the_way = _in_the_way(old, changes)
    files = {path: new for path, new in changes.items() if new and new.kind == "file"}
    touched = old.keys() & changes.keys()
    replaced = {
        _version(old[path]): path for path in touched if path in in_the_way or path in files
    }
    for path in sorted(touched):
        _refuse_open_database(folder, path)
        if (new := changes[path]) and new.kind == old[path].kind == "folder":
            _place_one(folder, path, new, {})  # it may have been closed to writing
    drafts: dict[str, str] = {}
    with _files.drafting(folder), contextlib.ExitStack() as unused:
        for path, entry in files.items():
            draft = drafts[path] = _draft_for(path, old)
            unused.callback(_discard, folder, draft)
            try:
                _write(folder, draft, entry, contents(path), sync=bool(touched))
            except FileRefused as refusal:
                raise FileRefused(str(refusal).replace(repr(draft), repr(path))) from None
        for path, entry in files.items():
            if replaced.get(_version(entry), path) != path:
                shown = drafts[path].replace(".enactor-", f"{os.path.basename(path)[:100]}.moving-")
                _files.rename(folder, drafts[path], shown)
                drafts[path] = shown
        _place(folder, old, changes, drafts, in_the_way)
    gone = [path for path in sorted(changes, reverse=True) if changes[path] is None]
    return [path for path in gone if path not in in_the_way and not _remove(folder, path)]


def clean_up(scanner: Scanner) -> bool:
    """After a scan, remove the drafts of a killed process, but never a file's only copy.

    Returns whether there were any.
    """
    folder, tree = scanner.folder, scanner.tree
    spare = [
        path
        for path in tree
        if is_moving(path)
        and any(_is_copy(folder, tree, path, other) for other in tree if not is_moving(other))
    ]
    if drafts := [*scanner.drafts, *spare]:
        with contextlib.suppress(FileRefused), _files.drafting(folder, fcntl.LOCK_EX) as is_alone:
            for draft in drafts if is_alone else ():
                _discard(folder, draft)
        scanner.drafts.clear()
    return bool(drafts)


def _is_copy(folder: str, tree: Tree, path: str, other: str) -> bool:
    if _version(tree[path]) != _version(tree[other]):
        return False
    with contextlib.suppress(FileRefused):
        pairs = zip_longest(_files.chunks_of(folder, path), _files.chunks_of(folder, other))
        return all(one == two for one, two in pairs)
    return False


def _place(
    folder: str, old: Tree, changes: Changes, drafts: Mapping[str, str], in_the_way: set[str]
) -> None:
    def is_free(path: str) -> bool:
        steps = path.split("/")
        is_blocked = any("/".join(steps[:n]) in in_the_way for n in range(1, len(steps) + 1))
        return not (is_blocked or path in old or is_database_log(path))

    made = {path: entry for path, entry in sorted(changes.items()) if entry}
    free = [path for path in made if is_free(path)]
    for path in free:
        _place_one(folder, path, made[path], drafts)
    for path in sorted(in_the_way, reverse=True):
        put(folder, path, None)
    for path in sorted(made.keys() - free):  # a database comes before its logs
        _place_one(folder, path, made[path], drafts)
    for path in reversed(made):  # last, since one may be closed to writing
        if made[path].kind == "folder":
            put(folder, path, made[path])


def _place_one(folder: str, path: str, entry: Entry, drafts: Mapping[str, str]) -> None:
    if entry.kind == "file":
        _files.rename(folder, drafts[path], path)
    else:
        put(folder, path, entry._replace(mode=entry.mode | 0o700))


def _version(entry: Entry) -> tuple[int, int]:
    """A move keeps both."""
    return entry.size, entry.modified_ns


def _in_the_way(old: Tree, changes: Changes) -> set[str]:
    """What must go first: a file where a folder will be, the reverse, and a database's old log.

    SQLite would apply an old log to the new database, and so corrupt it.
    """
    clashes = {
        path
        for path, new in changes.items()
        if new and path in old and (old[path].kind == "folder") != (new.kind == "folder")
    }
    prefixes = tuple(f"{path}/" for path in clashes)
    return clashes | {
        path
        for path in old.keys() & changes.keys()
        if path.startswith(prefixes) or (is_database_log(path) and changes.get(store_of(path)))
    }


def _draft_for(path: str, old: Tree) -> str:
    """In the nearest folder that exists, so that it is on the same file system."""
    parent = os.path.dirname(path)
    while parent and not (parent in old and old[parent].kind == "folder"):
        parent = os.path.dirname(parent)
    return os.path.join(parent, _files.draft_name())


def _write(folder: str, path: str, entry: Entry, contents: Iterable[bytes], *, sync: bool) -> None:
    owner, when = (entry.uid, entry.gid), entry.modified_ns
    _files.write_file(
        folder, path, contents, mode=entry.mode, owner=owner, modified_ns=when, sync=sync
    )


def _discard(folder: str, draft: str) -> None:
    with contextlib.suppress(FileRefused):
        _files.remove(folder, draft)


def _remove(folder: str, path: str) -> bool:
    try:
        put(folder, path, None)
    except FileRefused as refusal:
        if os.strerror(errno.ENOTEMPTY) not in str(refusal):
            raise
        return False
    return True


def _refuse_open_database(folder: str, path: str) -> None:
    """A program that has it open would go on with the old file, and its writes would be lost."""
    if not status_of(folder, database := store_of(path)):
        return
    try:
        with _files.open_file(folder, database) as file:
            is_locked = _is_locked(file.fileno(), *_SQLITE_LOCK_BYTES)
    except FileRefused:
        return
    if is_locked:
        raise FileRefused(f"{database!r} is locked by another program.")


def _is_locked(fd: int, start: int, length: int) -> bool:
    if sys.platform == "linux":  # which also tells of this process's own locks
        question = _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
        return bool(_LOCK.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, question))[0] != fcntl.F_UNLCK)
    os.lseek(fd, start, os.SEEK_SET)
    try:
        os.lockf(fd, os.F_TEST, length)
    except (BlockingIOError, PermissionError):
        return True
    return False
