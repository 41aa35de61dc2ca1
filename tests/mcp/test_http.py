import pytest

from enactor import UsageError
from tests.support.mcp_servers import session_with, value
from tests.support.mcp_servers.unruly_http import UnrulyHttp
from tests.support.processes import eventually


@pytest.fixture
def server():
    server = UnrulyHttp()
    yield server
    server.stop()


def test_headers_are_sent_and_a_refusal_names_no_secret(server, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr3t")
    entry = {"url": f"{server.url}?key=s3cr3t", "headers": {"Authorization": "Bearer ${TOKEN}"}}
    for kind, status in (("http", 401), ("sse", 405)):
        with pytest.raises(UsageError, match=f"'web'.*HTTP status {status}") as caught:
            session_with(web=entry | {"type": kind})
        assert "s3cr3t" not in str(caught.value)
    server.authorization = "Bearer s3cr3t"
    with session_with(web=entry) as session:
        assert value(session.run("len(big(letter='x', count=2_000_000))")) == 2_000_000


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ((200, "text/event-stream", ""), "unknown"),
        ((200, "text/event-stream", 'data: {"jsonrpc": "2.\n\n'), "unknown"),
        ((200, "application/json", '{"jsonrpc": "2.'), "unknown"),
        ((200, "text/html", "<p>Hello"), "unknown"),
        ((202,), "unknown"),
        ((502,), "unknown"),
        ((429,), "error"),
    ],
)
def test_a_broken_answer_fails_at_once_and_is_not_retried(server, fault, status):
    with session_with(web={"url": server.url, "timeout": 600}) as session:
        server.next_call = fault
        assert session.call("note").calls[0].status == status
        assert value(session.run("about()"))["called"] == ["note", "about"]


def test_a_forgotten_session_is_renewed(server):
    with session_with(web={"url": server.url}) as session:
        server.session = "second"
        assert value(session.run("note()")) == "note"
    assert server.logic.called == ["note"]


def test_a_server_that_is_down(server):
    with session_with(web={"url": server.url}) as session:
        server.stop()
        (call,) = session.call("note").calls
    assert call.status == "error"
    assert "could not be reached" in call.error
    with pytest.raises(UsageError, match=r"'web'.*ConnectError"):
        session_with(web={"url": server.url})


@pytest.mark.parametrize(
    ("events", "refusal"), [(['{"jsonrpc": "2.'], None), ([None], None), ([], (500,))]
)
def test_the_older_transport_fails_at_once_too(server, events, refusal, monkeypatch):
    def answer_badly(name, arguments):
        for event in events:
            server.events.put(event)

    with session_with(web={"url": server.url.replace("/mcp", "/sse"), "timeout": 600}) as session:
        with monkeypatch.context() as patch:
            patch.setattr(server.logic, "call", answer_badly)
            server.next_call = refusal
            assert session.call("note").calls[0].status == "unknown"
        assert value(session.call("note")) == "note"


def test_text_that_http_cannot_carry_is_not_sent(server):
    with session_with(web={"url": server.url}) as session:
        (call,) = session.call("note", {"rows": ["\ud800"]}).calls
    assert (call.status, server.logic.called) == ("error", [])
    assert "rows[0]: it holds a lone surrogate" in call.error


@pytest.mark.slow
def test_streams_that_stay_open_block_no_cancellation_and_no_later_call(server):
    calls = "[hang() for _ in range(110)]"
    code = f"import asyncio; await asyncio.gather(*{calls}, return_exceptions=True)"
    with session_with(web={"url": server.url, "timeout": 8}) as session:
        assert {call.status for call in session.run(code).calls} == {"unknown"}
        assert eventually(lambda: len(server.logic.cancelled) == 110)
        assert value(session.call("note")) == "note"
