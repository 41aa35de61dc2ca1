"""Signals at chosen moments, and SIGKILL at random ones."""

import os
import pty
import random
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from enactor.guest.wire.values import decode
from tests.resume.kit import lines, python, rows, waiting
from tests.support.processes import eventually
from tests.support.providers import Call


@pytest.fixture
def crashed(any_journal, execute, resume):
    """A run that died inside its approved write, and that call's id."""
    done = execute("pay(1)")
    assert resume(done, "--approve", "all", SIGNAL_IN_PAY="SIGKILL").status == -signal.SIGKILL
    assert recorded_run()
    return done, done.json["pending"][0]["id"]


def test_an_unknown_outcome_runs_again_only_by_its_id_and_with_the_same_key(crashed, resume):
    run, call = crashed
    repeated = resume(run, "--approve", call)  # given before anyone was told of the crash
    assert (waiting(repeated), "outcome is unknown" in repeated.err) == ([(1, "unknown")], True)
    blanket = resume(run, "--approve", "all")
    assert (waiting(blanket), "does not cover" in blanket.err) == ([(1, "unknown")], True)
    assert lines() == ["1"]
    assert resume(run, "--approve", call).json["value"] == "receipt 1"
    assert (lines(), len(set(lines("keys")))) == (["1", "1"], 1)


def test_denying_a_crashed_call_says_that_it_may_have_run(crashed, resume):
    done = resume(crashed[0], "--deny", crashed[1], "--reason", "It went through.")
    assert "may or may not have taken effect" in done.json["error"]
    assert (done.json["calls"][0]["status"], lines()) == ("unknown", ["1"])


def test_a_terminal_is_asked_about_an_unknown_outcome(crashed):
    screen, device = pty.openpty()
    command = [sys.executable, "-m", "enactor", "resume", crashed[0].json["id"]]
    with subprocess.Popen(command, stdin=device, stderr=device, stdout=subprocess.PIPE) as process:
        os.close(device)
        shown = b""
        for question, answer in enumerate([b"a\n", b"y\n"], 1):  # "all" is no answer here
            while shown.count(b"run it again") < question:
                shown += os.read(screen, 4096)
            os.write(screen, answer)
        assert process.stdout.read() == b"'receipt 1'\n"
    os.close(screen)
    assert (b"outcome unknown" in shown, lines()) == (True, ["1", "1"])


def test_ctrl_c_in_a_read_leaves_a_session_that_goes_on(any_journal, execute, resume):
    done = execute("bump()\nlook(4)", SIGNAL_IN_LOOK="SIGINT")
    assert (done.status, f"enactor resume {done.json['id']}\n" in done.err) == (130, True)
    assert (resume(done).json["value"], lines()) == (40, ["bump"])


def test_ctrl_c_in_a_write_leaves_a_run_that_asks(any_journal, enactor, resume, serve):
    Path("enactor.toml").write_text('[policy]\nallow = ["pay"]')
    fake = serve(Call("pay", {"number": 1}), "Done.")
    done = enactor("run", "Pay.", *fake.flags, SIGNAL_IN_PAY="SIGINT")
    assert (done.status, f"enactor resume {done.json['id']}\n" in done.err) == (130, True)
    assert waiting(resume(done)) == [(1, "unknown")]
    assert resume(done, "--deny", "all").json["answer"] == "Done."
    assert (lines(), len(fake.requests)) == (["1"], 2)


PAYING = """
import asyncio
def settle(n):
    look(n)
    try:
        pay(n)
    except ToolError:  # the user saw that it had gone through
        pass
    return n
paid = [settle(n) for n in range(4)]
"""
TURNS = {  # by the number of results that the model has seen
    0: python(PAYING),
    1: [Call("pay", {"number": 4}), Call("pay", {"number": 5})],
    3: python("await asyncio.gather(pay(6), pay(7), look(8), return_exceptions=True)"),
    4: python("final_answer(paid + [settle(8)])"),
}
TOOL_STEPS = 15


