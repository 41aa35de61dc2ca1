"""Which folders can be a workspace: none through which code could reach the host."""

import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path, PurePath

from enactor._errors import UsageError
from enactor.guest.wire.protection import folded
from enactor.sandbox._contract import Access

_KERNEL = ("/proc", "/sys")
_ENACTOR = Path(__file__).parents[2]
_REMEDY = "Use a folder that holds only the files to work on, or make the workspace read_only."


def refuse_if_private(folder: str, journal: str, password_file: str = "") -> None:
    """Even reading these would be too much."""
    if folder in ("/", "/dev") or any(_holds(system, folder) for system in _KERNEL):
        raise UsageError(
            f"The workspace cannot be {folder}, which would open the whole machine to code. "
            "Name the folder that holds the files to work on."
        )
    if _holds(folder, journal):
        raise UsageError(
            f"The workspace {folder} holds the journal {journal}, which code must not reach. "
            "Use a folder inside it, or keep the journal elsewhere (--journal, ENACTOR_JOURNAL)."
        )
    if _holds(folder, password_file):
        raise UsageError(
            f"The workspace {folder} holds {password_file}, which has the journal's password. "
            "Use a folder inside it, or keep that file elsewhere (PGPASSFILE)."
        )
    if _holds(folder, temporary := os.path.realpath(tempfile.gettempdir())):
        raise UsageError(
            f"The workspace {folder} holds the temporary folder {temporary}, where other sessions "
            "keep their files. Use a folder inside it, or set TMPDIR to another place."
        )


def paths_to_protect(access: Access, tier: str, readable: Iterable[str]) -> list[str]:
    """What the host runs from inside a writable workspace. The `landlock` tier cannot keep it."""
    folder = access.folder
    if folder is None:
        return []
    if not os.path.isdir(folder):
        raise UsageError(f"The workspace {folder} no longer exists. Create it, or name another.")
    if access.read_only:
        return []
    installed = [*readable, os.path.realpath(_ENACTOR)]
    if root := next((root for root in installed if _holds(root, folder)), None):
        raise UsageError(
            f"The workspace {folder} lies in {root}, so code could change what the host runs. "
            + _REMEDY
        )
    trusted = {
        **dict.fromkeys([*sys.path, *installed], "a place that the host imports from"),
        **dict.fromkeys([sys.prefix, sys.base_prefix], "the host's Python"),
        **dict.fromkeys(filter(None, [access.skills]), "the skills folder"),
    }
    inside: list[str] = []
    for path, what in sorted((p, what) for given, what in trusted.items() for p in _stops(given)):
        if not _holds(folder, path) or any(_holds(kept, path) for kept in inside):
            continue
        can_keep = tier != "landlock" and os.path.exists(path) and not os.path.islink(path)
        if (is_all := _holds(path, folder)) or not can_keep:
            verb = "is" if is_all else f"holds {path},"
            raise UsageError(
                f"The workspace {folder} {verb} {what}, so code could change what is run later. "
                + _REMEDY
            )
        inside.append(path)
    return inside


def those_copied(paths: Iterable[str], folder: str, copy: str) -> list[str]:
    """The paths of `folder` that its copy has too, and through no link."""
    twins = {copy + path.removeprefix(folder): path for path in paths}
    return [twins[t] for t in twins if os.path.exists(t) and os.path.realpath(t) == t]


def host_umask() -> int:
    """Read, since setting it to find out would race with other threads."""
    if sys.platform != "linux":
        with tempfile.TemporaryDirectory() as folder:
            os.mkdir(trial := os.path.join(folder, "trial"))
            return ~os.stat(trial).st_mode & 0o777
    with open("/proc/self/status", "rb") as status:
        return next((int(n.split()[1], 8) for n in status if n.startswith(b"Umask:")), 0o022)


def _stops(given: str) -> list[str]:
    """Where a path leads, and the links on the way, which code could replace."""
    path = Path(given).absolute()
    links = (step for step in (path, *path.parents) if os.path.islink(step))
    return [os.path.realpath(path), *(str(link.parent.resolve() / link.name) for link in links)]


def _holds(folder: str, path: str) -> bool:
    if sys.platform == "darwin":  # where even a real path has many spellings
        folder, path = folded(folder), folded(path)
    return PurePath(path).is_relative_to(folder)
