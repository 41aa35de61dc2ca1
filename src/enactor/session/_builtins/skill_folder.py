"""The files of one Agent Skill: those inside its folder, less what a workspace would hide."""

import contextlib
import os
import posixpath
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from enactor.guest.wire.protection import Protection
from enactor.session._builtins.skills import SkillError, read_bytes

MAX_FILES, MAX_TOTAL_BYTES = 2_000, 20_000_000
_LITTER = frozenset({".git", ".venv", "__pycache__", "node_modules", ".DS_Store"})


class SkillFolder:
    def __init__(self, real_path: Path) -> None:
        self._root = real_path
        self._protection = Protection(str(real_path))
        self._protection.survey()  # a secret may have a second name

    def paths(self) -> list[str]:
        """One more than the limit, if there are too many."""
        return sorted(islice(self._walk("", (self._root,)), MAX_FILES + 1))

    def read(self, path: str, most: int = MAX_TOTAL_BYTES) -> bytes:
        try:
            real, status = self._locate(posixpath.normpath(path.replace("\\", "/")))
            if stat.S_ISDIR(status.st_mode):
                raise SkillError("it is a folder")
            return read_bytes(real, most)
        except OSError as error:
            raise SkillError(f"it cannot be read: {error.strerror}") from None

    def read_all(self) -> dict[str, bytes]:
        if len(paths := self.paths()) > MAX_FILES:
            raise SkillError(f"it has more than {MAX_FILES:,} files")
        files, total = {}, 0
        for path in paths:
            try:
                files[path] = self.read(path)
            except SkillError as error:
                raise SkillError(f"{path}: {error}") from None
            if (total := total + len(files[path])) > MAX_TOTAL_BYTES:
                raise SkillError(f"its files are larger than {MAX_TOTAL_BYTES:,} bytes together")
        return files

    def _locate(self, path: str) -> tuple[Path, os.stat_result]:
        if "\0" in path or not path.isprintable():
            raise SkillError("its name has a character that cannot be printed")
        real = Path(os.path.realpath(self._root / path))
        if path.split("/")[0] in ("", "..") or not real.is_relative_to(self._root):
            raise SkillError("it lies outside the skill's folder")
        status = real.lstat()
        for name in (path, real.relative_to(self._root).as_posix()):
            if self._protection.refusal(name, status):
                raise SkillError("it is hidden, since it may hold a secret")
            if _LITTER.intersection(name.split("/")):
                raise SkillError("it is no part of the skill")
        return real, status

    def _walk(self, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        for name in sorted(os.listdir(above[-1])):
            with contextlib.suppress(OSError, SkillError):
                real, status = self._locate(prefix + name)
                if stat.S_ISREG(status.st_mode):
                    yield prefix + name
                elif stat.S_ISDIR(status.st_mode) and real not in above:
                    yield from self._walk(f"{prefix}{name}/", (*above, real))
