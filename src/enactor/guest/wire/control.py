"""Messages between the host, the fork server and supervisors. Code never holds these sockets."""

import socket
import struct
import sys
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from .values import decode, encode

SCRATCH_PREFIX = "enactor-scratch-"
_MAX_MESSAGE = 64 * 1024
NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
# A container's host may be a Mac, whose Unix sockets do not keep messages apart.
_IS_STREAM = sys.platform != "linux"
_LENGTH = struct.Struct("<I")

# These go on a pipe that a supervisor reads only when it is awake anyway, so that telling it
# costs an action no context switch.
PACE = struct.Struct("<cI")  # one of the four below, and the last action that the host accepted
RUNNING, IDLE, PAUSED, RESUMED = b"R", b"I", b"P", b"C"


class Spec(TypedDict):
    """All that the fork server learns about a session."""

    tier: str
    scratch: str
    seconds: float
    memory_mb: int
    cpus: list[int]
    processes: int
    disk_mb: int
    workspace: NotRequired[str | None]
    read_only: NotRequired[bool]
    copy: NotRequired[str]  # the host's path of the private copy that code works in, if it does
    workspace_source: NotRequired[str]  # what to mount there, if not the folder itself
    folder_marks: NotRequired[list[int]]  # the inode and time by which a container knows it
    protected: NotRequired[list[str]]  # what stays read-only; for a container, relative paths
    expose: NotRequired[list[str]]
    umask: NotRequired[int]
    egress: NotRequired[list[str]]  # only for the wording of refusals
    authority: NotRequired[str]  # the certificate by which code trusts the proxy
    authority_path: NotRequired[str]  # where a container is to put it
    packages: NotRequired[list[str]]


def writable_workspace(spec: Spec) -> str | None:
    return None if spec.get("read_only") else spec.get("workspace")


def pair() -> tuple[socket.socket, socket.socket]:
    kind = socket.SOCK_STREAM if _IS_STREAM else socket.SOCK_SEQPACKET
    return socket.socketpair(socket.AF_UNIX, kind)


def framed(message: bytes) -> bytes:
    """As it is to be written to one of a `pair`, in one piece."""
    return _LENGTH.pack(len(message)) + message if _IS_STREAM else message


def send(peer: socket.socket, kind: str, fds: Sequence[int] = (), **fields: object) -> None:
    rights = b"".join(fd.to_bytes(4, "little") for fd in fds)
    extra = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)] if fds else []
    peer.sendmsg([framed(encode({"kind": kind, **fields}))], extra, NO_SIGPIPE)


def receive(peer: socket.socket, max_fds: int = 0) -> dict[str, Any]:
    """The next message, with its `fds`. Its kind is "gone" once the other end has closed."""
    size = _LENGTH.size if _IS_STREAM else _MAX_MESSAGE
    try:
        try:
            data, fds, _, _ = socket.recv_fds(peer, size, max_fds)
        except ConnectionResetError:  # reported once, ahead of what the peer sent before it left
            data, fds, _, _ = socket.recv_fds(peer, size, max_fds)
        if _IS_STREAM and data:
            data = peer.recv(*_LENGTH.unpack(data))
    except ConnectionError:
        data = b""
    return {**decode(data), "fds": fds} if data else {"kind": "gone"}
