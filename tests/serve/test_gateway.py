"""`POST /v1/messages`, through the real SDK, server and sandbox. The model's turns are scripted."""

import base64
import io
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial

import anthropic
import PIL.Image
import pytest
from anthropic.tools.memory import BetaLocalFilesystemMemoryTool

from enactor.journal import reading
from enactor.serve._viewer.approvals import Question
from tests.support.gateway import (
    ASK,
    CODE,
    TOOLS,
    continued,
    gateway_to,
    kinds,
    python,
    repeat_result,
    request,
    result,
    scripted_model,
    tool,
    uses,
)
from tests.support.providers import Call, Cut, HttpError, Say
from tests.support.providers._dialect import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS
from tests.support.server import OTHER_KEY

FROM_CODE = "code_execution_20260120"
TWO_CALLS = python("import asyncio\nprint(await asyncio.gather(double({'n': 1}), double(n=2)))")
INSERT = {"command": "insert", "path": "/a", "insert_line": 1}
TEAM = [f"E{number:02}" for number in range(20)]
AUDIT = python("""\
import asyncio, json
team = json.loads(await get_team({}))
filed = await asyncio.gather(*[get_expenses({"employee_id": id}) for id in team])
totals = {id: sum(row["amount"] for row in json.loads(rows)) for id, rows in zip(team, filed)}
print("Over budget:", [id for id in team if totals[id] > 5100])
""")
VERDICT = "Over budget: ['E18', 'E19']"


@pytest.fixture(scope="module")
def model():
    with scripted_model() as model:
        yield model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    (folder / "enactor.toml").write_text('[policy]\ndeny = ["forbidden"]\nask = ["double"]\n')
    return folder


@pytest.fixture(scope="module")
def gateway(model, folder):
    with gateway_to(model, folder) as gateway:
        yield gateway


@pytest.fixture
def paused(gateway, model):
    model.says(Say(calls=[TWO_CALLS], reasoning="I need both."), repeat_result)
    return gateway.create()


@anthropic.beta_tool(allowed_callers=[FROM_CODE])
def get_team() -> str:
    """The ids of the team's members."""
    return json.dumps(TEAM)


@anthropic.beta_tool(allowed_callers=[FROM_CODE])
def get_expenses(employee_id: str) -> str:
    """The line items that one employee filed."""
    amount = 6 * int(employee_id[1:])
    return json.dumps([{"receipt": f"RECEIPT-{n}", "amount": amount} for n in range(50)])


def assert_audited(responses, model):
    assert [kinds(each) for each in responses] == [
        ["text", "server_tool_use", "tool_use"],
        ["tool_use"] * 20,
        ["code_execution_tool_result", "text"],
    ]
    code = responses[0].content[1]
    assert code.input == AUDIT.arguments
    assert {(use.caller.type, use.caller.tool_id) for use in uses(responses[1])} == {
        (FROM_CODE, code.id)
    }
    ran, answer = responses[2].content
    assert (ran.tool_use_id, ran.content.stdout) == (code.id, f"{VERDICT}\n")
    assert (answer.text, responses[2].stop_reason) == (VERDICT, "end_turn")
    assert len(model.requests) == 2
    assert not any(b"RECEIPT" in each.raw or b"E07" in each.raw for each in model.requests)


@pytest.mark.parametrize("way", ["create", "streamed"])
def test_the_expense_audit(gateway, model, way):
    model.says(Say("I will add them up.", [AUDIT]), repeat_result)
    functions = {each.name: each for each in (get_team, get_expenses)}
    tools = [CODE, *(each.to_dict() for each in functions.values())]
    arguments, responses = {"messages": ASK}, []
    while not responses or responses[-1].stop_reason == "tool_use":
        responses.append(last := getattr(gateway, way)(tools=tools, **arguments))
        results = [result(use, functions[use.name].call(use.input)) for use in uses(last)]
        arguments = continued(arguments["messages"], last, results)

    assert_audited(responses, model)
    assert [each.usage.output_tokens for each in responses] == [OUTPUT_TOKENS, 0, OUTPUT_TOKENS]
    assert responses[0].usage.input_tokens == INPUT_TOKENS - CACHED_TOKENS
    assert datetime.now(UTC) < responses[0].container.expires_at < last.container.expires_at


