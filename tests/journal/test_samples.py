"""Every release opens the stored sample of every format."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path
from typing import get_args

import pytest

from enactor import Agent
from enactor.agent import load_run
from enactor.guest.wire.values import decode
from enactor.journal import (
    ActionRecord,
    AllowanceRecord,
    ContainerRecord,
    HelperReplyRecord,
    PlanRecord,
    Record,
    RouteRecord,
    RunRecord,
    SaveRecord,
    SourceRecord,
    StepRecord,
    copy_journal,
    open_journal,
)
from enactor.journal._sqlite_schema import MIGRATIONS
from enactor.session import RunChanges
from tests.journal.samples import make, make_helper, make_workspace
from tests.support.helpers import Helper
from tests.support.providers import FakeProvider
from tests.untrusted.mailbox import Mailbox


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def journal(request, tmp_path, any_journal):
    sample = Path(make.__file__).with_name(f"format-{request.param}.sql")
    with contextlib.closing(sqlite3.connect(tmp_path / "sample.db")) as db:
        db.executescript(sample.read_text(encoding="utf-8"))
    location = tmp_path / "sample.db"
    if any_journal.startswith("postgresql"):
        before = location.read_bytes()
        copy_journal(location, any_journal)
        assert location.read_bytes() == before
        location = any_journal
    journal = open_journal(location)
    yield journal
    journal.release()


def test_it_opens_whole(journal, request):
    # The next tests cover routes and the helper, and the gateway's tests its containers.
    kinds = set(get_args(Record)) - {ContainerRecord, RouteRecord, AllowanceRecord}
    kinds -= {HelperReplyRecord, SourceRecord}
    if request.node.callspec.params["journal"] == 1:
        kinds -= {PlanRecord, StepRecord, SaveRecord}
    assert all(journal.find(kind) for kind in kinds)
    done, paused, session = journal.find(RunRecord, order=["started"])
    assert (load_run(journal, done.id).answer, session.kind) == ("Ada.", "session")
    (pending,) = load_run(journal, paused.id).pending
    assert pending.arguments == {"to": "ada@example.com", "text": "second"}
    first = journal.find(ActionRecord, run=session.id)[0]
    assert (first.stdout, repr(decode(first.value))) == ("out\n", repr(make.VALUES))
    (change,) = (changes := RunChanges(journal, session.id)).changes
    versions = [changes.contents(change.path, entry) for entry in (change.before, change.after)]
    assert versions == [b"one", b"two"]


def test_its_paused_run_resumes(journal, monkeypatch):
    monkeypatch.setattr(make, "sent", [])
    (record,) = journal.find(RunRecord, status="paused")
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


def test_state_that_format_1_kept_in_options_moves_out_and_damage_stays(tmp_path):
    rest = {"rest": {"version": 1, "owner": "abc"}, "pins": ["beta==1.0"]}
    route = {"step": 1, "mode": "code", "reason": "why \ud800", "refuses_code": False}
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as db, db:
        db.executescript(Path(make.__file__).with_name("format-1.sql").read_text(encoding="utf-8"))
        (done, options), (broken, _), _ = db.execute(
            "SELECT id, options FROM runs ORDER BY started"
        )
        options = json.dumps(json.loads(options) | rest | {"routes": [route]})
        db.executemany("UPDATE runs SET options = ? WHERE id = ?", [(options, done), ("{", broken)])
    with contextlib.closing(open_journal(tmp_path / "old.db")) as journal:
        run, step = journal.run(done), load_run(journal, done).steps[0]
        assert (run.owner, run.pins) == ("abc", '["beta==1.0"]')
        assert (step.mode, step.reason) == ("code", "why \ud800")
        assert not {"rest", "pins", "routes"} & json.loads(run.options).keys()
        assert journal.query("SELECT options FROM runs WHERE id = ?", broken) == [("{",)]


def test_a_run_paused_in_its_child_keeps_its_replies_labels_and_sources(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "journal.db")) as db:
        db.executescript(Path(make.__file__).with_name("helper-2.sql").read_text(encoding="utf-8"))
    box, helper = Mailbox(), Helper()
    with make_helper.agent(tmp_path / "journal.db", box, helper) as agent:
        [run] = agent.runs()
        run = agent.resume(run, approve=run.pending)
    assert box.sent == [("bob@work.example", "Thanks."), ("boss@work.example", "Spam.")]
    assert [call.arguments["to"] for call in run.pending] == ["other@work.example"]
    assert (helper.asked, run.usage.requests, run.warnings) == ([], 4, [])
