"""A folder of skills: what is in it, and the built-in tools that read and add to it."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from enactor._errors import ToolError, UsageError
from enactor.guest.wire.skills import LOAD, SAVE
from enactor.session._skills import _files
from enactor.session._skills._source import Skill, SkillError, parse
from enactor.tools import Document, Tool, Toolset, is_free_name, tool

SkillsFolder: TypeAlias = str | os.PathLike[str]
_MAX_NAME = 64
_MISNAMED = re.compile(r"\w+\.(?!py$)(?i:py|py\.txt)")  # as Windows editors may name a file


class SkillLibrary:
    def __init__(self, folder: SkillsFolder, backend: object) -> None:
        if backend == "monty":
            raise UsageError(
                "Skills need full Python, which the monty backend lacks. Use the native or the "
                "container backend, or leave `skills` out."
            )
        self.folder = _checked_folder(folder)
        self.tools = Toolset(())  # the toolbox keeps it current
        self.builtins: list[Tool] = [
            tool(self._save, name=SAVE, allowed_callers=["code"]),
            tool(self._load, name=LOAD, allowed_callers=["code"], effect="read"),
        ]
        self._examined: dict[str, tuple[object, Skill | str]] = {}  # with the file's state then

    def names(self) -> list[str]:
        """Broken files are among them, so that a call says what is wrong."""
        return [name for name in self._stems() if self._fault_in_name(name) is None]

    def documents(self) -> Sequence[Document]:
        skills = (each for each in map(self._examine, self.names()) if isinstance(each, Skill))
        return [Document(s.name, " ".join((s.description, *s.parameters)), s.stub) for s in skills]

    def warnings(self) -> list[str]:
        faults = {
            f"{name}.py": self._fault_in_name(name) or self._examine(name) for name in self._stems()
        }
        misnamed = filter(_MISNAMED.fullmatch, self._file_names())
        faults |= dict.fromkeys(misnamed, "its name must end in .py, in lower case")
        return [
            f"The skill file {self.folder / file} is left out: {fault}."
            for file, fault in faults.items()
            if isinstance(fault, str)
        ]

    def refuse_clashes(self) -> None:
        for entry in self.tools:
            if entry.python_name in (SAVE, LOAD):
                raise UsageError(
                    f"Skills need the name {entry.python_name}, which the tool {entry.name!r} has. "
                    "Rename the tool, or leave `skills` out."
                )

    def _save(self, name: str, source: str) -> str:
        """Save a function's source as a skill."""
        try:
            if fault := self._fault_in_name(name):
                raise SkillError(f"{fault}. Rename the function")
            if any(os.path.realpath(place) == str(self.folder) for place in sys.path):
                raise SkillError("the host imports from the skills folder. The user must move it")
            if len(source) > _files.MAX_BYTES:
                raise SkillError(f"it is larger than {_files.MAX_BYTES:,} bytes")
            parse(name, source)
            backup = _files.write(self._path(name), source)
        except SkillError as error:
            raise ToolError(f"The skill {name[:_MAX_NAME]!r} was not saved: {error}.") from None
        kept = f" Its earlier version is kept as {backup.name}." if backup else ""
        return f"Saved the skill {name}.{kept}"

    def _load(self, name: str) -> str:
        """The source of a skill."""
        try:
            if fault := self._fault_in_name(name):
                raise SkillError(fault)
            source = _files.read(self._path(name))
            parse(name, source)
        except SkillError as error:
            raise ToolError(f"The skill file {name[:_MAX_NAME]}.py is unusable: {error}.") from None
        return source

    def _fault_in_name(self, name: str) -> str | None:
        if not (name.isidentifier() and name[0] != "_" and len(name) <= _MAX_NAME):
            return f"a skill needs a Python name of up to {_MAX_NAME} characters, with no _ first"
        # A test runner imports any conftest.py that it comes across.
        if name == "conftest" or not is_free_name(name) or self.tools.find(name):
            return f"the name {name} belongs to a tool or a builtin"
        return None

    def _stems(self) -> list[str]:
        return sorted(name[:-3] for name in self._file_names() if name.endswith(".py"))

    def _file_names(self) -> list[str]:
        with contextlib.suppress(OSError):  # it is made by the first save
            return [name for name in os.listdir(self.folder) if not name.startswith((".", "__"))]
        return []

    def _examine(self, name: str) -> Skill | str:
        """Or what is wrong with it."""
        path, state = self._path(name), None
        with contextlib.suppress(OSError):  # reading it will say why
            status = path.lstat()
            state = (status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size)
        if name not in self._examined or self._examined[name][0] != state:
            try:
                self._examined[name] = state, parse(name, _files.read(path))
            except SkillError as error:
                self._examined[name] = state, str(error)
        return self._examined[name][1]

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.py"


def _checked_folder(given: SkillsFolder) -> Path:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given) or "\0" in str(given):
        raise UsageError(f"`skills` must be the path of a folder, not {given!r}.")
    folder = Path(os.path.realpath(os.path.expanduser(given)))
    try:
        os.listdir(folder)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise UsageError(
            f"The skills folder {folder} cannot be used: {error.strerror}. Choose another."
        ) from None
    return folder
