"""The host paths that code may read: the interpreter, its packages and the system's programs."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec"),
    *("/usr/share/zoneinfo", "/usr/share/locale", "/usr/share/git-core"),
    *("/usr/share/fonts", "/usr/local/share/fonts"),
    *("/etc/ld.so.cache", "/etc/localtime", "/etc/mime.types", "/etc/alternatives"),
)
DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")


@dataclass(frozen=True)
class Readable:
    roots: tuple[str, ...]  # real paths, none beneath another
    links: dict[str, str]  # the symbolic links outside `roots` that lead to them
    hollow: tuple[str, ...]  # real paths that must seem to exist, though their content is hidden


def find_readable(also: Iterable[str] = ()) -> Readable:
    """Never a whole prefix: a virtual environment can be the project's own folder."""
    environment = os.path.dirname(os.path.dirname(sys.executable))
    wanted = [
        *_SYSTEM,
        *sys.path,
        *also,
        sys.executable,
        os.path.join(environment, "pyvenv.cfg"),
        os.path.join(sys.base_prefix, "lib"),
        os.path.join(sys.base_prefix, "share", "zoneinfo"),  # conda's Python has its own
    ]
    links: dict[str, str] = {}
    found = {_resolve(path, links) for path in wanted if os.path.exists(path)}
    roots = tuple(sorted(path for path in found if not is_beneath(path, found - {path})))
    editable = {_resolve(path, links) for path in _editable_sources()}
    outside = {link: target for link, target in links.items() if not is_beneath(link, set(roots))}
    return Readable(roots, outside, tuple(sorted(editable)))


def _editable_sources() -> Iterator[str]:
    """From 3.15, each start of Python complains of a missing folder that a .pth file names."""
    if sys.version_info < (3, 15):
        return
    for folder in filter(os.path.isdir, sys.path):
        for name in (name for name in os.listdir(folder) if name.endswith(".pth")):
            with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb") as file:
                lines = os.fsdecode(file.read()).splitlines()
                yield from filter(os.path.isdir, (os.path.join(folder, n.strip()) for n in lines))


def is_beneath(path: str, roots: set[str]) -> bool:
    return any(path == root or path.startswith(root + "/") for root in roots)


def _resolve(path: str, links: dict[str, str]) -> str:
    """`os.path.realpath` that notes each link that it follows."""
    real = "/"
    for part in path.split("/"):
        step = os.path.normpath(os.path.join(real, part))
        if os.path.islink(step):
            links[step] = os.readlink(step)
            step = _resolve(os.path.join(real, links[step]), links)
        real = step
    return real
