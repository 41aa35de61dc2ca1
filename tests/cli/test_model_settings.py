"""`--model-setting`, over the config file's table, and through a resume and a follow-up."""

import json
import re
import shlex
from pathlib import Path

import pytest

from enactor.evals import load_results
from tests.support.providers import Call

NOTICE = Call("send_notice", {"employee": "E1", "text": "Hi"})
SECRET = "s3cret-value"


def settings(*written):
    return [word for each in written for word in ("--model-setting", each)]


def sent(fake, *keys):
    return [tuple(request.body.get(key) for key in keys) for request in fake.requests]


def configure(fake, table):
    Path("enactor.toml").write_text(
        f'model = "{fake.model}"\nbase_url = "{fake.base_url}"\nmode = "direct"\n'
        f'[model_settings]\nextra_headers = {{ X-Key = "{SECRET}" }}\n{table}'
    )


def test_flags_win_over_the_file_and_go_on_winning(enactor, serve, journal_path):
    fake = serve(NOTICE, NOTICE, "One.", "Two.", "Three.")
    configure(fake, "temperature = 1\nmax_tokens = 7\ntop_p = 0.5")
    flags = settings("temperature=0", 'extra_body={"reasoning_effort": "a=b"}', "top_p=null")
    run = enactor("run", "Go.", "--tools", "tools.py", "--json", *flags).json["id"]
    again = settings("max_tokens=8", f'extra_headers={{"X-Key": "{SECRET}"}}')
    paused = enactor("resume", run, "--approve", "all", *again)
    assert SECRET not in paused.err
    assert enactor(*shlex.split(re.search("To approve: enactor (.*)", paused.err)[1])).status == 0
    later = enactor("run", "More.", "--after", run, "--json", *settings("max_tokens=null")).json[
        "id"
    ]
    assert enactor("run", "More.", "--after", later).out == "Three.\n"
    assert sent(fake, "temperature", "reasoning_effort", "top_p") == [(0, "a=b", None)] * 5
    assert sent(fake, "max_tokens") == [(7,), (8,), (8,), (None,), (None,)]
    assert all(SECRET in headers for headers in fake.headers)
    assert not any(
        SECRET.encode() in p.read_bytes() for p in journal_path.parent.glob("*.db*") if p.is_file()
    )


def test_another_provider_gets_no_headers_and_only_the_settings_that_it_has(enactor, serve):
    fake = serve("One.")
    configure(fake, "max_tokens = 99")
    run = enactor("run", "Go.", "--json", *settings("openai_reasoning_effort=low")).json["id"]
    other = serve("Two.", "Three.", "Four.", provider="anthropic")
    later = enactor("run", "More.", "--after", run, "--json", *other.flags)
    assert "which it does not take: openai_reasoning_effort" in later.err
    assert enactor("run", "More.", "--after", later.json["id"]).out == "Three.\n"
    assert enactor("run", "Anew.", *other.flags).out == "Four.\n"
    assert (sent(fake, "reasoning_effort"), sent(other, "max_tokens")) == ([("low",)], [(99,)] * 3)
    assert not any(SECRET in headers for headers in other.headers)


def test_a_resume_cannot_take_a_setting_away(enactor, serve):
    flags = ("--tools", "tools.py", "--mode", "direct", "--json", *serve(NOTICE).flags)
    run = enactor("run", "Go.", *flags, *settings("max_tokens=1")).json["id"]
    done = enactor("resume", run, "--approve", "all", *settings("max_tokens=null"))
    assert (done.status, "cannot take the setting max_tokens away" in done.err) == (2, True)


def test_an_eval_sends_and_records_them(enactor, serve):
    Path("suite.jsonl").write_text(json.dumps({"id": "a", "task": "Six sevens?", "expect": 42}))
    fake = serve("42")
    configure(fake, "max_tokens = 7\ntop_p = 0.5")
    flags = ("--modes", "direct", "--temperature", 0, "--json", *settings("max_tokens=8"))
    result = Path(enactor("eval", "suite.jsonl", *flags).json["result"])
    assert sent(fake, "temperature", "max_tokens", "top_p") == [(0, 8, 0.5)]
    recorded = load_results(result).settings
    assert [recorded[key] for key in ("temperature", "max_tokens")] == [0, 8]
    assert recorded["model_settings"] == {"top_p": 0.5}
    assert SECRET not in result.read_text()


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ("temperature", "takes KEY=VALUE"),
        ("temperature=", "takes KEY=VALUE"),
        (f"X-Key: {SECRET}=", "takes KEY=VALUE"),
        (f"extra_headers={{X-Key: {SECRET}}}", "extra_headers is not valid JSON"),
        ("temprature=0", "Did you mean 'temperature'?"),
        ("temperature=0,5", "'temperature' is not valid"),
        ("temperature=NaN", "finite"),
    ],
)
@pytest.mark.parametrize("command", ["run Go.", "chat"])
def test_a_wrong_one_is_refused_before_any_request(enactor, serve, command, written, complaint):
    fake = serve()
    done = enactor(*command.split(), *fake.flags, *settings(written))
    assert (done.status, fake.requests, SECRET in done.err) == (2, [], False)
    assert complaint in done.err
