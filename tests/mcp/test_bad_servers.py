import os
import shlex
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from enactor import Agent, EnactorError, Session, UsageError, mcp_tools
from enactor.models import ScriptedModel
from enactor.tools._mcp.transports import LineReader, LineTooLong
from tests.support.mcp_servers import FOLDER, session_with, unruly, value
from tests.support.processes import eventually, is_gone


def shell(script, **entry):
    return {"command": "sh", "args": ["-c", script], **entry}


def command_line(entry):
    return shlex.join([entry["command"], *entry["args"]])


def servers_left():
    children = psutil.Process().children(recursive=True)
    lines = (" ".join(child.cmdline()) for child in children if not is_gone(child))
    return [line for line in lines if "unruly" in line or "mcp-watchdog" in line]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "no-such-program"}, "'no-such-program' cannot be run"),
        (unruly(cwd="/no/such/folder"), "folder does not exist"),
        (shell("echo missing setting >&2; exit 3"), "status 3.*\nmissing setting"),
        (shell("sleep 600 & exit 4"), "status 4"),
        (unruly("mute", timeout=0.2), "not ready in 0.2 seconds"),
    ],
)
def test_a_server_that_does_not_start(entry, cause):
    with pytest.raises(UsageError, match=f"'bad'.*{cause}"):
        session_with(bad=entry)
    assert servers_left() == []


def test_the_others_go_on():
    with pytest.warns(UserWarning, match="'bad'.*status 3"):
        session = session_with(bad=shell("exit 3"), good=unruly())
    with session:
        assert value(session.run("note()")) == "note"


def test_servers_start_together(tmp_path):
    os.mkfifo(meeting := tmp_path / "meeting")
    a, b = (shell(f": {way} {meeting}; exec {command_line(unruly())}") for way in "<>")
    with session_with(a=a, b=b) as session:
        assert value(session.run("a_note(), b_note()")) == ("note", "note")


@pytest.mark.parametrize("quirk", ["noisy", "floods"])
def test_noise_does_no_harm(quirk, capfd):
    with session_with(one=unruly(quirk)) as session:
        assert value(session.run("note()")) == "note"
    assert capfd.readouterr() == ("", "")


def test_a_death_fails_the_calls_in_flight_and_the_next_call_reconnects():
    code = """
import asyncio
calls = asyncio.gather(hang(), hang_read(), return_exceptions=True)
while len({'hang', 'hang_read'} & set((await about())['called'])) < 2:
    pass
await asyncio.gather(calls, die(), return_exceptions=True)
"""
    with session_with(one=unruly(timeout=600)) as session:
        calls = [call for call in session.run(code).calls if call.tool != "about"]
        assert [call.status for call in calls] == ["unknown", "error", "unknown"]
        assert all("status 7" in call.error and "out of luck" in call.error for call in calls)
        assert value(session.run("about()"))["called"] == ["about"]


def test_a_server_that_cannot_come_back_fails_the_call_as_not_made(tmp_path):
    once = f"mkdir {tmp_path}/started && exec {command_line(unruly())}"
    with session_with(one=shell(once)) as session:
        session.call("die")
        (call,) = session.call("note").calls
    assert call.status == "error"
    assert "could not be connected" in call.error


def test_a_timeout_cancels_and_is_not_retried():
    with session_with(one=unruly(timeout=1)) as session:
        assert session.call("hang").calls[0].status == "unknown"
        assert eventually(lambda: value(session.run("about()"))["cancelled"])
        assert value(session.run("about()"))["called"].count("hang") == 1


def test_a_refusal_is_an_error_and_nonsense_is_unknown():
    with session_with(one=unruly()) as session:
        statuses = [session.call(name).calls[0].status for name in ("refuse", "garble", "note")]
    assert statuses == ["error", "unknown", "ok"]


def test_only_an_error_that_proves_a_refusal_says_that_a_write_did_not_run():
    refusals = [{"code": code} for code in (-32600, -32601, -32602)]
    others = [{"code": code} for code in (-32000, -32001, -32603, -32700, -32002, 1, 500)]
    others.append({"message": "Output validation error: Invalid structured content for tool"})
    with session_with(one=unruly()) as session:
        for error in refusals + others:
            (call,) = session.call("refuse", error).calls
            assert call.status == ("error" if error in refusals else "unknown"), error
            assert ("refused" in call.error) == (error in refusals)


def test_a_result_that_echoes_a_credential_does_not_show_it():
    env = {
        "API_TOKEN": "made-up-0123456789",
        "PROJECT_KEY": "PLATFORM",
        "SSH_KEY": "/keys/of/2025/id",
    }
    with session_with(one=unruly(env=env)) as session:
        result = session.call("reply", {"structuredContent": {"all": [env]}})
    assert result.value == {"all": [env | {"API_TOKEN": "***"}]}