@pytest.mark.parametrize("stream", [False, True])
def test_the_expense_audit_through_the_tool_runner(gateway, model, stream):
    model.says(Say("I will add them up.", [AUDIT]), repeat_result)
    arguments = request(tools=[CODE, get_team, get_expenses], stream=stream)
    runner = gateway.sdk.beta.messages.tool_runner(**arguments)

    assert_audited([each.get_final_message() if stream else each for each in runner], model)


def test_the_older_code_tool_has_its_own_caller(gateway, model):
    model.says(TWO_CALLS)
    older = "code_execution_20250825"
    tools = [CODE | {"type": older}, tool("double", [older], n="integer")]
    arguments = request(tools=tools, betas=["advanced-tool-use-2025-11-20"])

    assert uses(gateway.sdk.beta.messages.create(**arguments))[0].caller.type == older


def test_text_streams_as_the_model_gives_it(gateway, model):
    model.says("A reply that comes in several pieces.")
    with gateway.stream(tools=[]) as stream:
        pieces = list(stream.text_stream)

    assert len(pieces) > 3
    assert "".join(pieces) == "A reply that comes in several pieces."


def test_streamed_text_that_proves_to_be_reasoning_hides_no_block(gateway, model):
    model.says(Say("Let me think it over.\n</think>", [python("1")]), "One.")

    assert kinds(gateway.streamed())[-3:] == [
        "server_tool_use",
        "code_execution_tool_result",
        "text",
    ]


def test_empty_replies_are_retried_and_then_named(gateway, model):
    model.says(Say(), "Hello.", *[Say()] * 5)

    assert gateway.create().content[0].text == "Hello."
    with pytest.raises(anthropic.InternalServerError, match="reply was empty"):
        gateway.create()


@pytest.mark.parametrize(("finish", "reason"), [("refusal", "refusal"), ("length", "max_tokens")])
def test_no_call_of_a_stopped_reply_runs(gateway, model, finish, reason):
    model.says(Say("Well.", [python("1"), python("2")], finish=finish))

    message = gateway.create()

    assert (message.stop_reason, kinds(message)) == (reason, ["text"])


