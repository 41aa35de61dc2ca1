"""Landlock: an allow-list of files, no network, and no signals or sockets across its edge."""

import errno
import os
import stat
import struct
from collections.abc import Iterable

from . import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_REMOVE_DIR, _REMOVE_FILE, _MAKE_DIR, _MAKE_REG = 1 << 4, 1 << 5, 1 << 7, 1 << 8
_REFER, _TRUNCATE = 1 << 13, 1 << 14
_CONNECT_TCP = 1 << 1

_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READ = _EXECUTE | _READ_FILE | _READ_DIR
# No symbolic links, FIFOs, sockets or devices: they are traps for whoever reads the folder later.
_WRITE = _READ | _ON_FILES | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_REG | _REFER

TRUNCATE_ABI = 3
SCOPE_ABI = 6
# How many rights each version added. Rights are bits, in the order in which they came.
_NEW_FILE_RIGHTS = {1: 13, 2: 1, TRUNCATE_ABI: 1, 5: 1, 9: 1}  # 5: devices; 9: named sockets
_NEW_NETWORK_RIGHTS = {4: 2, 10: 2}  # TCP, then UDP
_NEW_SCOPES = {SCOPE_ABI: 2}


def abi() -> int:
    """The newest Landlock version that the kernel keeps. Raises OSError where there is none.

    A kernel with backports can claim more: some of RHEL 9's say 6, and refuse its scopes.
    """
    version = libc.syscall("landlock_create_ruleset", _CREATE_RULESET, None, 0, 1)
    while True:
        try:
            os.close(_create_ruleset(version))
            return version
        except OSError as error:
            if version == 1 or error.errno not in (errno.EINVAL, errno.E2BIG):
                raise
        version -= 1


def handled(version: int) -> list[int]:
    """All the file rights, network rights and scopes of a version. One left out stays allowed."""
    return [
        (1 << sum(count for since, count in added.items() if since <= version)) - 1
        for added in (_NEW_FILE_RIGHTS, _NEW_NETWORK_RIGHTS, _NEW_SCOPES)
    ]


def restrict(
    version: int, readable: Iterable[str], writable: Iterable[str], port: int | None = None
) -> None:
    """Confine the calling thread and its descendants for good. They may connect to `port`."""
    files, network, _ = handled(version)
    ruleset = _create_ruleset(version)
    for paths, rights in ((readable, _READ), (writable, _WRITE)):
        for path in paths:
            _allow(ruleset, path, rights & files)
    if port and network:
        rule = struct.pack("QQ", _CONNECT_TCP, port)
        libc.syscall("landlock_add_rule", _ADD_RULE, ruleset, 2, rule, 0)
    libc.syscall("landlock_restrict_self", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _create_ruleset(version: int) -> int:
    attributes = struct.pack("QQQ", *handled(version))
    return libc.syscall("landlock_create_ruleset", _CREATE_RULESET, attributes, len(attributes), 0)


def _allow(ruleset: int, path: str, rights: int) -> None:
    fd = os.open(path, os.O_PATH)
    if not stat.S_ISDIR(os.fstat(fd).st_mode):
        rights &= _ON_FILES
    libc.syscall("landlock_add_rule", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, fd), 0)
    os.close(fd)
