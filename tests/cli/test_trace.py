import base64
import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from enactor import Agent, Session, tool
from enactor.guest.wire.values import encode
from enactor.models import Reply, ScriptedModel, Usage
from tests.agent.kit import Desk, as_turn, call, code

EMAIL = "ada@example.com"
HOSTILE = "[bold red]x[/] \x1b[2J\x1b]0;t\x07\x9b1m\u202e\r\nstep 99"


@tool(effect="read", sensitive=["email"])
def customer() -> dict:
    return {"email": EMAIL}


@tool(effect="write", reveals=["to"])
def send(to: str) -> str:
    return f"sent to {to}"


@tool(effect="read")
def parrot(fail: bool) -> str:
    if fail:
        raise ValueError(HOSTILE)
    return HOSTILE


def agent(*turns):
    tools = [*Desk().tools, customer, send, parrot]
    return Agent(ScriptedModel([as_turn(turn) for turn in turns]), tools=tools)


def record(*turns, task="Go."):
    with agent(*turns) as runner:
        return runner.run(task).id


def change(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as db, db:
        assert db.execute(statement, parameters).rowcount


def calls(trace):
    return [c for step in trace["steps"] for action in step["results"] for c in action["calls"]]


def test_a_tools_traceback_is_shown_once_for_a_loop(enactor):
    run = record(code("for _ in 'ab':\n    try: parrot(True)\n    except ToolError: pass"), "No.")
    traced = calls(enactor("trace", run, "--json").json)
    assert ["in parrot" in each["traceback"] for each in traced] == [True, True]
    assert enactor("trace", run).out.count("raise ValueError(HOSTILE)") == 1


def test_an_agents_steps_and_calls(enactor):
    source = "import sys\nprint('out')\nprint('err', file=sys.stderr)\nadd(1, b=2)"
    first = Reply("Adding.", [code(source)], Usage(120, 30))
    run = record(first, call("add", a="x", b=1), "Three.")
    trace = enactor("trace", run, "--json").json
    assert (trace["status"], trace["task"], trace["answer"]) == ("done", "Go.", "Three.")
    assert trace["sandbox"]
    step = trace["steps"][0]
    assert (step["text"], step["usage"]["input_tokens"]) == ("Adding.", 120)
    action = {"code": source, "stdout": "out\n", "stderr": "err\n", "value": 3, "status": "ok"}
    assert action.items() <= step["results"][0].items()
    added, invalid = calls(trace)
    expected = {"arguments": {"a": 1, "b": 2}, "result": 3, "decision": "allow", "line": 4}
    assert expected.items() <= added.items()
    assert (added["line_text"], invalid["status"]) == ("add(1, b=2)", "invalid")
    assert invalid["arguments"] == {"a": "x", "b": 1}
    shown = enactor("trace", run[4:10]).out
    for part in ("Adding.", "120 tokens in", "line 4: add(1, b=2)", '{"a":1,"b":2} -> 3', "Three."):
        assert part in shown
    assert f"allowed by {added['decided_by']}" in shown


def test_a_sessions_pause_and_denial(enactor, journal_path):
    with Session(Desk().tools) as session:
        (pending,) = session.run("publish('a')").pending
        paused = enactor("trace", session.id, "--journal", journal_path).out
        assert pending.id in paused
        assert f"enactor resume {session.id} --journal {journal_path}" in paused
        session.resume(deny={pending.id: "Too early."})
    trace = enactor("trace", session.id, "--json").json
    (denied,) = calls(trace)
    assert (denied["decision"], denied["decided_by"]) == ("deny", "the user")
    assert (denied["reason"], trace["pending"]) == ("Too early.", [])
    (denial,) = trace["steps"][0]["results"][0]["denials"]
    assert (denial["call"], denial["by"]) == (pending.id, "the user")
    shown = enactor("trace", session.id).out
    assert "denied by the user" in shown
    assert "Too early." in shown


def test_a_call_from_an_earlier_function_names_the_line_that_used_it(enactor):
    run = record(code("\n\ndef f():\n    return add(1, 2)"), code("x = 1\nf()\n1\n2"), "Done.")
    assert calls(enactor("trace", run, "--json").json)[0]["line_text"] == "f()"


def test_nothing_private_or_raw_is_exported(enactor):
    first = Reply(calls=[code("to = customer()['email']\nsend(to)\nsend(to)")], raw=b"REASONING")
    with agent(first, f"Wrote to {EMAIL}.") as runner:
        run = runner.run(f"Write to {EMAIL}.")
        assert run.pending[0].arguments == {"to": EMAIL}
        outputs = [enactor("trace", run.id, *flags).out for flags in ([], ["--json"])]
        run = runner.resume(run.id, approve=run.pending)
        runner.resume(run.id, deny={run.pending[0].id: f"Not {EMAIL} again."})
    outputs += [enactor("trace", run.id, *flags).out for flags in ([], ["--json"])]
    for output in outputs:
        assert "<private:" in output
        for secret in (EMAIL, "REASONING", base64.b64encode(b"REASONING").decode(), '"tape"'):
            assert secret not in output


def test_markup_and_escapes_stay_text(enactor):
    source = "print(parrot(False))\nparrot(True)"
    run = record(Reply(HOSTILE, [code(source)]), HOSTILE, task=HOSTILE)
    for shown in (enactor("trace", run).out, enactor("runs").out):
        assert r"[bold red]x[/] \x1b[2J" in shown
        assert not set("\x1b\x07\x9b\u202e\r") & set(shown)
        assert "\nstep 99" not in shown
    assert calls(enactor("trace", run, "--json").json)[0]["result"] == HOSTILE


def test_values_that_json_lacks(enactor):
    run = record(code("[float('nan'), b'a', {(1, 2): {3}}, '\\ud800', 10**5000]"), "Done.")
    value = enactor("trace", run, "--json").json["steps"][0]["results"][0]["value"]
    assert value[:3] == ["NaN", {"base64": "YQ=="}, {"[1,2]": [3]}]
    assert enactor("trace", run).status == 0


def test_a_long_loop_is_grouped_on_the_terminal_and_whole_in_json(enactor):
    run = record(code("for n in range(1000):\n    print(add(n, 0))"), "Done.")
    shown = enactor("trace", run).out
    assert "add x 1,000" in shown
    assert len(shown.splitlines()) < 60
    trace = enactor("trace", run, "--json").json
    assert [each["result"] for each in calls(trace)] == list(range(1000))
    assert len(trace["steps"][0]["results"][0]["stdout"].split()) == 1000


def test_many_steps_are_cut_around_those_that_went_wrong(enactor):
    with Session(Desk().tools) as session:
        for n in range(1, 201):
            session.call("add", {"a": "bad" if n == 100 else n, "b": 0})
    shown = enactor("trace", session.id).out
    numbers = [int(line.split()[1]) for line in shown.splitlines() if line.startswith("step ")]
    assert numbers == [*range(1, 16), 100, *range(186, 201)]
    assert "84 more steps" in shown
    assert len(enactor("trace", session.id, "--json").json["steps"]) == 200


def test_a_run_is_running_until_its_process_dies(enactor, python):
    Path("crash.py").write_text(
        "import os, subprocess, sys\n"
        "from enactor import Session, tool\n"
        "@tool\n"
        "def crash() -> None:\n"
        "    subprocess.run([sys.executable, '-m', 'enactor', 'trace', session.id, '--json'])\n"
        "    os._exit(1)\n"
        "session = Session([crash])\n"
        "session.call('crash')\n"
    )
    live = python("crash.py").json
    assert (live["status"], calls(live)[0]["status"], live["pending"]) == ("running", "running", [])
    left = enactor("trace", live["id"], "--json").json
    assert left["status"] == left["steps"][0]["results"][0]["status"] == "interrupted"
    assert [each["status"] for each in left["pending"]] == ["unknown"]
    assert live["id"] in enactor("runs", "--status", "interrupted").out
    assert enactor("runs", "--status", "running", "--json").json["runs"] == []


def test_warnings_are_shown_and_unknown_messages_skipped(enactor, journal_path):
    run = record("Done.")
    change(journal_path, "INSERT INTO messages VALUES (?, 9, 1, 'novel', x'c1', 0, 0)", run)
    change(journal_path, "UPDATE runs SET warnings = ?", json.dumps(["Mind the gap."]))
    assert [step["text"] for step in enactor("trace", run, "--json").json["steps"]] == ["Done."]
    assert "Mind the gap." in enactor("trace", run).out


def test_a_run_that_is_not_there(enactor, journal_path):
    missing = enactor("trace", "run_0")
    assert (missing.status, journal_path.parent.exists()) == (2, False)
    assert "no journal" in missing.err
    record("One.")
    record("Two.")
    for given, message in (("run_", "Give more of the id"), ("zz", "no run"), ("", "no run")):
        outcome = enactor("trace", given)
        assert (outcome.status, outcome.out) == (2, "")
        assert message in outcome.err


@pytest.mark.parametrize(
    ("table", "column", "data"),
    [
        ("calls", "result", b"\xc1"),
        ("calls", "request", b"\x93\xa3a"),
        ("calls", "arguments", b"\x01"),
        ("private_values", "value", b""),
        ("runs", "options", "{"),
    ],
)
def test_a_damaged_value_is_explained(enactor, execute, journal_path, table, column, data):
    Path("desk.py").write_text("from tests.cli.test_trace import customer, send")
    run = execute("send(customer()['email'])", "--tools", "desk.py", "--json").json["id"]
    change(journal_path, f"UPDATE {table} SET {column} = ?", data)
    commands = [["trace"], ["resume", "--approve", "all"]]
    for command in commands if table == "private_values" else [*commands, ["replay"]]:
        outcome = enactor(*command, run)
        assert outcome.status == 1
        assert f"{journal_path}: the run {run} is damaged, in {table}.{column}" in outcome.err
    assert run in enactor("runs").out


@pytest.mark.parametrize("body", [b"\xc1", encode({"tfxt": ""})])
def test_a_damaged_message_is_explained(enactor, journal_path, body):
    run = record("Done.")
    change(journal_path, "UPDATE messages SET body = ?", body)
    outcome = enactor("trace", run, "--json")
    assert outcome.status == 1
    assert f"the run {run} is damaged" in outcome.json["error"]


def test_a_refusal_by_the_sandbox_is_a_denial(enactor):
    run_id = record(code("import socket\nsocket.socket()"), "Done.")
    (denial,) = enactor("trace", run_id, "--json").json["steps"][0]["results"][0]["denials"]
    assert (denial["by"], denial["call"]) == ("the sandbox", None)
    assert "PermissionError" in denial["reason"]


def test_artifacts_are_listed(enactor, tmp_path):
    (folder := tmp_path / "work").mkdir()
    name, sha256 = "[red]é\x1b.csv", hashlib.sha256(b"a,b").hexdigest()
    with Session(workspace=folder) as session:
        session.run(f"open({name!r}, 'w').write('a,b')")
    (result,) = enactor("trace", session.id, "--json").json["steps"][0]["results"]
    expected = {"path": name, "media_type": "text/csv", "size": 3, "sha256": sha256}
    assert result["artifacts"] == [expected]
    shown = enactor("trace", session.id).out
    assert f"[red]é\\x1b.csv  text/csv, 3 B, sha256 {sha256[:12]}" in shown
