from pathlib import Path

import pytest

from tests.support.command_line import load_config


def configure(text, encoding="utf-8"):
    Path("enactor.toml").write_bytes(text.encode(encoding))


def test_limits_and_policy_apply(execute):
    text = '[limits]\r\ncalls = 1\r\n[policy]\r\nallow = ["send_*"]\r\ndeny = ["sned"]\r\n'
    configure(text, "utf-8-sig")
    done = execute("send_notice('ada', 'one')\nsend_notice('ada', 'two')", "--tools", "tools.py")
    assert done.status == 1
    assert "To ada: one" in done.err
    assert "To ada: two" not in done.err
    assert "warning: The policy's deny pattern 'sned' matches no tool." in done.err


@pytest.mark.parametrize("name", ["Enactor.toml", "enactor.toml.txt", ".enactor.toml"])
def test_a_misnamed_file_is_not_passed_over(execute, name):
    Path(name).write_text('[policy]\ndeny = ["*"]')
    done = execute("1")
    assert done.status == 2
    assert f"{name} is not read under that name. Rename it to enactor.toml" in done.err


def test_flags_win(enactor, serve):
    fake = serve("first", "second")
    configure(f'model = "{fake.model}"\nbase_url = "{fake.base_url}"\nmode = "code"')
    enactor("run", "Go.", "--tools", "tools.py")
    enactor("run", "Go.", "--tools", "tools.py", "--mode", "direct")
    assert ["run_python" in seen.conversation.tools for seen in fake.requests] == [True, False]


def test_the_configured_server_is_not_used_for_another_provider(enactor, serve, monkeypatch):
    configured, other = serve("wrong"), serve("right", provider="anthropic")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", other.base_url)
    configure(f'model = "{configured.model}"\nbase_url = "{configured.base_url}"')
    assert enactor("run", "Go.", "--model", other.model).out == "right\n"
    assert not configured.requests


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('mode = "code"\nmodel = x', "line 2"),
        ('mode = "code"\npreload = [', "line 2"),
        ('modle = "x"', "Did you mean `model`?"),
        ("[limits]\nsecond = 1", "Did you mean `seconds` in [limits]?"),
        ("seconds = 1", "Did you mean `seconds` in [limits]?"),
        ('[policy]\nmodel = "x"', "`model`, above the first table?"),
        ("[policy]\nzzz = 1", "Use one of: allow, ask, deny."),
        ('[policy]\ndeny = "x"', "`deny` in [policy] must be a list"),
        ("[limits]\nseconds = true", "must be a number"),
        ("[limits]\nseconds = -1", "must be a positive number"),
        ('[limits]\nseconds = "5"', "must be a number, not '5'"),
        ("[limits]\ncpus = 1.5", "`cpus` in [limits] must be a positive whole number"),
        ("[workspace]\nread_only = 1", "must be true or false"),
        ("model = 2026-01-31", "`model` must be text in quotes"),
        ('path = "data"', "Did you mean `path` in [workspace]?"),
        ('[policy]\nrules = ["x"]', "There is no setting `rules` in [policy]."),
        ("limits = 3", "must be a table"),
        ("[servers.git]\nsandbx = true", "Did you mean `sandbox` in [servers.git]?"),
        ('[servers.git]\ncommand = "x"\ndeny = ["x"]', "Did you mean `deny` in [policy]?"),
        ('[workspace]\npath = ""', "must be a folder's path"),
        ("mode = “code”", "Use straight quotes"),
        ("mode = code", "Put text in quotes."),
        ("[workspace]\nread_only = True", "in lower case"),
        ('skills = "C:\\Users"', "doubled backslashes"),
    ],
)
def test_faults_are_named(execute, text, message):
    configure(text)
    done = execute("1")
    assert done.status == 2
    assert done.err.startswith("error: enactor.toml: ")
    assert message in done.err


def test_a_servers_table_may_hold_another_clients_keys(tmp_path):
    path = tmp_path / "enactor.toml"
    path.write_text('[servers.git]\ncommand = "x"\ndescription = "Git"\nalwaysAllow = []')
    assert load_config(path).servers["git"]["command"] == "x"


@pytest.mark.parametrize(
    "text",
    [
        'workspace = "hunter2"',
        'workspace.credentials = { "api.example.com" = "hunter2" }',
        'servers = { git = "hunter2" }',
    ],
)
def test_what_may_be_a_secret_is_not_echoed(execute, text):
    configure(text)
    done = execute("1")
    assert (done.status, "must be a table" in done.err, "hunter2" in done.err) == (2, True, False)


def test_numbers_mean_what_they_say():
    configure('limits.calls = 1e4\n[servers.git]\ncommand = "x"\nenv = { VERSION = 1.0 }')
    config = load_config(None)
    assert (config.limits.calls, str(config.servers["git"]["env"]["VERSION"])) == (10_000, "1.0")