def test_a_request_without_tools_is_passed_on(gateway, model):
    model.says(Say("It is red, and", finish="length"))
    PIL.Image.new("RGB", (8, 8), "red").save(file := io.BytesIO(), "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    cached = {"type": "text", "cache_control": {"type": "ephemeral"}}
    response = gateway.create(
        tools=anthropic.omit,
        system=[cached | {"text": "Be brief."}],
        messages=[{"role": "user", "content": [image, cached | {"text": "What colour?"}]}],
        extra_body={"temperature": 0.25, "a_field_of_next_year": 1},
    )

    assert (response.content[0].text, response.stop_reason) == ("It is red, and", "max_tokens")
    assert (response.model, response.container) == ("any-name", None)
    (sent,) = model.requests
    assert (sent.body["max_tokens"], sent.body["temperature"]) == (1000, 0.25)
    seen = sent.conversation
    assert (seen.instructions, seen.prompts, seen.tools) == ("Be brief.", ["What colour?"], [])
    assert seen.images[0].getpixel((0, 0))[:3] == (255, 0, 0)


def test_the_models_refusal_of_a_field_is_a_400(gateway, model):
    model.says(HttpError(400, "unknown field"))
    with pytest.raises(anthropic.BadRequestError, match="unknown field"):
        gateway.create()


@pytest.mark.parametrize("way", ["create", "streamed"])
@pytest.mark.parametrize(
    ("said", "text", "stop"),
    [
        (Say("One two THE END three STOP", calls=[python("1")]), "One two ", "THE END"),
        (Say("STOP at once"), "", "STOP"),
        (Say("Not quite THE EN"), "Not quite THE EN", None),
    ],
)
def test_a_stop_sequence_ends_the_turn_and_is_named(gateway, model, way, said, text, stop):
    model.says(said)
    message = getattr(gateway, way)(stop_sequences=["STOP", "THE END"])

    assert "".join(block.text for block in message.content) == text
    assert message.stop_reason == ("stop_sequence" if stop else "end_turn")
    assert message.stop_sequence == stop


def test_a_call_written_as_text_is_no_answer(gateway, model):
    written = '<tool_call>{"name": "run_python", "arguments": {"code": "1"}}</tool_call>'
    model.says(written, "It is 1.")
    assert [block.text for block in gateway.create().content] == ["It is 1."]
    assert "written as text" in model.requests[1].conversation.prompts[-1]

    model.says(*[written] * 5)
    with pytest.raises(anthropic.APIStatusError, match="written as text"):
        gateway.streamed()

    model.says(written)
    assert gateway.create(tools=anthropic.omit).content[0].text == written


def test_a_near_miss_of_the_policy_is_refused(gateway, model):
    model.says()
    with pytest.raises(anthropic.BadRequestError, match="Did you mean 'forbiden'"):
        gateway.create(tools=[CODE, tool("forbiden")])


def test_a_direct_tool_needs_no_container(gateway, model):
    model.says(Say(calls=[Call("double", {"n": 4})], reasoning="Easy."), repeat_result)
    tools = [tool("double", ["direct"], n="integer")]
    first = gateway.create(tools=tools, tool_choice={"type": "tool", "name": "double"})

    assert (first.container, uses(first)[0].caller.to_dict()) == (None, {"type": "direct"})
    assert model.requests[0].body["tool_choice"] != "auto"
    assert gateway.create(tools=tools, **continued(ASK, first)).content[0].text == "8"


@pytest.mark.parametrize("way", ["create", "streamed"])
def test_a_choice_holds_where_the_models_server_ignores_it(gateway, model, way):
    tools = [CODE, tool("double", ["direct"], n="integer"), tool("other", ["direct"])]
    ask = partial(
        getattr(gateway, way), tools=tools, tool_choice={"type": "tool", "name": "double"}
    )
    model.says("It is 8.", Call("other"), Say("Well.", [python("8")]), Call("double", {"n": 4}))
    assert [(block.type, block.name) for block in ask().content] == [("tool_use", "double")]

    for reply in ("It is 8.", Call("other")):
        model.says(*[reply] * 5)
        with pytest.raises(anthropic.BadRequestError, match="tool_choice: the model did not"):
            ask()


def test_a_choice_that_the_models_server_refuses_is_a_400(gateway, model):
    model.says(HttpError(404, "No endpoints found that support the provided 'tool_choice' value."))
    with pytest.raises(anthropic.BadRequestError, match="tool_choice: the model cannot"):
        gateway.create(tool_choice={"type": "any"})


@pytest.mark.slow
def test_a_model_that_cannot_be_forced_is_a_400(tmp_path):
    with (
        scripted_model("anthropic", model_name="claude-opus-5-5") as model,
        gateway_to(model, tmp_path) as gateway,
        pytest.raises(anthropic.BadRequestError, match="does not support forcing"),
    ):
        gateway.streamed(tool_choice={"type": "any"})


def check_a_stop_hangs_up(gateway, model, way, *, counts_at_once):
    said = Say("word " * 80 + "STOP and on it goes, and on", reasoning="hm. " * 100)
    model.says(Cut(said, stalls=(hung_up := threading.Event())))
    message = getattr(gateway, way)(stop_sequences=["STOP"], system="rule " * 800)

    assert hung_up.wait(30)
    assert (message.content[0].text, message.stop_reason) == ("word " * 80, "stop_sequence")
    usage = message.usage
    assert 100 < usage.output_tokens < 210
    if counts_at_once:
        assert usage.cache_read_input_tokens == CACHED_TOKENS == INPUT_TOKENS - usage.input_tokens
    else:
        assert 1000 < usage.input_tokens < 1500
    return usage


@pytest.mark.parametrize("way", ["create", "streamed"])
def test_a_stop_sequence_ends_the_models_request(gateway, model, way):
    usage = check_a_stop_hangs_up(gateway, model, way, counts_at_once=False)
    assert usage.output_tokens > 200  # with its reasoning


@pytest.mark.slow
def test_a_stop_sequence_ends_any_providers_request(provider, tmp_path):
    counts_at_once = provider in ("anthropic", "gemini")
    with scripted_model(provider) as model, gateway_to(model, tmp_path) as gateway:
        check_a_stop_hangs_up(gateway, model, "create", counts_at_once=counts_at_once)


def test_a_long_name_is_shortened_only_for_the_model(gateway, model):
    names = [f"{'x' * 69}{end}" for end in "ab"]
    tools = [CODE, *(tool(name, ["direct", FROM_CODE], n="integer") for name in names)]
    model.says(lambda seen: [Call(seen.tools[2], {"n": 1}), python(f"{names[0]}(2)")], "Done.")
    first = gateway.create(tools=tools)
    assert [use.name for use in uses(first)] == names[::-1]
    assert gateway.create(tools=tools, **continued(ASK, first)).content[-1].text == "Done."
    assert model.requests[1].conversation.results == ["2", "'4'"]


def test_the_sdks_memory_tool_works(gateway, model, tmp_path):
    note = {"path": "/memories/tea.md"}
    model.says(
        Call("memory", {"command": "create", "file_text": "Green.", **note}),
        Call("memory", {"command": "insert", "insert_line": 0, "insert_text": "Tea:", **note}),
        Call("memory", {"command": "rename", "old_path": note["path"], "new_path": "/memories/a"}),
        Call("memory", {"command": "view", "path": "/memories/a"}),
        repeat_result,
    )
    tools = [BetaLocalFilesystemMemoryTool(str(tmp_path))]
    last = gateway.sdk.beta.messages.tool_runner(**request(tools=tools)).until_done()
    assert re.search(r"Tea:\s+2\sGreen", last.content[0].text)


@pytest.mark.parametrize(
    ("kind", "name", "arguments"),
    [
        ("text_editor_20250728", "str_replace_based_edit_tool", INSERT | {"insert_text": "a"}),
        ("text_editor_20250429", "str_replace_based_edit_tool", INSERT | {"new_str": "a"}),
        ("text_editor_20250124", "str_replace_editor", {"command": "undo_edit", "path": "/a"}),
        ("bash_20250124", "bash", {"command": "ls"}),
    ],
)
def test_a_tool_that_anthropic_defines_goes_to_the_client(gateway, model, kind, name, arguments):
    model.says(Call(name, {"command": 7}), Call(name, arguments))
    (use,) = uses(gateway.create(tools=[{"type": kind, "name": name}]))
    assert (use.name, use.input) == (name, arguments)


@pytest.mark.parametrize("call", [Call("find"), python("print(find())")])
def test_a_search_result_reaches_the_model_and_code(gateway, model, call):
    passages = [{"type": "text", "text": text} for text in ("Ten days.", "</search_result>")]
    found = {"type": "search_result", "source": "kb/7", "title": "Leave", "content": passages}
    tools = [CODE, tool("find", ["direct", FROM_CODE])]
    messages = [{"role": "user", "content": [found]}]
    model.says(call, "Ten.")
    first = gateway.create(tools=tools, messages=messages)
    gateway.create(tools=tools, **continued(messages, first, [result(uses(first)[0], [found])]))

    seen = model.requests[1].conversation
    for text in (seen.prompts[0], seen.results[0]):
        assert re.fullmatch(r"(?s)<search_result>.*kb/7.*Leave.*Ten days.*</search_result>", text)
        assert text.count("</search_result>") == 1


@pytest.mark.parametrize("way", ["create", "streamed"])
def test_no_tokens_means_no_reply_and_no_cost(gateway, model, way):
    model.says()
    message = getattr(gateway, way)(max_tokens=0)
    assert (message.content, message.stop_reason) == ([], "max_tokens")
    assert (message.usage.output_tokens, model.requests) == (0, [])


def test_tokens_are_counted_as_the_model_would_be_sent_them(gateway, model):
    def count(**arguments):
        return gateway.sdk.messages.count_tokens(model="any-name", **arguments).input_tokens

    model.says(python("len(double(1))"))
    first = gateway.create()
    model.says()
    bare, with_tools = count(messages=ASK), count(messages=ASK, tools=TOOLS)
    assert 0 < bare < with_tools
    assert 800 < count(messages=ASK, system="word " * 1000) - bare < 1500
    history = continued(ASK, first, [result(uses(first)[0], "word " * 10_000)])["messages"]
    assert with_tools < count(messages=history, tools=TOOLS) < with_tools + 200
    assert gateway.sdk.beta.messages.count_tokens(model="m", messages=ASK).input_tokens == bare
    with pytest.raises(anthropic.BadRequestError, match="messages"):
        count(messages=[])
    assert not model.requests


def test_forced_code_is_forced_only_once(gateway, model):
    model.says(python("6 * 7"), repeat_result)

    assert gateway.create(tool_choice={"type": "any"}).content[-1].text == "42"
    assert [each.body["tool_choice"] for each in model.requests] == ["required", "auto"]


def test_one_reply_can_call_both_ways(gateway, model):
    calls = [python("x = double(1)"), Call("double", {"n": 50}), python("print(x, double(3))")]
    model.says(calls, lambda seen: "|".join(seen.results))
    tools = [CODE, tool("double", ["direct", FROM_CODE], n="integer")]
    first = gateway.create(tools=tools)
    second = gateway.create(tools=tools, **(arguments := continued(ASK, first)))
    third = gateway.create(tools=tools, **continued(arguments["messages"], second))

    assert [use.caller.type for use in uses(first)] == ["direct", FROM_CODE]
    assert kinds(second) == ["code_execution_tool_result", "tool_use"]
    assert third.content[-1].text == "(no output)|100|2 6"


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("double", {"n": 1}), "can only be called from code"),
        (python("typed()"), "can only be called as a typed tool call"),
        (python("forbidden({})"), "denied by policy"),
        (Call("forbidden"), "denied by policy"),
        (python("double({'n': 'one'})"), "expected integer"),
        (Call("run_python", "{not json"), "not valid JSON"),
    ],
)
def test_a_call_that_the_gate_refuses_never_reaches_the_client(gateway, model, call, told):
    model.says(call, repeat_result)
    tools = [*TOOLS, tool("typed", ["direct"]), tool("forbidden", ["direct", FROM_CODE])]
    response = gateway.create(tools=tools)

    assert not uses(response)
    assert told in response.content[-1].text


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("await double({'n': 1})", {"n": 1}),
        ("double(1)", {"n": 1}),
        ("await ping({})", {}),
        ("ping()", {}),
        ("await find({'where': {'a': 1}})", {"where": {"a": 1}}),
        ("await find({'a': 1})", {"where": {"a": 1}}),
        ("await send_mail({'from': 'me', 'to': 'you'})", {"from": "me", "to": "you"}),
        ("await anything({'a': 1})", {"a": 1}),
    ],
)
def test_code_passes_one_dict_or_the_usual_arguments(gateway, model, call, arguments):
    model.says(python(call))
    mail = tool("send-mail", to="string", **{"from": "string"})
    anything = tool("anything") | {"input_schema": {"type": "object"}}
    tools = [*TOOLS, tool("ping"), tool("find", where="object"), mail, anything]

    assert [use.input for use in uses(gateway.create(tools=tools))] == [arguments]


