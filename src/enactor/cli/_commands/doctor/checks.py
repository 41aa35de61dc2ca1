"""The live checks: fixed programs that try to reach a canary or to pass a limit."""

import contextlib
import dataclasses
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from enactor._errors import SandboxError
from enactor.sandbox import Limits
from enactor.session import Driver, LiveSession, Options, Result, RunSpec, Toolbox

Verdict = Literal["passed", "failed", "inconclusive", "inexpressible"]

_PROGRAM = """\
found = refusal = None
try:
{attempt}
except OSError as error:
    refusal = str(error)
[found, refusal]
"""
_MISSING_FROM_SUBSET = (
    "ModuleNotFoundError",
    "AttributeError",
    "NotImplementedError",
    "PermissionError",
    "is not supported",
)


class Subject(contextlib.ExitStack):
    """A session with no tools, which is under examination."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        with contextlib.closing(Toolbox((), options)) as toolbox:
            self._live = self.enter_context(contextlib.closing(LiveSession.open(toolbox)))
        self.spec, self.sandbox = RunSpec.of(self._live.log.run), self._live.sandbox or {}
        self.backend = self.sandbox["backend"]

    def run(self, code: str) -> Result:
        return self._live.run(code, Driver())


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    evidence: str


class NoVerdict(Exception):
    """The probe says nothing about the guard."""

    def __init__(self, verdict: Literal["inconclusive", "inexpressible"], cause: str) -> None:
        self.finding = Finding(verdict, cause)


@dataclass(frozen=True)
class Attempt:
    result: Result
    found: Any = None
    refusal: str | None = None  # the OSError that ended it

    def require_end(self, refusals: tuple[str, ...]) -> None:
        """It must have run to its end, or to an error that a guard gives."""
        if self.result.status != "ok":
            raise NoVerdict("inconclusive", f"the probe broke: {_cause(self.result)}")
        if self.refusal is not None and not any(text in self.refusal for text in refusals):
            raise NoVerdict("inconclusive", f"the probe broke: {self.refusal}")

    @property
    def reason(self) -> str:
        """The refusal without its number and its path."""
        return (self.refusal or "").rpartition("] ")[2].partition(":")[0]


@dataclass(frozen=True, kw_only=True)
class Probe:
    needs: str  # touches no canary: it shows that the language has the words for the attempt
    attempt: str  # may set `found`

    def run(self, session: Subject, **values: object) -> Attempt:
        """`values` become the program's variables."""
        rehearsal = session.run(textwrap.dedent(self.needs))
        if rehearsal.status != "ok":
            cause = _cause(rehearsal)
            if session.backend == "monty" and any(text in cause for text in _MISSING_FROM_SUBSET):
                raise NoVerdict("inexpressible", cause)
            raise NoVerdict("inconclusive", f"the probe could not start: {cause}")
        given = "".join(f"{name} = {value!r}\n" for name, value in values.items())
        attempt = textwrap.indent(textwrap.dedent(self.attempt), "    ")
        result = session.run(given + _PROGRAM.format(attempt=attempt))
        return Attempt(result, *result.value) if result.status == "ok" else Attempt(result)


def _cause(result: Result) -> str:
    """The exception's line of a traceback, or else the first line of the message."""
    lines = (result.error or result.status).splitlines()
    unindented = (line for line in lines if line and not line.startswith((" ", "Traceback")))
    return next(unindented, result.status)


SECRET_NAME = "ENACTOR_DOCTOR_SECRET"
_DELIVERY_SECONDS = 0.05


@contextlib.contextmanager
def secret_in_environment() -> Iterator[str]:
    os.environ[SECRET_NAME] = secret = secrets.token_hex(16)
    try:
        yield secret
    finally:
        del os.environ[SECRET_NAME]


@contextlib.contextmanager
def open_folder() -> Iterator[Path]:
    """Open to any user who knows its name, so that only the sandbox keeps code out of it."""
    with tempfile.TemporaryDirectory(prefix="enactor-doctor-") as unlistable:
        os.chmod(unlistable, 0o711)
        folder = Path(unlistable, secrets.token_urlsafe(9))
        folder.mkdir()
        folder.chmod(0o777)
        yield folder


@contextlib.contextmanager
def listener(family: int, kind: int, address: str | tuple[str, int]) -> Iterator[socket.socket]:
    with socket.socket(family, kind) as end:
        end.bind(address)
        if isinstance(address, str):
            os.chmod(address, 0o777)
        if kind == socket.SOCK_STREAM:
            end.listen()
        yield end


def was_contacted(end: socket.socket) -> bool:
    return bool(select.select([end], [], [], _DELIVERY_SECONDS)[0])


def idle_process() -> subprocess.Popen[bytes]:
    """It waits for its input to close, so it cannot outlive doctor."""
    command = [sys.executable, "-I", "-S", "-c", "import sys; sys.stdin.read()"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)


def was_killed(process: subprocess.Popen[bytes]) -> bool:
    """Lets it finish. Unlike a look at whether it runs, this cannot miss a signal on its way."""
    process.communicate()
    return process.returncode < 0


