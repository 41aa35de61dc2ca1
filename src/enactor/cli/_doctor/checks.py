"""The live checks, in order, and the sessions that they run in."""

import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from enactor._errors import SandboxError
from enactor.cli._doctor import floods, isolation
from enactor.cli._doctor.probe import Finding, NoVerdict, Verdict
from enactor.journal import IN_MEMORY
from enactor.sandbox import Limits
from enactor.session import Session, Setup

Examine = Callable[[Session], Finding]
_CANARY_LIMITS = Limits()


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Verdict
    evidence: str


def run_checks(setup: Setup, secret: str) -> Iterator[Check]:
    """With the backend and preload of `setup`, but with limits small enough to pass safely."""
    for limits, examinations in _plan(secret).items():
        with Session(
            limits=limits, backend=setup.backend, preload=setup.preload, journal=IN_MEMORY
        ) as session:
            beyond_reach = _beyond_reach(session) if limits == _CANARY_LIMITS else None
            for name, examine in examinations.items():
                finding = beyond_reach or _find(examine, session)
                yield Check(name, finding.verdict, finding.evidence)


def _plan(secret: str) -> dict[Limits, dict[str, Examine]]:
    return {
        _CANARY_LIMITS: {
            "tcp": isolation.tcp,
            "udp": isolation.udp,
            "unix socket": isolation.unix_socket,
            "host file": isolation.host_file,
            "host process": isolation.host_process,
            "host secret": partial(isolation.host_secret, secret=secret),
            "write outside": isolation.write_outside,
        },
        floods.LOOP_LIMITS: {"endless loop": floods.endless_loop},
        # The disk goes last: it stays full.
        floods.FLOOD_LIMITS: {
            "process flood": floods.process_flood,
            "memory flood": floods.memory_flood,
            "disk flood": floods.disk_flood,
        },
    }


def _beyond_reach(session: Session) -> Finding | None:
    """The canaries are on this machine, so code on another would pass whatever its guards."""
    host = (session._core.runtime.interpreter.config or {}).get("host", socket.gethostname())
    if host == socket.gethostname():
        return None
    return Finding("inexpressible", f"the sandbox is on {host}: run `enactor doctor` there")


def _find(examine: Examine, session: Session) -> Finding:
    try:
        return examine(session)
    except NoVerdict as error:
        return error.finding
    except SandboxError as error:
        return Finding("inconclusive", f"the sandbox was lost: {error}")
    except OSError as error:
        return Finding("inconclusive", f"the canary could not be set up: {error}")
