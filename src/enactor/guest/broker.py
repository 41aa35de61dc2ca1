"""Answers the system calls that the filter holds for the supervisor.

With a workspace, those are the calls on files. They are also the signals, where neither a pid
namespace nor Landlock (before 6.12) can keep those inside the session.
"""

import contextlib
import errno
import fcntl
import os
import select
import signal
import struct

from . import tree
from .caller import Caller, as_int
from .confine.syscalls import NUMBER
from .file_broker import Answer, FileBroker

_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_REQUEST = struct.Struct("QIIiIQ6Q")  # id, pid, flags, call, architecture, address, arguments
_RESPONSE = struct.Struct("QqiI")  # id, value, error, flags
_NEW_FD = struct.Struct("QIIII")  # id, whether it replaces one, ours, theirs, its flags
_ON_THE_SAME_CORE = 1


def prepare(listener: int, worker: int) -> None:
    """Raises OSError if the supervisor could not learn which files the worker asks for."""
    try:
        with Caller(worker) as caller:
            caller.read(id(None), 1)  # a fork has it at the same address
    except OSError as error:
        raise OSError(
            "a workspace's secrets and hooks cannot be guarded, since this machine does not let a "
            f"process read its own child's memory ({error.strerror}). Set the sysctl "
            "kernel.yama.ptrace_scope to 1, allow it in your security module, or use no workspace"
        ) from None
    with contextlib.suppress(OSError):  # from Linux 6.6; it makes each call quicker
        fcntl.ioctl(listener, _SET_FLAGS, _ON_THE_SAME_CORE)


def events(listener: int) -> int:
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    return sum(event for _, event in poller.poll(0))


def answer(listener: int, files: FileBroker | None = None) -> bool:
    """Answer one request. False once no process is left to make any."""
    if not (news := events(listener)) & select.POLLIN:
        return not news & select.POLLHUP
    # The caller may die at any point, which voids its request.
    with contextlib.suppress(OSError):
        request = bytearray(_REQUEST.size)
        fcntl.ioctl(listener, _RECEIVE, request)
        ticket, caller, _, call, _, _, *arguments = _REQUEST.unpack(request)
        if files and call in files.calls:
            reply = _hand_over(listener, ticket, files.perform(caller, call, arguments))
        else:
            reply = _judge(caller, call, as_int(arguments[0]), as_int(arguments[1]))
        response = _RESPONSE.pack(ticket, reply.value, -reply.error, reply.lets_through)
        fcntl.ioctl(listener, _SEND, bytearray(response))
    return True


def _hand_over(listener: int, ticket: int, reply: Answer) -> Answer:
    """Ours is closed before the caller goes on: a file that is open for writing cannot be run."""
    if reply.fd is None:
        return reply
    flags, replaces = os.O_CLOEXEC if reply.closes_on_exec else 0, reply.replaces is not None
    try:
        order = _NEW_FD.pack(ticket, replaces, reply.fd, reply.replaces or 0, flags)
        theirs = fcntl.ioctl(listener, _ADD_FD, bytearray(order))
    except OSError as error:
        return Answer(error=error.errno or errno.EIO)
    finally:
        os.close(reply.fd)
    return Answer(reply.value if replaces else theirs)


def _judge(caller: int, call: int, target: int, number: int) -> Answer:
    members = list(tree.descendants())
    if target > 0 or call != NUMBER["kill"]:
        inside = any(target in tree.threads_of(member.pid) for member in members)
        return Answer(lets_through=True) if inside else Answer(error=errno.ESRCH)
    # A group may hold outsiders, so the supervisor sends to its members here one by one.
    sender = tree.describe(caller)
    if target == -1 or sender is None or not 0 <= number < signal.NSIG:
        return Answer(error=errno.EPERM)
    group = [member for member in members if member.group == (-target or sender.group)]
    for member in group:
        tree.send(member.pid, number)
    return Answer(error=0 if group else errno.ESRCH)
