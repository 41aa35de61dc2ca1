"""Retries, and the messages for what retrying cannot fix."""

import socket
from types import SimpleNamespace

import pytest

from enactor._errors import ModelError
from enactor.models import ContextOverflow
from tests.support.providers import Call, Cut, HttpError, Say


def test_retry_after_is_honoured_up_to_a_cap(serve, ask, provider, delays):
    fake = serve(provider, HttpError(429, retry_after=7), HttpError(529, retry_after=999), "Hi.")
    assert ask(fake).text == "Hi."
    assert delays == [7, 60]


def test_retries_back_off_and_end(serve, ask, provider, delays):
    fake = serve(provider, *(HttpError(status) for status in (408, 409, 500, 502, 503)), "Late.")
    with pytest.raises(ModelError, match=r"after 5 attempts \(HTTP 503: Scripted failure\)"):
        ask(fake)
    assert len(fake.requests) == 5
    assert all(0.25 <= delay / 2**n <= 0.5 for n, delay in enumerate(delays))


@pytest.mark.parametrize("cleanly", [False, True])
def test_a_cut_reply_is_asked_for_again(serve, ask, provider, cleanly):
    cut = Cut(Say("Let me look.", [Call("wipe", {"path": "/some/where"})]), cleanly)
    fake, deltas = serve(provider, cut, Say("Let me look. Now.", [Call("look")])), []
    reply = ask(fake, deltas=deltas)
    assert [call.name for call in reply.calls] == ["look"]
    assert "".join(deltas) == reply.text


def test_a_different_text_after_a_cut_starts_a_new_line(serve, ask):
    deltas = []
    ask(serve("local", Cut("One two three"), "Other."), deltas=deltas)
    assert "".join(deltas) == "One two \nOther."


def test_a_wrong_key_fails_at_once_and_is_not_shown(serve, ask, provider, monkeypatch):
    fake = serve(provider, HttpError(401, "Unknown: sk-wrong-secret"))
    [variable] = fake.env
    monkeypatch.setenv(variable, "sk-wrong-secret")
    with pytest.raises(ModelError, match=f"HTTP 401.*Set {variable}") as caught:
        ask(fake)
    assert "secret" not in str(caught.value)
    assert len(fake.requests) == 1


def test_an_unknown_model_is_named(serve, ask, provider):
    fake = serve(provider)
    fake.model += "-typo"
    with pytest.raises(ModelError, match=r"-typo: no such model at http://127\.0\.0\.1"):
        ask(fake)
    assert len(fake.requests) == 1


def test_a_refused_connection_fails_soon(serve, ask, provider, delays):
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_but_deaf.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"cannot reach {url} after 3 attempts"):
            ask(SimpleNamespace(model=serve(provider).model, base_url=url))
    assert sum(delays) <= 1.5


def test_a_web_page_in_place_of_the_api_is_a_model_error(serve, ask, provider):
    with pytest.raises(ModelError, match="base_url"):
        ask(serve(provider, *[b"<html>\nWelcome</html>"] * 5))


def test_another_refusal_is_quoted_on_one_line(serve, ask):
    with pytest.raises(ModelError, match=r"\(HTTP 422: No tools here\)"):
        ask(serve("local", HttpError(422, "No tools\nhere.")))


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        ("anthropic", "prompt is too long: 210000 tokens > 200000 maximum"),
        ("openai-chat", "This model's maximum context length is 128000 tokens."),
        ("openai-responses", "Your input exceeds the context window of this model."),
        ("gemini", "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        ("local", "the request exceeds the available context size, try increasing it"),
        ("local", "You passed 4097 input tokens. However, the model's context length is only 4096"),
        ("local", "The input (9 tokens) is longer than the model's context length (8 tokens)."),
        ("local", "The prompt (length 9) is longer than the maximum model length of 8."),
        ("local", "This model's maximum prompt length is 8 but the request contains 9 tokens."),
        ("openrouter", "Input is too long for requested model."),
    ],
)
def test_context_overflow_has_its_own_error(serve, ask, provider, message):
    with pytest.raises(ContextOverflow, match="too long"):
        ask(serve(provider, HttpError(400, message)))
