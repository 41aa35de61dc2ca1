"""Getting a usable reply from a model, which may be the user's own object."""

import inspect
from collections.abc import Callable
from dataclasses import replace

from enactor._errors import ModelError
from enactor._telemetry import Span
from enactor.agent._spans import note_reply
from enactor.models import CallIds, Model, Reply, Request


async def next_reply(
    model: Model, request: Request, on_text: Callable[[str], None] | None, span: Span
) -> Reply:
    with span.current():
        reply = await _usable_reply(model, request, on_text)
        note_reply(span, reply)
        return reply


async def _usable_reply(
    model: Model, request: Request, on_text: Callable[[str], None] | None
) -> Reply:
    name = f"{type(model).__name__}.respond"
    awaitable = model.respond(request, on_text)
    if not inspect.isawaitable(awaitable):
        raise ModelError(f"{name} must be async: define it with `async def`.")
    reply = await awaitable
    if not isinstance(reply, Reply):
        raise ModelError(f"{name} returned a {type(reply).__name__}, not a Reply.")
    calls = reply.calls
    if not all(call.id for call in calls):
        ids = CallIds([*request.messages, reply])
        calls = [call if call.id else replace(call, id=ids.claim("")) for call in calls]
    return replace(reply, text=reply.text or "", calls=calls)  # SDKs give None for no text
