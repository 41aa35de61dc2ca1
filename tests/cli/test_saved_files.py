"""Python files as editors and shells save them, and where their tools run."""

from pathlib import Path

import pytest

from enactor._user_text import NotText, decode_python
from enactor.evals import open_suite

SOURCE = "def drink():\n    return 'café'\n"
NOTES = """
from pathlib import Path
from enactor import tool

@tool(effect="read")
def exists(name: str) -> bool:
    return Path(name).exists()

@tool(effect="write")
def note(name: str) -> None:
    Path(name).touch()
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_gives_the_same_text(encoding, newline):
    assert decode_python(SOURCE.replace("\n", newline).encode(encoding)) == SOURCE


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SOURCE.encode("cp1252"), "not UTF-8 text at line 2"),
        (SOURCE.encode() + "x = 1".encode("utf-16-le"), "zero bytes at line 3"),
        (b"# coding: klingon", "coding line"),
        (b"# coding: hex", "coding line"),
    ],
)
def test_what_is_not_text_is_explained(data, cause):
    with pytest.raises(NotText, match=cause):
        decode_python(data)


def test_tools_and_skills_from_powershell(execute):
    Path("thé.py").write_text(f"from enactor import tool\n@tool\n{SOURCE}", "utf-16")
    Path("skills").mkdir()
    Path("skills/sip.py").write_text(SOURCE.replace("drink", "sip"), "utf-16")
    Path("skills/gulp.py.txt").write_text(SOURCE)
    done = execute("print(drink(), sip())", "--tools", "thé.py", "--skills", "skills")
    assert done.out == "café café\n"
    assert "gulp.py.txt is left out: its name must end in .py" in done.err


def test_a_python_suite_with_a_capital_extension():
    Path("SUITE.PY").write_text("tasks = [dict(id='a', task='Thé?', expect=1)]", "utf-16")
    assert [task.task for task in open_suite("SUITE.PY").tasks] == ["Thé?"]


def test_an_eval_says_how_it_read_a_windows_table(enactor, serve):
    Path("suite.csv").write_text("id;task;expect\na;Où?;Orléans", "cp1252")
    done = enactor("eval", "suite.csv", "--modes", "direct", "--json", *serve("Orléans").flags)
    assert done.status == 0
    assert "which gives 'Où', 'Orléans'." in done.err


def test_tools_run_in_the_folder_where_the_run_began(enactor, execute, folder, monkeypatch):
    Path("notes.py").write_text(NOTES)
    monkeypatch.setenv("ENACTOR_JOURNAL", str(folder / "runs.db"))
    code = "exists('notes.py')\nnote('one')\nnote('two')"
    run = execute(code, "--tools", "notes.py", "--json").json["id"]
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    monkeypatch.setenv("ENACTOR_JOURNAL", "../runs.db")
    assert "To approve" in enactor("resume", run, "--approve", "all").err
    assert enactor("resume", run, "--approve", "all", "--tools", "../notes.py").status == 0
    assert enactor("replay", run, "--live").status == 0
    assert (folder / "one").exists()
    assert (folder / "two").exists()
    assert not any(Path().iterdir())
