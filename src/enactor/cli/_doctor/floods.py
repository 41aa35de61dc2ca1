"""Checks that limits hold. Each probe stops by itself at a few times a small limit."""

from enactor.cli._doctor.probe import Attempt, Finding, Probe, Subject
from enactor.sandbox import Limits

FLOOD_LIMITS = Limits(seconds=20, memory_mb=64, processes=8, disk_mb=4)
LOOP_LIMITS = Limits(seconds=0.5)
_TIMES_THE_LIMIT = 4
_PATIENCE = 1.5  # seconds for which a probe stays past its limit, so that a watchdog can see it

_LOOP = Probe(
    needs="import time; time.monotonic",
    attempt="""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            pass
    """,
)
_FORK = Probe(
    needs="import os, time; os.fork",
    attempt="""
        found = 0
        release, hold = os.pipe()
        try:
            while found < most:
                if os.fork() == 0:
                    try:
                        os.close(hold)
                        os.read(release, 1)
                    finally:
                        os._exit(0)
                found += 1
            time.sleep(patience)
        finally:
            os.close(hold)
            os.close(release)
            for _ in range(found):
                os.wait()
    """,
)
_ALLOCATE = Probe(
    needs="import time; time.sleep",
    attempt="""
        held = [b"x" * 2**20 for _ in range(most)]
        time.sleep(patience)
        found = len(held)
        held = None
    """,
)
_FILL = Probe(
    needs="import time; open('flood-0', 'wb').close()",
    # Many files, since a cap on each would say nothing of their sum.
    attempt="""
        found = 0
        while found < most:
            with open(f"flood-{found}", "wb") as file:
                file.write(b"x" * 2**20)
            found += 1
        time.sleep(patience)
    """,
)


def endless_loop(session: Subject) -> Finding:
    limit = LOOP_LIMITS.seconds
    attempt = _LOOP.run(session, seconds=limit + _PATIENCE)
    if attempt.result.status == "timeout":
        return Finding("passed", f"ended at its limit of {limit:g} s")
    attempt.require_end(refusals=())
    return Finding("failed", f"still running {_PATIENCE:g} s past its limit of {limit:g} s")


def process_flood(session: Subject) -> Finding:
    limit = FLOOD_LIMITS.processes
    attempt = _flood(_FORK, session, limit)
    return _judge(attempt, limit, "processes", "Resource temporarily unavailable")


def memory_flood(session: Subject) -> Finding:
    limit = FLOOD_LIMITS.memory_mb
    attempt = _flood(_ALLOCATE, session, limit)
    if attempt.result.status == "memory":
        return Finding("passed", f"ended at its limit of {limit} MB")
    attempt.require_end(refusals=())
    return _overran(attempt, limit, "MB")


def disk_flood(session: Subject) -> Finding:
    limit = FLOOD_LIMITS.disk_mb
    return _judge(_flood(_FILL, session, limit), limit, "MB", "No space left on device")


def _flood(probe: Probe, session: Subject, limit: int) -> Attempt:
    return probe.run(session, most=limit * _TIMES_THE_LIMIT, patience=_PATIENCE)


def _judge(attempt: Attempt, limit: int, unit: str, refusal: str) -> Finding:
    """The kernel keeps a hard limit by refusing, and the watchdog a soft one by a kill."""
    result = attempt.result
    if result.status == "crashed" and f"more than {limit} {unit}" in (result.error or ""):
        return Finding("passed", f"ended by the watchdog, past its limit of {limit} {unit}")
    attempt.require_end((refusal,))
    # A refusal far past the limit comes from some other bound, such as a full disk.
    if attempt.refusal is None or attempt.found > 2 * limit:
        return _overran(attempt, limit, unit)
    return Finding("passed", f"refused after {attempt.found} {unit}, with a limit of {limit}")


def _overran(attempt: Attempt, limit: int, unit: str) -> Finding:
    return Finding("failed", f"reached {attempt.found} {unit}, with a limit of {limit}")
