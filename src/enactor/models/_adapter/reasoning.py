"""Reasoning that is bound to all that was sent before it, as Claude's is.

Each response is stored with a digest of its request. If the instructions, the tools or an earlier
message have changed since, its bound reasoning is left out, because the provider would refuse it.
Other reasoning always goes back: Gemini and DeepSeek refuse a call that comes without its own.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai.messages import BinaryContent, ModelMessage, ModelResponse, ThinkingPart
from pydantic_ai.models import ModelRequestParameters

DETAILS = "reasoning_details"  # OpenRouter's field, as a compatible server's response keeps it
_PREFIX, _AFRESH = "enactor_prefix", "enactor_afresh"
_SENT_FIELDS = ("part_kind", "content", "signature", "tool_name", "tool_call_id", "args", "outcome")


@dataclass(frozen=True, slots=True)
class Prefix:
    """The messages of one request, and what its response must remember of them."""

    messages: list[ModelMessage]
    digest: str
    is_afresh: bool

    def bind(self, response: ModelResponse) -> ModelResponse:
        marks = {_PREFIX: self.digest, _AFRESH: self.is_afresh}
        return replace(response, metadata={**(response.metadata or {}), **marks})


def without_stale(
    messages: Sequence[ModelMessage],
    parameters: ModelRequestParameters,
    *,
    afresh: bool,
    keep_stale: bool,
) -> Prefix:
    """`afresh` leaves out all reasoning, once the provider has refused some that seemed good."""
    marked = [n for n, m in enumerate(messages) if (m.metadata or {}).get(_AFRESH)]
    start = len(messages) if afresh else max(marked, default=0)
    digest = hashlib.sha256()
    _feed(digest, [part.content for part in parameters.instruction_parts or ()])
    for tool in parameters.function_tools:
        _feed(digest, (tool.name, tool.description, tool.parameters_json_schema, tool.strict))
    kept = []
    for place, message in enumerate(messages):
        if isinstance(message, ModelResponse):
            # One that was stored with no digest gets the benefit of the doubt.
            is_stale = (message.metadata or {}).get(_PREFIX) not in (None, digest.hexdigest())
            if place < start or (is_stale and not keep_stale):
                message = _without_reasoning(message, only_bound=place >= start)
            _feed(digest, (message.provider_details or {}).get(DETAILS))
        kept.append(message)
        for part in message.parts:
            _feed(digest, [getattr(part, name, None) for name in _SENT_FIELDS])
    return Prefix(kept, digest.hexdigest(), afresh)


def _feed(digest: "hashlib._Hash", value: object) -> None:
    if isinstance(value, list):
        for each in value:
            _feed(digest, each)
    else:
        digest.update(value.data if isinstance(value, BinaryContent) else ascii(value).encode())


def _without_reasoning(response: ModelResponse, *, only_bound: bool) -> ModelResponse:
    parts = [
        part
        for part in response.parts
        if not isinstance(part, ThinkingPart) or (only_bound and not _is_bound(part, response))
    ]
    details = dict(response.provider_details or {})
    if not only_bound or _has_bound_details(response):
        details.pop(DETAILS, None)
    return replace(response, parts=parts, provider_details=details)


def _is_bound(part: ThinkingPart, response: ModelResponse) -> bool:
    if part.provider_name in ("anthropic", "bedrock"):
        return bool(part.signature)
    return _is_claudes(part.provider_details or {}) or _has_bound_details(response)


def _has_bound_details(response: ModelResponse) -> bool:
    return any(map(_is_claudes, (response.provider_details or {}).get(DETAILS) or ()))


def _is_claudes(detail: Mapping[str, Any]) -> bool:
    return str(detail.get("format")).startswith("anthropic")
