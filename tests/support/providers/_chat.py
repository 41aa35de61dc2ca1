"""Chat Completions, as OpenAI serves it and as a local server does."""

from tests.support.providers._dialect import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Dialect,
    event,
    require,
    require_name,
    require_object_text,
    require_openai_function,
    require_text,
)
from tests.support.providers._images import read_data_url
from tests.support.providers._script import Conversation

_FINISH_REASONS = {"length": "length", "refusal": "content_filter"}


class OpenAIChat(Dialect):
    prefix = "openai-chat"
    default_model = "gpt-4.1"
    route = "/v1/chat/completions"
    shows_reasoning = False

    def read(self, body):
        require(body.get("tools") != [], "tools must not be empty")
        require(len(body.get("tools", [])) <= 128, "tools: array too long")
        seen = Conversation()
        for tool in body.get("tools", []):
            require_openai_function(tool["function"])
            seen.tools.append(tool["function"]["name"])
        open_calls = []
        for message in body["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in open_calls, "unexpected tool message")
                open_calls.remove(message["tool_call_id"])
                require(isinstance(message["content"], str), "a tool message holds only text")
                seen.results.append(require_text(message["content"]))
                continue
            require(not open_calls, "each call needs a tool message next")
            if message["role"] == "assistant":
                open_calls = self._calls(message)
            elif message["role"] == "user":
                seen.prompts.append(_user_text(message["content"], seen))
            else:
                seen.instructions += require_text(message["content"])
        require(not open_calls, "each call needs a tool message next")
        return seen

    def _calls(self, message):
        require(message.get("tool_calls") != [], "tool_calls must not be empty")
        calls = message.get("tool_calls", [])
        if not calls or message.get("content") is not None:
            require_text(message.get("content"))
        for call in calls:
            require(0 < len(call["id"]) <= 40, "invalid call id")
            require_name(call["function"]["name"])
            require_object_text(call["function"]["arguments"])
            if self.shows_reasoning:
                self.require_reasoning(call["id"], message.get("reasoning_content"), signed=False)
        ids = [call["id"] for call in calls]
        require(len(set(ids)) == len(ids), "call ids must be unique")
        return ids

    def whole(self, turn):
        message = {"role": "assistant", "content": turn.text or None, **self._reasoning(turn)}
        if turn.calls:
            message["tool_calls"] = [_call(call, call.text) for call in turn.calls]
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(turn)}
        return self._envelope("chat.completion", [choice]) | _usage()

    def stream(self, turn):
        deltas = [{"role": "assistant", "content": "", **self._reasoning(turn)}]
        deltas += [{"content": piece} for piece in self.pieces(turn.text)]
        for index, call in enumerate(turn.calls):
            deltas.append({"tool_calls": [{"index": index, **_call(call, "")}]})
            deltas += [
                {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
                for piece in self.pieces(call.text)
            ]
        usage = event(self._envelope("chat.completion.chunk", []) | _usage())
        ending = [self._chunk({}, _finish_reason(turn)), usage, "data: [DONE]\n\n"]
        return [self._chunk(delta, None) for delta in deltas], ending

    def _reasoning(self, turn):
        is_shown = self.shows_reasoning and turn.reasoning
        return {"reasoning_content": turn.reasoning} if is_shown else {}

    def _chunk(self, delta, finish_reason):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return event(self._envelope("chat.completion.chunk", [choice]))

    def _envelope(self, kind, choices):
        return {"id": "c1", "object": kind, "created": 1, "model": self.model, "choices": choices}


class Local(OpenAIChat):
    """Takes no key, wants its reasoning back, and knows none of OpenAI's later additions."""

    prefix = "openai"
    default_model = "local-model"
    key_header = None
    shows_reasoning = True

    def read(self, body):
        known = {"model", "messages", "tools", "tool_choice", "stream", "stream_options"}
        sampling = {"max_tokens", "temperature", "top_p", "reasoning_effort"}
        require(body.keys() <= known | sampling, f"unknown field among {list(body)}")
        require(all(m["role"] != "developer" for m in body["messages"]), "unknown role")
        require(all("strict" not in t["function"] for t in body.get("tools", [])), "unknown field")
        return super().read(body)


def _user_text(content, seen):
    if isinstance(content, str):
        return require_text(content)
    seen.images += [read_data_url(p["image_url"]["url"]) for p in content if "image_url" in p]
    require(len(seen.images) <= 500, "too many images")
    return "".join(require_text(part["text"]) for part in content if "image_url" not in part)


def _call(call, arguments):
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _finish_reason(turn):
    return _FINISH_REASONS.get(turn.finish, "tool_calls" if turn.calls else "stop")


def _usage():
    return {
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
        }
    }
