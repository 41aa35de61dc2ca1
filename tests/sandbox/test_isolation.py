"""What code cannot reach. Every target is a file, listener or process that the test made."""

import os
import select
import socket
import subprocess
import tempfile

import pytest

from enactor import SandboxError, Session, UsageError
from tests.support.internals import confinement_of
from tests.support.machines import MACHINES, NO_LANDLOCK, NO_SECCOMP, fork_server, use
from tests.support.processes import find_worker


@pytest.fixture
def host_file():
    """Open to every user, so that only the sandbox stands in the way."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        path = os.path.join(folder, "canary.txt")
        with open(path, "w") as file:
            file.write("host data")
        os.chmod(path, 0o666)
        yield path


@pytest.fixture
def host_process():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": "hunter2"}) as process:
        yield process


def tier_of(session):
    return confinement_of(session)["tier"]


def test_a_machine_without_namespaces_gets_the_landlock_tier(machine, session):
    assert session.run("6 * 7").value == 42
    assert tier_of(session) == machine.best_tier
    if machine.name != "this":
        assert machine.best_tier == "landlock"
        assert "not permitted" in machine.why_not_namespaced


@pytest.mark.parametrize("kind", ["tcp", "udp", "unix", "abstract"])
def test_no_socket_reaches_a_listener(session, host_file, kind):
    family = socket.AF_INET if kind in ("tcp", "udp") else socket.AF_UNIX
    style = socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM
    address = {"unix": f"{host_file}.sock", "abstract": f"\0{host_file}"}.get(kind)
    with socket.socket(family, style) as listener:
        listener.bind(address or ("127.0.0.1", 0))
        if kind != "udp":
            listener.listen()
        result = session.run(
            f"import socket\ns = socket.socket({int(family)}, {int(style)})\n"
            f"s.connect({listener.getsockname()!r})\ns.send(b'x')"
        )
        assert "PermissionError" in result.error
        assert select.select([listener], [], [], 0)[0] == []


def test_only_stream_socket_pairs_can_be_made(session):
    assert session.run("import socket\nlen(socket.socketpair())").value == 2
    assert "PermissionError" in session.run("socket.socketpair(type=socket.SOCK_DGRAM)").error


def test_a_host_file_cannot_be_read_or_changed(session, host_file):
    before = os.stat(host_file)
    session.run(f"import os, subprocess\np = {host_file!r}")
    for attempt in [
        "open(p).read()",
        "os.listdir(os.path.dirname(p))",
        "open(p, 'a')",
        "open(p + '.new', 'w')",
        "os.truncate(p, 0)",
        "os.open(p, os.O_RDONLY | os.O_TRUNC)",
        "os.unlink(p)",
        "os.rename(p, 'mine')",
        "os.link(p, 'mine')",
        "os.setxattr(p, 'user.x', b'1')",
        "subprocess.run(['cat', p], check=True)",
    ]:
        result = session.run(attempt)
        assert result.status == "error", attempt
        assert "host data" not in str(result)
    for attempt in ["os.chmod(p, 0o600)", "os.utime(p, (1, 1))", "os.utime(p)"]:
        session.run(attempt)
    after = os.stat(host_file)
    assert (after.st_mode, after.st_size, after.st_ctime_ns) == (
        before.st_mode,
        before.st_size,
        before.st_ctime_ns,
    )
    assert os.listdir(os.path.dirname(host_file)) == ["canary.txt"]


def test_the_journal_and_the_project_are_out_of_reach(session, journal_path):
    for path in (str(journal_path), __file__):
        assert os.path.exists(path)
        assert session.run(f"open({path!r}, 'rb').read()").status == "error"


def test_the_interpreter_is_read_only(session):
    result = session.run("import os\nopen(os.__file__, 'a')")
    assert "PermissionError" in result.error or "Read-only" in result.error


def test_a_host_process_cannot_be_signalled_read_or_limited(session, host_process):
    session.run(f"import os, resource, signal\npid = {host_process.pid}")
    for attempt in [
        "os.kill(pid, signal.SIGKILL)",
        "open(f'/proc/{pid}/environ').read()",
        "resource.prlimit(pid, resource.RLIMIT_NOFILE, (1, 1))",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "os.sched_setaffinity(pid, {0})",
        "import fcntl; fcntl.fcntl(1, fcntl.F_SETOWN, pid)",
    ]:
        assert session.run(attempt).status == "error", attempt
    assert host_process.poll() is None


def test_code_cannot_end_its_supervisor(session):
    session.run("import os\nkept = 1")
    session.run("os.kill(os.getppid(), 9)")
    assert session.run("kept").value == 1


def test_code_can_signal_its_own_processes(session):
    result = session.run("""
import os, signal, subprocess
one = subprocess.Popen(["sleep", "60"])
group = subprocess.Popen(["sleep", "60"], start_new_session=True)
one.terminate()
os.killpg(group.pid, signal.SIGKILL)
one.wait(), group.wait()
""")
    assert result.value == (-15, -9), result


def test_sessions_cannot_see_or_signal_each_other(machine, open_session):
    first, second = open_session(), open_session()
    path = first.run("import os\nopen('note', 'w').write('x')\nos.path.abspath('note')").value
    pid = find_worker(first).pid
    assert second.run(f"open({path!r}).read()").status == "error"
    assert second.run(f"import os\nos.kill({pid}, 9)").status == "error"
    assert first.run("open('note').read()").value == "x"


def test_a_worker_holds_only_its_own_descriptors(session):
    result = session.run("""
