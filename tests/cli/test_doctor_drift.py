import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from enactor import Container, Limits, Session
from enactor.cli._commands.doctor import diagnosis
from enactor.cli._commands.doctor.drift import find_drift
from enactor.journal import RunLog, open_journal
from tests.support.command_line import load_config


@pytest.fixture(autouse=True)
def no_live_checks(monkeypatch):
    monkeypatch.setattr(diagnosis, "run_checks", lambda setup, secret: [])


@pytest.fixture
def rewrite(journal_path):
    def rewrite(column, key, value):
        with contextlib.closing(sqlite3.connect(journal_path)) as db, db:
            update = f"UPDATE runs SET {column} = json_set({column}, ?, json(?))"
            db.execute(update, [f"$.{key}", json.dumps(value)])

    return rewrite


def run(**options):
    with Session(**options) as session:
        session.run("1")
    return session.id


def changes(listed):
    return {change["setting"]: (change["before"], change["after"]) for change in listed}


def test_the_same_settings_show_no_drift_and_doctor_records_no_run(enactor):
    run_id = run()
    for _ in range(2):
        out = enactor("doctor").out
        assert f"none since {run_id}" in out
        assert "[limits]" not in out


def test_the_printed_config_undoes_the_drift(enactor):
    run(limits=Limits(seconds=2.5, memory_mb=300), preload=["json"], backend="native:landlock")
    found = changes(enactor("doctor", "--json").json["drift"]["changes"])
    assert found["limits.seconds"] == (2.5, 30)
    assert found["limits.memory_mb"] == (300, 1024)
    assert found["preload"] == (["json"], [])
    done = enactor("doctor")
    assert done.status == 0
    Path("enactor.toml").write_text(done.out.partition("enactor.toml:")[2])
    assert enactor("doctor", "--json").json["drift"]["changes"] == []


def test_what_no_setting_restores_is_said_in_a_comment(enactor, rewrite):
    run()
    rewrite("sandbox", "landlock_abi", 99)
    drift = enactor("doctor", "--json").json["drift"]
    assert list(changes(drift["changes"])) == ["landlock_abi"]
    assert "\n# landlock_abi was 99. It has no setting" in drift["config"]


def test_the_last_two_runs_with_a_sandbox_are_compared(enactor):
    run(limits=Limits(calls=1))
    earlier, latest = run(limits=Limits(calls=2)), run()
    journal = open_journal()
    RunLog.begin(journal, "agent", {}).leave("done")
    journal.release()
    text = " ".join(enactor("doctor").out.split())
    assert f"differ: from {earlier} to {latest} limits.calls 2 -> 10000" in text


def test_a_container_is_restored_with_the_image_that_its_tag_stood_for(rewrite):
    run()
    rewrite("options", "backend", "container")
    rewrite("options", "container", {"image": "py:3", "engine": "/é/podman", "runtime": None})
    for key, value in {"backend": "container", "image": "py@sha256:ab", "engine": "podman"}.items():
        rewrite("sandbox", key, value)
    Path("enactor.toml").write_text(find_drift(None, None).config, encoding="utf-8")
    config = load_config(None)
    assert config.options().backend == Container(image="py@sha256:ab", engine="/é/podman")
    assert config.options(backend="native").backend == "native"


def test_a_damaged_journal_is_reported_beside_the_rest(enactor):
    Path("damaged.db").write_text("not a database, " * 100)
    done = enactor("doctor", "--journal", "damaged.db")
    assert done.status == 1
    assert "Sandbox" in done.out
    assert "damaged or is not a journal" in done.err
