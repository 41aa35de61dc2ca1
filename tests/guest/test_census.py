"""A watchdog may skip its walk only while that could find nothing new."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from enactor.guest import census, process_tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

OBEYS = """import sys, time
print(flush=True)
for line in sys.stdin:
    until = time.process_time() + 0.05
    while time.process_time() < until:
        pass
    print(flush=True)"""


@contextmanager
def waiting_child():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-SIc", OBEYS], bufsize=0, **pipes) as child:
        child.stdout.readline()
        yield child


@pytest.fixture
def child(monkeypatch):
    """It stands for a session. Only its work can outdate a census, unless a test adds a cause."""
    with waiting_child() as child:
        monkeypatch.setattr(process_tree, "descendants", lambda: [process_tree.describe(child.pid)])
        monkeypatch.setattr(census, "_LONGEST", 3600)
        monkeypatch.setattr(census, "_LITTLE_WORK_NS", 40_000_000)
        monkeypatch.setattr(census, "_births", lambda: "none")
        yield child


def test_it_holds_until_a_process_works(child):
    taken = census.Census()
    assert taken.still_holds()
    child.stdin.write(b"\n")
    child.stdout.readline()
    assert not taken.still_holds()


def test_it_ends_with_a_process(child):
    taken = census.Census()
    child.kill()
    child.wait()
    assert not taken.still_holds()


@pytest.mark.parametrize(("before", "after"), [("none", "one"), (b"", b"")])
def test_it_ends_with_a_birth_or_where_none_would_show(child, monkeypatch, before, after):
    monkeypatch.setattr(census, "_births", lambda: before)
    taken = census.Census()
    monkeypatch.setattr(census, "_births", lambda: after)
    assert not taken.still_holds()


@pytest.mark.parametrize("own_pid", [1, 2])
def test_a_new_process_shows(monkeypatch, own_pid):
    monkeypatch.setattr(os, "getpid", lambda: own_pid)
    before = census._births()
    with waiting_child():
        assert not before or census._births() != before
