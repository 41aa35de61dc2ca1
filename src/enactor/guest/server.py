"""The fork server: a warm interpreter that has never seen a secret, a tool or an action."""

import contextlib
import gc
import importlib
import os
import select
import signal
import site
import socket
import sys
from typing import NoReturn

from . import process_tree, scratch
from .cell import Machine, UnsupportedKernel, open_cell
from .confine import libc
from .confine.libc import close_all_but
from .interpreter.actions import prepare
from .supervisor import Supervisor
from .wire import control


def main(fd: int, temporary: str, preload: list[str]) -> None:
    host = socket.socket(fileno=fd)
    try:
        machine = Machine()
        warm_up(preload)
    except UnsupportedKernel as error:
        control.send(host, "failed", cause=str(error))
        return
    except ImportError as error:
        control.send(host, "bad_preload", cause=str(error))
        return
    # A process that the host forked may hold the socket open, so watch the host itself too.
    host_exit = libc.pidfd_open(os.getppid())
    libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
    with contextlib.suppress(OSError):
        scratch.remove_abandoned(temporary)
        facts = {"landlock_abi": machine.abi, "readable": machine.readable.roots}
        modules = [name for name in sys.modules if "." not in name] if preload else []
        control.send(host, "hello", (), modules=modules, **facts)
    _Server(machine, host, host_exit).serve()


def warm_up(preload: list[str]) -> None:
    site.setquit()
    site.sethelper()
    prepare()
    for name in preload:
        try:
            importlib.import_module(name)
        except Exception as error:
            raise ImportError(f"importing {name!r} failed: {error}") from None
        if len(process_tree.threads_of(os.getpid())) > 1:
            raise ImportError(f"{name!r} starts threads, which a fork would not copy")
    sys.argv[:] = [""]
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a process 1 ignores what it does not handle
    gc.freeze()  # collections would otherwise write to, and so copy, every shared page


class _Server:
    def __init__(self, machine: Machine, host: socket.socket, host_exit: int) -> None:
        self._machine, self._host, self._host_exit = machine, host, host_exit
        self._scratches: dict[int, str] = {}  # by the pid of the supervisor

    def serve(self) -> None:
        deaths, wake = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        poller = select.poll()
        for fd in (deaths, self._host_exit, self._host.fileno()):
            poller.register(fd, select.POLLIN)
        while self._host_exit not in (ready := dict(poller.poll())):
            if deaths in ready:
                os.read(deaths, 4096)
                self._bury()
            if self._host.fileno() in ready:
                order = control.receive(self._host, max_fds=5)
                if order["kind"] != "spawn":
                    break
                self._spawn(order["spec"], order["fds"])
        self._outlive_children()

    def _spawn(self, spec: control.Spec, fds: list[int]) -> None:
        with contextlib.suppress(OSError):  # the host sees its sockets close
            pid = os.fork()
            if pid == 0:
                try:
                    self._supervise(spec, *fds)
                finally:
                    os._exit(1)
            self._scratches[pid] = spec["scratch"]
        for fd in fds:
            os.close(fd)

    def _supervise(
        self, spec: control.Spec, host_fd: int, pace: int, channel: int, stdout: int, stderr: int
    ) -> NoReturn:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for pipe, number in ((stdout, 1), (stderr, 2)):
            os.dup2(pipe, number)
            os.fchmod(number, 0o622)  # a session with its own user id may reopen it as /dev/stdout
        close_all_but(host_fd, pace, channel, self._host_exit)
        host = socket.socket(fileno=host_fd)
        supervisor = None
        try:
            cell = open_cell(self._machine, spec)
            supervisor = Supervisor(cell, spec, host, pace, self._host_exit)
            supervisor.serve(channel)
        except Exception as error:
            control.send(host, "failed", cause=str(error))
            raise
        finally:
            if supervisor:
                supervisor.finish()

    def _bury(self) -> None:
        """A supervisor that was killed leaves its processes to us, and its folder."""
        for pid, status in process_tree.reap().items():
            folder = self._scratches.pop(pid, None)
            if folder and status and os.path.exists(folder):
                self._kill_orphans()
                with contextlib.suppress(OSError):
                    scratch.remove(folder)

    def _kill_orphans(self) -> None:
        while orphans := [
            pid for pid in process_tree.children_of(os.getpid()) if self._is_orphan(pid)
        ]:
            for pid in orphans:
                process_tree.send(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

    def _is_orphan(self, pid: int) -> bool:
        """Other children are supervisors: those we forked, and those in pid namespaces."""
        pids = process_tree.read(f"/proc/{pid}/status").partition(b"NSpid:")[2].partition(b"\n")[0]
        own = process_tree.read("/proc/self/status").partition(b"NSpid:")[2].partition(b"\n")[0]
        return pid not in self._scratches and len(pids.split()) == len(own.split())

    def _outlive_children(self) -> None:
        """In a container whose process 1 reaps nothing, they would stay as zombies."""
        self._host.close()
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
                self._bury()
