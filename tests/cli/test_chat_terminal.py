"""`enactor chat` as a person uses it: in a real terminal, with the real sandbox."""

import io
import os
import re
import stat
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pexpect
import pytest

from tests.support.processes import eventually
from tests.support.providers import Call, HttpError, Say

pytestmark = pytest.mark.slow

CTRL_C, CTRL_D, UP, LEFT = "\x03", "\x04", "\x1b[A", "\x1b[D"
EDITING = "\x1b[?2004h"  # the editor asks for bracketed paste whenever it starts to read
QUESTION = "in this turn  [N] deny"
STEERING = "\x1b]0;title\x07\x1b[2J\u202e"
TOOLS = f"""
import time
from enactor import tool

@tool
def hang() -> None:
    print("The tool hangs.")
    time.sleep(100)

@tool
def loud() -> str:
    print({STEERING!r})
    return {STEERING!r}

@tool
def mark() -> None:
    open("marked", "w").close()

@tool(effect="write")
def pay(note: str) -> None:
    with open("paid", "a") as file:
        print(note, file=file)
"""


def python(code):
    return Call("run_python", {"code": code})


def result(seen):
    return f"Got {seen.results[-1].split()[-1]}."


class Screen:
    def __init__(self, process):
        self.process = process
        process.logfile_read = self._shown = io.StringIO()
        process.delaybeforesend = None

    @property
    def text(self):
        return self._shown.getvalue()

    def press(self, keys, *awaited):
        self.process.send(keys)
        for text in awaited:
            self.process.expect_exact(text)

    def say(self, keys, *awaited):
        """A whole turn, up to the next prompt."""
        self.press(f"{keys}\r", *awaited, EDITING)

    def leave(self, keys=CTRL_D):
        self.press(keys, pexpect.EOF)
        assert self.process.wait() == 0
        assert "enactor/cli/" not in self.text  # a traceback of the host's
        return re.search(r"To come back: \S*enactor chat (--after run_\w+)", self.text)


@pytest.fixture
def history(folder):
    return folder / "home" / "enactor" / "chat_history"


@pytest.fixture
def chat(history):
    Path("own.py").write_text(TOOLS)
    variables = {
        "TERM": "xterm",
        "XDG_STATE_HOME": str(history.parents[1]),
        "PROMPT_TOOLKIT_NO_CPR": "1",  # nobody here reports the cursor's position
    }
    with ExitStack() as cleanup:

        def chat(*flags):
            command = ["-m", "enactor", "chat", *flags]
            process = pexpect.spawn(
                sys.executable, command, env=os.environ | variables, encoding="utf-8", timeout=40
            )
            cleanup.callback(process.close, force=True)
            screen = Screen(process)
            screen.press("", EDITING)
            return screen

        yield chat


def test_ctrl_c_stops_only_the_turn_wherever_it_is(chat, serve):
    asked, released = threading.Event(), threading.Event()

    def never(_):
        asked.set()
        released.wait(100)
        return "Too late."

    count = python("x += 1; x"), result
    fake = serve(
        *(python("x = 0"), "Set."),
        *(never, *count),
        *(python("loud()\nwhile True: pass"), *count),
        *(python("hang()"), *count),
        *(Call("hang"), *count),
        *(python("pay('in code')"), *count),
        *(Call("pay", {"note": "typed"}), *count),
        *(HttpError(400), *count),
        *count,
        provider="anthropic",
    )
    screen = chat("--tools", "own.py", "--mode", "hybrid", *fake.flags)
    screen.say("Begin.", "Set.")
    screen.press("Think.\r")
    assert eventually(asked.is_set)
    screen.press(CTRL_C, "Stopped.", EDITING)
    released.set()
    screen.say("Count.", "Got 1.")
    assert "was stopped" in fake.requests[-1].conversation.prompts[-1]
    for number, sign in enumerate(["title\\x07", *["The tool hangs."] * 2, *[QUESTION] * 2], 2):
        screen.press("Work.\r", sign)
        screen.press(CTRL_C * (1 + number % 2), "Stopped.", EDITING)
        screen.say("y", f"Got {number}.")  # a question that was still open would take this
    screen.say("Fail.", "Scripted failure")
    screen.say("Count.", "Got 7.")
    back = screen.leave()
    assert (Path("paid").exists(), fake.refusals, "Too late." in screen.text) == (False, [], False)

    screen = chat(*back[1].split())
    screen.say("Count.", "Got 8.")
    assert screen.leave("/exit\r")[1] != back[1]


