"""One per session, outside the worker's confinement: it starts, watches, stops and restores it.

Between actions the whole tree is stopped, so code that lies about being done gains only the
short window in which an honest worker takes its checkpoint.
"""

import contextlib
import errno
import os
import select
import socket
import time
from collections.abc import Callable
from typing import NoReturn

from . import broker, process_tree, scratch, worker
from .broker import FileBroker
from .cell import Cell
from .checkpoint import CHECK, PARKED, REPORT, SKIPPED, Parked
from .confine import libc, namespaces
from .connector import Connector
from .limits import Watchdog
from .wire import control

_TICK = 0.025
_FROZEN_TICK = 2.0
_CHECKPOINT_WINDOW = 0.1
_CHECKPOINT_PATIENCE = 0.5  # how long a kill waits for the checkpoint that it should go back to


class Supervisor:
    def __init__(
        self, cell: Cell, spec: control.Spec, host: socket.socket, pace: int, host_exit: int
    ) -> None:
        self._cell, self._spec, self._host, self._pace = cell, spec, host, pace
        self._watchdog = Watchdog(spec, cell.scratch)
        self._files = FileBroker(guard) if (guard := cell.file_guard()) else None
        self._poller = select.poll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._watch(host.fileno(), self._obey_host)
        self._watch(host_exit, self.finish)
        if guard and guard.filler is not None:
            self._watch(guard.filler, self._answer_filled)
        # A cell with a folder on the host's disk has no namespaces, and so the host's network.
        self._connector = Connector() if spec.get("egress") and cell.scratch else None
        if self._connector:
            self._watch(self._connector.news.fileno(), self._connector.forward)
        self._worker: int | None = None
        self._worker_exit: int | None = None  # its pidfd
        self._exit_status: int | None = None
        self._parked = Parked()
        self._unread_pace = b""  # a container's relay may split a record
        self._links: worker.Links | None = None
        self._idle_since: float | None = time.monotonic()
        self._frozen = False
        self._next_tick = 0.0
        os.set_blocking(pace, False)

    def serve(self, channel: int) -> NoReturn:
        self._start_worker(channel)
        self._doze()  # no code has run yet, so there is nothing to watch
        is_on_disk = self._cell.scratch or control.writable_workspace(self._spec)
        hard = {"processes": self._cell.counts_processes, "disk_mb": not is_on_disk}
        proxy = [self._way_to_proxy().detach()] if self._spec.get("egress") else []
        control.send(self._host, "ready", proxy, hard=[name for name in hard if hard[name]])
        for fd in proxy:
            os.close(fd)
        while True:
            # One event at a time: a handler may close the descriptors of the others.
            for fd, _ in self._poller.poll(max(0, self._next_tick - time.monotonic()) * 1000)[:1]:
                self._handlers[fd]()
            if time.monotonic() >= self._next_tick:
                self._tick()

    def finish(self) -> NoReturn:
        process_tree.kill()
        if self._cell.scratch:
            scratch.remove(self._cell.scratch.path)
        os._exit(0)

    def _way_to_proxy(self) -> socket.socket:
        """Where the host takes the code's connections."""
        return self._connector.hosts_end if self._connector else namespaces.listen_for_proxy()

    def _tick(self) -> None:
        started = time.monotonic()
        self._follow_pace()
        self._enforce_limits(is_tick=True)
        if self._idle_since is not None and started - self._idle_since >= _CHECKPOINT_WINDOW:
            self._freeze()
        # Measuring a large session is slow; spend at most a fifth of a core on it.
        spent = time.monotonic() - started
        self._next_tick = started + (_FROZEN_TICK if self._frozen else max(_TICK, 5 * spent))

    def _follow_pace(self) -> None:
        try:
            news = os.read(self._pace, 65536)
        except BlockingIOError:
            return
        if not news:
            self.finish()
        news = self._unread_pace + news
        whole = len(news) - len(news) % control.PACE.size
        self._unread_pace = news[whole:]
        for pace, accepted in control.PACE.iter_unpack(news[:whole]):
            if pace == control.RUNNING:
                self._watchdog.start_action()
            if pace in (control.RUNNING, control.RESUMED):
                self._watchdog.mark_workspace(self._worker)
                if self._files:
                    self._files.start_action()
            self._idle_since = time.monotonic() if pace in (control.IDLE, control.PAUSED) else None
            self._parked.accept(accepted)
        if self._frozen:
            self._thaw()

    def _freeze(self) -> None:
        if not process_tree.freeze():
            self._stop("seconds")
        self._doze()

    def _doze(self) -> None:
        self._frozen, self._next_tick = True, time.monotonic() + _FROZEN_TICK
        self._watch(self._pace, self._follow_pace)

    def _thaw(self) -> None:
        self._frozen = False
        self._ignore(self._pace)
        if self._worker is not None:
            process_tree.thaw()
        self._next_tick = time.monotonic() + _TICK

    def _enforce_limits(self, *, is_tick: bool = False) -> None:
        self._note_exits(process_tree.reap())
        if self._worker is None:
            return
        parked = self._parked.current.pid if self._parked.current else None
        is_idle = self._idle_since is not None
        if exceeded := self._watchdog.check(self._worker, parked, is_idle=is_idle, is_tick=is_tick):
            self._stop(exceeded)

    def _stop(self, exceeded: str | None = None) -> None:
        """End all but the checkpoint, and tell the host, which answers with `restore`."""
        self._sweep()
        self._watchdog.make_room(exceeded)
        control.send(self._host, "stopped", exceeded=exceeded)

    def _sweep(self) -> None:
        for _ in range(4):  # a checkpoint may have been announced a moment ago
            self._hear_worker()
        self._note_exits(process_tree.kill(spare=self._parked.pids))
        if self._connector:
            self._connector.hang_up()
        self._worker = None
        if self._worker_exit is not None:
            self._ignore(self._worker_exit)
            os.close(self._worker_exit)
            self._worker_exit = None

    def _note_exits(self, statuses: dict[int, int]) -> None:
        if self._worker in statuses:
            self._exit_status = os.waitstatus_to_exitcode(statuses[self._worker])
        self._parked.forget(statuses)

    def _obey_host(self) -> None:
        order = control.receive(self._host, max_fds=1)
        if order["kind"] == "activity":
            control.send(self._host, "activity", busy=self._is_busy(), frozen=self._frozen)
            self._follow_pace()
        elif order["kind"] == "restore":
            self._roll_back(order["fds"][0], order["accepted"])
        else:
            self.finish()

    def _is_busy(self) -> bool:
        if self._files and self._files.filling.waiting:
            return True
        if self._connector:
            self._connector.forward()
        listener = self._links.listener if self._links else None
        # In this order, since a process that waits for an answer stays so until we give it.
        return process_tree.is_busy() or bool(listener and broker.events(listener) & select.POLLIN)

    def _roll_back(self, channel: int, accepted: int) -> None:
        self._follow_pace()
        self._parked.accept(accepted)
        self._await_checkpoint()
        self._sweep()
        self._parked.drop_candidate()
        # Or it could take the wake-up call.
        self._note_exits(process_tree.kill(spare=self._parked.pids))
        exit_status, after = self._exit_status, self._restore(channel)
        self._parked.start_over(after)
        self._exit_status = None
        self._idle_since = time.monotonic()
        control.send(self._host, "restored", after=after, exit_status=exit_status)

    def _await_checkpoint(self) -> None:
        """An action can be cancelled before the worker has parked a copy for the one before it."""
        if self._worker_exit is None or self._links is None:
            return
        news = select.poll()
        for fd in (*self._links.watched(), self._worker_exit):
            news.register(fd, select.POLLIN)
        give_up = time.monotonic() + _CHECKPOINT_PATIENCE
        while self._parked.is_behind and (left := give_up - time.monotonic()) > 0:
            if self._worker_exit in dict(news.poll(left * 1000)):
                return
            if self._links.listener is not None:
                broker.answer(self._links.listener, self._files, self._connector)
            self._hear_worker()

    def _restore(self, channel: int) -> int:
        """Go on from the checkpoint, or else from nothing. Returns the last action that is kept."""
        if (checkpoint := self._parked.current) and self._links:
            with contextlib.suppress(OSError):
                self._links.wake(channel)
                self._adopt(checkpoint.pid)
                os.close(channel)
                self._thaw()
                return checkpoint.action
        process_tree.kill()
        self._start_worker(channel)
        self._thaw()
        return 0

    def _start_worker(self, channel: int) -> None:
        if self._links:
            for fd in self._links.watched():
                self._ignore(fd)
            self._links.close()
        pid, self._links = worker.start(self._cell, self._spec, channel)
        os.close(channel)
        self._adopt(pid)
        self._watch(self._links.reports.fileno(), self._answer_worker)
        if self._links.listener is not None:
            if self._files:
                broker.prepare(self._links.listener, pid)
            self._watch(self._links.listener, self._answer_call)

    def _adopt(self, pid: int) -> None:
        try:
            self._worker_exit = libc.pidfd_open(pid)
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            self._worker_exit = os.eventfd(0)  # gVisor: the host still sees the channel close
        self._worker = pid
        self._watch(self._worker_exit, self._stop)

    def _answer_worker(self) -> None:
        self._follow_pace()
        # Until they are reaped, replaced copies count against the process limit.
        self._note_exits(process_tree.reap())
        if self._hear_worker():
            if self._files:
                self._files.drafts.settle()
            self._enforce_limits()
            if self._worker is not None and self._links:
                with contextlib.suppress(OSError):
                    self._links.reports.send(b".", socket.MSG_NOSIGNAL)

    def _hear_worker(self) -> bool:
        """Take one report, which is as untrusted as code. True if it asks for a check."""
        assert self._links
        try:
            report = self._links.reports.recv(REPORT.size)
        except OSError:
            return False
        if len(report) != REPORT.size:
            self._ignore(self._links.reports.fileno())
            return False
        kind, pid, action = REPORT.unpack(report)
        if kind == PARKED and pid != self._worker and process_tree.is_child(pid):
            self._parked.report(action, pid)
        elif kind == SKIPPED:
            self._parked.report(action, None)
        return bool(kind == CHECK)

    def _answer_call(self) -> None:
        assert self._links
        assert self._links.listener is not None
        self._follow_pace()  # an action may have begun, in a folder that the user has changed
        if not broker.answer(self._links.listener, self._files, self._connector):
            self._ignore(self._links.listener)

    def _answer_filled(self) -> None:
        assert self._files
        assert self._links
        assert self._links.listener is not None
        try:
            broker.answer_filled(self._links.listener, self._files)
        except EOFError:
            self.finish()

    def _watch(self, fd: int, handler: Callable[[], None]) -> None:
        self._handlers[fd] = handler
        self._poller.register(fd, select.POLLIN)

    def _ignore(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._poller.unregister(fd)
