"""From a provider's response to a `Reply`: its text, its calls' arguments, and its raw form."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

from genai_prices import calc_price
from pydantic import TypeAdapter, ValidationError
from pydantic_ai.messages import (
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)

from enactor._text import BYTES_PER_TOKEN
from enactor.guest.wire.values import is_too_deep
from enactor.models._adapter.failures import detail, finish_of
from enactor.models._endpoint import Endpoint
from enactor.models._markup import before_open_thought, without_call_markup, without_thoughts
from enactor.models._types import CallIds, Reply, Request, ToolCall, Usage

# The library fills a missing id with a random one. Ours are the same on every run.
_LIBRARY_ID_PREFIX = "pyd_ai_"

_OPEN = "<think>"
_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")

_RESPONSE = TypeAdapter(ModelResponse)


def to_reply(response: ModelResponse, request: Request, endpoint: Endpoint) -> Reply:
    finish = finish_of(response)
    parts = list(response.parts)
    if finish != "stop" and parts and isinstance(parts[-1], ToolCallPart):
        # It was interrupted, even if its arguments happen to parse.
        interrupted = replace(parts[-1], args=None)
        parts.pop()
        if finish == "length":  # With no sign of a call, the text before it would be the answer.
            parts = [*_without_repeated_calls(parts), interrupted]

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
        raw=dump_raw(replace(response, parts=kept), endpoint.dialect),
    )


def _without_repeated_calls(parts: list[ModelResponsePart]) -> Iterator[ModelResponsePart]:
    """Small models loop on a call up to the token limit, and loop again if their history does."""
    seen = set()
    for part in parts:
        if isinstance(part, ToolCallPart):
            if (call := (part.tool_name, as_text(part.args))) in seen:
                continue
            seen.add(call)
        yield part


def ended_early(response: ModelResponse) -> ModelResponse:
    """Its final count of tokens never came, so it is estimated from what did come."""
    written = (
        as_text(part.args) if isinstance(part, ToolCallPart) else getattr(part, "content", "")
        for part in response.parts
    )
    usage, size = copy(response.usage), len("".join(map(str, written)).encode(errors="replace"))
    usage.output_tokens = max(usage.output_tokens, math.ceil(size / BYTES_PER_TOKEN))
    return replace(response, usage=usage, finish_reason="stop", provider_details=None)


def _call(part: ToolCallPart, ids: CallIds, endpoint: Endpoint) -> ToolCall:
    arguments = as_text(part.args)
    if endpoint.api in ("anthropic", "gemini"):
        # These send an object in a whole reply. Spell the streamed text the same way.
        with suppress(ValueError, RecursionError):
            arguments = json.dumps(json.loads(arguments or "{}"), ensure_ascii=False)
    given_id = "" if part.tool_call_id.startswith(_LIBRARY_ID_PREFIX) else part.tool_call_id
    return ToolCall(ids.claim(given_id), without_call_markup(encodable(part.tool_name)), arguments)


def _stored(part: ToolCallPart, call: ToolCall) -> ToolCallPart:
    """`part` with its signature kept, and the rest as the `Reply` has it."""
    return replace(part, tool_call_id=call.id, tool_name=call.name, args=sendable(call.arguments))


def _usage(response: ModelResponse, endpoint: Endpoint) -> Usage:
    try:
        if not endpoint.has_list_price:  # a model's name is not enough: the server must be listed
            url = endpoint.address if endpoint.base_url else response.provider_url
            calc_price(
                response.usage, response.model_name or "", provider_api_url=url or "unlisted"
            )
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


def encodable(text: str) -> str:
    """`text` with its lone surrogates, which UTF-8 cannot carry, replaced by U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def visible_text(content: str, endpoint: Endpoint) -> str:
    """What the user is to see of a reply's content."""
    return _tidy_text(without_thoughts(content) if endpoint.speaks_chat else content)


class VisibleText:
    """`visible_text` of a reply as it arrives. What may prove to be a thought is held back."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._has_tags = endpoint.speaks_chat
        self._content = self._visible = ""
        self._is_thinking = False

    def after(self, delta: str) -> str:
        self._content += delta
        # Only a tag, or the character after one, changes how the text is read.
        if self._has_tags and "think>" in self._content[-len(delta) - len(_OPEN) :].lower():
            self._visible, self._is_thinking = before_open_thought(self._content)
        elif not self._is_thinking:
            self._visible += delta
        return _tidy_text(_without_partial_tag(self._visible) if self._has_tags else self._visible)


def _tidy_text(text: str) -> str:
    return _LEADING_BLANK_LINES.sub("", encodable(text), count=1) if text.strip() else ""


def _without_partial_tag(text: str) -> str:
    start = text.rfind("<", -len(_OPEN))
    return text[:start] if start >= 0 and _OPEN.startswith(text[start:].lower()) else text


class LiveText:
    """Turns the growing text of a reply into deltas, without repeating itself after a retry."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._shown = ""

    def update(self, text: str) -> None:
        if not self._shown.startswith(text):
            self._show(text)

    def finish(self, text: str) -> None:
        if text and text != self._shown:
            self._show(text)

    def _show(self, text: str) -> None:
        # What was shown cannot be taken back, so a different text starts on a new line.
        continues = text.startswith(self._shown)
        self._on_text(text.removeprefix(self._shown) if continues else f"\n{text}")
        self._shown = text


def as_text(arguments: object) -> str:
    """Whatever a server put where the arguments belong, as JSON text."""
    if isinstance(arguments, str | None):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def as_object(arguments: str) -> dict[str, Any] | None:
    """The JSON object that `arguments` spells, if it spells one. No text is the empty object."""
    try:
        # As leniently as the agent reads it: a call that ran must not be shown as invalid.
        value = json.loads(arguments.strip() or "null", strict=False)
        # Writing it out again finds NaN and infinity, and exposes escaped lone surrogates.
        value = json.loads(encodable(json.dumps(value, ensure_ascii=False, allow_nan=False)))
    except (ValueError, RecursionError):
        return None
    if value is None:
        return {}
    return value if isinstance(value, dict) and not is_too_deep(value) else None


def sendable(arguments: str) -> dict[str, Any]:
    """Always an object: anything else is wrapped, so that the model still sees what it wrote."""
    value = as_object(arguments)
    return {"INVALID_JSON": encodable(arguments)} if value is None else value


def dump_raw(response: ModelResponse, dialect: str) -> bytes:
    """`Reply.raw`: the name of a dialect, a line break, and the library's JSON."""
    return dialect.encode() + b"\n" + _RESPONSE.dump_json(response)


def load_raw(raw: bytes | None, dialect: str) -> ModelResponse | None:
    """The stored response, unless it is unreadable or its signatures mean nothing there."""
    origin, _, body = (raw or b"").partition(b"\n")
    if origin != dialect.encode():
        return None
    try:
        return _RESPONSE.validate_json(body)
    except ValidationError:
        return None
