"""Finding what a folder holds now, reading only the files that may have changed."""

import contextlib
import ctypes
import hashlib
import os
import stat
import struct
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, Protocol, TypeVar

from enactor.guest.wire.protection import Protection
from enactor.workspace._files import DRAFT, FileRefused, open_folder, parent_of, remove, status_of
from enactor.workspace._tree import Entry, Tree, updated

Known = TypeVar("Known", bound=Entry | None)
Stamp = tuple[int, int, int, int]
_MAX_DEPTH = 200
_MOST_TO_RECHECK = 500  # files; beyond it, a walk is as quick
# A file can be rewritten within one tick of its clock and keep its stamp.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000

_OPEN, _OVERFLOW, _IS_FOLDER = 0x20, 0x4000, 0x40000000
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
_EVENT = struct.Struct("iIII")
# ext, XFS, Btrfs, tmpfs, overlay, ZFS and F2FS. Others can change without this kernel's knowledge.
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0x2FC12FC1, 0xF2F52010}


class ContentSink(Protocol):
    def has_room(self, size: int) -> bool: ...
    def keep(self, contents: bytes) -> str: ...


class Scanner:
    """Invariant: a path has a stamp only if any later change must give it another.

    Hidden files are left out, so nothing that works from a scan can copy, show or remove one.
    """

    def __init__(
        self, folder: str, store: ContentSink | None = None, expose: Iterable[str] = ()
    ) -> None:
        self.folder, self._store = folder, store
        self._expose = tuple(expose)
        self.protection = Protection(folder, self._expose)
        self._original: Protection | None = None  # of the folder that this one is a copy of
        self.tree: Tree = {}  # replaced, never changed
        self.stamps: dict[str, Stamp] = {}
        self._blanks: set[str] = set()
        self.drafts: set[str] = set()  # which are no part of the tree
        # In a copy: the version that a blank file stands in for.
        self.stands_for: Callable[[os.stat_result], Entry | None] = lambda status: None
        self._watch: Watch | None = None
        self._is_current = self._reads_all = False

    def scan(self, *, reads_all: bool = True) -> Tree:
        """Without `reads_all`, a file that cannot be kept is known only by its size and time."""
        was_current, self._is_current, self._reads_all = self._is_current, False, reads_all
        touched = self._watch.take_touched() if self._watch else None
        is_few = was_current and touched is not None and len(touched) <= _MOST_TO_RECHECK
        if not (is_few and self._recheck(touched or set())):
            self._walk_all()
        if self._watch:
            self._watch.opened = {path for path in self._watch.opened if path in self.tree}
        return self.tree

    def without_hidden(self, entries: Mapping[str, Known]) -> dict[str, Known]:
        """A run's history may list files that were open to it then, and are hidden now."""
        kept = {path for path in entries if not self.protection.hides(path)}
        for folder in entries.keys() - kept if self._expose else ():  # it may hold an exposed file
            if any(path.startswith(f"{folder}/") for path in kept):
                kept.add(folder)
        return {path: entry for path, entry in entries.items() if path in kept}

    def mirror_hidden(self, original: str) -> None:
        """Give a copy a blank for each hidden file, so that code meets the same refusals there."""
        self._original = self._original or Protection(original, self._expose)
        wanted = self._original.hidden_names()
        for path in self._blanks - wanted:
            with contextlib.suppress(FileRefused):
                remove(self.folder, path)
        for path in wanted - self._blanks:
            with contextlib.suppress(FileRefused), parent_of(self.folder, path) as (parent, name):
                if os.path.islink(source := os.path.join(original, path)):
                    os.symlink(os.readlink(source), name, dir_fd=parent)
                elif os.path.isdir(source):
                    os.mkdir(name, dir_fd=parent)
                else:
                    os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent))
        self._blanks = {path for path in wanted if status_of(self.folder, path)}

    def refuse_if_linked(self, paths: Iterable[str]) -> None:
        """A copy has no hard links, and its absolute ones lead out of it, so it guards less."""
        self.protection.survey()
        for path in paths:
            if self.protection.guards_by_link(path, status := status_of(self.folder, path)):
                raise FileRefused(self.protection.refusal(path, status, to_change=True))

    def watch(self) -> None:
        """After one more scan, later ones look only at the files that were touched."""
        self._watch, self._is_current = self._watch or Watch(), False

    def take_opened(self) -> set[str] | None:
        """The files that were opened up to the last scan. None if any may have been."""
        if not self._watch or self._watch.is_blind:
            return None
        opened, self._watch.opened = self._watch.opened, set()
        return opened

    def close(self) -> None:
        if self._watch:
            self._watch.close()
            self._watch = None

    def _walk_all(self) -> None:
        stamps, self.stamps = self.stamps, {}
        new: Tree = {}
        try:
            fd = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            self.stamps = stamps  # out of reach, which is not the same as empty
            return
        self.protection.survey()
        self._walk(fd, "", stamps, new)
        self._is_current = True
        if new != self.tree:
            self.tree = new

    def _recheck(self, paths: set[str]) -> bool:
        """False if it takes a walk."""
        if any(map(self.protection.hides, paths)):  # it may be a new link to another file
            return False
        found: Tree = {}
        stamps = {path: self.stamps.pop(path) for path in paths if path in self.stamps}
        for path in paths:
            if status := status_of(self.folder, path):
                affects_others = _stamp(status) != stamps.get(path) and (
                    status.st_nlink > 1 or self.protection.affects_survey(path)
                )
                if affects_others or stat.S_ISDIR(status.st_mode):
                    return False
            try:
                with parent_of(self.folder, path) as (parent, name):
                    self._visit(parent, name, path, stamps, found)
            except FileRefused:
                return False
        if any(found.get(path) != self.tree.get(path) for path in paths):
            self.tree = updated(self.tree, {path: found.get(path) for path in paths})
        self._is_current = True
        return True

    def _walk(self, fd: int, prefix: str, stamps: dict[str, Stamp], new: Tree) -> None:
        """Closes `fd`."""
        try:
            if self._watch:
                self._watch.add(fd, prefix)
            for name in os.listdir(fd):
                self._visit(fd, name, prefix + name, stamps, new)
        finally:
            os.close(fd)

    def _visit(
        self, parent: int, name: str, path: str, stamps: dict[str, Stamp], new: Tree
    ) -> None:
        try:
            status = os.stat(name, dir_fd=parent, follow_symlinks=False)
            is_hidden = self.protection.refusal(path, status)
            if stat.S_ISDIR(status.st_mode):
                count, new[path] = len(new), _entry("folder", status)
                if path.count("/") < _MAX_DEPTH:
                    self._walk(open_folder(name, parent), f"{path}/", stamps, new)
                if is_hidden and len(new) == count + 1:  # nothing in it is exposed
                    del new[path]
            elif is_hidden:
                return
            elif DRAFT.fullmatch(name):
                self.drafts.add(path)
            elif (stamp := _stamp(status)) == stamps.get(path) and path in self.tree:
                new[path], self.stamps[path] = self.tree[path], stamp
            elif stat.S_ISLNK(status.st_mode):
                target = os.readlink(name, dir_fd=parent)
                new[path] = _entry("link", status)._replace(identity=target)
            elif stat.S_ISREG(status.st_mode):
                is_settled = _is_settled(status)
                new[path] = self._read(parent, name, status, self.tree.get(path))
                if is_settled:
                    self.stamps[path] = stamp
        except FileNotFoundError:
            pass
        except OSError:  # what cannot be seen was not deleted
            new |= {p: e for p, e in self.tree.items() if f"{p}/".startswith(f"{path}/")}

    def _read(self, parent: int, name: str, status: os.stat_result, old: Entry | None) -> Entry:
        size, when = status.st_size, status.st_mtime_ns
        unread = _entry("file", status)._replace(size=size, modified_ns=when, is_kept=False)
        store = self._store if self._store and self._store.has_room(size) else None
        if not store and (old == unread or not self._reads_all):
            return old if old and old[:6] == unread[:6] else unread
        if real := self.stands_for(status):
            return unread._replace(identity=real.identity, is_kept=real.is_kept)
        try:
            fd = _open_unnoticed(name, parent)
        except PermissionError:
            return unread
        with open(fd, "rb") as file:
            if not stat.S_ISREG(os.fstat(fd).st_mode):
                raise FileNotFoundError(name)
            if store:
                contents = file.read(size)
                digest = store.keep(contents)
                return unread._replace(size=len(contents), identity=digest, is_kept=True)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        is_kept = bool(old and old.is_kept and old.identity == digest)
        return unread._replace(identity=digest, is_kept=is_kept)


