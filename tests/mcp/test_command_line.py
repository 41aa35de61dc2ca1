import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.command_line import dispatch
from tests.support.mcp_servers import FOLDER
from tests.support.providers import Call, FakeProvider

ENTRY = {"command": sys.executable, "args": ["-S", "unruly_server.py"], "env": {"KEY": "s3cr3t"}}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FOLDER / "unruly_server.py", tmp_path)
    Path("servers.json").write_text(json.dumps({"mcpServers": {"one": ENTRY}}))
    Path("action.py").write_text("big(letter='a', count=2) + note()")
    Path("elsewhere").mkdir()


@pytest.fixture
def enactor(capsys):
    def enactor(*arguments):
        return dispatch([*arguments, "--json"]), json.loads(capsys.readouterr().out)

    return enactor


@pytest.mark.parametrize(
    ("flags", "config"),
    [
        (["--mcp", "servers.json"], ""),
        (["--mcp", "servers.json"], 'mcp = ["servers.json"]'),
        ([], 'mcp = ["servers.json"]'),
        ([], "[servers.one]\ncommand = {command!r}\nargs = {args}\nenv.KEY = 's3cr3t'"),
    ],
)
def test_servers_are_remembered_by_path(enactor, flags, config, monkeypatch, journal_path):
    Path("enactor.toml").write_text(config.format(**ENTRY))
    status, paused = enactor("exec", "action.py", *flags)
    assert status == 3
    monkeypatch.chdir("elsewhere")
    assert enactor("resume", paused["id"], "--approve", "all")[1]["value"] == "aanote"
    status, replay = enactor("replay", paused["id"], "--live")
    assert (status, replay["reads"]) == (0, 1)
    Path("../unruly_server.py").unlink()  # a plain replay starts no server
    assert enactor("replay", paused["id"])[0] == 0
    files = [path for path in journal_path.parent.iterdir() if path.is_file()]
    assert not any(b"s3cr3t" in path.read_bytes() for path in files)


def test_run_goes_on_without_a_file_whose_server_fails(enactor, monkeypatch):
    Path("bad.json").write_text('{"servers": {"bad": {"command": "false"}}}')
    turns = [Call("big", {"letter": "b", "count": 3}), lambda seen: seen.results[-1]]
    with FakeProvider("local", turns) as fake:
        fake.install(monkeypatch)
        model = ["--model", fake.model, "--base-url", fake.base_url]
        _, run = enactor("run", "Go.", "--mcp", "bad.json", "--mcp", "servers.json", *model)
    assert run["answer"] == "bbb"
    assert "'bad' could not be connected: it exited with status 1" in run["warnings"][0]


def test_a_missing_file_is_bad_usage(enactor):
    status, failure = enactor("exec", "action.py", "--mcp", "gone.json")
    assert status == 2
    assert "gone.json cannot be read" in failure["error"]