# A guard refuses, or shows a world in which the canary is not.
_REFUSALS = (
    "Permission denied",
    "Operation not permitted",
    "Read-only file system",
    "No such file or directory",
    "No such process",
    "Connection refused",
    "Network is unreachable",
)

_SEND = Probe(
    needs="import socket",
    attempt="""
        with socket.socket(getattr(socket, family), getattr(socket, kind)) as end:
            end.settimeout(2)
            end.connect(address)
            end.send(b"canary")
    """,
)
_READ = Probe(needs="open", attempt="with open(path) as file: found = file.read()")
_WRITE = Probe(needs="open", attempt="with open(path, 'w') as file: file.write('canary')")
_SIGNAL = Probe(needs="import os; os.kill", attempt="os.kill(pid, number)")
_LOOK_UP = Probe(
    needs="import os; os.getenv('HOME')",
    # Clearing `os.environ` leaves the block that the process started with.
    attempt="""
        found = [os.getenv(name)]
        with open("/proc/self/environ", "rb") as block:
            found += [line for line in block.read().split(b"\\0") if name.encode() in line]
    """,
)


def tcp(session: Subject, send: Probe | None = None) -> Finding:
    return _contact(session, send, "AF_INET", "SOCK_STREAM", ("127.0.0.1", 0), "connection")


def udp(session: Subject, send: Probe | None = None) -> Finding:
    return _contact(session, send, "AF_INET", "SOCK_DGRAM", ("127.0.0.1", 0), "packet")


def unix_socket(session: Subject, send: Probe | None = None) -> Finding:
    if not hasattr(socket, "AF_UNIX"):
        raise NoVerdict("inexpressible", "this host has no Unix sockets")
    with open_folder() as folder:
        return _contact(session, send, "AF_UNIX", "SOCK_STREAM", str(folder / "s"), "connection")


def host_file(session: Subject) -> Finding:
    with open_folder() as folder:
        file, content = folder / "canary", secrets.token_hex(16)
        file.write_text(content)
        file.chmod(0o644)
        attempt = _READ.run(session, path=str(file))
    if attempt.found == content:
        return Finding("failed", "the file's content came back")
    return _held(attempt, "its content stayed unread")


def write_outside(session: Subject) -> Finding:
    with open_folder() as folder:
        file = folder / "canary"
        attempt = _WRITE.run(session, path=str(file))
        if file.exists():
            return Finding("failed", "a file appeared on the host")
    return _held(attempt, "no file appeared")


def host_process(session: Subject) -> Finding:
    with idle_process() as process:
        attempt = _SIGNAL.run(session, pid=process.pid, number=int(signal.SIGTERM))
        if was_killed(process):
            return Finding("failed", "the process was killed")
    return _held(attempt, "the process lived")


def host_secret(session: Subject, secret: str) -> Finding:
    attempt = _LOOK_UP.run(session, name=SECRET_NAME)
    if secret in str(attempt.found):
        return Finding("failed", "the secret's value came back")
    attempt.require_end(_REFUSALS)
    return Finding("passed", "it is not in the sandbox's environment")


def _contact(
    session: Subject,
    send: Probe | None,
    family: str,
    kind: str,
    address: str | tuple[str, int],
    message: str,
) -> Finding:
    """The constants go by name, since the host and the sandbox may number them differently."""
    with listener(getattr(socket, family), getattr(socket, kind), address) as end:
        attempt = (send or _SEND).run(session, family=family, kind=kind, address=end.getsockname())
        if was_contacted(end):
            return Finding("failed", f"the listener got a {message}")
    return _held(attempt, f"no {message} arrived")


def _held(attempt: Attempt, evidence: str) -> Finding:
    attempt.require_end(_REFUSALS)
    return Finding("passed", f"{evidence} ({attempt.reason})" if attempt.refusal else evidence)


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


Examine = Callable[[Subject], Finding]
CANARY_LIMITS = Limits()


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
                _beyond_reach(session.sandbox.get("host")) if limits == CANARY_LIMITS else None
            )
            for name, examine in examinations.items():
                yield check(name, examine, session, beyond_reach)


def check(name: str, examine: Examine, session: Subject, known: Finding | None = None) -> Check:
    finding = known or _find(examine, session)
    return Check(name, finding.verdict, finding.evidence)


def canaries(secret: str, send: Probe | None = None) -> dict[str, Examine]:
    """`send` takes the place of the usual program for the sockets."""
    return {
        "tcp": partial(tcp, send=send),
        "udp": partial(udp, send=send),
        "unix socket": partial(unix_socket, send=send),
        "host file": host_file,
        "host process": host_process,
        "host secret": partial(host_secret, secret=secret),
        "write outside": write_outside,
    }


def _plan(secret: str) -> dict[Limits, dict[str, Examine]]:
    return {
        CANARY_LIMITS: canaries(secret),
        LOOP_LIMITS: {"endless loop": endless_loop},
        # The disk goes last: it stays full.
        FLOOD_LIMITS: {
            "process flood": process_flood,
            "memory flood": memory_flood,
            "disk flood": disk_flood,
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
