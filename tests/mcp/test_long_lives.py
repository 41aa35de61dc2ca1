"""Streams that drop, and calls that take long."""

import sys

import pytest

from tests.support.mcp_servers import FOLDER, session_with, value
from tests.support.mcp_servers.unruly_http import UnrulyHttp
from tests.support.processes import eventually

pytestmark = pytest.mark.slow


def on_the_sdk(name):
    return {"command": sys.executable, "args": [str(FOLDER / "on_the_sdk.py"), name]}


def test_changes_arrive_after_many_drops():
    with session_with(one=on_the_sdk("dropping")) as session:
        assert eventually(lambda: session.run("int(streams()) > 10").value)
        value(session.run("grow()"))
        assert eventually(lambda: session.run("sprout()").value) == "here"


def test_changes_arrive_after_many_drops_in_the_older_protocol():
    server = UnrulyHttp()
    server.streams = ["breaks", "breaks", 503, "resets", 409, "breaks", "resets", "breaks"]
    try:
        with session_with(web={"url": server.url}) as session:
            server.logic.names.append("missed")
            assert eventually(lambda: session.run("missed()").value) == "missed"
            assert server.is_streaming.wait(30)
            value(session.run("swap()"))
            assert eventually(lambda: session.run("fresh()").value) == "fresh"
    finally:
        server.stop()


def test_changes_arrive_after_many_drops_in_the_oldest_transport():
    server = UnrulyHttp()
    try:
        with session_with(web={"url": server.url.replace("/mcp", "/sse")}) as session:
            for number in range(8):
                server.logic.names.append(name := f"tool{number}")
                server.events.put(None)
                assert eventually(lambda name=name: session.run(f"callable({name})").value)
            assert value(session.run("note()")) == "note"
    finally:
        server.stop()


def test_progress_extends_the_timeout_up_to_a_cap(monkeypatch):
    monkeypatch.setattr("enactor.tools._mcp.config._CALL_SECONDS", 1)
    monkeypatch.setattr("enactor.gate._running.MOST_TIMEOUTS", 4)
    with session_with(one=on_the_sdk("shelf")) as session:
        assert value(session.run("toil(reports=30)")) == "done"
        (stalled,) = session.run("toil(reports=2, then_rest=600)").calls
        (endless,) = session.run("toil(reports=100_000)").calls
    assert (stalled.status, endless.status) == ("unknown", "unknown")
    assert "after 1 seconds without progress" in stalled.error
    assert "after 4 seconds, despite its progress" in endless.error
