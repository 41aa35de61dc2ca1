"""Answers the system calls that the filter holds for the supervisor.

With a workspace, those are the calls on files. They are also the signals, where neither a pid
namespace nor Landlock (before 6.12) can keep those inside the session; and the calls on sockets,
which are the `Connector`'s, where there is egress but no network namespace.

Landlock cannot close one file under an open folder, and a mount covers only a path that exists.
So the filter holds every call that opens or changes a file. None is let through after a check,
since another thread could swap its path: the supervisor finds the file, checks what it has found,
and acts on that. It has the same user and capabilities as the code.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import resource
import select
import signal
import stat
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from . import process_tree
from .caller import AT_CWD, Caller, Place, as_int, failure, pinned, real_path
from .confine import libc
from .confine.syscalls import NUMBER
from .file_guard import ConfigDrafts, FileGuard, Guarded
from .filling import Filling, Unfilled

if TYPE_CHECKING:
    from .connector import Connector

_NO_FOLLOW, _REMOVE_FOLDER, _FOLLOW, _EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
_NO_REPLACE = 1
_UNNAMED = os.O_TMPFILE & ~os.O_DIRECTORY
_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_NEVER_WAITING = os.O_NONBLOCK | os.O_NOCTTY  # a FIFO would hold the supervisor up
_TWO_TIMES, _MAX_LISTING, _MAX_LINKS, _MAX_EXPLAINED = 32, 1 << 16, 40, 5
_ENTRY = struct.Struct("<QqHB")  # inode, offset of the next, length, kind; then the name

_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_IS_WAITING = 0x40082102
_REQUEST = struct.Struct("QIIiIQ6Q")  # id, pid, flags, call, architecture, address, arguments
_RESPONSE = struct.Struct("QqiI")  # id, value, error, flags
_NEW_FD = struct.Struct("QIIII")  # id, whether it replaces one, ours, theirs, its flags
_ON_THE_SAME_CORE = 1
_SIGNALS = [NUMBER[name] for name in ("kill", "tkill", "tgkill")]


class Answer(NamedTuple):
    value: int = 0
    error: int = 0
    fd: int | None = None  # to hand over; its number there is then the value
    replaces: int | None = None  # unless it takes the place of this one
    closes_on_exec: bool = False
    lets_through: bool = False


class FileBroker:
    def __init__(self, guard: FileGuard) -> None:
        self._guard, self.drafts = guard, ConfigDrafts(guard)
        self.filling = Filling(guard.filler)
        self._explained: set[tuple[int, str]] = set()
        # Each call in the form of its newest sibling.
        calls: dict[str, Callable[..., Answer | None]] = {
            "open": lambda c, *a: self._open(c, AT_CWD, *a),
            "creat": lambda c, path, mode, *_: self._open(
                c, AT_CWD, path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, mode
            ),
            "openat": self._open,
            "truncate": self._truncate,
            "mkdir": lambda c, *a: self._make_folder(c, AT_CWD, *a),
            "mkdirat": self._make_folder,
            "unlink": lambda c, path, *_: self._remove(c, AT_CWD, path, 0),
            "rmdir": lambda c, path, *_: self._remove(c, AT_CWD, path, _REMOVE_FOLDER),
            "unlinkat": self._remove,
            "rename": lambda c, old, new, *_: self._rename(c, AT_CWD, old, AT_CWD, new, 0),
            "renameat": lambda c, *a: self._rename(c, a[0], a[1], a[2], a[3], 0),
            "renameat2": self._rename,
            "link": lambda c, old, new, *_: self._link(c, AT_CWD, old, AT_CWD, new, 0),
            "linkat": self._link,
            "chmod": lambda c, path, mode, *_: self._set_mode(c, AT_CWD, path, mode, 0),
            "fchmod": lambda c, fd, mode, *_: self._set_mode(c, fd, 0, mode, 0),
            "fchmodat": lambda c, *a: self._set_mode(c, a[0], a[1], a[2], 0),
            "fchmodat2": self._set_mode,
            "utimensat": self._set_times,
            "getdents64": self._list,
        }
        self.calls = {NUMBER[name]: call for name, call in calls.items() if name in NUMBER}

    def start_action(self) -> None:
        self._guard.forget()
        self._explained.clear()
        self.drafts.close()

    def perform(self, pid: int, call: int, arguments: Sequence[int]) -> Answer:
        self.drafts.settle()
        with Caller(pid) as caller:
            try:
                return self.calls[call](caller, *arguments) or Answer()
            except Guarded as refusal:
                self._explain(caller, str(refusal))
                return Answer(error=errno.EACCES)
            except OSError as error:
                return Answer(error=error.errno or errno.EIO)
            except (OverflowError, ValueError):
                return Answer(error=errno.EINVAL)

    def _explain(self, caller: Caller, reason: str) -> None:
        said = sum(pid == caller.pid for pid, _ in self._explained)
        if said < _MAX_EXPLAINED and (caller.pid, reason) not in self._explained:
            self._explained.add((caller.pid, reason))
            with contextlib.suppress(OSError):
                caller.tell(reason)

    def _open(self, caller: Caller, base: int, path: int, flags: int, mode: int, *_: int) -> Answer:
        name, flags = caller.text(path), as_int(flags)
        fd = self._opened(caller, caller.start(as_int(base), name), name, flags, mode & 0o1777)
        if not flags & os.O_NONBLOCK:
            with contextlib.suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETFL, flags)
        return Answer(fd=fd, closes_on_exec=bool(flags & os.O_CLOEXEC))

    def _opened(self, caller: Caller, start: int, name: str, flags: int, mode: int) -> int:
        is_new = flags & os.O_CREAT and flags & os.O_EXCL
        follow = not (flags & os.O_NOFOLLOW or is_new)
        for _ in range(_MAX_LINKS):
            try:
                found = caller.find(start, name, follow=follow)
            except FileNotFoundError:
                if not flags & os.O_CREAT or flags & os.O_DIRECTORY or name.endswith("/"):
                    raise
            else:
                if is_new:
                    raise failure(errno.EEXIST)
                return self._reopen(caller, found, flags, mode)
            place = caller.place(start, name)
            if (status := place.status()) is None:
                if self._guard.is_git_config(place.path):
                    return self.drafts.begin(place)
                self._guard.check_creation(place.path, stat.S_IFREG)
                with _umask_of(caller), contextlib.suppress(FileExistsError):
                    only_new = flags | os.O_EXCL | _NEVER_WAITING
                    return os.open(place.name, only_new, mode, dir_fd=place.folder)
            elif stat.S_ISLNK(status.st_mode):  # to a file that is yet to be made
                start, name = place.folder, os.readlink(place.name, dir_fd=place.folder)
        raise failure(errno.ELOOP)

    def _reopen(self, caller: Caller, found: int, flags: int, mode: int) -> int:
        path, flags = real_path(found), flags & ~(os.O_NOFOLLOW | os.O_CREAT) | _NEVER_WAITING
        if flags & _UNNAMED:
            self._guard.check_creation(f"{path}/#", stat.S_IFREG)
            with _umask_of(caller):
                return os.open(pinned(found), flags, mode)
        self._guard.check_open(path, status := os.fstat(found), to_change=bool(flags & _CHANGING))
        self.filling.require(status)
        return os.open(pinned(found), flags)

    def _truncate(self, caller: Caller, path: int, size: int, *_: int) -> None:
        found = _find(caller, AT_CWD, path, 0)
        self._guard.check_open(real_path(found), os.fstat(found), to_change=True)
        most, _hard = resource.prlimit(caller.pid, resource.RLIMIT_FSIZE)
        if most != resource.RLIM_INFINITY and size > max(most, os.fstat(found).st_size):
            raise failure(errno.EFBIG)
        self.filling.require(os.fstat(found))
        os.truncate(pinned(found), size)

    def _make_folder(self, caller: Caller, base: int, path: int, mode: int, *_: int) -> None:
        place = _place(caller, base, path)
        if place.status():
            raise failure(errno.EEXIST)
        self._guard.check_creation(place.path, stat.S_IFDIR)
        with _umask_of(caller):
            os.mkdir(place.name, mode & 0o1777, dir_fd=place.folder)

    def _remove(self, caller: Caller, base: int, path: int, flags: int, *_: int) -> None:
        place = _place(caller, base, path)
        self._guard.check_removal(place.path, _existing(place, place))
        try:
            (os.rmdir if flags & _REMOVE_FOLDER else os.unlink)(place.name, dir_fd=place.folder)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY and self._guard.inside(place.path):
                for name in os.listdir(place.path):  # it may seem empty
                    self._guard.check_open(f"{place.path}/{name}", None, to_change=False)
            raise

    def _rename(
        self, caller: Caller, base: int, path: int, to_base: int, to_path: int, flags: int, *_: int
    ) -> None:
        old, new = _place(caller, base, path), _place(caller, to_base, to_path)
        status, replaced = _existing(old, new), new.status()
        if as_int(flags) & ~_NO_REPLACE or {old.name, new.name} & {".", ".."}:
            raise failure(errno.EINVAL)
        if replaced and flags & _NO_REPLACE:
            raise failure(errno.EEXIST)
        if old.path == new.path:
            return
        if stat.S_ISREG(status.st_mode) and self._guard.is_git_config(new.path):
            self._guard.check_removal(old.path, status)
            self._guard.replace_git_config(new.path, old.path, (replaced or status).st_mode)
            os.unlink(old.name, dir_fd=old.folder)
            return
        if replaced:
            self._guard.check_removal(new.path, replaced)
        self._guard.check_move(old.path, new.path, status)
        os.rename(old.name, new.name, src_dir_fd=old.folder, dst_dir_fd=new.folder)

    def _link(
        self, caller: Caller, base: int, path: int, to_base: int, to_path: int, flags: int, *_: int
    ) -> None:
        found = _find(
            caller, base, path, flags & _EMPTY_PATH | (0 if flags & _FOLLOW else _NO_FOLLOW)
        )
        new, status = _place(caller, to_base, to_path), os.fstat(found)
        if not stat.S_ISREG(status.st_mode):
            raise failure(errno.EPERM)
        if new.status():
            raise failure(errno.EEXIST)
        if not self._guard.is_writable(source := real_path(found)):
            raise failure(errno.EXDEV)  # on which programs copy instead
        self._guard.check_open(source, status, to_change=True)  # as its new name would allow
        if new.is_for_folder:
            raise failure(errno.ENOENT)
        self._guard.check_creation(new.path, stat.S_IFREG)
        self.filling.require(status)
        name = os.fsencode(new.name)
        libc.call("linkat", AT_CWD, pinned(found).encode(), new.folder, name, _FOLLOW)

    def _set_mode(
        self, caller: Caller, base: int, path: int, mode: int, flags: int, *_: int
    ) -> None:
        found = _find(caller, base, path, flags)
        status = os.fstat(found)
        mode &= 0o3777 if stat.S_ISDIR(status.st_mode) else 0o777
        if self._takes_metadata(found, status, mode):
            if mode & 0o111:  # the kernel would run it without asking
                self.filling.require(status)
            os.chmod(pinned(found), mode)

    def _set_times(
        self, caller: Caller, base: int, path: int, address: int, flags: int, *_: int
    ) -> None:
        found = _find(caller, base, path, flags)
        times = caller.read(address, _TWO_TIMES) if address else None
        if times is not None and len(times) < _TWO_TIMES:
            raise failure(errno.EFAULT)
        if self._takes_metadata(found, os.fstat(found)):
            libc.call("utimensat", AT_CWD, pinned(found).encode(), times, 0)

    def _takes_metadata(self, found: int, status: os.stat_result, mode: int | None = None) -> bool:
        """Elsewhere the call succeeds and does nothing, which keeps `shutil.copy` working."""
        path = real_path(found)
        if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            return False
        if is_writable := self._guard.is_writable(path) and path not in self.drafts.installed:
            self._guard.check_metadata(path, status, mode)
        return is_writable

    def _list(self, caller: Caller, fd: int, address: int, size: int, *_: int) -> Answer:
        """Hidden files are left out, so that what reads a whole folder does not trip over them.

        The caller's position can be moved only by giving it another descriptor. Names are no
        secret, so a listing that has none to leave out is left to the kernel.
        """
        folder = caller.descriptor(fd := as_int(fd))
        if self._guard.inside(path := real_path(folder)) is None:
            return Answer(lets_through=True)
        ours = caller.hold(os.open(pinned(folder), os.O_RDONLY | os.O_DIRECTORY))
        os.lseek(ours, int(caller.fact(f"fdinfo/{fd}", "pos")), os.SEEK_SET)
        shown, is_whole = b"", True
        while not shown and (entries := list(_entries(ours, size & 0xFFFFFFFF))):
            kept = [entry for name, entry in entries if not self._guard.hides(f"{path}/{name}")]
            shown, is_whole = b"".join(kept), is_whole and len(kept) == len(entries)
        if is_whole:
            return Answer(lets_through=True)
        caller.write(address, shown)
        closes = bool(int(caller.fact(f"fdinfo/{fd}", "flags"), 8) & os.O_CLOEXEC)
        return Answer(len(shown), fd=os.dup(ours), replaces=fd, closes_on_exec=closes)


def _find(caller: Caller, base: int, path: int, flags: int) -> int:
    name = caller.text(path) if path else ""
    if not name and (flags & _EMPTY_PATH or not path):
        return caller.descriptor(as_int(base))
    return caller.find(caller.start(as_int(base), name), name, follow=not flags & _NO_FOLLOW)


def _place(caller: Caller, base: int, path: int) -> Place:
    name = caller.text(path)
    return caller.place(caller.start(as_int(base), name), name)


def _existing(place: Place, destination: Place) -> os.stat_result:
    status = os.lstat(place.name, dir_fd=place.folder)
    if (place.is_for_folder or destination.is_for_folder) and not stat.S_ISDIR(status.st_mode):
        raise failure(errno.ENOTDIR)
    return status


@contextlib.contextmanager
def _umask_of(caller: Caller) -> Iterator[None]:
    ours = os.umask(int(caller.fact("status", "Umask"), 8))
    try:
        yield
    finally:
        os.umask(ours)


def _entries(folder: int, size: int) -> Iterator[tuple[str, bytes]]:
    buffer = ctypes.create_string_buffer(min(size, _MAX_LISTING))
    filled = libc.syscall("getdents64", NUMBER["getdents64"], folder, buffer, len(buffer))
    listing, offset = buffer.raw, 0
    while offset < filled:
        entry = listing[offset : (offset := offset + _ENTRY.unpack_from(listing, offset)[2])]
        yield os.fsdecode(entry[_ENTRY.size :].partition(b"\0")[0]), entry


def prepare(listener: int, worker: int) -> None:
    """Raises OSError if the supervisor could not learn which files the worker asks for."""
    try:
        with Caller(worker) as caller:
            caller.read(id(None), 1)  # a fork has it at the same address
    except OSError as error:
        raise OSError(
            "a workspace's secrets and hooks cannot be guarded, since this machine does not let a "
            f"process read its own child's memory ({error.strerror}). Set the sysctl "
            "kernel.yama.ptrace_scope to 1, allow it in your security module, or use no workspace"
        ) from None
    with contextlib.suppress(OSError):  # from Linux 6.6; it makes each call quicker
        fcntl.ioctl(listener, _SET_FLAGS, _ON_THE_SAME_CORE)


def events(listener: int) -> int:
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    return sum(event for _, event in poller.poll(0))


def answer(
    listener: int, files: FileBroker | None = None, connector: "Connector | None" = None
) -> bool:
    """Answer one request. False once no process is left to make any."""
    if not (news := events(listener)) & select.POLLIN:
        return not news & select.POLLHUP
    # The caller may die at any point, which voids its request.
    with contextlib.suppress(OSError):
        request = bytearray(_REQUEST.size)
        fcntl.ioctl(listener, _RECEIVE, request)
        _respond(listener, bytes(request), files, connector)
    return True


def answer_filled(listener: int, files: FileBroker) -> None:
    """Answer the requests that waited for a stand-in. Raises `EOFError` if the host is gone."""
    for request in files.filling.released():
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _IS_WAITING, request[:8])
            _respond(listener, request, files)


def _respond(
    listener: int, request: bytes, files: FileBroker | None, connector: "Connector | None" = None
) -> None:
    ticket, caller, _, call, _, _, *arguments = _REQUEST.unpack(request)
    if files and call in files.calls:
        try:
            reply = _hand_over(listener, ticket, files.perform(caller, call, arguments))
        except Unfilled as wait:
            files.filling.waiting.setdefault(wait.args[0], []).append(request)
            return
    elif connector and call in connector.calls:
        reply = _hand_over(listener, ticket, connector.perform(caller, call, arguments))
    elif call in _SIGNALS:
        reply = _judge(caller, call, as_int(arguments[0]), as_int(arguments[1]))
    else:
        reply = Answer(error=errno.ENOSYS)
    response = _RESPONSE.pack(ticket, reply.value, -reply.error, reply.lets_through)
    fcntl.ioctl(listener, _SEND, bytearray(response))


def _hand_over(listener: int, ticket: int, reply: Answer) -> Answer:
    """Ours is closed before the caller goes on: a file that is open for writing cannot be run."""
    if reply.fd is None:
        return reply
    flags, replaces = os.O_CLOEXEC if reply.closes_on_exec else 0, reply.replaces is not None
    try:
        order = _NEW_FD.pack(ticket, replaces, reply.fd, reply.replaces or 0, flags)
        theirs = fcntl.ioctl(listener, _ADD_FD, bytearray(order))
    except OSError as error:
        return Answer(error=error.errno or errno.EIO)
    finally:
        os.close(reply.fd)
    return Answer(reply.value if replaces else theirs)


def _judge(caller: int, call: int, target: int, number: int) -> Answer:
    members = list(process_tree.descendants())
    if target > 0 or call != NUMBER["kill"]:
        inside = any(target in process_tree.threads_of(member.pid) for member in members)
        return Answer(lets_through=True) if inside else Answer(error=errno.ESRCH)
    # A group may hold outsiders, so the supervisor sends to its members here one by one.
    sender = process_tree.describe(caller)
    if target == -1 or sender is None or not 0 <= number < signal.NSIG:
        return Answer(error=errno.EPERM)
    group = [member for member in members if member.group == (-target or sender.group)]
    for member in group:
        process_tree.send(member.pid, number)
    return Answer(error=0 if group else errno.ESRCH)
