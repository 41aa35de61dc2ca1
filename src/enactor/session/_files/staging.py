"""The files that a replay works on: a private copy of the workspace, or its read-only inputs."""

import bz2
import contextlib
import gzip
import hashlib
import io
import lzma
import os
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from enactor.guest.wire.stand_ins import LARGEST_COPIED
from enactor.journal import (
    ActionRecord,
    CallRecord,
    ChangeRecord,
    Journal,
    has_contents,
    read_contents,
)
from enactor.session._files.history import FileHistory, named, outcome_of, versions_of
from enactor.session._files.stand_ins import StandIns, no_room, put_blank
from enactor.session._replay import Diverged
from enactor.session._temporary import ClaimedFolder
from enactor.workspace import (
    Entry,
    FileRefused,
    Scanner,
    Tree,
    chunks_of,
    differences,
    in_working_order,
    is_database_log,
    is_in_repository,
    is_same,
    put,
    read_file,
    set_time,
    starts_with,
    status_of,
    store_of,
    updated,
)

_LOG_HEADER, _FRAME_HEADER, _BYTECODE_HEADER = 32, 24, 16
_PACKINGS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_PROGRAM_MARKS = (b"\x7fELF", b"#!")
_MOST_UNPACKED, _MOST_MEMBERS = 256 * 2**20, 100_000  # code chose these bytes


def is_alike(path: str, then: bytes | None, now: bytes | None) -> bool:
    """None is a file that is missing, or cannot be read."""
    if is_in_repository(path):  # it has inodes and times in it, and the files beside it are checked
        return True
    if then is None or now is None:
        return False
    if path.endswith(".pyc"):  # its header has the time of its source
        return then[_BYTECODE_HEADER:] == now[_BYTECODE_HEADER:]
    if is_database_log(path):  # the other two logs only describe the database and this one
        return not path.endswith("-wal") or _pages(then) == _pages(now)
    return then == now or (
        (gist := _without_times(then)) is not None and gist == _without_times(now)
    )


def is_on_the_way(path: str, then: bytes, now: bytes) -> bool:
    """Alike, or the same as far as both have been written."""
    return then.startswith(now) or now.startswith(then) or is_alike(path, then, now)


def _pages(log: bytes) -> list[bytes]:
    """The frames of SQLite's write-ahead log, without their salts and checksums."""
    if len(log) < _LOG_HEADER:
        return []
    size = _FRAME_HEADER + struct.unpack_from(">I", log, 8)[0]
    frames = (log[at : at + size] for at in range(_LOG_HEADER, len(log), size))
    return [frame[:8] + frame[_FRAME_HEADER:] for frame in frames]


def _without_times(archive: bytes) -> object:
    """What a zip, tar or gzip file holds. None for any other."""
    if archive.startswith(b"PK"):
        return _members(archive)
    unpack = next((way for magic, way in _PACKINGS.items() if archive.startswith(magic)), None)
    try:
        if unpack:
            with unpack(io.BytesIO(archive)) as file:
                archive = file.read(_MOST_UNPACKED + 1)
        if len(archive) > _MOST_UNPACKED:
            return None
        if archive[257:262] == b"ustar":
            return _tar_members(archive)
    except (
        OSError,
        EOFError,
        ValueError,
        RecursionError,
        zlib.error,
        lzma.LZMAError,
        tarfile.TarError,
    ):
        return None
    return hashlib.sha256(archive).digest() if unpack else None


def _tar_members(archive: bytes) -> list[tuple[object, ...]] | None:
    """By name, since `tar` takes them in the file system's order."""
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        members = sorted(islice(tar, _MOST_MEMBERS), key=lambda member: member.name)
    sizes = sum(abs(member.size) for member in members)
    if len(members) == _MOST_MEMBERS or sizes > len(archive) or any(m.issparse() for m in members):
        return None
    data = memoryview(archive)
    digests = (hashlib.sha256(data[m.offset_data :][: m.size]).digest() for m in members)
    return [(m.name, m.type, m.mode, m.linkname, d) for m, d in zip(members, digests, strict=True)]


