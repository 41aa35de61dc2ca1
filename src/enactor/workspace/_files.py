"""The host's only way to a workspace's files: beneath the folder, through no link, never blocking.

Code may change the folder at any moment, so each step is taken from an open descriptor.
"""

import contextlib
import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from enactor.guest.wire.protection import Protection

Owner = tuple[int, int]  # user and group
DRAFT = re.compile(r"\.enactor-[0-9a-f]{16}")  # the name of a file that the host is still writing


class FileRefused(Exception):
    """The message names the path and the cause."""


def refuse_if_guarded(protection: Protection, path: str, *, to_save: bool = False) -> None:
    """What code may not read or write itself, the host does not read or write for it."""
    status = status_of(protection.folder, path)
    if reason := protection.refusal(path, status) or (to_save and protection.refusal_to_add(path)):
        raise FileRefused(reason)


def status_of(folder: str, path: str) -> os.stat_result | None:
    with contextlib.suppress(FileRefused), parent_of(folder, path) as (parent, name):
        return os.stat(name, dir_fd=parent, follow_symlinks=False)
    return None


def read_file(folder: str, path: str, limit: int) -> bytes:
    """`limit` is in bytes."""
    with open_file(folder, path) as file:
        if os.fstat(file.fileno()).st_size > limit or len(data := file.read(limit + 1)) > limit:
            raise FileRefused(f"{path!r} is larger than {limit:,} bytes.")
        return data


def chunks_of(folder: str, path: str) -> Iterator[bytes]:
    with open_file(folder, path) as file:
        yield from iter(lambda: file.read(1 << 20), b"")


def starts_with(folder: str, path: str, contents: bytes) -> bool:
    rest = memoryview(contents)
    for chunk in chunks_of(folder, path):
        if not chunk.startswith(rest[: len(chunk)]):
            return False
        if not (rest := rest[len(chunk) :]):
            break
    return not rest


@contextlib.contextmanager
def open_file(folder: str, path: str) -> Iterator[BinaryIO]:
    """A regular file, for reading."""
    with parent_of(folder, path) as (parent, name):
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        fd = os.open(name, flags, dir_fd=parent)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise FileRefused(f"{path!r} is not a regular file.")
        with open(fd, "rb") as file:
            yield file


def write_file(
    folder: str,
    path: str,
    contents: bytes | Iterable[bytes],
    *,
    mode: int | None = None,
    owner: Owner | None = None,
    modified_ns: int | None = None,
    sync: bool = False,
) -> None:
    """Create or replace a file in one step, making its folders. A link there is replaced too.

    By default a file keeps its mode and owner, and a new one belongs to its folder's owner.
    """
    with drafting(folder), parent_of(folder, path, create=True) as (parent, name):
        like, usual_mode = os.fstat(parent), 0o644
        with contextlib.suppress(FileNotFoundError):
            old = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if stat.S_ISREG(old.st_mode):
                like, usual_mode = old, old.st_mode & 0o777
        draft = draft_name()
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        try:
            with open(fd, "wb") as file:
                file.writelines([contents] if isinstance(contents, bytes) else contents)
                file.flush()
                _give(fd, owner or (like.st_uid, like.st_gid))
                os.fchmod(fd, usual_mode if mode is None else mode)
                if modified_ns is not None:
                    os.utime(fd, ns=(modified_ns, modified_ns))
                if sync:
                    os.fsync(fd)
            os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft, dir_fd=parent)
            raise


def draft_name() -> str:
    return f".enactor-{os.urandom(8).hex()}"


@contextlib.contextmanager
def drafting(folder: str, lock: int = fcntl.LOCK_SH) -> Iterator[bool]:
    """A lock on the folder says that its drafts have a living writer. True if it was had."""
    with parent_of(folder, "draft") as (root, _):
        try:
            fcntl.flock(root, lock | fcntl.LOCK_NB)
        except OSError:
            is_held = False
        else:
            is_held = True
        yield is_held


def rename(folder: str, path: str, new_path: str) -> None:
    with (
        parent_of(folder, path) as (parent, name),
        parent_of(folder, new_path, create=True) as (new_parent, new_name),
    ):
        os.rename(name, new_name, src_dir_fd=parent, dst_dir_fd=new_parent)


def set_time(folder: str, path: str, modified_ns: int) -> None:
    with parent_of(folder, path) as (parent, name):
        os.utime(name, ns=(modified_ns, modified_ns), dir_fd=parent, follow_symlinks=False)


def make_folder(folder: str, path: str, mode: int, owner: Owner) -> None:
    """Or give these to the folder that is there."""
    with parent_of(folder, path, create=True) as (parent, name):
        fd = _enter(parent, name, create=True)
        try:
            _give(fd, owner)
            os.fchmod(fd, mode)
        finally:
            os.close(fd)


def make_link(folder: str, path: str, target: str, owner: Owner) -> None:
    with parent_of(folder, path, create=True) as (parent, name):
        os.symlink(target, name, dir_fd=parent)
        with contextlib.suppress(PermissionError):
            os.chown(name, *owner, dir_fd=parent, follow_symlinks=False)


def remove(folder: str, path: str) -> None:
    """A file, a link or an empty folder."""
    with parent_of(folder, path) as (parent, name):
        is_folder = stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode)
        (os.rmdir if is_folder else os.unlink)(name, dir_fd=parent)


def relative_path(folder: str, path: str) -> str:
    """`path` as it is named from the folder. It may be absolute, if it lies beneath it."""
    inside = os.path.relpath(os.path.join(folder, path), folder) if "\0" not in path else ""
    if inside in ("", ".") or inside.split("/")[0] == "..":
        raise FileRefused(f"{path!r} does not name a file inside the workspace.")
    return inside


@contextlib.contextmanager
def parent_of(folder: str, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """The open folder that holds `path`, and its name there. An `OSError` becomes a refusal."""
    *steps, name = relative_path(folder, path).split("/")
    fd = -1
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        for step in steps:
            fd, outer = _enter(fd, step, create=create), fd
            os.close(outer)
        yield fd, name
    except (OSError, UnicodeEncodeError) as error:
        raise FileRefused(f"{path!r} {_fault(error)}.") from None
    finally:
        if fd >= 0:
            os.close(fd)


def open_folder(name: str, parent: int) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def _enter(parent: int, name: str, *, create: bool) -> int:
    try:
        return open_folder(name, parent)
    except FileNotFoundError:
        if not create:
            raise
    os.mkdir(name, 0o755, dir_fd=parent)
    fd, like = open_folder(name, parent), os.fstat(parent)
    _give(fd, (like.st_uid, like.st_gid))
    return fd


def _give(fd: int, owner: Owner) -> None:
    with contextlib.suppress(OSError):  # only root can give a file away
        os.fchown(fd, *owner)


def _fault(error: Exception) -> str:
    known = {
        errno.ENOENT: "does not exist in the workspace",
        errno.ELOOP: "is a link, and the host follows none",
        errno.ENOTDIR: "leads through a link or a file, and the host follows no link",
        errno.EISDIR: "is a folder",
    }
    cause = getattr(error, "strerror", None) or error
    return known.get(getattr(error, "errno", 0), f"cannot be used: {cause}")
