"""The harness that follows the pages fails when a page is wrong."""

from contextlib import suppress

import psutil
import pytest

from tests.docs.harness import follow, match
from tests.support.processes import eventually, is_gone

RUN = "run_0123456789ab"


def fenced(header, text):
    return f"```{header}\n{text}\n```\n"


@pytest.mark.parametrize(
    ("expected", "output", "matches"),
    [
        ("a  b\n", "a b", True),
        ("a\n...\nz", "a\nb\nc\nz", True),
        ("a\n...\nz", "a\nz", True),
        ("id RUN_ID.", f"id {RUN}.", True),
        ("RUN_ID", "run_python", False),
        ("a", "a b", False),
        ("... a", "a b", False),
        ("", "a warning", False),
        ("a.c", "abc", False),
        ("a ... " * 30 + "z", "a " * 300, False),
    ],
)
def test_output_is_compared(expected, output, matches):
    assert bool(match(expected, output)) == matches


@pytest.mark.parametrize(
    "page",
    [
        fenced("console", "$ echo one\ntwo"),
        fenced("console", "$ echo unshown >&2"),
        fenced("console", "$ false"),
        fenced("console", "$ true  # exit 3"),
        fenced("console", "echo no prompt"),
        fenced("console", "$ false --port 8000 &"),
        fenced("python", "raise SystemExit(1)"),
    ],
)
def test_a_wrong_page_fails(page, tmp_path):
    with pytest.raises(AssertionError):
        follow(page, tmp_path)


def test_files_and_commands_come_in_order_and_the_program_last(tmp_path):
    page = [
        fenced("python", "seen = open('in/a.txt').read()"),
        fenced('text title="in/a.txt"', "first"),
        fenced("console", f"$ cat \\\n  in/a.txt\nfirst\n$ echo {RUN}; exit 3  # exit 3\nRUN_ID"),
        fenced("sh", "false"),
        fenced('text title="in/a.txt"', "second"),
        fenced("console", f"$ export LAST=RUN_ID\n$ echo $LAST\n{RUN}"),
        fenced("python", "assert seen == 'second\\n'"),
    ]
    follow("\n".join(page), tmp_path)


def test_a_server_is_waited_for_and_ended(tmp_path):
    server = """import os, socket
open("pid", "w").write(str(os.getpid()))
listener = socket.create_server(("127.0.0.1", int(os.environ["AT"].split(":")[1])))
while True:
    listener.accept()"""
    commands = "$ AT=:8000 python server.py &\n$ AT=:8000; : </dev/tcp/127.0.0.1/${AT#:}"
    follow(fenced('python title="server.py"', server) + fenced("console", commands), tmp_path)
    with suppress(psutil.NoSuchProcess):
        left = psutil.Process(int((tmp_path / "page" / "pid").read_text()))
        assert eventually(lambda: is_gone(left))


@pytest.mark.slow
def test_a_named_model_is_scripted(tmp_path):
    command = "$ enactor run Hello --model anthropic:claude-haiku-4-5 2>/dev/null\nScripted."
    follow(fenced("console", command), tmp_path, ["Scripted."])
