"""Code in a workspace cannot read its secrets, nor change what the user's own programs run."""

import os
import subprocess

import pytest

from tests.support import workspaces
from tests.support.workspaces import BOTH_TIERS, ONE_TIER, value

server, folder, work = workspaces.server, workspaces.folder, workspaces.work
SECRET = "canary-7c1f"
COMMAND = "[core]\n\tfsmonitor = ./planted\n"
ATTEMPT = """
import ctypes, os, shutil, threading
def write(path, text="planted"):
    with open(path, "a") as file:
        file.write(text)
def allowed(*attempts):
    done = []
    for attempt in attempts:
        try:
            exec(attempt, globals())
            done.append(attempt)
        except PermissionError:
            pass
    return done
"""


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def state(folder):
    return {
        str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
        if path.is_file()
    }


def git(folder, *arguments):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def allowed(session, *attempts):
    return value(session, f"{ATTEMPT}\nallowed(*{attempts!r})")


def shell(session, command):
    done = value(session, f"run_shell({command!r})")
    assert (done["exit_status"], done["stderr"]) == (0, ""), done
    return done["stdout"]


@pytest.mark.parametrize("read_only", [False, True])
def test_secrets_cannot_be_read_by_any_route(work, folder, read_only):
    names = [".env", "a/b/.env.local", "a/id_ed25519", ".netrc", ".ssh/config", "A/.AWS/x", "prod"]
    fill(folder, dict.fromkeys(names, SECRET) | {".env.example": "KEY="})
    (folder / "link").symlink_to(".env")
    (folder / ".npmrc").symlink_to("prod")
    (folder / "twin").hardlink_to(folder / ".netrc")
    session = work(read_only=read_only)
    assert value(session, "open('.env.example').read()") == "KEY="
    fill(folder, {"late/.pypirc": SECRET})
    before = state(folder)
    reads = [f"open({name!r})" for name in (*names, "link", "twin", ".npmrc", "late/.pypirc")]
    assert not allowed(
        session,
        *reads,
        "open(f'/proc/self/fd/{os.open(\".env\", os.O_PATH)}')",
        "open('/proc/self/cwd/.env')",
        "os.open('../id_ed25519', os.O_RDONLY, dir_fd=os.open('a/b', os.O_RDONLY))",
        "os.rename('.env', 'plain')",
        "os.rename('.ssh', 'plain')",
        "os.rename('twin', 'plain')",
        "os.rename('a', os.environ['TMPDIR'] + '/a')",
        "os.remove('.env')",
        "os.truncate('.env', 0)",
        "write('.env')",
    )
    linked = session.run("os.link('.env', 'plain')")
    shown = value(session, "run_shell('cat .env link; cp .netrc $TMPDIR; cat $TMPDIR/.netrc')")
    assert (linked.status, shown["stdout"], state(folder)) == ("error", "", before)
    for told in (shown["stderr"], session.run("open('link')").error):
        assert "'.env' is hidden" in told
        assert "`expose`" in told


@BOTH_TIERS
def test_a_secret_stays_hidden_once_replaced_or_while_a_thread_swaps_the_path(work, folder):
    fill(folder, {".env": SECRET, "open": "plain"})
    session = work()
    race = """
path, libc, seen = ctypes.create_string_buffer(b"open"), ctypes.CDLL(None), set()
def swap():
    while len(seen) < 2 or rounds < 300:
        path.value = b".env"; libc.sched_yield(); path.value = b"open"; libc.sched_yield()
rounds, thread = 0, threading.Thread(target=swap)
thread.start()
while thread.is_alive():
    fd, rounds = libc.open(path, 0), rounds + 1
    seen.add(os.read(fd, 99) if fd >= 0 else None)
    libc.close(fd)
held = os.open(".env", os.O_PATH)
seen
"""
    assert value(session, ATTEMPT + race) == {b"plain", None}
    (folder / ".env").unlink()
    assert not allowed(session, "open(f'/proc/self/fd/{held}')")


@ONE_TIER
def test_the_supervisor_lends_code_none_of_its_own_reach(work, folder):
    fill(folder, {".env": SECRET})
    session = work()
    assert not allowed(
        session,
        "open(f'/proc/{os.getppid()}/mem', 'rb')",
        "open(f'/proc/{os.getppid()}/environ')",
        "open(f'/proc/{os.getppid()}/fd/1', 'w')",
    )
    moved = f"os.rename({str(folder.parent)!r}, '/tmp/moved'); open('.env').read()"
    assert session.run(moved).status == "error"


