"""`enactor chat` with piped lines. `test_chat_terminal.py` has it on a terminal."""

import io
import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
from PIL import Image

from tests.support.providers import Call, FakeProvider, HttpError


def python(code):
    return Call("run_python", {"code": code})


def result(seen):
    return seen.results[-1]


def command_after(lead, text):
    return shlex.split(re.search(f"{lead}: enactor (.*)", text)[1])


@pytest.fixture
def chat(enactor, monkeypatch):
    def chat(lines, *arguments):
        data = lines if isinstance(lines, bytes) else lines.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return enactor("chat", *arguments)

    return chat


def test_each_line_is_a_turn_and_the_chat_can_be_taken_up_again(chat, serve):
    start = "x = 2 * 3"
    fake = serve(
        *(python(start), "Set."),
        *(python("x * 7"), result),
        *(python("x + 1"), lambda seen: f"{seen.prompts} {result(seen)}"),
    )
    flags = ("--mode", "code", "--journal", "own.db", *fake.flags)
    done = chat("\ufeffA\r\n\n  \n/etc/hosts\n/exit\nUnread\n", *flags)
    assert (done.status, done.out.split()[0], done.out.split()[-1]) == (0, "Set.", "42")
    assert start in done.err
    later = chat("C", *command_after("To come back", done.err)[1:])
    assert later.out.startswith("['A', '/etc/hosts', 'C']")
    assert later.out.endswith("7\n")


def test_a_failed_turn_shows_in_the_exit_status_and_the_same_sandbox_goes_on(chat, serve):
    # No replay could bring this back.
    draw = "import ctypes as c; x = c.c_uint64(); c.CDLL(None).getrandom(c.byref(x), 8, 0); x.value"
    fake = serve(python(draw), result, HttpError(400), python("x.value"), result)
    done = chat("A\nB\nC\n", "--json", *fake.flags)
    turns = [json.loads(line) for line in done.out.splitlines()]
    assert (done.status, [turn["status"] for turn in turns]) == (1, ["done", "failed", "done"])
    assert int(turns[2]["answer"].split()[-1]) == int(turns[0]["answer"].split()[-1]) > 0


def test_a_turn_too_long_for_the_model_does_not_spoil_the_next(chat):
    with FakeProvider("local", ["One.", "Three."], window=4000) as fake:
        flags = ("--model", fake.model, "--base-url", fake.base_url, "--mode", "direct")
        done = chat(f"A\n{'long ' * 8000}\nC\n", *flags)
    assert (done.status, done.out) == (1, "One.\nThree.\n")


def test_a_call_that_must_ask_pauses_and_no_later_line_answers_it(chat, enactor, serve):
    fake = serve(python("x = 5; send_notice('E1', 'Hi')"), "Sent.", python("x"), result)
    done = chat("Tell E1.\ny\n", "--tools", "tools.py", *fake.flags)
    assert (done.status, len(fake.requests)) == (3, 1)
    back = command_after("Then, to come back", done.err)[1:]
    early = chat("And?", *back)
    assert (early.status, "has not finished" in early.err) == (2, True)
    assert enactor(*command_after("To approve", done.err)).out == "Sent.\n"
    assert chat("And?", *back).out.endswith("5\n")


def test_images_go_with_the_first_turn_only(chat, serve):
    Image.new("RGB", (8, 8)).save("a.png")
    fake = serve("One.", "Two.")
    chat("A\nB\n", "--image", "a.png", "--mode", "direct", *fake.flags)
    assert [len(request.conversation.images) for request in fake.requests] == [1, 1]


@pytest.mark.parametrize("line", [b"caf\xe9\n", "B\n".encode("utf-16-le")])
def test_a_line_that_is_not_text_is_named(chat, serve, line):
    done = chat(b"A\n" + line, *serve("One.").flags)
    assert (done.status, done.out) == (2, "One.\n")
    assert "Line 2 of the input is not UTF-8" in done.err
    assert "To come back" in done.err


def test_no_way_back_is_offered_where_there_is_none(chat, serve, monkeypatch, folder):
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "home"))
    fake = serve("One.", lambda seen: seen.prompts[0])
    assert chat("", *fake.flags).err == ""
    done = chat("A\nB\n", "--journal", ":memory:", "--mode", "direct", *fake.flags)
    assert (done.out, "come back" in done.err) == ("One.\nA\n", False)
    assert not Path("home").exists()


@pytest.mark.slow
def test_a_program_can_talk_through_pipes_and_ctrl_c_ends_that(serve):
    fake = serve("One \x1b[2J", python("while True: pass"))
    command = [sys.executable, "-m", "enactor", "chat", *fake.flags]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as process:
        print("A", file=process.stdin, flush=True)
        assert process.stdout.readline() == "One \x1b[2J\n"
        print("B\nC", file=process.stdin, flush=True)
        assert "    while True: pass\n" in process.stderr
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    assert (process.returncode, len(fake.requests)) == (130, 2)
    assert command_after("To go on", err)[1] == command_after("Then, to come back", err)[2]


def test_undo_goes_back_one_writing_turn_at_a_time_and_the_model_is_told(chat, serve):
    Path("work").mkdir()
    fake = serve(
        *(python("open('a.txt', 'w').write('1')"), "One."),
        *(python("open('a.txt', 'w').write('2')"), "Two."),
        "Three.",
        *(python("print('holds', open('a.txt').read())"), lambda s: s.prompts[-1] + result(s)),
    )
    done = chat("A\nB\nC\n/undo\nD\n/undo\n/undo\n", "--workspace", "work", *fake.flags)
    assert done.status == 0
    assert re.search(r"restored  a.txt.*changed 'a.txt'.*holds 1.*removed   a.txt", done.out, re.S)
    assert "no changes of files left to undo" in done.err
    assert not Path("work/a.txt").exists()


def test_a_turn_with_a_picture_says_how_to_see_it(chat, serve):
    fake = serve(python("from PIL import Image; show(Image.new('RGB', (8, 8)))"), "Drawn.", "No.")
    done = chat("A\nB\n", "--json", *fake.flags)
    first = json.loads(done.out.splitlines()[0])
    assert command_after("To see 1 picture", done.err) == ["view", first["id"]]
    assert done.err.count("To see") == 1
