"""What real servers refuse: stale or missing reasoning, an order of roles, a pattern, an image."""

import io
import json
from dataclasses import replace
from typing import Annotated

import PIL.Image
import pytest
from pydantic import Field

from enactor import Agent, ModelError, Tool, tool
from enactor.models import (
    ContextOverflow,
    Image,
    Reply,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
    stated_window,
    without_secrets,
)
from tests.support.providers import Call, HttpError, Say

PIL.Image.new("RGB", (4, 4)).save(_file := io.BytesIO(), "PNG")
PNG = _file.getvalue()
LOOK = ToolSpec("look", "Look.", {"type": "object"})
# Each by its own name, and as any compatible server.
SERVERS = [
    ("anthropic", "anthropic"),
    *(
        (name, prefix)
        for name in ("openrouter", "openrouter-claude")
        for prefix in ("openrouter", "openai")
    ),
    ("mistral", "mistral"),
    ("mistral", "openai"),
]


def named(prefix, fake):
    return f"{prefix}:{fake.model.partition(':')[2]}"


def thinking(name, **arguments):
    return Say(calls=[Call(name, arguments)], reasoning=f"I should use {name} now.")


def answered(reply, text="Seen."):
    return [reply, *(ToolResult(call.id, call.name, text) for call in reply.calls)]


def refusals_of(fake):
    """A server can only be found not to take `stream_options` by being sent them."""
    return [each for each in fake.refusals if "stream_options" not in each]


@tool(effect="read")
def ledger(page: int) -> str:
    """A page of the ledger."""
    return f"page {page}: " + "entry, " * 1300


@tool(effect="write")
def pay(cents: int) -> str:
    """Pay."""
    return f"paid {cents}"


@pytest.mark.slow
@pytest.mark.parametrize(("provider", "prefix"), SERVERS)
def test_a_switch_of_route_a_shortened_history_and_a_resume(serve, provider, prefix, tmp_path):
    fake = serve(
        provider,
        thinking("ledger", page=0),
        *(thinking("run_python", code=f"print(ledger({n})[:5000])") for n in range(1, 6)),
        thinking("run_python", code=f"receipt = pay(len(result_1))\nshow({PNG!r})"),
        thinking("run_python", code="final_answer(receipt)"),
        thinking("run_python", code="print(receipt.upper())"),
        lambda seen: seen.results[-1].strip(),
        window=8000,
    )
    options = {"base_url": fake.base_url, "journal": tmp_path / "runs.db"}
    with Agent(named(prefix, fake), [ledger, pay], **options) as agent:
        paused = agent.run("What is on the first page of the ledger?")
    assert (paused.error, paused.status) == (None, "paused")
    with Agent(named(prefix, fake), [ledger, pay], **options) as agent:
        done = agent.resume(paused, approve=paused.pending)
        again = agent.run("Louder.", after=done, instructions="Shout.")

    assert (done.error, done.answer, again.answer) == (None, "paid 9108", "PAID 9108")
    assert len({step.mode for step in done.steps}) == 2
    assert fake.overflows
    assert fake.requests[-3].conversation.images
    assert refusals_of(fake) == []


@pytest.mark.parametrize("change", ["nothing", "instructions", "tools", "result"])
@pytest.mark.parametrize(("provider", "prefix"), SERVERS[:5])
def test_only_reasoning_that_is_bound_to_another_prefix_is_dropped(
    serve, ask, provider, prefix, change
):
    fake = serve(provider, *[thinking("look")] * 3, "Done.", model_name="any/name")
    how = {"model": named(prefix, fake), "tools": [LOOK]}
    history = answered(ask(fake, **how))
    history += answered(ask(fake, *history, **how))
    if change == "result":
        history[1] = replace(history[1], text="Shorter.")
    how |= {
        "instructions": {"instructions": "Be long."},
        "tools": {"tools": [LOOK, replace(LOOK, name="more")]},
    }.get(change, {})
    history += answered(ask(fake, *history, **how))

    assert ask(fake, *history, **how).text == "Done."
    kept = 3 if provider == "openrouter" else {"nothing": 3, "result": 2}.get(change, 1)
    assert fake.requests[-1].raw.count(b"I should use look now.") == kept
    assert fake.refusals == []


