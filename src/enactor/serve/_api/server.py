"""Listening, and draining at a signal."""

import contextlib
import ipaddress
import os
import signal
import socket
from collections.abc import Iterable, Iterator

from enactor._errors import UsageError
from enactor.serve._api.settings import Settings

try:
    import uvicorn

    from enactor.serve._api.app import create_app
    from enactor.serve._api.keys import Keys
except ModuleNotFoundError as missing:
    _EXTRA = ("fastapi", "prometheus_client", "starlette", "uvicorn")
    if (missing.name or "").partition(".")[0] not in _EXTRA:
        raise
    raise UsageError('The server needs an extra: pip install ".[web]"') from None

_BACKLOG = 2048
_KEEP_ALIVE_SECONDS = 75  # longer than clients keep theirs, so that none reuses one as it closes


class Listener:
    """It listens once made, so its URL works from the moment that it is printed."""

    def __init__(self, host: str, port: int) -> None:
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        except (OSError, UnicodeError):
            raise UsageError(f"{host!r} is not a known address. Choose another --host.") from None
        try:
            self._socket = socket.create_server(address, family=family, backlog=_BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise UsageError(
                f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
            ) from None
        # Connections inherit it. Without it, each reply's body waits 40 ms behind its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound, port = self._socket.getsockname()[:2]
        self.is_loopback = ipaddress.ip_address(bound).is_loopback
        self.url = f"http://[{bound}]:{port}" if ":" in bound else f"http://{bound}:{port}"

    def close(self) -> None:
        self._socket.close()

    def server(self, settings: Settings, keys: Iterable[str]) -> "Server":
        config = uvicorn.Config(
            create_app(settings, Keys(keys)),
            log_config=None,
            log_level="error",
            access_log=False,
            lifespan="on",
            ws="none",
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=settings.server.drain_seconds,
        )
        return Server(config, self._socket)


class Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, listening: socket.socket) -> None:
        super().__init__(config)
        self._listening = listening

    def run_until_signalled(self) -> None:
        self.run([self._listening])

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own would raise the signal again, before the command has cleaned up."""
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, self.handle_exit)
        yield
