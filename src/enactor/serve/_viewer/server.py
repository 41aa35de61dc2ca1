"""Listening on loopback."""

import os
import secrets
import socket

from enactor._errors import UsageError, missing_extra

try:
    from enactor.serve._http.listening import WebServer
    from enactor.serve._viewer.app import ViewerGuard, create_app
except ModuleNotFoundError as missing:
    if (missing.name or "").partition(".")[0] not in ("starlette", "uvicorn"):
        raise
    raise missing_extra("The viewer", "web") from None

_LOOPBACK = "127.0.0.1"


class Viewer:
    """It listens once made, so its URL works from the moment that it is printed."""

    def __init__(self, location: str | None, port: int) -> None:
        try:
            self._socket = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise UsageError(
                f"Cannot listen on port {port}: {cause}. Choose another --port, or leave it out."
            ) from None
        self._port: int = self._socket.getsockname()[1]
        self._token = secrets.token_urlsafe(32)
        self._server = WebServer(
            ViewerGuard(create_app(location), self._token, self._port),
            log_level="error",
            server_header=False,
            timeout_graceful_shutdown=2,
        )

    def url(self, run_id: str | None = None) -> str:
        """A fragment is in no request and no referrer."""
        run = f"&run={run_id}" if run_id else ""
        return f"http://{_LOOPBACK}:{self._port}/#token={self._token}{run}"

    def serve(self) -> None:
        self._server.run([self._socket])

    def close(self) -> None:
        self._socket.close()
