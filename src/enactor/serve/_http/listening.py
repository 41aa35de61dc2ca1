"""How every server runs uvicorn."""

import contextlib
import socket
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp

from enactor.serve._http.connections import Connection, Connections
from enactor.serve._http.limits import ServerLimits

BACKLOG = 2048


class WebServer(uvicorn.Server):
    """Plain HTTP, with no log of requests and no trust in forwarding headers."""

    def __init__(
        self, app: ASGIApp, connections: Connections | None = None, **options: Any
    ) -> None:
        usual = ServerLimits()
        connections = connections or Connections(usual.connections, usual.stall_seconds)
        config = uvicorn.Config(
            app,
            http=cast(Any, partial(Connection, connections)),
            backlog=connections.accepted_at_once,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            **options,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for each in sockets or ():  # asyncio has one number for its batch and the kernel's queue
            each.listen(BACKLOG)


class SignalFreeServer(WebServer):
    """It leaves signals to the command, which has sandboxes to close."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
