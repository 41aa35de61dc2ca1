"""Getting a usable reply from a model, which may be the user's own object, with its span."""

import inspect
from collections.abc import Callable
from dataclasses import replace

from enactor._errors import ModelError
from enactor._telemetry import Span
from enactor.models import CallIds, Model, Reply, Request, model_name

_PROVIDERS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
}


def run_span(run_id: str) -> Span:
    return Span("invoke_agent", None, {"gen_ai.conversation.id": run_id})


def chat_span(model: Model, run_id: str) -> Span:
    prefix, _, name = model_name(model).partition(":")
    attributes = {
        "gen_ai.provider.name": _PROVIDERS.get(prefix, prefix),
        "gen_ai.request.model": name or prefix,
        "gen_ai.conversation.id": run_id,
    }
    return Span("chat", name or prefix, attributes)


def note_reply(span: Span, reply: Reply) -> None:
    usage = reply.usage
    span.note(
        {
            "gen_ai.response.finish_reasons": [reply.finish],
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        }
    )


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
