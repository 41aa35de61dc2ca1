"""The fakes do refuse: each case spoils one thing in a request that was accepted."""

import json

import httpx2

from enactor.models import ToolResult, ToolSpec
from tests.support.providers import Call, Say

SCHEMA = {
    "type": "object",
    "properties": {"kg": {"type": "integer"}},
    "required": ["kg"],
    "additionalProperties": False,
}
PATHS = {
    "anthropic": "/v1/messages",
    "openai-responses": "/responses",
    "openai-chat": "/chat/completions",
    "local": "/chat/completions",
    "gemini": "/v1beta/models/gemini-3-flash-preview:generateContent",
}
OPENAI = {"openai-responses", "openai-chat"}
SPOILERS = [
    # The providers that must refuse, the text replaced, its replacement, the reason given.
    (PATHS, '"Weighing."', '" "', "blank"),
    (PATHS, '"weigh"', '"we igh"', "invalid name"),
    (PATHS.keys() - {"gemini"}, '"call_1"', '""', "invalid call id"),
    ({"openai-chat", "local"}, "call_1", "c" * 41, "invalid call id"),
    ({"anthropic", "gemini"}, '{"kg": 4}', '"4"', "JSON object"),
    (OPENAI | {"local"}, '{\\"kg\\":4}', '{\\"kg\\":4,', "JSON object"),
    ({"gemini", "openai-responses"}, '"c2ln', '"AAAA', "altered reasoning"),
    ({"anthropic"}, '"c2ln', '"AAAA', "different conversation"),
    ({"anthropic"}, "Be brief.", "Be long.", "different conversation"),
    ({"gemini"}, "thoughtSignature", "other", "altered reasoning"),
    ({"local"}, "reasoning_content", "other", "altered reasoning"),
    (OPENAI | {"anthropic"}, 'Properties": false', 'Properties": true', "closed"),
    (OPENAI, '["kg"]', "[]", "required"),
    ({"anthropic"}, '"integer"', '"integer", "minimum": 1', "unsupported keyword"),
    ({"anthropic"}, '"tool_use_id": "', '"tool_use_id": "x', "needs a tool_result"),
    ({"openai-chat", "local"}, '"tool_call_id": "', '"tool_call_id": "x', "unexpected"),
    ({"openai-chat", "local"}, '"tool_calls": ', '"tool_calls": [], "x": ', "not be empty"),
    ({"gemini"}, "functionResponse", "other", "needs a response"),
    ({"local"}, '"system"', '"developer"', "unknown role"),
]


def test_a_spoiled_request_is_refused(serve, ask, provider):
    fake = serve(provider, Say("Weighing.", [Call("weigh", {"kg": 4})], reasoning="Hm."), "Done.")
    tools = [ToolSpec("weigh", "Weigh.", SCHEMA)]
    ask(fake, ask(fake, tools=tools), ToolResult("call_1", "weigh", "4"), tools=tools)
    accepted = json.dumps(fake.requests[-1].body)
    [key] = fake.env.values()
    headers = dict.fromkeys(["authorization", "x-goog-api-key"], key)

    with httpx2.Client(headers=headers, trust_env=False) as client:
        for providers, old, new, reason in SPOILERS:
            if provider in providers:
                spoiled = accepted.replace(old, new)
                response = client.post(fake.base_url + PATHS[provider], content=spoiled)
                assert response.status_code == 400
                assert reason in response.text, old
