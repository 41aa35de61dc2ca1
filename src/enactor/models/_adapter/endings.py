"""How a reply ended, including the finish reasons that the library does not know."""

from pydantic_ai.messages import ModelResponse

from enactor.models._adapter.failures import UnfinishedReply, UnsignedHistory
from enactor.models._types import Finish

_FINISHES: dict[str, Finish] = {
    "MALFORMED_FUNCTION_CALL": "malformed",
    "MALFORMED_RESPONSE": "malformed",
    "TOO_MANY_TOOL_CALLS": "malformed",
    "UNEXPECTED_TOOL_CALL": "malformed",
    "schema_enforcement_failed": "malformed",
    "max_messages": "length",
    "max_tokens": "length",
    "model_length": "length",
    "LANGUAGE": "refusal",
    "guardrail_intervened": "refusal",
}
# The server gave up, or has not done yet. Any other word is its own name for a normal end.
_UNFINISHED = {
    *("abort", "error", "insufficient_system_resource"),  # Chat Completions
    *("pause_turn", "server_timeout"),  # Anthropic
    *("in_progress", "incomplete", "queued", "steered"),  # Responses
    *("FINISH_REASON_UNSPECIFIED", "OTHER"),  # Gemini
}


def require_end(response: ModelResponse) -> None:
    """The model must have ended its turn, as opposed to the server or the connection giving up."""
    reason = detail(response, "finish_reason")
    if reason == "MISSING_THOUGHT_SIGNATURE":
        raise UnsignedHistory(reason)
    if reason in _FINISHES:
        return
    if response.finish_reason == "error" or reason in _UNFINISHED:
        raise UnfinishedReply(f"the server ended the reply with {reason or 'error'!r}")
    if not (response.finish_reason or reason):
        raise UnfinishedReply("the reply broke off before its end")


def finish_of(response: ModelResponse) -> Finish:
    if finish := _FINISHES.get(detail(response, "finish_reason")):
        return finish
    if response.finish_reason == "content_filter":
        return "refusal"
    return "length" if response.finish_reason == "length" else "stop"


def detail(response: ModelResponse, name: str) -> str:
    return str((response.provider_details or {}).get(name) or "")
