"""Each new `Agent` here has only the journal, as another process would. Turns are scripted."""

import json
import os
import signal
import subprocess
import sys

import pytest

from enactor import Agent, Session, tool
from enactor.journal import reading
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.support.command_line import dispatch
from tests.support.processes import eventually

LOG = "def log(text):\n    with open('log.txt', 'a') as file: file.write(text)\n"


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "work").mkdir()
    (path / "log.txt").write_text("0")
    (path / "rates.csv").write_text("7")
    return path


@pytest.fixture
def sent():
    return []


@pytest.fixture
def tools(folder, sent):
    @tool(effect="write")
    def send() -> None:
        sent.append((folder / "log.txt").read_text())

    @tool
    def download() -> None:
        with open(folder / "log.txt", "a") as file:
            file.write("T")

    return [send, download]


@pytest.fixture
def agent(folder, tools):
    def drive(work, *sources, backend="native"):
        turns = [Reply(calls=[ToolCall.of("run_python", code=source)]) for source in sources]
        model = ScriptedModel([*turns, Reply("done")])
        with Agent(model, tools, workspace=folder, mode="code", backend=backend) as agent:
            return work(agent)

    return drive


def start(agent):
    return agent.run("Go.")


def resuming(run):
    return lambda agent: agent.resume(run.id, approve=run.pending)


@pytest.mark.parametrize("backend", ["native", "native:landlock"])
def test_no_append_is_done_twice(agent, folder, sent, backend, capsys):
    first = f"{LOG}log('a'); download(); seen = open('log.txt').read(); log('b')"
    killed = "log('k'); import os; os._exit(1)"
    last = "log('c'); send(); log('d'); send(); log('e'); download(); log('f')"
    run = agent(start, first, killed, last, backend=backend)
    run = agent(resuming(run), backend=backend)
    assert (folder / "log.txt").read_text() == "0aTbkcd"
    run = agent(resuming(run), "log('g'); seen", backend=backend)
    assert run.status == "done", run.error
    assert sent == ["0aTbkc", "0aTbkcd"]
    assert run.steps[3].results[0].value == "0aT"
    assert [a.path for a in run.steps[3].results[0].artifacts] == ["log.txt"]
    assert dispatch(["replay", run.id]) == 0, capsys.readouterr()
    assert (folder / "log.txt").read_text() == "0aTbkcdeTfg"
    assert dispatch(["undo", run.id]) == 0
    assert (folder / "log.txt").read_text() == "0"


def test_a_later_turn_sees_the_users_edits_and_open_files_still_work(agent, folder):
    code = (
        "out = open('log.txt', 'a', buffering=1); out.write('a\\n'); r = open('rates.csv').read()"
    )
    run = agent(start, code)
    (folder / "rates.csv").write_text("8")
    more = "out.write('b\\n'); r + open('rates.csv').read()"
    run = agent(lambda agent: agent.run("More.", after=run), more)
    assert run.steps[0].results[0].value == "78"
    assert (folder / "log.txt").read_text() == "0a\nb\n"


@pytest.mark.parametrize("name", ["log.txt", "rates.csv"])
@pytest.mark.usefixtures("without_saves")
def test_an_edit_to_a_file_that_the_run_uses_stops_it(agent, folder, sent, name):
    reads = "import glob; [open(name).read() for name in glob.glob('*.csv')]"
    paused = agent(start, reads, f"{LOG}log('a'); send(); log('b')")
    was = (folder / name).read_text()
    (folder / name).write_text("mine")
    for _ in range(2):
        stopped = agent(resuming(paused))
        assert (stopped.status, sent) == ("failed", [])
        assert f"changed while the run was paused: {name!r}" in stopped.error
    assert (folder / name).read_text() == "mine"
    (folder / name).write_text(was)
    assert agent(resuming(paused)).status == "done"
    assert (folder / "log.txt").read_text() == "0ab"


def test_other_edits_stay_and_one_that_the_run_replaces_is_set_aside(agent, folder):
    paused = agent(start, "send(); open('re' + 'port.md', 'w').write(open('no' + 'te').read())")
    (folder / "note").write_text("a note")
    (folder / "report.md").write_text("mine")
    (folder / "rates.csv").unlink()
    run = agent(resuming(paused))
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "log.txt": "0",
        "note": "a note",
        "report.md": "a note",
        "report.yours.md": "mine",
    }
    assert "Your version is now 'report.yours.md'" in run.warnings[-1]


def test_a_live_session_stops_too(folder, tools, sent):
    with Session(tools, workspace=folder) as session:
        paused = session.run("t = open('log.txt').read(); send(); open('log.txt', 'w').write(t)")
        (folder / "log.txt").write_text("mine")
        stopped = session.resume(approve=paused.pending)
        assert (stopped.status, stopped.artifacts, sent) == ("error", [], [])
        assert "'log.txt', which the run also uses" in stopped.error
        assert session.run("open('log.txt').read()").value == "mine"


TOOLS = """
import os, threading
from enactor import tool

@tool(effect="read")
def step(number: int) -> None:
    if os.environ.get("HOLD") == str(number):
        threading.Event().wait()
"""


@pytest.mark.parametrize(
    "hold", [pytest.param("step(6)", marks=pytest.mark.slow), "if seconds: time.sleep(seconds)"]
)
def test_an_action_whose_process_was_killed_is_finished_once(folder, tmp_path, capsys, hold):
    # The private copy has another inode, which is how the second attempt knows not to wait.
    (tmp_path / "action.py").write_text(f"""{LOG}import os, time
seconds = 20 * (os.stat('rates.csv').st_ino == {(folder / "rates.csv").stat().st_ino})
for n in range(1, 6):
    step(n); log(str(n))
{hold}
log('!')""")
    (tmp_path / "tools.py").write_text(TOOLS)
    command = [sys.executable, "-m", "enactor", "exec", "action.py", "--tools", "tools.py"]
    environment = os.environ | {"HOLD": "6"}
    with subprocess.Popen([*command, "--workspace", folder], cwd=tmp_path, env=environment) as host:
        try:
            eventually(lambda: (folder / "log.txt").read_text() == "012345")
        finally:
            host.send_signal(signal.SIGKILL)
    with reading(None) as journal:
        ((run_id,),) = journal.query("SELECT id FROM runs")
    assert dispatch(["changes", run_id, "--json"]) == 0
    assert [row["path"] for row in json.loads(capsys.readouterr().out)["changes"]] == ["log.txt"]
    (folder / "mine").write_text("mine")
    assert dispatch(["resume", run_id]) == 0, capsys.readouterr()
    files = {path.name: path.read_text() for path in folder.iterdir()}
    assert files == {"log.txt": "012345!", "rates.csv": "7", "mine": "mine"}
    dispatch(["undo", run_id])
    assert [(folder / name).read_text() for name in ("log.txt", "mine")] == ["0", "mine"]


def test_looking_at_a_repository_during_a_pause_stops_nothing(agent, folder):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=folder, text=True)

    commit = "run_shell('echo more >> log.txt; git init -q; git add .; git commit -qm {}')"
    paused = agent(start, commit.format("one"), f"send(); {commit.format('two')}")
    index = (folder / ".git/index").read_bytes()
    os.utime(folder / "rates.csv", (1, 1))
    git("status")
    assert (folder / ".git/index").read_bytes() != index
    run = agent(resuming(paused))
    assert (run.status, list(run.warnings)) == ("done", []), run.error
    assert (git("log", "--format=%s"), git("status", "--short")) == ("two\none\n", "")
