"""What anyone saw is the same after a resume, or it is gone and all are told. Turns are scripted.

Each `Agent` here is new and has only the journal, as another process would.
"""

import contextlib
import os
import sqlite3
import subprocess
import sys

import pytest

from enactor import Agent, File, Limits, Session, Workspace, tool
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.support.command_line import dispatch

DRAW = "import sqlite3\nX = sqlite3.connect(':memory:').execute('select random()').fetchone()[0]\n"
FILL = """import sqlite3
db = sqlite3.connect('shop.db')
db.execute('pragma journal_mode = {mode}')
db.execute('create table t (n, k default ({default}))'); db.execute('create index i on t (k)')
db.executemany('insert into t (n) values (?)', [(n,) for n in range(2000)]); db.commit()
"""
INSERT = "db.execute('insert into t (n) values (-1)')"


class Office:
    def __init__(self, folder):
        self.folder, self.sent, self.told, self.options = folder, [], [], {"workspace": folder}

    @property
    def tools(self):
        @tool(effect="write")
        def ask() -> None:
            self.sent.append(None)

        @tool(effect="write")
        def send(file: File) -> None:
            self.sent.append(file.data)

        @tool(effect="read")
        def look(path: str) -> None:
            pass

        return [ask, send, look]

    def agent(self, *sources):
        def conclude(request):
            self.told = [message.text for message in request.messages]
            return Reply("done")

        turns = [Reply(calls=[ToolCall.of("run_python", code=source)]) for source in sources]
        return Agent(ScriptedModel([*turns, conclude]), self.tools, mode="code", **self.options)

    def start(self, *sources, after=None):
        with self.agent(*sources) as agent:
            return agent.run("Go.", after=after)

    def resume(self, run, *sources):
        assert run.status == "paused", run
        with self.agent(*sources) as agent:
            return agent.resume(run.id, approve=run.pending)

    def assert_loud(self, run, cause):
        assert any(cause in warning for warning in run.warnings), run.warnings
        assert any(cause in text and "variables are lost" in text for text in self.told)

    def files(self):
        return sorted(path.name for path in self.folder.iterdir())

    def rows(self):
        with contextlib.closing(sqlite3.connect(self.folder / "shop.db")) as db:
            assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
            return db.execute("select n, k from t order by n").fetchall()


@pytest.fixture
def office(tmp_path):
    (folder := tmp_path / "work").mkdir()
    return Office(folder)


@pytest.fixture
def small_journal(monkeypatch):
    """Files of over a kilobyte stand for those that are too large to keep."""
    monkeypatch.setattr("enactor.journal._contents.MAX_FILE_BYTES", 1000)


SHOWINGS = {
    "value": ("X", "had another value"),
    "stdout": ("print(X)", "printed something else"),
    "long stdout": ("print('.' * 100_000, X)", "printed something else"),
    "stderr": ("import sys; print(X, file=sys.stderr)", "printed something else"),
    "error": ("raise ValueError(X)", "raised something else"),
    "hint": ("d = {X: 1}; d['a']", "raised something else"),
    "error like a hint": ("raise ValueError(f'no\\nHint: {X}')", "raised something else"),
    "number like an address": ("print(f'found at {X % 2**40:#x}')", "printed something else"),
    "picture": (
        "from PIL import Image; show(Image.frombytes('L', (8, 1), X.to_bytes(8, signed=True)))",
        "drew other pictures",
    ),
    "file": ("open('x', 'w').write(str(X)); None", "did not leave 'x'"),
    "file that a tool saw": (
        "import os; open('x', 'w').write(str(X)); look('x'); os.remove('x')",
        "did not leave 'x'",
    ),
    "thread": (
        "import threading; t = threading.Thread(target=print, args=[X]); t.start(); t.join()",
        "printed something else",
    ),
    "shell": ("run_shell(f'echo took in 0.{abs(X)}s')", "had another value"),
    "listing": (
        "run_shell(f'touch ./{X}; ls -l; rm ./{X}', capture=False)",
        "printed something else",
    ),
    "archive": (
        "run_shell(f'echo {X} > x; tar czf x.tgz x; rm x')",
        "did not leave 'x.tgz'",
    ),
    "killed action": ("import os; print(X); os._exit(1)", "printed something else"),
    "killed action's call": ("import os; look(str(X)); os._exit(1)", "called look"),
}


