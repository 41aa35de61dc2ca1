"""What only a database server does: it restarts, drops connections, and is shared."""

import contextlib
import os
import shutil
import signal
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from enactor import Agent, JournalError, Session, UsageError, Workspace, tool
from enactor.cli._main import dispatch
from enactor.journal import CallRecord, RunLog, RunRecord, locate, open_journal
from enactor.journal._copying import _KINDS
from enactor.journal._journal import Disconnected, Not, columns
from enactor.models import ScriptedModel
from tests.agent.kit import Desk, as_turn, call, echo, run_script
from tests.journal.test_chunks import LARGE, a_call, begin, encode, prune_all
from tests.resume.kit import rows
from tests.support.postgres import PASSWORD, Server
from tests.support.processes import eventually

pytestmark = pytest.mark.slow

BANK = """
from enactor import tool

@tool(effect="write")
def pay(n: int) -> int:
    return n
"""


@pytest.fixture
def url(postgres, monkeypatch):
    monkeypatch.setenv("ENACTOR_JOURNAL", url := postgres.new_url())
    return url


@pytest.fixture
def connect(url):
    """Each journal has a connection of its own, as another host's has."""
    from enactor.journal._postgres import PostgresJournal

    with contextlib.ExitStack() as journals:

        def connect():
            journals.callback((journal := PostgresJournal(locate(url))).close)
            journal.prepare(create=True)
            return journal

        yield connect


def test_hosts_that_start_together_make_one_schema_with_every_column(connect, url):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: connect().token_key(), range(4)))) == 1
    journal = connect()
    for kind in _KINDS:
        journal.select(kind, columns(kind))


def test_values_and_their_order_are_the_same_in_each_database(any_journal):
    journal, tasks = open_journal(), [None, "", "B", "a", "a\0", "é"]
    for number, task in enumerate(tasks):
        log = RunLog.begin(journal, "agent", {}, task=task)
        log.run.epoch, log.run.started = 2**63 - 1 - number, 0.1 + number
        log.leave("done")

    def found(**how):
        return [task for (task,) in journal.select(RunRecord, ["task"], **how)]

    assert (found(order=["task"]), found(order=["-task"])) == (tasks, tasks[::-1])
    assert found(task=Not("a"), order=["-epoch"]) == [None, "", "B", "a\0", "é"]
    assert (found(task=[]), len(found(task=Not([])))) == ([], 6)
    assert (found(epoch=[2**63 - 1, 1]), found(started=2.1)) == ([None], ["B"])
    journal.release()


def test_faults_get_one_message_without_the_password(postgres, url, capsys):
    assert (dispatch(["runs"]), rows(url, "SELECT to_regclass('runs')")) == (0, [(None,)])
    newer = postgres.new_url()
    Session(journal=newer).close()
    rows(newer, "UPDATE journal_format SET version = 99")
    rows(url, "CREATE SCHEMA enactor; CREATE TABLE enactor.theirs (x int)")
    faults = {
        url.replace(f":{postgres.port}", ":1"): "Cannot connect.*refused.*server is up",
        url.replace(PASSWORD, PASSWORD + "x"): "password authentication failed",
        url + "_absent": "does not exist",
        url: "another program's",
        newer + "?connect_timeout=60": "format 99, from a newer Enactor.*Upgrade",
    }
    for location, message in faults.items():
        with pytest.raises(JournalError, match=message) as caught:
            Session(journal=location)
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
        capsys.readouterr()
        assert dispatch(["runs", "--journal", location]) == 1
        assert PASSWORD not in "".join(capsys.readouterr())
    assert rows(newer, "SELECT count(*) FROM runs") == [(1,)]


