import contextlib
import hashlib
import os
import subprocess
import tempfile
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enactor import Agent, Artifact, Limits, Session, Workspace, tool
from enactor.journal import ActionRecord, _contents, prune, read_contents, reading
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.session import contents_of
from enactor.workspace import FileRefused, Scanner, read_file, write_file


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "work").mkdir()
    (path / "in.csv").write_text("a,b\n1,2\n")
    return path


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def paths(result):
    return [artifact.path for artifact in result.artifacts]


def test_only_what_an_action_wrote_is_listed_and_kept(folder):
    with Session(workspace=folder) as session:
        made = session.run("import os; os.mkdir('out'); open('out/é t.md', 'w').write('# hi')")
        assert made.artifacts == [Artifact("out/é t.md", "text/markdown", 4, sha256(b"# hi"))]
        assert '"out/é t.md" (4 B)' in str(made)
        (folder / "mine.txt").write_text("the user's")
        assert paths(session.run("open('in.csv').read(); os.utime('in.csv')")) == []
        assert paths(session.run("open('in.csv', 'a').write('3'); os.remove('out/é t.md')")) == [
            "in.csv"
        ]
    with reading(None) as journal:
        assert read_contents(journal, made.artifacts[0].sha256) == b"# hi"


@pytest.mark.parametrize(("ending", "status"), [("1 / 0", "error"), ("os._exit(3)", "crashed")])
def test_a_failed_action_has_its_artifacts(folder, ending, status):
    with Session(workspace=folder, limits=Limits(seconds=10)) as session:
        result = session.run(f"import os; open('a.txt', 'w').write('x'); {ending}")
    assert (result.status, paths(result)) == (status, ["a.txt"])


def test_a_rewrite_that_keeps_size_and_time_is_seen(folder):
    code = "open('n', 'w').write('{}'); import os; os.utime('n', ns=(5, 5))"
    with Session(workspace=folder) as session:
        for digit in range(10):
            (artifact,) = session.run(code.format(digit)).artifacts
            assert artifact.sha256 == sha256(str(digit).encode())


def test_a_file_changed_within_this_tick_is_read_again(folder, monkeypatch):
    changed = (folder / "in.csv").stat().st_ctime_ns
    monkeypatch.setattr(time, "time_ns", lambda: changed + 1000)
    (scanner := Scanner(str(folder))).scan()
    assert scanner.stamps == {}
    monkeypatch.setattr(time, "time_ns", lambda: changed + 10**10)
    scanner.scan()
    assert list(scanner.stamps) == ["in.csv"]


def test_a_write_through_a_memory_map_is_seen(folder):
    with Session(workspace=folder) as session:
        session.run("import mmap; f = open('in.csv', 'r+b'); m = mmap.mmap(f.fileno(), 0)")
        assert paths(session.run("m[0:1] = b'z'")) == ["in.csv"]


def test_links_and_fifos_are_never_opened(folder, tmp_path):
    (secret := tmp_path / "secret").write_text("private")
    (folder / "link").symlink_to(secret)
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")

    def plant() -> None:
        (folder / "another").symlink_to(secret)
        os.mkfifo(folder / "another pipe")

    with Session([plant], workspace=folder) as session:
        result = session.run("plant()")
    assert (result.status, result.artifacts) == ("ok", [])
    with reading(None) as journal:
        assert read_contents(journal, sha256(b"private")) is None
    for path in ("link", "up/secret", "pipe", "../secret", str(secret), "absent", "", "a\0"):
        with pytest.raises(FileRefused):
            read_file(str(folder), path, 100)
    with pytest.raises(FileRefused, match="larger than 3 bytes"):
        read_file(str(folder), "in.csv", 3)
    with pytest.raises(FileRefused, match="link"):
        write_file(str(folder), "up/secret", b"x")
    write_file(str(folder), "link", b"x")
    assert secret.read_text() == "private"


