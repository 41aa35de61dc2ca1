"""Rollback: after each action a copy of the worker is parked, and the original runs on."""

import contextlib
import errno
import os
import resource
import socket
import struct
import sys

from . import copying
from .confine import libc
from .cpython import raw_signal

REPORT = struct.Struct("<cII")  # kind, pid, action
PARKED, SKIPPED, CHECK = b"P", b"S", b"C"

# Their thread pools do not survive a fork: a copy would hang at its first query.
_UNFORKABLE = ("polars", "duckdb")
_ALL_SIGNALS = tuple(raw_signal.valid_signals())


class Checkpoints:
    def __init__(self, reports: socket.socket, alarm: socket.socket) -> None:
        self._reports, self._alarm = reports, alarm
        self._thread_id_address = copying.own_thread_id_address()

    def await_check(self) -> None:
        """Have the limits checked now, so that an excess is charged to the action that made it."""
        self._reports.send(REPORT.pack(CHECK, 0, 0))
        self._reports.recv(1)

    def take(self, action: int, channel: int) -> int | None:
        """Returns None in the original, and in a copy that is woken, its new channel."""
        if not sys.modules.keys().isdisjoint(_UNFORKABLE) and not copying.is_single_threaded():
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
            if self._thread_id_address and copying.is_single_threaded():
                return copying.clone(self._thread_id_address)
            return copying.fork_twice()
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