def test_reasoning_that_is_refused_all_the_same_is_dropped_for_good(serve, ask):
    """As when the last release stored it, with no note of its prefix."""
    fake = serve("anthropic", thinking("look"), thinking("look"), "Done.")
    first = ask(fake, tools=[LOOK])
    history = answered(replace(first, raw=first.raw.replace(b"enactor_prefix", b"other")))
    history += answered(ask(fake, *history, tools=[LOOK], instructions="Be long."))
    assert ask(fake, *history, tools=[LOOK], instructions="Be long.").text == "Done."
    assert len(fake.refusals) == 1


def test_a_server_that_wants_even_stale_reasoning_gets_it(serve, ask):
    refusal = HttpError(400, "Expected `thinking` or `redacted_thinking`, but found `tool_use`.")
    fake = serve("anthropic", thinking("look"), refusal)
    with pytest.raises(ModelError):  # this fake binds it too
        ask(fake, *answered(ask(fake, tools=[LOOK])), tools=[LOOK], instructions="Be long.")
    assert [b"I should" in request.raw for request in fake.requests[1:3]] == [False, True]


@pytest.mark.parametrize("prefix", ["openrouter", "openai"])
def test_reasoning_details_of_a_whole_reply_go_back(serve, ask, prefix):
    fake = serve("openrouter", *[thinking("look")] * 2, *["Done."] * 2, streams=False)
    how = {"model": named(prefix, fake), "tools": [LOOK]}
    assert ask(fake, *answered(ask(fake, **how)), **how).text == "Done."
    assert fake.refusals == []


@pytest.mark.parametrize("prefix", ["mistral", "openai", "openai-chat", "ollama", "vllm"])
def test_a_history_from_elsewhere_suits_mistral(serve, ask, prefix):
    fake = serve("mistral", "Done.")
    call = ToolCall("toolu_01ABCDEFGHIJKLMNOP", "look", "{}")
    shown = ToolResult(call.id, "look", "Seen.", images=[Image(PNG, "image/png", 4, 4)])
    history = [
        UserMessage("Now."),
        Reply(calls=[call]),
        shown,
        UserMessage("A."),
        UserMessage("B."),
    ]
    assert ask(fake, *history, model=named(prefix, fake), tools=[LOOK]).text == "Done."
    seen = fake.requests[-1].conversation
    assert (seen.prompts[0], seen.prompts[-1][-4:], len(seen.images)) == ("Go.\n\nNow.", "A.B.", 1)
    assert not [each for each in fake.refusals if "role" in each]


def test_a_server_that_will_not_stream_is_asked_once(serve):
    refusal = HttpError(400, "Your organization must be verified to stream this model.")
    fake = serve("openai-responses", refusal, "One.", "Two.")
    with Agent(fake.model, base_url=fake.base_url, mode="direct") as agent:
        assert [agent.run("Go.").answer for _ in range(2)] == ["One.", "Two."]
    assert [bool(request.body.get("stream")) for request in fake.requests] == [True, False, False]


@pytest.mark.parametrize(
    "words",
    [
        "You passed 4097 input tokens. However, the model's context length is only 4096 tokens",
        "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
        "The prompt (length 5000) is longer than the maximum model length of 4096.",
        "Prompt contains 5000 tokens, too large for model with 4096 maximum context length",
    ],
)
def test_the_window_is_read_from_a_refusal(serve, ask, words):
    with pytest.raises(ContextOverflow) as caught:
        ask(serve("local", HttpError(400, words)))
    assert stated_window(caught.value) == 4096


@pytest.mark.parametrize(
    ("provider", "status", "words"),
    [
        ("local", 500, "this model is missing data required for image input"),
        ("openrouter", 404, "No endpoints found that support image input"),
        ("local", 400, "unknown variant `image_url`, expected `text`"),
    ],
)
@pytest.mark.parametrize("in_text", [False, True])
def test_an_image_gives_way_to_a_note(serve, ask, provider, status, words, in_text):
    images, refusal = [Image(PNG, "image/png", 4, 4)], HttpError(status, words)
    history = [
        Reply(calls=[ToolCall("a", "look", "{}")]),
        ToolResult("a", "look", "1", images=images),
    ]
    if in_text:
        history = [Reply("```python\nshow(chart)\n```"), UserMessage("1", images)]
    fake = serve(provider, refusal, "Done.", refusal)
    assert ask(fake, *history).text == "Done."
    assert b"1 image(s) left out" in fake.requests[-1].raw
    with pytest.raises(ModelError, match="takes no images"):  # the user's own is not optional
        ask(fake, Reply("Hello."), UserMessage("What is this?", images))


