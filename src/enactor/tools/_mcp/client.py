"""The connected servers, on a loop that no caller can block. A lost one is connected again."""

import asyncio
import atexit
import contextlib
import json
import logging
import operator
import os
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from mcp import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, CallToolResult

from enactor._errors import ToolError, UsageError
from enactor._threads import result_of
from enactor.tools._contract import Arguments, InvalidArguments, Path
from enactor.tools._mcp.config import ServerConfig, ServerList
from enactor.tools._mcp.connection import Connection
from enactor.tools._mcp.definitions import tools_of
from enactor.tools._mcp.instructions import for_model
from enactor.tools._mcp.oauth import OAuth
from enactor.tools._mcp.reopening import Backoff
from enactor.tools._mcp.transports import was_never_sent, watch_refusals
from enactor.tools._sources import Confine, OutcomeUnknown
from enactor.tools._tool import Tool


def unsendable(arguments: Arguments) -> str | None:
    """What is wrong, and where."""
    problem = next(_problems(arguments, ()), None)
    return problem and str(InvalidArguments.at([problem]))


def _problems(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except ValueError:
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from _problems(key, (*path, key))
                yield from _problems(item, (*path, key))
        elif isinstance(value, str):
            yield path, "it holds a lone surrogate, which UTF-8 cannot"
        else:
            yield path, "it has too many digits for JSON"


_RELIST_SHARE = 0.05  # of a call's time limit
_SDK_COMPLAINTS = ("SSE stream", "Unexpected content type", "server answered a request with 202")
# Only these say that a call was turned away before it ran.
_REFUSING_CODES = (INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS)
_REFUSING_STATUSES = {401, 402, 403, 404, 405, 406, 407, 410, 411, 413, 414, 415, 429, 431}
# Servers also use those codes for a result that breaks the tool's own schema.
_ABOUT_THE_RESULT = re.compile(r"output (validation|schema)|structured ?content|call result", re.I)


class Server:
    """`call` is awaited in any loop; all else runs in the one that is given."""

    def __init__(
        self, config: ServerConfig, confine: Confine | None, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.tools: Sequence[Tool] = ()
        self.warnings: list[str] = []
        self.name = config.name
        self._config, self._confine, self._loop = config, confine, loop
        self._oauth = OAuth.of(config)
        self._definitions: list[Any] = []
        # Calls go to the last; the others are winding down.
        self._connections: list[Connection] = []
        self._closed = False
        self._process = os.getpid()
        self._probes = True  # for the stateless protocol, before falling back on the handshake

    @property
    def instructions(self) -> str:
        """Only of a server that has tools to offer."""
        said = self._connections[-1].instructions if self.tools else ""
        return str(self._config.secrets.without_credentials(said)).strip()

    def check_process(self) -> None:
        """A fork has the parent's pipes and sockets, but not the thread that serves them."""
        if os.getpid() != self._process:
            remedy = "Create what holds its tools after the fork, so that it connects by itself."
            raise UsageError(self._says(f"was connected by another process. {remedy}"))

    async def connect(self) -> Connection:
        """A connection that is ready. Callers that come together share one attempt."""
        if self._closed:
            raise ToolError(self._says("has been closed."))
        self._connections = [
            connection for connection in self._connections if not connection.task.done()
        ]
        if not self._connections or not self._connections[-1].is_usable:
            self._connections.append(
                Connection(
                    self._config,
                    self._confine,
                    self._adopt,
                    self._warn,
                    probes=self._probes,
                    oauth=self._oauth,
                )
            )
        connection = self._connections[-1]
        if failure := await connection.opened():
            if connection.died_on_probe:  # some servers exit unless `initialize` comes first
                return await self._connect_without_probe()
            raise ToolError(self._says(f"could not be connected: {failure}"))
        return connection

    async def stay_connected(self) -> None:
        """The oldest transport has one stream for everything, so its changes end when it drops."""
        backoff = Backoff()
        while self.tools and self._connections[-1].is_on_one_stream:
            await asyncio.wait([self._connections[-1].task])
            await backoff.wait()
            with contextlib.suppress(ToolError):  # the next call says why
                await self.connect()

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(connection.close() for connection in self._connections))

    async def call(self, name: str, arguments: Arguments) -> CallToolResult:
        """If the caller is cancelled, the server is told so."""
        self.check_process()
        if self._closed:
            raise ToolError(self._says("has been closed."))
        if problem := unsendable(arguments):
            raise ToolError(self._says(f"was not called. The argument {problem}."))
        work = asyncio.run_coroutine_threadsafe(self._call(name, arguments), self._loop)
        return await asyncio.wrap_future(work)

    async def _connect_without_probe(self) -> Connection:
        self._probes = False
        try:
            return await self.connect()
        except ToolError:
            self._probes = True  # so that was not the cause
            raise

    async def _call(
        self, name: str, arguments: Arguments, may_resend: bool = True
    ) -> CallToolResult:
        connection = await self.connect()
        statuses = watch_refusals()
        try:
            result = await connection.call(name, arguments)
        except Exception as error:
            if statuses or (isinstance(error, ConnectionClosedError) and not connection.is_local):
                connection.retire()
            if isinstance(error, SessionNotFoundError) and may_resend:
                # The server has forgotten the session, so it turned the call away unread.
                return await self._call(name, arguments, may_resend=False)
            raise self._failure(connection, error, statuses) from None
        # So that the next action has the tools that this call brought.
        await connection.listed(self._config.call_seconds * _RELIST_SHARE)
        return result

    def _failure(self, connection: Connection, error: Exception, statuses: list[int]) -> ToolError:
        cause = connection.explain(error, statuses)
        if was_never_sent(error):
            return ToolError(self._says(f"could not be reached: {cause}"))
        if statuses and {401, 403}.issuperset(statuses):  # however the transport reported it
            return ToolError(self._says(f"refused the call: {cause}"))
        if not _is_an_answer(error) or max(statuses, default=0) >= 500:
            return OutcomeUnknown(self._says(f"gave no usable answer: {cause}"))
        if _is_a_refusal(error, statuses):
            return ToolError(self._says(f"refused the call: {cause}"))
        return OutcomeUnknown(self._says(f"answered with an error: {cause}"))

    async def _adopt(self, definitions: list[Any]) -> None:
        if definitions != self._definitions:
            tools, faults = await asyncio.to_thread(tools_of, definitions, self._config, self.call)
            for fault in faults:
                self._warn(f"has a tool that is left out. {fault}")
            self._definitions, self.tools = definitions, tools

    def _warn(self, text: str) -> None:
        if (warning := self._says(text)) not in self.warnings:
            self.warnings.append(warning)

    def _says(self, text: str) -> str:
        return f"The MCP server {self._config.name!r} {self._config.secrets.hide(text)}"


def _is_an_answer(error: Exception) -> bool:
    """The SDK also reports a broken stream as an `MCPError`, with a code that servers use too."""
    if not isinstance(error, MCPError) or isinstance(error, ConnectionClosedError):
        return False
    return error.code != PARSE_ERROR and not error.message.startswith(_SDK_COMPLAINTS)


def _is_a_refusal(error: Exception, statuses: list[int]) -> bool:
    if statuses and _REFUSING_STATUSES.issuperset(statuses):
        return True
    is_refusing = isinstance(error, MCPError) and error.code in _REFUSING_CODES
    return is_refusing and not _ABOUT_THE_RESULT.search(str(error))


_CLOSING_SECONDS = 15

# Its failures reach the user as our errors. With no handler, Python would print its tracebacks.
for _name in ("mcp.client", "client"):  # the second is its session's
    logging.getLogger(_name).addHandler(logging.NullHandler())


class ConnectedServers:
    def __init__(self, server_list: ServerList, confine: Confine | None) -> None:
        self._loop = asyncio.new_event_loop()
        self._servers = [Server(config, confine, self._loop) for config in server_list.servers]
        self._failures = list(server_list.faults)
        self._merged: tuple[list[Sequence[Tool]], Sequence[Tool]] = ([], ())
        self.instructions = ""
        self._closing = asyncio.Event()
        self._owner = os.getpid()
        opened: Future[bool] = Future()
        self._thread = threading.Thread(
            target=partial(self._run, opened), name="enactor-mcp", daemon=True
        )
        self._thread.start()
        atexit.register(self.close)
        try:
            if not result_of(opened) and self._failures:
                raise UsageError("\n".join(self._failures))
        except BaseException:
            self.close()
            raise

    @property
    def tools(self) -> Sequence[Tool]:
        for server in self._servers:
            server.check_process()
        lists = [server.tools for server in self._servers]
        seen, merged = self._merged
        if not seen or any(map(operator.is_not, lists, seen)):
            merged = tuple(tool for tools in lists for tool in tools)
            self._merged = lists, merged
        return merged

    @property
    def warnings(self) -> Sequence[str]:
        return [*self._failures, *(line for server in self._servers for line in server.warnings)]

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        atexit.unregister(self.close)
        try:
            self._loop.call_soon_threadsafe(self._closing.set)
        except RuntimeError:  # the loop has closed
            return
        self._thread.join(_CLOSING_SECONDS)

    def _run(self, opened: Future[bool]) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(opened))

    async def _serve(self, opened: Future[bool]) -> None:
        opening = asyncio.create_task(self._open(opened))
        await self._closing.wait()
        opening.cancel()
        await asyncio.gather(*(server.close() for server in self._servers))

    async def _open(self, opened: Future[bool]) -> None:
        """Tells `opened` whether any server connected."""
        attempts = (server.connect() for server in self._servers)
        outcomes = await asyncio.gather(*attempts, return_exceptions=True)
        errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
        self._failures += [str(e) if isinstance(e, ToolError) else repr(e) for e in errors]
        # Once, since a prompt that changes loses its cache and the model's reasoning.
        self.instructions = for_model({each.name: each.instructions for each in self._servers})
        opened.set_result(len(errors) < len(outcomes))
        await asyncio.gather(*(server.stay_connected() for server in self._servers))
