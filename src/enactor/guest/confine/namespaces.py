"""The `namespaced` tier: its own processes, network and a root that holds only what is allowed.

With egress it has a loopback of its own, where the only listener is the host's.
"""

import fcntl
import os
import socket
import struct

from ..wire.control import Spec
from . import libc
from .identity import Owner
from .paths import DEVICES, Readable
from .syscalls import NUMBER

SCRATCH = "/scratch"
WRITABLE = (SCRATCH, "/tmp", "/dev/shm")

_NEW_USER = 0x10000000
_NEW_MOUNT_UTS_IPC_PID_NET = 0x00020000 | 0x04000000 | 0x08000000 | 0x20000000 | 0x40000000
_NOSUID, _NODEV, _NOEXEC, _BIND, _RECURSIVE, _PRIVATE = 2, 4, 8, 1 << 12, 1 << 14, 1 << 18
_STAGE = "/tmp"  # any folder will do: it is covered only in the new namespace
_ID_INSIDE = 1000
FILES_PER_MB = 256

PROXY = ("127.0.0.1", 3128)
AUTHORITY = "/egress-ca.pem"

_SET_FLAGS, _UP = 0x8914, 1
_BACKLOG = 128


def enter(*, privileged: bool) -> None:
    """Return in a child that is process 1 of new namespaces. The caller exits."""
    uid, gid = os.geteuid(), os.getegid()
    libc.call("unshare", _NEW_MOUNT_UTS_IPC_PID_NET | (0 if privileged else _NEW_USER))
    if not privileged:
        _write("/proc/self/setgroups", "deny")
        _write("/proc/self/uid_map", f"{_ID_INSIDE} {uid} 1")
        _write("/proc/self/gid_map", f"{_ID_INSIDE} {gid} 1")
    if os.fork():
        os._exit(0)


def build_root(readable: Readable, spec: Spec, owner: Owner | None) -> None:
    """Replace `/` with read-only views of `readable` and one size-capped scratch file system."""
    _mount(None, "/", None, _RECURSIVE | _PRIVATE)
    # Opened first, since the stage may cover them.
    workspace = spec.get("workspace")
    paths = (*filter(None, [workspace]), *spec.get("packages", ()), *readable.roots, *DEVICES)
    sources = {path: os.open(path, os.O_PATH) for path in paths}
    if workspace and (source := spec.get("workspace_source")):
        os.close(sources[workspace])
        sources[workspace] = os.open(source, os.O_PATH)
    _mount("tmpfs", _STAGE, "tmpfs", _NOSUID | _NODEV, "mode=755,size=1m")
    _mount_scratch(spec["disk_mb"], owner)
    for path in readable.hollow:
        os.makedirs(_STAGE + path, exist_ok=True)
    for path, fd in sources.items():
        _bind(f"/proc/self/fd/{fd}", _STAGE + path)
        if path != workspace or spec.get("read_only"):
            _make_read_only(_STAGE + path, recursive=True)
        os.close(fd)
    for path in spec.get("protected", ()):
        _protect(_STAGE + path, f"{_STAGE}{workspace}")
    fd_links = {"/dev/fd": "/proc/self/fd"} | {
        f"/dev/{name}": f"fd/{fd}" for fd, name in enumerate(("stdin", "stdout", "stderr"))
    }
    for link, target in (readable.links | fd_links).items():
        os.makedirs(os.path.dirname(_STAGE + link), exist_ok=True)
        if not os.path.lexists(_STAGE + link):  # the workspace may hold it
            os.symlink(target, _STAGE + link)
    if spec.get("egress"):
        set_up_loopback(_STAGE, spec["authority"])
    os.mkdir(f"{_STAGE}/proc")
    _mount("proc", f"{_STAGE}/proc", "proc", _NOSUID | _NODEV | _NOEXEC, "subset=pid")
    _make_read_only(_STAGE, recursive=False)
    os.chdir(_STAGE)
    libc.syscall("pivot_root", NUMBER["pivot_root"], b".", b".")
    _detach(".")
    os.chdir("/")
    libc.call("sethostname", b"sandbox", 7)


def _mount_scratch(disk_mb: int, owner: Owner | None) -> None:
    store = f"{_STAGE}/store"
    os.mkdir(store)
    options = f"size={disk_mb}m,nr_inodes={disk_mb * FILES_PER_MB}"
    _mount("tmpfs", store, "tmpfs", _NOSUID | _NODEV, options)
    for index, path in enumerate(WRITABLE):
        os.mkdir(f"{store}/{index}", 0o700)
        if owner is not None:
            os.chown(f"{store}/{index}", *owner)
        _bind(f"{store}/{index}", _STAGE + path)
    _detach(store)
    os.rmdir(store)


def _protect(path: str, workspace: str) -> None:
    """The folders above it become mount points, or code could rename one and take its place."""
    *parents, _ = os.path.relpath(path, workspace).split("/")
    for depth in range(1, len(parents) + 1):
        parent = os.path.join(workspace, *parents[:depth])
        _bind(parent, parent)
    _bind(path, path)
    _make_read_only(path, recursive=True)


def _bind(source: str, target: str) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT | os.O_WRONLY, 0o644))
    _mount(source, target, None, _BIND | _RECURSIVE)


def _mount(source: str | None, target: str, kind: str | None, flags: int, data: str = "") -> None:
    names = [(name and os.fsencode(name)) or None for name in (source, target, kind)]
    libc.call("mount", *names, flags, data.encode(), label=f"mount {kind or target}")


def _make_read_only(path: str, *, recursive: bool) -> None:
    attributes = struct.pack("QQQQ", 0b11, 0, 0, 0)  # set read-only and no-setuid
    at_recursive = 0x8000 if recursive else 0
    libc.syscall(
        "mount_setattr", 442, -100, os.fsencode(path), at_recursive, attributes, len(attributes)
    )


def _detach(path: str) -> None:
    libc.call("umount2", os.fsencode(path), 2)


def _write(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    os.write(fd, text.encode())
    os.close(fd)


def set_up_loopback(root: str, authority: str) -> None:
    """Call it in the new namespaces, while the right to configure them is still held."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    with open(root + AUTHORITY, "w") as file:
        file.write(authority)


def listen_for_proxy() -> socket.socket:
    listener = socket.socket()
    listener.bind(PROXY)
    listener.listen(_BACKLOG)
    return listener