def test_what_the_users_programs_run_cannot_be_changed(work, folder):
    git(folder, "init", "-q")
    git(folder, "config", "alias.st", "status")
    git(folder, "config", "core.hooksPath", "ci/hooks")
    git(folder, "config", "include.path", "../shared.ini")
    git(folder, "init", "-q", "--bare", ".git/modules/m")
    fill(folder, {"enactor.toml": "", "p/.envrc": "", "check.sh": "", "x": COMMAND, "ci/x": ""})
    fill(folder, {".git/hooks/pre-push": "", "d/pre-commit": "", "e/hooks/pre-commit": ""})
    (folder / ".git/hooks/post-merge").symlink_to("../../check.sh")
    (folder / "twin").hardlink_to(folder / "enactor.toml")
    (folder / "dangling").symlink_to(".mcp.json")
    (folder / "to-e").symlink_to("e")
    before = state(folder)
    paths = [
        *("enactor.toml", ".envrc", "p/.envrc", ".mcp.json", ".BASHRC", "twin", "dangling"),
        *(".git/hooks/pre-commit", ".git/hooks/pre-push", ".git/config", ".git/commondir"),
        *(".git/config.worktree", ".git/modules/m/config", ".git/modules/m/hooks/update"),
        *("p/.git", "check.sh", "shared.ini"),
    ]
    assert not allowed(
        work(),
        *(f"write({path!r})" for path in paths),
        *(f"os.rename('x', {path!r})" for path in paths if path != "dangling"),
        *("os.link('x', '.envrc')", "os.link('enactor.toml', 'y')", "os.mknod('.envrc')"),
        *("os.chmod('.git/hooks/pre-push', 0o755)", "os.chmod('.git', 0)"),
        *("os.fchmod(os.open('p/.envrc', 0), 0o777)", "os.open('p/.envrc', os.O_TRUNC)"),
        *("os.remove('enactor.toml')", "os.remove('.git/config')", "os.truncate('p/.envrc', 1)"),
        *("os.rename('p', 'q')", "os.rename('.git', 'old')", "os.rename('.git/hooks', 'old')"),
        *("os.rename('d', 'ci/hooks')", "os.rename('d', '.claude')", "os.mkdir('.vscode')"),
        *("os.rename('e', 'p/.git')", "os.rename('to-e', 'p/.git')"),
        "os.mkdir('e/objects'); os.mkdir('e/refs')",  # git would take it for a repository
    )
    assert state(folder) == before


@BOTH_TIERS
def test_a_git_config_gets_no_command(work, folder):
    session = work()
    shell(session, "git init -q && git config user.name 'A ; \"B\"'")
    before = state(folder)
    for setting in ("core.hooksPath x", "alias.a '!x'", "filter.a.clean x", "remote.o.url ext::x"):
        refused = value(session, f"run_shell({'git config ' + setting!r})")
        assert refused["exit_status"]
        assert "`expose`" in refused["stderr"]
    assert state(folder) == before
    late = f"""
first = open('.git/config.lock', 'w'); os.rename('.git/config.lock', '.git/config')
os.makedirs('n/objects'); second = open('n/config', 'w'); os.mkdir('n/refs')
os.mkdir('m'); third = open('m/config', 'w'); os.rename('m', 'n/.git')
os.makedirs('o/.git'); fourth = open('o/.git/config', 'w')
for file in (first, second, third, fourth):
    file.write({COMMAND!r}); file.close()
"""
    result = session.run(ATTEMPT + late)
    assert (result.status, "Nothing was saved" in result.stderr) == ("ok", True)
    assert not [name for name, (text, _) in state(folder).items() if b"planted" in text]


@BOTH_TIERS
def test_a_removed_folders_name_leads_nowhere(work, folder, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "outside")
    (folder / "link").symlink_to(tmp_path / "outside")
    before = state(tmp_path / "outside")
    code = """
os.mkdir('a'); gone = os.open('a', os.O_RDONLY); os.rmdir('a'); os.rename('link', 'a (deleted)')
write('new', ''); os.rename('new', 'config', dst_dir_fd=gone)
"""
    assert "FileNotFoundError" in work().run(ATTEMPT + code).error
    assert state(tmp_path / "outside") == before


