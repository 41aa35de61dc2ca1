"""What the backends share in starting a process of the guest's."""

import contextlib
from collections.abc import Iterator

from enactor._errors import SandboxError

_THREADS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")

GUEST_ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "USER": "sandbox",
    "PYTHONHASHSEED": "0",  # the same order of sets in every run
    "MALLOC_ARENA_MAX": "2",
    "MPLBACKEND": "Agg",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",  # or pandas could not be preloaded
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # its own reserves a gigabyte of the limit
    **dict.fromkeys(_THREADS, "1"),
}


@contextlib.contextmanager
def explaining_shortage() -> Iterator[None]:
    """Around whatever takes descriptors or a process from the host."""
    try:
        yield
    except OSError as error:
        raise SandboxError(
            f"Cannot start a sandbox: {error.strerror}. Close sessions that you no longer need, "
            "or raise the limits on open files and processes (ulimit)."
        ) from None
