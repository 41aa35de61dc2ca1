"""Each field of `Limits` holds for the whole tree of processes, on each kind of machine."""

import os
import threading

import psutil
import pytest

from enactor import Limits, UsageError
from tests.support.internals import confinement_of
from tests.support.processes import eventually, find_worker, is_gone, processes_of

pytestmark = pytest.mark.usefixtures("machine")

FORK = "import os, time\ndef child(work):\n    if os.fork() == 0:\n        work(); time.sleep(99)\n"


def test_time_covers_children_that_leave_their_group(open_session):
    session = open_session(seconds=0.5)
    result = session.run(f"{FORK}child(lambda: (os.setsid(), child(int)))\ntime.sleep(99)")
    assert result.status == "timeout"
    assert eventually(lambda: len(processes_of(session)) == 3)  # supervisor, worker, checkpoint


def test_spinning_while_a_tool_runs_still_counts(open_session):
    release = threading.Event()

    def slow():
        release.wait()

    session = open_session([slow], seconds=0.2)
    result = session.run("import threading\nthreading.Thread(target=slow).start()\nwhile True: 0")
    release.set()
    assert result.status == "timeout"


def test_memory_is_summed_over_processes(open_session):
    session = open_session(memory_mb=64)
    result = session.run(
        f"{FORK}held = []\nfor _ in range(6):\n    child(lambda: held.append(b'x' * 30_000_000))\n"
        "time.sleep(25)"
    )
    assert result.status == "memory"


def test_shared_maps_count_as_memory(open_session):
    result = open_session(memory_mb=64).run(
        "import mmap\nm = mmap.mmap(-1, 200 * 2**20)\nfor i in range(0, len(m), 4096): m[i] = 1"
    )
    assert result.status == "memory"


def test_pages_shared_by_a_fork_count_once(open_session):
    result = open_session(memory_mb=96).run(
        f"{FORK}held = b'x' * 50_000_000\nfor _ in range(4): child(int)\ntime.sleep(0.1)"
    )
    assert result.status == "ok", result


def test_idle_thread_stacks_are_not_charged(open_session):
    result = open_session(memory_mb=64).run("""
import threading
barrier = threading.Barrier(101)
for _ in range(100):
    threading.Thread(target=barrier.wait).start()
barrier.wait()
""")
    assert result.status == "ok", result


@pytest.mark.parametrize(
    "start",
    ["child(int)", "threading.Thread(target=time.sleep, args=[99], daemon=True).start()"],
    ids=["processes", "threads"],
)
def test_processes_are_capped(open_session, start):
    session = open_session(processes=12)
    session.run(f"{FORK}import threading\nmade = 0")
    result = session.run(f"while made < 60:\n    {start}\n    made += 1\ntime.sleep(25)")
    if "processes" in confinement_of(session)["hard"]:
        assert result.status == "error"
        assert 8 <= session.run("made").value <= 12
    else:
        assert result.status == "crashed"
        assert "more than 12 processes" in result.error


def test_cpus_cannot_be_widened(open_session):
    session = open_session(cpus=1)
    assert len(session.run("import os\nos.sched_getaffinity(0)").value) == 1
    assert session.run(f"os.sched_setaffinity(0, {os.sched_getaffinity(0)})").status == "error"


def test_a_crowd_yields_to_other_sessions(open_session):
    session = open_session()
    session.run(f"{FORK}for _ in range(16): child(int)\ntime.sleep(0.1)")
    below = find_worker(session).children()
    assert eventually(lambda: sum(p.nice() > os.nice(0) for p in below if not is_gone(p)) >= 16)


@pytest.mark.parametrize(
    "flood",
    [
        "open('big', 'wb').write(b'x' * 20 * 2**20)",
        "for n in range(40): open(f'f{n}', 'wb').write(b'x' * 2**20)",
        "for n in range(9000): open(f'f{n}', 'w')",
        "fs = [tempfile.TemporaryFile() for _ in range(40)]\nfor f in fs: f.write(b'x' * 2**20)",
        "os.mkdir('d', 0o300)\nfor n in range(40): open(f'd/{n}', 'wb').write(b'x' * 2**20)",
    ],
    ids=["one-file", "many-files", "empty-files", "deleted-files", "unlistable-folder"],
)
def test_disk_is_capped(open_session, flood):
    session = open_session(disk_mb=8)
    session.run("import os, tempfile\nopen('kept', 'w').write('x')")
    result = session.run(flood)
    assert any(cause in result.error for cause in ("No space", "too large", "more than 8 MB"))
    used = "sum(os.path.getsize(f'{d}/{f}') for d, _, files in os.walk('.') for f in files)"
    assert session.run(used).value <= 8 * 2**20 + 1
    assert session.run("open('kept').read()").value == "x"


def test_everything_is_stopped_between_actions(open_session):
    session = open_session()
    session.run(f"{FORK}child(lambda: [0 for _ in iter(int, 1) if _])")
    _, *below = processes_of(session)

    def states():
        return {process.status() for process in below if not is_gone(process)}

    assert eventually(lambda: states() == {psutil.STATUS_STOPPED})
    assert session.run("1 + 1").value == 2


@pytest.mark.parametrize(
    "field", [{"seconds": 0}, {"memory_mb": -1}, {"cpus": 1.5}, {"calls": "9"}, {"disk_mb": True}]
)
def test_a_bad_limit_is_named(field):
    with pytest.raises(UsageError, match=next(iter(field))):
        Limits(**field)
