"""Getting a usable reply from a model, which may be the user's own object, with its span."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from enactor._errors import ModelError
from enactor._telemetry import Span
from enactor.models import CallIds, Model, ProviderModel, Reply, Request, model_name

# As OpenTelemetry's conventions spell them.
_PROVIDERS = {
    **dict.fromkeys(("openai-chat", "openai-responses"), "openai"),
    **dict.fromkeys(("gemini", "google", "google-interactions"), "gcp.gemini"),
    **dict.fromkeys(("azure", "azure-responses"), "azure.ai.openai"),
    **dict.fromkeys(("bedrock", "bedrock-mantle"), "aws.bedrock"),
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "moonshotai": "moonshot_ai",
    "xai": "x_ai",
}
_FINISHES = {"refusal": "content_filter", "malformed": "error"}
_SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "seed")


def run_span(run_id: str) -> Span:
    return Span("invoke_agent", None, {"gen_ai.conversation.id": run_id})


def chat_span(model: Model, run_id: str) -> Span:
    provider = name = model_name(model)
    settings: Mapping[str, Any] = {}
    if isinstance(model, ProviderModel):
        endpoint = model.endpoint
        provider, name, settings = endpoint.provider, endpoint.model, endpoint.settings
    attributes = {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": name,
        **{f"gen_ai.request.{key}": settings[key] for key in _SETTINGS if key in settings},
        "gen_ai.conversation.id": run_id,
    }
    return Span("chat", name, attributes)


def note_reply(span: Span, reply: Reply) -> None:
    usage = reply.usage
    finish = "tool_call" if reply.calls and reply.finish == "stop" else reply.finish
    span.note(
        {
            "gen_ai.response.finish_reasons": [_FINISHES.get(finish, finish)],
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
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
