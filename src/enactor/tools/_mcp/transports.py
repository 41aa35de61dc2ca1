"""How messages reach a server: over a child process's stdio, or over HTTP.

The SDK's own stdio transport tells neither the exit status nor the end of stderr, and leaves the
children of a server that has exited.
"""

import asyncio
import contextlib
import json
import math
import os
import re
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any, cast

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream
from mcp import types
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from enactor._bounded_body import bound
from enactor._errors import UsageError
from enactor.tools._mcp.config import Endpoint, Program
from enactor.tools._mcp.oauth import NO_PLAIN_PROXY, OAuth, TokenSender, is_challenge
from enactor.tools._mcp.oauth_settings import is_plain_loopback
from enactor.tools._mcp.reopening import ReopeningClient, until_dropped
from enactor.tools._secrets import Secrets
from enactor.tools._sources import Confine

MAX_MESSAGE_BYTES = 256 * 2**20

_DECODER = json.JSONDecoder()
_OBJECT_START = re.compile(r'\{\s*"')
_REPLY_START = re.compile(
    r'\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d{1,18})\s*,'
    r'\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"(?:result|error)"'
)
# The TypeScript SDK puts the id last.
_REPLY_END = re.compile(r'"jsonrpc"\s*:\s*"2.0"\s*,\s*"id"\s*:\s*(\d{1,18})\s*\}\s*$')
_MAX_FALSE_STARTS = 20  # each may cost a pass over the line


class LineTooLong(Exception):
    pass


class LineReader:
    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[SessionMessage]:
        first, *rest = data.split(b"\n")
        self._partial += first
        if len(self._partial) > self._limit:
            self._partial.clear()
            raise LineTooLong(f"it sent a line of more than {self._limit:,} bytes.")
        if not rest:
            return []
        lines = [bytes(self._partial), *rest[:-1]]
        self._partial = bytearray(rest[-1])
        return [SessionMessage(message) for line in lines for message in _messages(line)]


def as_line(message: SessionMessage) -> bytes:
    fields = message.message.model_dump(by_alias=True, exclude_unset=True)
    return f"{json.dumps(fields, separators=(',', ':'))}\n".encode()


def _messages(line: bytes) -> Iterator[types.JSONRPCMessage]:
    """Noise that lacks its own newline shares a line with a message, on either side of it."""
    if b'"jsonrpc"' not in line:
        return
    text, position, false_starts = line.decode(errors="replace"), 0, 0
    while false_starts < _MAX_FALSE_STARTS and (start := _OBJECT_START.search(text, position)):
        try:
            fields, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            if start.start() == 0 and (request := _replied_to(text)) is not None:  # not in a log
                yield _malformed(request)
            # Not back inside the broken object, whose data may look like a message.
            position = max(start.end(), getattr(error, "pos", len(text)))
            false_starts += 1
        else:
            if "jsonrpc" in fields and (message := _message(fields)):
                yield message


def _replied_to(text: str) -> int | None:
    """The id of a reply that cannot be parsed."""
    ending = text[-100:] if text.startswith('{"result"') else ""
    found = _REPLY_START.match(text) or _REPLY_END.search(ending)
    return int(found[1]) if found else None


def _message(fields: dict[str, Any]) -> types.JSONRPCMessage | None:
    try:
        return types.jsonrpc_message_adapter.validate_python(fields, by_name=False)
    except ValueError:
        match fields:
            case {"id": int(request) | str(request)} if "method" not in fields:
                return _malformed(request)
        return None


def _malformed(request: int | str) -> types.JSONRPCError:
    error = types.ErrorData(code=types.PARSE_ERROR, message="its reply is malformed")
    return types.JSONRPCError(jsonrpc="2.0", id=request, error=error)


_GRACE_SECONDS = 1.0
_DRAIN_SECONDS = 0.25
_STDERR_KEPT, _STDERR_SHOWN = 16_000, 1_000
# Its input ends only if the host dies without killing it first.
_WATCHDOG = 'read -r _; kill -s TERM -- "-$1" && sleep 1 && kill -s KILL -- "-$1"'


