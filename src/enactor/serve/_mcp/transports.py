"""Serving one client on stdin and stdout, or many by streamable HTTP on loopback behind a key."""

import asyncio
import concurrent.futures
import contextlib
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar, cast

from mcp.server.stdio import stdio_server
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send

from enactor import _threads
from enactor._errors import UsageError
from enactor.serve._http.guard import bearer_key, digest_of_header, digest_of_key
from enactor.serve._http.listening import SignalFreeServer
from enactor.serve._http.uploads import Uploads
from enactor.serve._mcp.clients import IDLE_SECONDS, ClientKey
from enactor.serve._mcp.server import ToolServer

T = TypeVar("T")


class StdioTransport:
    """Private copies of stdin and stdout. Make it before stdout is reserved or any tool loaded."""

    def __init__(self) -> None:
        # Never closed, because a thread may be blocked on either as the process ends.
        self._incoming = os.fdopen(os.dup(0), "rb", closefd=False)
        self._outgoing = os.dup(1)
        self._stop = asyncio.Event()
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)  # a tool that reads stdin must not eat a request

    def stop(self) -> None:
        self._stop.set()

    async def serve(self, server: ToolServer) -> None:
        """Until the client closes stdin, or `stop` is called."""
        protocol, lines = server.protocol, cast(Any, self._lines())
        async with stdio_server(lines, cast(Any, self)) as (incoming, outgoing):
            await protocol.run(incoming, outgoing, protocol.create_initialization_options())

    async def write(self, text: str) -> None:
        await _unless(self._stop, lambda: self._write_all(text.encode()))

    async def flush(self) -> None:
        """Nothing is buffered."""

    async def _lines(self) -> AsyncIterator[str]:
        while line := await _unless(self._stop, self._incoming.readline):
            yield line.decode(errors="replace")

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._outgoing, rest) :]


async def _unless(stop: asyncio.Event, transfer: Callable[[], T]) -> T | None:
    """Await a read or a write that may block for ever. None if it fails, or `stop` comes first."""
    outcome: concurrent.futures.Future[T | None] = concurrent.futures.Future()

    def work() -> None:
        result = None
        with contextlib.suppress(OSError):
            result = transfer()
        outcome.set_result(result)

    if stop.is_set():
        return None
    outcome.set_running_or_notify_cancel()
    _threads.spawn(work)
    done = asyncio.wrap_future(outcome)
    stopped: asyncio.Future[Any] = asyncio.ensure_future(stop.wait())
    try:
        await asyncio.wait([done, stopped], return_when=asyncio.FIRST_COMPLETED)
        return done.result() if done.done() else None
    finally:
        done.cancel()
        stopped.cancel()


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
        self._uploads = Uploads(_MAX_BODY_BYTES)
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
        web = SignalFreeServer(app, interface="asgi3", timeout_graceful_shutdown=_GRACE_SECONDS)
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
            return
        reply = send_and_forget_session if scope["method"] == "DELETE" else send
        await self._uploads.pass_on(
            sessions.handle_request,
            scope,
            receive,
            reply,
            lambda error: PlainTextResponse(error.message, error.status, error.headers),
        )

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
