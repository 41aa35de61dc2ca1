"""A sandbox that cannot start, or must not, says why and leaves nothing behind."""

import errno
import json
import os
import platform
import sys
import tempfile

import pytest

from enactor import Limits, SandboxError, Session
from enactor.sandbox import CannotConfine
from enactor.sandbox._supervised.pipes import Pipes
from tests.support.internals import executor_of, sandbox_of
from tests.support.machines import NO_LANDLOCK, fork_server, use
from tests.support.processes import eventually, is_gone, processes_of


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """A folder that code can read."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder)])
    with fork_server(tmp_path, "") as server:
        use(monkeypatch, server)
        yield folder


def test_a_journal_that_code_could_read_is_refused(packages, tmp_path):
    (tmp_path / "link").symlink_to(packages)
    for folder in (packages, tmp_path / "link"):
        with pytest.raises(SandboxError, match=r"The journal .* sandboxed code can read"):
            Session(journal=folder / "journal.db")
    Session(journal=f"{packages}-beside/journal.db").close()


def test_scratch_folders_that_other_sessions_could_read_are_refused(packages, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(packages))
    with pytest.raises(SandboxError, match="TMPDIR"):
        Session(backend="native:landlock")


def test_a_kernel_that_cannot_confine_gives_its_cause(tmp_path):
    with fork_server(tmp_path, NO_LANDLOCK) as server, pytest.raises(CannotConfine) as raised:
        server.facts()
    assert raised.value.cause.startswith("this kernel has no Landlock")


def test_a_server_that_dies_as_it_starts_is_tried_again(tmp_path):
    once = f"if not os.path.exists(mark := {str(tmp_path / 'mark')!r}): os.mkdir(mark); exit_now"
    with fork_server(tmp_path, once) as server:
        with pytest.raises(CannotConfine, match="exit_now"):
            server.facts()
        server.launch(Limits(), None)[0].close()


def test_a_server_that_warns_at_length_still_starts(tmp_path):
    with fork_server(tmp_path, "sys.stderr.write('warning ' * 50_000)") as server:
        assert server.facts()["landlock_abi"]


def test_running_out_of_descriptors_leaks_none(monkeypatch):
    pipes = [os.pipe()]
    ends = pipes[0]

    def pipe():
        if not pipes:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return pipes.pop()

    monkeypatch.setattr(os, "pipe", pipe)
    with pytest.raises(OSError, match="Too many"):
        Pipes()
    assert not any(os.path.exists(f"/proc/self/fd/{end}") for end in ends)


def test_a_session_outlives_a_failure_to_replace_its_supervisor(open_session, monkeypatch):
    def refuse():
        raise SandboxError("not now")

    session = open_session()
    sandbox = sandbox_of(session)
    processes = processes_of(session)
    session.run("x = 1")
    processes[0].kill()
    assert eventually(lambda: all(map(is_gone, processes)))
    with monkeypatch.context() as patch:
        patch.setattr(sandbox, "_launch", refuse)
        with pytest.raises(SandboxError, match="not now"):
            session.run("1")
    result = session.run("2")
    assert result.value == 2
    assert "All are lost: x" in str(result)


def test_a_run_records_the_sandbox_that_replaced_its_first(open_session):
    session = open_session(backend="native:landlock")
    run, sandbox = executor_of(session).account.log.run, sandbox_of(session)
    processes = processes_of(session)
    assert json.loads(run.sandbox)["python"] == platform.python_version()
    pipes, config = sandbox._launch()
    sandbox._launch = lambda: (pipes, config | {"landlock_abi": 99})
    processes[0].kill()
    assert eventually(lambda: all(map(is_gone, processes)))
    session.run("1")
    assert json.loads(run.sandbox)["landlock_abi"] == 99
