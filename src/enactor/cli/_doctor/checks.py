"""The live checks, in order, and the sessions that they run in."""

import dataclasses
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from enactor._errors import SandboxError
from enactor.cli._doctor import floods, isolation
from enactor.cli._doctor.probe import Finding, NoVerdict, Subject, Verdict
from enactor.sandbox import Limits
from enactor.session import Options

Examine = Callable[[Subject], Finding]
_CANARY_LIMITS = Limits()


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Verdict
    evidence: str


def run_checks(options: Options, secret: str) -> Iterator[Check]:
    """With the backend and preload of `options`, but with limits small enough to pass safely."""
    for limits, examinations in _plan(secret).items():
        with Subject(dataclasses.replace(options, limits=limits)) as session:
            beyond_reach = (
                _beyond_reach(session.sandbox.get("host")) if limits == _CANARY_LIMITS else None
            )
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


def _beyond_reach(host: str | None) -> Finding | None:
    """The canaries are on this machine, so code on another would pass whatever its guards."""
    if host in (None, socket.gethostname()):
        return None
    return Finding("inexpressible", f"the sandbox is on {host}: run `enactor doctor` there")


def _find(examine: Examine, session: Subject) -> Finding:
    try:
        return examine(session)
    except NoVerdict as error:
        return error.finding
    except SandboxError as error:
        return Finding("inconclusive", f"the sandbox was lost: {error}")
    except OSError as error:
        return Finding("inconclusive", f"the canary could not be set up: {error}")
