"""Approvers, and pausing within one process."""

import pytest

from enactor import Session, UsageError, tool


async def yes(call):
    return call.arguments == {"text": "a"}


def broken(call):
    raise OSError


@pytest.mark.parametrize(
    ("approver", "status"),
    [
        (lambda call: True, "ok"),
        (yes, "ok"),
        (lambda call: False, "denied"),
        (lambda call: "no", "denied"),
        (broken, "denied"),
    ],
)
def test_an_approver_decides(call, make_send, sent, approver, status):
    with Session([make_send(effect="write")], approver=approver) as session:
        assert call(session, "send", text="a").calls[0].status == status
    assert sent == (["a"] if status == "ok" else [])


def test_an_approver_hears_concurrent_calls_in_order(make_send, sent):
    heard = []

    def approver(call):
        heard.append(call.arguments["text"])
        return heard[-1] != "b"

    with Session([make_send(effect="write")], approver=approver) as session:
        session.run("import asyncio")
        session.run("await asyncio.gather(*[send(t) for t in 'abc'], return_exceptions=True)")
    assert (heard, sorted(sent)) == (["a", "b", "c"], ["a", "c"])


def test_pause_and_resume(call, make_send, sent):
    with Session([make_send(effect="write")]) as session:
        paused = call(session, "send", text="abc")
        assert (paused.status, sent) == ("paused", [])
        with pytest.raises(UsageError, match="paused"):
            session.run("1")
        with pytest.raises(UsageError, match="no pending call"):
            session.resume(approve=["call_0"])
        assert session.resume().pending == paused.pending
        assert session.resume(approve=[paused.pending[0].id]).value == 3
        with pytest.raises(UsageError, match="nothing to resume"):
            session.resume(approve=paused.pending)
    assert sent == ["abc"]


def test_a_denial_gives_its_reason(call, make_send, sent):
    with Session([make_send(effect="write")]) as session:
        (pending,) = call(session, "send", text="a").pending
        assert "too rude" in session.resume(deny={pending.id: "too rude"}).error
    assert sent == []


def test_concurrent_asks_are_one_batch(make_send, sent):
    code = "import asyncio\nawait asyncio.gather(*[send(t) for t in 'abc'], return_exceptions=True)"
    with Session([make_send(effect="write")]) as session:
        a, b, c = session.run(code).pending
        assert session.resume(approve=[a], deny=[b]).pending == [c]
        result = session.resume(approve=[c])
    assert [call.status for call in result.calls] == ["ok", "denied", "ok"]
    assert sent == ["a", "c"]


def test_a_pause_cannot_be_swallowed_and_nothing_runs_twice(make_send, sent):
    code = "bump()\nfor _ in range(3):\n  try: send('a'); break\n  except BaseException: bump()"
    bump = tool(lambda: sent.append("bump"), name="bump")
    with Session([bump, make_send(effect="write")]) as session:
        assert session.resume(approve=session.run(code).pending).status == "ok"
    assert sent == ["bump", "a"]


def test_cancelling_a_pause_frees_the_session(call, make_send, sent):
    with Session([make_send(effect="write")]) as session:
        assert call(session, "send", text="a").status == "paused"
        session.cancel()
        assert session.resume(approve=call(session, "send", text="b").pending).value == 1
    assert sent == ["b"]


def test_a_dict_of_nothing_but_approvals_approves(make_send, sent):
    with Session([make_send(effect="write")]) as session:
        (first,) = session.call("send", {"text": "a"}).pending
        session.resume(approve={first.id: True})
        (second,) = session.call("send", {"text": "b"}).pending
        session.resume(approve={second.id: second})
    assert sent == ["a", "b"]


def test_decisions_of_the_wrong_shape_run_nothing(make_send, sent):
    with Session([make_send(effect="write")]) as session:
        (pending,) = session.call("send", {"text": "a"}).pending
        for wrong, text in [
            ({"approve": {pending.id: False}}, "not a dict"),
            ({"approve": True}, "not True"),
            ({"approve": [pending], "deny": None}, "not None"),
            ({"approve": [pending], "deny": [pending.id]}, "both approved and denied"),
        ]:
            with pytest.raises(UsageError, match=text):
                session.resume(**wrong)
        assert sent == []
        assert session.resume(approve=[pending, pending.id]).status == "ok"
    assert sent == ["a"]


def test_a_pause_does_not_count_against_the_codes_own_timeouts(make_send, sent):
    code = """
import asyncio, time
await asyncio.wait_for(send("a"), 60)
max(time.monotonic() - asyncio.get_running_loop().time() for _ in range(9))
"""
    with Session([make_send(effect="write")]) as session:
        session.run(code)
        session.resume()  # it pauses again only once the code has heard of the first pause
        lag_of_the_loops_clock = session.resume(approve=session.resume().pending).value
    assert (lag_of_the_loops_clock > 0, sent) == (True, ["a"])
