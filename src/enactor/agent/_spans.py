"""The spans of a run and of its model's turns."""

from enactor._telemetry import Span
from enactor.models import Model, Reply, model_name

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
