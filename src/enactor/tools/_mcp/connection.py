"""One connection to a server, from its start to its end, and the tool list that it follows."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import anyio.abc
from mcp import Client, MCPError
from mcp.client import ClientSession, MCPMessage, SendNext
from mcp.client.oauth import OAuthError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.types import METHOD_NOT_FOUND, CallToolResult, ToolListChangedNotification
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from enactor import _telemetry
from enactor._errors import EnactorError, ToolError
from enactor.tools._contract import Arguments, clip, glimpse
from enactor.tools._mcp.config import Endpoint, Program, ServerConfig
from enactor.tools._mcp.oauth import OAuth
from enactor.tools._mcp.reopening import Backoff
from enactor.tools._mcp.transports import Process, explain_http, http_transport, watch_refusals
from enactor.tools._sources import Confine, on_progress

AS_SENT = "enactor/definitions"  # the key, in a page's `_meta`, of all its definitions


async def salvage(message: MCPMessage[ClientSession], call_next: SendNext) -> dict[str, Any]:
    result = await call_next(message)

    def is_valid(key: str, item: object) -> bool:
        version = message.context.protocol_version or ""
        try:
            validate_server_result(message.method, version, {**result, key: [item]})
        except ValueError:
            return False
        return True

    def readable(part: object) -> object:
        if isinstance(part, dict):  # we read neither, so a fault in them must not cost the part
            part = {key: part[key] for key in part.keys() - {"annotations", "_meta"}}
        return part if is_valid("content", part) else _note(part)

    if message.method in ("initialize", "server/discover"):
        return result | {"capabilities": _with_objects(result.get("capabilities"))}
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        valid = [tool for tool in tools if is_valid("tools", tool)]
        return {**result, "tools": valid, "_meta": {AS_SENT: tools}}
    if message.method == "tools/call" and result.keys() & {"content", "structuredContent"}:
        # Servers in Go and Java write null for what they have not set.
        result = {key: value for key, value in result.items() if value is not None}
        if result.get("_meta") == []:
            del result["_meta"]
        if result.get("structuredContent") == [] and _takes_only_objects(message):
            result["structuredContent"] = {}
        if isinstance(parts := result.get("content", []), list):
            return {**result, "content": [readable(part) for part in parts]}
    return result


def _with_objects(capabilities: object) -> object:
    """PHP writes an empty object as `[]`."""
    if isinstance(capabilities, dict):
        return {key: {} if value == [] else value for key, value in capabilities.items()}
    return {} if capabilities == [] else capabilities


def _takes_only_objects(message: MCPMessage[ClientSession]) -> bool:
    return (message.context.protocol_version or "") < "2026-07-28"


def _note(part: object) -> dict[str, str]:
    kind = part.get("type") if isinstance(part, dict) else None
    return {"type": "text", "text": f"[A part of type {glimpse(kind)} could not be read.]"}


MAX_TOOLS = 50_000
MAX_PAGES = 5_000


async def all_definitions(client: Client) -> list[Any]:
    """The definitions as the server sent them, none of them checked."""
    definitions: list[Any] = []
    cursor, seen = None, set[str]()
    while True:
        page = await client.list_tools(cursor=cursor)
        definitions += (page.meta or {})[AS_SENT]
        if len(definitions) > MAX_TOOLS or len(seen) >= MAX_PAGES:
            raise ToolError(
                f"its tool list goes on past {MAX_TOOLS:,} tools or {MAX_PAGES:,} pages."
            )
        if not (cursor := page.next_cursor):
            return definitions
        if cursor in seen:
            raise ToolError(f"its tool list never ends: it repeats the cursor {glimpse(cursor)}.")
        seen.add(cursor)


_GOODBYE_SECONDS = 2.0
_UNPARSED = ("Failed to parse SSE message", "Failed to parse JSON response")


class Connection:
    def __init__(
        self,
        config: ServerConfig,
        confine: Confine | None,
        adopt: Callable[[list[Any]], Awaitable[None]],
        warn: Callable[[str], None],
        *,
        probes: bool,
        oauth: OAuth | None,
    ) -> None:
        self._oauth = oauth
        self._probes, self._is_probing = probes, False
        self._config, self._adopt, self._warn = config, adopt, warn
        self._process: Process | None = None
        if isinstance(config.address, Program):
            self._process = Process(config.address, confine, config.secrets, self.retire)
        self.is_usable = True
        self.instructions = ""
        self._client: Client | None = None  # once it is ready
        self._failure: str | None = None
        self._calls: set[asyncio.Task[CallToolResult]] = set()
        self._scope = anyio.CancelScope()
        self._settled, self._ending = asyncio.Event(), asyncio.Event()
        self._stale, self._fresh = asyncio.Event(), asyncio.Event()
        self._fresh.set()
        # The SDK's scopes must be entered and left by one task.
        self.task = asyncio.create_task(self._live())

    @property
    def is_local(self) -> bool:
        return self._process is not None

    @property
    def died_on_probe(self) -> bool:
        return self._is_probing and bool(self._process and self._process.fate)

    async def opened(self) -> str | None:
        """Why it did not open, if it did not."""
        await self._settled.wait()
        return self._failure

    async def call(self, name: str, arguments: Arguments) -> CallToolResult:
        assert self._client
        note_progress = on_progress.get()

        async def hear(progress: float, total: float | None, message: str | None) -> None:
            note_progress()

        call = asyncio.create_task(self._client.call_tool(name, arguments, progress_callback=hear))
        self._calls.add(call)
        try:
            return await call
        finally:
            self._calls.discard(call)
            if not self.is_usable:
                self.retire()

    async def listed(self, seconds: float) -> None:
        """Wait, but not for long, until any change that was announced has been taken up."""
        with anyio.move_on_after(seconds if self.is_usable else 0):
            await self._fresh.wait()

    def retire(self) -> None:
        """Take no more calls, and end once those in flight have."""
        self.is_usable = False
        if not self._calls:
            self._ending.set()

    async def close(self) -> None:
        self.is_usable = False
        self._ending.set()
        if not self._client:
            self._scope.cancel()
        await self.task

    def explain(self, error: BaseException, statuses: list[int]) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self._process and self._process.fate:
            return f"{self._process.fate}{self._process.last_words()}"
        if isinstance(error, ValidationError):  # its text would quote the message
            return f"its message breaks the protocol ({error.errors()[0]['msg']})."
        if isinstance(error, MCPError) and error.message.startswith(_UNPARSED):  # as would this
            return "its reply is malformed: cut off, not JSON-RPC, or not valid Unicode."
        is_worded = isinstance(error, EnactorError | MCPError)
        text = str(error) if is_worded else f"{type(error).__name__}: {error}"
        text = explain_http(error, statuses, self._oauth) or text
        return f"{clip(self._config.secrets.hide(text), 2000).rstrip('.: ')}."

    async def _live(self) -> None:
        statuses, seconds = watch_refusals(), self._config.start_seconds
        self._scope.deadline = anyio.current_time() + seconds
        failure = None
        try:
            with self._scope:
                await self._converse(statuses)
        except Exception as error:
            failure = self.explain(error, statuses)
        finally:
            self.is_usable = False
            if not self._client:
                said = self._process.last_words() if self._process else ""
                late = (
                    f"it was not ready in {seconds:g} seconds. Raise its `timeout` if it is slow."
                )
                self._failure = failure or f"{late}{said}"
            self._settled.set()
            self._fresh.set()

    async def _converse(self, statuses: list[int]) -> None:
        address = self._config.address
        if isinstance(address, Program):
            assert self._process
            transport = self._process.transport()
        else:
            transport = http_transport(
                address, self._oauth, self._abandon, self._note_reopening, self.retire
            )
        client = Client(
            transport,
            message_handler=self._hear,
            mode="auto" if self._probes else "legacy",
            middleware=[_without_error_text, self._time_probe, salvage],
            cache=None,
            validate_tool_results=False,  # the call has had its effect, and its result is wanted
        )
        async with client, anyio.create_task_group() as followers:
            self._is_probing = False
            statuses.clear()  # an older server refuses the first probe
            if tools := client.server_capabilities.tools:
                if tools.list_changed:
                    await followers.start(self._listen, client)
                await self._list_tools(client)
            self.instructions = client.instructions or ""
            self._client, self._scope.deadline = client, float("inf")
            self._settled.set()
            followers.start_soon(self._follow, client)
            await self._ending.wait()
            self._scope.deadline = anyio.current_time() + _GOODBYE_SECONDS
            followers.cancel_scope.cancel()

    async def _time_probe(
        self, message: MCPMessage[ClientSession], call_next: SendNext
    ) -> dict[str, Any]:
        """The SDK's own wait for a server that ignores the probe may outlast the whole start."""
        if message.method != "server/discover":
            return await call_next(message)
        self._is_probing = True
        with anyio.move_on_after(self._config.start_seconds / 2):
            return await call_next(message)
        raise MCPError(METHOD_NOT_FOUND, "it does not answer server/discover")

    async def _hear(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._note_change()
        elif isinstance(message, Exception) and self.is_on_one_stream:
            self._abandon()  # what could not be read may have been any call's answer

    @property
    def is_on_one_stream(self) -> bool:
        return isinstance(self._config.address, Endpoint) and self._config.address.is_sse

    def _abandon(self) -> None:
        """Fail the calls in flight now, as their answers will not come."""
        if self._calls:
            self.is_usable = False
            self._ending.set()

    def _note_change(self) -> None:
        self._fresh.clear()
        self._stale.set()

    def _note_reopening(self) -> None:
        """A change may have been missed."""
        if self._client and self._client.server_capabilities.tools:
            self._note_change()

    async def _listen(self, client: Client, task_status: anyio.abc.TaskStatus[None]) -> None:
        """From protocol 2026-07-28 on, a server announces changes only to those who ask."""
        with contextlib.ExitStack() as first_attempt:
            first_attempt.callback(task_status.started)
            backoff = Backoff()
            for attempt in itertools.count():
                try:
                    async with client.listen(tools_list_changed=True) as changes:
                        first_attempt.close()
                        if attempt:  # one may have been missed
                            self._note_change()
                        async for _ in changes:
                            self._note_change()
                except ListenNotSupportedError:
                    return
                except (MCPError, SubscriptionLost, OAuthError) as error:
                    if isinstance(error, MCPError) and error.code == METHOD_NOT_FOUND:
                        return
                    first_attempt.close()
                await backoff.wait()

    async def _list_tools(self, client: Client) -> None:
        definitions = await all_definitions(client)
        for slip in self._config.slips(definitions):
            self._warn(slip)
        await self._adopt(list(filter(self._config.offers, definitions)))

    async def _follow(self, client: Client) -> None:
        while await self._stale.wait():
            self._stale.clear()
            try:
                with anyio.fail_after(self._config.start_seconds):
                    await self._list_tools(client)
            except Exception as error:
                self._warn(f"keeps its old tools, as no new list came: {self.explain(error, [])}")
            if not self._stale.is_set():
                self._fresh.set()


async def _without_error_text(
    message: MCPMessage[ClientSession], call_next: SendNext
) -> dict[str, Any]:
    """The SDK's span would quote an error, and with it any token or address that it names."""
    _telemetry.withhold_error_text("MCP send")
    return await call_next(message)
