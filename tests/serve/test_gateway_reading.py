"""Whatever a request holds, reading it ends in a 400 or in a history that providers accept."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from enactor.models._adapter.history import to_messages
from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.params import check_history, read_params
from enactor.serve._gateway.transcript import transcript
from enactor.serve._http.errors import ApiError
from enactor.session import Options, Toolbox
from tests.support.gateway import CODE, request, tool

SERVER = Toolbox((), Options(journal=":memory:"))
CATALOGUE = Catalogue(read_params(request()).tools, SERVER)
WORDS = st.sampled_from(
    "type properties required items $ref $defs anyOf allOf enum const default pattern title "  # noqa: SIM905
    "additionalProperties description object array string # #/$defs/a #/properties/a a (".split()
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)
TEXT = {"type": "text", "text": "Hello."}


def exchange(number, kind):
    """Messages for one step of a conversation. Code that is begun may never end."""
    code, direct, inner = f"srvtoolu_{number}", f"toolu_{number}", f"toolu_code_{number}"
    output = {"type": "code_execution_result", "stdout": "", "stderr": "", "return_code": 0}

    def call(id, content):
        use = {"type": "tool_use", "id": id, "name": "double", "input": {"n": content}}
        answer = {"type": "tool_result", "tool_use_id": id, "content": content}
        return [("assistant", use), ("user", answer)]

    begin = {"type": "server_tool_use", "id": code, "name": "code_execution", "input": {}}
    end = {"type": "code_execution_tool_result", "tool_use_id": code, "content": output}
    steps = {
        "ask": [("user", TEXT)],
        "say": [("assistant", TEXT)],
        "begin": [("assistant", begin)],
        "end": [("assistant", end)],
        "direct": call(direct, "seen"),
        "inner": call(inner, "SECRET"),
    }
    return [{"role": role, "content": [block]} for role, block in steps[kind]]


KINDS = st.sampled_from(["ask", "say", "begin", "end", "direct", "inner"])


@given(st.lists(st.builds(exchange, st.integers(0, 1), KINDS), max_size=8))
def test_no_history_shows_the_model_a_call_from_code(steps):
    messages = [m for step in [exchange(0, "ask"), *steps, exchange(0, "ask")] for m in step]
    params = read_params(request(messages=messages))
    with contextlib.suppress(ApiError):
        check_history(params.messages)
        shown = transcript(params.messages, CATALOGUE, lambda _: None, text_actions=False)

        assert "SECRET" not in repr(to_messages(shown, "compatible"))


@settings(max_examples=60)
@given(st.sampled_from([*request(), "system", "container", "tool_choice", "schema"]), JSON)
def test_any_field_is_read_or_refused(field, value):
    schema = {"type": "object", "properties": {"a": value}, "$defs": {"a": value}}
    tools = [CODE, tool("a") | {"input_schema": schema}]
    try:
        params = read_params(
            request(tools=tools) if field == "schema" else request(**{field: value})
        )
        Catalogue(params.tools or [], SERVER).check_choice(params.choice)
        check_history(params.messages)
    except ApiError as refusal:
        status = refusal.status
    else:
        status = 200

    assert status in (200, 400)
