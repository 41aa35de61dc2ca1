"""What only a real process shows: descriptors, locales, signals and terminals."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ENACTOR = [sys.executable, "-m", "enactor"]
NOISY_TOOLS = """
import atexit, os, time
from enactor import tool

print("on import")
atexit.register(print, "at exit")

@tool
def noisy() -> int:
    print("by print")
    os.system("echo by a child")
    return 7

@tool
def hang() -> None:
    print("hanging", flush=True)
    time.sleep(100)
"""


def test_help_loads_nothing_heavy(python):
    done = python("-X", "importtime", "-m", "enactor", "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "demo" in done.out
    assert "typer" in imported
    assert not imported & {"pydantic", "pydantic_ai", "openai", "anthropic", "rich.console"}


def test_nothing_that_a_tool_prints_reaches_the_json(python):
    Path("noisy.py").write_text(NOISY_TOOLS)
    done = python("-m", "enactor", "exec", "-", "--tools", "noisy.py", "--json", stdin="noisy()")
    assert done.json["value"] == 7
    assert all(text in done.err for text in ("on import", "by print", "by a child", "at exit"))


def test_an_ascii_locale(python):
    done = python("-m", "enactor", "exec", "-", stdin="print('é')", PYTHONIOENCODING="ascii")
    assert (done.status, done.out) == (0, "\\xe9\n")


def test_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*ENACTOR, "exec", "-"], input=b"print(1)", stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_an_error_that_cannot_be_written_keeps_its_exit_status():
    with open("/dev/full", "w") as full:
        command = [*ENACTOR, "exec", "missing.py", "--json"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)


def test_ctrl_c():
    Path("noisy.py").write_text(NOISY_TOOLS)
    Path("action.py").write_text("hang()")
    command = [*ENACTOR, "exec", "action.py", "--tools", "noisy.py", "--json"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's `&` ignores it
    ) as process:
        assert "hanging\n" in process.stderr
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (130, "interrupted")
    assert f"enactor resume {json.loads(out)['id']}" in err
    assert "Traceback" not in err


def test_a_terminal_is_asked_and_cannot_be_steered():
    Path("action.py").write_text(
        "for name in ['yes', 'no', 'eof', 'all', 'unasked']:\n"
        "    try:\n"
        "        send_notice(name, '\\x1b]0;title\\x07\\u202e[red]')\n"
        "    except ToolError:\n"
        "        print('refused', name, '\\x1b[2J')\n"
    )
    screen, device = pty.openpty()
    process = subprocess.Popen(
        [*ENACTOR, "exec", "action.py", "--tools", "tools.py"],
        stdin=device,
        stdout=device,
        stderr=device,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(device)
    shown = b""
    for question, answer in enumerate([b"what\n", b"y\n", b"n\n", b"\x04", b"a\n"], 1):
        while shown.count(b"[N] deny") < question:
            shown += os.read(screen, 4096)
        os.write(screen, answer)
    with suppress(OSError):  # how a pty says that its other end has closed
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    text = shown.decode()
    assert process.wait() == 0
    assert all(f"To {name}:" in text for name in ("yes", "all", "unasked"))
    assert all(f"refused {name} \\x1b[2J" in text for name in ("no", "eof"))
    assert "\\u202e[red]" in text
    assert not any(raw in text for raw in ("\x1b]0", "\x07", "\u202e", "\x1b[2J"))
