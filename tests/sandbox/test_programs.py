"""Ordinary programs that lean on the system work on each kind of machine."""

import os

import pytest

PROGRAMS = {
    "pool": "with mp.Pool(2) as pool:\n    answer = sum(pool.map(double, [20, 1]))",
    "executor": """
from concurrent.futures import ProcessPoolExecutor
with ProcessPoolExecutor(2) as pool:
    answer = sum(pool.map(double, [20, 1]))
""",
    "queue": """
queue = mp.Queue()
mp.Process(target=queue.put, args=[42]).start()
answer = queue.get()
""",
    "shared-value": """
total, barrier = mp.Value("i", 0), mp.Barrier(2)
def count():
    barrier.wait()
    for _ in range(21):
        with total.get_lock():
            total.value += 1
child = mp.Process(target=count)
child.start(), count(), child.join()
answer = total.value
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_multiprocessing_works(session, name):
    session.run("import multiprocessing as mp\ndef double(n): return 2 * n")
    result = session.run(f"{PROGRAMS[name]}\nanswer")
    assert result.value == 42, result


def test_a_missing_module_is_not_blamed_on_how_the_sandbox_starts(open_session):
    error = open_session().run("__import__('absent')").error
    assert "ModuleNotFoundError: No module named 'absent'" in error.splitlines()


def test_programs_can_reopen_their_output_as_any_user(session):
    result = session.run("""
import os, stat
os.system("echo out > /dev/stdout; echo err > /dev/stderr")
all(os.fstat(fd).st_mode & stat.S_IWOTH for fd in (1, 2))
""")
    assert (result.stdout, result.stderr, result.value) == ("out\n", "err\n", True)


def test_multiprocessing_works_when_preloaded(open_session):
    session = open_session(backend="native:landlock", preload=["multiprocessing.synchronize"])
    assert session.run("import multiprocessing as mp\nmp.Lock().acquire()").value is True


def test_the_hosts_shared_memory_stays_closed(session):
    canary = f"/dev/shm/enactor-canary-{os.urandom(8).hex()}"
    with open(canary, "x"):
        try:
            result = session.run(f"import multiprocessing as mp\nmp.Lock()\nopen({canary!r})")
        finally:
            os.unlink(canary)
    assert result.status == "error"
    assert canary in result.error


def test_a_start_method_that_needs_named_semaphores_names_the_remedy(open_session):
    session = open_session(backend="native:landlock")
    assert (
        "'fork'"
        in session.run("import multiprocessing as mp\nmp.get_context('spawn').Lock()").error
    )