def test_secrets_stay_out_of_errors_and_the_journal(monkeypatch, journal_path):
    monkeypatch.setenv("MINE", "s3cr3t-value")
    with session_with(one=unruly(env={"API_TOKEN": "${MINE}"})) as session:
        assert "no ***" in session.call("refuse").error
        assert "out of luck ***" in session.call("die").error
    files = [path for path in journal_path.parent.iterdir() if path.is_file()]
    assert not any(b"s3cr3t" in path.read_bytes() for path in files)


def test_closing_ends_the_whole_group():
    with session_with(one=shell(f"{command_line(unruly('stubborn'))}; sleep 600")) as session:
        server = psutil.Process(value(session.run("about()"))["pid"])
        script = server.parent()
    assert eventually(lambda: is_gone(server) and is_gone(script))
    assert servers_left() == []


def test_a_killed_host_leaves_no_server():
    config = {"servers": {"one": shell(f"{command_line(unruly('stubborn'))}; sleep 600")}}
    source = (
        f"from enactor import *; session = Session(mcp_tools({config}));"
        "print(session.run('about()').value['pid'], flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source], **pipes) as host:
        server = psutil.Process(int(host.stdout.readline()))
        script = server.parent()
        host.kill()
    assert eventually(lambda: is_gone(server) and is_gone(script))


@pytest.mark.parametrize(
    "fail",
    [
        lambda tools, folder: Session(tools, journal=folder),
        lambda tools, folder: Session([tools, "not a tool"]),
        lambda tools, folder: Agent("no such model", tools),
        lambda tools, folder: Agent(ScriptedModel([]), tools, journal=folder),
    ],
)
def test_an_owner_that_fails_to_open_closes_its_servers(fail, tmp_path):
    with pytest.raises(EnactorError):
        fail(mcp_tools({"servers": {"one": unruly()}}), tmp_path)
    assert servers_left() == []


def test_an_agent_closes_its_servers():
    with Agent(ScriptedModel([]), mcp_tools({"servers": {"one": unruly()}})):
        assert servers_left()
    assert servers_left() == []


def test_a_sandbox_is_never_dropped_in_silence():
    with pytest.raises(UsageError, match=r"`sandbox`.*not started"):
        mcp_tools({"servers": {"one": unruly(sandbox=True)}})._connect(confine=None)


def test_a_server_in_the_sandbox():
    with session_with(one=unruly(sandbox={"read": [str(FOLDER)]})) as session:
        assert value(session.run("note()")) == "note"
    with pytest.raises(UsageError, match=r"can't open file"):
        session_with(one=unruly(sandbox=True))


@given(st.binary(max_size=30), st.integers(1, 40))
def test_lines_are_found_whatever_the_noise_and_the_chunks(noise, size):
    data = (noise + '\n{"jsonrpc":"2.0","id":1,"result":{"a":"é"}}\n'.encode()) * 2
    reader = LineReader()
    found = [m for at in range(0, len(data), size) for m in reader.feed(data[at : at + size])]
    assert [each.message.result for each in found] == [{"a": "é"}] * 2


def test_a_line_has_a_limit():
    with pytest.raises(LineTooLong):
        LineReader(limit=10).feed(b"x" * 11)


REPLY = '{"jsonrpc":"2.0","id":1,"result":{"a":{"jsonrpc":"2.0","id":2,"result":{}}}}'


@pytest.mark.parametrize(
    "line",
    [
        f"step {{1/2}} {REPLY}",
        f'{{"log":1}}{REPLY}',
        f'{{"log"}} {REPLY} done',
        f"[{REPLY}]",
        f"sending {REPLY[:35]}...\n{REPLY}",
    ],
)
def test_a_message_is_found_among_noise_on_its_own_line(line):
    (found,) = LineReader().feed(f"{line}\n".encode())
    assert (found.message.id, list(found.message.result)) == (1, ["a"])


def test_a_reply_that_is_cut_off_fails_its_call():
    (found,) = LineReader().feed(f"{REPLY[:-2]}\n".encode())
    assert (found.message.id, found.message.error.message) == (1, "its reply is malformed")


@pytest.mark.parametrize(
    "entry",
    [unruly("strict"), pytest.param(unruly("ignores-probe", timeout=8), marks=pytest.mark.slow)],
)
def test_a_server_that_knows_only_the_handshake(entry):
    with session_with(one=entry) as session:
        assert value(session.call("note")) == "note"
