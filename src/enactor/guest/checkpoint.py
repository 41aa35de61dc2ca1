"""Rollback: after each action a copy of the worker is parked, and the original runs on.

The copy is the supervisor's child, so `os.wait` never sees it. Both ways of making it return its
pid in the original and 0 in the copy, or raise OSError.

A worker parks a copy once it has sent its result, but the host may yet declare that action killed.
So the supervisor lets it replace the one before only when the host has accepted the result.

No copy follows an action that the last one can do again: see `interpreter/redo.py`.
"""

import contextlib
import ctypes
import errno
import os
import random
import resource
import signal
import socket
import struct
import sys
import warnings
from collections.abc import Collection
from typing import NamedTuple

from . import process_tree
from .confine import libc
from .confine.syscalls import MACHINE, NUMBER
from .cpython import raw_signal

REPORT = struct.Struct("<cII")  # kind, pid, action
PARKED, SKIPPED, CHECK = b"P", b"S", b"C"

# Their thread pools do not survive a fork: a copy would hang at its first query.
_UNFORKABLE = ("polars", "duckdb")
_ALL_SIGNALS = tuple(raw_signal.valid_signals())

_CLONE_PARENT, _CLONE_CHILD_CLEARTID, _CLONE_CHILD_SETTID = 0x8000, 0x200000, 0x1000000
_PR_GET_TID_ADDRESS = 40


class Checkpoints:
    def __init__(self, reports: socket.socket, alarm: socket.socket) -> None:
        self._reports, self._alarm = reports, alarm
        self._thread_id_address = own_thread_id_address()
        self.is_current = False  # whether the last attempt parked a copy

    def await_check(self) -> None:
        """Have the limits checked now, so that an excess is charged to the action that made it."""
        self._reports.send(REPORT.pack(CHECK, 0, 0))
        self._reports.recv(1)

    def take(self, action: int, channel: int) -> int | None:
        """Returns None in the original, and in a copy that is woken, its new channel."""
        self.is_current = False
        if not sys.modules.keys().isdisjoint(_UNFORKABLE) and not is_single_threaded():
            self._skip(action)
            return None
        offsets = _file_offsets()
        # No handler of the model's may run in the copy.
        mask = raw_signal.pthread_sigmask(raw_signal.SIG_BLOCK, _ALL_SIGNALS)
        soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
        resource.setrlimit(resource.RLIMIT_NPROC, (hard, hard))
        try:
            if copy := self._copy():
                self._reports.send(REPORT.pack(PARKED, copy, action))
                self.is_current = True
                return None
            return self._sleep(channel, offsets)
        except OSError:
            self._skip(action)
            return None
        finally:
            resource.setrlimit(resource.RLIMIT_NPROC, (soft, hard))
            raw_signal.pthread_sigmask(raw_signal.SIG_SETMASK, mask)

    def _skip(self, action: int) -> None:
        """No checkpoint this time; a rollback will say what that lost."""
        with contextlib.suppress(OSError):
            self._reports.send(REPORT.pack(SKIPPED, 0, action))

    def _copy(self) -> int:
        """The copy starts in the supervisor's group: ours may be signalled before it first runs."""
        original, group = os.getpid(), os.getpgrp()
        with contextlib.suppress(OSError):  # after `setsid`
            os.setpgid(0, os.getpgid(os.getppid()))
        try:
            if self._thread_id_address and is_single_threaded():
                return clone(self._thread_id_address)
            return fork_twice()
        finally:
            with contextlib.suppress(OSError):
                os.setpgid(0, group if os.getpid() == original else 0)

    def _sleep(self, old_channel: int, offsets: dict[int, int]) -> int:
        try:
            os.close(old_channel)
            _, (channel,), _, _ = socket.recv_fds(self._alarm, 1, 1)
            os.set_inheritable(channel, False)
            libc.prctl(libc.PR_SET_PDEATHSIG, raw_signal.SIGKILL)  # a copy does not inherit it
        except BaseException:
            os._exit(0)
        for fd, offset in offsets.items():
            with contextlib.suppress(OSError):
                os.lseek(fd, offset, os.SEEK_SET)
        return channel


