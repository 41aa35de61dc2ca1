"""The process whose system call the supervisor is making: its memory, and what its paths name.

Its other threads can change any of that, so each is read once and the supervisor acts on its copy.
"""

import errno
import os
import stat
import struct
from typing import NamedTuple, Self

from . import process_tree
from .confine import libc

AT_CWD = -100
_PATH_MAX, _MAX_LINKS = 4096, 40
_OPENAT2, _NO_LINKS = 437, 0x04
_PIN = os.O_PATH | os.O_CLOEXEC
_HOW = {
    follow: struct.pack("QQQ", _PIN | (0 if follow else os.O_NOFOLLOW), 0, _NO_LINKS)
    for follow in (True, False)
}


class Place(NamedTuple):
    """A name in an open folder. Nothing need be there."""

    folder: int
    name: str
    path: str
    is_for_folder: bool  # it was named with a final slash

    def status(self) -> os.stat_result | None:
        try:
            return os.lstat(self.name, dir_fd=self.folder)
        except FileNotFoundError:
            return None


class Caller:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._held: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for fd in self._held:
            os.close(fd)

    def hold(self, fd: int) -> int:
        """It is closed when the call has been made."""
        self._held.append(fd)
        return fd

    def read(self, address: int, size: int) -> bytes:
        memory = self.hold(os.open(f"/proc/{self.pid}/mem", os.O_RDONLY))
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            raise failure(errno.EFAULT) from None

    def write(self, address: int, data: bytes) -> None:
        os.pwrite(self.hold(os.open(f"/proc/{self.pid}/mem", os.O_WRONLY)), data, address)

    def text(self, address: int) -> str:
        path, end, _ = self.read(address, _PATH_MAX).partition(b"\0")
        if not end:
            raise failure(errno.ENAMETOOLONG)
        return os.fsdecode(path)

    def fact(self, file: str, name: str) -> str:
        """A line of one of its files in /proc."""
        lines = b"\n" + process_tree.read(f"/proc/{self.pid}/{file}")
        if words := lines.partition(f"\n{name}:".encode())[2].split():
            return words[0].decode()
        raise failure(errno.EBADF)

    def tell(self, message: str) -> None:
        """On its standard error, beside its own complaint, which can only say "denied"."""
        stderr = self.descriptor(2)
        if real_path(stderr).startswith("pipe:"):
            pipe = self.hold(os.open(pinned(stderr), os.O_WRONLY | os.O_NONBLOCK))
            os.write(pipe, f"{message}\n".encode(errors="backslashreplace"))

    def descriptor(self, number: int) -> int:
        """What it has open under this number, or its working folder."""
        try:
            name = "cwd" if number == AT_CWD else f"fd/{number}"
            return self.hold(os.open(f"/proc/{self.pid}/{name}", _PIN))
        except FileNotFoundError:
            raise failure(errno.EBADF) from None

    def start(self, base: int, path: str) -> int:
        return AT_CWD if path.startswith("/") else self.descriptor(base)

    def find(self, start: int, path: str, *, follow: bool = True) -> int:
        """The file that `path` names, pinned but not opened."""
        how = _HOW[follow]
        try:
            return self.hold(libc.syscall("open", _OPENAT2, start, os.fsencode(path), how, 24))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                raise
        return self._walk(start, path, follow=follow)

    def place(self, start: int, path: str) -> Place:
        parent, name = os.path.split(path.rstrip("/") or path)
        folder = self.find(start, parent or ".")
        if not path:
            raise failure(errno.ENOENT)
        # The kernel makes, moves and removes nothing under the names "." and "..".
        real = os.path.normpath(os.path.join(folder_path(folder), name))
        return Place(folder, name or ".", real, path.endswith("/"))

    def _walk(self, start: int, path: str, *, follow: bool) -> int:
        """Link by link, since to the kernel /proc/self would be the supervisor."""
        here = os.open("/" if path[0] == "/" else ".", _PIN, dir_fd=start)
        steps, links = _steps(path), 0
        try:
            while steps:
                name = steps.pop(0)
                is_link = stat.S_ISLNK(os.lstat(name, dir_fd=here).st_mode)
                flags = _PIN | os.O_NOFOLLOW
                if is_link and (steps or follow):
                    if (links := links + 1) > _MAX_LINKS:
                        raise failure(errno.ELOOP)
                    if (target := self._target(here, name)) is None:
                        flags = _PIN
                    else:
                        name, steps = "/" if target[0] == "/" else ".", _steps(target) + steps
                here, before = os.open(name, flags, dir_fd=here), here
                os.close(before)
        finally:
            self.hold(here)
        return here

    def _target(self, folder: int, name: str) -> str | None:
        """None for a link to something that the caller has open, which only the kernel follows."""
        _, top, *rest = real_path(folder).split("/")
        if top == "proc" and not rest and name in ("self", "thread-self"):
            process = self.fact("status", "Tgid")
            return process if name == "self" else f"{process}/task/{self.pid}"
        if top == "proc" and rest and rest[0].isdigit():
            if int(rest[0]) not in process_tree.threads_of(self.pid):
                raise failure(errno.EACCES)
            return None
        return os.readlink(name, dir_fd=folder)


def pinned(fd: int) -> str:
    """A path to this very file, whatever happens to its name."""
    return f"/proc/self/fd/{fd}"


def real_path(fd: int) -> str:
    return os.readlink(pinned(fd))


def folder_path(fd: int) -> str:
    """The path that is reported for a removed folder could be given to something else."""
    path = real_path(fd)
    if path.endswith(" (deleted)") and not os.path.samestat(os.fstat(fd), os.lstat(path)):
        raise failure(errno.ENOENT)
    return path


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def as_int(register: int) -> int:
    return (register + 2**31) % 2**32 - 2**31


def _steps(path: str) -> list[str]:
    """A final slash demands a folder, as "." does."""
    return [step for step in path.split("/") if step] + ["."] * path.endswith("/")
