"""The first files of a folder, for a model that is about to work in it."""

import contextlib
import os
from collections import deque
from collections.abc import Iterable, Iterator

from enactor.guest.wire.protection import Protection

_MOST_IN_A_FOLDER = 10_000  # that are read, to be sorted


def shallowest_paths(folder: str, expose: Iterable[str]) -> Iterator[str]:
    """Level by level, and lazily. Folders end in a slash. Dot files and secrets are left out."""
    protection, waiting = Protection(folder, expose), deque([""])
    while waiting:
        prefix = waiting.popleft()
        with contextlib.suppress(OSError), os.scandir(f"{folder}/{prefix}") as entries:
            found = {
                prefix + entry.name: entry.is_dir(follow_symlinks=False)
                for entry, _ in zip(entries, range(_MOST_IN_A_FOLDER), strict=False)
                if not entry.name.startswith(".")
            }
            for path in sorted(found):
                if not protection.hides(path):
                    waiting += [f"{path}/"] * found[path]
                    yield path + "/" * found[path]
