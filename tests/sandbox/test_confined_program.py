import socket
import subprocess
import sys

import psutil
import pytest

from enactor import Limits, UsageError
from enactor.sandbox import confine
from enactor.sandbox._native import fork_server
from tests.support.processes import eventually, is_gone


@pytest.fixture(params=["best", "landlock"], autouse=True)
def tier(request, monkeypatch):
    if request.param == "landlock":
        monkeypatch.setattr(fork_server.shared_server(()), "best_tier", "landlock")


def run(code, readable=(), text="", **limits):
    command = confine([sys.executable, "-c", code], readable, Limits(**limits))
    return subprocess.run(command, input=text, capture_output=True, text=True)


def test_it_has_the_programs_streams_and_status():
    ran = run("import sys; print(input().upper()); sys.exit('bye')", text="hi\n")
    assert (ran.stdout, ran.stderr, ran.returncode) == ("HI\n", "bye\n", 1)


def test_it_reads_only_what_it_is_given_and_writes_none_of_it(tmp_path):
    given, other = tmp_path / "given", tmp_path / "other"
    for path in (given, other):
        path.write_text(path.name)
    assert run(f"print(open({str(given)!r}).read())", [given]).stdout == "given\n"
    assert run(f"open({str(given)!r}, 'a')", [given]).returncode == 1
    assert run(f"open({str(other)!r})", [given]).returncode == 1


def test_it_has_no_network():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ran = run(f"import socket; socket.socket().connect({listener.getsockname()})")
    assert "PermissionError" in ran.stderr


def test_its_memory_is_capped():
    assert "MemoryError" in run("b'x' * 300_000_000", memory_mb=64).stderr


def test_all_of_it_ends_with_its_launcher():
    code = "import os, time\nif os.fork(): print(flush=True)\nelse: os.setsid()\ntime.sleep(99)"
    command = confine([sys.executable, "-c", code], [], Limits())
    with subprocess.Popen(command, stdout=subprocess.PIPE) as launcher:
        launcher.stdout.readline()
        below = psutil.Process(launcher.pid).children(recursive=True)
        launcher.kill()
    assert len(below) >= 3
    assert eventually(lambda: all(map(is_gone, below)))


def test_a_missing_program_is_named():
    with pytest.raises(UsageError, match="no-such-program"):
        confine(["no-such-program"], [], Limits())
