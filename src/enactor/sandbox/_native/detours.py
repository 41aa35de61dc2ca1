"""Guarded names that lead out of a workspace and back into it.

A supervisor guards what such a name leads to. One with a root of its own cannot see the host's
links and files on the way, so it would leave the last file open.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from itertools import dropwhile

from enactor._errors import UsageError
from enactor.guest.wire.protection import Protection, folded, paths_in_git_config, stops
from enactor.sandbox._contract import Access


def refuse_detours(access: Access, names: Iterable[str] | None = None) -> None:
    """Given the `names` that lead out of the folder, it need not be walked.

    A private copy needs no check: it lacks such secrets, and the host judges its changes.
    """
    if not access.folder or access.copy:
        return
    by_name = Protection(access.folder, access.expose)
    names = list(_links_and_configs(access.folder) if names is None else names)
    if not (detours := sorted(_detours(by_name, names))):
        return
    whole = Protection(access.folder, access.expose)
    whole.survey(names)
    for name, target in detours:
        is_readable = whole.hides(target) and not by_name.hides(target)
        is_writable = whole.protects(target) and not by_name.protects(target)
        if is_readable or (is_writable and not access.read_only):
            raise UsageError(
                f"In the workspace {access.folder}, {name!r} leads to {target!r} by way of a path "
                "outside the folder, so the sandbox cannot guard that file. Make it lead there "
                f"directly, by a relative path, or name {target!r} in the workspace's `expose`."
            )


def _detours(rules: Protection, names: list[str]) -> Iterator[tuple[str, str]]:
    """Each guarded name, with each path inside that it reaches after one outside."""
    for name, given, route in rules.routes(names):
        unseen = [*dropwhile(rules.inside, route)]
        if unseen and rules.is_git_config(name):  # nor can it read what such a config names
            repository = os.path.dirname(f"{rules.folder}/{name}")
            for path in paths_in_git_config(given, repository=repository):
                with contextlib.suppress(OSError):
                    unseen += stops(path)
        yield from ((name, path) for path in map(rules.inside, unseen) if path)


def _links_and_configs(folder: str) -> Iterator[str]:
    """Far quicker than a survey, which matches every name."""
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        with contextlib.suppress(OSError), os.scandir(f"{folder}/{prefix}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{prefix}{entry.name}/")
                elif entry.is_symlink() or folded(entry.name) == "config":
                    yield prefix + entry.name
