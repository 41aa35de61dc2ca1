"""A schema is sent as written, and is strict only where that changes nothing."""

import pytest

from enactor.models import ToolSpec
from tests.support.providers import HttpError

TEXT = {"type": "string"}


def closed(required=True, **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties) if required else [],
        "additionalProperties": False,
    }


def sent_tools(fake):
    return [tool.get("function", tool) for tool in fake.requests[-1].body["tools"]]


NODE = {"$ref": "#/$defs/Node"}
SCHEMAS = {
    "plain": closed(a=TEXT, b={"type": "array", "items": closed(c=TEXT)}),
    "referring": closed(a=NODE) | {"$defs": {"Node": closed(b=TEXT)}},
    "optional": closed(required=False, a=TEXT | {"default": "x"}),
    "bounded": closed(a={"type": "integer", "minimum": 1}),
    "open": {"type": "object", "properties": {"a": TEXT}, "required": ["a"]},
    "mapping": closed(a={"type": "object", "additionalProperties": TEXT}),
    "anything": closed(a={}),
    "any_list": closed(a={"type": "array"}),
    "recursive": closed(a=NODE) | {"$defs": {"Node": closed(left=NODE, right=NODE)}},
}


@pytest.mark.parametrize(
    ("provider", "strict"),
    [
        ("anthropic", ["plain", "referring", "optional"]),
        ("openai-responses", ["plain", "referring", "bounded"]),
        ("openai-chat", ["plain", "referring", "bounded"]),
        ("local", []),
    ],
)
def test_which_schemas_are_strict(serve, ask, provider, strict):
    fake = serve(provider, "Hi.")
    ask(fake, tools=[ToolSpec(name, "A tool.", schema) for name, schema in SCHEMAS.items()])
    tools = sent_tools(fake)
    assert [tool["name"] for tool in tools if tool.get("strict")] == strict
    assert {t["name"]: t.get("parameters") or t["input_schema"] for t in tools} == SCHEMAS


def test_awkward_schemas_are_accepted(serve, ask, provider):
    schemas = SCHEMAS | {"bare": {"type": "object", "additionalProperties": False}}
    tools = [ToolSpec(name, "", schema) for name, schema in schemas.items()]
    assert ask(serve(provider, "Hi."), tools=tools).text == "Hi."


@pytest.mark.parametrize(
    ("schema", "admitted"),
    [
        (closed(a=TEXT), 20),
        (closed(required=False, a=TEXT, b=TEXT), 12),
        (closed(a={"anyOf": [TEXT, {"type": "null"}]}), 16),
    ],
)
def test_anthropic_limits_are_kept(serve, ask, schema, admitted):
    fake = serve("anthropic", "Hi.")
    ask(fake, tools=[ToolSpec(f"tool{number}", "A tool.", schema) for number in range(25)])
    assert sum("strict" in tool for tool in sent_tools(fake)) == admitted


def test_a_grammar_too_large_is_sent_again_without_strict(serve, ask):
    fake = serve("anthropic", HttpError(400, "The compiled grammar is too large."), "Hi.")
    assert ask(fake, tools=[ToolSpec("plain", "A tool.", SCHEMAS["plain"])]).text == "Hi."
    assert [b'"strict"' in request.raw for request in fake.requests] == [True, False]
