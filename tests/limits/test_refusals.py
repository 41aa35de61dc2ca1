"""Past a limit the refusal is clear, and comes within a cap on memory."""

import asyncio
import json
import subprocess
import sys

import pytest

from enactor import ModelError, UsageError, mcp_tools
from enactor.guest.wire.values import plain
from enactor.models import Request, UserMessage, resolve_model
from enactor.tools import to_text
from enactor.tools._mcp.transports import LineReader
from tests.limits import oversized
from tests.support.command_line import dispatch
from tests.support.mcp_servers import session_with, unruly
from tests.support.mcp_servers.unruly_http import UnrulyHttp
from tests.support.providers import FakeProvider

TOO_DEEP, TOO_BIG = "nested more than 100 deep", "too big to send: over 900,000,000 bytes"
EXPECTED = {
    **{
        f"{door}: {kind}": TOO_DEEP if kind in ("deep", "cycle") else TOO_BIG
        for door in ("result", "call")
        for kind in oversized.VALUES
    },
    "code: shared argument": f"argument 1 would be {TOO_BIG}",
    "code: shared value": "[[...], [...]]",
    "code: deep argument": TOO_DEEP,
    "code: long": "has 5,000,001 characters, and the limit is 5,000,000",
    "code: brackets": "too many nested parentheses",
    "code: operators": "nested too deeply",
    "code: output": "characters cut",
    "code: error": "ValueError: xxx",
    "afterwards": "2",
    "monty: shared text": TOO_BIG,
    "model: deep": TOO_DEEP,
    "model: int": "4300 digits",
    "schema: deep": "nested too deeply",
    "schema: shared": "over 2,000,000 characters",
    "schema: long": "over 2,000,000 characters",
    "schema: tuples": "It ran.",
    "schema: records": "It ran.",
}


def test_every_door():
    command = [sys.executable, oversized.__file__]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert ran.returncode == 0, ran.stderr
    said = json.loads(ran.stdout)
    assert {case: text[:300] for case, text in said.items() if EXPECTED[case] not in text} == {}
    assert max(map(len, said.values())) < 25_000


def test_sharing_within_the_limit_is_written_out():
    rows = [{"id": 1, "tags": ("a", "b")}] * 60_000
    assert plain(rows) == rows


def test_a_huge_int_is_shown_in_hex():
    assert int(json.loads(to_text(-(1 << 10**6))), 16) == -(1 << 10**6)


@pytest.mark.parametrize("limit", ["MAX_PAGES", "MAX_TOOLS"])
def test_a_tool_list_has_an_end(limit, monkeypatch):
    monkeypatch.setattr(f"enactor.tools._mcp.connection.{limit}", 3)
    with pytest.raises(UsageError, match=r"'one'.*tool list goes on past"):
        session_with(one=unruly("paged"))


def test_an_mcp_response_has_an_end(monkeypatch):
    monkeypatch.setattr("enactor.tools._mcp.transports.MAX_MESSAGE_BYTES", 10_000)
    server = UnrulyHttp()
    try:
        with session_with(web={"url": server.url}) as session:
            server.next_call = (200, "application/json", " " * 20_000)
            assert "past 10,000 bytes" in session.call("note").error
            assert session.call("note").status == "ok"
    finally:
        server.stop()


@pytest.mark.parametrize("on_text", [None, len], ids=["whole", "streamed"])
def test_a_models_reply_has_an_end_and_is_not_asked_for_again(on_text, monkeypatch):
    monkeypatch.setattr("enactor.models._adapter.sdks.MAX_RESPONSE_BYTES", 1000)
    with FakeProvider("anthropic", ["x" * 2000, "Short."]) as fake:
        fake.install(monkeypatch)
        model = resolve_model(fake.model, fake.base_url)
        with pytest.raises(ModelError, match="went on past 1,000 bytes"):
            asyncio.run(model.respond(Request("", [UserMessage("Go.")], []), on_text))


@pytest.mark.parametrize("value", ["[" * 10**6 + "]" * 10**6, "9" * 5000], ids=["deep", "int"])
def test_files_that_users_write(value, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "enactor.toml").write_text(f"model = {value}")
    assert dispatch(["run", "Go."]) != 0
    assert "nested too deeply, or has a number" in capsys.readouterr().err
    (tmp_path / "mcp.json").write_text(f'{{"mcpServers": {value}}}')
    with pytest.raises(UsageError, match="nested too deeply, or has a number"):
        mcp_tools("mcp.json")


@pytest.mark.parametrize("value", ["[" * 50_000 + "]" * 50_000, "9" * 5000], ids=["deep", "int"])
@pytest.mark.parametrize(
    "reply", ['{"jsonrpc":"2.0","id":7,"result":%s}\n', '{"result":%s,"jsonrpc":"2.0","id":7}\n']
)
def test_an_mcp_reply_that_cannot_be_read_fails_its_call(reply, value):
    (read,) = LineReader().feed((reply % value).encode())
    assert (read.message.id, read.message.error.message) == (7, "its reply is malformed")
