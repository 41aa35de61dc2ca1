"""One Monty process, which serves one session and is never used again."""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from pydantic_monty import Monty, MontyError, OSPolicy, PrintCallback, ResourceLimits, SyncSnapshot

from enactor._errors import SandboxError
from enactor._threads import result_of
from enactor.sandbox._contract import Limits

_NO_CAP = 2**31 - 1  # Monty's cap on round trips cannot be turned off
_BACKSTOP_SECONDS = 5  # the action's `Clock` is the real limit: unlike Monty's, it counts sleep
_THROUGH_THE_HOST: OSPolicy = {
    "sleep": "call_host",
    "datetime": "call_host",
    "random_start": "call_host",
}

_REAPER_PROGRAM = """\
import os, signal, sys
workers = []
for line in sys.stdin:
    workers = [int(pid) for pid in line.split()]
for pid in workers:
    try:
        os.kill(pid, signal.SIGTERM)
    except OSError:
        pass
"""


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


class _Reaper:
    """Ends the workers of a host that was killed: an idle one exits by itself, a busy one not.

    One small process serves the host. It waits for the end of its input, which comes however the
    host dies and on every platform.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the collector may call `forget` at any point
        self._workers: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._leave_to_parent)

    def watch(self, pid: int) -> None:
        with self._lock:
            self._workers.add(pid)
            if self._process is None or self._process.poll() is not None:
                self._start()
            self._tell()

    def forget(self, pid: int) -> None:
        with self._lock:
            self._workers.discard(pid)
            self._tell()

    def _start(self) -> None:
        self._stop()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REAPER_PROGRAM],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _tell(self) -> None:
        if self._process and self._process.stdin:
            line = " ".join(map(str, self._workers.copy()))
            with contextlib.suppress(OSError, ValueError):  # `watch` replaces a dead reaper
                self._process.stdin.write(f"{line}\n".encode())

    def _stop(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.wait()

    def _leave_to_parent(self) -> None:
        self._stop()  # closes only this copy of the pipe, and has no child to wait for
        self._lock, self._workers, self._process = threading.RLock(), set(), None


reaper = _Reaper()
