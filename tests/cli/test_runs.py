import sqlite3
from contextlib import closing

import pytest

from enactor import Session
from enactor.journal import Contents, _sqlite, read_contents, reading
from enactor.session._files import history as files_history
from enactor.workspace import _scan
from tests.agent.kit import Desk, call, code
from tests.cli.test_trace import EMAIL, agent, change, record
from tests.support import viewer
from tests.support.providers import Call

DAY = 86_400


@pytest.fixture
def age(journal_path):
    def age(*runs):
        statement = "UPDATE runs SET started = started - ?, ended = ended - ? WHERE id = ?"
        for run in runs:
            change(journal_path, statement, 10 * DAY, 10 * DAY, run)

    return age


@pytest.fixture
def listed(enactor):
    return lambda *flags: [run["id"] for run in enactor("runs", "--json", *flags).json["runs"]]


def stored(journal_path):
    return b"".join(file.read_bytes() for file in journal_path.parent.glob("journal.db*"))


def test_listing_filtering_and_counting(enactor, listed, age):
    old = record(call("add", a=1, b=2), call("add", a="x", b=2), "Done.", task="Add\nup.")
    paused = record(call("publish", text="a"))
    with Session(Desk().tools) as session:
        session.call("add", {"a": 1, "b": 1})
    age(old)
    assert listed() == listed("--since", "2001-01-01") == [session.id, paused, old]
    assert listed("--status", "paused") == listed("--tool", "[!a]*") == [paused]
    assert listed("--since", "1w") == listed("--since", "30m") == [session.id, paused]
    assert listed("--tool", "a*", "--limit", 1) == [session.id]
    assert enactor("runs", "--limit", 2, "--json").json["more"]
    last = enactor("runs").out.splitlines()[-1].split()
    assert last[:2] + last[4:] == [old, "done", "3", "2", "Add", "up."]
    rows = [line.split() for line in enactor("runs", "--counts").out.splitlines()[1:]]
    assert rows == [["add", "invalid", "1"], ["add", "ok", "2"], ["publish", "pending", "1"]]
    counts = enactor("runs", "--counts", "--since", "1d", "--tool", "add", "--json").json
    assert counts == {"counts": [{"tool": "add", "status": "ok", "calls": 1}]}


@pytest.mark.parametrize("flags", [[], ["--counts"], ["--prune", "1d"]])
def test_no_journal_is_created(enactor, journal_path, folder, flags):
    assert enactor("runs", *flags).status == 0
    assert enactor("runs", *flags, "--journal", "typo.db").status == 2
    assert not journal_path.parent.exists()
    assert not list(folder.glob("typo*"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--status finished", "one of running"),
        ("--since yesterday", "takes an age"),
        ("--dry-run", "goes with --prune"),
        ("--counts --limit 3", "not --limit"),
        ("--prune 30", "takes an age"),
        ("--prune 6m", "minutes or months"),
        ("--prune 2999-01-01", "in the future"),
        ("--prune 0s --status failed", "by age alone"),
    ],
)
def test_bad_flags_remove_nothing(enactor, listed, flags, message):
    run = record("Done.")
    outcome = enactor("runs", *flags.split())
    assert (outcome.status, listed()) == (2, [run])
    assert message in outcome.err


def test_pruning_spares_what_is_new_unfinished_or_continued(enactor, listed, age, journal_path):
    with agent("1.", "2.", "3.", "4.", "5.") as runner:
        first = runner.run("Kept.")
        second = runner.run("Kept.", after=first)
        new = runner.run("Kept.", after=second)
        gone = runner.run("Gone.")
        sequel = runner.run("Gone.", after=gone)
    paused, interrupted = (record(call("publish", text="a")) for _ in range(2))
    change(journal_path, "UPDATE runs SET status = 'running' WHERE id = ?", interrupted)
    age(first.id, second.id, gone.id, sequel.id, paused, interrupted)
    planned = enactor("runs", "--prune", "1w", "--dry-run", "--json").json
    assert (planned["runs"], planned["continued"]) == ([gone.id, sequel.id], [first.id, second.id])
    assert len(listed()) == 7
    assert enactor("runs", "--prune", "1w", "--json").json == planned | {"dry_run": False}
    assert set(listed()) == {first.id, second.id, new.id, paused, interrupted}


