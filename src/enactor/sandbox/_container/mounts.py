"""What a container is given of the host: its workspace, its packages and a private copy's socket.

The workspace is mounted whole. Inside, the supervisor judges each use of a file, as it does
natively, and starts no code where it cannot.
"""

import os
import sysconfig
from pathlib import PurePosixPath

from enactor._errors import UsageError
from enactor.guest.wire import control
from enactor.guest.wire.stand_ins import SOCKET
from enactor.sandbox._container.engine import SCRATCH, Mount
from enactor.sandbox._container.image import Image
from enactor.sandbox._contract import Access
from enactor.sandbox._native.detours import refuse_detours
from enactor.sandbox._native.folder_rules import host_umask, paths_to_protect

_PACKAGES, _BESIDE_COPY = "/.packages", "/run/enactor"
# What a container runs from, or is set up in, before any code is confined.
_SYSTEM = ("/etc", "/bin", "/sbin", "/lib", "/lib64", "/usr/lib", "/usr/local/lib", "/dev/shm")
_HOST_PROGRAMS = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec")


def grant(spec: control.Spec, access: Access, image: Image) -> list[Mount]:
    """Add `access` to `spec`, and return the mounts that it takes."""
    assert access.folder
    folder = access.folder
    protected = paths_to_protect(access, "container", _installed_on_host())
    _refuse_if_covering(folder, image)
    refuse_detours(access)
    packages = [Mount(path, f"{_PACKAGES}/{n}") for n, path in enumerate(access.packages)]
    depth = len(PurePosixPath(folder).parts)
    spec["workspace"], spec["read_only"] = folder, access.read_only
    spec["protected"] = ["/".join(PurePosixPath(path).parts[depth:]) for path in protected]
    spec["expose"], spec["umask"] = list(access.expose), host_umask()
    spec["packages"] = [mount.target for mount in packages]
    mounts = [Mount(access.copy or folder, folder, is_writable=not access.read_only), *packages]
    if image.shares_kernel:
        status = os.stat(mounts[0].source)
        spec["folder_marks"] = [status.st_ino, status.st_mtime_ns]
    if access.copy and image.shares_kernel:  # else it has no stand-ins
        socket = os.path.join(os.path.dirname(access.copy), SOCKET)
        mounts.append(Mount(socket, f"{_BESIDE_COPY}/{SOCKET}"))
        spec["copy"] = f"{_BESIDE_COPY}/files"
    return mounts


def _installed_on_host() -> list[str]:
    python = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return [os.path.realpath(path) for path in (*python, *_HOST_PROGRAMS) if os.path.exists(path)]


def _refuse_if_covering(folder: str, image: Image) -> None:
    """It has the same path inside, so what code left in it would run in the next container."""
    place = PurePosixPath(folder)
    covered = (*image.runs_from, *_SYSTEM, SCRATCH, _PACKAGES, _BESIDE_COPY)
    searched = (*(p for p in image.runs_from if p.endswith("-packages")), *_SYSTEM[:-1])
    clashes = [path for path in covered if PurePosixPath(path).is_relative_to(place)]
    clashes += [path for path in searched if place.is_relative_to(path)]
    if clashes:
        raise UsageError(
            f"The workspace {folder} has the same path in the container, which needs its own "
            f"{clashes[0]}. Move the files to another folder, or use another image."
        )
