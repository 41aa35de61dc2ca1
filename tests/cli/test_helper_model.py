"""The commands, with a helper model and untrusted text. Models are scripted, on loopback."""

import json
import sys
from pathlib import Path

import pexpect
import pytest

from enactor import Session
from enactor.evals import load_results
from enactor.journal import reading
from tests.support import mail
from tests.support.helpers import Helper
from tests.support.mail import BODY, DELEGATING, SENDER, TOOLS, WHY, sent
from tests.support.providers import Call

ASKING = "ask_model('Is it urgent?', 'A text')"


@pytest.fixture
def fake(monkeypatch):
    with mail.helper() as fake:
        fake.install(monkeypatch)
        fake.alone = ("--helper-model", fake.model, "--base-url", fake.base_url)
        fake.both = ("--model", fake.model, "--mode", "code", *fake.alone)
        yield fake


def calls_in(trace):
    return [call for step in trace["steps"] for each in step["results"] for call in each["calls"]]


@pytest.mark.parametrize("command", ["exec", "run"])
def test_a_childs_pause_is_decided_traced_and_replayed_through_its_parent(
    enactor, execute, fake, command
):
    source = f"{ASKING}\n{DELEGATING}\n{ASKING}"
    paused = (
        execute(source, *TOOLS, *fake.alone)
        if command == "exec"
        else enactor("run", source, *TOOLS, *fake.both)
    )
    assert (paused.status, WHY in paused.err, SENDER in paused.err) == (3, True, True)
    [run] = [each["id"] for each in enactor("runs", "--json").json["runs"]]
    trace = enactor("trace", run, "--json").json
    [waiting], child = trace["pending"], calls_in(trace)[1]["child"]["id"]
    assert (waiting["tool"], waiting["reason"], WHY in waiting["asked_because"]) == (
        "send",
        None,
        True,
    )
    for words in (["resume", child], ["run", "1", "--after", child], ["undo", child]):
        refused = enactor(*words)
        assert (refused.status, f"{run} delegated" in refused.err) == (2, True)
    assert f"enactor resume {run}" in enactor("trace", child).out

    done = enactor("resume", run, "--approve", waiting["id"])
    assert (done.status, "fine" in done.out, sent()) == (0, True, [SENDER])
    trace, requests = enactor("trace", run, "--json").json, len(fake.requests)
    assert trace["usage"]["requests"] == requests
    assert [call["usage"]["requests"] for call in calls_in(trace)] == [1, 2, 1]
    assert calls_in(calls_in(trace)[1]["child"])[1]["arguments"] == {"to": SENDER, "text": BODY}
    if command == "run":
        assert f"{trace['usage']['input_tokens']:,} tokens in" in done.err
    shown = enactor("trace", run).out
    assert f"| {child}  child run  done" in shown
    assert f'asked: "to" {WHY}' in shown
    for each in (run, child):
        assert "replays the same" in enactor("replay", each).out
    assert len(fake.requests) == requests


def test_unsealing_replays_and_an_answer_has_real_values(enactor, execute):
    done = execute(
        "m = inbox()\nprint(len(unseal(m['body'])))\nfinal_answer(m['sender'])", *TOOLS, "--json"
    )
    assert done.json["value"] == SENDER
    assert "replays the same" in enactor("replay", done.json["id"]).out


def test_a_runs_answer_is_printed_once_with_real_values(enactor, fake):
    done = enactor("run", "print(inbox()['body'])", *TOOLS, *fake.both)
    assert (done.out.strip(), BODY in done.err) == (BODY, False)


@pytest.mark.parametrize("first", ["exec", "run"])
def test_a_follow_up_has_the_helper_and_its_server(enactor, execute, fake, first):
    begun = (
        execute("1", *fake.alone, "--json")
        if first == "exec"
        else enactor("run", "1", *fake.both, "--json")
    )
    done = enactor(
        "run",
        f"print({ASKING})",
        "--after",
        begun.json["id"],
        "--model",
        fake.model,
        "--mode",
        "code",
    )
    assert done.out.strip() == "fine"


def test_the_config_file_names_a_helper(execute, fake):
    Path("enactor.toml").write_text(f'helper_model = "{fake.model}"\nbase_url = "{fake.base_url}"')
    assert execute(ASKING, "--json").json["value"] == "fine"


def test_a_server_goes_only_to_its_own_provider(enactor, execute, fake, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    Path("enactor.toml").write_text(f'helper_model = "{fake.model}"\nbase_url = "{fake.base_url}"')
    run = execute("1", "--helper-model", "anthropic:other", "--json").json["id"]
    with reading(None) as journal:
        assert "base_url" not in json.loads(journal.run(run).options)
    refused = enactor("run", "1", "--model", "anthropic:other", "--base-url", fake.base_url)
    assert (refused.status, "--helper-model" in refused.err, fake.requests) == (2, True, [])


def test_a_server_without_a_helper_is_refused(execute, fake):
    done = execute("1", "--base-url", fake.base_url)
    assert (done.status, "Pass --helper-model" in done.err) == (2, True)


def test_a_helper_that_was_an_object_must_be_named(enactor):
    with Session([], helper_model=Helper()) as session:
        session.run("1")
    done = enactor("run", "1", "--after", session.id)
    assert (done.status, "Pass --helper-model" in done.err) == (2, True)


def test_a_childs_files_are_its_parents_changes(enactor, execute, fake):
    Path("work").mkdir()
    source = "delegate(\"open('note.txt', 'w').write('x')\")"
    run = execute(source, "--workspace", "work", *fake.alone, "--json").json["id"]
    assert "created  note.txt" in enactor("changes", run).out
    assert (enactor("undo", run).status, [*Path("work").iterdir()]) == (0, [])


def test_an_eval_gives_the_helper_its_server_and_counts_it(enactor, serve):
    fake = serve(Call("run_python", {"code": ASKING}), "fine", "42")
    Path("suite.jsonl").write_text('{"id": "t", "task": "Answer.", "expect": 42}')
    flags = ("--modes", "code", "--helper-model", fake.model, "--json")
    done = enactor("eval", "suite.jsonl", *fake.flags, *flags)

    [trial] = load_results(Path(done.json["result"])).trials
    usage = enactor("trace", trial.run, "--json").json["usage"]
    assert (trial.passed, usage["requests"], trial.input_tokens) == (True, 3, usage["input_tokens"])


@pytest.mark.slow
def test_all_calls_of_a_tool_leaves_out_one_with_a_reason():
    Path("action.py").write_text("send('a@x', '')\nsend('b@x', '')\nsend(inbox()['sender'], '')")
    command = ["-m", "enactor", "exec", "action.py", *TOOLS]
    with pexpect.spawn(sys.executable, command, encoding="utf-8", timeout=120) as screen:
        screen.expect_exact("[N] deny")
        screen.sendline("a")
        screen.expect_exact("[N] deny")
        assert (WHY in screen.before, "[a]" in screen.before) == (True, False)
        screen.sendline("a")
        screen.expect_exact("[N] deny")
        screen.sendline("n")
        screen.expect(pexpect.EOF)
    assert sent() == ["a@x", "b@x"]