def _members(archive: bytes) -> list[tuple[str, int, int]] | None:
    """Of a zip file, as a spreadsheet is, without their times. Nothing is unpacked."""
    try:
        listed = zipfile.ZipFile(io.BytesIO(archive)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, OverflowError, ValueError):
        return None
    return [(member.filename, member.file_size, member.CRC) for member in listed]


class Inputs:
    """No contents are kept of such a folder, so an input that has changed cannot be put back."""

    def __init__(self, journal: Journal, folder: str, expose: tuple[str, ...]) -> None:
        self._journal, self._scanner = journal, Scanner(folder, expose=expose)
        self._scanner.watch()
        self._run: str | None = None
        self._history = FileHistory(journal, None)

    def stage(self, action: ActionRecord) -> None:
        if action.run != self._run:
            self._run, self._history = action.run, FileHistory(self._journal, action.run)
        self._scanner.scan(reads_all=False)
        self._scanner.take_opened()

    def check(self, action: ActionRecord) -> None:
        """At the end of the action's replay. Raises `Diverged`."""
        self.check_inputs(action)

    def check_inputs(self, action: ActionRecord) -> None:
        now = self._scanner.scan(reads_all=False)
        opened = self._scanner.take_opened()
        then = self._scanner.without_hidden(self._history.tree(before_action=action.number))
        changed = [
            path
            for path, entry in differences(_files_of(then), _files_of(now)).items()
            # Whether the code had read a file that is gone, nothing can tell.
            if opened is None or path in opened or not (entry or is_in_repository(path))
        ]
        if changed:
            raise Diverged(
                f"An input of action {action.number} changed: {named(changed)}.", "files"
            )

    def close(self) -> None:
        self._scanner.close()


def _files_of(tree: Tree) -> Tree:
    return {path: entry for path, entry in tree.items() if entry.kind != "folder"}