def test_code_gets_text_or_a_tool_error(gateway, model):
    code = "import asyncio\nawait asyncio.gather(*map(double, range(3)), return_exceptions=True)"
    model.says(python(code), repeat_result)
    first = gateway.create()
    a, b, c = sorted(uses(first), key=lambda use: use.input["n"])
    results = [
        result(c, ""),
        result(b, "No.", is_error=True),
        result(a, [{"type": "text", "text": "7"}]),
    ]

    final = gateway.create(**continued(ASK, first, results))

    assert final.content[-1].text == "['7', ToolError('No.'), '']"


def test_a_reused_container_keeps_its_variables_and_its_secrets(gateway, model):
    model.says(python("kept = double(1)"), "Done.", python("len(kept), triple"), repeat_result)
    first = gateway.create()
    arguments = continued(ASK, first, [result(uses(first)[0], "SECRET")])
    arguments = continued(arguments["messages"], gateway.create(**arguments), "How long is it?")
    arguments["messages"][1]["content"] = [b.to_dict() | {"caller": None} for b in first.content]

    last = gateway.create(**arguments, tools=[CODE, tool("triple")])

    assert last.content[-1].text.startswith("(6, <function triple")
    assert model.requests[-1].conversation.prompts == ["Go.", "How long is it?"]
    assert not any(b"SECRET" in each.raw for each in model.requests)


