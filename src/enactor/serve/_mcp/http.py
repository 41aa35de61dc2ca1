"""Serving many clients by streamable HTTP, on loopback and behind a key."""

import asyncio
import secrets
import socket
from functools import partial

from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send

from enactor._errors import UsageError
from enactor.serve._mcp.clients import IDLE_SECONDS, ClientKey
from enactor.serve._mcp.server import ToolServer
from enactor.serve._web import (
    SignalFreeServer,
    bearer_key,
    digest_of_header,
    digest_of_key,
    web_config,
)

_LOOPBACK, _PATH = "127.0.0.1", "/mcp"
_NAMES = (_LOOPBACK, "localhost")
_MAX_BODY_BYTES = 4 * 2**20
_MAX_MCP_SESSIONS = 1000  # one costs little until it runs code
_GRACE_SECONDS = 2


class HttpTransport:
    def __init__(self, port: int, key: str) -> None:
        try:
            self._socket = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise UsageError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another --port."
            ) from None
        self._port = self._socket.getsockname()[1]
        self.url = f"http://{_LOOPBACK}:{self._port}{_PATH}"
        self._key = digest_of_key(key)
        self._stop = asyncio.Event()

    def stop(self) -> None:
        self._stop.set()

    async def serve(self, server: ToolServer) -> None:
        """Until `stop` is called."""
        sessions = StreamableHTTPSessionManager(
            server.protocol,
            security_settings=TransportSecuritySettings(
                allowed_hosts=[f"{name}{port}" for name in _NAMES for port in ("", ":*")],
                allowed_origins=[f"http://{name}:{self._port}" for name in _NAMES],
            ),
            session_idle_timeout=IDLE_SECONDS,
            max_request_body_size=_MAX_BODY_BYTES,
            max_sessions=_MAX_MCP_SESSIONS,
        )
        app = partial(self._handle, server, sessions)
        web = SignalFreeServer(
            web_config(app, interface="asgi3", timeout_graceful_shutdown=_GRACE_SECONDS)
        )
        async with sessions.run():
            serving = asyncio.create_task(web.serve([self._socket]))
            serving.add_done_callback(lambda _: self.stop())
            await self._stop.wait()
            web.should_exit = True
            await server.clients.close()  # so that open requests end with an answer
        await serving

    async def _handle(
        self,
        server: ToolServer,
        sessions: StreamableHTTPSessionManager,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        headers = Headers(scope=scope)

        async def send_and_forget_session(message: Message) -> None:
            if message.get("status") == 200:
                server.clients.drop(ClientKey("session", headers.get(MCP_SESSION_ID_HEADER, "")))
            await send(message)

        if refusal := self._refusal(scope, headers):
            await refusal(scope, receive, send)
        else:
            reply = send_and_forget_session if scope["method"] == "DELETE" else send
            await sessions.handle_request(scope, receive, reply)

    def _refusal(self, scope: Scope, headers: Headers) -> PlainTextResponse | None:
        key = bearer_key(headers)
        if not (key and secrets.compare_digest(digest_of_header(key), self._key)):
            remedy = "Send the server's ENACTOR_API_KEY as `Authorization: Bearer KEY`."
            return PlainTextResponse(remedy, 401, {"WWW-Authenticate": "Bearer"})
        if scope["path"].rstrip("/") != _PATH:
            return PlainTextResponse(f"The MCP endpoint is {_PATH}.", 404)
        if self._stop.is_set():
            return PlainTextResponse("The server is shutting down.", 503)
        return None
