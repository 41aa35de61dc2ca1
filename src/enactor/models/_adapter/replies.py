"""From a provider's response to a `Reply`."""

import json
from contextlib import suppress
from dataclasses import replace

from genai_prices import calc_price
from pydantic_ai.messages import (
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)

from enactor.models._adapter import raw
from enactor.models._adapter.arguments import as_text, sendable
from enactor.models._adapter.endings import detail, finish_of
from enactor.models._adapter.text import encodable, visible_text
from enactor.models._call_ids import CallIds
from enactor.models._endpoint import Endpoint
from enactor.models._types import Reply, Request, ToolCall, Usage

# The library fills a missing id with a random one. Ours are the same on every run.
_LIBRARY_ID_PREFIX = "pyd_ai_"


def to_reply(response: ModelResponse, request: Request, endpoint: Endpoint) -> Reply:
    finish = finish_of(response)
    parts = list(response.parts)
    if finish != "stop" and parts and isinstance(parts[-1], ToolCallPart):
        # It was interrupted, even if its arguments happen to parse.
        interrupted = replace(parts[-1], args=None)
        parts.pop()
        if finish == "length":  # With no sign of a call, the text before it would be the answer.
            parts.append(interrupted)

    ids = CallIds(request.messages)
    calls: list[ToolCall] = []
    kept: list[ModelResponsePart] = []
    for part in parts:
        if isinstance(part, ToolCallPart):
            call = _call(part, ids, endpoint)
            calls.append(call)
            kept.append(_stored(part, call))
        elif isinstance(part, TextPart | ThinkingPart):
            kept.append(replace(part, content=encodable(part.content)))
        else:
            kept.append(part)

    content = "".join(part.content for part in parts if isinstance(part, TextPart))
    return Reply(
        text=visible_text(content or detail(response, "refusal"), endpoint),
        calls=calls,
        usage=_usage(response, endpoint),
        finish=finish,
        raw=raw.dump(replace(response, parts=kept), endpoint.api),
    )


def _call(part: ToolCallPart, ids: CallIds, endpoint: Endpoint) -> ToolCall:
    arguments = as_text(part.args)
    if endpoint.api in ("anthropic", "gemini"):
        # These send an object in a whole reply. Spell the streamed text the same way.
        with suppress(ValueError, RecursionError):
            arguments = json.dumps(json.loads(arguments or "{}"), ensure_ascii=False)
    given_id = "" if part.tool_call_id.startswith(_LIBRARY_ID_PREFIX) else part.tool_call_id
    return ToolCall(ids.claim(given_id), encodable(part.tool_name), arguments)


def _stored(part: ToolCallPart, call: ToolCall) -> ToolCallPart:
    """`part` with its signature kept, and the rest as the `Reply` has it."""
    return replace(part, tool_call_id=call.id, tool_name=call.name, args=sendable(call.arguments))


def _usage(response: ModelResponse, endpoint: Endpoint) -> Usage:
    try:
        if not endpoint.has_list_price:  # a model's name is not enough: the server must be listed
            calc_price(response.usage, response.model_name or "", provider_api_url=endpoint.address)
        cost = float(response.cost().total_price)
    except (LookupError, ValueError):  # An unlisted model, or a server that counts no tokens.
        cost = None
    return Usage(
        input_tokens=response.usage.input_tokens,
        output_tokens=response.usage.output_tokens,
        cache_read_tokens=response.usage.cache_read_tokens,
        cache_write_tokens=response.usage.cache_write_tokens,
        requests=1,
        cost=cost,
    )
