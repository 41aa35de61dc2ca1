import stat

import pytest

from enactor import JournalError, Policy, Session, UsageError, tool
from enactor.guest.wire.values import decode
from enactor.journal import ActionRecord, open_journal
from tests.resume.kit import rows


def size(data: bytes) -> int:
    return len(data)


def test_every_call_is_recorded_with_its_decision(any_journal):
    tools = [size, tool(size, name="banned"), tool(size, name="store", effect="write")]
    with Session(tools, policy=Policy(deny=["banned"]), approver=lambda call: True) as session:
        session.run("size(bytes([0, 200, 255])); store(b''); banned(b'')")
        session.call("size", {})
        columns = "tool, caller, status, decision, decided_by"
        assert rows(any_journal, f"SELECT {columns} FROM calls ORDER BY action, number") == [
            ("size", "code", "ok", "allow", "default"),
            ("store", "code", "ok", "allow", "the approver"),
            ("banned", "code", "denied", "deny", "policy (deny 'banned')"),
            ("size", "direct", "invalid", None, None),
        ]
    first = rows(any_journal, "SELECT arguments, result FROM calls ORDER BY action, number")[0]
    assert list(map(decode, first)) == [{"data": bytes([0, 200, 255])}, 3]
    assert rows(any_journal, "SELECT id, status FROM runs") == [(session.id, "done")]


def test_a_write_is_on_disk_before_it_runs(any_journal):
    look = tool(lambda: rows(any_journal, "SELECT tool, status FROM calls"), name="look")
    with Session([look]) as session:
        assert session.run("look()").value == [("look", "running")]


def test_a_write_that_cannot_be_recorded_does_not_run(any_journal):
    ran = []
    with Session([tool(lambda: ran.append(1), name="send")]) as session:
        session.run("1")
        rows(any_journal, "DELETE FROM runs")
        result = session.call("send")
    assert (result.status, result.calls[0].status, ran) == ("error", "cancelled", [])


def test_its_files_are_private(journal_path):
    with Session() as session:
        session.run("1")
        modes = {stat.S_IMODE(path.stat().st_mode) for path in journal_path.parent.iterdir()}
    assert modes == {0o600}


def test_the_argument_then_the_variable_then_the_state_folder(journal_path, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    monkeypatch.chdir(tmp_path)
    with Session(journal=":memory:") as session:
        assert session.run("1").value == 1
    assert list(tmp_path.iterdir()) == []
    Session(journal="given.db").close()
    assert set(tmp_path.rglob("*.db")) == {tmp_path / "given.db"}
    Session().close()
    assert set(tmp_path.rglob("*.db")) == {tmp_path / "given.db", journal_path}
    monkeypatch.delenv("ENACTOR_JOURNAL")
    Session().close()
    assert (tmp_path / "xdg" / "enactor" / "journal.db").exists()


def test_another_programs_database_is_left_alone(tmp_path):
    path = tmp_path / "theirs.db"
    rows(path, "CREATE TABLE runs (x)")
    before = path.read_bytes()
    with pytest.raises(JournalError, match="another program"):
        Session(journal=path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_place_that_cannot_hold_a_journal_is_named(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database" * 100)
    for path in (notes, tmp_path, notes / "journal.db"):
        with pytest.raises(JournalError, match=tmp_path.name):
            Session(journal=path)
    for location in (7, "a\0b"):
        with pytest.raises(UsageError, match="path of a file"):
            Session(journal=location)


@pytest.mark.parametrize("text", ["a\0b", "a\ud800b"], ids=["NUL", "surrogate"])
def test_any_text_is_kept(any_journal, text):
    with Session() as session:
        results = [session.run(f"raise ValueError({text!r})"), session.run(f"'{text}'")]
        assert session.call(text).calls[0].tool == text
    journal = open_journal()
    stored = [(action.source, action.error) for action in journal.find(ActionRecord)]
    journal.release()
    assert stored[:2] == [(result.code, result.error) for result in results]
