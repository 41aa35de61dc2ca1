"""Many sessions that make quick calls share one thread, and none can tell."""

import contextvars
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from enactor import Limits, Policy, Session, tool
from enactor.sandbox._supervised import connection
from enactor.session import _action, _relay
from tests.support.processes import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only a supervised sandbox shares")

PATIENCE = 60
JOIN = "while not is_shared(): pass\n"
who = contextvars.ContextVar("who")


def is_shared() -> bool:
    frame = sys._getframe()
    while frame and frame.f_code is not _relay.Line.take_turn.__code__:
        frame = frame.f_back
    return frame is not None


def echo(value: object) -> object:
    return value


def whose() -> int:
    return who.get()


@pytest.fixture
def start(monkeypatch):
    """Runs code once its session is on the switchboard, whatever the machine's speed."""
    monkeypatch.setattr(_action, "_QUICK", PATIENCE)
    monkeypatch.setattr(_action, "is_crowded", lambda: True)
    with ThreadPoolExecutor(8) as pool, ExitStack() as stack:

        def start(code, *tools, number=0, **options):
            reads = [tool(each, effect="read") for each in (is_shared, echo, whose)]
            session = stack.enter_context(Session([*reads, *tools], **options))

            def run():
                who.set(number)
                return session.run(JOIN + code)

            return session, pool.submit(run)

        yield start
    eventually(lambda: _relay._state.board is None)


def test_each_session_gets_its_own_answers_and_context(start):
    code = "[(echo(n + {}), whose()) for n in range(50)]"
    runs = [start(code.format(100 * number), number=number)[1] for number in range(4)]
    for number, run in enumerate(runs):
        result = run.result(PATIENCE)
        assert result.value == [(n + 100 * number, number) for n in range(50)]
        assert [call.tool for call in result.calls[-100:]] == ["echo", "whose"] * 50


@pytest.mark.parametrize("place", ["tool", "rule", "reply"])
def test_a_session_that_blocks_holds_up_no_other(start, monkeypatch, place):
    is_blocked, may_go_on = threading.Event(), threading.Event()

    def block_at(here, name):
        if here == place and name == "slow" and is_shared():
            is_blocked.set()
            assert may_go_on.wait(PATIENCE)

    def slow() -> bool:
        block_at("tool", "slow")
        return is_blocked.is_set()

    def reply_with(source, asked, record, real=_action.reply_with):
        block_at("reply", record.tool)
        real(source, asked, record)

    monkeypatch.setattr(_action, "reply_with", reply_with)
    policy = Policy(rules=[lambda call: block_at("rule", call.tool)])
    _, blocked = start("while not slow(): pass\n7", tool(slow, effect="read"), policy=policy)
    try:
        assert is_blocked.wait(PATIENCE)
        assert start("sum(map(echo, range(20)))")[1].result(PATIENCE).value == 190
    finally:
        may_go_on.set()
    assert blocked.result(PATIENCE).value == 7


def test_a_call_still_times_out(start):
    may_go_on = threading.Event()

    def stuck() -> None:
        if is_shared():
            may_go_on.wait(PATIENCE)

    try:
        _, run = start("while True: stuck()", tool(stuck, effect="read", timeout=0.2))
        assert "stuck timed out after 0.2 seconds" in run.result(PATIENCE).error
    finally:
        may_go_on.set()


@pytest.mark.parametrize("body", ["pass", "echo(1)"])
def test_an_action_can_still_be_cancelled(start, body):
    has_begun = threading.Event()
    begin = tool(lambda: has_begun.set(), name="begin", effect="read")
    session, run = start(f"begin()\nwhile True: {body}", begin, limits=Limits(calls=10**9))
    assert has_begun.wait(PATIENCE)
    session.cancel()
    assert run.result(PATIENCE).status == "cancelled"


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("len(echo('x' * 3_000_000))", 3_000_000),
        ("print('x' * 300_000)\necho(1)", 1),
        ("import asyncio\nawait asyncio.gather(*[echo(n) for n in range(9)])", [*range(9)]),
    ],
)
def test_what_is_no_quick_call_goes_back_to_its_own_thread(start, code, value):
    assert start(code)[1].result(PATIENCE).value == value


def test_a_write_still_pauses_and_a_crash_is_still_told(start):
    _, paused = start("pay()", tool(lambda: 1, name="pay", effect="write"))
    _, crashed = start("import os\nos._exit(3)")
    assert [call.tool for call in paused.result(PATIENCE).pending] == ["pay"]
    assert crashed.result(PATIENCE).status == "crashed"


def test_a_wait_for_the_turns_of_others_is_not_on_an_actions_clock(monkeypatch):
    """The clock is the test's own: each turn takes a hundred seconds of it."""
    now, ours, theirs = [0.0], *zip(socket.socketpair(), socket.socketpair(), strict=True)
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=time.sleep)
    monkeypatch.setattr(connection, "time", clock)
    monkeypatch.setattr(_relay, "time", clock)
    monkeypatch.setattr(_relay, "_threads", SimpleNamespace(spawn=lambda job: None))
    board, spent = _relay.Switchboard(), []

    def line_of(end):
        channel = connection.Connection(end, lambda: None)
        channel.begin(1, b"")

        def next_job(queued):
            channel.discount(queued)
            spent.append(channel.seconds_spent())
            now[0] += 100

        return _relay.Line(SimpleNamespace(next_job=next_job), end.fileno())

    with ours[0], ours[1], theirs[0], theirs[1]:
        board.joining += map(line_of, ours)
        for end in theirs:
            end.send(b".")
        now[0] += 3
        board._carry()
    assert spent == [3, 3]
