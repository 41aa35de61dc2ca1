"""Calls into the C library that raise OSError, naming the call that failed."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)

Argument = int | bytes | None | ctypes.Array[ctypes.c_char]

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_SECUREBITS = 28
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
PR_CAP_AMBIENT = 47


def call(function: str, *arguments: Argument, label: str = "") -> int:
    # Variadic functions read whole registers, so every integer goes as a long.
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*words)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{label or function}: {os.strerror(code)}")
    return result


def syscall(label: str, number: int, *arguments: Argument) -> int:
    return call("syscall", number, *arguments, label=label)


def prctl(option: int, first: int = 0, second: int = 0) -> int:
    return call("prctl", option, first, second, 0, 0)


def pidfd_open(pid: int) -> int:
    return syscall("pidfd_open", 434, pid, 0)  # some builds of CPython lack os.pidfd_open


def close_all_but(*keep: int) -> None:
    """Close-on-exec does nothing at a fork. The standard three stay open."""
    low = 3
    for fd in sorted(keep):
        if low < fd:  # an empty range would close everything on some versions of CPython
            _close_range(low, fd)
        os.set_inheritable(fd, False)
        low = fd + 1
    _close_range(low, 2**20)


def _close_range(low: int, end: int) -> None:
    """Some builds of CPython, such as conda's, would make a million calls of `close`."""
    try:
        syscall("close_range", 436, low, end - 1, 0)
    except OSError:  # a container's runtime may lack or refuse the call
        os.closerange(low, end)
