"""The server's own tools, and which client's session a request is for."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Hashable, Mapping
from importlib.metadata import version
from typing import Any, NoReturn

import jsonschema
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER

from enactor._errors import EnactorError, UsageError
from enactor._threads import to_thread
from enactor.gate import Call, CallCounts, Refusal, Request
from enactor.guest.wire.values import decode
from enactor.serve._mcp import wording
from enactor.serve._mcp.clients import Client, ClientKey, ClientPool, OnPause
from enactor.serve._mcp.elicitation import Context
from enactor.serve._mcp.request import RunPythonRequest, ToolReply, is_stateless, text_result
from enactor.session import LiveSession, Toolbox, make_calls

_MATCHES = 5


class ServedTools:
    """The tools as all clients see them. A search needs no session, and waits for no action."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._counts: dict[Hashable, CallCounts] = {}

    def current(self) -> Toolbox:
        self._toolbox.refresh()
        return self._toolbox

    def counts(self, client: Hashable) -> CallCounts:
        """A client's searches and its code spend one budget."""
        new = CallCounts(self._toolbox.options.budget, self._toolbox.tools)
        return self._counts.setdefault(client, new) if self._toolbox.options.budget.calls else new

    def search(self, query: str, client: Hashable) -> str:
        """As code would find them, since that is the only way to call them here."""
        found = self._call("search_tools", {"query": query, "limit": _MATCHES}, client)
        return "\n\n".join(match["stub"] for match in found) or wording.NO_MATCH

    def read_skill(self, arguments: dict[str, Any], client: Hashable) -> str:
        if not isinstance(text := self._call("read_skill", arguments, client), str):
            raise UsageError(wording.NOT_TEXT)
        return text

    def _call(self, tool: str, arguments: dict[str, Any], client: Hashable) -> Any:
        request = Request("code", tool, [], arguments)
        (call,) = make_calls(self.current(), self.counts(client), [request], _refuse)
        if call.result is None:
            raise UsageError(call.error)
        return decode(call.result)


def _refuse(call: Call) -> NoReturn:
    raise Refusal("denied", wording.ASKS.format(tool=call.tool), by="the policy")


_MAX_PROBLEM_CHARS = 300


class ToolServer:
    def __init__(self, toolbox: Toolbox, on_pause: OnPause) -> None:
        self._tools = tools = ServedTools(toolbox)
        self._on_pause, self._has_skills = on_pause, bool(toolbox.skill_listing)
        self.clients = ClientPool(
            lambda key: LiveSession.open(toolbox, counts=tools.counts(key), is_kept=True)
        )
        self.protocol: Server[Any] = Server(
            "enactor",
            version=version("enactor"),
            instructions=wording.INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        expiring = asyncio.create_task(self.clients.expire_idle())
        try:
            yield
        finally:
            expiring.cancel()
            await self.clients.close()

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        toolbox = await to_thread(self._tools.current)
        run_python = wording.run_python(toolbox, takes_handle=_takes_handle(context))
        for_skills = [wording.read_skill()] if self._has_skills else []
        return types.ListToolsResult(tools=[wording.search_tools(), run_python, *for_skills])

    async def _call_tool(self, context: Context, request: types.CallToolRequestParams) -> ToolReply:
        arguments = request.arguments or {}
        try:
            if request.name == "search_tools":
                _check(arguments, wording.search_tools().input_schema)
                found = await to_thread(self._tools.search, arguments["query"], _key(context, ""))
                return text_result(found, is_error=False)
            if request.name == "read_skill" and self._has_skills:
                _check(arguments, wording.read_skill().input_schema)
                text = await to_thread(self._tools.read_skill, arguments, _key(context, ""))
                return text_result(text, is_error=False)
            if request.name == "run_python":
                _check(arguments, wording.run_python_schema(takes_handle=_takes_handle(context)))
                return await self._run_python(context, request)
        except EnactorError as error:
            return text_result(str(error), is_error=True)
        raise MCPError(
            types.INVALID_PARAMS,
            f"There is no tool {request.name[:100]!r}. Use search_tools and run_python.",
        )

    async def _run_python(
        self, context: Context, request: types.CallToolRequestParams
    ) -> ToolReply:
        arguments = request.arguments or {}
        if request.request_state is None and not request.input_responses:
            client, rounds = self._client_of(context, arguments), 0
        else:
            client, rounds = self._take_answers(request)
        has_handle = client.key.kind == "handle"
        try:
            with self.clients.use(client):
                reply = await RunPythonRequest(context, client, arguments, rounds).serve(
                    self._on_pause
                )
        except BaseException:
            if has_handle and "session" not in arguments:  # so nobody will ever learn its handle
                self.clients.drop(client.key)
            raise
        if isinstance(reply, types.CallToolResult):
            notes, client.notes = client.notes, []
            if has_handle:
                notes.append(wording.session_note(client.key.secret))
                reply.meta = {"enactor/session": client.key.secret}
            reply.content += text_result(*notes, is_error=False).content
        return reply

    def _client_of(self, context: Context, arguments: Mapping[str, Any]) -> Client:
        key = _key(context, arguments.get("session") or secrets.token_urlsafe(16))
        if client := self.clients.find(key):
            return client
        if self.clients.has_just_expired(key) or arguments.get("session"):
            raise UsageError(wording.SESSION_GONE)
        if "code" not in arguments:
            raise UsageError(wording.NOTHING_WAITS)
        return self.clients.add(key)

    def _take_answers(self, request: types.CallToolRequestParams) -> tuple[Client, int]:
        """A repeated request never runs its code, whatever becomes of its answers."""
        for client in self.clients:
            asked = client.round
            if asked and client.action and asked.is_answered_by(request):
                client.round = None
                client.action.answer(asked.pause, asked.approvals(request))
                return client, asked.number
        raise UsageError(wording.STALE_ANSWER)


def _key(context: Context, handle: str) -> ClientKey:
    if context.request is None:
        return ClientKey("connection")
    if is_stateless(context):
        return ClientKey("handle", handle)
    # The transport has checked that this session is open.
    return ClientKey("session", context.request.headers[MCP_SESSION_ID_HEADER])


def _takes_handle(context: Context) -> bool:
    return context.request is not None and is_stateless(context)


def _check(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> None:
    for error in jsonschema.Draft202012Validator(schema).iter_errors(dict(arguments)):
        problem = ": ".join([*map(str, error.path), error.message])[:_MAX_PROBLEM_CHARS]
        names = ", ".join(schema["properties"])
        raise UsageError(f"Invalid arguments: {problem}. This tool takes only text: {names}.")
