"""Chat Completions as Azure, OpenRouter and Mistral serve it."""

import json
import re
from dataclasses import replace
from itertools import pairwise

from tests.support.providers._chat import OpenAIChat
from tests.support.providers._dialect import digest, require, sign


class Azure(OpenAIChat):
    prefix = "azure"
    key_header = "api-key"
    base_path = ""
    route = "/openai/deployments/"


class _OpenRouter(OpenAIChat):
    """A turn's `reasoning_details` must come back. A subclass has `details(turn)`, in pieces."""

    prefix = "openrouter"
    base_path = "/api/v1"
    route = "/api/v1/chat/completions"

    def whole(self, turn):
        body = super().whole(turn) | {"provider": "Upstream"}
        if turn.reasoning:
            *pieces, last = self.details(turn)
            text = {"text": "".join(piece["text"] for piece in pieces)}
            joined = [last | text] if "text" in last else [pieces[0] | text, last]
            body["choices"][0]["message"]["reasoning_details"] = joined
        return body

    def stream(self, turn):
        content, ending = super().stream(turn)
        details = self.details(turn) if turn.reasoning else []
        chunks = [self._chunk({"reasoning_details": [each]}, None) for each in details]
        return [*chunks[:-1], *content, *chunks[-1:]], ending  # the signature comes last

    def _texts(self, turn, form):
        piece = {"type": "reasoning.text", "format": form, "index": 0}
        return [piece | {"text": text} for text in self.pieces(turn.reasoning)]

    def error(self, status, message):
        metadata = {"raw": message, "provider_name": "Upstream"}
        return {
            "error": {"message": "Provider returned error", "code": status, "metadata": metadata}
        }


class GeminiOnOpenRouter(_OpenRouter):
    default_model = "google/gemini-3-pro-preview"

    def details(self, turn):
        signature = {"type": "reasoning.encrypted", "format": "google-gemini-v1", "index": 0}
        signature |= {"data": sign(turn.reasoning), "id": turn.calls[0].id if turn.calls else None}
        return [*self._texts(turn, "google-gemini-v1"), signature]

    def _calls(self, message):
        ids = super()._calls(message)
        signatures = {
            each.get("id"): each.get("data") for each in message.get("reasoning_details", [])
        }
        for call_id in ids[:1]:
            self.require_reasoning(call_id, signatures.get(call_id))
        return ids


class ClaudeOnOpenRouter(_OpenRouter):
    default_model = "anthropic/claude-opus-5.6"

    def details(self, turn):
        texts = self._texts(turn, "anthropic-claude-v1")
        return [*texts, texts[0] | {"text": "", "signature": self.bind(turn)}]

    def read(self, body):
        messages = body["messages"]
        self.request.prefix = digest(body.get("tools"), messages)
        for place, message in enumerate(messages):
            [detail] = message.get("reasoning_details", [{}])
            ids = [call["id"] for call in message.get("tool_calls", [])]
            prefix = digest(body.get("tools"), messages[:place])
            self.require_bound(detail.get("text"), detail.get("signature"), ids, prefix)
        return super().read(body)


class Mistral(OpenAIChat):
    """As strict about the order of roles as its own tokenizer and chat template are."""

    prefix = "mistral"
    default_model = "mistral-large-latest"

    def read(self, body):
        require("stream_options" not in body, "stream_options: Extra inputs are not permitted")
        messages = [_as_openai(message) for message in body["messages"]]
        roles = [message["role"] for message in messages]
        for before, role in pairwise(roles):
            require((before, role) != ("tool", "user"), "Unexpected role 'user' after role 'tool'")
            require(role != before or role == "tool", "conversation roles must alternate")
        require(roles[-1] in ("user", "tool"), "Expected last role User or Tool")
        for call in (call for message in messages for call in message.get("tool_calls", [])):
            require(re.fullmatch("[A-Za-z0-9]{9}", call["id"]), BAD_ID.format(call["id"]))
        return super().read(body | {"messages": messages})

    def stream(self, turn):
        """Its calls come whole."""
        content, ending = super().stream(replace(turn, calls=()))
        if calls := self.whole(turn)["choices"][0]["message"].get("tool_calls"):
            indexed = [call | {"index": index} for index, call in enumerate(calls)]
            ending[0] = self._chunk({"tool_calls": indexed}, "tool_calls")
        return content, ending

    def call_id(self, number):
        return f"mist{number:05}"


BAD_ID = "Tool call id was {} but must be a-z, A-Z, 0-9, with a length of 9."


def _as_openai(message):
    """Mistral also takes a list for any content, an empty list of calls, and objects."""
    message = {key: value for key, value in message.items() if value or key == "content"}
    if message["role"] != "user" and isinstance(content := message.get("content"), list):
        message["content"] = "".join(chunk.get("text", "") for chunk in content) or None
    for call in message.get("tool_calls", []):
        if not isinstance(arguments := call["function"]["arguments"], str):
            call["function"]["arguments"] = json.dumps(arguments)
    return message