def _open_unnoticed(name: str, parent: int) -> int:
    """A file's time of access then says whether code has read it."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        return os.open(name, flags | getattr(os, "O_NOATIME", 0), dir_fd=parent)
    except PermissionError:  # the flag is only for the file's owner
        return os.open(name, flags, dir_fd=parent)


def _entry(kind: Literal["file", "folder", "link"], status: os.stat_result) -> Entry:
    return Entry(kind, stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_settled(status: os.stat_result) -> bool:
    tick = _FINE_TICK_NS if status.st_ctime_ns % 10_000_000 else _COARSE_TICK_NS
    return status.st_ctime_ns + tick < time.time_ns()


_libc = ctypes.CDLL(None)


class Watch:
    """Learns from inotify which files were touched, so that the folder need not be walked.

    Where it cannot watch, such as over the user's quota of watches, any file may be touched.
    """

    def __init__(self) -> None:
        self._fd = -1
        if sys.platform == "linux":
            self._fd = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._prefixes: dict[int, str] = {}
        self.opened: set[str] = set()  # a write through a memory map raises no event
        self._has_overflowed = False

    @property
    def is_blind(self) -> bool:
        """`opened` may lack files."""
        return self._fd < 0 or self._has_overflowed

    def add(self, folder_fd: int, prefix: str) -> None:
        """Call before listing the folder."""
        if self._fd < 0:
            return
        facts = ctypes.create_string_buffer(256)
        _libc.fstatfs(folder_fd, facts)
        path = f"/proc/self/fd/{folder_fd}".encode()
        number = _libc.inotify_add_watch(self._fd, path, _CHANGES | _OPEN)
        if number < 0 or struct.unpack_from("I", facts)[0] not in _LOCAL:
            self.close()
        self._prefixes[number] = prefix

    def take_touched(self) -> set[str] | None:
        """The files that may have changed since the last time of asking. None if any may have."""
        touched: set[str] = set()
        is_all = self._fd < 0
        while self._fd >= 0:
            try:
                events, offset = os.read(self._fd, 1 << 16), 0
            except BlockingIOError:
                break
            while offset < len(events):
                number, mask, _, length = _EVENT.unpack_from(events, offset)
                offset += _EVENT.size + length
                name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
                if name and not mask & _IS_FOLDER:
                    path = self._prefixes.get(number, "") + name
                    (self.opened if mask == _OPEN else touched).add(path)
                elif mask != _OPEN | _IS_FOLDER:  # a folder has changed, or events were lost
                    is_all = True
                    self._has_overflowed |= bool(mask & _OVERFLOW)
        return None if is_all else touched | self.opened

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = -1
