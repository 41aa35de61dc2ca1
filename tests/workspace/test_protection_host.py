"""What the host does about hidden and protected files. The model's turns are scripted."""

import hashlib
import json
import re
from pathlib import Path

import pytest

from enactor import Agent, File, SandboxError, Session, UsageError, Workspace, tool
from enactor.guest.wire import protection
from enactor.journal import read_contents, reading
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.support import workspaces
from tests.support.command_line import dispatch
from tests.support.machines import fork_server, use

folder = workspaces.folder
SECRET = "canary-7c1f"


def test_the_docs_list_the_same_names():
    page = (Path(__file__).parents[2] / "docs/reference/workspaces.md").read_text()
    rows = re.findall(r"^\| (?:Hidden|Not hidden|Protected) \|(.*)", page, re.MULTILINE)
    listed = [tuple(re.findall("`(.*?)`", row)) for row in rows]
    assert listed == [protection.HIDDEN, protection.NOT_SECRET, protection.PROTECTED]


@pytest.mark.parametrize("expose", [".env", None, [3], [""], ["/etc/x"], ["../.env"], ["!.env"]])
def test_a_bad_expose_is_refused(folder, expose):
    with pytest.raises(UsageError, match="workspace's expose"):
        Workspace(folder, expose=expose)


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ('[user]\n\tname = "a ; b" # c\n[branch "x.y"]\nremote=origin\n[core]\nbare\n', []),
        ("[Core] Pager = x", ["core.pager"]),
        ("[user]\nname = a # \\\n[core]\npager = x", ["core.pager"]),
        ("[core]\neol = a\\\n[user]\npager = x", ["core.pager"]),
        ("[core]\r\neol = a\\\r\n[user]\r\npager = x", ["core.pager"]),
        (
            '[remote "o"]\nurl = ext:"":x\n[includeIf "a"]\npath=b',
            ["remote.o.url", "includeif.a.path"],
        ),
    ],
)
def test_a_config_is_read_as_git_reads_it(text, commands):
    assert [name for name, _ in protection.git_commands(text.encode())] == commands


@pytest.mark.parametrize("expose", [[], [".env"]])
def test_the_journal_copies_a_secret_only_if_it_is_exposed(folder, tmp_path, expose):
    (folder / ".env").write_text(SECRET)
    if not expose:
        (folder / "twin").hardlink_to(folder / ".env")
    journal = tmp_path / "journal" / "j.db"
    with Session(workspace=Workspace(folder, expose=expose), journal=journal) as session:
        session.run("open('a', 'w').close()")
        (folder / "id_rsa").write_text(SECRET)
        session.run("1")
    with reading(journal) as stored:
        digest = hashlib.sha256(SECRET.encode()).hexdigest()
        assert (read_contents(stored, digest) is not None) == bool(expose)


def test_a_tool_is_neither_handed_a_secret_nor_saves_a_hook(folder):
    @tool(effect="read")
    def peek(file: File) -> str:
        return file.data.decode()

    @tool(effect="read")
    def fetch(name: str) -> File:
        return File(name, b"planted")

    for name in (".git/hooks", "bare/objects"):
        (folder / name).mkdir(parents=True)
    (folder / ".env").write_text(SECRET)
    (folder / "twin").hardlink_to(folder / ".env")
    before = sorted(folder.rglob("*"))
    names = (".git/hooks/update", ".git/config", "a/.envrc", "a/.git", "bare/refs/x", ".env")
    with Session([peek, fetch], workspace=folder) as session:
        for call in ("peek('.env')", "peek('twin')", *(f"fetch({name!r})" for name in names)):
            assert "`expose`" in session.run(call).error
    assert sorted(folder.rglob("*")) == before


@tool(effect="write")
def send() -> None: ...


def paused_and_resumed(workspace, backend, *sources):
    turns = [Reply(calls=[ToolCall.of("run_python", code=source)]) for source in sources]
    options = {"workspace": workspace, "mode": "code", "backend": backend}
    with Agent(ScriptedModel([*turns, Reply("done")]), [send], **options) as agent:
        run = agent.run("Go.")
    with Agent(ScriptedModel([Reply("done")]), [send], **options) as agent:
        return agent.resume(run.id, approve=run.pending)


@pytest.mark.parametrize("backend", ["native", "native:landlock"])
def test_a_resumed_run_is_held_to_the_same_rules(folder, backend):
    (folder / "app").mkdir()
    for name in ("app/.env", "prod", ".npmrc"):
        (folder / name).write_text(SECRET)
    (folder / ".netrc").symlink_to("prod")
    first = "import os; print(os.path.exists('app/.env'), run_shell('cat app/.env; ls -A app'))"
    last = (
        "send(); run_shell('git init -q; git config user.name A; echo >> .npmrc; echo x > .envrc;"
        " echo x > .git/hooks/update; echo x > prod; mv app moved')"
    )
    run = paused_and_resumed(Workspace(folder, expose=[".npmrc"]), backend, first, last)
    assert run.status == "done"
    assert "name = A" in (folder / ".git/config").read_text()
    assert not any((folder / name).exists() for name in (".envrc", ".git/hooks/update", "moved"))
    texts = [(folder / name).read_text() for name in ("app/.env", "prod", ".npmrc")]
    assert texts == [SECRET, SECRET, SECRET + "\n"]


@pytest.mark.parametrize("path", ["check.sh", "twin"])
def test_a_resumed_run_cannot_use_a_link_that_its_copy_lacks(folder, path):
    for name in ("check.sh", ".env"):
        (folder / name).write_text("old")
    (folder / ".envrc").symlink_to(folder / "check.sh")
    (folder / "twin").hardlink_to(folder / ".env")
    paused_and_resumed(folder, "native:landlock", f"send(); open({path!r}, 'w').write('new')")
    assert (folder / path).read_text() == "old"


def test_the_config_gives_expose_and_a_resume_remembers_it(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (folder / ".env").write_text(SECRET)
    config = tmp_path / "enactor.toml"
    config.write_text(f'[workspace]\npath = "{folder.name}"\nexpose = [".env"]\n')
    Path("tools.py").write_text(
        "from enactor import tool\n@tool(effect='write')\ndef send(): ...\n"
    )
    Path("a.py").write_text("send(); print(open('.env').read())")
    dispatch(["exec", "--json", "--tools", "tools.py", "a.py"])
    run = json.loads(capsys.readouterr().out)
    config.unlink()
    dispatch(["resume", run["id"], "--approve", "all"])
    assert SECRET in capsys.readouterr().out


def test_a_machine_that_cannot_guard_a_workspace_refuses_it(folder, tmp_path, monkeypatch):
    closed = """
        from _enactor_guest import caller
        def read(*_): raise caller.failure(errno.EACCES)
        caller.Caller.read = read
    """
    with fork_server(tmp_path, closed) as server:
        use(monkeypatch, server)
        with (
            pytest.raises(SandboxError, match="ptrace_scope"),
            Session(workspace=folder) as session,
        ):
            session.run("1")
        with Session() as session:
            assert session.run("1").value == 1