@pytest.mark.parametrize("provider", ["openai-responses", "openai-chat", "local", "openrouter"])
def test_a_pattern_that_is_not_sent_is_still_enforced(serve, provider):
    def greet(
        name: Annotated[str, Field(pattern=r"^[\p{L} ]+$")],
        pattern: Annotated[str, Field(pattern=r"^[a-z]\d*$")] = "a",
    ) -> str:
        return f"Hello, {name}."

    calls = [Call("greet", {"name": "R2"}), Call("greet", {"name": "Zoë"})]
    fake = serve(provider, calls, "Done.")
    with Agent(fake.model, [greet], base_url=fake.base_url, mode="direct") as agent:
        done = agent.run("Go.")
    assert [call.status for call in done.steps[0].calls] == ["invalid", "ok"]
    assert fake.refusals == []
    assert b"^[a-z]" in fake.requests[0].raw


def test_patterns_are_found_wherever_a_schema_can_hold_them(serve, ask):
    text = {"type": "string", "pattern": "^(?!_).+$"}
    rows = {"patternProperties": {r"^\p{Lu}": text}, "additionalProperties": False}
    fields = {"a": {"anyOf": [{"items": text}]}, "b": rows, "c": {"default": {"pattern": "(?!"}}}
    fake = serve("local", "Hi.")
    ask(fake, tools=[ToolSpec("put", "", {"properties": fields, "$defs": {"T": text}})])
    sent = fake.requests[0].body["tools"][0]["function"]["parameters"]
    assert (json.dumps(sent).count("pattern"), sent["properties"]["b"]) == (1, {})
    assert sent["properties"]["c"] == fields["c"]


def test_a_server_with_fewer_patterns_gets_none(serve, ask):
    fake = serve("local", HttpError(500, "Pattern must start with '^' and end with '$'"), "Hi.")
    ask(fake, tools=[ToolSpec("put", "", {"properties": {"a": {"pattern": "x"}}})])
    assert [b"pattern" in request.raw for request in fake.requests] == [True, False]


@pytest.mark.parametrize(
    ("count", "mode", "searches"),
    [(128, "direct", False), (130, "direct", True), (128, "auto", True)],
)
def test_more_tools_than_a_request_holds_are_searched(serve, count, mode, searches):
    schema = {"type": "object"}
    tools = [
        Tool.from_schema(f"t{n}", "Do.", schema, lambda: 1, effect="read") for n in range(count)
    ]
    fake = serve("openai-chat", "Hi.")
    with Agent(fake.model, tools, base_url=fake.base_url, mode=mode) as agent:
        assert agent.run("Go.").answer == "Hi."
    assert ("search_tools" in fake.requests[0].conversation.tools) == searches


@pytest.mark.parametrize(
    "provider", ["anthropic", "openai-responses", "gemini", "local", "mistral", "openrouter"]
)
def test_a_query_in_base_url_comes_after_the_path(serve, ask, provider):
    fake = serve(provider, "Hi.")
    fake.base_url += "?api-version=2026-01-01&code=a%2Bb"
    assert ask(fake).text == "Hi."
    assert fake.paths[0].endswith("api-version=2026-01-01&code=a%2Bb")
    assert without_secrets(fake.base_url).endswith("?api-version=2026-01-01")


@pytest.mark.parametrize("path", ["", "/openai/deployments/gpt-4.1"])
def test_azure_finds_its_deployment(serve, ask, path):
    fake = serve("azure", "Hi.")
    fake.base_url += f"{path}?api-version=2026-01-01"
    assert ask(fake).text == "Hi."
    assert fake.paths == ["/openai/deployments/gpt-4.1/chat/completions?api-version=2026-01-01"]
