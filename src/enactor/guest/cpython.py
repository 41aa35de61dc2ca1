"""Every private name of CPython that the guest uses. Check these first on a new Python."""

import _signal  # type: ignore[import-not-found]
import asyncio
import ctypes
import errno
import os
import queue
import random
import subprocess
import sys
import tempfile
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor, _base
from typing import Any

raw_signal: Any = _signal  # `signal` would make an enum of each number
frame_at = sys._getframe
running_loop = asyncio._get_running_loop  # None where the public one raises
GatheringFuture: type = vars(asyncio.tasks)["_GatheringFuture"]
DoneAndNotDoneFutures = _base.DoneAndNotDoneFutures


class ReentrantLoop(asyncio.SelectorEventLoop):
    """A loop whose turns a subclass can see, and that can be run while it is running."""

    _ready: deque[asyncio.Handle]

    def has_callbacks(self) -> bool:
        """Whether any are ready to run in the next turn."""
        return bool(self._ready)

    def before_turn(self) -> None:
        """For a subclass to override."""

    def _run_once(self) -> None:
        self.before_turn()
        super()._run_once()  # type: ignore[misc]

    def reenter(self, future: asyncio.Future[Any]) -> None:
        """Run until `future` is done, from inside one of this loop's own callbacks."""
        if running_loop() is not self:
            raise RuntimeError("This event loop is already running in another thread")
        outer_task = asyncio.current_task(self)
        # The interrupted turn will still pop as many callbacks as it had counted.
        placeholder = asyncio.Handle(int, (), self)
        placeholder.cancel()
        owed = [placeholder] * len(self._ready)
        if outer_task:
            asyncio.tasks._leave_task(self, outer_task)
        try:
            while not future.done():
                self._run_once()
        finally:
            self._ready.extendleft(owed)
            if outer_task:
                asyncio.tasks._enter_task(self, outer_task)


def call_now(loop: asyncio.AbstractEventLoop, timer: Any) -> None:
    """Schedule what a timer would call, without waiting for its time."""
    loop.call_soon(timer._callback, *timer._args, context=timer._context)


def target_of(thread: threading.Thread) -> object:
    return getattr(thread, "_target", None)


def is_shut_down(pool: ThreadPoolExecutor) -> bool:
    return pool._shutdown


def reset_pool(pool: ThreadPoolExecutor) -> None:
    """Forget its threads, its queue and whoever held its locks."""
    pool._threads = set()
    pool._work_queue = queue.SimpleQueue()
    pool._idle_semaphore = threading.Semaphore(0)
    pool._shutdown_lock = threading.Lock()


def rebind_random() -> None:
    """`random` took `os.urandom` and its generator's `seed` when it was imported."""
    vars(random).update(_urandom=os.urandom, seed=vars(random)["_inst"].seed)


def draw_temporary_names_from(generator: random.Random) -> None:
    vars(tempfile)["_RandomNameSequence"].rng = generator


def keep_flag_from_children(flag: str) -> None:
    """Helper processes are started with this interpreter's own flags."""
    flags = vars(subprocess)["_args_from_interpreter_flags"]
    vars(subprocess)["_args_from_interpreter_flags"] = lambda: [f for f in flags() if f != flag]


def default_to_fork(context: Any) -> None:
    """Unlike `set_start_method`, this leaves code free to set another."""
    context._default_context._default_context = context._concrete_contexts["fork"]


def use_anonymous_semaphores(synchronize: Any) -> None:
    import mmap

    libc = ctypes.CDLL(None)
    if not hasattr(libc, "gnu_get_libc_version"):
        return  # musl's sem_close crashes on a semaphore that has no name
    stock: Any = synchronize._multiprocessing.SemLock

    class SemLock(stock):  # type: ignore[misc]
        def __new__(cls, kind: int, value: int, most: int, name: str, unlink: bool) -> Any:
            if not unlink:  # another program would open it by its name
                raise OSError(errno.ENOSYS, "Only the 'fork' start method works in this sandbox")
            memory = mmap.mmap(-1, mmap.PAGESIZE)
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            if libc.sem_init(ctypes.c_void_p(address), 1, value):
                raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
            lock = cls._rebuild(address, kind, most, None)
            lock.memory = memory
            return lock

    synchronize._multiprocessing.SemLock = SemLock


def use_scratch_for_heap(heap: Any) -> None:
    heap.Arena._dir_candidates = []
