"""What is in a workspace, and how far a session has made it grow.

Walking a large folder is dear, so it is walked only when the file system has lost enough free
space for the answer to matter, and now and then in case others freed as much as code took. No
link is followed, and no mode is changed to look.
"""

import contextlib
import math
import os
import resource
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from . import process_tree
from .scratch import size_on_disk
from .wire.stand_ins import may_stand_in

_SETTLED_NS = 2 * 10**9  # within the coarsest clock's tick, a folder can change unseen

_BLOCK = 4096
_SLACK = 16 * _BLOCK  # in a full workspace, so that tidying up has room
_RECOUNT_SECONDS = 1.0

_own_counts: list[int] = []


def walk(top: str, closed: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Every entry beneath `top`. Folders that cannot be read are added to `closed`."""
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(entry.path)
                    yield entry.path, status
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            closed.append(folder)


class _Folder(NamedTuple):
    stamp: tuple[int, int] | None  # None while it is too fresh to be relied on
    inodes: dict[str, int]  # by name
    folders: list[str]


class Listing:
    """The files at one moment. Taking it again reads only the folders that have changed."""

    def __init__(self, top: str) -> None:
        self._top = top
        self._folders: dict[str, _Folder] = {}
        self._closed: list[str] = []

    def take(self) -> list[str]:
        """Returns the paths that have appeared, or been replaced, since the last time."""
        arrived: list[str] = []
        known, self._folders, self._closed = self._folders, {}, []
        waiting = [self._top]
        while waiting:
            path = waiting.pop()
            try:
                folder = self._folders[path] = _read(path, known.get(path))
            except OSError:
                self._closed.append(path + "/")
            else:
                waiting += folder.folders
                if (before := known.get(path)) is not folder:
                    new = folder.inodes.items() - (before.inodes.items() if before else ())
                    arrived += (f"{path}/{name}" for name, _ in new)
        return arrived

    def files_since(self) -> Iterator[tuple[str, os.stat_result]]:
        """Those that are new by name and by inode: a moved or replaced file is not."""
        inodes = {inode for folder in self._folders.values() for inode in folder.inodes.values()}
        for path, status in walk(self._top, []):
            parent, name = os.path.split(path)
            was_there = parent in self._folders and name in self._folders[parent].inodes
            may_be_old = was_there or status.st_ino in inodes or path.startswith((*self._closed,))
            if stat.S_ISREG(status.st_mode) and not may_be_old:
                yield path, status


def _read(path: str, known: _Folder | None) -> _Folder:
    status = os.lstat(path)
    stamp = status.st_ino, status.st_ctime_ns
    if known and known.stamp == stamp:
        return known
    is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
    folder = _Folder(stamp if is_settled else None, {}, [])
    with os.scandir(path) as entries:
        for entry in entries:
            folder.inodes[entry.name] = entry.inode()
            if entry.is_dir(follow_symlinks=False):
                folder.folders.append(entry.path)
    return folder


class Growth:
    def __init__(self, folder: str, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self.device = os.stat(folder).st_dev
        self._listing = Listing(folder)
        self._listing.take()
        self._free = self._free_space()
        self._taken = 0  # from the file system, by anyone, since the last walk
        self._size, self._largest, self._closed = self._walk()
        self._written = _bytes_written()
        self._grown = 0
        self._allowed = limit

    def start_action(self, worker: int | None) -> None:
        """Before any of its code runs: what is in the folder now is never removed."""
        arrived = sum(map(_size_of, self._listing.take()))  # a file moved in takes no free space
        self._recount_at = time.monotonic() + self._recount_after
        negligible = min(self._limit // 16, self._allowed - self._grown)
        if max(arrived, self._note_free_space()) > negligible:
            self._measure(is_idle=True)
        if worker is not None:
            # The kernel then stops a single runaway file, and any file can still be added to.
            with contextlib.suppress(OSError, ValueError):
                _, hard = resource.prlimit(worker, resource.RLIMIT_FSIZE)
                most = self._largest + self._limit
                soft = most if hard == resource.RLIM_INFINITY else min(most, hard)
                resource.prlimit(worker, resource.RLIMIT_FSIZE, (soft, hard))

    def exceeds(self, unnamed: int, *, is_idle: bool) -> bool:
        """`unnamed` is the size of the files that are deleted but open."""
        room = self._allowed - self._grown - unnamed
        taken = self._note_free_space()
        if is_idle:
            self._recount_at = time.monotonic() + self._recount_after
        if taken > room or time.monotonic() > self._recount_at:
            self._measure(is_idle=is_idle)
        return self._grown + unnamed > self._allowed

    def trim(self) -> None:
        """Remove the action's newest files until the rest fit. Its processes must be gone."""
        self._measure(is_idle=False)
        excess = self._grown - self._allowed
        ours = _bytes_written()  # a file larger than this was put there by someone else
        newest = sorted(self._listing.files_since(), key=lambda file: -file[1].st_ctime_ns)
        for path, status in newest:
            if excess > 0 and (content := min(status.st_size, size_on_disk(status))) <= ours:
                with contextlib.suppress(OSError):
                    os.unlink(path)
                    excess -= size_on_disk(status)
                    ours -= content
        self._measure(is_idle=False)
        if self._grown > self._allowed:  # what is left was added to files that must stay
            self._allowed = self._grown + _SLACK

    def _measure(self, *, is_idle: bool) -> None:
        taken, self._taken = self._note_free_space(), 0
        size, self._largest, closed = self._walk()
        written = _bytes_written()
        change = size - self._size
        if closed > self._closed:  # code may be filling a folder that it has made unreadable
            change = max(change, taken)
        elif is_idle and written < math.inf:  # what the user adds between actions is not growth
            change = min(change, max(0, int(written - self._written)))
        self._size, self._written = size, written
        self._grown += change
        self._allowed = max(self._limit, min(self._allowed, self._grown + _SLACK))

    def _walk(self) -> tuple[int, int, int]:
        """The size of it all, that of the largest file, and how many folders are unreadable."""
        started, total, largest = time.monotonic(), 0, 0
        closed: list[str] = []
        for _, status in walk(self._folder, closed):
            # To fill a stand-in is no growth, and to remove one makes room as its file would.
            total += max(size_on_disk(status), status.st_size * may_stand_in(status))
            largest = max(largest, status.st_size)
        self._recount_after = max(_RECOUNT_SECONDS, 50 * (time.monotonic() - started))
        self._recount_at = time.monotonic() + self._recount_after
        return total, largest, len(closed)

    def _note_free_space(self) -> int:
        before, self._free = self._free, self._free_space()
        self._taken += sum(max(0, then - now) for then, now in zip(before, self._free, strict=True))
        return self._taken

    def _free_space(self) -> tuple[int, int]:
        try:
            space = os.statvfs(self._folder)
        except OSError:  # the user has removed it
            return 0, 0
        return space.f_bfree * space.f_frsize, space.f_ffree * _BLOCK


def _size_of(path: str) -> int:
    try:
        return os.lstat(path).st_size
    except OSError:
        return 0


def hold_own_counts() -> list[int]:
    """For a supervisor that is about to close its part of /proc, to itself too. Keep them open."""
    with contextlib.suppress(OSError):
        _own_counts.append(os.open("/proc/self/io", os.O_RDONLY))
    return _own_counts


def _bytes_written() -> float:
    """By the session's processes, dead ones included, to files and pipes alike."""
    total = 0
    for pid in (os.getpid(), *(process.pid for process in process_tree.descendants())):
        if _own_counts and pid == os.getpid():
            lines = os.pread(_own_counts[0], 4096, 0).splitlines()
        else:
            lines = process_tree.read(f"/proc/{pid}/io").splitlines()
        counts = [int(n.split()[1]) for n in lines if n.startswith((b"wchar:", b"write_bytes:"))]
        if not counts and pid == os.getpid():
            return math.inf  # this kernel does not count
        total += max(counts, default=0)
    return total