@pytest.mark.parametrize("way", SHOWINGS)
@pytest.mark.usefixtures("without_saves")
def test_a_shown_value_never_becomes_another(office, way):
    source, cause = SHOWINGS[way]
    run = office.resume(office.start(DRAW, source, "ask()"), "X")
    office.assert_loud(run, cause)
    assert (run.steps[-2].results[0].status, office.sent) == ("error", [])


@pytest.mark.parametrize("way", ["value", "file", "shell", "killed action"])
def test_a_saved_value_stays_what_it_was(office, way):
    run = office.resume(office.start(DRAW + "X", SHOWINGS[way][0], "ask()"), "X")
    assert (run.steps[-2].results[0].value, run.warnings) == (run.steps[0].results[0].value, [])


@pytest.mark.usefixtures("without_saves")
def test_nor_in_a_follow_up(office):
    run = office.start("X", after=office.start(DRAW + "X"))
    office.assert_loud(run, "had another value")
    assert run.steps[0].results[0].status == "error"


@pytest.mark.usefixtures("without_saves")
def test_an_order_that_was_shown_counts(office):
    draw = "X = dict.fromkeys(run_shell('seq 40 | shuf')['stdout'].split())\nX"
    office.assert_loud(office.resume(office.start(draw, "ask()")), "had another value")


HARMLESS = {
    "addresses": "print([object() for _ in range(9000)]); object()",
    "a figure": "import matplotlib.pyplot as plt; plt.bar(['a'], [1]); plt.savefig('c.png')",
    "a hint": "{'a': 1}.a",
    "a killed action": "print('started')\nwhile True: pass",
    "a commit": "run_shell('echo a > a; git init -q; git add .; git commit -m one; sleep 1')",
    "a commit by subprocess": (
        "import subprocess; run_shell('git init -q; git add .')\n"
        "subprocess.run(['git', 'commit', '-m', 'one']); run_shell('sleep 1')"
    ),
    "bytecode": "run_shell('echo > m.py; touch -d @$RANDOM m.py; python -m py_compile m.py')",
    "a refusal": "open('.env', 'w')",
    "addresses outside brackets": (
        "import numpy, weakref; print(numpy.random.default_rng(1), weakref.ref(numpy.ndarray))"
    ),
    "an archive": (
        "import os, zipfile; open('a', 'w').close(); os.system('touch -d @9$(shuf -n1 -i 10000000-"
        "99999999) a')\nwith zipfile.ZipFile('a.zip', 'w') as z: z.write('a')"
    ),
    "tar and gzip": (
        "run_shell('mkdir d; echo x > d/a; touch -d @$RANDOM d d/a; tar cf d.tar d')\n"
        "import shutil; [shutil.make_archive('d', kind, 'd') for kind in ('gztar', 'xztar')]\n"
        "run_shell('gzip -k d/a')"
    ),
    "a listing": "run_shell('touch -d @${RANDOM}0000 a .; ls -la')",
    "a printed listing": "run_shell('touch -d @${RANDOM}0000 a .; ls -la', capture=False)",
    "how long tests took": "run_shell('echo 2 passed in 0.${RANDOM}s; time true')",
    "the order of a walk": "run_shell('touch {a..k}; find . -type f | shuf')",
    "threads that print": (
        "import time, concurrent.futures as cf\n"
        "def job(n): time.sleep((5 - n) / 50); look(''); print('done', n)\n"
        "with cf.ThreadPoolExecutor(5) as pool: list(pool.map(job, range(5)))"
    ),
    "times": "import os; os.path.getmtime('first')",
    "tasks that write": (
        "import asyncio\nasync def job(n):\n    open('log', 'a').write(str(n)); await look('')\n"
        "await asyncio.gather(*map(job, range(9)))"
    ),
}


