from pathlib import Path

import pytest

NOTIFY = "send_notice('E07', 'hi')\nopen('sent', 'w').write('yes')"


@pytest.fixture(autouse=True)
def data(folder):
    (path := folder / "data").mkdir()
    return path


def test_the_flag_is_remembered_on_resume(enactor, execute, data):
    paused = execute(NOTIFY, "--workspace", "data", "--tools", "tools.py", "--json")
    assert paused.status == 3
    assert enactor("resume", paused.json["id"], "--approve", "all").status == 0
    assert (data / "sent").read_text() == "yes"


def test_the_tables_path_is_relative_to_its_file(execute, data):
    (data / "a").write_text("here")
    Path("etc").mkdir()
    Path("etc/e.toml").write_text('[workspace]\npath = "../data"\nread_only = true')
    done = execute("print(open('a').read()); open('b', 'w')", "--config", "etc/e.toml")
    assert (done.status, done.out.splitlines()[0]) == (1, "here")
    assert not (data / "b").exists()


def test_credentials_come_from_the_config_again(enactor, execute, monkeypatch, journal_path):
    table = '[workspace]\npath = "data"\negress = ["127.0.0.1:9"]\n'
    secret = '[workspace.credentials]\n"127.0.0.1:9" = { X-Key = "${THE_KEY}" }'
    Path("enactor.toml").write_text(table + secret)
    assert "THE_KEY is not set" in execute("1").err
    monkeypatch.setenv("THE_KEY", "s3cr3t-value")
    paused = execute(NOTIFY, "--tools", "tools.py", "--json")
    Path("enactor.toml").write_text(table)
    assert "had credentials for 127.0.0.1:9" in enactor("resume", paused.json["id"]).err
    Path("enactor.toml").write_text(table + secret)
    assert enactor("resume", paused.json["id"], "--approve", "all").status == 0
    files = [path for path in journal_path.parent.rglob("*") if path.is_file()]
    assert not any(b"s3cr3t-value" in path.read_bytes() for path in files)


def test_bad_input_is_explained(execute):
    missing = execute("1", "--workspace", "nowhere")
    assert missing.status == 2
    assert "does not exist" in missing.err
    Path("enactor.toml").write_text('[workspace]\ncredentials = { host = "s3cr3t" }')
    wrong = execute("1")
    assert "a table of headers" in wrong.err
    assert "s3cr3t" not in wrong.err
