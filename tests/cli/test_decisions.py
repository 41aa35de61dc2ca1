"""Which calls run after a decision on the command line, and in whose name. Models are scripted."""

import sys
from pathlib import Path

import pexpect
import pytest

from enactor.journal import reading
from enactor.session import Decisions, decide_only
from tests.resume.kit import lines
from tests.support.providers import Call

TOOLS = """
from enactor import ToolContext, tool

@tool(effect="write")
def pay(number: int, context: ToolContext) -> None:
    with open("effects", "a") as file:
        print(number, context.approved_by, file=file)
"""
LOOP = "for n in range(4):\n    try: pay(n)\n    except ToolError: pass"


@pytest.fixture
def pause(enactor, execute, serve):
    Path("own.py").write_text(TOOLS)

    def pause(caller):
        flags = "--tools", "own.py", "--json"
        if caller == "code":
            return execute(LOOP, *flags).json
        fake = serve([Call("pay", {"number": n}) for n in range(4)], "Done.")
        return enactor("run", "Pay.", *fake.flags, *flags).json

    return pause


def approve_elsewhere(run, *ids):
    with reading(None) as journal:
        decide_only(journal, run, Decisions(ids, by="lee"))


@pytest.mark.parametrize("caller", ["code", "typed"])
@pytest.mark.parametrize("word", ["all", "plan"])
def test_denying_everything_withdraws_what_was_approved_elsewhere(enactor, pause, caller, word):
    paused = pause(caller)
    approve_elsewhere(paused["id"], paused["plan"]["id"])
    kept = paused["plan"]["calls"][2]["id"]
    done = enactor("resume", paused["id"], "--deny", word, "--approve", kept, "--by", "kim")
    assert (done.status, lines()) == (0, ["2 kim"])


def test_denying_a_plan_by_its_id_withdraws_its_approval(enactor, pause):
    paused = pause("code")
    approve_elsewhere(paused["id"], plan := paused["plan"]["id"])
    assert (enactor("resume", paused["id"], "--deny", plan).status, lines()) == (0, [])


def test_denying_the_pending_calls_leaves_one_that_was_approved(enactor, pause):
    paused = pause("typed")
    approve_elsewhere(paused["id"], paused["pending"][1]["id"])
    assert (enactor("resume", paused["id"], "--deny", "all").status, lines()) == (0, ["1 lee"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("caller", "answers", "paid"),
    [("code", "yna", "023"), ("code", ["p but 2"], "023"), ("typed", ["p but 1"], "123")],
)
def test_answers_at_the_prompt_are_in_the_name_that_was_given(pause, caller, answers, paid):
    command = ["-m", "enactor", "resume", pause(caller)["id"], "--by", "kim"]
    with pexpect.spawn(sys.executable, command, encoding="utf-8", timeout=120) as screen:
        for answer in answers:
            screen.expect_exact("[N] deny")
            screen.sendline(answer)
        assert screen.expect_exact([pexpect.EOF, "[N] deny"]) == 0
    assert sorted(lines()) == [f"{number} kim" for number in paid]