@pytest.mark.parametrize("way", HARMLESS)
@pytest.mark.usefixtures("without_saves")
def test_what_nobody_could_mind_is_no_difference(office, way):
    if way == "a killed action":
        office.options["limits"] = Limits(seconds=1)
    paused = office.start("X = 7; open('first', 'w').close()", HARMLESS[way], "ask(); X")
    before = {path: path.read_bytes() for path in office.folder.rglob("*") if path.is_file()}
    run = office.resume(paused)
    assert (run.warnings, run.steps[2].results[0].value) == ([], 7)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_database_that_replays_otherwise_keeps_its_rows(office, mode):
    paused = office.start(FILL.format(mode=mode, default="randomblob(8)"), f"ask(); {INSERT}")
    run = office.resume(paused)
    office.assert_loud(run, "did not leave 'shop.db")
    assert len(office.rows()) == 2000


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_transaction_goes_on_across_a_resume(office, mode):
    code = f"{INSERT}; ask(); {INSERT}; db.commit(); ask(); {INSERT}; db.commit(); db.close()"
    run = office.resume(office.resume(office.start(FILL.format(mode=mode, default=1), code)))
    assert (run.warnings, len(office.rows()), office.files()) == ([], 2003, ["shop.db"])


def test_a_database_that_the_user_changed_is_not_written_through_an_old_connection(office):
    first = office.start(FILL.format(mode="wal", default=1))
    with contextlib.closing(sqlite3.connect(office.folder / "shop.db")) as db, db:
        db.execute("delete from t where n >= 5")
    run = office.start(f"{INSERT}; db.commit()", after=first)
    office.assert_loud(run, "changed while the code had it open")
    assert len(office.rows()) == 5


@pytest.mark.usefixtures("without_saves")
def test_a_database_that_another_program_has_open_is_not_replaced(office):
    first = office.start(FILL.format(mode="delete", default=1) + "db.close()")
    with contextlib.closing(sqlite3.connect(office.folder / "shop.db")) as db:
        reader = "import sqlite3; c = sqlite3.connect('shop.db'); c.execute('begin immediate')"
        with holding(reader, office.folder):
            code = f"db = sqlite3.connect('shop.db'); {INSERT}; db.commit()"
            office.assert_loud(office.start(code, after=first), "locked by another program")
        assert db.execute("select count(*) from t").fetchone() == (2000,)


