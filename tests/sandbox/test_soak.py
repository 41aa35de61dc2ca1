"""Many sessions and many actions leave no process, descriptor, folder or memory behind."""

import gc
import resource
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from enactor import Session, tool
from enactor.sandbox._native.fork_server import close_servers
from tests.support.processes import eventually, processes_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
MB = 2**20


@tool(effect="read")
def add(a: int, b: int) -> int:
    return a + b


@pytest.fixture(params=["native", "native:landlock"])
def backend(request, tmp_path, monkeypatch):
    close_servers()
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return request.param


@pytest.fixture
def holdings(tmp_path):
    def count():
        gc.collect()
        me = psutil.Process()
        folders = list((tmp_path / "scratch").iterdir())
        return len(me.children(recursive=True)), me.num_fds(), len(folders)

    return count


def settled(holdings):
    """Once the fork server's spare sandbox is up, and nothing changes any more."""
    seen = []
    eventually(lambda: seen.append(holdings()) or (len(seen) > 10 and len(set(seen[-10:])) == 1))
    return seen[-1]


def private_memory(*processes):
    """Without pages of files, whose share changes as other programs come and go."""
    sizes = [process.memory_info() for process in processes if process.is_running()]
    return sum(size.rss - size.shared for size in sizes)


def churn(backend, count):
    for number in range(count):
        with Session([add], backend=backend) as session:
            assert session.run(f"open('f', 'w').close()\nadd({number}, 1)").value == number + 1


def test_200_live_sessions(backend, holdings):
    churn(backend, 1)
    before = settled(holdings)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limit[1]))
    try:
        sessions = [Session([add], backend=backend) for _ in range(200)]
        with ThreadPoolExecutor(20) as pool:
            list(pool.map(lambda n: sessions[n].run(f"mine = add({n}, 0)"), range(200)))
            assert [*pool.map(lambda each: each.run("mine").value, sessions)] == [*range(200)]
            list(pool.map(Session.close, sessions))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)
    assert settled(holdings) == before


def test_10_000_actions(backend, holdings):
    with Session([add], backend=backend) as session:

        def work(count):
            for _ in range(count):
                assert session.run("total = add(total, 1)").status == "ok"
            now = settled(holdings)
            supervisor, *below = processes_of(session)
            worker = max(process.memory_info().rss for process in below if process.is_running())
            return now, private_memory(psutil.Process(), supervisor), worker

        session.run("total = 0")
        early, late = work(2000), work(8000)
        assert session.run("total").value == 10_000
    assert late[0] == early[0]
    assert late[1] - early[1] < 2 * MB
    assert late[2] - early[2] < 1 * MB


def test_2_000_sessions_opened_and_closed(backend, holdings):
    def memory():
        return private_memory(psutil.Process(), *psutil.Process().children())

    churn(backend, 500)
    before, early = settled(holdings), memory()
    churn(backend, 1500)
    assert settled(holdings) == before
    assert memory() - early < 3 * MB  # SQLite's page cache may still be filling
