"""The journal grows with what changed. These are the benchmark's cases, made smaller."""

import contextlib
import random
import sqlite3

import pytest

from benchmarks.journal_size import run_all
from enactor import tool
from enactor.workspace import _scan
from tests.support.command_line import dispatch

DATA = random.Random(0).randbytes(2_000_000)
SEEDED = "import random, sqlite3; draw = random.Random(1)"
EDITS = {
    "middle": "with open('f', 'r+b') as f: f.seek(10**6); f.write(draw.randbytes(9))",
    "start": "old = open('f', 'rb').read(); open('f', 'wb').write(draw.randbytes(1000) + old)",
    "database": (
        "db = sqlite3.connect('db')\n"
        "db.execute('update t set v = ? where rowid = 900', [draw.randbytes(1000)])\n"
        "db.commit(); db.close()"
    ),
}


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "work").mkdir()
    return path


@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_appends_cost_at_most_ten_times_the_file(folder, journal_path, count):
    before = run_all(["1"], journal_path, folder)
    append = "with open('log', 'ab') as f: f.write(draw.randbytes(1000))"
    after = run_all([SEEDED, *[append] * count], journal_path, folder)
    assert after - before <= 10 * (folder / "log").stat().st_size == 10_000 * count


@pytest.mark.parametrize("edit", EDITS)
def test_ten_edits_cost_a_fraction_of_one_copy_and_are_undone(folder, journal_path, edit):
    (folder / "f").write_bytes(DATA)
    with contextlib.closing(sqlite3.connect(folder / "db")) as db, db:
        db.execute("create table t (v)")
        rows = ([DATA[at : at + 1000][::-1]] for at in range(0, len(DATA), 1000))
        db.executemany("insert into t values (?)", rows)
    files = {path: path.read_bytes() for path in folder.iterdir()}
    before = run_all(["1"], journal_path, folder)
    after = run_all([SEEDED, *[EDITS[edit]] * 10], journal_path, folder)
    assert after - before < len(DATA) / 4
    with contextlib.closing(sqlite3.connect(journal_path)) as db:
        (run,) = db.execute("SELECT id FROM runs ORDER BY started DESC").fetchone()
    assert files != {path: path.read_bytes() for path in files}
    assert dispatch(["undo", run]) == 0
    assert files == {path: path.read_bytes() for path in files}


def test_another_run_on_many_files_adds_next_to_nothing(folder, journal_path, monkeypatch):
    monkeypatch.setattr(_scan, "_is_settled", lambda status: True)
    for n in range(3000):  # their listing is 600 kB
        (folder / f"{n}.txt").write_text(str(n))
    first, second = (run_all(["1"], journal_path, folder) for _ in range(2))
    (folder / "1500.txt").write_text("changed")
    assert second - first <= 3 * 4096
    assert run_all(["1"], journal_path, folder) - second < 250_000


def test_a_large_value_is_stored_once_and_compressed_wherever_it_goes(journal_path):
    text = "".join(f"{n},customer {n % 50},north\n" for n in range(200_000))

    @tool(effect="read")
    def echo(given: str = text) -> str:
        return given

    before = run_all(["1"], journal_path)
    after = run_all(["text = echo()", "echo(text)", "echo(given=text)"], journal_path, tools=[echo])
    assert after - before < len(text) / 4
