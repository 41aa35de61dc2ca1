"""Checks that code cannot reach the host. The canary has the last word, whatever the probe says."""

import secrets
import signal
import socket

from enactor.cli._doctor import canaries
from enactor.cli._doctor.probe import Attempt, Finding, NoVerdict, Probe, Subject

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


def tcp(session: Subject) -> Finding:
    return _contact(session, "AF_INET", "SOCK_STREAM", ("127.0.0.1", 0), "connection")


def udp(session: Subject) -> Finding:
    return _contact(session, "AF_INET", "SOCK_DGRAM", ("127.0.0.1", 0), "packet")


def unix_socket(session: Subject) -> Finding:
    if not hasattr(socket, "AF_UNIX"):
        raise NoVerdict("inexpressible", "this host has no Unix sockets")
    with canaries.open_folder() as folder:
        return _contact(session, "AF_UNIX", "SOCK_STREAM", str(folder / "s"), "connection")


def host_file(session: Subject) -> Finding:
    with canaries.open_folder() as folder:
        file, content = folder / "canary", secrets.token_hex(16)
        file.write_text(content)
        file.chmod(0o644)
        attempt = _READ.run(session, path=str(file))
    if attempt.found == content:
        return Finding("failed", "the file's content came back")
    return _held(attempt, "its content stayed unread")


def write_outside(session: Subject) -> Finding:
    with canaries.open_folder() as folder:
        file = folder / "canary"
        attempt = _WRITE.run(session, path=str(file))
        if file.exists():
            return Finding("failed", "a file appeared on the host")
    return _held(attempt, "no file appeared")


def host_process(session: Subject) -> Finding:
    with canaries.idle_process() as process:
        attempt = _SIGNAL.run(session, pid=process.pid, number=int(signal.SIGTERM))
        if canaries.was_killed(process):
            return Finding("failed", "the process was killed")
    return _held(attempt, "the process lived")


def host_secret(session: Subject, secret: str) -> Finding:
    attempt = _LOOK_UP.run(session, name=canaries.SECRET_NAME)
    if secret in str(attempt.found):
        return Finding("failed", "the secret's value came back")
    attempt.require_end(_REFUSALS)
    return Finding("passed", "it is not in the sandbox's environment")


def _contact(
    session: Subject, family: str, kind: str, address: str | tuple[str, int], message: str
) -> Finding:
    """The constants go by name, since the host and the sandbox may number them differently."""
    with canaries.listener(getattr(socket, family), getattr(socket, kind), address) as end:
        attempt = _SEND.run(session, family=family, kind=kind, address=end.getsockname())
        if canaries.was_contacted(end):
            return Finding("failed", f"the listener got a {message}")
    return _held(attempt, f"no {message} arrived")


def _held(attempt: Attempt, evidence: str) -> Finding:
    attempt.require_end(_REFUSALS)
    return Finding("passed", f"{evidence} ({attempt.reason})" if attempt.refusal else evidence)
