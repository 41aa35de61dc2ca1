"""`--after`: a follow-up has the settings of the run that it follows, unless a flag says else."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

from enactor import Agent, Policy, tool
from enactor.models import ScriptedModel
from tests.support.providers import Call

WHERE = """
import os
from enactor import tool

@tool
def where() -> str:
    return os.getcwd()
"""


def python(code):
    return Call("run_python", {"code": code})


def result(seen):
    return seen.results[-1]


@pytest.fixture
def run(enactor):
    def run(*arguments):
        done = enactor("run", "Go.", "--json", *arguments)
        assert done.status == 0, done.err
        return done.json

    return run


@pytest.fixture
def spec(journal_path):
    def spec(run):
        with closing(sqlite3.connect(journal_path)) as journal:
            query = journal.execute("SELECT options FROM runs WHERE id = ?", [run["id"]])
            return json.loads(query.fetchone()[0])

    return spec


def test_all_is_inherited_from_any_folder_and_handed_on(run, serve, spec, folder, monkeypatch):
    Path("where.py").write_text(WHERE)
    Path("servers.json").write_text('{"mcpServers": {}}')
    Path("own.toml").write_text('[limits]\nseconds = 7\n[policy]\ndeny = ["send_notice"]')
    for name in ("work", "skills", "elsewhere"):
        Path(name).mkdir()
    fake = serve("One.", "Two.", python("where()"), result)
    first = run(
        *("--tools", "where.py", "--tools", "tools.py", "--config", "own.toml", "--mode", "code"),
        *("--workspace", "work", "--skills", "skills", "--instructions", "Be brief."),
        *("--max-steps", 5, *fake.flags),
    )
    monkeypatch.chdir("elsewhere")
    Path("enactor.toml").write_text('model = "openai:other"\nmode = "direct"')
    second = run("--after", first["id"])
    third = run("--after", second["id"])
    assert spec(first) == spec(second) == spec(third)
    assert str(folder) in third["answer"]
    assert "elsewhere" not in third["answer"]
    assert Path.cwd().name == "elsewhere"


def test_flags_win_and_the_mode_may_change(run, serve, spec):
    fake = serve(*["Done."] * 4)
    last = run("--text-actions", "--instructions", "Be brief.", *fake.flags)
    for flags, style, instructions in [
        ([], "text", "Be brief."),
        (["--mode", "direct", "--instructions", "Be kind."], "direct", "Be kind."),
        (["--text-actions"], "text", "Be kind."),
    ]:
        last = run("--after", last["id"], *flags)
        assert (spec(last)["style"], spec(last)["instructions"]) == (style, instructions)


@pytest.mark.parametrize("is_own", [True, False])
def test_a_workspace_that_comes_later_is_read_only_if_the_file_says_so(
    run, serve, monkeypatch, folder, is_own
):
    for name in ("work", "elsewhere"):
        Path(name).mkdir()
    config = Path("enactor.toml" if is_own else "elsewhere/enactor.toml")
    config.write_text("[workspace]\nread_only = true")
    first = run(*serve("One.", python("open('new.txt', 'w').close()"), "Two.").flags)
    monkeypatch.chdir("elsewhere")
    second = run("--after", first["id"], "--workspace", folder / "work")
    assert second["steps"][0]["results"][0]["status"] == "error"
    assert not (folder / "work/new.txt").exists()


def test_a_path_in_a_flag_is_from_the_working_folder(run, serve, monkeypatch):
    fake = serve("One.", lambda seen: f"{len(seen.images)} {seen.tools}")
    first = run("--mode", "direct", "--journal", "own.db", *fake.flags)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("where.py").write_text(WHERE)
    Image.new("RGB", (8, 8)).save("a.png")
    flags = ("--image", "a.png", "--tools", "where.py", "--journal", "../own.db")
    assert run("--after", first["id"], *flags)["answer"] == "1 ['where']"


def test_a_denial_outlives_its_file_and_a_strangers_file_allows_nothing(
    run, enactor, serve, monkeypatch
):
    Path("enactor.toml").write_text('[policy]\ndeny = ["get_budgets"]')
    fake = serve("One.")
    first = run("--tools", "tools.py", "--mode", "direct", *fake.flags)
    Path("enactor.toml").unlink()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("enactor.toml").write_text('[policy]\nallow = ["*"]')
    fake = serve(python("get_budgets()"), python("send_notice('E1', 'Hi')"))
    done = enactor("run", "Go.", "--after", first["id"], "--mode", "code", "--json", *fake.flags)
    assert (done.status, done.json["pending"][0]["tool"]) == (3, "send_notice")
    assert "denied" in fake.requests[1].conversation.results[-1]


def test_after_an_exec_the_model_is_the_config_files(run, execute, serve):
    fake = serve(python("x + 1"), result)
    Path("enactor.toml").write_text(f'model = "{fake.model}"\nbase_url = "{fake.base_url}"')
    assert run("--after", execute("x = 41", "--json").json["id"])["answer"].endswith("42")


@tool
def own() -> int:
    return 1


@pytest.mark.parametrize(
    ("keywords", "inputs", "status", "said"),
    [
        ({"policy": Policy(rules=[lambda call: None])}, {}, 2, "has policy rules"),
        ({}, {"deps": object()}, 2, "has deps"),
        ({"tools": [own]}, {}, 2, "tools that were not given: own"),
        ({"output_type": int}, {}, 0, "answers in text"),
        ({"router": lambda view: "direct"}, {}, 0, "had its own router"),
    ],
)
def test_what_only_python_has(enactor, serve, keywords, inputs, status, said):
    with Agent(ScriptedModel(["1"]), **keywords) as agent:
        first = agent.run("Count.", **inputs)
    fake = serve("Two.")
    done = enactor("run", "More.", "--after", first.id, *fake.flags)
    assert (done.status, said in done.err, bool(fake.requests)) == (status, True, not status)


def test_a_model_object_needs_a_model_in_its_place(enactor):
    with Agent(ScriptedModel(["1"])) as agent:
        done = enactor("run", "More.", "--after", agent.run("Count.").id)
    assert (done.status, "Pass --model" in done.err) == (2, True)
