import json

import pytest

from enactor import Agent, Limits, Workspace
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.support import workspaces
from tests.support.command_line import dispatch
from tests.support.workspaces import BOTH_TIERS, value

server, folder, work = workspaces.server, workspaces.folder, workspaces.work


def shell(command):
    return Reply("", [ToolCall("", "run_shell", json.dumps({"command": command}))])


def last_result(model):
    return model.requests[-1].messages[-1].text


@BOTH_TIERS
def test_code_and_shell_share_the_files_and_the_python(work):
    session = work()
    value(session, "import sys; open('a', 'w').write('é')")
    done = value(session, "run_shell('cat a; echo oh >&2; exit 3')")
    assert done == {"exit_status": 3, "stdout": "é", "stderr": "oh\n"}
    version = "run_shell('python -c \"import sys; print(sys.version)\"')['stdout']"
    assert value(session, f"{version}.strip() == sys.version")


@pytest.mark.parametrize("mode", ["code", "hybrid"])
def test_the_typed_tool_keeps_the_command_as_data(folder, mode):
    text = '"""\'); final_answer(1) # \\n é'
    model = ScriptedModel([shell(f"tee out <<'END'\n{text}\nEND\nexit 2"), "done"])
    with Agent(model, mode=mode, workspace=folder) as agent:
        assert agent.run("go").answer == "done"
    assert (folder / "out").read_text() == f"{text}\n"
    assert last_result(model).startswith(f"{text}\n{{'exit_status': 2}}")
    assert [spec.name for spec in model.requests[0].tools] == ["run_python", "run_shell"]


def test_a_command_is_killed_at_the_limit_and_its_output_is_kept(folder):
    model = ScriptedModel([shell("echo begun; sleep 100"), "done"])
    with Agent(model, workspace=folder, limits=Limits(seconds=1)) as agent:
        agent.run("go")
    assert "begun" in last_result(model)
    assert "past its limit" in last_result(model)


def test_wrong_arguments_are_explained(folder):
    model = ScriptedModel([shell(["ls"]), "done"])
    with Agent(model, workspace=folder) as agent:
        agent.run("go")
    assert "run_shell takes one argument" in last_result(model)


def test_the_prompt_says_who_owns_what_and_does_not_depend_on_the_path(folder, tmp_path):
    def offer(**options):
        with Agent(model := ScriptedModel(["done"]), **options) as agent:
            agent.run("go")
        return model.requests[0].instructions, [spec.name for spec in model.requests[0].tools]

    (other := tmp_path / "other").mkdir()
    assert offer(workspace=folder) == offer(workspace=other)
    assert "run on the host" in offer(workspace=folder)[0]
    assert "read-only" in offer(workspace=Workspace(folder, read_only=True))[0]
    assert "run_shell(command)" in offer(workspace=folder, text_actions=True)[0]
    assert "run_shell" not in str([offer(), offer(workspace=folder, mode="direct")])


def test_a_command_is_journalled_and_replays_without_touching_the_folder(folder, capsys):
    with Agent(ScriptedModel([shell("echo a >> log; cat log"), "done"]), workspace=folder) as agent:
        run = agent.run("go")
    assert dispatch(["trace", run.id]) == 0
    assert "echo a >> log" in capsys.readouterr().out
    assert dispatch(["replay", run.id]) == 0
    assert (folder / "log").read_text() == "a\n"
