"""A session's folder on the host's disk, for the tier that cannot mount one.

Code chooses the names, modes and depth of what is inside, so nothing here recurses or follows
a link.
"""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterator
from functools import partial

from .confine.identity import FIRST_SESSION_ID, Owner
from .confine.namespaces import AUTHORITY
from .wire.control import SCRATCH_PREFIX

_BLOCK = 4096  # what even an empty file is charged
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_CERTIFICATE = ".pem"  # beside the folder, where neither code nor `trim` can remove it


class Scratch:
    def __init__(self, path: str, owner: Owner | None, authority: str | None = None) -> None:
        self.path = path
        os.mkdir(path, 0o700)
        # Held while the supervisor lives: an unlocked folder is abandoned.
        self.lock = os.open(path, _FOLDER)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        if owner is not None:
            os.chown(path, *owner)
        if authority:
            with open(path + _CERTIFICATE, "x", opener=partial(os.open, mode=0o400)) as file:
                file.write(authority)
                if owner is not None:
                    os.fchown(file.fileno(), *owner)

    def exceeds(self, limit: int) -> bool:
        used = 0
        try:
            for _, status in self._walk():
                used += size_on_disk(status)
                if used > limit:
                    return True
        except OSError:  # too deep to measure
            return True
        return False

    def trim(self, limit: int) -> None:
        """Remove the newest files until the rest fit; or all, if that is not enough."""
        with contextlib.suppress(OSError):
            entries = sorted(self._walk(), key=lambda entry: entry[1].st_ctime_ns)
            used = sum(size_on_disk(status) for _, status in entries)
            for path, status in reversed(entries):
                if used > limit and stat.S_ISREG(status.st_mode):
                    os.unlink(path)
                    used -= size_on_disk(status)
        if self.exceeds(limit):
            _empty(self.path)

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        folders = [self.path]
        while folders:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for entry in _entries(folders.pop()):
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(status.st_mode):
                            folders.append(entry.path)
                        yield entry.path, status


def authority_path(scratch: Scratch | None) -> str:
    """Where code finds the certificate by which it trusts the egress proxy."""
    return scratch.path + _CERTIFICATE if scratch else AUTHORITY


def size_on_disk(status: os.stat_result) -> int:
    return max(status.st_blocks * 512, _BLOCK)


def remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path + _CERTIFICATE)
    with contextlib.suppress(FileNotFoundError):
        _empty(path)
        os.rmdir(path)


def remove_abandoned(parent: str, grace: float = 60) -> None:
    """Clear the folders of supervisors that were killed. `grace` spares one being made."""
    for name in os.listdir(parent):
        if name.startswith(SCRATCH_PREFIX):
            with contextlib.suppress(OSError):
                _remove_if_abandoned(os.path.join(parent, name), grace)


def _remove_if_abandoned(path: str, grace: float) -> None:
    fd = os.open(path, _FOLDER)
    try:
        status = os.fstat(fd)
        # Another user could swap a folder for a link under our feet; sessions' own ids cannot.
        ours = status.st_uid == os.geteuid() or status.st_uid >= FIRST_SESSION_ID
        if ours and time.time() - status.st_mtime >= grace:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove(path)
    finally:
        os.close(fd)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(folder, 0o700)
    with os.scandir(folder) as entries:
        return list(entries)


def _empty(top: str) -> None:
    """Moves nested folders up to `top` as it goes, so that no path grows long."""
    while entries := _entries(top):
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
                continue
            for inner in _entries(entry.path):
                if inner.is_dir(follow_symlinks=False):
                    os.chmod(inner.path, 0o700)
                    os.rename(inner.path, os.path.join(top, os.urandom(8).hex()))
                else:
                    os.unlink(inner.path)
            os.rmdir(entry.path)
