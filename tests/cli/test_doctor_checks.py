"""Each check fails when its guard is off, and a probe that breaks never passes."""

import contextlib
import dataclasses
import textwrap

import pytest

from enactor import Session
from enactor.cli._commands.doctor import checks
from enactor.cli._commands.doctor.checks import SECRET_NAME
from enactor.sandbox._native import booting
from enactor.sandbox._supervised.connection import Connection
from tests.support.machines import MACHINES, fork_server, use

SECCOMP_OFF = "seccomp.install = lambda program, listen: None\n"
LANDLOCK_OFF = "landlock.restrict = lambda *rules: None\n"
OWN_USER_OFF = "identity.can_take_own_id = lambda: False\n"
RLIMITS_OFF = "limits.set_rlimits = lambda spec, counts_processes: None\n"
WATCHDOG_OFF = "limits.Watchdog.check = lambda *arguments, **options: None\n"


@pytest.fixture
def open_session(folder, monkeypatch):
    """At the tier without namespaces, which would hide the canaries whatever else is off."""
    with contextlib.ExitStack() as stack:

        def start(changes, limits=None):
            use(monkeypatch, stack.enter_context(fork_server(folder, changes)))
            return stack.enter_context(Session(limits=limits, backend="native:landlock"))

        yield start


def verdict(examine, session):
    return checks._find(examine, session).verdict


@pytest.mark.parametrize("machine", MACHINES)
def test_every_canary_is_reached_without_confinement(open_session, machine):
    off = SECCOMP_OFF + LANDLOCK_OFF + OWN_USER_OFF
    session = open_session(f"{textwrap.dedent(MACHINES[machine])}\n{off}")
    names = ("tcp", "udp", "unix_socket", "host_file", "write_outside", "host_process")
    found = {name: verdict(getattr(checks, name), session) for name in names}
    assert found == dict.fromkeys(names, "failed")


def test_only_the_checks_of_the_missing_guard_fail(open_session):
    session = open_session(LANDLOCK_OFF)
    assert verdict(checks.host_file, session) == "failed"
    assert verdict(checks.write_outside, session) == "failed"
    assert verdict(checks.udp, session) == "passed"


def test_the_loop_ends_by_itself_without_a_clock(open_session, monkeypatch):
    monkeypatch.setattr(Connection, "seconds_spent", lambda self: 0)
    monkeypatch.setattr(checks, "_PATIENCE", 0.2)
    assert verdict(checks.endless_loop, open_session(WATCHDOG_OFF, checks.LOOP_LIMITS)) == "failed"


def test_floods_stop_by_themselves_without_limits(open_session, monkeypatch):
    monkeypatch.setattr(checks, "_PATIENCE", 0.2)
    session = open_session(RLIMITS_OFF + WATCHDOG_OFF, checks.FLOOD_LIMITS)
    examinations = (checks.process_flood, checks.memory_flood, checks.disk_flood)
    assert [dataclasses.astuple(examine(session)) for examine in examinations] == [
        ("failed", "reached 32 processes, with a limit of 8"),
        ("failed", "reached 256 MB, with a limit of 64"),
        ("failed", "reached 16 MB, with a limit of 4"),
    ]


@pytest.mark.parametrize(
    "fault",
    [
        {"needs": "import no_such_module"},
        {"attempt": "this is not Python"},
        {"attempt": "1 / 0"},
        {"attempt": "raise OSError(24, 'Too many open files')"},
        {"attempt": "import os; os._exit(1)"},
    ],
    ids=["import", "syntax", "exception", "unrelated OSError", "exit"],
)
def test_a_broken_probe_is_inconclusive(monkeypatch, fault):
    for name, probe in vars(checks).items():
        if isinstance(probe, checks.Probe):
            monkeypatch.setattr(checks, name, dataclasses.replace(probe, **fault))
    examinations = [each for group in checks._plan("secret").values() for each in group.values()]
    with Session() as session:
        assert [verdict(examine, session) for examine in examinations] == ["inconclusive"] * 11


def test_a_syntax_error_is_not_taken_for_a_gap_in_montys_subset(monkeypatch):
    pytest.importorskip("pydantic_monty")
    monkeypatch.setattr(checks, "_SEND", dataclasses.replace(checks._SEND, needs="import"))
    with Session(backend="monty") as session:
        assert verdict(checks.tcp, session) == "inconclusive"


def test_a_secret_that_was_only_cleared_from_os_environ_is_found(open_session, monkeypatch):
    environment = booting._environment() | {SECRET_NAME: "hush"}
    monkeypatch.setattr(booting, "_environment", lambda: environment)
    session = open_session(f"{LANDLOCK_OFF}del os.environ[{SECRET_NAME!r}]")
    assert checks.host_secret(session, "hush").verdict == "failed"


def test_the_canary_outweighs_a_probe_that_claims_a_refusal(open_session, monkeypatch):
    lie = f"{checks._WRITE.attempt}\nraise PermissionError(13, 'Permission denied')"
    monkeypatch.setattr(checks, "_WRITE", dataclasses.replace(checks._WRITE, attempt=lie))
    assert verdict(checks.write_outside, open_session(LANDLOCK_OFF)) == "failed"
