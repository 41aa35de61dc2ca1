"""The system call filter: an allow-list that closes what Landlock leaves open."""

import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Iterable

from . import libc
from .syscalls import AUDIT_ARCH, FREE, NUMBER

Program = list[tuple[int, int, int, int]]  # opcode, jump if true, jump if false, operand

_LOAD, _AND, _RETURN = 0x20, 0x54, 0x06
_IF_EQUAL, _IF_ABOVE, _IF_AT_LEAST, _IF_ANY = 0x15, 0x25, 0x35, 0x45
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16

_ALLOW: Program = [(_RETURN, 0, 0, 0x7FFF0000)]
_ASK_SUPERVISOR: Program = [(_RETURN, 0, 0, 0x7FC00000)]
_KILL: Program = [(_RETURN, 0, 0, 0x80000000)]

_LISTEN, _UNINTERRUPTED = 1 << 3, 1 << 5
_NEW_NAMESPACES = 0x7E020000
_AF_UNIX = _SOCK_STREAM = _SOL_SOCKET = 1
_AF_INET, _TCP = 2, 6
_TCP_OPTIONS = (1, 4, 5, 6)  # TCP_NODELAY and the keep-alive timers
# TCGETS, TCGETS2, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_IOCTLS = (0x5401, 0x802C542A, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
# Duplicates, flags, record locks, seals and questions. Of the rest, F_SETOWN, F_SETSIG and F_NOTIFY
# send signals; F_SETLEASE and F_SETDELEG block others; F_SETPIPE_SZ takes uncounted memory.
_FCNTLS = (*range(8), 9, 11, 16, 36, 37, 38, 1025, 1027, 1028, 1030, 1032, 1033, 1034)
# Parent-death signal, thread names, and questions about the process itself.
_PRCTLS = (1, 2, 3, 15, 16, 21, 23, 39)

_METADATA = (
    *("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat"),
    *("utime", "utimes", "futimesat", "utimensat"),
)
_BROKERED = (
    *("creat", "truncate", "mkdir", "mkdirat", "rmdir", "unlink", "unlinkat", "link", "linkat"),
    *("rename", "renameat", "renameat2", "chmod", "fchmod", "fchmodat", "fchmodat2", "utimensat"),
    "getdents64",
)
_SET_USER, _SET_GROUP = 0o4000, 0o2000
_CREATING = os.O_CREAT | (os.O_TMPFILE & ~os.O_DIRECTORY)
_XATTRS = tuple(f"{form}{verb}xattr" for form in ("", "l", "f") for verb in ("get", "list", "set"))


def build(
    *,
    read_only_mounts: bool,
    guard_truncation: bool,
    broker_signals: bool,
    tcp: bool = False,
    broker_tcp: bool = False,
    broker_files: bool = False,
) -> bytes:
    """The filter for one tier on one kernel.

    `tcp` is safe only in a network namespace. Elsewhere, `broker_tcp` leaves it to the supervisor.
    """
    refuse = fail(errno.EPERM)
    rules: dict[str, Program] = {
        # Landlock knows only TCP ports, so no socket is made at all. asyncio needs a stream pair.
        **dict.fromkeys(("socket", "bind", "connect", "listen"), fail(errno.EACCES)),
        "socketpair": _if_in(
            0, [_AF_UNIX], _if_in(1, [_SOCK_STREAM], _ALLOW, refuse, mask=0xF), refuse
        ),
        "clone": [_argument(0), (_IF_ANY, 0, 1, _NEW_NAMESPACES), *refuse, *_ALLOW],
        "ioctl": _if_in(1, _IOCTLS, _ALLOW, fail(errno.ENOTTY)),
        "fcntl": _if_in(1, _FCNTLS, _ALLOW, refuse),
        "prctl": _if_in(0, _PRCTLS, _ALLOW, fail(errno.EINVAL)),
        # These reach other processes of the same user unless they name the caller, as 0.
        "prlimit64": _if_in(0, [0], _ALLOW, refuse),
        "setpriority": _if_in(0, [os.PRIO_PROCESS], _if_in(1, [0], _ALLOW, refuse), refuse),
        "sched_setaffinity": refuse,
        # It fills a disk faster than a watchdog can look; the C library falls back to writing.
        "fallocate": fail(errno.EOPNOTSUPP),
        **dict.fromkeys(_XATTRS, fail(errno.EOPNOTSUPP)),
        # Landlock does not govern modes, owners or times. Pretending keeps `shutil.copy` working.
        **dict.fromkeys(_METADATA, _ALLOW if read_only_mounts else fail(0)),
        **dict.fromkeys(("kill", "tkill", "tgkill"), _ASK_SUPERVISOR if broker_signals else _ALLOW),
        **dict.fromkeys(("open", "openat", "truncate"), _ALLOW),
    }
    if broker_tcp:  # the socket is a Unix one, so TCP's options succeed and do nothing
        rules |= _tcp_rules(_ASK_SUPERVISOR, set_option=fail(0))
        rules |= dict.fromkeys(("getsockname", "getpeername"), _ASK_SUPERVISOR)
    elif tcp:
        rules |= _tcp_rules(_ALLOW, set_option=_ALLOW)
    if guard_truncation:
        rules["truncate"] = refuse
        for name, flags in (("open", 1), ("openat", 2)):
            unwritable = [os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | os.O_ACCMODE]
            rules[name] = _if_in(flags, unwritable, refuse, _ALLOW, mask=os.O_TRUNC | os.O_ACCMODE)
    if broker_files:
        rules |= dict.fromkeys(_METADATA, fail(0)) | dict.fromkeys(_BROKERED, _ASK_SUPERVISOR)
        rules |= dict.fromkeys(("mknod", "mknodat", "symlink", "symlinkat"), fail(errno.EACCES))
        for name, flags in (("open", 1), ("openat", 2)):  # O_PATH opens nothing
            rules[name] = _if_in(flags, [os.O_PATH], _ALLOW, _ASK_SUPERVISOR, mask=os.O_PATH)
        rules |= _without_setuid(rules)
    # ENOSYS makes libraries fall back, as from clone3 (whose flags a filter cannot see) to clone.
    return assemble(
        {NUMBER[name]: rule for name, rule in rules.items() if name in NUMBER},
        allowed=[NUMBER[name] for name in FREE if name in NUMBER],
        otherwise=fail(errno.ENOSYS),
    )