@contextlib.contextmanager
def holding(source, folder):
    command = [sys.executable, "-c", f"{source}; print(flush=True); input()"]
    with subprocess.Popen(command, cwd=folder, stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        yield
        process.communicate(b"\n")


def test_a_file_that_replays_otherwise_is_not_sent(office):
    paused = office.start(DRAW + "open('winners', 'w').write(str(X)); send('winners')")
    inspected = (office.folder / "winners").read_bytes()
    office.assert_loud(office.resume(paused), "did not leave 'winners'")
    assert (office.sent, (office.folder / "winners").read_bytes()) == ([], inspected)


@pytest.mark.parametrize("has_approver", [False, True])
def test_an_approval_covers_the_files_contents(office, has_approver):
    def swap(_=None):
        return bool((office.folder / "list").write_text("other"))

    (office.folder / "list").write_text("inspected")
    approver = swap if has_approver else None
    with Session(office.tools, workspace=office.folder, approver=approver) as session:
        result = session.call("send", {"file": "list"})
        if not has_approver:
            swap()
            result = session.resume(approve=result.pending)
    assert (office.sent, "has changed since" in result.error) == ([], True)


COUNT = "import glob, os; n = sum(len(open(f).readlines()) for f in glob.glob('*.csv'))"


@pytest.mark.usefixtures("small_journal")
def test_a_large_input_is_found_where_the_run_moved_it(office):
    (office.folder / "big.csv").write_text("1\n" * 900)
    run = office.resume(office.start(COUNT, "os.renames('big.csv', 'old/big.csv')", "ask(); n"))
    assert run.steps[2].results[0].value == 900
    assert dispatch(["undo", run.id]) == 0
    assert (office.files(), (office.folder / "big.csv").read_text()) == (["big.csv"], "1\n" * 900)


@pytest.mark.usefixtures("small_journal")
@pytest.mark.parametrize(
    "sources", [(COUNT, "os.remove('big.csv')"), (f"{COUNT}; os.remove('big.csv')",)]
)
@pytest.mark.usefixtures("without_saves")
def test_a_large_input_that_is_gone_is_a_difference(office, sources):
    (office.folder / "big.csv").write_text("1\n" * 900)
    office.assert_loud(office.resume(office.start(*sources, "ask(); n")), "read 'big.csv'")


@pytest.mark.usefixtures("small_journal")
def test_a_large_file_that_the_code_never_read_may_change(office):
    (office.folder / "big.log").write_text("1\n" * 900)
    paused = office.start("n = 1", "ask(); len(open('big' + '.' + 'log').read())")
    (office.folder / "big.log").write_text("1\n" * 901)
    assert office.resume(paused).steps[1].results[0].value == 1802


@pytest.mark.usefixtures("small_journal")
def test_undo_keeps_all_that_is_left_of_a_large_file(office):
    (office.folder / "big").write_text("1\n" * 900)
    run = office.start("run_shell('mv big bigger; echo 2 >> bigger')")
    assert (dispatch(["undo", run.id]), office.files()) == (1, ["bigger"])


EDITS = {
    "grows": lambda folder: (folder / "a.csv").write_text("1\n2\n"),
    "is added": lambda folder: (folder / "b.csv").write_text("1\n"),
    "is removed": lambda folder: os.remove(folder / "a.csv"),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.usefixtures("without_saves")
def test_an_input_of_a_read_only_workspace_that_changed_is_a_difference(office, edit):
    office.options["workspace"] = Workspace(office.folder, read_only=True)
    (office.folder / "a.csv").write_text("1\n")
    paused = office.start(COUNT, "ask(); n")
    EDITS[edit](office.folder)
    office.assert_loud(office.resume(paused), "An input of action 1 changed")


def test_other_files_of_a_read_only_workspace_may_change(office):
    office.options["workspace"] = Workspace(office.folder, read_only=True)
    (office.folder / "a.csv").write_text("1\n")
    paused = office.start(COUNT, "ask(); n")
    (office.folder / "notes.txt").write_text("mine")
    assert office.resume(paused).steps[1].results[0].value == 1


@pytest.mark.parametrize("read_only", [False, True])
def test_the_model_hears_of_edits_between_turns_before_it_answers(office, read_only):
    office.options["workspace"] = Workspace(office.folder, read_only=read_only)
    for name in ("n.txt", "old.txt"):
        (office.folder / name).write_text("1")
    first = office.start("n = open('n.txt').read()")
    (office.folder / "n.txt").write_text("22")
    (office.folder / "old.txt").rename(office.folder / "new.txt")
    office.start("1", after=first)
    (news,) = [text for text in office.told if "someone else" in text]
    assert news.startswith("Go.")
    assert "changed 'n.txt'; added 'new.txt'; removed 'old.txt'" in news


def test_a_session_hears_of_them_with_its_next_action(office):
    with Session(workspace=office.folder) as session:
        session.run("open('n.txt', 'w').write('1')")
        (office.folder / "n.txt").write_text("22")
        assert "changed 'n.txt'" in str(session.run("1"))
        assert str(session.run("1")) == "1"


@pytest.mark.parametrize("showing", ["stdout", "stderr"])
def test_what_the_approver_saw_printed_is_compared(office, showing):
    code, cause = SHOWINGS[showing]
    office.assert_loud(office.resume(office.start(f"{DRAW}{code}\nask()")), cause)
    assert office.sent == []


def test_a_hint_about_the_tools_may_differ(office):
    def later() -> None:
        pass

    failing = (
        "kept = (n for n in [1])\nfrom shop import later"  # only a replay rebuilds a generator
    )
    paused = office.start(failing, "ask()\nfinal_answer(next(kept))")
    with Agent(ScriptedModel([]), [*office.tools, later], mode="code", **office.options) as agent:
        run = agent.resume(paused.id, approve=paused.pending)
    assert (run.answer, run.warnings) == (1, [])
