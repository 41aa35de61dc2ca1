"""Follows a page as its reader would: saves its files, types its commands, compares the output.

docs/contributing.md says what a page may hold.
"""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import psutil

from tests.docs.pages import blocks_of
from tests.support.processes import eventually
from tests.support.providers import FakeProvider

PATIENCE = 240  # seconds for one command, which only a hang uses up
_MODEL = "claude-sonnet-4-6"
_PORT = re.compile(r"(:|--port[ =]|port ?= ?)(800[01])\b")
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n?", re.M)
_NOT_INHERITED = ("ENACTOR_", "PYTEST_", "FORCE_COLOR")


def follow(markdown, scratch, turns=()):
    """Raises AssertionError where the page and what happens differ."""
    blocks = blocks_of(markdown)
    with ExitStack() as cleanup:
        model = cleanup.enter_context(_AnyClaude("anthropic", turns, model_name=_MODEL))
        ports = {port: _reserve_port(cleanup) for _, port in set(_PORT.findall(markdown))}
        shell = _Shell(scratch, _environment(scratch, model), ports, cleanup)
        for block in blocks:
            if block.language == "console":
                for command, expected in _commands_of(block.text):
                    shell.type(command, expected)
            elif block.title:
                shell.save(block.title, block.text)
        if program := [b.text for b in blocks if b.language == "python" and not b.title]:
            shell.save("page.py", "\n".join(program))
            shell.type("python page.py", "...")


def match(expected, output):
    """A match whose groups are the runs' ids, or None."""
    first, *rest = (
        re.escape(" ".join(piece.split())).replace("RUN_ID", "(run_[0-9a-f]{12})")
        for piece in expected.split("...")
    )
    # Atomic groups, or a long output that differs would take exponential time.
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])
    return re.fullmatch(
        first + middle + (f".*{rest[-1]}" if rest else ""), " ".join(output.split())
    )


class _AnyClaude(FakeProvider):
    """One script serves every model that a page names."""

    def _answer(self, path, headers, received):
        received.body["model"] = _MODEL
        return super()._answer(path, headers, received)


class _Shell:
    def __init__(self, scratch, environment, ports, cleanup):
        self._folder = scratch / "page"
        self._folder.mkdir()
        self._logs = (scratch / f"output{number}" for number in count())
        self._environment, self._ports, self._cleanup = environment, ports, cleanup
        self._run_id = "RUN_ID"

    def save(self, name, text):
        file = self._folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(self._with_ports(text))

    def type(self, command, expected):
        command = self._with_ports(command).replace("RUN_ID", self._run_id).rstrip()
        expected = self._with_ports(expected)
        if command.endswith(" &"):
            output = self._serve(command.removesuffix(" &"), expected)
        elif command.startswith("export "):
            variables = self._run(f"{command} && env -0").split("\0")
            self._environment = dict(line.split("=", 1) for line in variables if line)
            output = ""
        else:
            output = self._run(command)
        matched = match(expected, output)
        assert matched, f"$ {command}\n--- the page shows\n{expected}\n--- it printed\n{output}"
        self._run_id = (self._run_id, *matched.groups())[-1]

    def _run(self, command):
        process, output = self._start(command)
        with suppress(subprocess.TimeoutExpired):
            process.wait(PATIENCE)
        wanted = re.search(r"# exit (\d+)$", command)
        status = process.returncode
        assert status == int(wanted[1] if wanted else 0), f"$ {command}\nexit {status}\n{output()}"
        return output()

    def _serve(self, command, expected):
        """Waits for one more of the page's ports to answer, and for the output that is shown."""
        silent = [port for port in self._ports.values() if not _answers(port)]
        process, output = self._start(command)

        def is_ready():
            is_up = not silent or any(map(_answers, silent))
            return is_up and (not expected.strip() or match(expected, output()))

        eventually(lambda: process.poll() is not None or is_ready(), PATIENCE)
        assert is_ready(), f"$ {command} &\nexit {process.returncode}\n{output()}"
        return output() if expected.strip() else ""

    def _start(self, command):
        # A file, since a pipe would fill, or be held open by a process that the command leaves.
        log = next(self._logs)
        with log.open("ab") as file:
            process = subprocess.Popen(
                ["bash", "-c", command],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self._cleanup.callback(_kill, process)
        return process, lambda: log.read_text(errors="replace")

    def _with_ports(self, text):
        return _PORT.sub(lambda found: f"{found[1]}{self._ports[found[2]]}", text)


def _commands_of(console):
    before, *parts = _COMMAND.split(console)
    assert not before.strip(), f"A console block starts with `$ `, not with {before!r}."
    return zip(parts[::2], parts[1::2], strict=True)


def _environment(scratch, model):
    return {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)} | {
        "ANTHROPIC_API_KEY": model.env["ENACTOR_MODEL_API_KEY"],
        "ANTHROPIC_BASE_URL": model.base_url,
        "COLUMNS": "100",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONUNBUFFERED": "1",  # so that stdout and stderr keep the order a terminal shows
        "XDG_STATE_HOME": str(scratch / "state"),
    }


def _reserve_port(cleanup):
    """Bound but not listening: a server can take it by number, and no other test is given it."""
    holder = cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def _answers(port):
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _kill(process):
    if process.poll() is not None:
        return  # its number may be another process's by now
    descendants = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGKILL)
    for descendant in descendants:  # some have sessions of their own
        with suppress(psutil.Error):
            descendant.kill()
    process.wait()