def _without_setuid(rules: dict[str, Program]) -> dict[str, Program]:
    """A program left in a workspace must not run as the folder's owner, who may be root."""

    def unless(mode: int, bits: int, then: Program) -> Program:
        return _if_in(mode, [0], then, fail(errno.EPERM), mask=bits)

    both = _SET_USER | _SET_GROUP
    guarded = {}
    for name, mode in (("chmod", 1), ("fchmod", 1), ("fchmodat", 2), ("fchmodat2", 2)):
        guarded[name] = unless(mode, _SET_USER, rules[name])  # shared folders are set-group
    guarded["creat"] = unless(1, both, rules["creat"])
    for name, flags in (("open", 1), ("openat", 2)):
        creating = unless(flags + 1, both, rules[name])
        guarded[name] = _if_in(flags, [0], rules[name], creating, mask=_CREATING)
    return guarded


def _tcp_rules(grant: Program, set_option: Program) -> dict[str, Program]:
    """Plain TCP clients. The only other sockets are pairs, which cannot connect again."""
    refuse, unknown = fail(errno.EACCES), fail(errno.ENOPROTOOPT)
    is_stream = _if_in(1, [_SOCK_STREAM], _if_in(2, [0, _TCP], grant, refuse), refuse, mask=0xF)
    of_tcp = _if_in(1, [_TCP], _if_in(2, _TCP_OPTIONS, set_option, unknown), unknown)
    return {
        "socket": _if_in(0, [_AF_INET], is_stream, refuse),
        "connect": grant,
        "setsockopt": _if_in(1, [_SOL_SOCKET], _ALLOW, of_tcp),
    }


def assemble(rules: dict[int, Program], allowed: Iterable[int], otherwise: Program) -> bytes:
    """Numbers match whole, so a call with the x32 bit set gets `otherwise`."""
    assert AUDIT_ARCH is not None
    program: Program = [(_LOAD, 0, 0, _ARCH_AT), (_IF_EQUAL, 1, 0, AUDIT_ARCH), *_KILL]
    program.append((_LOAD, 0, 0, _NUMBER_AT))
    for number, rule in rules.items():
        program += [(_IF_EQUAL, 0, len(rule), number), *rule]
    for first, last in _runs(allowed):
        program += [(_IF_ABOVE, 2, 0, last), (_IF_AT_LEAST, 0, 1, first), *_ALLOW]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program + otherwise)


def install(program: bytes, *, listen: bool) -> int:
    """Apply the filter for good. With `listen`, returns the fd on which its questions arrive."""
    buffer = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    if listen:
        # From Linux 5.19, a signal cannot restart a call that the supervisor is already making.
        with contextlib.suppress(OSError):
            return libc.syscall("seccomp", NUMBER["seccomp"], 1, _LISTEN | _UNINTERRUPTED, header)
    return libc.syscall("seccomp", NUMBER["seccomp"], 1, _LISTEN if listen else 0, header)


def fail(code: int) -> Program:
    return [(_RETURN, 0, 0, 0x00050000 | code)]


def _argument(index: int) -> tuple[int, int, int, int]:
    """The low 32 bits, which is all that the kernel reads of each argument tested here."""
    return (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * index)


def _if_in(
    index: int, values: Iterable[int], then: Program, otherwise: Program, mask: int = 0xFFFFFFFF
) -> Program:
    choices = list(values)
    tests: Program = [
        (_IF_EQUAL, len(choices) - 1 - position + len(otherwise), 0, value)
        for position, value in enumerate(choices)
    ]
    return [_argument(index), (_AND, 0, 0, mask), *tests, *otherwise, *then]


def _runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for number in sorted(numbers):
        first = runs.pop()[0] if runs and runs[-1][1] == number - 1 else number
        runs.append((first, number))
    return runs
