"""The container backend on a real Podman."""

import dataclasses
import os
import signal
import socket
import subprocess
import sys

import pytest

from enactor import Limits, SandboxError, UsageError, tool
from enactor.sandbox._container import launch
from enactor.sandbox._container.launch import open_container
from tests.support.containers import build_image, container_backend, podman
from tests.support.processes import eventually

pytestmark = pytest.mark.slow

NAME = "__import__('os').uname().nodename"  # the start of the container's id
RELAY = 'sorted(map(int, filter(str.isdigit, os.listdir("/proc"))))[1]'
FLOOD = """import os, signal
children = 0
try:
    while children < 500:
        if os.fork() == 0:
            signal.pause()
        children += 1
except OSError:
    pass
children"""


@tool(effect="read")
def echo(data: bytes) -> bytes:
    return data


@pytest.fixture
def start(open_session):
    return lambda **options: open_session([echo], backend=container_backend(), **options)


@pytest.fixture
def engine_alone(monkeypatch):
    """A runtime with neither Landlock nor seccomp, so that what holds is the engine's doing."""
    without = "importlib.import_module('_enactor_guest.container.cell')._works = lambda _: False"
    last = "    importlib.import_module("
    program = launch.boot_program().replace(last, f"    {without}\n{last}")
    monkeypatch.setattr(launch, "boot_program", lambda: program)


def value_of(session, code):
    result = session.run(code)
    assert result.status == "ok", result
    return result.value


def config(limits=None, **options):
    backend = dataclasses.replace(container_backend(), **options)
    sandbox = open_container(backend, limits or Limits(), ())
    sandbox.close()
    return sandbox.config


def exists(container):
    return bool(podman("ps", "--all", "--quiet", f"--filter=id={container}"))


def test_config_says_how_it_is_confined():
    image = podman("image", "inspect", "--format={{.Id}}", container_backend().image)
    found = config()
    assert (found["backend"], found["engine"]) == ("container", "podman")
    assert found["image"] == f"sha256:{image}"
    assert found["guards"] == ["landlock", "seccomp"]
    assert found["hard"] == ["disk_mb"]
    assert found["caps"] == {"memory_mb": 2304, "cpus": 1, "processes": 131, "disk_mb": 64}


def test_caps_that_the_engine_ignores_are_soft_and_still_kept(start, monkeypatch):
    honest = launch.run_command
    ignored = ("--memory", "--cpus", "--pids-limit")
    monkeypatch.setattr(
        launch,
        "run_command",
        lambda *a, **k: [word for word in honest(*a, **k) if not word.startswith(ignored)],
    )
    assert config()["caps"] == {"disk_mb": 64}
    session = start(processes=20, memory_mb=64)
    assert "more than 20 processes" in session.run(FLOOD).error
    assert session.run("bytearray(200 << 20)").status == "memory"


@pytest.mark.usefixtures("engine_alone")
class TestTheEngineAlone:
    def test_it_is_recorded(self):
        assert config()["guards"] == []

    def test_no_network(self, start):
        session = start()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            connect = f"import socket; socket.socket().connect({listener.getsockname()})"
            assert "ConnectionRefusedError" in session.run(connect).error
        assert value_of(session, "socket.if_nameindex()") == [(1, "lo")]

    def test_no_privilege(self, start):
        status = value_of(start(), "open('/proc/self/status').read()")
        for line in ("Uid:\t65534", "Gid:\t65534", f"CapBnd:\t{0:016}", "NoNewPrivs:\t1"):
            assert line in status

    def test_nothing_of_the_host(self, start, tmp_path, monkeypatch):
        monkeypatch.setenv("https_proxy", "canary")
        monkeypatch.setenv("API_KEY", "canary")
        session = start()
        assert "canary" not in value_of(session, "import os; str(os.environ)")
        assert value_of(session, f"os.path.exists({str(tmp_path)!r})") is False

    def test_only_the_tmpfs_is_writable_and_it_is_capped(self, start):
        session = start()
        for path in ("/x", "/run/x", "/usr/x", "/dev/x"):
            assert session.run(f"open({path!r}, 'w')").status == "error"
        assert "Read-only" in session.run("open('/x', 'w')").error
        fill = "for n in range(70): open(str(n), 'wb').write(bytes(1 << 20))"
        assert "No space left" in session.run(fill).error
        assert value_of(session, "n") == 64

    def test_processes_are_capped(self, start):
        assert 15 <= value_of(start(processes=20), FLOOD) <= 20

    def test_the_relay_and_the_supervisor_are_closed_to_code(self, start):
        session = start()
        for path in ("'/proc/1/mem'", f"f'/proc/{{{RELAY}}}/fd/1'"):
            assert "PermissionError" in session.run(f"import os; open({path}, 'wb')").error

    def test_stopping_the_relay_ends_the_container(self, start):
        session = start()
        first = value_of(session, NAME)
        stop = f"import os, signal; os.kill({RELAY}, signal.SIGSTOP); signal.pause()"
        assert session.run(stop).status == "crashed"
        assert not exists(first)
        assert value_of(session, NAME) != first


def test_our_own_guards_apply_too(start):
    session = start()
    assert "PermissionError" in session.run("import socket; socket.socket()").error
    assert "PermissionError" in session.run("import os; os.listdir('/sys')").error


def test_any_bytes_cross_in_any_amount(start):
    code = "data = (bytes(range(256)) + b'\\x10\\x11') * 20_000; echo(data) == data"
    assert value_of(start(), code) is True


def test_output_stays_with_its_action(start):
    session = start(seconds=1)
    for ending in ("", "import os; os._exit(1)"):
        result = session.run(f"print('x' * 3_000_000); print('last', flush=True)\n{ending}")
        assert result.stdout.endswith("last\n")
    assert session.run("while True: print('x' * 9999)").status == "timeout"
    assert session.run("print('next')").stdout == "next\n"


def test_closing_leaves_no_container_or_descriptor(start):
    start().close()  # what the process opens once
    before = len(os.listdir("/proc/self/fd"))
    session = start()
    container = value_of(session, NAME)
    assert podman("inspect", "--format={{.HostConfig.LogConfig.Type}}", container) == "none"
    session.run("import os; os._exit(1)")
    session.close()
    assert not exists(container)
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_killed_host_leaves_no_container_even_if_it_has_forked():
    host = f"""
import os, sys
from enactor import Container, Session
session = Session(backend={container_backend()!r}, journal=":memory:")
name = session.run({NAME!r}).value
if os.fork() == 0:
    print(name, flush=True)
    sys.stdin.read()
    os._exit(0)
session.run("while True: pass")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", host], **pipes) as process:
        container = process.stdout.readline().strip()
        was_running = exists(container)
        process.send_signal(signal.SIGKILL)
        assert container
        assert was_running
        assert eventually(lambda: not exists(container))


def test_preload(start):
    assert value_of(start(preload=["sqlite3"]), "import sys; 'sqlite3' in sys.modules") is True
    with pytest.raises(UsageError, match="Install it in the image"):
        start(preload=["absent"]).run("1")


def test_refusals_give_the_remedy():
    with pytest.raises(SandboxError, match="podman pull localhost/absent"):
        config(image="localhost/absent")
    with pytest.raises(SandboxError, match="absent"):
        config(runtime="absent")
    with pytest.raises(SandboxError, match=r"Python 3\.11 or later"):
        config(image=build_image(["/usr/bin/true"]))
