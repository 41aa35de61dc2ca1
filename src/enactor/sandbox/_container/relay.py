"""One running container: the engine's client process, and the host's end of the tunnel.

To the rest of the host it looks like a local supervisor. The real one shares a user id with the
code, so what it may say, and when, is checked here.
"""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from functools import partial
from typing import Any

from enactor._errors import SandboxError
from enactor.guest.wire import control
from enactor.guest.wire.tables import TYPES
from enactor.guest.wire.tunnel import Packet, Stream, TunnelRelay
from enactor.guest.wire.values import Malformed, decode_untrusted, encode
from enactor.sandbox._container.engine import Engine, stderr_tail
from enactor.sandbox._supervised.pipes import Pipes

_GUARDS = ("landlock", "seccomp")
_EXCESSES = (None, "seconds", "memory_mb", "processes", "disk_mb", "workspace")
_ANSWERS = {"activity": "activity", "restore": "restored"}  # by the order that asks for each

_GRACE = 5.0  # seconds for a container to end by itself once its input has


class ReportFilter:
    """Lets through one answer to each order, so no wait of the host's can be kept going."""

    def __init__(self) -> None:
        self._expected = {"hello", "ready", "stopped", "failed", "refused", "bad_preload"}

    def expect_answer_to(self, order: str) -> None:
        self._expected.add(_ANSWERS[order])

    def admit(self, data: bytes) -> dict[str, Any] | None:
        """The message with only its known fields, or None for one that adds nothing."""
        report = _parse(decode_untrusted(data))
        kind = report["kind"]
        if kind not in self._expected:
            if kind == "stopped":
                return None
            raise Malformed(f"a report out of turn ({kind})")
        self._expected.remove(kind)
        if kind == "restored":
            self._expected.add("stopped")
        return report


def _parse(message: Any) -> dict[str, Any]:
    match message:
        case {"kind": "hello", "python": str(python), "guards": list(guards), "caps": dict(caps)}:
            tables = message["tables"] if type(message.get("tables")) is list else []
            return {
                "kind": "hello",
                "python": python[:20],
                "tables": [name for name in TYPES if name in tables],
                "guards": [guard for guard in _GUARDS if guard in guards],
                "caps": {name: cap for name, cap in caps.items() if type(cap) in (int, float)},
            }
        case {"kind": "ready"}:
            return {"kind": "ready"}
        case {"kind": "failed" | "refused" | "bad_preload" as kind, "cause": str(cause)}:
            return {"kind": kind, "cause": cause[:1000]}
        case {"kind": "activity", "busy": bool(busy), "frozen": bool(frozen)}:
            return {"kind": "activity", "busy": busy, "frozen": frozen}
        case {"kind": "stopped", "exceeded": str() | None as exceeded} if exceeded in _EXCESSES:
            return {"kind": "stopped", "exceeded": exceeded}
        case {"kind": "restored", "after": int(after), "exit_status": int() | None as status} if (
            0 <= after < 2**32 and -64 <= (status or 0) <= 255
        ):
            return {"kind": "restored", "after": after, "exit_status": status}
    raise Malformed("a report of the wrong shape")


