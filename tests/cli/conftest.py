import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.command_line import dispatch
from tests.support.providers import FakeProvider


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} in JSON"))


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, examples):
    """A working folder with the example tools as tools.py."""
    for variable in list(os.environ):
        if variable.endswith(("_COLOR", "COLUMNS")):
            monkeypatch.delenv(variable)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    shutil.copy(examples / "expense_tools.py", "tools.py")
    return tmp_path


@pytest.fixture
def enactor(capsys):
    def enactor(*arguments):
        return Outcome(dispatch([str(each) for each in arguments]), *capsys.readouterr())

    return enactor


@pytest.fixture
def execute(enactor):
    def execute(source, *flags):
        Path("action.py").write_bytes(source if isinstance(source, bytes) else source.encode())
        return enactor("exec", "action.py", *flags)

    return execute


@pytest.fixture
def python():
    def python(*arguments, stdin="", **variables):
        done = subprocess.run(
            [sys.executable, *arguments],
            input=stdin.encode(),
            capture_output=True,
            env=os.environ | variables,
        )
        return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())

    return python


@pytest.fixture
def serve(monkeypatch):
    with ExitStack() as servers:

        def serve(*turns, provider="local"):
            fake = servers.enter_context(FakeProvider(provider, turns))
            fake.install(monkeypatch)
            fake.flags = ("--model", fake.model, "--base-url", fake.base_url)
            return fake

        yield serve
