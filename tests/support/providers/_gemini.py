"""Gemini's generateContent API, with the signature rules of Gemini 3."""

import base64
import json
import re

from tests.support.providers._dialect import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Dialect,
    event,
    require,
    require_text,
    sign,
)
from tests.support.providers._images import read_image
from tests.support.providers._script import Conversation

_FINISH_REASONS = {
    "stop": "STOP",
    "length": "MAX_TOKENS",
    "refusal": "SAFETY",
    "malformed": "MALFORMED_FUNCTION_CALL",
}


def _require_name(name):
    require(re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", name), f"invalid name {name!r}")
    return name


def _result_text(response):
    require(isinstance(response, dict), "response must be an object")
    value = next(iter(response.values())) if len(response) == 1 else response
    return value if isinstance(value, str) else json.dumps(value)


def _inline_data(part):
    return part.get("inlineData") or part.get("inline_data")


def _image(blob):
    return read_image(blob.get("mimeType") or blob["mime_type"], blob["data"], 20 * 10**6)


class Gemini(Dialect):
    prefix = "gemini"
    default_model = "gemini-3-flash-preview"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_header = "x-goog-api-key"
    base_path = ""
    route = "/v1beta/models/"

    def read(self, body):
        system = body.get("systemInstruction", {}).get("parts", [])
        seen = Conversation("".join(require_text(part["text"]) for part in system))
        for tool in body.get("tools", []):
            seen.tools += [_require_name(each["name"]) for each in tool["functionDeclarations"]]
        open_calls = []
        for content in body["contents"]:
            parts = content.get("parts")
            require(parts, "parts must not be empty")
            answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
            names = sorted(answer["name"] for answer in answers)
            require(names == sorted(open_calls), "each call needs a response, all in one turn")
            seen.results += [_result_text(answer["response"]) for answer in answers]
            inner = [part for answer in answers for part in answer.get("parts", [])]
            seen.images += map(_image, filter(None, map(_inline_data, [*inner, *parts])))
            unsigned = [p for p in parts if "text" in p and "thoughtSignature" not in p]
            texts = [require_text(part["text"]) for part in unsigned]
            if content["role"] == "user":
                seen.prompts += texts
            open_calls = self._calls([part for part in parts if "functionCall" in part])
        require(not open_calls, "each call needs a response, all in one turn")
        return seen

    def _calls(self, parts):
        for part in parts:
            arguments = part["functionCall"].get("args", {})
            require(isinstance(arguments, dict), "arguments must be a JSON object")
        if parts:
            require("thoughtSignature" in parts[0], "missing or altered reasoning")
            signature = base64.b64encode(base64.urlsafe_b64decode(parts[0]["thoughtSignature"]))
            self.require_reasoning(parts[0]["functionCall"].get("id"), signature.decode())
        return [part["functionCall"]["name"] for part in parts]

    def whole(self, turn):
        text = [{"text": turn.text}] if turn.text else []
        return self._response(text + self._signed_parts(turn), turn)

    def stream(self, turn):
        parts = [{"text": piece} for piece in self.pieces(turn.text)] + self._signed_parts(turn)
        events = [event(self._response([part])) for part in parts]
        return events, [event(self._response([{"text": ""}], turn))]

    def _signed_parts(self, turn):
        parts = [
            {"functionCall": {"name": call.name, "args": call.arguments or {}, "id": call.id}}
            for call in turn.calls
        ]
        if turn.reasoning and not parts:
            parts = [{"text": ""}]
        if parts:
            parts[0]["thoughtSignature"] = sign(turn.reasoning)
        return parts

    def _response(self, parts, ended_turn=None):
        candidate = {"content": {"role": "model", "parts": parts}}
        if ended_turn:
            candidate["finishReason"] = _FINISH_REASONS[ended_turn.finish]
        return {
            "candidates": [candidate],
            "modelVersion": self.model,
            "usageMetadata": {
                "promptTokenCount": INPUT_TOKENS,
                "cachedContentTokenCount": CACHED_TOKENS,
                "candidatesTokenCount": OUTPUT_TOKENS,
            },
        }

    def error(self, status, message):
        return {"error": {"code": status, "message": message}}
