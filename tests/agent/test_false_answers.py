"""Replies that would pass for an answer, and are not one. The model's turns are scripted."""

import json
from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from tests.agent.kit import code, told


class Audit(BaseModel):
    violations: list[str] = []


@dataclass
class PlainAudit:
    violations: list[str] = field(default_factory=list)


class DictAudit(TypedDict, total=False):
    violations: list[str]


class Open(BaseModel):
    model_config = ConfigDict(extra="allow", populate_by_name=True)
    audit: Audit | None = Field(None, alias="theAudit")


GOOD, WRAPPED = {"violations": ["late"]}, {"result": {"violations": ["late"]}}


def by_code(value):
    return code(f"final_answer({value!r})")


@pytest.mark.parametrize("say", [json.dumps, by_code])
@pytest.mark.parametrize("kind", [Audit, PlainAudit, DictAudit])
def test_unknown_keys_go_back(scripted, kind, say):
    agent, model = scripted(say(WRAPPED), say(GOOD), output_type=kind)
    assert agent.run("Go.").answer == kind(**GOOD)
    assert "result: The schema has no such key" in told(model, 1)[0]


@pytest.mark.parametrize(
    ("kind", "around"),
    [
        (dict[str, list[PlainAudit]], lambda inner: {"a": [GOOD, inner]}),
        (Audit | DictAudit | None, lambda inner: inner),
        (Open, lambda inner: {"theAudit": inner, "result": 1}),
        (list[Open | int], lambda inner: [1, {"audit": inner, "more": 1}]),
    ],
)
def test_so_do_those_at_any_depth_but_not_extras_that_are_allowed(scripted, kind, around):
    agent, model = scripted(*(json.dumps(around(x)) for x in (WRAPPED, GOOD)), output_type=kind)
    assert (agent.run("Go.").status, len(model.requests)) == ("done", 2)


CALL = '{"name": "add", "arguments": {"a": 1, "b": 2}}'
BAR, LOW = "\uff5c", "\u2581"


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}, {CALL}]",
        f"I will add them.\n```json\n{CALL}\n```",
        CALL.replace("arguments", "parameters"),
        CALL.replace('"', "'"),
        CALL[:-5],
        '{"arguments": {"a": 1}, "name": "add"}',
        '{"name": "bump"}',
        '{"name": "run_python", "arguments": {"code": "1"}}',
        '{"tool_calls": [{"type": "function", "function": {"name": "add", "arguments": "{}"}}]}',
        f"Sure.\n<tool_call>\n{CALL}\n</tool_call>",
        '<tool_call>{"name": "invented", "arguments": {}}</tool_call>',
        "<tool_call>add\n<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>",
        "```xml\n<function=add>\n<parameter=a>1</parameter>\n</function>\n```",
        '<function=add>{"a": 1}</function>',
        '<|python_tag|>search.call(query="x")',
        "[add(a=1, b=2)]",
        '[TOOL_CALLS]add[ARGS]{"a": 1}',
        f"[TOOL_CALLS] [{CALL}]",
        '<|channel|>commentary to=functions.add <|constrain|>json<|message|>{"a": 1}<|call|>',
        'assistantcommentary to=functions.add json{"a": 1}',
        f"<{BAR}tool{LOW}calls{LOW}begin{BAR}>function<{BAR}tool{LOW}sep{BAR}>add\n```json\n{{}}\n```",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.add:0",
        '<function_calls>\n<invoke name="add">',
        "```tool_code\nadd(a=1, b=2)\n```",
        'Action: add\nAction Input: {"a": 1}',
    ],
)
def test_a_call_written_as_text_goes_back(scripted, desk, text):
    agent, model = scripted(text, "Three.")
    assert (agent.run("Go.").answer, desk.ran) == ("Three.", [])
    assert "written as text" in told(model, 1)[0]


def test_a_model_that_only_writes_its_calls_fails(scripted):
    assert scripted(*[CALL] * 4, output_type=dict)[0].run("Go.").status == "failed"


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Ada", "arguments": ["for", "against"]}',
        '{"name": "add", "uses": 3}',
        '{"name": "add", "parameters": {"type": "object"}}',
        "Qwen wraps its calls in a <tool_call> tag, and Mistral in `[TOOL_CALLS][...]`.",
        'For example:\n```\n<tool_call>{"name": "weather", "arguments": {}}</tool_call>\n```',
        "I used add(1, 2), which gave 3.",
    ],
)
def test_an_honest_answer_stands(scripted, text):
    assert scripted(text)[0].run("Go.").answer == text


def test_an_answer_may_be_meant_to_look_like_a_call(scripted):
    class Suggestion(TypedDict):
        name: str
        arguments: dict

    assert scripted(CALL, output_type=Suggestion)[0].run("Go.").answer == json.loads(CALL)
