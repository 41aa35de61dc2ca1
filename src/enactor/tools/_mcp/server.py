"""One server over time: its tools, its calls, and a new link whenever the last one is lost."""

import asyncio
import os
import re
from collections.abc import Sequence
from typing import Any

from mcp import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, CallToolResult

from enactor._errors import ToolError, UsageError
from enactor.tools._contract import Arguments
from enactor.tools._mcp import http
from enactor.tools._mcp.config import ServerConfig
from enactor.tools._mcp.definitions import tools_of
from enactor.tools._mcp.link import Link
from enactor.tools._mcp.sendable import unsendable
from enactor.tools._sources import Confine, OutcomeUnknown
from enactor.tools._tool import Tool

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
        self._config, self._confine, self._loop = config, confine, loop
        self._definitions: list[Any] = []
        self._links: list[Link] = []  # calls go to the last; the others are winding down
        self._closed = False
        self._process = os.getpid()
        self._probes = True  # for the stateless protocol, before falling back on the handshake

    def check_process(self) -> None:
        """A fork has the parent's pipes and sockets, but not the thread that serves them."""
        if os.getpid() != self._process:
            remedy = "Create what holds its tools after the fork, so that it connects by itself."
            raise UsageError(self._says(f"was connected by another process. {remedy}"))

    async def connect(self) -> Link:
        """A link that is ready. Callers that come together share one attempt."""
        if self._closed:
            raise ToolError(self._says("has been closed."))
        self._links = [link for link in self._links if not link.task.done()]
        if not self._links or not self._links[-1].is_usable:
            self._links.append(
                Link(self._config, self._confine, self._adopt, self._warn, probes=self._probes)
            )
        link = self._links[-1]
        if failure := await link.opened():
            if link.died_on_probe:  # some servers exit unless `initialize` comes first
                return await self._connect_without_probe()
            raise ToolError(self._says(f"could not be connected: {failure}"))
        return link

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(link.close() for link in self._links))

    async def call(self, name: str, arguments: Arguments) -> CallToolResult:
        """If the caller is cancelled, the server is told so."""
        self.check_process()
        if self._closed:
            raise ToolError(self._says("has been closed."))
        if problem := unsendable(arguments):
            raise ToolError(self._says(f"was not called. The argument {problem}."))
        work = asyncio.run_coroutine_threadsafe(self._call(name, arguments), self._loop)
        return await asyncio.wrap_future(work)

    async def _connect_without_probe(self) -> Link:
        self._probes = False
        try:
            return await self.connect()
        except ToolError:
            self._probes = True  # so that was not the cause
            raise

    async def _call(
        self, name: str, arguments: Arguments, may_resend: bool = True
    ) -> CallToolResult:
        link = await self.connect()
        statuses = http.watch_refusals()
        try:
            result = await link.call(name, arguments)
        except Exception as error:
            if statuses or (isinstance(error, ConnectionClosedError) and not link.is_local):
                link.retire()
            if isinstance(error, SessionNotFoundError) and may_resend:
                # The server has forgotten the session, so it turned the call away unread.
                return await self._call(name, arguments, may_resend=False)
            raise self._failure(link, error, statuses) from None
        # So that the next action has the tools that this call brought.
        await link.listed(self._config.call_seconds * _RELIST_SHARE)
        return result

    def _failure(self, link: Link, error: Exception, statuses: list[int]) -> ToolError:
        cause = link.explain(error, statuses)
        if http.was_never_sent(error):
            return ToolError(self._says(f"could not be reached: {cause}"))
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
