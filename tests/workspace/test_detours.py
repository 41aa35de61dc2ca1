"""Guarded names that lead out of the workspace and back in. The model's turns are scripted."""

import pytest

from enactor import Agent, Session, UsageError, tool
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.sandbox._contract import Access
from enactor.sandbox._native.detours import refuse_detours
from tests.support import workspaces
from tests.support.machines import use
from tests.support.workspaces import BOTH_TIERS, value

server, folder, work = workspaces.server, workspaces.folder, workspaces.work
SECRET = "canary-7c1f"
REFUSAL = "leads to 'Plain' by way of a path outside the folder"


@tool(effect="write")
def send() -> None: ...


def assert_refused(attempt):
    """The host refuses what the supervisor of this machine's best tier cannot."""
    try:
        told = attempt().error
    except UsageError as error:
        told = str(error)
    assert REFUSAL in str(told) or "PermissionError" in str(told)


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


@BOTH_TIERS
@pytest.mark.parametrize("name", [".env", ".envrc", "later/on"])
def test_nor_is_one_that_was_linked_between_actions(server, work, folder, name):
    (folder / ".npmrc").symlink_to("later/on")
    (folder / "later").mkdir()
    session = work()
    value(session, "kept = 1")
    link_outside(folder, name)
    if server.find_best_tier() == "landlock":
        assert "PermissionError" in session.run("open('Plain', 'a')").error
    else:
        with pytest.raises(UsageError, match=REFUSAL):
            session.run("open('Plain', 'a')")
    (folder / name).unlink()
    assert value(session, "kept, open('Plain').read()") == (1, SECRET)


@pytest.mark.parametrize("change", ["outside", "config", "folder"])
def test_other_changes_between_actions_count(folder, tmp_path, change):
    (folder / ".git").mkdir()
    (folder / ".git/config").touch()
    (folder / ".env").symlink_to(tmp_path / "hop")
    (folder / ".envrc").symlink_to("later/Plain")
    (tmp_path / "alias").symlink_to(folder)
    with Session(workspace=folder) as session:
        value(session, "1")
        if change == "outside":
            (tmp_path / "hop").symlink_to(folder / "Plain")
        elif change == "config":
            (folder / ".git/config").write_text(f"[core]\nhooksPath={tmp_path}/alias/Plain")
        else:
            (folder / "later").symlink_to(tmp_path / "alias")
        assert_refused(lambda: session.run("open('Plain', 'w')"))


@BOTH_TIERS
def test_a_link_made_while_a_live_action_is_paused_counts(server, folder, monkeypatch):
    use(monkeypatch, server)
    with Session([send], workspace=folder) as session:
        paused = session.run("send(); import glob; [open(name).read() for name in glob.glob('*')]")
        link_outside(folder)
        if server.find_best_tier() == "landlock":
            assert session.resume(approve=paused.pending).value == []
        else:
            with pytest.raises(UsageError, match=REFUSAL):
                session.resume(approve=paused.pending)
            (folder / ".env").unlink()
            assert session.resume().value == [SECRET]


@BOTH_TIERS
def test_a_link_back_from_a_folder_outside_counts(server, work, folder, tmp_path):
    link_outside(folder, "../conf/credentials")
    (folder / ".aws").symlink_to(tmp_path / "conf")
    if server.find_best_tier() == "landlock":
        assert "PermissionError" in work().run("open('Plain')").error
    else:
        with pytest.raises(UsageError, match=f"'.aws' {REFUSAL}"):
            work()


def test_a_link_in_a_linked_folder_counts(folder):
    link_outside(folder, "conf/credentials")
    (folder / ".aws").symlink_to("conf")
    with pytest.raises(UsageError, match=f"'.aws' {REFUSAL}"):
        check(folder)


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
