"""Approvals from the command line. Each command is a new process; model turns are scripted."""

import os
import shlex
from pathlib import Path

import pytest

from tests.resume.kit import lines, python, waiting
from tests.support.providers import Call, HttpError


def results(seen):
    return " | ".join(seen.results)


@pytest.mark.slow
def test_five_writes_in_a_loop_each_approved_from_a_new_process(enactor, resume, serve):
    fake = serve(
        python("import math\nclass Box: pass\nbox = Box()\nbox.n = look(7)\nf = lambda: box.n"),
        python("kept = {1, 2}\n1 / 0"),
        python("receipts = []\nfor n in range(5):\n    receipts.append(pay(n))"),
        python("f(), kept, math.floor(2.5), n, receipts[0], len(receipts)"),
        lambda seen: seen.results[-1],
    )
    done = enactor("run", "Pay.", *fake.flags)
    for number in range(5):
        assert waiting(done) == [(number, "pending")]
        assert (lines(), len(fake.requests)) == ([str(n) for n in range(number)], 3)
        done = resume(done, "--approve", done.json["pending"][0]["id"])
    assert (done.status, done.json["answer"]) == (0, "(70, {1, 2}, 2, 4, 'receipt 0', 5)")
    assert (lines(), lines("reads"), len(fake.requests)) == (list("01234"), ["7"], 5)
    assert len(set(lines("keys"))) == 5


@pytest.mark.parametrize(
    "turn",
    [[Call("bump"), Call("pay", {"number": 1})], python("bump()\npay(1)")],
    ids=["typed", "code"],
)
def test_a_free_call_and_one_that_asks_each_run_once(enactor, resume, serve, turn):
    fake = serve(turn, results)
    done = resume(enactor("run", "Pay.", *fake.flags), "--approve", "all")
    assert "receipt 1" in done.json["answer"]
    assert (lines(), len(fake.requests)) == (["bump", "1"], 2)


def test_concurrent_calls_are_one_batch_that_can_be_decided_in_parts(execute, resume):
    done = execute(
        "import asyncio\n"
        "outcomes = await asyncio.gather(pay(0), pay(1), pay(2), return_exceptions=True)\n"
        "[f'{type(each).__name__}: {each}' for each in outcomes]"
    )
    assert waiting(done) == [(0, "pending"), (1, "pending"), (2, "pending")]
    first, _, third = (call["id"] for call in done.json["pending"])
    done = resume(done, "--approve", third, "--deny", first, "--reason", "Too soon.")
    assert (waiting(done), lines()) == ([(1, "pending")], ["2"])
    assert "it was denied" in resume(done, "--approve", first).err
    assert resume(done, "--approve", "all", "--deny", first).json["value"] == [
        "ToolError: pay was denied by the user: Too soon.",
        "str: receipt 1",
        "str: receipt 2",
    ]
    assert lines() == ["2", "1"]


def test_a_pause_cannot_be_caught_and_a_retry_asks_again(execute, resume):
    done = execute("while True:\n try:\n  pay(1)\n  break\n except BaseException:\n  pass")
    again = resume(done, "--deny", "all")
    assert (waiting(again), lines()) == ([(1, "pending")], [])
    assert again.json["pending"][0]["id"] != done.json["pending"][0]["id"]
    assert (resume(done, "--approve", "all").status, lines()) == (0, ["1"])


def test_wrong_decisions_are_refused_and_nothing_runs(execute, resume):
    done = execute("pay(1)")
    call = done.json["pending"][0]["id"]
    for flags, complaint in [
        (("--approve", call, "--approve", "nope"), f"no pending call 'nope'. Pending: {call}"),
        (("--approve", call, "--deny", call), "both approved and denied"),
        (("--approve", "all", "--deny", "all"), "contradict"),
        (("--approve", call, "--reason", "Why"), "explains a denial"),
    ]:
        refused = resume(done, *flags)
        assert (refused.status, complaint in refused.err) == (2, True)
    assert "has no run" in resume("run_nope").err
    assert (waiting(resume(done)), lines()) == ([(1, "pending")], [])
    assert resume(done, "--deny", "all").status == 1
    late = resume(done, "--approve", call)
    assert (late.status, "has finished" in late.err, lines()) == (2, True, [])