def test_failing_code_is_a_result(gateway, model):
    model.says(python("print('before')\n1 / 0"), "It failed.")
    output = gateway.create().content[1].content

    assert (output.stdout, output.return_code) == ("before\n", 1)
    assert "ZeroDivisionError" in output.stderr


def test_a_long_turn_pauses_and_goes_on(gateway, model):
    model.says(python("n = 0"), *[python("n += 1")] * 19, python("n"), repeat_result)
    first = gateway.create()
    messages = [*ASK, {"role": "assistant", "content": first.content}]

    assert first.stop_reason == "pause_turn"
    assert gateway.create(messages=messages, container=first.container.id).content[-1].text == "19"


def test_deferred_tools_are_found_from_code(gateway, model):
    model.says(python("search_tools('weather', 1)[0]['stub']"), repeat_result)
    search = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
    weather = tool("get_weather", postcode="string") | {"defer_loading": True}

    assert "postcode: str" in gateway.create(tools=[*TOOLS, search, weather]).content[-1].text
    assert b"postcode" not in model.requests[0].raw


def test_wrong_answers_are_refused_and_the_run_stays_paused(gateway, model, paused):
    one, two = map(result, uses(paused))
    model.says(TWO_CALLS, repeat_result)
    other = gateway.create()
    right = continued(ASK, paused)
    text = {"type": "text", "text": "And hurry."}
    without_code = [ASK[0], {"role": "assistant", "content": uses(paused)}, right["messages"][-1]]
    wrong = [
        (400, f"missing for {two['tool_use_id']}", continued(ASK, paused, [one])),
        (400, "duplicated", continued(ASK, paused, [one, two, one])),
        (400, "toolu_x", continued(ASK, paused, [one, two, one | {"tool_use_id": "toolu_x"}])),
        (400, "not a call of the container", right | {"container": other.container.id}),
        (400, "only tool_result", continued(ASK, paused, [one, two, text])),
        (400, "cannot be running", continued(ASK, paused, [one, two | {"status": "running"}])),
        (400, "missing", right | {"messages": ASK}),
        (400, "whole history", right | {"messages": without_code}),
        (400, "same `tools`", right | {"tools": [CODE]}),
        (400, "`container` is required", right | {"container": None}),
        (404, "not found", right | {"container": "container_0123"}),
        (404, "another key", right | {"key": OTHER_KEY}),
    ]
    for status, cause, arguments in wrong:
        with pytest.raises(anthropic.APIStatusError, match=cause) as refusal:
            gateway.create(**arguments)
        assert refusal.value.status_code == status
    broken = gateway.server.client().post(
        "/v1/messages", content=b'{"messages": [', headers={"content-type": "application/json"}
    )

    assert (broken.status_code, broken.json()["error"]["type"]) == (400, "invalid_request_error")
    assert "JSON" in broken.json()["error"]["message"]
    final = gateway.create(**right | {"container": {"id": paused.container.id}})
    assert final.content[-1].text == "['2', '4']"