def _file_offsets() -> dict[int, int]:
    """A copy shares its offsets with the original. Descriptors are dense, so stop at a long gap."""
    offsets = {}
    fd = last_open = 2
    while (fd := fd + 1) < last_open + 16:
        try:
            offsets[fd] = os.lseek(fd, 0, os.SEEK_CUR)
            last_open = fd
        except OSError as error:
            if error.errno != errno.EBADF:
                last_open = fd
    return offsets


_syscall = ctypes.PyDLL(None, use_errno=True).syscall  # keeps the interpreter's lock
_syscall.argtypes = [ctypes.c_long] * 6
_syscall.restype = ctypes.c_long


def own_thread_id_address() -> int | None:
    """Where the C library keeps this thread's id. Ask before confinement; not every kernel says."""
    address = ctypes.c_long()
    with contextlib.suppress(OSError):
        libc.prctl(_PR_GET_TID_ADDRESS, ctypes.addressof(address))
    return address.value or None


def is_single_threaded() -> bool:
    """It counts native libraries' threads too. Landlock lets `stat` through."""
    try:
        return os.stat("/proc/self/task").st_nlink == 3
    except OSError:
        return False


def clone(thread_id_address: int) -> int:
    """One system call, for a process with one thread.

    No lock can be held then, and the copy only ever replaces the original, so none of the repairs
    that follow a fork is needed, except telling the C library its new id.
    """
    flags = _CLONE_PARENT | _CLONE_CHILD_SETTID | _CLONE_CHILD_CLEARTID | signal.SIGCHLD
    tail = (0, thread_id_address) if MACHINE == "aarch64" else (thread_id_address, 0)
    pid: int = _syscall(NUMBER["clone"], flags, 0, 0, *tail)
    if pid < 0:
        raise OSError(ctypes.get_errno(), "clone")
    return pid


def fork_twice() -> int:
    """The slower way, for any process: the copy is orphaned, and the supervisor inherits it."""
    random_state = random.getstate()  # a fork reseeds the child
    answer, tell = os.pipe2(os.O_NONBLOCK)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python 3.12 warns of forking with threads
            between = os.fork()
            if between == 0:
                _fork_and_exit(tell)
                random.setstate(random_state)
                return 0
        with contextlib.suppress(ChildProcessError):  # the code may ignore SIGCHLD
            os.waitpid(between, 0)
        return int(os.read(answer, 16))
    finally:
        os.close(answer)
        os.close(tell)


def _fork_and_exit(tell: int) -> None:
    """Returns only in the copy."""
    with contextlib.suppress(BaseException):
        if (copy := os.fork()) == 0:
            return
        os.write(tell, b"%d" % copy)
    os._exit(0)


class Copy(NamedTuple):
    pid: int
    action: int  # the one that it follows


class Parked:
    def __init__(self) -> None:
        self.current: Copy | None = None
        self._candidate: Copy | None = None
        self._accepted = 0
        self._reported = 0  # the last action after which the worker parked a copy, or could not

    @property
    def pids(self) -> list[int]:
        return [copy.pid for copy in (self.current, self._candidate) if copy]

    @property
    def is_behind(self) -> bool:
        """Whether the worker still owes a copy for an action that the host has accepted."""
        return self._reported < self._accepted

    def report(self, action: int, pid: int | None) -> None:
        self._reported = action
        if pid is not None and pid not in self.pids:
            self.drop_candidate()
            self._candidate = Copy(pid, action)
            self.accept(self._accepted)

    def accept(self, action: int) -> None:
        self._accepted = action
        if self._candidate and self._candidate.action <= action:
            _end(self.current)
            self.current, self._candidate = self._candidate, None

    def drop_candidate(self) -> None:
        _end(self._candidate)
        self._candidate = None

    def forget(self, ended: Collection[int]) -> None:
        if self.current and self.current.pid in ended:
            self.current = None
        if self._candidate and self._candidate.pid in ended:
            self._candidate = None

    def start_over(self, action: int) -> None:
        """A new worker has the variables of `action`. Unless that is 0, it parks a copy first."""
        self.current, self._accepted, self._reported = None, action, 0


def _end(copy: Copy | None) -> None:
    if copy:
        process_tree.send(copy.pid, signal.SIGKILL)
