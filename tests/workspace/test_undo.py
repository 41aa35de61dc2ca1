import json
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from enactor import Session, tool
from enactor.journal import _contents
from tests.support.command_line import dispatch

CHANGES = """
import os, shutil
open('notes.txt', 'a').write('more\\n')
shutil.rmtree('old')
os.makedirs('new/deep')
open('new/deep/made.bin', 'wb').write(b'\\0')
"""


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "work" / "old").mkdir(parents=True, mode=0o750)
    (path / "run.sh").write_text("exit\n")
    (path / "run.sh").chmod(0o710)
    (path / "link").symlink_to("/nowhere")
    (path.parent / "notes.txt").write_text("one\n")
    if os.getuid() == 0:
        os.chown(path / "run.sh", 1234, 4321)
    return path.parent


@pytest.fixture
def enactor(capsys):
    def enactor(*arguments):
        status = dispatch([str(each) for each in arguments])
        out = capsys.readouterr().out
        return status, json.loads(out) if "--json" in arguments else out

    return enactor


def run(folder, *sources, **options):
    with Session(workspace=folder, **options) as session:
        for source in sources:
            if callable(source):
                source()
            else:
                result = session.run(source)
                assert result.status == "ok", str(result)
        return session.id


def state(folder):
    def describe(path):
        status = path.lstat()
        held = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return held, status.st_mode, status.st_uid, status.st_gid

    return {path: describe(path) for path in Path(folder).rglob("*")}


def test_changes_are_listed_with_their_lines(folder, enactor):
    run_id = run(folder, CHANGES, "open('brief', 'w').close()", "os.remove('brief')")
    _, listed = enactor("changes", run_id, "--json")
    assert {row["path"]: row["change"] for row in listed["changes"]} == {
        "notes.txt": "changed",
        **dict.fromkeys(["new", "new/deep", "new/deep/made.bin"], "created"),
        **dict.fromkeys(["old", "old/link", "old/run.sh"], "deleted"),
    }
    _, text = enactor("changes", run_id[:10], "--diff")
    assert " one\n+more\n" in text
    assert "created  new/deep/made.bin\nbinary or large: 0 -> 1 bytes" in text


def test_undo_restores_everything_and_can_be_repeated(folder, enactor):
    before = state(folder)
    run_id = run(folder, CHANGES)
    assert enactor("undo", run_id)[0] == 0
    assert state(folder) == before
    assert enactor("undo", run_id) == (0, f"{run_id} has nothing to undo.\n")
    assert state(folder) == before


def test_undo_leaves_later_edits_alone(folder, enactor):
    run_id = run(folder, CHANGES)
    (folder / "notes.txt").write_text("mine")
    (folder / "new" / "mine").write_text("mine")
    status, undone = enactor("undo", run_id, "--json")
    assert status == 1
    assert undone["skipped"] == [
        {"path": "new", "reason": "it holds files that stay"},
        {"path": "notes.txt", "reason": "it has changed since the run"},
    ]
    assert (folder / "notes.txt").read_text() == (folder / "new" / "mine").read_text() == "mine"
    assert (folder / "old" / "run.sh").exists()


def test_undo_goes_back_to_the_users_edit_between_actions(folder, enactor):
    append = "open('notes.txt', 'a').write('+')"
    run_id = run(folder, append, lambda: (folder / "notes.txt").write_text("mine"), append)
    enactor("undo", run_id)
    assert (folder / "notes.txt").read_text() == "mine"


def test_an_edit_while_the_approver_decides_is_the_users(folder, enactor):
    @tool(effect="write")
    def send() -> None:
        (folder / "receipt").write_text("sent")

    def approver(call):
        (folder / "notes.txt").write_text("mine")
        return True

    enactor("undo", run(folder, "send()", tools=[send], approver=approver))
    assert (folder / "notes.txt").read_text() == "mine"
    assert not (folder / "receipt").exists()


def test_what_was_not_kept_is_left_and_named(folder, enactor, monkeypatch):
    monkeypatch.setattr(_contents, "MAX_FILE_BYTES", 3)
    run_id = run(folder, "open('notes.txt', 'w').write('x')")
    assert enactor("changes", run_id)[1] == "changed  notes.txt  (cannot be undone)\n"
    assert enactor("undo", run_id) == (1, "skipped   notes.txt: no copy of it was kept\n")


def test_a_run_that_is_going_or_unknown_is_refused(folder, enactor):
    with Session(workspace=folder) as session:
        session.run(CHANGES)
        status, refusal = enactor("undo", session.id, "--json")
    assert (status, "still going" in refusal["error"]) == (2, True)
    assert enactor("changes", "run_absent")[0] == 2


COMMIT = "assert not run_shell('echo run >> notes.txt; git commit -qam run')['exit_status']"


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Me", "-c", "user.email=me@example.com", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repository(folder):
    for arguments in (["init"], ["add", "notes.txt"], ["commit", "-m", "first"]):
        git(folder, *arguments)
    return folder


def test_a_commit_is_undone(repository, enactor):
    before = state(repository)
    run_id = run(repository, COMMIT)
    assert [enactor("undo", run_id)[0] for _ in range(2)] == [0, 0]
    assert state(repository) == before


@pytest.mark.parametrize("is_during_the_run", [False, True])
@pytest.mark.parametrize("use", [["commit", "--allow-empty", "-m", "mine"], ["branch", "mine"]])
def test_a_repository_that_you_built_on_stays_whole(repository, enactor, use, is_during_the_run):
    if is_during_the_run:
        run_id = run(repository, COMMIT, lambda: git(repository, *use), "pass")
    else:
        run_id = run(repository, COMMIT)
        git(repository, *use)
    before = state(repository / ".git")
    status, text = enactor("undo", run_id)
    assert status == 1
    assert ".git is undone whole or not at all" in text
    assert state(repository / ".git") == before
    assert (repository / "notes.txt").read_text() == "one\n"
    git(repository, "fsck")


def test_a_database_is_not_taken_from_under_its_log(folder, enactor):
    create = "pragma journal_mode=wal; create table t(a)"
    opens = "import sqlite3\ndb = sqlite3.connect('d.db')"
    run_id = run(folder, f"{opens}\ndb.executescript({create!r})\ndb.close()")
    with closing(sqlite3.connect(folder / "d.db")) as db:
        db.executescript("insert into t values ('mine')")
        assert enactor("undo", run_id)[0] == 1
    with closing(sqlite3.connect(folder / "d.db")) as db:
        assert db.execute("select a from t").fetchall() == [("mine",)]
