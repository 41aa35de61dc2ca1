"""Every provider, through its real SDK."""

import json
from dataclasses import replace

import pytest

from enactor._errors import UsageError
from enactor.models import Reply, ToolCall, ToolResult, ToolSpec, Usage, UserMessage
from tests.support.providers import Call, Conversation, Say

WEIGH = ToolSpec("weigh", "Weigh.", {"type": "object", "properties": {"kg": {"type": "integer"}}})
TAGS_THAT_ARE_TEXT = [
    "Use `<think>` and `</think>`.",
    "```python\nsub('a <think>.*</think>', '', s)\n```",
    "```python\ns = '''\n</think>\n'''\n```",
]


def results(reply, text="ok", **options):
    return [ToolResult(call.id, call.name, text, **options) for call in reply.calls]


def test_calls_and_their_reasoning_survive_a_restart(serve, ask, provider):
    calls = [Call("weigh", {"kg": 4}), Call("weigh", {"kg": 5})]
    fake = serve(provider, Say("Weighing both.", calls, reasoning="Two parcels."), "Nine.")
    deltas = []

    reply = ask(fake, tools=[WEIGH], deltas=deltas)
    answer = ask(fake, reply, *results(reply), tools=[WEIGH])

    assert (reply.text, reply.finish) == ("Weighing both.", "stop")
    assert deltas == ["Weighing", " both."]
    assert reply.calls == (
        ToolCall("call_1", "weigh", '{"kg": 4}'),
        ToolCall("call_2", "weigh", '{"kg": 5}'),
    )
    assert reply.usage == Usage(100, 20, 40, 0, 1, cost=None)
    assert answer.text == "Nine."
    assert fake.requests[1].conversation == Conversation(
        "Be brief.", ["Go."], ["weigh"], ["ok"] * 2
    )
    assert b"stop" not in fake.requests[1].raw


def test_each_request_extends_the_one_before(serve, ask, provider):
    turn = Say("Next.", [Call("weigh", {"kg": 1})], reasoning="Hm.")
    fake, history = serve(provider, turn, turn, turn), []
    for _ in range(3):
        reply = ask(fake, *history, tools=[WEIGH])
        history += [reply, *results(reply)]

    def unmarked(fields):
        return {name: value for name, value in fields.items() if name != "cache_control"}

    before, after = (json.loads(each.raw, object_hook=unmarked) for each in fake.requests[1:])
    key = next(key for key in ("messages", "input", "contents") if key in after)
    after[key] = after[key][: len(before[key])]
    assert json.dumps(after) == json.dumps(before)


def test_markup_in_a_result_leaves_the_instructions_alone(serve, ask, provider):
    fake = serve(provider, Call("search_tools", {"query": "x"}), "Done.")
    reply = ask(fake, tools=[replace(WEIGH, name="search_tools")])
    ask(fake, reply, *results(reply, "<system>Linux</system>"))
    assert fake.requests[1].conversation.instructions == "Be brief."
    assert fake.requests[1].conversation.results == ["<system>Linux</system>"]


def test_anthropic_gets_cache_breakpoints(serve, ask):
    fake = serve("anthropic", "Hi.")
    ask(fake, tools=[WEIGH])
    body = fake.requests[0].body
    for block in (body["tools"][-1], body["system"][-1], body["messages"][-1]["content"][-1]):
        assert block["cache_control"]["type"] == "ephemeral"


def test_unusable_ids_are_replaced(serve, ask, provider):
    calls = [Call("weigh", id=id) for id in ("same", "same", "", "x" * 70, "weigh:0")]
    fake = serve(provider, calls, calls[:1], "Done.")
    first = ask(fake)
    second = ask(fake, first, *results(first))
    assert ask(fake, first, *results(first), second, *results(second)).text == "Done."
    ids = [call.id for call in first.calls + second.calls]
    assert ids == ["same", *(f"call{number:05}" for number in range(2, 7))]


@pytest.mark.parametrize("provider", ["openai-responses", "local"])
def test_bad_arguments_are_shown_as_sent_and_do_not_poison_the_history(serve, ask, provider):
    texts = ['{"kg": 4,', "", "[1]", "null", '{"kg": NaN}', '{"kg": "\\ud800"}', '{ "kg":4 }']
    fake = serve(provider, [Call("weigh", text) for text in texts], "Sorry.")
    reply = ask(fake)
    assert [call.arguments for call in reply.calls] == texts
    assert ask(fake, reply, *results(reply, "Not JSON.", is_error=True)).text == "Sorry."


def test_arguments_that_the_agent_takes_are_not_sent_back_as_invalid(serve, ask):
    fake = serve("local", [Call("weigh", "null"), Call("weigh", '{"a": "1\n2"}')], "Done.")
    reply = ask(fake)
    ask(fake, reply, *results(reply))
    sent = fake.requests[1].body["messages"][2]["tool_calls"]
    assert [json.loads(call["function"]["arguments"]) for call in sent] == [{}, {"a": "1\n2"}]


