"""Keeping a server's memory level. Only a command may do this: the process is its own."""

import sys

from enactor import _threads

_M_ARENA_MAX = -8
_TRIM_SECONDS = 5.0


def keep_heap_compact() -> None:
    """Call it before any thread starts. It does nothing without glibc.

    glibc gives threads up to eight arenas a core, and each keeps the most that it ever held. As
    requests move between threads, the sum creeps up. Under the GIL, one is enough.
    """
    import ctypes

    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc is None or not hasattr(libc, "gnu_get_libc_version"):
        return

    def trim() -> None:  # by itself, malloc gives back only what is free at the heap's end
        libc.malloc_trim(ctypes.c_size_t(0))
        _threads.call_later(_TRIM_SECONDS, trim)

    libc.mallopt(_M_ARENA_MAX, 1)
    _threads.call_later(_TRIM_SECONDS, trim)
