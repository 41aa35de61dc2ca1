import json
import socket
from pathlib import Path

import pytest

from enactor.journal import open_journal
from tests.support.providers import Call, Say


@pytest.mark.parametrize("provider", ["anthropic", "openai-responses", "local"])
def test_the_answer_alone_is_on_stdout(enactor, serve, provider):
    action = Call("run_python", {"code": "sum(get_expenses('ada'))"})
    turns = Say("[red]Adding\x1b[2J.", [action]), lambda seen: f"Spent {seen.results[-1]}."
    done = enactor("run", "Add.", "--tools", "tools.py", *serve(*turns, provider=provider).flags)
    assert (done.status, done.out) == (0, "Spent 730.5.\n")
    assert "step 1\n  [red]Adding\\x1b[2J.\n    sum(get_expenses('ada'))\n" in done.err
    assert "2 steps, 1 call" in done.err
    assert "tokens in" in done.err
    assert "Spent" not in done.err


def test_text_actions_show_their_code_once(enactor, serve):
    fake = serve("Look.\n```python\nfinal_answer({'n': 6 * 7})\n```")
    done = enactor("run", "Go.", "--text-actions", *fake.flags)
    assert done.out == '{"n":42}\n'
    assert done.err.count("6 * 7") == 1


def test_a_paused_run_remembers_its_files(enactor, serve, folder, journal_path):
    Path("other.toml").touch()
    fake = serve(Call("send_notice", {"employee": "ada", "text": "Hi"}))
    flags = ("--tools", "tools.py", "--config", "other.toml", "--json")
    done = enactor("run", "Notify.", *flags, *fake.flags)
    assert (done.status, done.json["status"]) == (3, "paused")
    assert done.json.keys() >= {"id", "answer", "error", "steps", "usage", "warnings"}
    assert done.json["pending"][0]["arguments"] == {"employee": "ada", "text": "Hi"}
    journal = open_journal(journal_path)
    options = json.loads(journal.run(done.json["id"]).options)
    journal.release()
    assert options["cli"] == {
        "tools": [str(folder / "tools.py")],
        "mcp": [],
        "config": str(folder / "other.toml"),
        "folder": str(folder),
    }


def test_after_and_instructions_reach_the_model(enactor, serve):
    fake = serve("One.", lambda seen: f"{seen.prompts} {seen.instructions[:9]}")
    first = enactor("run", "A", "--json", *fake.flags).json
    done = enactor("run", "B", "--after", first["id"], "--instructions", "Be brief.", *fake.flags)
    assert done.out == "['A', 'B'] Be brief.\n"


def test_a_task_that_is_not_valid_unicode(enactor, serve):
    assert enactor("run", "caf\udce9", *serve("Fine.").flags).out == "Fine.\n"


def test_the_step_limit_fails_the_run(enactor, serve):
    fake = serve(Call("get_budgets"))
    done = enactor("run", "Go.", "--tools", "tools.py", "--max-steps", 1, *fake.flags)
    assert (done.status, done.out) == (1, "")
    assert "error: No answer within the step limit" in done.err


def test_a_model_that_the_server_lacks(enactor, serve):
    done = enactor("run", "Go.", "--model", "openai:absent", "--base-url", serve().base_url)
    assert (done.status, done.err.count("error: ")) == (1, 1)
    assert "absent" in done.err


def test_an_unreachable_server(enactor, monkeypatch):
    async def no_wait(seconds):
        pass

    monkeypatch.setattr("enactor.models._adapter.client.sleep", no_wait)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        done = enactor("run", "Go.", "--model", "openai:x", "--base-url", f"http://{address}/v1")
    assert (done.status, done.err.count("error: ")) == (1, 1)
    assert address in done.err