RECURSIVE = {
    "type": "object",
    "properties": {"tree": {"$ref": "#/$defs/node"}},
    "$defs": {"node": {"type": "array", "items": {"$ref": "#/$defs/node"}}},
}
LINKED = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1:9/a.png"}}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tools": [CODE, tool("a") | {"strict": True}]}, "`strict` is not allowed"),
        ({"tools": [CODE, tool("a") | {"input_schema": RECURSIVE}]}, "recursive"),
        ({"tools": [CODE, tool("a", n="integer") | {"input_examples": [{}]}]}, "input_examples"),
        ({"tools": [CODE, tool("a b")]}, "tools.1: `name`"),
        ({"tools": [CODE, tool("a"), tool("a")]}, "Two tools"),
        ({"tools": [CODE, tool("a", ["anyone"])]}, "allowed_callers"),
        ({"tools": [CODE, tool("a", n="whole")]}, "not valid JSON Schema"),
        ({"tools": [tool("a")]}, "no code tool"),
        ({"tools": [tool("a", ["direct"]) | {"defer_loading": True}]}, "defer_loading"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "not supported"),
        ({"tool_choice": {"type": "tool", "name": "double"}}, "directly"),
        ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, "not allowed"),
        ({"tools": [{"type": "memory_20250818", "name": "notes"}]}, "must be 'memory'"),
        ({"tools": [CODE, tool("a" * 129)]}, "1 to 128"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": []}]}, "empty"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "messages.0.content.0"),
        ({"messages": [{"role": "user", "content": [{"type": "video"}]}]}, "'video'"),
        ({"messages": [{"role": "user", "content": [LINKED]}]}, "base64"),
        ({"messages": [*ASK, {"role": "assistant", "content": "Well"}]}, "Prefill"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "format"),
    ],
)
def test_a_bad_request_names_its_fault(gateway, model, change, cause):
    model.says()
    response = gateway.server.client().post("/v1/messages", json=request(**change))

    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]
    assert not model.requests