def test_an_approval_covers_only_the_arguments_shown(execute, resume):
    done = execute("pay(hash(open('/dev/urandom', 'rb').read(8)))")
    done = resume(done, "--approve", "all")
    assert (done.status, lines()) == (1, [])
    assert "Replay diverged" in done.json["error"]


def test_a_changed_schema_needs_a_new_approval(execute, resume):
    done = execute("pay(1)")
    bank = Path("bank.py")
    bank.write_text(bank.read_text().replace("pay(number: int", "pay(number: float"))
    done = resume(done, "--approve", "all")
    assert "schema of pay has changed" in done.err
    assert (waiting(done), lines()) == ([(1.0, "pending")], [])
    assert (resume(done, "--approve", "all").status, lines()) == (0, ["1.0"])


def test_a_deny_added_since_wins_from_any_folder(execute, resume, folder, monkeypatch):
    done = execute("pay(1)")
    Path("enactor.toml").write_text('[policy]\ndeny = ["pay"]')
    monkeypatch.chdir(folder / "state")
    assert "denied by policy" in resume(done, "--approve", "all").json["error"]
    assert lines() == []


def test_the_policy_and_budget_outlast_their_file(execute, resume):
    Path("enactor.toml").write_text('[policy]\ndeny = ["bump"]\n[budget.calls]\npay = 1')
    done = execute(
        "for call in (lambda: pay(1), lambda: pay(2), bump):\n"
        "    try:\n        call()\n    except ToolError as error:\n        print(error)"
    )
    os.remove("enactor.toml")
    done = resume(done, "--approve", "all")
    assert all(word in done.json["stdout"] for word in ("budget", "deny 'bump'"))
    assert (lines(), "is gone" in done.err) == (["1"], True)


def test_the_printed_command_works_from_another_folder(enactor, execute, folder, monkeypatch):
    done = execute("pay(1)", "--journal", "my journal.db")
    command = shlex.split(done.err.partition("To approve: ")[2].splitlines()[0])
    monkeypatch.chdir(folder.parent)
    assert (command[0], enactor(*command[1:]).out) == ("enactor", "'receipt 1'\n")


def test_options_are_remembered_and_after_has_the_variables(enactor, resume, serve):
    turns = python("x = pay(1)"), lambda seen: seen.instructions[:9], python("x"), results
    fake = serve(*turns)
    done = enactor("run", "Pay.", "--instructions", "Be brief.", "--mode", "code", *fake.flags)
    done = resume(done, "--approve", "all")
    assert (done.json["answer"], fake.requests[1].conversation.tools) == (
        "Be brief.",
        ["run_python"],
    )
    later = enactor("run", "Which?", "--after", done.json["id"], *fake.flags)
    assert (later.json["answer"].endswith("'receipt 1'"), lines()) == (True, ["1"])


def test_a_providers_outage_leaves_a_resumed_run_open(enactor, resume, serve):
    fake = serve(python("pay(1)"), HttpError(401), results)
    done = resume(enactor("run", "Pay.", *fake.flags), "--approve", "all")
    assert (done.status, done.json["status"]) == (1, "failed")
    assert f"To go on: enactor resume {done.json['id']}\n" in done.err
    assert (resume(done).json["answer"], lines()) == ("'receipt 1'", ["1"])


def test_of_two_processes_one_wins_and_the_other_is_told(enactor, execute, resume):
    done = execute("pay(1)")
    os.mkfifo("hold")
    command = ("resume", done.json["id"], "--approve", "all")
    winner = enactor.start(*command, HOLD_IN_PAY="hold")
    with open("hold", "w"):  # it opens once the winner is inside the tool
        loser = enactor(*command)
    assert (loser.status, "being run by another process" in loser.err) == (2, True)
    assert (enactor.wait(winner).status, lines()) == (0, ["1"])


def test_a_free_race_makes_one_effect(enactor, execute):
    done = execute("pay(1)")
    racers = [enactor.start("resume", done.json["id"], "--approve", "all") for _ in range(4)]
    assert (sorted(enactor.wait(pid).status for pid in racers), lines()) == ([0, 2, 2, 2], ["1"])
