import json
import subprocess
import sys
from pathlib import Path

import pytest

from enactor import Session, mcp_tools
from enactor.agent import toolbox_of
from enactor.cli._commands.eval.plan import EvalFlags, plan_eval
from enactor.evals import Slot
from tests.support.mcp_servers import unruly
from tests.support.providers import Call

TOOLS = """
from enactor import tool

@tool(effect="read", sensitive=["phone"])
def person() -> dict:
    return {"email": "ann@x.org", "phone": "555-0100", "name": "Ann"}
"""
FILES = ("--tools", "people.py", "--mcp", "servers.json", "--json")
LABELS = '[tools."*"]\nsensitive = ["email", "pid"]\n'
PAUSES = "note()\nabout()['pid']"


@pytest.fixture(autouse=True)
def project(folder):
    Path("people.py").write_text(TOOLS)
    Path("servers.json").write_text(json.dumps({"mcpServers": {"one": unruly()}}))


def configure(text):
    Path("enactor.toml").write_text(text)


def is_token(value):
    return str(value).startswith("<private:")


def test_the_tables_apply_to_files_and_servers(execute):
    configure(f'{LABELS}[tools.note]\neffect = "read"')
    done = execute("[*person().values(), about()['pid'], note()]", *FILES)
    assert [is_token(each) for each in done.json["value"]] == [True, True, False, True, False]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ('tools = ["people.py"]', "a tools file goes in --tools"),
        ("[tools]\nuntrusted = true", "must be a table for each tool or glob"),
        ("[tools.get_*]", "Put a glob in quotes"),
        ("[tool.person]", "Did you mean `tools`?"),
        ("recalled = []", "There is no setting `recalled`"),
        ("[tools.person]\nsensitiv = []", "enactor.toml: The options for 'person': there is no"),
        ("[tools.persons]\nuntrusted = true", "match no tool. Did you mean 'person'?"),
        ("[tools.person]\nreveals = ['to']", "reveals names 'to'"),
    ],
)
def test_a_slip_is_bad_usage(execute, config, said):
    configure(config)
    done = execute("1", "--tools", "people.py", "--json")
    assert done.status == 2
    assert said in done.json["error"]


def test_a_command_without_tools_has_none_to_label(execute):
    configure("[tools.person]\nuntrusted = true")
    assert execute("1").status == 0


@pytest.mark.parametrize("later", [LABELS, "", None], ids=["same", "emptied", "gone"])
def test_a_resume_in_a_new_process_keeps_the_labels(execute, later):
    configure(LABELS)
    paused = execute(PAUSES, *FILES).json
    Path("enactor.toml").unlink() if later is None else configure(later)
    command = [sys.executable, "-m", "enactor", "resume", paused["id"], "--approve", "all"]
    done = subprocess.run([*command, "--json"], capture_output=True, check=True)
    assert is_token(json.loads(done.stdout)["value"])


def test_a_resume_has_the_files_new_labels_and_not_its_old_leave(enactor, execute):
    configure('[tools.swap]\neffect = "read"')
    paused = execute(PAUSES, *FILES).json
    configure(LABELS)
    assert is_token(enactor("resume", paused["id"], "--approve", "all", "--json").json["value"])
    configure('[tools.swap]\neffect = "read"')
    paused = execute("note()\nswap()", *FILES).json
    configure("")
    assert enactor("resume", paused["id"], "--approve", "all").status == 3


@pytest.mark.parametrize("in_python", [True, False])
def test_a_run_from_python_is_labelled_on_the_command_line(enactor, in_python):
    options = {"a*": {"sensitive": ["pid"]}} if in_python else None
    with Session(mcp_tools("servers.json", options=options)) as session:
        assert session.run(PAUSES).status == "paused"
    configure("" if in_python else LABELS)
    done = enactor("resume", session.id, "--approve", "all", "--mcp", "servers.json", "--json")
    assert is_token(done.json["value"])


def test_the_trials_of_an_eval_share_a_tables_concurrency():
    configure("[tools.person]\nconcurrency = 1")
    Path("suite.jsonl").write_text('{"id": "a", "task": "Who?", "expect": "Ann"}')
    flags = EvalFlags(suite="suite.jsonl", tools=[Path("people.py")], model="ollama:x")
    subjects = plan_eval(flags).trial_runner._subjects
    with subjects(Slot("a", "direct", 1)) as one, subjects(Slot("a", "direct", 2)) as two:
        first, second = (toolbox_of(each.agent).tools.find("person").slots for each in (one, two))
    assert first.count == 1
    assert first is second


def test_eval_labels_the_suites_tools(enactor, serve):
    configure(f"{LABELS}[tools.of_another_suite]\nuntrusted = true")
    Path("suite.jsonl").write_text('{"id": "a", "task": "Who?", "expect": "Ann"}')
    fake = serve(Call("person", {}), "Answer: Ann")
    done = enactor("eval", "suite.jsonl", "--tools", "people.py", "--modes", "direct", *fake.flags)
    assert done.status == 0
    assert "'of_another_suite' match no tool" in done.err
    sent = json.dumps(fake.requests[-1].body)
    assert "Ann" in sent
    assert "ann@x.org" not in sent