def test_approvals_are_asked_in_place_and_no_text_steers_the_terminal(chat, serve):
    typed = threading.Event()
    fake = serve(
        Say(STEERING, [python(f"print(loud()); pay({STEERING!r}); pay('2')  # {STEERING}")]),
        f"Paid {STEERING}",
        lambda _: typed.wait(100) and python("pay('3')"),
        "Denied.",
        HttpError(400, STEERING),
    )
    screen = chat("--tools", "own.py", "--mode", "code", *fake.flags)
    screen.press("Pay.\r", QUESTION)
    screen.press("a\r", "Paid \\x1b]0;title", EDITING)
    screen.press("Again.\r", "waiting for the model")
    screen.press("y\ry", "y\r\n")  # typed ahead, and echoed
    typed.set()
    screen.press("", QUESTION)  # `a` was for its own turn
    screen.press("\r", "Denied.", EDITING)
    screen.say("Fail.", "error")
    screen.leave()
    assert Path("paid").read_text() == f"{STEERING}\n2\n"
    assert not any(raw in screen.text for raw in ("\x1b]0", "\x07", "\u202e", "\x1b[2J"))


def test_one_answer_decides_a_plan_of_code(chat, serve):
    loop = "for n in '123':\n    try: pay(n)\n    except ToolError: pass"
    screen = chat("--tools", "own.py", *serve(python(loop), "Paid.").flags)
    screen.press("Pay.\r", QUESTION)
    screen.press("p but 1\r")
    assert screen.process.expect_exact(["Paid.", QUESTION]) == 0
    assert Path("paid").read_text().split() == ["2", "3"]


def test_one_answer_decides_a_plan_of_typed_calls(chat, serve):
    calls = [*(Call("pay", {"note": note}) for note in "1234"), Call("mark")]
    screen = chat("--tools", "own.py", *serve(Say("", calls), "Paid.").flags)
    screen.press("Pay.\r", QUESTION)
    assert eventually(Path("marked").exists)  # so the next plan has all the other calls
    screen.press("n\r", QUESTION)
    screen.press("p but 2\r")
    if screen.process.expect_exact(["Paid.", "Name the rows", QUESTION]) == 1:
        screen.press("", QUESTION)
        screen.press("p but 2\r")
        screen.process.expect_exact(["Paid.", QUESTION])
    assert screen.process.after == "Paid."
    assert sorted(Path("paid").read_text().split()) == ["2", "4"]


def test_editing_pasting_and_a_private_history(chat, serve, history):
    fake = serve(*["Noted."] * 5)
    flags = ("--mode", "direct", *fake.flags)
    screen = chat(*flags)
    screen.press(f"Never mind{CTRL_C}", EDITING)
    screen.press("\r", EDITING)
    screen.press("/exti\r", "was not sent", EDITING)
    screen.say(f"cfé{LEFT}{LEFT}a", "Noted.")
    screen.say("one\x1b\rtwo", "Noted.")
    screen.say("\x1b[200~def f():\r\n\treturn 1\r/exit\x1b[201~", "Noted.")
    screen.leave()
    pasted = "def f():\n\treturn 1\n/exit"
    assert fake.requests[-1].conversation.prompts == ["café", "one\ntwo", pasted]
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (history, history.parent)]
    assert modes == [0o600, 0o700]

    history.chmod(0o644)
    screen = chat(*flags)
    screen.press(UP, "return 1")
    screen.say("", "Noted.")
    screen.leave()
    assert fake.requests[-1].conversation.prompts == [pasted]
    assert stat.S_IMODE(history.stat().st_mode) == 0o600

    screen = chat("--journal", ":memory:", *flags)
    screen.say("A secret.", "Noted.")
    assert not screen.leave()
    assert "secret" not in history.read_text()


def test_a_history_that_cannot_be_kept_is_only_a_warning(chat, serve, history):
    history.mkdir(parents=True)
    screen = chat(*serve("Noted.").flags)
    screen.say("Hello.", "Noted.")
    assert screen.leave()
    assert "What you type is not kept" in screen.text