class Process(asyncio.SubprocessProtocol):
    def __init__(
        self,
        program: Program,
        confine: Confine | None,
        secrets: Secrets,
        on_lost: Callable[[], None],
    ) -> None:
        self.fate: str | None = None  # how it ended, unless we ended it
        self._program, self._confine, self._secrets = program, confine, secrets
        self._on_lost = on_lost
        self._reader, self._stderr = LineReader(), b""
        self._broken, self._exited, self._drained = (asyncio.Event() for _ in range(3))
        self._deliver, self._incoming = anyio.create_memory_object_stream[SessionMessage](math.inf)

    def last_words(self) -> str:
        # Hidden before it is cut, so that the cut leaves no half of a secret.
        text = self._secrets.hide(self._stderr.decode(errors="replace")).strip()[-_STDERR_SHOWN:]
        shown = "".join(c if c.isprintable() or c in "\n\t" else " " for c in text)
        return f" The end of its stderr:\n{shown}" if shown else ""

    @contextlib.asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(self._deliver)
            stack.enter_context(self._incoming)
            program, command = self._program, await asyncio.to_thread(self._command)
            if sys.platform == "win32":  # which has no process groups; the SDK uses a job object
                parameters = StdioServerParameters(
                    command=command[0], args=command[1:], env=program.env, cwd=program.cwd
                )
                yield await stack.enter_async_context(stdio_client(parameters))
                return
            with anyio.CancelScope(shield=True):
                child = await self._start(command, program)
                watchdog = stack.enter_context(contextlib.ExitStack())
                stack.push_async_callback(self._stop, child)
                _watch(child.get_pid(), watchdog)
            outgoing, to_send = anyio.create_memory_object_stream[SessionMessage](math.inf)
            stack.enter_context(outgoing)
            stack.enter_context(to_send)
            stack.callback(asyncio.create_task(_send_all(to_send, child)).cancel)
            stack.callback(asyncio.create_task(self._report_loss(child)).cancel)
            yield self._incoming, outgoing

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr = (self._stderr + data)[-_STDERR_KEPT:]
            return
        try:
            for message in self._reader.feed(data):
                self._deliver.send_nowait(message)
        except LineTooLong as error:
            self.fate = str(error)
            self._broken.set()
        except (anyio.ClosedResourceError, anyio.BrokenResourceError):  # nobody listens any more
            pass

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd != 2:
            self._broken.set()

    def process_exited(self) -> None:
        self._exited.set()
        self._broken.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()

    def _command(self) -> list[str]:
        program = self._program
        if program.sandbox is None:
            return program.command
        if self._confine is None:
            raise UsageError("it asks for a `sandbox`, which cannot be had, so it was not started.")
        return list(self._confine(program.command, program.sandbox))

    async def _start(self, command: list[str], program: Program) -> asyncio.SubprocessTransport:
        if not os.path.isdir(program.cwd):
            raise UsageError(f"its folder {program.cwd} does not exist. Check its `cwd`.")
        try:
            child, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *command,
                env=get_default_environment() | program.env,
                cwd=program.cwd,
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(
                f"its command {command[0]!r} cannot be run: {error.strerror}. "
                "Install it, or give its full path, with any arguments under `args`."
            ) from None
        return child

    async def _report_loss(self, child: asyncio.SubprocessTransport) -> None:
        await self._broken.wait()
        self._on_lost()
        # Its status and last output come a moment later; or never, if a child of its has the pipes.
        await _wait(self._drained, _DRAIN_SECONDS)
        self.fate = self.fate or _fate(child.get_returncode())
        self._deliver.close()

    async def _stop(self, child: asyncio.SubprocessTransport) -> None:
        with anyio.CancelScope(shield=True):
            _stdin(child).close()
            await _wait(self._exited, _GRACE_SECONDS)
            for number in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.get_pid(), number)
                await _wait(self._drained, _GRACE_SECONDS)
            child.close()


def _watch(group: int, cleanup: contextlib.ExitStack) -> None:
    """Have the group ended even if the host is killed."""
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "enactor-mcp-watchdog", str(group)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        start_new_session=True,
    )
    cleanup.enter_context(watchdog)
    cleanup.callback(watchdog.kill)


