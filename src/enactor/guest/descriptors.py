"""Close-on-exec does nothing at a fork, so each forked process closes what it must not hold."""

import os

from .confine import libc


def close_all_but(*keep: int) -> None:
    """The standard three stay open."""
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
        libc.syscall("close_range", 436, low, end - 1, 0)
    except OSError:  # a container's runtime may lack or refuse the call
        os.closerange(low, end)
