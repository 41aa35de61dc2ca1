"""Runs one of the user's programs, such as an MCP server, under a session's confinement.

The launcher stands in for the program: it has its standard streams and its exit status, and when
the launcher dies, so does everything that the program started.
"""

import os
import select
import signal
import sys
from typing import NoReturn

from . import broker, limits, process_tree, scratch
from .cell import Cell, Machine, UnsupportedKernel, open_cell
from .confine import libc
from .confine.libc import close_all_but
from .limits import Watchdog
from .wire import control

_CANNOT_CONFINE, _CANNOT_RUN = 125, 127
_TICK_MS = 100


def main(spec: control.Spec, readable: list[str], command: list[str]) -> NoReturn:
    libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)  # process 1 of a new namespace is a grandchild
    launcher_exit = libc.pidfd_open(os.getpid())
    if os.fork() == 0:
        try:
            cell = open_cell(Machine(readable), spec)
        except (UnsupportedKernel, OSError) as error:
            _fail(_CANNOT_CONFINE, f"Cannot confine {command[0]}: {error}")
        _supervise(cell, spec, command, launcher_exit)
    status = 0
    while process_tree.children_of(os.getpid()):
        status = os.waitstatus_to_exitcode(os.wait()[1]) or status
    os._exit(status if status >= 0 else 128 - status)


def _supervise(cell: Cell, spec: control.Spec, command: list[str], launcher_exit: int) -> NoReturn:
    status = 1
    try:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        status = _watch(cell, spec, command, launcher_exit)
    finally:
        process_tree.kill()
        if cell.scratch:
            scratch.remove(cell.scratch.path)
        os._exit(status)


def _watch(cell: Cell, spec: control.Spec, command: list[str], launcher_exit: int) -> int:
    watchdog = Watchdog(spec, cell.scratch)
    ours, theirs = control.pair()
    if (program := os.fork()) == 0:
        try:
            close_all_but(theirs.fileno())
            os.chdir(cell.home)
            limits.set_rlimits(spec, counts_processes=cell.counts_processes)
            listeners = [fd for fd in [cell.lock_in()] if fd is not None]
            control.send(theirs, "confined", listeners)
            os.environ.update(HOME=cell.home, TMPDIR=cell.home)
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execv(command[0], command)
        except OSError as error:
            _fail(_CANNOT_RUN, f"Cannot run {command[0]} in the sandbox: {error}")
    theirs.close()
    listeners = control.receive(ours, max_fds=1).get("fds", [])
    poller = select.poll()
    for fd in (launcher_exit, libc.pidfd_open(program), *listeners):
        poller.register(fd, select.POLLIN)
    while launcher_exit not in (ready := dict(poller.poll(_TICK_MS))):
        for listener in ready.keys() & listeners:
            broker.answer(listener)
        if (ended := process_tree.reap().get(program)) is not None:
            code = os.waitstatus_to_exitcode(ended)
            return code if code >= 0 else 128 - code
        if exceeded := watchdog.check(program, None):
            print(f"{command[0]} went past the sandbox's limit {exceeded}.", file=sys.stderr)
            break
    return 128 + signal.SIGKILL


def _fail(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    os._exit(status)
