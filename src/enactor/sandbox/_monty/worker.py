"""One Monty process, which serves one session and is never used again."""

import os
import signal
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from pydantic_monty import Monty, MontyError, OSPolicy, PrintCallback, ResourceLimits, SyncSnapshot

from enactor._errors import SandboxError
from enactor._waiting import result_of
from enactor.sandbox._limits import Limits
from enactor.sandbox._monty.reaper import reaper

_NO_CAP = 2**31 - 1  # Monty's cap on round trips cannot be turned off
_BACKSTOP_SECONDS = 5  # the action's `Clock` is the real limit: unlike Monty's, it counts sleep
_THROUGH_THE_HOST: OSPolicy = {
    "sleep": "call_host",
    "datetime": "call_host",
    "random_start": "call_host",
}


class Dump(NamedTuple):
    state: bytes
    feeds: int


class Worker:
    """One thread feeds it. `kill` may come from any."""

    def __init__(self, limits: Limits, dump: Dump | None) -> None:
        caps: ResourceLimits = {
            "max_memory": limits.memory_mb * 2**20,
            "max_feed_duration_secs": limits.seconds + _BACKSTOP_SECONDS,
            "max_suspensions": _NO_CAP,
        }
        self._lock = threading.Lock()
        self._pid: int | None = None
        self._feeds = dump.feeds if dump else 0
        with ExitStack() as stack:
            try:
                pool = Monty(min_processes=0, max_processes=1, max_checkouts_per_worker=1)
                self._session = stack.enter_context(
                    stack.enter_context(pool).checkout(limits=caps, os_policy=_THROUGH_THE_HOST)
                )
            except (MontyError, OSError, RuntimeError) as error:
                raise SandboxError(f"Monty's worker could not be started: {error}") from error
            self._stand_in = stack.enter_context(ThreadPoolExecutor(1, "enactor-monty"))
            if dump:
                self._session.load_session(dump.state)
            self._pid = self._session.worker_pid
            assert self._pid
            reaper.watch(self._pid)
            self._unwatch = weakref.finalize(self, reaper.forget, self._pid)
            self._unwatch.atexit = False
            self._resources = stack.pop_all()

    @property
    def next_filename(self) -> str:
        """What tracebacks will call the code that is fed next."""
        return f"<python-input-{self._feeds}>"

    def run(self, code: str, inputs: dict[str, Any] | None = None) -> Any:
        """Run code of our own to its end."""
        self._feeds += 1
        return self._session.feed_run(code, inputs=inputs, print_callback=lambda *_: None)

    def start(self, code: str, on_print: PrintCallback) -> SyncSnapshot:
        self._feeds += 1
        return self._session.feed_start(code, print_callback=on_print)

    def interruptibly(self, turn: Callable[[], SyncSnapshot]) -> SyncSnapshot:
        """Monty blocks in native code, where the main thread would not notice Ctrl-C."""
        if threading.current_thread() is not threading.main_thread():
            return turn()
        return result_of(self._stand_in.submit(turn))

    def dump(self) -> Dump:
        return Dump(self._session.dump(), self._feeds)

    def kill(self) -> None:
        """Monty has no way to interrupt a feed. On Windows this is TerminateProcess."""
        with self._lock:
            if self._pid:
                with suppress(OSError):
                    os.kill(self._pid, getattr(signal, "SIGKILL", signal.SIGTERM))
                self._disown()

    def close(self) -> None:
        with self._lock:
            self._disown()
        self._resources.close()

    def _disown(self) -> None:
        """Once the process has ended, its id may become another's."""
        self._unwatch()
        self._pid = None
