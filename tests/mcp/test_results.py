import base64

import pytest

from enactor import Agent, mcp_tools
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.support.mcp_servers import session_with, unruly, value
from tests.support.mcp_servers.unruly_server import text
from tests.workspace.test_vision import picture

IMAGE = {"type": "image", "mimeType": "image/png", "data": "AMj/"}
IMAGE_PART = {"type": "image", "media_type": "image/png", "data": bytes([0, 200, 255])}
A, B = ({"type": "text", "text": letter} for letter in "ab")
NOTE = "[Not shown: image, image/png, 3 bytes]"


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENACTOR_JOURNAL", str(tmp_path_factory.mktemp("state") / "journal.db"))
        with session_with(one=unruly()) as session:
            yield session


@pytest.mark.parametrize(
    ("result", "in_code", "shown"),
    [
        (text("plain"), "plain", "plain"),
        (text('{"a": [1]}'), {"a": [1]}, '{"a": [1]}'),
        (text("42"), "42", "42"),
        (text("[1] one"), "[1] one", "[1] one"),
        (
            text("Cut short.") | {"structuredContent": {"a": 1}},
            {"a": 1, "_text": "Cut short."},
            'Cut short.\n{"a":1}',
        ),
        (text('{\n "a": 1}') | {"structuredContent": {"a": 1}}, {"a": 1}, '{"a":1}'),
        (text("b") | {"structuredContent": {"a": "b"}}, {"a": "b"}, '{"a":"b"}'),
        (
            {"content": [A, B], "structuredContent": {"n": ["a", "b"]}},
            {"n": ["a", "b"]},
            '{"n":["a","b"]}',
        ),
        ({"structuredContent": {"result": 1}}, {"result": 1}, '{"result":1}'),
        (text("a") | {"structuredContent": {}, "isError": None}, "a", "a"),
        ({"content": [A | {"annotations": {"priority": 5}}]}, "a", "a"),
        ({"content": [A, B]}, [A, B], "a\nb"),
        ({"content": [IMAGE]}, [IMAGE_PART], NOTE),
        ({"content": [A, IMAGE, B]}, [A, IMAGE_PART, B], f"a\n{NOTE}\nb"),
    ],
)
def test_each_route_gets_its_form(session, result, in_code, shown):
    assert value(session.run(f"reply(**{result!r})")) == in_code
    assert str(session.call("reply", result)) == shown


def test_no_content_is_none(session):
    assert value(session.run("reply(content=[]) is None")) is True


def test_links_and_resources(session):
    content = [
        {"type": "resource_link", "uri": "a://b", "name": "b"},
        {"type": "resource", "resource": {"uri": "a://c", "text": "c", "mimeType": "text/csv"}},
        {"type": "resource", "resource": {"uri": "a://d", "blob": "AA=="}},
    ]
    link = {"name": "b", "description": None, "media_type": None}
    assert value(session.run(f"reply(content={content})")) == [
        {"type": "resource_link", "uri": "a://b", **link},
        {"type": "resource", "uri": "a://c", "media_type": "text/csv", "text": "c"},
        {"type": "resource", "uri": "a://d", "media_type": None, "data": b"\0"},
    ]


def test_an_unreadable_part_leaves_a_note(session):
    content = [A, {"type": "hologram"}, IMAGE | {"data": "?"}, B]
    first, unknown, broken, last = value(session.run(f"reply(content={content})"))
    assert (first, last) == (A, B)
    assert "'hologram' could not be read" in unknown["text"]
    assert "not valid base64" in broken["text"]


def test_is_error_raises_tool_error(session):
    result = session.run(f"reply(isError=True, **{text('no such row')})")
    assert "ToolError: no such row" in result.error
    assert result.calls[0].status == "error"


def test_an_error_keeps_its_text_beside_its_details(session):
    reply = text("no such row") | {"isError": True, "structuredContent": {"code": 4}}
    assert session.call("reply", reply).error == 'no such row\n{"code":4}'


def test_base64_needs_no_padding(session):
    assert value(session.run(f"reply(content=[{IMAGE | {'data': 'AA'}}])[0]['data']")) == b"\0"


def test_a_number_that_cannot_be_written_costs_only_its_own_call(session):
    assert "n: it has too many digits" in session.run("note(n=10**5000)").error
    assert value(session.run("note()")) == "note"


@pytest.mark.parametrize(("letter", "count"), [("é", 200_000), ("x", 10_000_000)])
def test_a_long_line_arrives_whole(session, letter, count):
    assert value(session.run(f"big(letter={letter!r}, count={count}).count({letter!r})")) == count
    assert value(session.run("note()")) == "note"


def test_a_model_is_shown_an_image_and_a_note_for_a_broken_one():
    content = [A, IMAGE | {"data": base64.b64encode(picture()).decode()}, IMAGE]
    model = ScriptedModel([Reply(calls=[ToolCall.of("reply", content=content)]), "done"])
    with Agent(model, mcp_tools({"servers": {"one": unruly()}}), mode="direct") as agent:
        agent.run("Look.")
    result = model.requests[-1].messages[-1]
    assert result.text.startswith("a\n[Image 1: 40x20]\n[Not shown: an image of 3 bytes")
    assert [image.data for image in result.images] == [picture()]
