"""The confined process in which actions run."""

import asyncio
import gc
import math
import os
import select
import signal
import socket
import sys
import time
from dataclasses import dataclass
from typing import NoReturn

from . import checkpoint, environment, limits, shell
from .cell import Cell
from .checkpoint import Checkpoints
from .confine import libc
from .confine.libc import close_all_but
from .interpreter import loop, tracebacks
from .interpreter.actions import Interpreter
from .interpreter.channel import Channel
from .scratch import authority_path
from .wire import control
from .wire.frames import FrameReader, Kind, frame
from .wire.protection import Protection
from .wire.values import decode, encode

_RAPID = 0.5  # seconds between actions; at a slower pace, a rehearsal is not worth its memory
_HEAD_START_MS = 1  # for the host to take the result, if it shares our core, before we copy
_REHEARSAL = frame(Kind.RUN, 0, encode({"code": "0 + 1", "tools": None, "assign": {}}))
_WORTH_A_CHECK = 0.005  # seconds; a shorter action cannot have gone far past a limit


@dataclass
class Links:
    """The supervisor's ends of its connections to a worker and that worker's copies."""

    reports: socket.socket
    alarm: socket.socket
    listener: int | None  # where the filter's questions arrive

    def wake(self, channel: int) -> None:
        control.send(self.alarm, "wake", [channel])

    def watched(self) -> list[int]:
        return [self.reports.fileno(), *([] if self.listener is None else [self.listener])]

    def close(self) -> None:
        self.reports.close()
        self.alarm.close()
        if self.listener is not None:
            os.close(self.listener)


def start(cell: Cell, spec: control.Spec, channel: int) -> tuple[int, Links]:
    """Fork a worker, and return once it is confined."""
    reports, their_reports = control.pair()
    alarm, their_alarm = control.pair()
    pid = os.fork()
    if pid == 0:
        try:
            close_all_but(channel, their_reports.fileno(), their_alarm.fileno())
            checkpoints = Checkpoints(their_reports, their_alarm)
            _confine(cell, spec, their_reports)
            _serve(channel, checkpoints, cell, spec)
        finally:
            os._exit(1)
    their_reports.close()
    their_alarm.close()
    # No code has run yet, so this one message can be trusted.
    answer = control.receive(reports, max_fds=1)
    if answer["kind"] != "confined":
        raise OSError(answer.get("cause", "the worker died while it was being confined"))
    reports.setblocking(False)
    alarm.setblocking(False)
    return pid, Links(reports, alarm, next(iter(answer["fds"]), None))


def _confine(cell: Cell, spec: control.Spec, reports: socket.socket) -> None:
    try:
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setpgid(0, 0)
        os.chdir(folder := spec.get("workspace") or cell.home)
        limits.set_rlimits(spec, counts_processes=cell.counts_processes)
        os.close(os.open(os.__file__, os.O_RDONLY))  # else every later import would fail
        listeners = [fd for fd in [cell.lock_in()] if fd is not None]
    except OSError as error:
        control.send(reports, "failed", cause=str(error))
        os._exit(1)
    control.send(reports, "confined", listeners)
    for fd in listeners:
        os.close(fd)
    os.environ.update(HOME=cell.home, TMPDIR=cell.home if cell.scratch else "/tmp")
    if preloaded := sys.modules.get("tempfile"):
        vars(preloaded)["tempdir"] = None  # it may remember the server's
    environment.prepare_libraries()
    if cell.scratch:
        environment.keep_shared_memory_private()
    if cell.scratch and not spec.get("workspace"):
        os.umask(0o077)  # `chmod` does nothing here, and Polars checks that its folders are private
    if spec.get("workspace"):
        shell.install(folder)
        tracebacks.protection = Protection(folder, spec.get("expose", ()))
    sys.path.append(folder)  # last, so that a user's csv.py hides nothing
    environment.put_packages_first(spec.get("packages", []))
    sys.dont_write_bytecode = True
    # By line, so that what was printed before a kill is not lost with the buffer.
    sys.stdout = sys.__stdout__ = open(  # type: ignore[misc]  # noqa: SIM115
        1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # a fork copies its state; `random` reseeds itself
    gc.enable()


def _serve(fd: int, checkpoints: Checkpoints, cell: Cell, spec: control.Spec) -> NoReturn:
    channel = Channel(fd)
    if hosts := spec.get("egress"):
        authority = spec.get("authority_path") or authority_path(cell.scratch)
        environment.use_proxy(hosts, authority, channel)
    interpreter = Interpreter(channel)
    _rehearse(interpreter, fd)
    ended = -math.inf
    has_files = bool(control.writable_workspace(spec))
    while True:
        number, request = channel.next_action()
        if has_files:
            checkpoints.await_check()  # the supervisor notes which files were there before
        started = time.monotonic()
        is_in_demand = started - ended < _RAPID
        done = interpreter.run(number, request)
        ended = time.monotonic()
        if has_files or ended - started > _WORTH_A_CHECK:
            checkpoints.await_check()
        channel.finish(number, done)
        del request, done
        if interpreter.ran_out_of_memory:
            continue  # a checkpoint now would replace the one that the host is about to restore
        if not interpreter.needs_checkpoint:
            continue
        _is_asked(fd, _HEAD_START_MS)
        if is_alone := checkpoint.is_single_threaded():  # a thread may change things, and end
            interpreter.backlog.look_around()
        while (new_fd := checkpoints.take(number, fd)) is not None:
            fd = new_fd
            channel.reset(fd)
            interpreter.after_restore()
        if is_in_demand:
            _rehearse(interpreter, fd)
        if is_alone and checkpoints.is_current:
            interpreter.backlog.start_over()


def _rehearse(interpreter: Interpreter, fd: int) -> None:
    """Run an empty action while there is nothing to do.

    After a copy, the first write to each page is a fault. Those faults would be most of the time
    of a small action. With no thread or task of the model's to set going, this changes nothing.
    """
    session_loop = loop.existing_loop()
    has_tasks = session_loop is not None and asyncio.all_tasks(session_loop)
    if has_tasks or not checkpoint.is_single_threaded() or _is_asked(fd, 0):
        return
    ((_, number, body),) = FrameReader(len(_REHEARSAL)).feed(_REHEARSAL)
    if decode(interpreter.run(number, decode(body)))["variables"] is not None:
        interpreter.after_restore()  # so that the host, and not just this rehearsal, hears of them


def _is_asked(fd: int, wait_ms: int) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(wait_ms))