def test_nothing_of_a_pruned_run_stays_in_the_files(enactor, journal_path):
    with agent(code("print('OUTPUT' * 5000)\ncustomer()"), "Done.") as runner:  # keeps it open
        run = runner.run("THE TASK")
        remains = [each.encode() for each in (EMAIL, "OUTPUT", "THE TASK", run.id)]
        assert all(each in stored(journal_path) for each in remains)
        outcome = enactor("runs", "--prune", "0s")
        assert outcome.out.startswith("Removed 1 run, with 1 call and 1 private value.")
        assert not any(each in stored(journal_path) for each in remains)


def test_a_reader_that_keeps_the_remains_alive_is_reported(enactor, journal_path, monkeypatch):
    monkeypatch.setattr(_sqlite, "BUSY_SECONDS", 0.05)
    record(call("customer"), "Done.")
    with closing(sqlite3.connect(journal_path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM runs").fetchall()
        outcome = enactor("runs", "--prune", "0s")
    assert outcome.status == 1
    assert "can still be recovered" in outcome.err
    assert enactor("runs", "--prune", "0s").status == 0
    assert EMAIL.encode() not in stored(journal_path)


def test_a_private_value_in_a_task_is_listed_as_its_token(enactor):
    record(call("customer"), "Done.", task=f"Find {EMAIL}.")
    for flags in [], ["--json"]:
        assert "Find <private:" in enactor("runs", *flags).out


@pytest.mark.parametrize("command", ["trace", "replay", "resume", "run Go --after"])
def test_a_command_that_takes_a_run_creates_no_journal(enactor, folder, journal_path, command):
    for flags in [], ["--journal", "typo.db"]:
        outcome = enactor(*command.split(), "run_0", *flags)
        assert (outcome.status, "There is no journal at" in outcome.err) == (2, True)
    assert not journal_path.parent.exists()
    assert not list(folder.glob("typo*"))


def test_the_start_of_an_id_will_do_and_steps_keep_their_numbers(enactor, serve, folder):
    (folder / "desk.py").write_text("from tests.cli.test_trace import send")
    fake = serve(*[Call("send", {"to": "ada"})] * 2, "Sent.", "Again.")
    run = enactor("run", "Go.", "--tools", "desk.py", "--json", *fake.flags).json["id"]
    resumed = enactor("resume", run[:9], "--approve", "all")
    assert "step 2\n" in resumed.err
    assert f"enactor resume {run} " in resumed.err
    assert enactor("resume", run[4:9], "--approve", "all").out == "Sent.\n"
    assert enactor("replay", run[4:9], "--json").json["run"] == run
    assert enactor("run", "More.", "--after", run[4:9], *fake.flags).out == "Again.\n"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (workspace := tmp_path / "work").mkdir()
    (workspace / "notes").write_text("original")
    return workspace


def test_pruning_drops_files_and_spares_what_kept_runs_need(enactor, age, workspace, journal_path):
    with Session(workspace=workspace) as old:
        old.run("open('draft', 'w').write('only' + 'old')")
    (workspace / "draft").unlink()
    source = "open('notes', 'a').write('+1')\npay(7)\nopen('notes', 'a').write('+2')"
    paused = viewer.bank(source, "--workspace", str(workspace))
    age(old.id)
    enactor("runs", "--prune", "1w", "--dry-run")
    assert b"onlyold" in stored(journal_path)
    assert enactor("runs", "--prune", "1w", "--json").json["runs"] == [old.id]
    assert not any(each in stored(journal_path) for each in (b"onlyold", old.id.encode()))
    (call,) = enactor("trace", paused, "--json").json["pending"]
    assert viewer.enactor("resume", paused, "--approve", call["id"])["status"] == "ok"
    assert (workspace / "notes").read_text() == "original+1+2"
    assert enactor("undo", paused).status == 0
    assert (workspace / "notes").read_text() == "original"
    enactor("runs", "--prune", "0s")
    with closing(sqlite3.connect(journal_path)) as db:
        assert db.execute("SELECT count(*) FROM contents").fetchone() == (0,)


def test_pruning_while_the_folder_is_scanned_loses_no_copy(enactor, workspace, monkeypatch):
    with Session(workspace=workspace) as old:
        old.run("1")
    keep_listing = files_history.keep_listing

    def prune_first(*arguments):
        assert enactor("runs", "--prune", "0s", "--json").json["runs"] == [old.id]
        return keep_listing(*arguments)

    monkeypatch.setattr(files_history, "keep_listing", prune_first)
    with Session(workspace=workspace) as session:
        session.run("open('notes', 'w').write('replaced')")
    assert enactor("undo", session.id).status == 0
    assert (workspace / "notes").read_text() == "original"


@pytest.fixture
def prune_once_kept(enactor, monkeypatch):
    """Prunes after a run has found its copy in the journal, and before a row of its names it."""

    def arm(is_awaited):
        keep, pruned = Contents.keep, []

        def keep_and_prune(self, contents):
            sha256 = keep(self, contents)
            if not pruned and is_awaited(contents):
                pruned.extend(enactor("runs", "--prune", "0s", "--json").json["runs"])
            return sha256

        monkeypatch.setattr(Contents, "keep", keep_and_prune)
        return pruned

    return arm


def test_pruning_as_an_edit_is_recorded_loses_no_copy(enactor, workspace, prune_once_kept):
    with Session(workspace=workspace) as old:
        old.run("1")
    (workspace / "notes").write_text("other")
    with Session(workspace=workspace) as session:
        (workspace / "notes").write_text("original")
        pruned = prune_once_kept(lambda contents: contents == b"original")
        session.run("open('notes', 'w').write('replaced')")
    assert pruned == [old.id]
    assert enactor("undo", session.id).status == 0
    assert (workspace / "notes").read_text() == "original"


def test_pruning_as_a_file_is_written_loses_no_copy(enactor, workspace, prune_once_kept):
    with Session(workspace=workspace) as old:
        old.run("open('draft', 'w').write('the' + 'same')")
    (workspace / "draft").unlink()
    with Session(workspace=workspace) as session:
        pruned = prune_once_kept(lambda contents: contents == b"thesame")
        (draft,) = session.run("open('draft', 'w').write('the' + 'same')").artifacts
    assert pruned == [old.id]
    with reading(None) as journal:
        assert read_contents(journal, draft.sha256) == b"thesame"


def test_pruning_a_run_with_the_same_listing_loses_no_copy(
    enactor, workspace, prune_once_kept, monkeypatch
):
    monkeypatch.setattr(_scan, "_is_settled", lambda status: False)  # no stamps, so equal listings
    with Session(workspace=workspace) as old:
        old.run("1")
    pruned = prune_once_kept(lambda contents: b'"notes"' in contents)
    with Session(workspace=workspace) as session:
        session.run("open('notes', 'w').write('replaced')")
    assert pruned == [old.id]
    with reading(None) as journal:
        assert list(files_history.FileHistory(journal, session.id).first) == ["notes"]
    assert enactor("undo", session.id).status == 0
    assert (workspace / "notes").read_text() == "original"


def test_pruning_spares_the_files_of_a_session_that_has_not_acted_yet(enactor, workspace):
    with Session(workspace=workspace) as old:
        old.run("1")
    with Session(workspace=workspace) as session:
        assert enactor("runs", "--prune", "0s", "--json").json["runs"] == [old.id]
        session.run("open('notes', 'w').write('replaced')")
    assert enactor("undo", session.id).status == 0
    assert (workspace / "notes").read_text() == "original"
