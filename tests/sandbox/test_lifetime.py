"""Nothing outlives its session or its host."""

import gc
import os
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest

from enactor import Session
from enactor.guest import scratch
from tests.support.machines import fork_server, use
from tests.support.processes import eventually, find_worker, is_gone, processes_of

LITTER = """
import os, subprocess, time
subprocess.Popen(["sleep", "99"], start_new_session=True)
if os.fork() == 0:
    os.setsid()
    os.fork() and os._exit(0)
    time.sleep(99)
home = os.getcwd()
for _ in range(1500):
    os.mkdir("deep")
    os.chdir("deep")
os.mkdir("closed", 0)
home
"""


def test_closing_ends_every_process_and_removes_every_file(session):
    home = session.run(LITTER.replace("1500", "300")).value
    supervisor, *below = processes_of(session)
    assert len(below) >= 3
    session.close()
    assert all(map(is_gone, below))
    assert not os.path.exists(home)
    assert eventually(lambda: not supervisor.is_running())


def test_folders_too_deep_to_measure_are_removed(open_session):
    session = open_session(backend="native:landlock")
    home = session.run("import os\nos.getcwd()").value
    assert session.run(LITTER).status == "crashed"
    assert os.listdir(home) == []


def test_a_dropped_session_is_closed():
    session = Session()
    processes = processes_of(session)
    del session
    gc.collect()
    assert eventually(lambda: all(map(is_gone, processes)))


@pytest.mark.parametrize("backend", ["native", "native:landlock"])
def test_nothing_outlives_a_killed_host(backend):
    host_program = f"""
import os, time
from enactor import Session
def ready(home):
    if (helper := os.fork()) == 0:  # it holds every descriptor of the host
        os.read(0, 1)
        os._exit(0)
    print(helper, home, flush=True)
code = {LITTER.replace("1500", "3")!r} + "ready(home)\\nwhile True: pass"
Session([ready], backend={backend!r}).run(code)
"""
    command = [sys.executable, "-W", "ignore", "-c", host_program]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as host:
        helper, home = host.stdout.readline().split()
        below = psutil.Process(host.pid).children(recursive=True)
        sandbox = [process for process in below if process.pid != int(helper)]
        assert len(sandbox) >= 5
        host.send_signal(signal.SIGKILL)
        assert eventually(lambda: all(map(is_gone, sandbox)))
    assert not os.path.exists(home)


def test_a_dead_fork_server_is_replaced_and_its_sessions_go_on(tmp_path, monkeypatch):
    with fork_server(tmp_path, "") as server:
        use(monkeypatch, server)
        with Session() as old:
            old.run("x = 1")
            dead = server.process.popen
            dead.kill()
            dead.wait()
            for _ in range(3):
                with Session() as new:
                    assert new.run("2").value == 2
            assert server.process.popen is not dead
            assert old.run("x").value == 1


def test_a_killed_supervisor_leaves_nothing_and_the_session_starts_afresh(session):
    home = session.run(LITTER.replace("1500", "3")).value
    supervisor, *below = processes_of(session)
    supervisor.kill()
    assert eventually(lambda: all(map(is_gone, [supervisor, *below])) and not os.path.exists(home))
    result = session.run("1 + 1")
    assert result.value == 2
    assert "All are lost" in str(result)


def test_abandoned_folders_are_cleared_and_live_ones_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    abandoned = tmp_path / "enactor-scratch-old"
    (abandoned / "inner").mkdir(parents=True)
    with Session(backend="native:landlock") as session:
        home = session.run("import os\nos.getcwd()").value
        scratch.remove_abandoned(str(tmp_path), grace=0)
        assert os.path.isdir(home)
    assert not abandoned.exists()


def test_a_forked_host_gets_sandboxes_of_its_own():
    program = """
import os
from enactor import Session
with Session() as parent:
    parent.run("x = 1")
    if os.fork() == 0:
        with Session() as child:
            print(child.run("2").value, flush=True)
        raise SystemExit
    os.wait()
    print(parent.run("x").value)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout.split() == ["2", "1"], ran.stderr


def test_a_session_works_from_a_worker_that_was_stopped(open_session):
    session = open_session()
    worker = find_worker(session)
    assert eventually(lambda: worker.status() == "stopped")
    assert session.run("1 + 1").value == 2
