"""Replies as open models and their servers garble them, where the meaning is still plain."""

import json

import pytest

from enactor import Agent
from enactor.models import ScriptedModel, ToolCall
from tests.agent.kit import Desk, as_turn, call, echo, last_result
from tests.support.providers import Call, FakeProvider


def run(*turns, tools=(), **options):
    with Agent(ScriptedModel(list(map(as_turn, turns))), tools=tools, **options) as agent:
        return agent.run("Go.")


@pytest.mark.parametrize(
    "name",
    [
        "add<|channel|>commentary",
        "add<|channel|>commentary json",
        "add <|constrain|>json",
        "assistant<|channel|>commentary to=functions.add",
        "functions.add",
        "functions.add:0",
        "default_api.add",
        "[TOOL_CALLS]add[ARGS]",
        "<function=add>",
        "add</arg_value>",
        " add\n",
        "add()",
    ],
)
def test_markup_around_a_name_is_dropped(name):
    done = run(call(name, a=1, b=2), echo, tools=Desk().tools, mode="direct")
    assert done.answer == "3"


def test_the_server_gets_no_markup_back_in_the_history():
    garbled = Call("add<|channel|>commentary", {"a": 1, "b": 2})
    with (
        FakeProvider("local", [[garbled], last_result]) as fake,
        Agent(fake.model, Desk().tools, base_url=fake.base_url, mode="direct") as agent,
    ):
        assert agent.run("Go.").answer == "3"
    assert "<|channel|>" not in json.dumps(fake.requests[-1].body)


def test_so_it_is_around_run_python():
    assert (
        run(call("run_python<|channel|>analysis", code="6 * 7"), echo, mode="code").answer == "42"
    )


@pytest.mark.parametrize("name", ["bump<|channel|>commentary add", "other.bump", "bumps<|end|>"])
def test_no_tool_is_guessed(name):
    desk = Desk()
    assert "no tool named" in run(call(name), echo, tools=desk.tools, mode="direct").answer
    assert desk.ran == []


def test_arguments_that_were_encoded_twice():
    twice = ToolCall("1", "add", json.dumps(json.dumps({"a": 1, "b": 2})))
    assert run(twice, echo, tools=Desk().tools, mode="direct").answer == "3"


@pytest.mark.parametrize(
    "form",
    [
        "```json\n{}",
        "Here it is:\n```json\n{}\n",
        "```\n{}\n``",
        "```json\n{}\nHope that helps.",
        "{}\n```",
        "~~~json\n{}\n~~~",
        "````json5\n{}\n````",
        "```json {}```",
        "{}",
    ],
)
@pytest.mark.parametrize("answer", [{"a": "b"}, {"a": '```json\n{"c": "d"}\n```'}])
def test_an_answer_is_read_whatever_became_of_its_fence(form, answer):
    done = run(form.format(json.dumps(answer)), output_type=dict[str, str], mode="direct")
    assert done.answer == answer


@pytest.mark.parametrize(
    "text", ["```json\n[1]\n```\nOr rather:\n```json\n[2]", "```json\n[1]\n[2]", "```json\n[1, 2"]
)
def test_rival_or_unfinished_answers_go_back(text):
    assert run(text, "[3]", output_type=list[int], mode="direct").answer == [3]