class PrivateCopy:
    """Invariant: once `check` has passed, it holds what the journal says that the folder held.

    A large file is copied only when it is opened, so the host reads one through `holding`.
    """

    def __init__(
        self, journal: Journal, folder: str, expose: tuple[str, ...], *, shares_kernel: bool = True
    ) -> None:
        """From a virtual machine, code can neither wait for a stand-in nor be seen to read."""
        self._defers = shares_kernel
        self._journal, self._folder, self._expose = journal, folder, expose
        self._run: str | None = None
        self._history = FileHistory(journal, None)
        self._claimed = ClaimedFolder("enactor-copy-", "files")
        self.path = self._claimed.path
        with contextlib.suppress(OSError):
            status = os.stat(folder)
            os.chown(self.path, status.st_uid, status.st_gid)
        self._shows_reads = shares_kernel and _keeps_access_times(self.path)
        self.stand_ins = StandIns(self.path)
        if shares_kernel:
            self.stand_ins.listen()
        self._scanner = Scanner(self.path, expose=expose)
        self._scanner.stands_for = self.stand_ins.stands_for
        self._scanner.watch()
        self._given: Tree = {}  # the versions that the files here stand for
        self._rows: list[ChangeRecord] = []  # of the action that is being replayed
        self._due: list[ChangeRecord] = []
        self._used: set[str] = set()
        # Blank stand-ins for versions that have no copy, each with a name out of code's reach.
        self._hollow: dict[str, str] = {}
        self._live: Tree | None = None
        self.torn: set[str] = set()  # databases that were replaced under an open connection

    # Replaying

    def stage(self, action: ActionRecord) -> None:
        """Be as the folder was when this action began."""
        if action.run != self._run:
            self._run, self._history = action.run, FileHistory(self._journal, action.run)
        self.become(self._history.tree(before_action=action.number))
        self._rows = [row for row in self._history.rows if row.action == action.number]
        self._due = [row for row in self._rows if row.moment]

    def before_answer(self, call: CallRecord, rest: Callable[[], None]) -> None:
        """Check what the tool could see, and put in what others had changed by its answer."""
        place = (call.answered or 0) + 1
        if any(row.moment <= place and row.author == "tool" for row in self._due):
            rest()
        self._catch_up(call.action, place, checks=call.asked_by_then == place)

    def check(self, action: ActionRecord) -> None:
        """At the end of the action's replay. Raises `Diverged`."""
        was_killed = action.status == "running"  # the folder is then ahead of the journal
        self._catch_up(action.number, float("inf"), checks=was_killed)
        self.check_inputs(action)
        if not was_killed:
            self._adopt(action, self._history.tree_after(action.number))

    def check_inputs(self, action: ActionRecord) -> None:
        unfilled = self.stand_ins.missed.copy()
        for fault in unfilled.values():
            if not isinstance(fault, FileRefused):  # a full disk or a damaged journal
                raise fault
        if missed := {*unfilled, *filter(self._was_missed, self._hollow)}:
            raise Diverged(
                f"Action {action.number} read {named(missed)}, which is no longer as it was, "
                "and of which the journal has no copy.",
                "files",
            )
        if self.torn:
            raise Diverged(f"{named(self.torn)} changed while the code had it open.", "files")

    def _was_missed(self, path: str) -> bool:
        """The stand-in was read or moved. Merely to remove it is what the code did before."""
        status, here = os.stat(self._hollow[path]), status_of(self.path, path)
        is_moved = status.st_nlink > 1 + bool(here and os.path.samestat(here, status))
        return is_moved or self._is_read(status)

    def _catch_up(self, action: int, moment: float, *, checks: bool) -> None:
        rows = [row for row in self._due if row.moment <= moment]
        self._due = self._due[len(rows) :]
        seen = outcome_of(row for row in rows if checks and row.author == "code")
        if other := [path for path, then in seen.items() if not self._may_be(path, then)]:
            raise _wrote_other(action, other)
        others = (row for row in rows if row.author in ("tool", "user"))
        self.receive(outcome_of(row for row in others if not self._was_the_codes(row)))

    def _was_the_codes(self, row: ChangeRecord) -> bool:
        """What other tasks write during a call counts as the tool's, yet they write it again."""
        old, new = versions_of(row)
        has_grown = row.author == "tool" and new and new.size > (old.size if old else 0)
        then = self._kept(new) if new and has_grown else None
        with contextlib.suppress(FileRefused):
            return then is not None and starts_with(self.holding(row.path), row.path, then)
        return False

    def _may_be(self, path: str, then: Entry | None) -> bool:
        """In mid-action, the code's other threads may have come more or less far than they had."""
        status = status_of(self.path, path)
        if not (status and then and then.kind == "file" and then.is_kept):
            return True
        try:
            now = read_file(self.holding(path), path, 2 * max(then.size, 2**20))
        except FileRefused:
            return False
        versions = (versions_of(row)[1] for row in reversed(self._rows) if row.path == path)
        kept = (self._kept(version) for version in (then, *versions) if version)
        return any(is_on_the_way(path, each, now) for each in kept if each is not None)

    def _adopt(self, action: ActionRecord, recorded: Tree) -> None:
        written = self.take_changes()
        unequal = differences(self._given, self._scanner.without_hidden(recorded))
        if other := [path for path, then in unequal.items() if not self._is_alike(path, then)]:
            raise _wrote_other(action.number, other)
        # An open connection knows its own log by that log's random salt, so the log stays.
        logs = {path: then for path, then in unequal.items() if is_database_log(path)}
        self._given = updated(self._given, logs)
        self.receive({path: unequal[path] for path in unequal.keys() - logs.keys()})
        for path in written.keys() & recorded.keys():
            self._used.add(path)
            if recorded[path].kind == "file":  # archives and listings have the time in them
                with contextlib.suppress(FileRefused):
                    set_time(self.path, path, recorded[path].modified_ns)

    def _is_alike(self, path: str, then: Entry | None) -> bool:
        now = self._given.get(path)
        if now and then and is_same(now._replace(mode=then.mode), then):
            return True
        try:
            contents = now and read_file(self.holding(path), path, 2 * then.size if then else 0)
        except FileRefused:
            contents = None
        return is_alike(path, then and self._kept(then), contents)

    # Keeping in step with the folder

    def become(self, tree: Tree) -> None:
        self.take_changes()
        self.receive(differences(self._given, tree))
        self._scanner.mirror_hidden(self._folder)

    def go_live(self, tree: Tree) -> None:
        """Code that is no longer replayed must not meet a stand-in."""
        with self.stand_ins.lock:
            self._live = None
        self.receive({path: tree.get(path) for path in self._hollow})

    def holding(self, path: str) -> str:
        """The copy's folder, with this file ready to be read. Raises `FileRefused`."""
        self.stand_ins.fill(path)
        return self.path

    def receive(self, changes: Mapping[str, Entry | None]) -> None:
        if changes:
            with self.stand_ins.lock, self._folders_opened(changes):
                self._receive(self._scanner.without_hidden(changes))

    @contextlib.contextmanager
    def _folders_opened(self, changes: Mapping[str, Entry | None]) -> Iterator[None]:
        """A stand-in is replaced, which its folder may forbid though the file can be written."""
        with contextlib.ExitStack() as afterwards:
            for path in set(map(os.path.dirname, changes)) - changes.keys():
                status = status_of(self.path, path)
                if status and stat.S_ISDIR(status.st_mode) and not status.st_mode & stat.S_IWUSR:
                    mode = stat.S_IMODE(status.st_mode)
                    now = Entry("folder", mode, status.st_uid, status.st_gid)
                    self._set_mode(path, now._replace(mode=mode | stat.S_IWUSR))
                    afterwards.callback(self._set_mode, path, now)
            yield

    def _set_mode(self, path: str, folder: Entry) -> None:
        with contextlib.suppress(FileRefused):
            put(self.path, path, folder)

    def _receive(self, changes: Mapping[str, Entry | None]) -> None:
        done: dict[str, Entry | None] = {}
        folders = {p: e for p, e in changes.items() if e and e.kind == "folder"}
        open_databases = changes and {
            store_of(path) for path in self._scanner.tree if is_database_log(path)
        }
        for path, entry in in_working_order(changes):
            if path in self._given and self.was_used(path):
                self._used.add(path)
            if store_of(path) in open_databases and self.was_used(store_of(path)):
                self.torn.add(store_of(path))
            try:
                self._put(path, folders[path]._replace(mode=0o700) if path in folders else entry)
            except FileRefused as refusal:
                if entry:
                    raise no_room(refusal) from None
            else:
                done[path] = entry
        for path in sorted(folders, reverse=True):  # last, since one may be closed to writing
            self._set_mode(path, folders[path])
        if done:
            self._given = updated(self._given, done)
            # A large file is then known by its size and time, and is not read again.
            known = {
                p: e if not e or e.is_kept else e._replace(identity="") for p, e in done.items()
            }
            self._scanner.tree = updated(self._scanner.tree, known)

    def take_changes(self) -> dict[str, Entry | None]:
        """What code has changed here since the last time of asking. A database comes whole."""
        with self.stand_ins.lock:
            before, tree = self._scanner.tree, self._scanner.scan()
        changes = differences(before, tree)
        if stores := {store_of(path) for path in changes}:
            changes |= {
                p: e for p, e in tree.items() if is_database_log(p) and store_of(p) in stores
            }
        self._given = updated(self._given, changes) if changes else self._given
        return changes

    def was_used(self, path: str) -> bool:
        """Code has read or written the file. Each is given with its two times equal."""
        status, given = status_of(self.path, path), self._given.get(path)
        if status is None or given is None or given.kind != "file":
            return path in self._used
        return path in self._used or self._is_read(status)

    def close(self) -> None:
        self.stand_ins.close()
        self._scanner.close()
        self._claimed.remove()

    def _is_read(self, status: os.stat_result) -> bool:
        return status.st_atime_ns != status.st_mtime_ns or not self._shows_reads

    def _put(self, path: str, entry: Entry | None) -> None:
        self.stand_ins.remove(path)
        can_wait = entry and entry.size > LARGEST_COPIED and not self._may_be_open(path)
        if witness := self._hollow.pop(path, None):
            os.unlink(witness)
        if entry is None or entry.kind != "file":
            put(self.path, path, entry)
        elif can_wait and self._defers and self._can_come_later(path, entry):
            self.stand_ins.put(path, entry, partial(self._contents, path, entry))
        elif (kept := self._kept(entry)) is not None:
            put(self.path, path, entry, [kept], in_place=True)
        elif original := self._original_of(path, entry):
            put(self.path, path, entry, chunks_of(self._folder, original), in_place=True)
        else:
            self._hollow[path] = put_blank(self.path, path, entry)

    def _may_be_open(self, path: str) -> bool:
        if (status := status_of(self.path, path)) is None:
            return False
        is_hollow = path in self._hollow and os.path.samestat(status, os.stat(self._hollow[path]))
        is_watched = is_hollow and status.st_size > LARGEST_COPIED
        return not is_watched or self.stand_ins.was_asked_for(status)

    def _can_come_later(self, path: str, entry: Entry) -> bool:
        """A program cannot, since the kernel runs it without asking the supervisor."""
        if entry.is_kept and has_contents(self._journal, entry.identity):
            return not entry.mode & 0o111
        if (original := self._original_of(path, entry)) is None:
            return False
        marks = _PROGRAM_MARKS if entry.mode & 0o111 else ()
        return not any(starts_with(self._folder, original, mark) for mark in marks)

    def _contents(self, path: str, entry: Entry) -> Iterator[bytes]:
        if (kept := self._kept(entry)) is not None:
            yield kept
            return
        self._live = None
        if original := self._original_of(path, entry):
            yield from chunks_of(self._folder, original)
            is_sound = self._is_original(entry, original)
        else:  # a new time is no change, for a file that is known by its digest
            digest = hashlib.sha256()
            for chunk in chunks_of(self._folder, path) if entry.identity else ():
                digest.update(chunk)
                yield chunk
            is_sound = digest.hexdigest() == entry.identity
        if not is_sound:
            raise FileRefused(f"{path!r} has just been changed by someone else. Try again.")

    def _is_original(self, entry: Entry, candidate: str) -> bool:
        status = status_of(self._folder, candidate)
        stamp = status and (status.st_size, status.st_mtime_ns)
        is_readable = os.access(os.path.join(self._folder, candidate), os.R_OK)
        return stamp == (entry.size, entry.modified_ns) and is_readable

    def _kept(self, entry: Entry) -> bytes | None:
        return read_contents(self._journal, entry.identity) if entry.is_kept else None

    def _original_of(self, path: str, entry: Entry) -> str | None:
        """The user's own file of this version, wherever it has been moved since."""
        is_original = partial(self._is_original, entry)
        if is_original(path):
            return path
        if self._live is None:
            self._live = Scanner(self._folder, expose=self._expose).scan(reads_all=False)
        first = self._history.first
        moved = [
            other
            for other, found in self._live.items()
            if found.size == entry.size and not is_same(first.get(other), found)
        ]
        return next(filter(is_original, moved), None)


def _keeps_access_times(folder: str) -> bool:
    return not os.statvfs(folder).f_flag & os.ST_NOATIME


def _wrote_other(action: int, paths: list[str]) -> Diverged:
    return Diverged(f"Action {action} did not leave {named(paths)} as it had.", "files")
