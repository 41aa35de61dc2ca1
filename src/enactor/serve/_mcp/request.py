"""One `run_python` request: it starts or rejoins an action, and follows it as far as it can."""

import asyncio
import base64
import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from enactor._errors import UsageError
from enactor._text import encodable
from enactor._threads import to_thread
from enactor.agent import with_shown
from enactor.models import Image
from enactor.serve._mcp import wording
from enactor.serve._mcp.clients import Client, ClientAction, OnPause
from enactor.serve._mcp.elicitation import Context, Round, ask_now, can_be_asked
from enactor.session import Result

WAIT_SECONDS = 25.0  # well inside the minute after which many clients cancel a request
_PROGRESS_SECONDS = 5.0
_MAX_ROUNDS = 8  # the official client gives up on a request after ten

ToolReply = types.CallToolResult | types.InputRequiredResult


def text_result(*texts: str, is_error: bool) -> types.CallToolResult:
    # A lone surrogate has no UTF-8 form, so the reply could not be sent.
    content: list[types.ContentBlock] = [types.TextContent(text=encodable(text)) for text in texts]
    return types.CallToolResult(content=content, is_error=is_error)


async def _ended(result: Result) -> types.CallToolResult:
    images: list[Image] = []
    text = await to_thread(with_shown, result, images) if result._pictures else str(result)
    reply = text_result(text, is_error=result.status != "ok")
    reply.content += [
        types.ImageContent(data=base64.b64encode(image.data).decode(), mime_type=image.media_type)
        for image in images
    ]
    return reply


def is_stateless(context: Context) -> bool:
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


class RunPythonRequest:
    def __init__(
        self, context: Context, client: Client, arguments: Mapping[str, Any], rounds: int = 0
    ) -> None:
        """`rounds` counts the times that the client has repeated it with answers."""
        self._context, self._client = context, client
        self._arguments, self._rounds = arguments, rounds
        self._ticks = itertools.count(1)
        self._doing = wording.RUNNING

    async def serve(self, on_pause: OnPause) -> ToolReply:
        client, code = self._client, None if self._rounds else self._arguments.get("code")
        beating = asyncio.create_task(self._beat())
        try:
            async with client.turn:
                if client.action and code is not None:
                    return await self._refuse_new_code(client.action)
                if code is not None:
                    return await self._start(code, on_pause)
                if client.action is None:
                    raise UsageError(wording.NOTHING_WAITS)
                return await self._follow_or_cancel(client.action)
        finally:
            beating.cancel()

    async def _start(self, code: str, on_pause: OnPause) -> ToolReply:
        """A cancelled request has no reply, so the next one says which writes it had made."""
        client = self._client
        cancelled, client.cancelled = client.cancelled, None
        if cancelled and (effects := cancelled.effects()):
            client.notes.append(f"{wording.WAS_CANCELLED} {effects}")
            if code == cancelled.code:
                return text_result(wording.NOT_REPEATED, is_error=True)
        client.action = ClientAction(await client.live(), code, on_pause)
        return await self._follow_or_cancel(client.action)

    async def _refuse_new_code(self, action: ClientAction) -> ToolReply:
        """It may be the same code again, whose writes must not run twice."""
        if action.has_ended and action.state:
            self._client.action = self._client.round = None
            return text_result(wording.ENDED_MEANWHILE, str(action.state), is_error=True)
        advice = await self._how_to_wait(action) if action.state else wording.KEEP_WAITING
        return text_result(wording.STILL_OPEN, advice, is_error=True)

    async def _follow_or_cancel(self, action: ClientAction) -> ToolReply:
        try:
            return await self._follow(action)
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                await self._client.cancel()
            raise

    async def _follow(self, action: ClientAction) -> ToolReply:
        while True:
            self._doing = wording.RUNNING
            await action.moved_on(None)
            state = action.state
            assert state
            if state.status != "paused":
                self._client.action = self._client.round = None
                return await _ended(state)
            self._doing = wording.WAITING
            await self._report()
            if can_be_asked(self._context) and is_stateless(self._context):
                if self._rounds >= _MAX_ROUNDS:
                    return text_result(str(state), wording.MORE_TO_ASK, is_error=False)
                self._client.round = Round(state, self._arguments, self._rounds + 1)
                return self._client.round.as_result()
            if can_be_asked(self._context):
                await self._ask(action, state)
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    await action.moved_on(state)
            except TimeoutError:
                return text_result(str(state), await self._how_to_wait(action), is_error=False)

    async def _ask(self, action: ClientAction, pause: Result) -> None:
        """The question is withdrawn if a person decides elsewhere first."""
        asking = asyncio.create_task(ask_now(self._context, pause))
        elsewhere = asyncio.create_task(action.moved_on(pause))
        try:
            await asyncio.wait([asking, elsewhere], return_when=asyncio.FIRST_COMPLETED)
            if asking.done():
                # If the client fails to ask, the call waits as it does for one that cannot.
                with contextlib.suppress(MCPError, ValidationError):
                    action.answer(pause, asking.result())
        finally:
            asking.cancel()
            elsewhere.cancel()

    async def _how_to_wait(self, action: ClientAction) -> str:
        journal = (await self._client.live()).toolbox.journal
        return wording.how_to_wait(action.run_id, journal.path)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            await self._report()

    async def _report(self) -> None:
        await self._context.session.report_progress(next(self._ticks), message=self._doing)