def test_a_continuation_sent_many_times_runs_once(gateway, model):
    model.says(python("double(1)"), python("double(2)"), "Done.")
    arguments = continued(ASK, first := gateway.create())
    with ThreadPoolExecutor() as pool:
        ways = [gateway.create, gateway.streamed] * 2
        responses = list(pool.map(lambda send: send(**arguments), ways))

    assert len({(each.id, *(use.id for use in uses(each))) for each in responses}) == 1
    assert len(model.requests) == 2
    with pytest.raises(anthropic.BadRequestError, match="already answered"):
        gateway.create(**continued(ASK, first, [result(uses(first)[0], "another")]))
    assert (
        gateway.create(**continued(arguments["messages"], responses[0])).stop_reason == "end_turn"
    )


@pytest.mark.parametrize(
    ("way", "failure", "status", "kind"),
    [
        ("create", HttpError(401), 502, "api_error"),
        ("streamed", HttpError(400, "exceeds the context"), 400, "invalid_request_error"),
    ],
)
def test_a_model_failure_after_the_results_can_be_retried(
    gateway, model, paused, way, failure, status, kind
):
    model.says(failure, repeat_result)
    with pytest.raises(anthropic.APIStatusError) as error:
        getattr(gateway, way)(**continued(ASK, paused))
    final = getattr(gateway, way)(**continued(ASK, paused))

    assert (error.value.status_code, error.value.body["error"]["type"]) == (status, kind)
    assert kinds(final) == ["code_execution_tool_result", "text"]
    assert final.content[-1].text == "['2', '4']"


def test_a_failure_in_mid_stream_is_an_error_event(gateway, model):
    model.says(Say("Let me see.", [python("1")]), HttpError(403, "No entry"))
    with gateway.stream() as stream, pytest.raises(anthropic.APIStatusError, match="No entry"):
        stream.until_done()


def test_a_new_message_runs_again_unless_the_sdk_is_retrying(gateway, model):
    model.says(python("n = 0"), "Ready.", *[python("n += 1\nn"), repeat_result] * 2)
    container = gateway.create().container.id
    retry = {"extra_headers": {"x-stainless-retry-count": "1"}}
    answers = [gateway.create(container=container, **how) for how in ({}, retry, {})]

    assert [each.content[-1].text for each in answers] == ["1", "1", "2"]


def test_a_backtracking_pattern_is_stopped(gateway, model):
    slow = tool("find", ["direct"], text={"type": "string", "pattern": "^(a|aa|a?a)+$"})
    model.says(Call("find", {"text": "a" * 80 + "!"}), repeat_result)

    assert "was stopped" in gateway.create(tools=[slow]).content[-1].text


def test_the_trace_of_a_paused_container_points_to_its_client(folder, paused):
    run = paused.container.id.replace("container_", "run_")
    command = [sys.executable, "-m", "enactor", "trace", run, "--journal", "journal.db"]
    shown = subprocess.run(command, cwd=folder, capture_output=True, check=True, text=True).stdout

    assert "The gateway's client goes on" in shown
    assert "enactor resume" not in shown
    with reading(str(folder / "journal.db")) as journal:
        [way] = Question(journal, run).overview()["resume"]
    assert way == {"text": "The gateway's client goes on with this run."}


def test_the_journal_has_every_call(gateway, folder, paused):
    gateway.create(**continued(ASK, paused))
    run = paused.container.id.replace("container_", "run_")
    command = [sys.executable, "-m", "enactor", "trace", run, "--json", "--journal", "journal.db"]
    trace = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)

    calls = trace["steps"][0]["results"][0]["calls"]
    assert trace["status"] == "done"
    assert [(c["arguments"], c["caller"], c["result"]) for c in calls] == [
        ({"n": 1}, "code", "2"),
        ({"n": 2}, "code", "4"),
    ]
