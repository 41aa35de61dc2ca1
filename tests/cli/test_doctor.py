"""The command as a whole, on machines that confine code and on machines that cannot."""

import contextlib
import functools
import os
import tempfile
from pathlib import Path

import psutil
import pytest

from enactor import sandbox
from enactor.cli._commands.doctor import checks, diagnosis
from enactor.cli._commands.doctor.drift import find_drift
from enactor.sandbox._native import booting
from enactor.sandbox._native import fork_server as native
from tests.support.containers import container_backend
from tests.support.machines import MACHINES, NO_LANDLOCK, NO_SECCOMP, fork_server
from tests.support.processes import eventually

CHECKS = [
    *("tcp", "udp", "unix socket", "host file", "host process", "host secret", "write outside"),
    *("endless loop", "process flood", "memory flood", "disk flood"),
]
WITH_EGRESS = [
    f"egress: {name}" for name in ("listed host", "unlisted host", "credential", *CHECKS[:7])
]


@pytest.fixture
def machine(folder, monkeypatch):
    """Its server starts when doctor first asks for one, as it does in a fresh process."""
    with contextlib.ExitStack() as servers:

        def become(changes):
            start = functools.cache(lambda _: servers.enter_context(fork_server(folder, changes)))
            for module in (sandbox, native):
                monkeypatch.setattr(module, "shared_server", start)

        yield become


def verdicts(report):
    return {check["name"]: check["verdict"] for check in report["checks"]}


@pytest.mark.parametrize("name", MACHINES)
def test_every_check_passes(enactor, machine, name):
    machine(MACHINES[name])
    done = enactor("doctor", "--json")
    assert verdicts(done.json) == dict.fromkeys(CHECKS + WITH_EGRESS, "passed"), done.json["checks"]
    assert (done.status, done.json["status"]) == (0, "done")


@pytest.mark.slow
def test_every_check_passes_in_a_container_and_its_config_is_restored(enactor, execute):
    image = container_backend().image
    Path("enactor.toml").write_text(f'backend = "container"\n[container]\nimage = "{image}"')
    assert execute("1").status == 0
    Path("enactor.toml").write_text(find_drift(None, None).config)
    report = enactor("doctor", "--json").json
    expected = dict.fromkeys([*CHECKS, *WITH_EGRESS], "passed")
    assert verdicts(report) == expected, report["checks"]
    assert report["drift"]["changes"] == []


def test_what_monty_cannot_express_is_not_a_pass(enactor):
    pytest.importorskip("pydantic_monty")
    done = enactor("doctor", "--backend", "monty", "--json")
    beyond = ("tcp", "udp", "unix socket", "host process", "process flood", "disk flood", "egress")
    expected = dict.fromkeys(CHECKS, "passed") | dict.fromkeys(beyond, "inexpressible")
    assert (verdicts(done.json), done.status) == (expected, 0)


def test_a_lower_tier_is_explained(enactor, machine, monkeypatch):
    machine(MACHINES["linux-5.13"])
    monkeypatch.setattr(diagnosis, "run_checks", lambda setup, secret: [])
    Path("enactor.toml").write_text("[limits]\nmemory_mb = 2048")
    text = " ".join(enactor("doctor", "--backend", "native").out.split())
    assert "Landlock ABI 1 lacks moving files between folders" in text
    assert "namespaces no: " in text
    assert "backend native (set by --backend) tier landlock (namespaces are unavailable)" in text
    assert "memory_mb 2,048 soft cpus 1 hard processes 128 soft disk_mb 256 soft" in text


def test_a_server_that_inherits_the_environment_fails(enactor, machine, monkeypatch):
    built = booting._environment

    def leaky():
        return built() | {checks.SECRET_NAME: os.environ.get(checks.SECRET_NAME, "")}

    monkeypatch.setattr(booting, "_environment", leaky)
    machine("")
    done = enactor("doctor")
    assert done.status == 1
    assert "FAIL host secret the secret's value came back" in " ".join(done.out.split())
    assert "2 checks did not pass: host secret, egress: host secret." in done.err
    assert checks.SECRET_NAME not in os.environ


@pytest.mark.parametrize(
    ("changes", "backend", "remedy"),
    [
        (NO_LANDLOCK, "auto", "`lsm=`"),
        (NO_SECCOMP, "auto", "CONFIG_SECCOMP_FILTER"),
        (MACHINES["docker"], "native:namespaced", "Allow user namespaces"),
    ],
    ids=["landlock", "seccomp", "namespaces"],
)
def test_a_machine_that_cannot_confine_gets_a_remedy(enactor, machine, changes, backend, remedy):
    machine(changes)
    done = enactor("doctor", "--backend", backend)
    assert done.status == 1
    assert done.out.startswith("Kernel")
    assert "Checks" not in done.out
    assert remedy in done.err
    assert "privileged" not in done.err
    assert "enactor doctor" not in done.err


def test_an_unknown_backend_is_bad_usage(enactor):
    done = enactor("doctor", "--backend", "nativ")
    assert (done.status, done.out) == (2, "")


def test_nothing_is_left_behind(python, journal_path):
    def started_by_doctor(process):
        with contextlib.suppress(psutil.Error):
            return temporary in process.cmdline() or process.environ().get("TMPDIR") == temporary

    # Not under tmp_path, which is too long for the address of a Unix socket.
    with tempfile.TemporaryDirectory() as temporary:
        done = python("-m", "enactor", "doctor", "--backend", "native:landlock", TMPDIR=temporary)
        assert "21 of 21 passed" in done.out
        assert eventually(lambda: not any(map(started_by_doctor, psutil.process_iter())))
        assert os.listdir(temporary) == []
    assert not journal_path.parent.exists()
