"""What a resume or a follow-up keeps of a run's restrictions. The model's turns are scripted."""

import io
import sys
from pathlib import Path

import pytest

from enactor import Budget, Limits, Session
from enactor.cli._flags import Flags
from enactor.cli._recall import recall
from enactor.journal import reading
from enactor.tools import ToolOptions, load_tools
from tests.support.command_line import load_config
from tests.support.providers import Call

TOOLS = """
from enactor import tool

@tool(effect="write")
def note() -> None: ...

@tool(effect="read")
def capped() -> None: ...

@tool(effect="read")
def typed() -> None: ...
"""
PROBE = """
ran = []
for each in (capped, typed):
    try:
        each()
        ran.append(each.__name__)
    except ToolError:
        pass
f"ran {ran}"
"""
STRICT = """
[budget]
tokens = 900000
calls = { capped = 0 }
[limits]
seconds = 20
calls = 50
[tools.typed]
allowed_callers = ["direct"]
"""
UNRELATED = "[budget]\ntokens = 2000000\n[limits]\nmemory_mb = 2048\n[tools.note]\ntimeout = 9\n"
LIFTS = '[budget.calls]\ncapped = 1\n[tools.typed]\nallowed_callers = ["direct", "code"]\n'


def write(name, text):
    Path(name).write_text(text)
    return name


@pytest.fixture
def pause(execute):
    def pause(config=STRICT):
        flags = ("--tools", write("probed.py", TOOLS), "--config", write("own.toml", config))
        return execute(f"note(){PROBE}", *flags, "--json").json["id"]

    return pause


@pytest.fixture
def recalled():
    def recalled(run_id, config=None):
        with reading(None) as journal:
            run = journal.run(run_id)
        return recall(None, run, Flags(config=config and Path(config)))[1]

    return recalled


def test_the_budget_table():
    Path("enactor.toml").write_text('[budget]\ntokens = 9\ncost = 0.5\ncalls = { "get_*" = 2 }')
    assert load_config(None).budget == Budget(tokens=9, cost=0.5, calls={"get_*": 2})


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("calls = 3", "a table of whole numbers"),
        ("tokens = 0", "positive number"),
        ("cals = {}", "Did you mean `calls` in [budget]?"),
    ],
)
def test_a_wrong_budget_is_explained(execute, line, complaint):
    Path("enactor.toml").write_text(f"[budget]\n{line}")
    done = execute("1")
    assert (done.status, complaint in done.err) == (2, True)


@pytest.mark.parametrize(("config", "ran"), [(UNRELATED, []), (LIFTS, ["capped", "typed"])])
def test_a_config_lifts_only_what_it_names_from_a_python_run(enactor, config, ran):
    tools = load_tools(Path(write("probed.py", TOOLS)).absolute())
    options = ToolOptions({"typed": {"allowed_callers": ["direct"]}})
    with Session([*tools, options], budget=Budget(calls={"capped": 0})) as session:
        assert session.run(f"note(){PROBE}").status == "paused"
    flags = ("--tools", "probed.py", "--config", write("other.toml", config), "--json")
    assert enactor("resume", session.id, "--approve", "all", *flags).json["value"] == f"ran {ran}"


@pytest.mark.parametrize("command", [("run", "More."), ("chat",)], ids=["run", "chat"])
def test_follow_ups_keep_what_another_config_never_had(enactor, serve, monkeypatch, command):
    def answer(*arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"More.\n")))
        done = enactor(*arguments, "--json").json
        return done["id"], done["answer"]

    fake = serve("One.", *[Call("run_python", {"code": PROBE}), lambda seen: seen.results[-1]] * 2)
    flags = ("--tools", write("probed.py", TOOLS), "--config", write("own.toml", STRICT))
    last, _ = answer("run", "Go.", "--mode", "code", *flags, *fake.flags)
    for flags in (("--config", write("other.toml", UNRELATED)), ()):  # by then, the run's own
        last, said = answer(*command, "--after", last, *flags)
        assert "ran []" in said


def test_another_config_changes_the_keys_that_it_states_even_to_a_default(pause, recalled):
    other = "[limits]\nseconds = 30\ncpus = 2\n[budget]\ncost = 2\ncalls = { note = 3 }"
    config = recalled(pause(), write("other.toml", other))
    assert config.limits == Limits(seconds=30, cpus=2, calls=50)
    assert config.budget == Budget(tokens=900_000, cost=2, calls={"capped": 0, "note": 3})


def test_a_file_added_to_the_runs_folder_has_removed_nothing(enactor, serve, recalled):
    with Session(budget=Budget(tokens=900_000), limits=Limits(calls=50)) as session:
        session.run("1")
    second = enactor("run", "Go.", "--after", session.id, "--json", *serve("Two.").flags).json
    write("enactor.toml", "[budget]\ncost = 2\n[limits]\ncpus = 2")
    config = recalled(second["id"])
    assert (config.budget, config.limits) == (
        Budget(tokens=900_000, cost=2),
        Limits(calls=50, cpus=2),
    )


@pytest.mark.parametrize(("edited", "ran"), [(UNRELATED, ["capped"]), ("", [])])
def test_only_a_table_of_the_runs_own_file_replaces_the_runs(enactor, pause, edited, ran):
    run_id = pause()
    write("own.toml", edited)
    assert enactor("resume", run_id, "--approve", "all", "--json").json["value"] == f"ran {ran}"


def test_the_options_that_hold_a_tool_back_outlast_their_file(pause, recalled):
    holds = 'allowed_callers = ["code"]\ntimeout = 5\nconcurrency = 1\nreveals = []'
    frees = 'allowed_callers = ["direct", "code"]\neffect = "read"'
    run_id = pause(f"[tools.capped]\n{holds}\n[tools.typed]\n{frees}")
    kept = {"allowed_callers": ["code"], "timeout": 5, "concurrency": 1, "reveals": []}
    assert recalled(run_id, write("other.toml", "")).recalled == [{"capped": kept, "typed": {}}]


@pytest.mark.parametrize("today", ["own.toml", "other.toml", None])
def test_no_file_changes_the_workspace_or_backend_or_drops_a_rule(pause, recalled, today):
    Path("work").mkdir()
    run_id = pause(
        '[policy]\nask = ["capped"]\ndeny = ["typed"]\n'
        '[workspace]\npath = "work"\nread_only = true\nexpose = ["a.pem"]'
    )
    before = recalled(run_id)
    loose = 'backend = "monty"\n[workspace]\npath = "."\nexpose = ["*"]\negress = ["example.com"]'
    write(today or "own.toml", loose if today else "")
    after = recalled(run_id, today)
    assert after.workspace.read_only
    for name in ("workspace", "backend", "policy"):
        assert getattr(after, name) == getattr(before, name)