@pytest.mark.parametrize(
    "kills", [5, pytest.param(200, marks=[pytest.mark.slow, pytest.mark.timeout(900)])]
)
def test_sigkill_at_random_moments(enactor, serve, folder, monkeypatch, new_journal, kills):
    chance, seen = random.Random(kills), Counter()
    if new_journal().startswith("postgresql"):
        kills = min(kills, 12)
    while seen["kills"] < kills:
        seen["runs"] += 1
        (place := folder / str(seen["runs"])).mkdir()
        monkeypatch.chdir(place)
        new_journal()
        Path("bank.py").symlink_to(folder / "bank.py")
        Path("enactor.toml").write_text('[policy]\nallow = ["pay"]')
        fake = serve(*[lambda request: TURNS[len(request.results)]] * 100)
        finish_despite_kills(enactor, fake, chance, seen)
        assert lines()[:4] == list("0123")
        assert sorted(lines()) == list("012345678")
        ((status, answer),) = stored("SELECT status, answer FROM runs")
        assert (status, decode(answer)) == ("done", [0, 1, 2, 3, 8])
    print(dict(seen))


def finish_despite_kills(enactor, fake, chance, seen):
    """Plays a user who looks at the effects before deciding on an unknown outcome."""
    command, replies, asked = ["run", "Pay.", *fake.flags], 0, 0
    while True:
        step = chance.randrange(max(2, TOOL_STEPS - len(lines()) * 3 // 2))
        delay = chance.random() ** 3 * (0.02 if step else 0.5)
        done = enactor(*command, KILL=f"{step} {delay}")
        assert done.status in (0, 3, -signal.SIGKILL), done.err
        seen["kills"] += done.status == -signal.SIGKILL
        turns = [
            len(each.conversation.results) for each in fake.requests[asked:] if each.conversation
        ]
        assert all(list(TURNS).index(turn) >= replies for turn in turns), (
            "a turn was paid for twice"
        )
        asked = len(fake.requests)
        if not (run := recorded_run()):
            assert lines() == []
            continue
        check_effects_against_the_journal()
        if run[1] == "done":
            return
        ((replies,),) = stored("SELECT count(*) FROM messages WHERE kind = 'reply'")
        command = ["resume", run[0], "--json"]
        for call in done.json["pending"] if done.status == 3 else ():
            assert call["status"] == "unknown"
            decision = "deny" if str(call["arguments"]["number"]) in lines() else "approve"
            seen[f"unknown, {decision}"] += 1
            command += [f"--{decision}", call["id"]]


def stored(sql):
    return rows(os.environ["ENACTOR_JOURNAL"], sql)


def recorded_run():
    if (journal := os.environ["ENACTOR_JOURNAL"]).startswith("postgresql"):
        # The server ends a dead client's last commit, and its leases, a moment later.
        others = "datname = current_database() AND pid != pg_backend_pid() AND usename IS NOT NULL"
        assert eventually(lambda: not stored(f"SELECT 1 FROM pg_stat_activity WHERE {others}"))
        if stored("SELECT to_regclass('runs')") == [(None,)]:
            return None
    else:
        Path(journal).parent.mkdir(exist_ok=True)
        assert stored("PRAGMA integrity_check") == [("ok",)]
        if stored("PRAGMA user_version") == [(0,)]:
            return None
    return next(iter(stored("SELECT id, status FROM runs")), None)


def check_effects_against_the_journal():
    payments = stored("SELECT arguments, status FROM calls WHERE tool = 'pay'")
    statuses = {str(decode(arguments)["number"]): status for arguments, status in payments}
    effects = lines()
    assert len(effects) == len(set(effects)), "a write was duplicated"
    assert {n for n, status in statuses.items() if status == "ok"} <= set(effects), "one was lost"
    assert all(statuses.get(n) in ("running", "unknown", "ok") for n in effects), (
        "one is unrecorded"
    )
