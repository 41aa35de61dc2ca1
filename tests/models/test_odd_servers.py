"""Replies that the fake providers would never give, sent as raw bytes."""

import json

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse

from enactor._errors import ModelError
from enactor.models._adapter.failures import UnfinishedReply, finish_of, require_end, retry_delay
from tests.support.providers._dialect import event


def stream(*deltas, **fields):
    choices = [*({"delta": delta} for delta in deltas), {"delta": None, "finish_reason": "stop"}]
    return "".join(event({"choices": [choice], **fields}) for choice in choices).encode()


def fragment(id, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": 0, "id": id, "function": function}]}


@pytest.mark.parametrize(
    ("arguments", "text"), [({"a": 1}, '{"a": 1}'), ([1], "[1]"), (None, ""), ("{}", "{}")]
)
@pytest.mark.parametrize("streamed", [False, True])
def test_a_bare_reply_is_read_alike_whole_and_streamed(serve, ask, streamed, arguments, text):
    message = fragment(None, None, arguments)
    whole = json.dumps({"choices": [{"message": message}], "usage": {}}).encode()
    [call] = ask(serve("local", *([stream(message)] if streamed else [whole] * 2))).calls
    assert (call.id, call.name, call.arguments) == ("call00001", "", text)


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([("1", "f", "{"), ("2", "g", "{"), (None, None, "}")], ["f{", "g{}"]),
        ([("1", "f", "{}"), ("2", "f", "{}")], ["f{}", "f{}"]),
        ([("", "f", "{}"), ("", "f", "{}")], ["f{}", "f{}"]),
        ([("1", "f", "{"), ("1", "f", "}")], ["f{}"]),
        ([("1", "f", "{"), ("2", "f", "}")], ["f{}"]),
        ([("1", "f", ""), (None, "g", "{}")], ["fg{}"]),
        ([("1", "f", "{}"), ("1", "f", "{}")], ["f{}{}"]),  # sent again, so it must not run twice
    ],
)
def test_streamed_calls_with_one_index(serve, ask, fragments, calls):
    reply = ask(serve("local", stream(*(fragment(*each) for each in fragments))))
    assert [call.name + call.arguments for call in reply.calls] == calls


def test_usage_in_every_chunk_is_counted_once(serve, ask):
    counted = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    usage = ask(serve("local", stream({"content": "a"}, {"content": "b"}, usage=counted))).usage
    assert (usage.input_tokens, usage.output_tokens) == (10, 2)


@pytest.mark.parametrize("streamed", [False, True])
def test_json_of_another_shape_is_a_model_error(serve, ask, provider, streamed):
    body = json.dumps({"choices": [None], "candidates": [{"content": 1}]}).encode()
    with pytest.raises(ModelError, match="base_url"):
        ask(serve(provider, *[b"data: []\n\n" if streamed else body] * 10))


def test_an_error_under_status_200_is_quoted(serve, ask):
    with pytest.raises(ModelError, match=r"\(No model is loaded\)"):
        ask(serve("local", *[b'{"error": {"message": "No model is loaded"}}'] * 10))


def test_a_missing_signature_is_named_at_once(serve, ask):
    fake = serve(
        "gemini", event({"candidates": [{"finishReason": "MISSING_THOUGHT_SIGNATURE"}]}).encode()
    )
    with pytest.raises(ModelError, match="lacks its signature"):
        ask(fake)
    assert len(fake.requests) == 1


def ended_with(reason):
    return ModelResponse([], provider_details={"finish_reason": reason})


@pytest.mark.parametrize("reason", ["server_timeout", "insufficient_system_resource", "OTHER"])
def test_a_reply_that_the_server_abandoned_is_unfinished(reason):
    with pytest.raises(UnfinishedReply, match=reason):
        require_end(ended_with(reason))


@pytest.mark.parametrize(
    ("reason", "finish"), [("model_length", "length"), ("LANGUAGE", "refusal"), ("eos", "stop")]
)
def test_other_words_for_a_finish(reason, finish):
    require_end(ended_with(reason))
    assert finish_of(ended_with(reason)) == finish


@pytest.mark.parametrize(("status", "hint"), [(500, "false"), (400, "true")])
def test_the_server_may_say_whether_to_retry(status, hint):
    failure = ModelHTTPError(status, "any", headers={"x-should-retry": hint})
    assert (retry_delay(failure, 1) is not None) == (hint == "true")