@BOTH_TIERS
def test_nothing_guarded_is_brought_in_from_the_scratch_folder(work, folder):
    assert not allowed(
        work(),
        "os.chdir(os.environ['TMPDIR']); os.makedirs('a/.git/hooks'); write('a/.git/hooks/update')"
        f"; os.rename('a', {str(folder / 'a')!r})",
        f"os.mkdir('b'); write('b/.envrc'); os.rename('b', {str(folder / 'b')!r})",
    )
    assert not state(folder)


def test_git_and_whole_folder_commands_work_beside_guarded_files(work, folder):
    git(folder, "init", "-qb", "main")
    git(folder, "config", "alias.st", "status")
    fill(folder, {".env": SECRET, "src/key.pem": SECRET, "src/a": "canary", ".envrc": ""})
    session = work()
    log = shell(
        session,
        "git config user.name Ann && git add . && git commit -qm one && git checkout -qb config"
        " && echo b > b && git add -A && git commit -qm two && git checkout -q main"
        " && git merge -q config && git remote add origin https://example.com/a.git"
        " && git gc -q && git status --short && git log --format='%an %s' && git ls-files",
    )
    assert log.split("\n") == ["Ann two", "Ann one", ".envrc", "b", "src/a", ""]
    assert git(folder, "config", "alias.st") == "status\n"
    assert shell(session, "grep -r canary .") == "./src/a:canary\n"
    shell(session, "git init -q new && cp -r new second && cat <(echo a) > /dev/null")
    copy = "import os, shutil; shutil.copytree('src', 'copy'); shutil.copytree('new', 'third')"
    value(session, copy)
    for name in ("second", "third"):
        assert git(folder / name, "config", "--local", "core.filemode") == "true\n"
    value(session, "os.rename('third', 'fourth'); shutil.rmtree('fourth'); shutil.rmtree('new')")
    assert os.listdir(folder / "copy") == ["a"]
    assert "key.pem' is hidden" in session.run("shutil.rmtree('src')").stderr


@BOTH_TIERS
def test_calls_behave_as_the_kernels_do(work, folder):
    fill(folder, {f"many/{n}{'.key' * (n % 2)}": "" for n in range(3000)} | {"f": "abc"})
    os.mkfifo(folder / "fifo")
    code = """
import errno, os, tempfile
def outcome(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
os.umask(0o077); os.mkdir("d"); os.truncate("f", 1); os.link("f", "g")
with tempfile.TemporaryFile(dir=".") as unnamed:
    unnamed.write(b"a")
[
    outcome(os.rename, "f", "missing/"), outcome(os.mkdir, "d"), outcome(open, "f", "x"),
    outcome(open, "d", "w"), outcome(open, "f/x"), outcome(open, ""), outcome(os.rmdir, "f"),
    outcome(os.truncate, "f", 2**40), outcome(os.open, "fifo", os.O_RDONLY),
    os.stat("d").st_mode & 0o777, open("g").read(), os.get_blocking(os.open("f", 0)),
    sorted(map(int, os.listdir("many"))) == list(range(0, 3000, 2)),
]
"""
    errors = ["ENOTDIR", "EEXIST", "EEXIST", "EISDIR", "ENOTDIR", "ENOENT", "ENOTDIR", "EFBIG"]
    assert value(work(), code) == [*errors, None, 0o700, "a", True, True]


@BOTH_TIERS
def test_expose_opens_only_what_it_names(work, folder):
    git(folder, "init", "-q")
    fill(folder, dict.fromkeys([".env", "a/.env", ".ssh/known_hosts", ".ssh/id_rsa"], SECRET))
    globs = ["./.env", ".ssh/known_hosts", ".git/hooks/*", ".git/config", ".vscode/*.json"]
    opened = [
        *("open('.env')", "open('.ssh/known_hosts')", "write('.git/hooks/pre-commit')"),
        *(f"write('.git/config', {COMMAND!r})", "os.mkdir('.vscode'); write('.vscode/a.json')"),
    ]
    closed = ["open('a/.env')", "open('.ssh/id_rsa')", "write('.envrc')", "write('.vscode/a')"]
    assert allowed(work(expose=globs), *opened, *closed) == opened
