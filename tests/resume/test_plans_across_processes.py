"""Plans from the command line, with data that changes and processes that die."""

import json
import os
import pty
import random
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.resume.kit import lines, waiting

LOOP = "for n in range(4):\n    try:\n        pay(n)\n    except ToolError:\n        pass"


def test_a_pause_shows_the_plan_and_how_to_approve_it(enactor):
    Path("action.py").write_text(LOOP)
    done = enactor("exec", "action.py", "--tools", "bank.py")
    assert re.search(r'pay x 4\n.*1\. \{"number":0\}(?s:.*)4\. \{"number":3\}', done.err)
    command = re.search(r"To approve the whole plan: enactor (.*)", done.err)[1]
    assert (enactor(*command.split()).status, lines()) == (0, list("0123"))


def test_the_plan_but_one(execute, resume):
    paused = execute(LOOP)
    third = paused.json["plan"]["calls"][2]
    assert (third["status"], paused.json["plan"]["complete"]) == ("planned", True)
    done = resume(paused, "--approve", "plan", "--deny", third["id"])
    assert (done.status, lines()) == (0, list("013"))


def test_all_is_still_only_the_pending_calls(execute, resume):
    assert waiting(resume(execute(LOOP), "--approve", "all")) == [(1, "pending")]


def test_allow_counts_and_checks_its_form(execute, resume):
    paused = execute(LOOP)
    assert "like refund=40" in resume(paused, "--allow", "pay").json["error"]
    assert waiting(resume(paused, "--allow", "pay=3")) == [(3, "pending")]


@pytest.mark.parametrize("flags", [("--approve", "plan"), ("--allow", "pay=9")])
def test_neither_covers_an_unknown_outcome_and_both_outlast_the_crash(execute, resume, flags):
    paused = execute(LOOP)
    assert resume(paused, *flags, SIGNAL_IN_PAY="SIGKILL").status == -signal.SIGKILL
    for _ in range(2):
        again = resume(paused, *flags)
        assert (waiting(again), lines()) == ([(0, "unknown")], ["0"])
    done = resume(paused, "--deny", again.json["pending"][0]["id"])
    assert (done.status, lines()) == (0, list("0123"))


@pytest.mark.parametrize(
    ("source", "answers", "paid"),
    [
        (LOOP, ["p"], "0123"),
        (LOOP, ["p but 9", "p but 1, 3-3"], "13"),
        (LOOP, ["y", "p but 2", "p but 2"], "013"),  # the rows are listed anew, and then named
        ("import asyncio\nawait asyncio.gather(*map(pay, range(3)))\npay(3)", ["p"], "0123"),
    ],
)
def test_the_terminal_asks_once_for_a_plan(source, answers, paid):
    Path("action.py").write_text(source)
    screen, device = pty.openpty()
    command = [sys.executable, "-m", "enactor", "exec", "action.py", "--tools", "bank.py"]
    with subprocess.Popen(command, stdin=device, stderr=device, stdout=subprocess.PIPE) as process:
        os.close(device)
        shown = b""
        for question, answer in enumerate(answers, 1):
            while shown.count(b"[N] deny") < question:
                shown += os.read(screen, 4096)
            os.write(screen, f"{answer}\n".encode())
        assert process.wait(30) == 0
    os.close(screen)
    assert (b"pay x 4" in shown, sorted(lines())) == (True, list(paid))


SETTLE = """\
def settle(order):
    try:
        receipt = refund(order, price(order))
        email(order, f"see {receipt}")
    except ToolError:
        pass
settle("first")
"""
WAYS = [
    "for order in orders()[1:]: settle(order)",
    "from concurrent.futures import ThreadPoolExecutor\n"
    "with ThreadPoolExecutor(3) as pool: list(pool.map(settle, orders()[1:]))",
]


def as_effect(call):
    order, detail = call["arguments"].values()
    return f"{call['tool']} {order} " + re.sub("<result of .*>", f"receipt-{order}", str(detail))


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 30))]
)
def test_only_approved_calls_run_and_none_twice(enactor, resume, seed):
    chance = random.Random(seed)
    shutil.copy(Path(__file__).with_name("till.py"), ".")
    prices = dict.fromkeys(["first", *"abcde"], 100)
    Path("prices.json").write_text(json.dumps(prices))
    Path("action.py").write_text(SETTLE + chance.choice(WAYS))
    done = paused = enactor("exec", "action.py", "--tools", "till.py", "--json")
    approved, denied, turn = set(), set(), 0
    while done.status:
        assert done.status in (3, -signal.SIGKILL), done.err
        flags, calls = [], done.json["plan"]["calls"] if done.status == 3 else []
        for call in calls:
            if call["status"] == "unknown":  # the person looks, and then decides
                flags += ["--deny" if as_effect(call) in lines() else "--approve", call["id"]]
            elif chance.random() < 0.1:
                flags += ["--deny", call["id"]]
                denied.add(as_effect(call))
            else:
                approved.add(as_effect(call))
                denied.discard(as_effect(call))
        flags += ["--approve", done.json["plan"]["id"]] if calls else []
        if (turn := turn + 1) < 4:
            others = chance.sample([*prices][1:], len(prices) - 1)
            changed = {o: prices[o] + (chance.random() < 0.15) for o in others}
            Path("prices.json").write_text(json.dumps(prices := {"first": 100} | changed))
        kill = f"{chance.randint(1, 12)} {chance.random() * 0.004}" if turn < 6 else "-1 0"
        before = len(lines())
        done = resume(paused, *flags, KILL=kill)
        assert set(lines()[before:]) <= approved - denied
    made = [line.split()[:2] for line in lines()]
    assert made
    assert len(made) == len({*map(tuple, made)}), "a write ran twice"
    for place, (kind, order) in enumerate(made):
        assert kind == "refund" or ["refund", order] in made[:place]
