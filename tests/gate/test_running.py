"""Tools that fail or overrun."""

import asyncio
import threading

import pytest

from enactor import Session, ToolError, tool
from enactor._threads import CallerContext
from tests.support.internals import call_from


@pytest.mark.parametrize(("effect", "status"), [("read", "error"), (None, "unknown")])
def test_a_sync_tool_times_out(call, effect, status):
    release = threading.Event()
    stuck = tool(lambda: release.wait(), name="stuck", effect=effect, timeout=0.02)
    with Session([stuck]) as session:
        result = call(session, "stuck")
        release.set()
        assert session.run("1").value == 1
    assert result.calls[0].status == status
    assert "timed out after 0.02 seconds" in result.error


@pytest.mark.parametrize("effect", ["read", None])
def test_an_async_tool_that_times_out_is_cancelled(effect):
    cancelled = threading.Event()

    @tool(effect=effect, timeout=0.5)
    async def stuck() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with Session([stuck]) as session:
        assert "timed out" in session.run("stuck()").error
    assert cancelled.wait(20)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ToolError("No such user: 7"), "No such user: 7"),
        (ToolError(), "fail failed, and gave no reason."),
        (KeyError("k"), "fail failed: KeyError: 'k'"),
        (SystemExit(), "fail failed: SystemExit"),
        (ToolError("x" * 5000), "x" * 4000 + "... [1,000 characters cut]"),
    ],
    ids=["message", "empty", "exception", "exit", "long"],
)
def test_the_text_of_a_failure(error, text, is_async):
    def fail() -> None:
        raise error

    async def fail_on_loop() -> None:
        raise error

    with Session([tool(fail_on_loop if is_async else fail, name="fail")]) as session:
        assert session.call("fail").error == text
        assert session.run("try: fail()\nexcept ToolError as e: text = str(e)\ntext").value == text


def test_writes_are_reported_after_an_error(make_send):
    look = tool(lambda: 1, name="look", effect="read")
    opaque = tool(lambda: object(), name="opaque")
    with Session([make_send(), look, opaque]) as session:
        lines = session.run("look(); send('a'); opaque()").error.splitlines()
    assert lines[-2:] == [
        "These calls had already run and are not undone: send(text='a').",
        "These calls ran and gave an error, so check what they did: opaque().",
    ]


def test_a_result_is_fixed_when_the_tool_returns():
    async def rows() -> list[int]:
        shared = [1]
        asyncio.get_running_loop().call_soon(shared.clear)
        return shared

    with Session([rows]) as session:
        assert session.run("[rows() for _ in range(20)]").value == [[1]] * 20


@pytest.mark.parametrize("effect", ["read", None])
def test_an_async_tool_that_blocks_its_loop_holds_up_no_later_call(monkeypatch, effect):
    monkeypatch.setattr("enactor._background_loop._ANSWER_SECONDS", 0.01)
    release = threading.Event()

    @tool(effect=effect, timeout=0.1)
    async def blocking() -> None:
        release.wait()

    async def prompt() -> int:
        return 1

    with Session([blocking, prompt]) as session:
        try:
            result = session.run("try: blocking()\nexcept ToolError as e: print(e)\nprompt()")
            assert ("timed out" in result.stdout, result.value) == (True, 1)
            assert session.call("prompt").value == 1
        finally:
            release.set()


def test_a_call_that_timed_out_behind_a_blocked_loop_never_starts():
    ran = []

    @tool(effect="read", timeout=0.01)
    async def late() -> None:
        ran.append(True)

    async def main():
        with Session([late]) as session:
            origin = CallerContext(asyncio.get_running_loop())
            result = call_from(origin, session, "late")  # which blocks the loop that it lends
            for _ in range(3):
                await asyncio.sleep(0)
            return result

    assert "timed out" in asyncio.run(main()).error
    assert not ran


def test_an_exit_in_a_task_of_a_tool_ends_only_that_call():
    async def leave() -> None:
        raise SystemExit(2)

    async def parent() -> None:
        await asyncio.gather(leave())

    with Session([parent]) as session:
        for _ in range(2):
            assert session.call("parent").error == "parent failed: SystemExit: 2"


def test_a_call_too_large_for_the_journal_fails_alone(monkeypatch):
    monkeypatch.setattr("enactor.gate._running.MAX_RESULT_BYTES", 100)
    monkeypatch.setattr("enactor.gate._admission.MAX_REQUEST_BYTES", 100)

    def double(text: str) -> str:
        return text * 2

    with Session([double]) as session:
        assert "arguments are larger" in session.call("double", {"text": "a" * 101}).error
        assert "result is larger" in session.call("double", {"text": "a" * 60}).error
        assert session.call("double", {"text": "a"}).value == "aa"
