"""A kill or a full disk, at each step of carrying a resumed run's changes to the user's folder."""

import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.resume.kit import lines

EVERY_STEP = pytest.param(1, marks=[pytest.mark.slow, pytest.mark.timeout(900)])
BEFORE = {"big": "BIG", "a": "A", "b": "B", "in.csv": "IN", "leaf": "LEAF", "box/x": "X"}
MOVES = """import os
pay(1)
os.renames('big', 'archive/big')
os.rename('a', 't'); os.rename('b', 'a'); os.rename('t', 'b')
open('out.csv', 'w').write(open('in.csv').read()); os.remove('in.csv')
os.rename('leaf', 't'); os.renames('t', 'leaf/leaf')
os.renames('box/x', 't'); os.rename('t', 'box')
pay(2)
"""
AFTER = {"archive/big": "BIG", "a": "B", "b": "A", "out.csv": "IN", "leaf/leaf": "LEAF", "box": "X"}


def files(*, drafts=True):
    paths = (path for path in Path("work").rglob("*") if path.is_file())
    shown = (path for path in paths if drafts or not path.name.startswith(".enactor-"))
    return {str(path.relative_to("work")): path.read_text() for path in shown}


def fill():
    shutil.rmtree("work", ignore_errors=True)
    for name in ("effects", "faults"):
        Path(name).unlink(missing_ok=True)
    for number, (name, text) in enumerate(BEFORE.items()):
        (path := Path("work", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (number, number))


def steps(stride):
    """Until one is past the last, so that no fault comes."""
    for step in itertools.count(0, stride):
        fill()
        yield step
        if not lines("faults"):
            assert step > 20
            return


@pytest.mark.parametrize("stride", [7, EVERY_STEP])
@pytest.mark.parametrize("how", ["kill", "full"])
@pytest.mark.slow
def test_no_file_is_lost(execute, resume, how, stride):
    for step in steps(stride):
        paused = execute(MOVES, "--workspace", "work", KEEP_NOTHING="1")
        done = resume(paused, "--approve", "all", FAULT=f"{step} {how}", KEEP_NOTHING="1")
        assert set(files(drafts=False).values()) == set(BEFORE.values()), step
        if not lines("faults"):
            assert (done.status, files()) == (3, AFTER)
        elif how == "kill":
            assert done.status == -signal.SIGKILL
            resume(paused, KEEP_NOTHING="1")
            assert set(files().values()) == set(BEFORE.values()), step
            assert files() == files(drafts=False), step
        elif files() != AFTER:
            assert (done.json["status"], done.json["pending"]) == ("error", []), step
            assert "No space left on device" in done.json["error"]
        assert lines() == ["1"]


@pytest.mark.slow
def test_on_a_disk_that_is_really_full(execute, resume):
    os.mkdir("work")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", "work"]).returncode:
        pytest.skip("it takes root to make a small disk")
    try:
        Path("work/in.csv").write_text(rows := "1\n" * 300_000)
        code = "import os, shutil\npay(1)\nshutil.copy('in.csv', 'out.csv')\nos.remove('in.csv')"
        done = resume(execute(code, "--workspace", "work"), "--approve", "all")
        assert (done.json["status"], files()) == ("error", {"in.csv": rows})
        assert "'out.csv' cannot be used: No space left" in done.json["error"]
    finally:
        subprocess.run(["umount", "-l", "work"], check=True)


@pytest.mark.parametrize("stride", [9, EVERY_STEP])
def test_an_undo_that_is_killed_loses_nothing_and_leaves_no_draft(execute, enactor, stride):
    for step in steps(stride):
        run = execute(MOVES.replace("pay", "look"), "--workspace", "work").json["id"]
        enactor("undo", run, FAULT=f"{step} kill", PRELUDE="bank")
        assert set(files(drafts=False).values()) == set(BEFORE.values()), step
        assert (enactor("undo", run).status, files()) == (0, BEFORE), step
