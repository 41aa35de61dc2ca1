"""Listening, and draining at a signal."""

import asyncio
import contextlib
import ipaddress
import os
import signal
import socket
from collections.abc import Iterable
from types import FrameType

from enactor._errors import UsageError, missing_extra
from enactor.serve._http.limits import ServerLimits
from enactor.session import Toolbox

try:
    from enactor.serve._http.connections import Connections
    from enactor.serve._http.guard import Keys
    from enactor.serve._http.listening import BACKLOG, SignalFreeServer
    from enactor.serve._rest.app import Service, create_app
except ModuleNotFoundError as missing:
    if (missing.name or "").partition(".")[0] == "enactor":
        raise
    raise missing_extra("The server", "web", missing.name) from None

_LAST_WORDS_SECONDS = 6  # for requests that were cut short to say so
_KEEP_ALIVE_SECONDS = 75  # longer than clients keep theirs, so that none reuses one as it closes


class ListeningSocket:
    """It listens once made, so its URL works from the moment that it is printed."""

    def __init__(self, host: str, port: int) -> None:
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        except (OSError, UnicodeError):
            raise UsageError(f"{host!r} is not a known address. Choose another --host.") from None
        try:
            self.socket = socket.create_server(address, family=family, backlog=BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise UsageError(
                f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
            ) from None
        # Connections inherit it. Without it, each reply's body waits 40 ms behind its headers.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound, port = self.socket.getsockname()[:2]
        self.is_loopback = ipaddress.ip_address(bound).is_loopback
        self.url = f"http://[{bound}]:{port}" if ":" in bound else f"http://{bound}:{port}"

    def close(self) -> None:
        self.socket.close()


class RestServer(SignalFreeServer):
    """From the moment that it is made, SIGINT and SIGTERM drain it."""

    def __init__(self, toolbox: Toolbox, limits: ServerLimits, keys: Iterable[str]) -> None:
        known, connections = Keys(keys), Connections(limits.connections, limits.stall_seconds)
        self._service = Service(toolbox, limits, len(known))
        self._is_hurried = False
        self._listening: asyncio.Task[None] | None = None
        super().__init__(
            create_app(self._service, known, connections.most_requests),
            connections,
            log_level="error",
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, self.handle_exit)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal ends the waits. A call that is still in flight is left in doubt."""
        self._is_hurried, self.should_exit = self.should_exit, True

    async def main_loop(self) -> None:
        expiring = asyncio.create_task(self._service.keep_expiring())
        self._listening = asyncio.create_task(self._service.listen_to_peers())
        await super().main_loop()
        expiring.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        draining = asyncio.create_task(self._drain(sockets))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._service.limits.drain_seconds):
                while not (draining.done() or self._is_hurried):
                    await asyncio.wait([draining], timeout=0.1)
        draining.cancel()
        if self._listening:  # only now, since the others want its sessions while it drains
            self._listening.cancel()
        self._service.interrupt()
        if requests := list(self.server_state.tasks):
            for request in requests:
                request.cancel()
            await asyncio.wait(requests, timeout=_LAST_WORDS_SECONDS)
        closing = asyncio.create_task(self._service.close())
        await asyncio.wait([closing], timeout=_LAST_WORDS_SECONDS)
        while not (closing.done() or self._is_hurried):  # for calls in flight
            await asyncio.wait([closing], timeout=0.1)

    async def _drain(self, sockets: list[socket.socket] | None) -> None:
        await super().shutdown(sockets)
        await self._service.runs.finish()
