"""A journal that is full, locked, damaged or of another format. No write runs unrecorded."""

import contextlib
import random
import sqlite3

import pytest

from enactor import Agent, JournalError, Session, tool
from enactor.journal import CallRecord, RunLog, _sqlite, _sqlite_schema, open_journal
from enactor.journal._leases import FileLeases
from enactor.journal._sqlite import close_idle_journals
from enactor.models import ScriptedModel
from tests.agent.kit import Desk, as_turn, call, echo, run_script
from tests.resume.kit import rows


@pytest.fixture
def recorded(journal_path):
    with Session() as session:
        session.run("1")
    close_idle_journals()
    return journal_path


def test_a_write_does_not_start_if_the_lease_was_lost_since_its_intent(monkeypatch):
    ran, flush = [], RunLog.flush

    def store() -> None:
        ran.append(1)

    def lose(*_, **__):
        raise JournalError("The lease is lost.")

    def flush_and_lose(log):
        """As when another call's result meets a cut link, while this one waits its turn."""
        flush(log)
        if log.journal.total(CallRecord, status="running"):
            monkeypatch.setattr(log.journal.leases, "fence", lose)
            log.save(log.run)
            with contextlib.suppress(JournalError):
                flush(log)

    monkeypatch.setattr(RunLog, "flush", flush_and_lose)
    with Session([store]) as session:
        result = session.run("store()")
    assert (ran, "store was not run" in result.error) == ([], True)


def test_a_disk_that_fills_up_stops_the_writes(journal_path):
    printed = run_script("""
        import resource
        from enactor import Session

        ran = []
        def store(n: int, text: str) -> None:
            ran.append(n)

        with Session([store]) as session:
            resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))
            result = session.run("for n in range(100): store(n, 'x' * 10_000)")
        print(len(ran), result.status, result.error)
    """)
    count, status, error = printed.split(maxsplit=2)
    assert (0 < int(count) < 100, status) == (True, "error")
    assert all(words in error for words in ("store was not run", "space"))
    assert rows(journal_path, "SELECT count(*) FROM calls WHERE status != 'cancelled'") == [
        (int(count),)
    ]


@pytest.mark.parametrize("frees_in_time", [True, False])
def test_a_result_that_cannot_be_saved_is_saved_later_or_unknown(frees_in_time):
    journal, ran = open_journal(), []

    @tool(effect="write")
    def publish() -> str:
        ran.append(1)
        journal.query("PRAGMA max_page_count = 1")  # no more than it has
        return random.Random(0).randbytes(50_000).hex()

    def free():
        journal.query("PRAGMA max_page_count = 1000000")

    if frees_in_time:
        with Session([publish], approver=lambda call: True) as session:
            assert "disk is full" in session.call("publish").error
            free()
        assert journal.query("SELECT status FROM calls") == [("ok",)]
    else:
        with Agent(ScriptedModel([as_turn(call("publish"))]), [publish]) as agent:
            run = agent.run("Go.")
            run = agent.resume(run, approve=run.pending)
            assert run.status == "failed"
            assert all(words in run.error for words in ("disk is full", "can be resumed"))
            free()
            assert [each.status for each in agent.resume(run).pending] == ["unknown"]
    journal.release()
    assert ran == [1]


def test_a_locked_journal_runs_nothing_and_loses_nothing(journal_path, monkeypatch):
    monkeypatch.setattr(_sqlite, "BUSY_SECONDS", 0.01)
    desk = Desk()
    with Agent(ScriptedModel([as_turn(call("publish", text="a")), echo]), desk.tools) as agent:
        run = agent.run("Go.")
        with contextlib.closing(sqlite3.connect(journal_path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(JournalError, match="holds it locked"):
                agent.resume(run, approve=run.pending)
            with Session(desk.tools) as session:
                assert "holds it locked" in session.call("bump").error
        assert desk.ran == []
        assert agent.resume(run, approve=run.pending).answer == "published a"


def test_a_damaged_journal_is_named_and_runs_nothing(recorded):
    data, desk = bytearray(recorded.read_bytes()), Desk()
    with contextlib.closing(sqlite3.connect(recorded)) as db:
        for (page,) in db.execute("SELECT rootpage FROM sqlite_master").fetchall():
            data[(page - 1) * 4096 : page * 4096] = b"\xff" * 4096
    recorded.write_bytes(data)
    with Agent(ScriptedModel([as_turn(call("bump"))]), desk.tools) as agent:
        run = agent.run("Go.")
    assert (run.status, "It is damaged" in run.error, desk.ran) == ("failed", True, [])


def test_a_newer_format_is_refused_and_left_alone(recorded):
    rows(recorded, f"PRAGMA user_version = {len(_sqlite_schema.MIGRATIONS) + 1}")
    before = recorded.read_bytes()
    with pytest.raises(JournalError, match="Upgrade Enactor"):
        Session()
    assert recorded.read_bytes() == before


def test_a_migration_is_whole_or_not_at_all(recorded, monkeypatch):
    released, step = (
        [*_sqlite_schema.MIGRATIONS],
        ["ALTER TABLE runs ADD COLUMN colour TEXT DEFAULT 'red'"],
    )
    before = rows(recorded, "SELECT * FROM runs")
    monkeypatch.setattr(_sqlite_schema, "MIGRATIONS", [*released, step, ["DROP TABLE absent"]])
    with pytest.raises(JournalError, match="absent"):
        open_journal()
    assert rows(recorded, "PRAGMA user_version") == [(len(released),)]
    assert rows(recorded, "SELECT * FROM runs") == before
    monkeypatch.setattr(_sqlite_schema, "MIGRATIONS", [*released, step])
    open_journal().release()
    assert rows(recorded, "PRAGMA user_version") == [(len(released) + 1,)]
    assert rows(recorded, "SELECT * FROM runs") == [(*before[0], "red")]


def test_runs_with_one_checksum_have_leases_of_their_own(tmp_path):
    path = str(tmp_path / "leases")
    with contextlib.closing(FileLeases(path)) as leases:
        assert leases.acquire("plumless")  # its CRC-32 is that of "buckeroo"
        other = f"""
            from enactor.journal._leases import FileLeases
            print(*map(FileLeases({path!r}).acquire, ["plumless", "buckeroo"]))
        """
        assert run_script(other) == "False True"


def test_a_forked_child_loses_no_row_when_its_parent_closes_the_journal(journal_path):
    run_script("""
        import os, warnings
        from enactor.journal._log import RunLog
        from enactor.journal import open_journal
        from enactor.journal._sqlite import close_idle_journals

        def record(journal):
            RunLog.begin(journal, "session", {}).leave("done")

        warnings.simplefilter("ignore", DeprecationWarning)
        record(journal := open_journal())
        (opened, has_opened), (closed, has_closed) = os.pipe(), os.pipe()
        if not os.fork():
            record(journal := open_journal())
            os.write(has_opened, b".")
            os.read(closed, 1)
            record(journal)
            os._exit(0)
        os.close(has_opened)
        os.read(opened, 1)
        record(journal)
        journal.release()
        close_idle_journals()
        os.write(has_closed, b".")
        os.wait()
    """)
    with contextlib.closing(sqlite3.connect(journal_path)) as db:
        assert db.execute("SELECT count(*) FROM runs").fetchone() == (4,)