class OuterRelay(TunnelRelay):
    def __init__(
        self,
        *,
        inlet: int,
        outlet: int,
        payload: bytes,
        orders: socket.socket,
        pace: int,
        channel: int,
        stdout: int,
        stderr: int,
        proxy: socket.socket | None,
    ) -> None:
        super().__init__(
            inlet=inlet,
            outlet=outlet,
            control=orders,
            channel=channel,
            sources={Stream.PACE: pace},
            sinks={Stream.STDOUT: stdout, Stream.STDERR: stderr},
        )
        self._tunnel.outbox += payload
        self._reports = ReportFilter()
        self._connections.arrive = partial(_hand_over, proxy) if proxy else None

    def _forward_message(self) -> None:
        order = control.receive(self._control, max_fds=1)
        kind = order["kind"]
        if kind in ("close", "gone"):
            raise EOFError
        fds = order.pop("fds")
        if kind == "restore":
            self._replace_channel(fds[0])
        self._reports.expect_answer_to(kind)
        self._tunnel.send(Packet(Stream.CONTROL, encode(order)))

    def _accept(self, packet: Packet) -> None:
        if packet.stream is not Stream.CONTROL:
            self._queue(packet)
            return
        report = self._reports.admit(packet.data)
        if report is None:
            self._tunnel.release(packet)
            return
        screened = packet._replace(data=control.framed(encode(report)))
        if report["kind"] == "stopped":
            self._queue(screened)  # behind the worker's last output
            return
        # The host reads nothing else while it waits for an answer. After a kill, output that is
        # stuck is the end of a flood, and must not turn up in the next action.
        self._deliver(or_drop=report["kind"] == "restored")
        if report["kind"] == "restored":
            self._connections.drop_all()
        self._expedite(screened)


def _hand_over(proxy: socket.socket, connection: socket.socket) -> None:
    """The proxy has no address that another program could use. If too many wait, it is dropped."""
    with connection, contextlib.suppress(OSError):
        control.send(proxy, "connection", [connection.fileno()])


_inputs: set[int] = set()  # of every running container


class ContainerProcess:
    """Stands at the far ends of `pipes`, and closes the control socket once the container is gone.

    So closing `pipes` removes the container, and a container that ends shows as a lost supervisor.
    """

    def __init__(
        self,
        engine: Engine,
        name: str,
        command: list[str],
        payload: bytes,
        pipes: Pipes,
        *,
        proxy: socket.socket | None = None,
    ) -> None:
        self._engine, self._name = engine, name
        self._proxy = proxy  # ours to close
        self.stderr_tail = "it did not answer"  # final once `pipes` is closed
        self._client = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is the host's to handle
        )
        assert self._client.stdin
        assert self._client.stdout
        assert self._client.stderr
        self._input, self._output = self._client.stdin, self._client.stdout
        self._errors = self._client.stderr
        _inputs.add(self._input.fileno())
        ends, pipes.theirs = pipes.theirs, []
        threading.Thread(target=self._run, args=(payload, *ends), name=name, daemon=True).start()

    def _run(
        self, payload: bytes, control: int, pace: int, channel: int, stdout: int, stderr: int
    ) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # the host may not ignore it
        with contextlib.ExitStack() as cleanup:
            orders = cleanup.enter_context(socket.socket(fileno=control))
            if self._proxy:
                cleanup.enter_context(self._proxy).setblocking(False)
            for fd in (pace, stdout, stderr):
                cleanup.callback(os.close, fd)
            try:
                OuterRelay(
                    inlet=self._output.fileno(),
                    outlet=self._input.fileno(),
                    payload=payload,
                    orders=orders,
                    pace=pace,
                    channel=channel,
                    stdout=stdout,
                    stderr=stderr,
                    proxy=self._proxy,
                ).run()
            except (Malformed, OSError) as error:
                self._end(grace=0)
                self.stderr_tail = f"it broke the protocol with {error}"
            else:
                self._end(_GRACE)

    def _end(self, grace: float) -> None:
        _inputs.discard(self._input.fileno())
        self._input.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._client.wait(grace)
        if self._client.returncode != 0:
            # The client first, or it might yet create the container that was just removed.
            self._client.kill()
            self._client.wait()
            with contextlib.suppress(SandboxError):
                self._engine.remove(self._name)
        with self._output, self._errors:
            os.set_blocking(self._errors.fileno(), False)
            said = self._errors.read(1 << 16) or b""
        self.stderr_tail = stderr_tail(said.decode(errors="replace"))


def _let_go_of_inputs() -> None:
    """A forked host that kept them open would keep the containers alive after its parent."""
    while _inputs:
        nothing = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nothing, _inputs.pop(), inheritable=False)  # a file object still has the number
        os.close(nothing)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_of_inputs)
