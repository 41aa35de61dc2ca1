"""Guarded names that lead out of the workspace and back in. The model's turns are scripted."""

import pytest

from enactor import Agent, UsageError, tool
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.sandbox._contract import Access
from enactor.sandbox._native.detours import refuse_detours
from tests.support import workspaces
from tests.support.workspaces import BOTH_TIERS, value

server, folder, work = workspaces.server, workspaces.folder, workspaces.work
SECRET = "canary-7c1f"
REFUSAL = "leads to 'Plain' by way of a path outside the folder"


def link_outside(folder, name=".env", target="Plain"):
    (folder / target).write_text(SECRET)
    (hop := folder.parent / "hop").symlink_to(folder / target)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).symlink_to(hop)


def check(folder, **options):
    refuse_detours(Access(folder=str(folder), **options))


@BOTH_TIERS
def test_a_secret_behind_a_link_outside_is_never_open(server, work, folder):
    link_outside(folder)
    if server.find_best_tier() == "landlock":
        assert "PermissionError" in work().run("open('Plain')").error
    else:
        with pytest.raises(UsageError, match=f"'.env' {REFUSAL}"):
            work()
    assert value(work(expose=["Plain"]), "open('Plain').read()") == SECRET


@pytest.mark.parametrize("name", ["a/b/.env", ".ssh/id", ".envrc", ".git/hooks/update"])
def test_any_guarded_name_counts(folder, name):
    link_outside(folder, name)
    with pytest.raises(UsageError, match=REFUSAL):
        check(folder)


def test_another_path_to_the_workspace_counts(folder, tmp_path):
    (tmp_path / "alias").symlink_to(folder)
    (folder / ".env").symlink_to("../alias/Plain")
    with pytest.raises(UsageError, match=REFUSAL):
        check(folder, read_only=True)


@pytest.mark.parametrize("setting", ["[core]\nhooksPath={}/alias/Plain", "[include]\npath={}/more"])
def test_a_path_in_a_git_config_counts(folder, tmp_path, setting):
    (tmp_path / "alias").symlink_to(folder)
    (tmp_path / "more").write_text("[core]\nhooksPath=Plain")
    (folder / ".git").mkdir()
    (folder / ".git/config").write_text(setting.format(tmp_path))
    with pytest.raises(UsageError, match=REFUSAL):
        check(folder)
    check(folder, read_only=True)


def test_links_that_open_nothing_are_accepted(folder, tmp_path):
    (tmp_path / "alias").symlink_to(folder)
    links = {
        ".env": tmp_path / "elsewhere",
        "relative.env": "a",
        "absolute.env": folder / "b",
        "hidden.env": tmp_path / "alias/id_rsa",
        "exposed.env": tmp_path / "alias/c",
        "loop.env": "loop.env",
        ".envrc": tmp_path / "alias/.bashrc",
        "ordinary": tmp_path / "alias/d",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    check(folder, expose=("exposed.env",))


def test_a_resumed_run_gets_no_secret_that_was_linked_during_its_pause(folder):
    @tool(effect="write")
    def send() -> None: ...

    code = "send(); import glob; print('Read:', [open(name).read() for name in glob.glob('*')])"
    model = ScriptedModel([Reply(calls=[ToolCall.of("run_python", code=code)])])
    with Agent(model, [send], workspace=folder, mode="code") as agent:
        run = agent.run("Go.")
    link_outside(folder)
    model = ScriptedModel([Reply("done")])
    with Agent(model, [send], workspace=folder, mode="code") as agent:
        assert agent.resume(run.id, approve=run.pending).status == "done"
    told = repr(model.requests)
    assert "Read: []" in told
    assert SECRET not in told
