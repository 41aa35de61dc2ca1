"""Fork servers that see another machine than this one: an older kernel, Docker, Ubuntu.

Each is the real server with a few lines run before it starts. Those lines only ever take
something away, so what the tests confine is confined by the real kernel.
"""

import contextlib
import textwrap

from enactor.sandbox._native import fork_server as native

_BOOT = """
import errno, importlib, os, runpy, struct, sys
fd, temporary, preload, *folders = sys.argv[1:]
server = runpy.run_path({boot!r})["load"](folders)
from _enactor_guest import limits, worker
from _enactor_guest import cell
from _enactor_guest.confine import identity, landlock, libc, namespaces, seccomp, syscalls

def deny(**numbers):
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    rules = {{
        pair[syscalls.MACHINE == "aarch64"]: seccomp.fail(errno.EPERM) for pair in numbers.values()
    }}
    seccomp.install(seccomp.assemble(rules, [], seccomp._ALLOW), listen=False)

def limit_capabilities(mask):
    kept = identity.capabilities() & mask
    data = struct.pack("6I", kept, kept, 0, 0, 0, 0)
    libc.syscall("capset", syscalls.NUMBER["capset"], struct.pack("Ii", 0x20080522, 0), data)

def limit_abi(version):
    real = landlock.abi()
    landlock.abi = lambda: min(real, version)

{changes}
server.main(int(fd), temporary, preload.split())
os._exit(0)
"""

MACHINES = {
    "this": "",
    # The engine's default filter and capabilities.
    "docker": """
        deny(unshare=(272, 97), mount=(165, 40), setns=(308, 268))
        limit_capabilities(0xA80425FB)
    """,
    # Linux 6.8, where AppArmor grants a user namespace and then refuses every mount in it.
    "ubuntu-24.04": """
        limit_abi(4)
        deny(mount=(165, 40))
        limit_capabilities(0)
    """,
    "linux-5.13": """
        limit_abi(1)
        deny(unshare=(272, 97))
        limit_capabilities(0)
    """,
}
# Some of RHEL 9's kernels, in a container.
FALSE_ABI_6 = """
    real_syscall = libc.syscall
    def without_scopes(label, number, *arguments):
        if number == 444 and arguments[0] is None:
            return 6
        if number == 444 and struct.unpack("QQQ", arguments[0])[2] & 0b10:
            raise OSError(errno.EINVAL, f"{label}: Invalid argument")
        return real_syscall(label, number, *arguments)
    libc.syscall = without_scopes
    deny(unshare=(272, 97))
    limit_capabilities(0)
"""
NO_LANDLOCK = "deny(landlock_create_ruleset=(444, 444))"
NO_SECCOMP = "deny(seccomp=(317, 277))"


@contextlib.contextmanager
def fork_server(folder, changes):
    boot = folder / "changed_boot.py"
    boot.write_text(_BOOT.format(boot=native.BOOT, changes=textwrap.dedent(changes)))
    server = native.ForkServer((), str(boot))
    try:
        yield server
    finally:
        server.close()


def use(monkeypatch, server):
    """Make sessions start from `server` for the rest of a test."""
    monkeypatch.setitem(native._servers, (), server)