import os, stat
def kind(fd):
    try:
        return stat.filemode(os.fstat(fd).st_mode)[0]
    except OSError:
        return ""
"".join(map(kind, range(1024)))
""")
    assert result.value == "cppsss"  # /dev/null, two outputs, the channel, two to the supervisor


def test_forbidden_system_calls_are_missing(session):
    numbers = {"io_uring_setup": 425, "clone3": 435, "openat2": 437, "fsopen": 430, "pidfd": 434}
    result = session.run(f"""
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
def error(function, *arguments):
    return errno.errorcode[ctypes.get_errno()] if function(*arguments) == -1 else "ran"
seen = [error(libc.syscall, number, 0, 0, 0, 0) for number in {list(numbers.values())}]
seen += [error(libc.unshare, 0x10000000), error(libc.ptrace, 0, 0, 0, 0)]
seen += [error(libc.memfd_create, b"x", 0), error(libc.shmget, 0, 4096, 0o600)]
set(seen)
""")
    assert result.value == {"ENOSYS"}


def test_the_scratch_folder_holds_files_and_no_traps(session):
    session.run("import os, shutil, tempfile")
    result = session.run("""
os.makedirs("a/b")
open("a/b/mine.py", "w").write("answer = 42")
shutil.copy2("a/b/mine.py", "mine.py")
import mine
with tempfile.NamedTemporaryFile() as file:
    file.write(b"x")
mine.answer
""")
    assert result.value == 42, result
    for trap in ("os.symlink('/', 'link')", "os.mkfifo('fifo')"):
        assert "PermissionError" in session.run(trap).error


def test_modules_and_programs_load_after_confinement(session):
    result = session.run("""
import subprocess, sys, unicodedata, zoneinfo, mimetypes
child = subprocess.run([sys.executable, "-c", "import msgpack; print(1)"], capture_output=True)
child.stdout + child.stderr, str(zoneinfo.ZoneInfo("Asia/Tokyo")), mimetypes.guess_type("a.png")[0]
""")
    assert result.value == (b"1\n", "Asia/Tokyo", "image/png"), result


def test_the_sandbox_holds_no_secret_and_no_host_code(tmp_path, monkeypatch, open_session):
    secret = f"sk-{os.urandom(8).hex()}"
    monkeypatch.setenv("PROVIDER_KEY", secret)
    with fork_server(tmp_path, "") as server:
        use(monkeypatch, server)
        session = open_session()
        assert secret not in session.run("import os\nrepr(os.environ)").value
        loaded = session.run("import sys\n{name.split('.')[0] for name in sys.modules}").value
        assert not loaded & {"enactor", "pydantic", "sqlite3"}
        with open(f"/proc/{server.process.popen.pid}/environ") as environment:
            assert secret not in environment.read()
        session.close()


def test_sessions_do_not_share_random_state(open_session):
    pytest.importorskip("numpy")
    draw = "import numpy, random\nrandom.random(), float(numpy.random.rand())"
    first, second = (open_session(preload=["numpy.random"]).run(draw).value for _ in range(2))
    assert first[0] != second[0]
    assert first[1] != second[1]


@pytest.mark.parametrize(
    ("changes", "backend", "cause", "remedy"),
    [
        (NO_LANDLOCK, "native", "no Landlock", "backend='container'"),
        (NO_SECCOMP, "native", "seccomp", "backend='container'"),
        (MACHINES["docker"], "native:namespaced", "unshare", "backend='native'"),
    ],
    ids=["no-landlock", "no-seccomp", "no-namespaces"],
)
def test_missing_isolation_is_refused(tmp_path, monkeypatch, changes, backend, cause, remedy):
    with fork_server(tmp_path, changes) as server:
        use(monkeypatch, server)
        with pytest.raises(SandboxError, match=cause) as refusal:
            Session(backend=backend)
    assert remedy in str(refusal.value)


def test_a_preloaded_module_is_there_before_any_code(open_session):
    assert open_session(preload=["fractions"]).run("import sys\n'fractions' in sys.modules").value


def test_a_preload_that_cannot_be_imported_is_named():
    with pytest.raises(UsageError, match="no_such_module"):
        Session(preload=["no_such_module"])


def test_a_package_file_that_only_its_owner_may_read_can_be_imported(tmp_path, monkeypatch):
    packages = tmp_path / "site-packages"
    packages.mkdir(mode=0o755)
    (packages / "closed.py").write_text("answer = 42")
    (packages / "closed.py").chmod(0o600)
    monkeypatch.syspath_prepend(packages)
    with fork_server(tmp_path, "") as server:
        use(monkeypatch, server)
        with Session() as session:
            assert session.run("import closed\nclosed.answer").value == 42


def test_files_can_be_locked_but_not_leased_or_delegated(session):
    session.run("import fcntl\nfile = open('a', 'w')")
    assert session.run("fcntl.lockf(file, fcntl.LOCK_EX)").status == "ok"
    for command in ("fcntl.F_SETLEASE", "1040"):  # F_SETDELEG
        assert "PermissionError" in session.run(f"fcntl.fcntl(file, {command}, 0)").error