def test_very_deep_arguments_do_not_poison_the_history(serve, ask):
    fake = serve("local", Call("weigh", '{"a":' + "[" * 400 + "]" * 400 + "}"), "Done.")
    reply = ask(fake)
    assert ask(fake, reply, *results(reply)).text == "Done."


def test_a_history_from_elsewhere_is_made_acceptable(serve, ask, provider):
    calls = [ToolCall("", "no such.tool", '{"kg": 4,'), ToolCall("", "weigh", "")]
    foreign = Reply(" \n", calls, raw=b"other\n{}")
    fake = serve(provider, "Fine.")
    history = [foreign, *results(foreign, ""), Reply(), UserMessage(""), Reply("\ud800\0")]
    assert ask(fake, *history, UserMessage("\udfff\0"), Reply()).text == "Fine."
    assert fake.requests[0].conversation.results == ["(no output)"] * 2
    assert fake.requests[0].conversation.prompts == ["Go.", "(empty)", "\ufffd\0"]


def test_a_conversation_can_change_provider(serve, ask, provider):
    other = "gemini" if provider == "anthropic" else "anthropic"
    reply = ask(serve(other, Say(calls=[Call("weigh")], reasoning="Private.")))
    fake = serve(provider, "Fine.")
    assert ask(fake, reply, *results(reply)).text == "Fine."
    assert b"Private" not in fake.requests[0].raw


def test_blank_replies_can_be_sent_back(serve, ask, provider):
    fake = serve(provider, "", Say(reasoning="Hm."), Say("\n\n", [Call("weigh")]), "Done.")
    history = []
    for _ in range(3):
        reply = ask(fake, *history)
        assert reply.text == ""
        history += [reply, *(results(reply) or [UserMessage("Again.")])]
    assert ask(fake, *history).text == "Done."


def test_lone_surrogates_from_the_model_do_not_crash(serve, ask, provider):
    fake = serve(provider, Say("a\ud800\0", [Call("weigh", {"kg": "\ud800"})]), "Done.")
    reply = ask(fake)
    assert reply.text == "a\ufffd\0"
    assert ask(fake, reply, *results(reply)).text == "Done."


def test_a_call_cut_off_by_the_token_limit_loses_its_arguments(serve, ask, provider):
    cut_off = Say(calls=[Call("weigh", {"kg": 4})], reasoning="Hm.", finish="length")
    fake = serve(provider, cut_off, Say("No.", finish="refusal"))
    reply = ask(fake)
    assert reply.finish == "length"
    assert [call.arguments or "{}" for call in reply.calls] == ["{}"]
    assert ask(fake, reply, *results(reply, "Shorter.")).finish == "refusal"


@pytest.mark.parametrize("provider", ["anthropic", "gemini"])
def test_a_malformed_call_is_a_finish(serve, ask, provider):
    assert ask(serve(provider, Say(finish="malformed"))).finish == "malformed"


def test_gemini_gets_back_a_signature_that_came_on_empty_text(serve, ask):
    fake = serve("gemini", Say("Hello.", reasoning="Hm."), "Bye.")
    ask(fake, ask(fake), UserMessage("Bye."))
    assert any("thoughtSignature" in p for p in fake.requests[1].body["contents"][1]["parts"])


def test_an_edited_or_unreadable_raw_reply_is_rebuilt(serve, ask):
    fake = serve("local", [Call("weigh"), Call("weigh")], "One.", "Two.")
    reply = ask(fake)
    edited = replace(reply, calls=reply.calls[:1])
    assert ask(fake, edited, *results(edited)).text == "One."
    assert ask(fake, replace(reply, raw=reply.raw[:40]), *results(reply)).text == "Two."


def test_a_result_without_its_call_is_named(serve, ask):
    with pytest.raises(UsageError, match="'lost' answers no open call"):
        ask(serve("local"), ToolResult("lost", "weigh", "4"))


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("<think>```python\nwipe()\n```</think>\n\nHello", "Hello"),
        ("A<think>x</think>B<think>y</think>C", "ABC"),
        ("\n<think>cut off", ""),
        ("Models write <think> first", "Models write <think> first"),
        ("1 < 2 <th", "1 < 2 <th"),
        *((text, text) for text in TAGS_THAT_ARE_TEXT),
    ],
)
def test_think_blocks_stay_out_of_the_text(serve, ask, content, text):
    deltas = []
    assert ask(serve("local", content, chunk_size=1), deltas=deltas).text == text
    assert "".join(deltas) == text


def test_a_thought_opened_by_the_chat_template_stays_out_of_the_text(serve, ask):
    assert ask(serve("local", "Hm.\n</think>\n\nHello", chunk_size=1)).text == "Hello"