def test_a_name_that_is_not_utf8_can_be_shown(folder):
    with Session(workspace=folder) as session:
        result = session.run("open(b'\\xff\\n.txt', 'w').write('x')")
    assert paths(result) == ["\udcff\n.txt"]
    assert b'"\\udcff\\n.txt"' in str(result).encode()


def test_what_is_too_large_to_keep_is_listed_and_warned_of(folder, monkeypatch):
    monkeypatch.setattr(_contents, "MAX_FILE_BYTES", 5)
    with Session(workspace=folder) as session:
        assert "No copy is kept of 'in.csv'" in str(session.run("1"))
        result = session.run("open('big', 'w').write('0123456789')")
    assert result.artifacts[0].sha256 == sha256(b"0123456789")
    assert "No copy is kept of 'big'" in str(result)


def test_a_read_only_folder_is_not_copied(folder):
    with Session(workspace=Workspace(folder, read_only=True)) as session:
        assert str(session.run("len(open('in.csv').read())")) == "8"
    with reading(None) as journal:
        assert read_contents(journal, sha256(b"a,b\n1,2\n")) is None


def test_a_runs_steps_have_the_files_of_code_and_of_tools(folder):
    @tool(effect="read")
    def fetch() -> None:
        (folder / "got.json").write_text("{}")

    code = ToolCall.of("run_python", code="open('r.txt', 'w').write('r')")
    model = ScriptedModel([Reply(calls=[ToolCall.of("fetch")]), Reply(calls=[code]), Reply("ok")])
    with Agent(model, [fetch], workspace=folder, mode="hybrid") as agent:
        run = agent.run("Go.")
    assert [paths(step.results[0]) for step in run.steps[:2]] == [["got.json"], ["r.txt"]]


def test_dropping_a_run_keeps_the_contents_that_another_uses(folder):
    for text in ("first", "second"):
        with Session(workspace=folder) as session:
            session.run(f"import os; open('t', 'w').write({text!r})")
        (folder / "t").unlink()
    with reading(None) as journal:
        first, _ = journal.find(ActionRecord, order=["started"])
        prune(journal, journal.run(first.run).ended, contents_of, dry_run=False)
        kept = [read_contents(journal, sha256(t)) for t in (b"first", b"second", b"a,b\n1,2\n")]
    assert kept == [None, b"second", b"a,b\n1,2\n"]


STEPS = [
    "echo {n} > a",
    "echo {n} >> b",
    "rm -rf a",
    "mv b a",
    "mkdir -p d/e && echo {n} > d/e/f",
    "mv d g",
    "echo {n} > g/e/f",
    "rm -rf g",
    "ln -f a h",
    "ln -sf b a",
    "chmod 600 b",
    "mkdir a",
]


@settings(max_examples=15)
@given(st.lists(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3), min_size=3, max_size=6))
def test_watching_finds_what_walking_does(rounds):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Scanner(folder)) as watching:
        watching.watch()
        watching.scan()
        for n, steps in enumerate(rounds):
            script = ";".join(steps).format(n=n)
            subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True, check=False)
            assert watching.scan() == Scanner(folder).scan()


def test_a_run_has_the_last_version_of_each_file_that_it_left(folder):
    actions = [
        "import os\nfor name in 'kept', 'gone', 'moved', 'folder': open(name, 'w').write('1')",
        "open('kept', 'w').write('22'); os.remove('gone'); os.rename('moved', 'new')",
        "os.remove('folder'); os.mkdir('folder')",
        "os.remove('kept')",
    ]
    *first, later = (Reply(calls=[ToolCall.of("run_python", code=code)]) for code in actions)
    with Agent(ScriptedModel([*first, "Done.", later, "Done."]), workspace=folder) as agent:
        run = agent.run("Write.")
        assert [(each.path, each.size) for each in run.artifacts] == [("kept", 2), ("new", 1)]
        assert agent.run("Tidy up.", after=run).artifacts == []
        assert agent.get(run.id).artifacts == run.artifacts
