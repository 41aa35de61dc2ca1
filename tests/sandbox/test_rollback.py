"""What a killed action leaves of a native session."""

import contextlib
import select
from pathlib import Path

import psutil
import pytest

from enactor import Limits
from enactor.guest.wire.values import encode
from enactor.sandbox import Action, open_sandbox
from tests.support.internals import sandbox_of
from tests.support.processes import eventually, find_worker

CRASH = "import os\nos._exit(1)"


def test_every_kind_of_variable_comes_back(session):
    session.run("""
import random, sqlite3
class Counter:
    count = 0
counter, numbers = Counter(), (n for n in range(9))
next(numbers)
open("lines", "w").write("one\\ntwo\\n")
file = open("lines", "rb", buffering=0)
file.readline()
db = sqlite3.connect(":memory:")
db.execute("CREATE TABLE t (x)")
random.seed(1)
""")
    killed = session.run(
        "counter.count += 1\nnext(numbers)\nfile.read()\ndb.execute('INSERT INTO t VALUES (1)')\n"
        f"random.random()\nnew = 1\n{CRASH}"
    )
    assert killed.status == "crashed"
    assert "as they were before this action" in killed.error
    after = session.run(
        "counter.count, next(numbers), file.read(), db.execute('SELECT * FROM t').fetchall(), "
        "random.random() == random.Random(1).random(), 'new' in dir()"
    )
    assert after.value == (0, 1, b"two\n", [], True, False)


def test_a_dataframe_comes_back(open_session):
    pytest.importorskip("pandas")
    session = open_session(preload=["pandas"])
    session.run("import pandas as pd\ndf = pd.DataFrame({'k': ['a', 'b', 'a'], 'v': [1, 2, 3]})")
    session.run(f"df['v'] *= 10\n{CRASH}")
    assert session.run("df.groupby('k')['v'].sum().to_dict()").value == {"a": 4, "b": 2}


def test_a_thread_pool_works_after_a_rollback(open_session):
    def double(n: int) -> int:
        return 2 * n

    session = open_session([double])
    session.run("""
import asyncio
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(4)
first = list(pool.map(double, range(8)))
await asyncio.to_thread(double, 1)
""")
    for _ in range(3):
        assert session.run(CRASH).status == "crashed"
    result = session.run("list(pool.map(double, range(8))) == first, await asyncio.to_thread(int)")
    assert result.value == (True, 0), result


def test_an_exception_keeps_what_the_action_did(open_session):
    session = open_session()
    session.run("x = 1\n1 / 0")
    session.run(f"x = 2\n{CRASH}")
    assert session.run("x").value == 1


def test_a_first_action_rolls_back_to_nothing_and_keeps_its_files(session):
    assert "as they were" in session.run(f"x = 1\nopen('f', 'w').close()\n{CRASH}").error
    assert session.run("import os\n'x' in dir(), os.listdir()").value == (False, ["f"])


def test_the_checkpoint_is_not_a_child_of_the_code(session):
    session.run("import os")
    assert "ChildProcessError" in session.run("os.wait()").error


def test_killing_its_own_group_spares_the_checkpoint(session):
    session.run("import os\nx = 1")
    for _ in range(20):
        assert session.run("os.getpgrp() == os.getpid()").value is True
        assert session.run("os.killpg(os.getpgrp(), 9)").status == "crashed"
    assert session.run("x").value == 1


def test_a_lost_checkpoint_names_what_was_lost(open_session):
    def kill_checkpoint():
        for child in supervisor.children():
            if child != worker:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()

    session = open_session([kill_checkpoint])
    session.run("totals = [1]")
    worker = find_worker(session)
    supervisor = worker.parent()
    result = session.run(f"kill_checkpoint()\n{CRASH}")
    assert "All are lost: totals" in result.error
    assert "totals" in session.run("totals").error


def test_a_library_that_cannot_be_forked_gives_a_stated_partial_rollback(open_session):
    session = open_session()
    session.run("early = 1")
    session.run("""
import sys, threading, types
sys.modules["polars"] = types.ModuleType("polars")
threading.Thread(target=threading.Event().wait, daemon=True).start()
late = 2
""")
    assert "how action 1 left them" in session.run(CRASH).error
    assert session.run("early, 'late' in dir()").value == (1, False)


def test_such_a_library_rolls_back_whole_while_it_has_no_threads(open_session):
    session = open_session()
    session.run("import sys, types\nsys.modules['duckdb'] = types.ModuleType('duckdb')\nx = 1")
    assert "as they were" in session.run(CRASH).error
    assert session.run("x").value == 1


def test_a_worker_killed_while_idle_is_restored_before_the_next_action(open_session):
    session = open_session()
    session.run("x = 1")
    worker = find_worker(session)
    supervisor = worker.parent()
    assert eventually(lambda: worker.status() == "stopped")
    worker.kill()
    assert eventually(lambda: not worker.is_running() and len(supervisor.children()) == 1)
    assert eventually(lambda: supervisor.status() == "sleeping")
    assert session.run("x").value == 1


def test_an_action_that_is_cancelled_as_it_ends_is_still_undone():
    with contextlib.closing(open_sandbox("native", Limits(), ())) as sandbox:
        sandbox.start(Action(1, "x = 1", {}))
        assert sandbox.next_event().status == "ok"
        # The worker reads a third action only after it has parked a copy for the second.
        sandbox.start(Action(2, "x = 2", {}))
        sandbox._connection.begin(3, encode({"code": "print('parked')"}))
        assert eventually(lambda: sandbox._pipes.outputs[0].read(64))
        sandbox.cancel()
        killed = sandbox.next_event()
        assert (killed.status, killed.restored_to) == ("cancelled", 1)
        sandbox.start(Action(4, "x", {}))
        assert sandbox.next_event().value == 1


def test_a_cancellation_right_after_an_action_or_a_rollback_loses_nothing():
    with contextlib.closing(open_sandbox("native", Limits(), ())) as sandbox:
        for number in range(1, 30, 3):
            sandbox.start(Action(number, "x = 1", {}))
            assert sandbox.next_event().status == "ok"
            for later in (number + 1, number + 2):
                sandbox.start(Action(later, "while True: pass", {}))
                sandbox.cancel()
                assert sandbox.next_event().restored_to == number


def test_quick_actions_do_not_use_up_a_small_process_limit(open_session):
    session = open_session(processes=2)
    for number in range(60):
        assert session.run(f"x = {number}").status == "ok"
    assert "as they were" in session.run(CRASH).error


def test_a_limit_that_is_passed_between_actions_is_reported(open_session):
    session = open_session(backend="native:landlock", disk_mb=1)
    home = session.run("import os\nos.getcwd()").value
    worker = find_worker(session)
    big = Path(home, "big")
    big.write_bytes(b"x" * 2**21)
    assert eventually(lambda: not worker.is_running() and not big.exists())
    channel = sandbox_of(session)._connection.socket
    assert eventually(lambda: select.select([channel], [], [], 0)[0])
    assert "newest files were removed" in session.run("os.sep").stderr
