"""Anthropic's Messages API."""

import json
import re

from tests.support.providers._dialect import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Dialect,
    digest,
    event,
    require,
    require_name,
    require_strict,
    require_text,
    subschemas,
)
from tests.support.providers._images import read_image
from tests.support.providers._script import Conversation

_STOP_REASONS = {
    "length": "max_tokens",
    "refusal": "refusal",
    "malformed": "schema_enforcement_failed",
}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_NOT_IN_STRICT = {"minimum", "maximum", "minLength", "maxLength", "maxItems", "oneOf"}


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content):
    return "".join(require_text(block["text"]) for block in _blocks(content))


def _without_images(blocks, seen):
    sources = [block["source"] for block in blocks if block["type"] == "image"]
    seen.images += [read_image(each["media_type"], each["data"], 5 * 2**20) for each in sources]
    return [block for block in blocks if block["type"] != "image"]


def _result(result, seen):
    blocks = _blocks(result["content"])
    kinds = {block["type"] for block in blocks}
    require(kinds <= {"text"} or not result.get("is_error"), "an error must be all text")
    if "search_result" not in kinds:
        return _text(_without_images(blocks, seen))
    require(len(kinds) == 1, "if any block is a search_result, all must be")
    cited = [block for block in blocks if block.get("citations") == {"enabled": True}]
    seen.sources += [(require_text(each["source"]), require_text(each["title"])) for each in cited]
    return "\n".join(_text(block["content"]) for block in blocks)


def _event(kind, **fields):
    return event({"type": kind, **fields}, kind)


class Anthropic(Dialect):
    prefix = "anthropic"
    default_model = "claude-sonnet-4-6"
    url_variable = "ANTHROPIC_BASE_URL"
    base_path = ""
    route = "/v1/messages"

    def read(self, body):
        require("max_tokens" in body, "max_tokens: field required")
        require(json.dumps(body).count('"cache_control": {') <= 4, "too many cache breakpoints")
        seen = Conversation(_text(body.get("system", [])), tools=self._tools(body.get("tools", [])))
        open_calls, all_calls = [], []
        offer = body.get("system"), body.get("tools")
        self.request.prefix = digest(offer, body["messages"])
        for place, message in enumerate(body["messages"]):
            blocks = _blocks(message["content"])
            require(blocks, "a message must not be empty")
            answers = [block.get("tool_use_id") for block in blocks[: len(open_calls)]]
            require(set(answers) == set(open_calls), "each tool_use needs a tool_result next")
            if message["role"] == "user":
                seen.results += [_result(block, seen) for block in blocks[: len(open_calls)]]
                rest = _without_images(blocks[len(open_calls) :], seen)
                require(all(block["type"] == "text" for block in rest), "unexpected tool_result")
                seen.prompts += [_text([block]) for block in rest]
                open_calls = []
            else:
                open_calls = self._calls(blocks, digest(offer, body["messages"][:place]))
                all_calls += open_calls
        require(len(set(all_calls)) == len(all_calls), "tool_use ids must be unique")
        require(body["messages"][-1]["role"] == "user", "the last message must be the user's")
        require(len(seen.images) <= 100, "too many images")
        edge = 2000 if len(seen.images) > 20 else 8000
        require(all(max(image.size) <= edge for image in seen.images), "image is too large")
        return seen

    def _tools(self, tools):
        for tool in tools:
            require_name(tool["name"])
        strict = [tool["input_schema"] for tool in tools if tool.get("strict")]
        for schema in strict:
            require_strict(schema, unsupported=_NOT_IN_STRICT, all_required=False)
        nodes = [node for schema in strict for node in subschemas(schema)]
        optional = sum(len(n.get("properties", {})) - len(n.get("required", [])) for n in nodes)
        unions = sum("anyOf" in node for node in nodes)
        require(len(strict) <= 20 and optional <= 24 and unions <= 16, "strict: over the limits")
        return [tool["name"] for tool in tools]

    def _calls(self, blocks, prefix):
        require(blocks[-1]["type"] != "thinking", "the final block cannot be thinking")
        ids = []
        for block in blocks:
            if block["type"] == "text":
                require_text(block["text"])
            elif block["type"] != "thinking":
                require(re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]), "invalid call id")
                require_name(block["name"])
                require(isinstance(block["input"], dict), "arguments must be a JSON object")
                ids.append(block["id"])
        self.require_bound(blocks[0].get("thinking"), blocks[0].get("signature"), ids, prefix)
        return ids

    def whole(self, turn):
        content = []
        if turn.reasoning:
            signature = self.bind(turn)
            content.append({"type": "thinking", "thinking": turn.reasoning, "signature": signature})
        if turn.text:
            content.append({"type": "text", "text": turn.text})
        content += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments or {}}
            for call in turn.calls
        ]
        return {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": _STOP_REASONS.get(turn.finish, "tool_use" if turn.calls else "end_turn"),
            "usage": {
                "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
                "cache_read_input_tokens": CACHED_TOKENS,
                "output_tokens": OUTPUT_TOKENS,
            },
        }

    def stream(self, turn):
        message = self.whole(turn)
        events = [_event("message_start", message={**message, "content": [], "stop_reason": None})]
        for index, block in enumerate(message["content"]):
            emptied, deltas = self._deltas(block)
            events.append(_event("content_block_start", index=index, content_block=block | emptied))
            events += [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
            events.append(_event("content_block_stop", index=index))
        stop, usage = {"stop_reason": message["stop_reason"]}, {"output_tokens": OUTPUT_TOKENS}
        return events, [_event("message_delta", delta=stop, usage=usage), _event("message_stop")]

    def _deltas(self, block):
        if block["type"] == "text":
            pieces = self.pieces(block["text"])
            return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces]
        if block["type"] == "thinking":
            return {"thinking": "", "signature": ""}, [
                {"type": "thinking_delta", "thinking": block["thinking"]},
                {"type": "signature_delta", "signature": block["signature"]},
            ]
        text = block["input"] or ""
        pieces = self.pieces(text if isinstance(text, str) else json.dumps(text, indent=1))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]

    def error(self, status, message):
        kind = _ERROR_TYPES.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
