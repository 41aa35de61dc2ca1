"""Every release opens the stored sample of every format."""

import contextlib
import sqlite3
from pathlib import Path
from typing import get_args

import pytest

from enactor import Agent
from enactor.agent._run import load_run
from enactor.guest.wire.values import decode
from enactor.journal._records import ActionRecord, Record, RunRecord
from enactor.journal._schema import MIGRATIONS
from enactor.journal._store import open_journal
from enactor.session._files.undo import RunChanges
from tests.journal.samples import make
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
