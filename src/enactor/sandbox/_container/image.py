"""What an image's Python is like, and whom its files belong to. A throwaway container tells."""

import contextlib
import functools
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enactor._errors import SandboxError
from enactor.sandbox._container.engine import NOBODY, Engine, Mount, remedy, stderr_tail
from enactor.sandbox._container.options import Container

_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_SURVEY = f"""
import contextlib, glob, importlib, json, os, sys
def read(path):
    with contextlib.suppress(OSError), open(path) as file:
        return file.read()
    return ""
libc = ""
with contextlib.suppress(OSError, ValueError):
    libc = os.confstr("CS_GNU_LIBC_VERSION") or ""
for name in sys.argv[1:]:
    with contextlib.suppress(Exception):
        importlib.import_module(name)
searched = [part for name in ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
            for part in os.environ.get(name, "").split(":")]
used = [sys.executable, sys.prefix, sys.base_prefix, *sys.path, *searched]
print()
print(json.dumps(dict(
    python=".".join(map(str, sys.version_info[:3])),
    executable=sys.executable,
    machine=os.uname().machine,
    libc=libc,
    installed=[os.path.basename(entry) for folder in sys.path
               for entry in glob.glob(glob.escape(folder) + "/*.dist-info")],
    modules=[name for name in sys.modules if "." not in name] if sys.argv[1:] else [],
    runs_from=[way(path) for path in used if path for way in (os.path.abspath, os.path.realpath)],
    id_maps=[read("/proc/self/uid_map"), read("/proc/self/gid_map")],
    boot_id=read({_BOOT_ID!r}),
)))
"""
_COMPILE = "import compileall, sys; compileall.compile_dir(sys.argv[1], quiet=2)"
_SURVEY_SECONDS, _COMPILE_SECONDS = 120, 600
_ALL_IDS = 2**32 - 1


@dataclass(frozen=True, kw_only=True)
class Image:
    engine: Engine
    name: str
    runtime: str | None
    python: str
    executable: str
    machine: str
    libc: str  # as "glibc 2.36"; empty for musl
    installed: list[str]  # the names of its .dist-info folders
    modules: list[str]  # what `preload` imports
    runs_from: list[str]  # where it looks for programs and modules
    id_maps: list[str]  # of users and of groups
    boot_id: str

    @property
    def shares_kernel(self) -> bool:
        """Not so in a virtual machine, where the host's files have other numbers and times."""
        with contextlib.suppress(OSError):
            return sys.platform == "linux" and Path(_BOOT_ID).read_text() == self.boot_id
        return False

    def user_for(self, folder: str) -> str:
        """Who to be inside, so that what is written there is the user's; for root, its owner's."""
        status = os.stat(folder)
        wanted = (os.geteuid(), os.getegid()) if os.geteuid() else (status.st_uid, status.st_gid)
        return ":".join(map(self._inside, wanted, self.id_maps))

    def compile(self, folder: Path) -> None:
        """Write bytecode for the packages there. None of their code runs."""
        mount = Mount(str(folder), "/.packages", is_writable=True)
        with contextlib.suppress(SandboxError):  # they work without it
            self.engine.run_once(
                self.name,
                self.runtime,
                [_COMPILE, mount.target],
                _COMPILE_SECONDS,
                user=self.user_for(str(folder)),
                mounts=[mount],
            )

    def _inside(self, outside: int, id_map: str) -> str:
        ranges = [[*map(int, line.split())] for line in id_map.splitlines()]
        if own := [inside for inside, _, count in ranges if count == 1]:  # a rootless engine
            return str(own[0])
        if self.shares_kernel and ranges not in ([], [[0, 0, _ALL_IDS]]) and not _is_ours(id_map):
            raise SandboxError(
                f"{self.engine.name} gives containers user ids of their own, so the files that "
                "code writes would not be yours. Use a rootless engine, turn its remapping of "
                "users off, or choose backend='native'."
            )
        return str(outside)


def image_of(options: Container, preload: tuple[str, ...] = ()) -> Image:
    engine = Engine.find(options.engine)
    return survey(engine, engine.pin(options.image), options.runtime, preload)


@functools.cache
def survey(engine: Engine, name: str, runtime: str | None, preload: tuple[str, ...]) -> Image:
    """No code and no folder of the user's is in that container, so it can be believed."""
    done = engine.run_once(name, runtime, [_SURVEY, *preload], _SURVEY_SECONDS, user=NOBODY)
    try:
        facts: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
        return Image(engine=engine, name=name, runtime=runtime, **facts)
    except (ValueError, IndexError, TypeError):
        cause = stderr_tail(done.stderr)
        advice = remedy(engine, name, runtime, cause)
        raise SandboxError(f"The container did not start: {cause}. {advice}") from None


def _is_ours(id_map: str) -> bool:
    """The host may itself be in a user namespace, which its containers then share."""
    ours = (Path(f"/proc/self/{kind}_map").read_text() for kind in ("uid", "gid"))
    return any(each.split() == id_map.split() for each in ours)
