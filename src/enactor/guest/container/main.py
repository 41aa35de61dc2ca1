"""Process 1 of a container: it forks the relay to the host, and becomes the supervisor.

No signal from inside reaches a process 1, and all else dies with it. It exits when the relay does,
so whatever code does, the end of standard input is the end of the container.
"""

import contextlib
import os
import signal
import socket
import sys
from typing import NoReturn

from .. import disk_usage, process_tree
from ..confine import libc
from ..confine.libc import close_all_but
from ..server import warm_up
from ..supervisor import Supervisor
from ..wire import control
from ..wire.tables import installed
from ..wire.tunnel import Packet, Stream, TunnelRelay
from ..wire.values import decode
from .cell import ContainerCell, Refusal, cgroup_caps


def main(spec: control.Spec, preload: list[str]) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a process 1 ignores what it does not handle
    counts = disk_usage.hold_own_counts()
    libc.prctl(libc.PR_SET_DUMPABLE, 0)  # code has our user id: keep it out of our memory
    ours, theirs = control.pair()
    channel, their_channel = (end.detach() for end in socket.socketpair())
    their_pace, pace = os.pipe()
    (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
    if (relay := os.fork()) == 0:
        theirs.close()
        close_all_but(ours.fileno(), channel, pace, stdout, stderr)
        _InnerRelay(
            inlet=0,
            outlet=1,
            control=ours,
            channel=channel,
            sources={Stream.STDOUT: stdout, Stream.STDERR: stderr},
            sinks={Stream.PACE: pace},
        ).run()
        os._exit(0)
    ours.close()
    process_tree.bystanders.add(relay)
    signal.signal(signal.SIGCHLD, lambda *_: _exit_unless_running(relay))
    _supervise(spec, preload, theirs, their_pace, their_channel, their_stdout, their_stderr, counts)


def _exit_unless_running(relay: int) -> None:
    """Where the runtime lets code stop the relay, that must not keep the container alive."""
    with contextlib.suppress(ChildProcessError):
        if os.waitpid(relay, os.WUNTRACED | os.WNOHANG)[0] == 0:
            return
    os._exit(0)


class _InnerRelay(TunnelRelay):
    def _forward_message(self) -> None:
        message, fds, _, _ = socket.recv_fds(self._control, 1 << 16, 1)
        if not message:
            raise EOFError
        if fds:  # the supervisor is ready, and this is where code will look for the proxy
            self._connections.listener = socket.socket(fileno=fds[0])
            self._connections.listener.setblocking(False)
        elif decode(message)["kind"] == "restored":  # whoever had connected is dead
            self._connections.drop_all()
        self._tunnel.send(Packet(Stream.CONTROL, message))

    def _accept(self, packet: Packet) -> None:
        if packet.stream is Stream.CHANNEL:
            self._queue(packet)
        elif packet.stream is Stream.PROXY:  # not behind a channel that its reader has to wait for
            self._connections.receive(packet.epoch, packet.data)
            self._tunnel.release(packet)
        elif (
            packet.stream is Stream.CONTROL and (order := decode(packet.data))["kind"] == "restore"
        ):
            ours, theirs = socket.socketpair()
            with theirs:
                control.send(
                    self._control, "restore", [theirs.fileno()], accepted=order["accepted"]
                )
            self._replace_channel(ours.detach())
            self._tunnel.release(packet)
        else:
            self._expedite(packet)


def _table_libraries(packages: list[str]) -> list[str]:
    """Those that a worker will find."""
    before = sys.path[:]
    sys.path += packages
    try:
        return [*installed()]
    finally:
        sys.path[:] = before


def _supervise(
    spec: control.Spec,
    preload: list[str],
    host: socket.socket,
    pace: int,
    channel: int,
    stdout: int,
    stderr: int,
    counts: list[int],
) -> NoReturn:
    nothing = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):  # the tunnel is the relay's alone
        os.dup2(nothing, fd)
    try:
        cell = ContainerCell(spec)
        warm_up(preload)
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        close_all_but(host.fileno(), pace, channel, *counts)
        cores = sorted(os.sched_getaffinity(0))  # the host cannot know which the container has
        spec["cpus"] = sorted({cores[number % len(cores)] for number in spec["cpus"]})
        python = ".".join(map(str, sys.version_info[:3]))
        caps, tables = cgroup_caps(), _table_libraries(spec.get("packages", []))
        control.send(host, "hello", python=python, guards=cell.guards, caps=caps, tables=tables)
        never_readable = os.eventfd(0)  # the host's exit shows as the relay's
        Supervisor(cell, spec, host, pace, never_readable).serve(channel)
    except Exception as error:
        kind = "bad_preload" if isinstance(error, ImportError) else "failed"
        kind = "refused" if isinstance(error, Refusal) else kind
        control.send(host, kind, cause=str(error)[:1000])
        while control.receive(host)["kind"] != "gone":  # until the relay has passed that on
            pass
        os._exit(1)
