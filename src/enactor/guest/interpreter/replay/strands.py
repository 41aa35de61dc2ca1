"""Names for tasks, threads and a pool's jobs that do not depend on how they are scheduled.

A strand is named after the strand that started it, what it runs, and how many such came before.
"""

import asyncio
import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import wraps
from typing import Any
from zlib import crc32

from ... import cpython

serials = itertools.count()  # in the order of making, for what would else be ordered by address
on_branching: list[Callable[[], None]] = []  # called before a thread or a pool's job starts
_started: dict[tuple[int, str], int] = {}
_jobs: set[Future[Any]] = set()
_local = threading.local()


def install() -> None:
    create_task: Any = asyncio.BaseEventLoop.create_task
    submit: Any = ThreadPoolExecutor.submit
    start = threading.Thread.start

    @wraps(create_task)
    def create_named_task(self: Any, coro: Any, **options: Any) -> Any:
        task = create_task(self, coro, **options)
        task._strand, task._serial = branch(coro), next(serials)
        return task

    @wraps(start)
    def start_named(self: Any) -> None:
        _announce()
        self._strand = branch(cpython.target_of(self) or self)
        start(self)

    @wraps(submit)
    def submit_named(self: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        _announce()
        job: Any = submit(self, _Job(branch(fn), fn).run, *args, **kwargs)
        job._serial = next(serials)
        _jobs.add(job)
        job.add_done_callback(_jobs.discard)
        return job

    asyncio.BaseEventLoop.create_task = create_named_task  # type: ignore[method-assign]
    threading.Thread.start = start_named  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_named  # type: ignore[method-assign]


def _announce() -> None:
    for listener in on_branching:
        listener()


def begin() -> None:
    _started.clear()


def after_restore() -> None:
    _jobs.clear()


def current() -> int:
    loop = cpython.running_loop()
    task = loop and asyncio.current_task(loop)
    name: int | None = getattr(task, "_strand", None) or getattr(_local, "job", None)
    return name or getattr(threading.current_thread(), "_strand", 0)


def branch(work: object) -> int:
    """A name for the next `work` that the current strand starts."""
    label = work if type(work) is str else getattr(work, "__qualname__", type(work).__name__)
    key = current(), str(label)
    count = _started[key] = _started.get(key, 0) + 1
    return crc32(f"{label!a} {count}".encode(), key[0])


def may_be_waiting_for_others() -> bool:
    """Whether a sleep may be there to let a thread or a child process get on."""
    if getattr(_local, "job", None):
        return False
    me = threading.current_thread()
    others = (thread for thread in threading.enumerate() if thread is not me)
    return bool(_jobs) or not all(map(_belongs_to_a_pool, others)) or _has_running_child()


def _belongs_to_a_pool(thread: threading.Thread) -> bool:
    target = cpython.target_of(thread)
    return getattr(target, "__module__", None) == ThreadPoolExecutor.__module__


def _has_running_child() -> bool:
    try:
        return os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
    except OSError:
        return False


class _Job:
    def __init__(self, name: int, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        _local.job = self._name
        try:
            return self._function(*args, **kwargs)
        finally:
            _local.job = None
