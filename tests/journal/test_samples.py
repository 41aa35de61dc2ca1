"""Every release opens the stored sample of every format."""

import contextlib
import shutil
import sqlite3
from pathlib import Path
from typing import get_args

import pytest

from enactor import Agent
from enactor.agent import load_run
from enactor.guest.wire.values import decode
from enactor.journal import open_journal
from enactor.journal._records import ActionRecord, Record, RunRecord
from enactor.journal._schema import MIGRATIONS
from enactor.session import RunChanges
from tests.journal.samples import make, make_workspace
from tests.support.providers import FakeProvider


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def journal(request, tmp_path):
    sample = Path(make.__file__).with_name(f"format-{request.param}.sql")
    with contextlib.closing(sqlite3.connect(tmp_path / "sample.db")) as db:
        db.executescript(sample.read_text(encoding="utf-8"))
    journal = open_journal(tmp_path / "sample.db")
    yield journal
    journal.release()


def test_it_opens_whole(journal):
    assert all(journal.select(kind) for kind in get_args(Record))
    done, paused, session = journal.select(RunRecord, "1 ORDER BY started")
    assert (load_run(journal, done.id).answer, session.kind) == ("Ada.", "session")
    (pending,) = load_run(journal, paused.id).pending
    assert pending.arguments == {"to": "ada@example.com", "text": "second"}
    first = journal.select(ActionRecord, "run = ?", session.id)[0]
    assert (first.stdout, repr(decode(first.value))) == ("out\n", repr(make.VALUES))
    (change,) = (changes := RunChanges(journal, session.id)).changes
    versions = [changes.contents(change.path, entry) for entry in (change.before, change.after)]
    assert versions == [b"one", b"two"]


def test_its_paused_run_resumes(journal, monkeypatch):
    monkeypatch.setattr(make, "sent", [])
    (record,) = journal.select(RunRecord, "status = 'paused'")
    pending = load_run(journal, record.id).pending
    with FakeProvider("anthropic", [lambda seen: seen.results[-1]]) as fake:
        fake.install(monkeypatch)
        with Agent(fake.model, make.TOOLS, base_url=fake.base_url, journal=journal.path) as agent:
            run = agent.resume(record.id, approve=pending)
    assert (run.answer, run.error, run.warnings) == (str(2**100), None, [])
    assert make.sent == [("ada@example.com", "second")]
    assert b"Keep them." in fake.requests[0].raw
    assert b"ada@example.com" not in fake.requests[0].raw


def test_a_run_paused_in_format_1_with_a_workspace_and_a_skill_finishes(tmp_path, monkeypatch):
    monkeypatch.setattr(make, "sent", [])
    samples = Path(make.__file__).parent
    with contextlib.closing(sqlite3.connect(tmp_path / "journal.db")) as db:
        db.executescript((samples / "workspace-1.sql").read_text(encoding="utf-8"))
        (run_id,) = db.execute("SELECT id FROM runs").fetchone()
    make_workspace.lay_out(tmp_path)
    (tmp_path / "workspace/report.txt").write_text("7")
    (tmp_path / "skills").mkdir()
    shutil.copy(samples / "skill-1.txt", tmp_path / "skills/total.py")
    with make_workspace.agent(tmp_path) as agent:
        paused = agent.resume(run_id)
        run = agent.resume(run_id, approve=paused.pending)
    assert (run.status, run.warnings, make.sent) == ("done", [], [("ada@example.com", "7")])
    assert run.answer == [7, float(run.steps[1].results[0].stdout.split()[-1])]
    assert (tmp_path / "workspace/report.txt").read_text() == "7 sent"