def test_commands_share_it_and_never_show_or_store_the_password(url, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("bank.py").write_text(BANK)
    Path("action.py").write_text("import os\nprint(dict(os.environ))\npay(1)")
    assert dispatch(["exec", "action.py", "--tools", "bank.py", "--journal", url]) == 3
    [(run,)] = rows(url, "SELECT id FROM runs")
    assert dispatch(["trace", run, "--journal", url]) == 0
    assert dispatch(["resume", run, "--approve", "all", "--journal", str(locate(url))]) == 0
    assert [dispatch(["runs", "--counts"]), dispatch(["replay", run])] == [0, 0]
    journal = open_journal()
    stored = repr([journal.select(kind, columns(kind)) for kind in _KINDS])
    journal.release()
    assert (dispatch(["runs", "--prune", "0s"]), rows(url, "SELECT id FROM runs")) == (0, [])
    shown = "".join(capfd.readouterr())
    assert (f"--journal {locate(url)}" in shown, PASSWORD in shown + stored) == (True, False)


def test_a_host_without_a_runs_tools_refuses_and_leaves_it(url):
    desk = Desk()
    with Agent(ScriptedModel([as_turn(call("publish", text="a")), echo]), desk.tools) as agent:
        run = agent.run("Go.")
        fewer = [each for each in map(tool, desk.tools) if each.name != "bump"]
        with Agent(ScriptedModel([]), fewer) as other, pytest.raises(UsageError, match="bump"):
            other.resume(run.id, approve=run.pending)
        assert desk.ran == []
        assert agent.resume(run, approve=run.pending).answer == "published a"


@pytest.mark.parametrize("missing", ["home", "work", "bank.py"])
def test_a_host_without_a_runs_folders_refuses_and_leaves_it(url, tmp_path, capfd, missing):
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    (tmp_path / "bank.py").write_text(BANK)
    (tmp_path / "action.py").write_text("pay(1)")
    with contextlib.chdir(tmp_path / "home"):
        start = ["exec", "../action.py", "--tools", "../bank.py", "--workspace", "../work"]
        assert dispatch(start) == 3
    [(run,)] = rows(url, "SELECT id FROM runs")
    shutil.move(tmp_path / missing, tmp_path / "away")
    capfd.readouterr()
    assert dispatch(["resume", run, "--approve", "all"]) == 2
    assert str(tmp_path / missing) in capfd.readouterr().err.replace("\n", "")
    shutil.move(tmp_path / "away", tmp_path / missing)
    assert dispatch(["resume", run, "--approve", "all"]) == 0


def test_an_idle_holder_wins_its_lease_back_after_a_restart(postgres, connect):
    (log := begin(connect())).flush()
    postgres.restart()
    other = connect()
    assert eventually(lambda: other.leases.is_held(log.run.id), seconds=60)
    log.leave("done")
    assert other.run(log.run.id).status == "done"


def test_a_lease_that_another_had_meanwhile_is_lost_for_good(connect):
    first, second = connect(), connect()
    (log := begin(first)).flush()
    with first.link.lock:
        first.link.drop()
        assert eventually(lambda: second.leases.acquire(log.run.id))
        second.leases.release(log.run.id)  # as a decision does, which leaves the epoch as it is
    log.save(a_call(log, encode(1)))
    for step in (log.flush, lambda: log.leave("done"), log.flush, log.reclaim):
        with pytest.raises(JournalError, match="no longer holds"):
            step()
    assert (second.total(CallRecord), second.run(log.run.id).status) == (0, "running")
    RunLog.take_over(first, log.run.id).leave("done")


@pytest.mark.parametrize("was_made", [True, False])
def test_a_commit_whose_outcome_is_unknown_is_made_once(connect, monkeypatch, was_made):
    (log := begin(journal := connect())).flush()
    commit = journal.link._commit

    def lose_the_answer():
        monkeypatch.setattr(journal.link, "_commit", commit)
        if was_made:
            commit()
        journal.link.drop()
        raise Disconnected("cut")

    monkeypatch.setattr(journal.link, "_commit", lose_the_answer)
    log.save(a_call(log, encode(LARGE)))
    log.proceed()
    log.leave("done")
    assert [each.result for each in journal.find(CallRecord)] == [encode(LARGE)]
    assert journal.run(log.run.id).epoch == 2


def test_a_silent_server_is_given_up_on(connect):
    journal = connect()
    [(backend,)] = journal.query("SELECT pg_backend_pid()")
    with contextlib.ExitStack() as cleanup:
        os.kill(backend, signal.SIGSTOP)
        cleanup.callback(os.kill, backend, signal.SIGCONT)
        journal.link._db.patience = 0.2
        with journal.link.pinned(), pytest.raises(JournalError, match="does not answer"):
            journal.total(RunRecord)
    assert journal.total(RunRecord) == 0


def test_runs_commit_side_by_side_and_pruning_waits_for_them(connect):
    first, second = connect(), connect()
    waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    with ThreadPoolExecutor(1) as pool:
        with first.transaction(scope="shared"):
            (log := begin(second)).leave("done")
            pruned = pool.submit(prune_all, second)
            assert eventually(lambda: first.query(waiting))
        assert pruned.result().runs == [log.run.id]


def test_the_revision_follows_another_hosts_commit(connect):
    first, second = connect(), connect()
    before = first.revision()
    begin(second).flush()
    assert first.revision() != before


def test_a_forked_child_neither_ends_nor_prolongs_its_parents_leases(url):
    printed = run_script("""
        import os, time, warnings
        from enactor.journal import RunLog, open_journal

        warnings.simplefilter("ignore", DeprecationWarning)
        log = RunLog.begin(open_journal(), "session", {})
        forked, has_forked = os.pipe()
        if not os.fork():
            journal = open_journal()
            print(journal.leases.acquire(log.run.id), flush=True)
            os.write(has_forked, b".")
            while not journal.leases.acquire(log.run.id):
                time.sleep(0.01)
            print(journal.run(log.run.id).status, flush=True)
            os._exit(0)
        os.read(forked, 1)
        log.mark("paused")
        os._exit(0)
    """)
    assert printed.split() == ["False", "paused"]


def test_a_copy_is_whole_and_is_never_merged(postgres, url, journal_path, capsys):
    old = open_journal(journal_path)
    (log := begin(old)).save(a_call(log, encode(LARGE)))
    log.warn("odd")
    log.note_exposure("a\0\ud800")
    log.flush()
    assert (dispatch(["copy", str(journal_path)]), "still going" in capsys.readouterr().err) == (
        2,
        True,
    )
    log.leave("paused")
    assert dispatch(["copy", str(journal_path)]) == 0
    new = open_journal(url)
    for kind in _KINDS:
        assert new.select(kind, columns(kind)) == old.select(kind, columns(kind))
    assert [each.result for each in new.find(CallRecord)] == [encode(LARGE)]
    assert (dispatch(["copy", str(journal_path)]), "already" in capsys.readouterr().err) == (
        2,
        True,
    )
    Session(journal=(used := postgres.new_url())).close()
    assert dispatch(["copy", str(journal_path), "--journal", used]) == 2
    assert rows(used, "SELECT count(*) FROM runs") == [(1,)]
    old.release()
    new.release()


def test_a_file_that_is_written_while_it_is_copied_is_refused(
    url, journal_path, monkeypatch, capsys
):
    from enactor.journal import _copying

    old = open_journal(journal_path)
    begin(old).leave("paused")
    with monkeypatch.context() as patch:
        patch.setattr(_copying, "_copy_profiles", lambda *_: begin(old).leave("done"))
        assert dispatch(["copy", str(journal_path)]) == 2
    assert ("changed" in capsys.readouterr().err, rows(url, "SELECT id FROM runs")) == (True, [])
    assert dispatch(["copy", str(journal_path)]) == 0
    assert rows(url, "SELECT count(*) FROM runs") == [(2,)]
    old.release()


def test_the_planners_statistics_keep_no_value_of_a_pruned_run(connect, url):
    journal = connect()
    for _ in range(2):
        (log := RunLog.begin(journal, "agent", {}, task="hush")).save(a_call(log, encode("hush")))
        log.leave("done")
    rows(url, "ANALYZE")  # as the server does of itself
    assert len(prune_all(journal).runs) == 2
    samples = repr(rows(url, "SELECT s::text FROM pg_stats s WHERE schemaname = 'enactor'"))
    assert (b"done".hex() in samples, b"hush".hex() in samples) == (True, False)


@pytest.mark.parametrize("named_by", ["HOME", "PGPASSFILE", "passfile"])
def test_a_workspace_cannot_hold_the_password_file(url, tmp_path, monkeypatch, named_by):
    (home := tmp_path / "home").mkdir()
    (file := home / ".pgpass").touch(0o600)
    monkeypatch.delenv("PGPASSFILE", raising=False)
    monkeypatch.setenv(named_by, str(home if named_by == "HOME" else file))
    location = f"{url}?passfile={file}" if named_by == "passfile" else url
    with (
        pytest.raises(UsageError, match="pgpass, which has the journal's password"),
        Session(journal=location, workspace=Workspace(home)) as session,
    ):
        session.run("1")


def test_a_standby_among_the_urls_hosts_is_passed_over(postgres, url):
    with contextlib.closing(Server()) as standby:
        name = url.rpartition("/")[2]
        standby.rows("postgres", f"CREATE DATABASE {name}")
        standby.process.send_signal(signal.SIGINT)
        standby.process.wait()
        (standby.folder / "data/standby.signal").touch()
        standby.start()
        Session(journal=url.replace("@", f"@{standby.host}:{standby.port},")).close()
    assert rows(url, "SELECT count(*) FROM runs") == [(1,)]