async def _send_all(
    messages: ObjectReceiveStream[SessionMessage], child: asyncio.SubprocessTransport
) -> None:
    stdin = _stdin(child)
    async for message in messages:
        if not stdin.is_closing():
            stdin.write(as_line(message))


def _stdin(child: asyncio.SubprocessTransport) -> asyncio.WriteTransport:
    return cast("asyncio.WriteTransport", child.get_pipe_transport(0))


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with anyio.move_on_after(seconds):
        await event.wait()


def _fate(status: int | None) -> str:
    if status is None:
        return "it closed its input or output."
    return (
        f"it was killed by signal {-status}." if status < 0 else f"it exited with status {status}."
    )


# Starting and calling have their own time limits, and a stream may rightly be silent for hours.
_NO_TIMEOUT = httpx2.Timeout(None)
# A cancelled call's stream may stay open. With a full pool, not even a cancellation could be sent.
_NO_CAP = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout)

_refusals: ContextVar[list[int]] = ContextVar("enactor_mcp_refusals")


def watch_refusals() -> list[int]:
    """Gathers the error statuses that this task's messages get, which the SDK does not pass on."""
    statuses: list[int] = []
    _refusals.set(statuses)
    return statuses


@contextlib.asynccontextmanager
async def http_transport(
    endpoint: Endpoint,
    oauth: OAuth | None,
    on_lost: Callable[[], None],
    on_reopened: Callable[[], None],
    on_end: Callable[[], None],
) -> AsyncIterator[Any]:
    async def note_refusal(response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST" and not is_challenge(response):
            _refusals.get([]).append(response.status_code)
            if endpoint.is_sse:  # the SDK stops writing, and tells no call
                on_lost()

    async def watch_only_stream(response: httpx2.Response) -> None:
        if endpoint.is_sse and response.is_success and response.request.method == "GET":
            until_dropped(response, on_end)

    def new_client(*args: object, **options: object) -> httpx2.AsyncClient:
        make = httpx2.AsyncClient if endpoint.is_sse else partial(ReopeningClient, on_reopened)
        return make(
            headers=endpoint.headers,
            auth=TokenSender(oauth, lambda: _refusals.get([]).append(401)) if oauth else None,
            mounts=NO_PLAIN_PROXY if oauth and is_plain_loopback(endpoint.url) else None,
            timeout=_NO_TIMEOUT,
            limits=_NO_CAP,
            event_hooks={"response": [_bound_message, note_refusal, watch_only_stream]},
        )

    if endpoint.is_sse:
        async with sse_client(
            endpoint.url, httpx_client_factory=new_client, max_sse_event_size=MAX_MESSAGE_BYTES
        ) as streams:
            yield streams
        return
    async with (
        new_client() as client,
        streamable_http_client(
            endpoint.url,
            http_client=client,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,  # one broken call is not the end of the others
        ) as streams,
    ):
        yield streams


async def _bound_message(response: httpx2.Response) -> None:
    """A stream of events may rightly never end, and the SDK bounds each event."""
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        bound(response, MAX_MESSAGE_BYTES)


def was_never_sent(error: BaseException) -> bool:
    # A failure to connect while resuming an answer's stream has the same cause, in other words.
    return isinstance(error.__cause__, _UNSENT) and str(error).startswith("HTTP request failed")


def explain_http(error: BaseException, statuses: list[int], oauth: OAuth | None) -> str | None:
    """None unless it is HTTP that failed."""
    if oauth:
        for each in (error, error.__cause__):
            if isinstance(each, OAuthError):
                return oauth.explain(each)
        is_status = isinstance(error, httpx2.HTTPStatusError) and error.response.status_code == 401
        if is_status or statuses[-1:] == [401]:
            return oauth.explain_401()
    if isinstance(error, httpx2.HTTPStatusError):
        return _refused(error.response.status_code)
    if isinstance(cause := error.__cause__, httpx2.RequestError):
        return f"{type(cause).__name__}: {cause}"
    return f"{_refused(statuses[-1])} {error}" if statuses else None


def _refused(status: int) -> str:
    remedy = {401: "headers", 403: "headers", 404: "url", 405: "url and type"}.get(status)
    return f"HTTP status {status}{f' (check its {remedy})' if remedy else ''}."
