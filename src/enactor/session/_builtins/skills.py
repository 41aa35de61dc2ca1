"""Functions saved as skills. One is text here: it is parsed, and never imported or run."""

import ast
import contextlib
import os
import re
import secrets
import stat
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TypeAlias

from enactor._errors import ToolError, UsageError
from enactor._user_text import NotText, decode_python
from enactor.guest.wire.skills import LOAD, LOAD_FILES, RUN, SAVE
from enactor.tools import Document, Tool, Toolset, is_free_name, tool

_FILENAME = "<skill>"
_MAX_DOCSTRING = 2000


class SkillError(ValueError):
    """Its text says what is wrong with a skill or its file."""


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    parameters: tuple[str, ...]
    stub: str


def parse(name: str, source: str) -> Skill:
    # Unlike `catch_warnings`, a filter for our own file name is safe among threads.
    warnings.filterwarnings("ignore", module=_FILENAME)
    try:
        tree = ast.parse(source, _FILENAME)
        compile(tree, _FILENAME, "exec", dont_inherit=True)  # finds a stray `return` or `await`
        for node in reversed(tree.body):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name:
                return _describe(node)
    except SyntaxError as error:
        where = f" on line {error.lineno}" if error.lineno else ""
        raise SkillError(f"it has a syntax error{where}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise SkillError(f"it cannot be parsed ({type(error).__name__})") from None
    raise SkillError(f"it has no top-level function named {name}")


def _describe(node: ast.FunctionDef | ast.AsyncFunctionDef) -> Skill:
    description = (ast.get_docstring(node) or "")[:_MAX_DOCSTRING]
    node.body, node.decorator_list = [ast.Expr(ast.Constant(description or ...))], []
    parameters = tuple(each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg))
    return Skill(node.name, description, parameters, ast.unparse(node))


MAX_BYTES = 200_000
_MARK = "# A skill saved by Enactor."
_HEADER = f"{_MARK} A model wrote it: run it only in the sandbox.\n\n"
# Not blocking, in case a pipe takes the file's place after it was looked at.
_CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def read_skill(path: Path) -> str:
    try:
        return decode_python(read_bytes(path))
    except OSError as error:
        raise SkillError(f"it cannot be read: {error.strerror}") from None
    except NotText as error:
        raise SkillError(f"it {error}. Save it as UTF-8") from None


def write_skill(path: Path, source: str) -> Path | None:
    """Returns where the earlier version is kept, if there was another."""
    text = _HEADER + source
    data = text.encode()
    if len(data) > MAX_BYTES:
        raise SkillError(f"it is larger than {MAX_BYTES:,} bytes")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.parent):
            earlier = read_skill(path) if os.path.lexists(path) else None
            if earlier == text:
                return None
            if earlier is not None and not earlier.startswith(_MARK):
                raise SkillError(f"{path.name} is a file of the user's. Choose another name")
            backup = None if earlier is None else _free_backup(path)
            if backup:
                _replace(backup, read_bytes(path))
            _replace(path, data)
            return backup
    except OSError as error:
        raise SkillError(f"the skills folder cannot be written: {error.strerror}") from None


def read_bytes(path: Path, most: int = MAX_BYTES) -> bytes:
    if not stat.S_ISREG(path.lstat().st_mode):
        raise SkillError(f"{path.name} is a link, or not a regular file")
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _CAREFULLY)) as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise SkillError(f"it is larger than {most:,} bytes")
    return data


def _free_backup(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Of two sessions that save one name at once, the second must see the first's version."""
    with contextlib.ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


SkillsFolder: TypeAlias = str | os.PathLike[str]
_MAX_NAME = 64
_MISNAMED = re.compile(r"\w+\.(?!py$)(?i:py|py\.txt)")  # as Windows editors may name a file


class SkillLibrary:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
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
        refuse_if_taken((SAVE, LOAD), self.tools)

    def _save(self, name: str, source: str) -> str:
        """Save a function's source as a skill."""
        try:
            if fault := self._fault_in_name(name):
                raise SkillError(f"{fault}. Rename the function")
            if any(os.path.realpath(place) == str(self.folder) for place in sys.path):
                raise SkillError("the host imports from the skills folder. The user must move it")
            if len(source) > MAX_BYTES:
                raise SkillError(f"it is larger than {MAX_BYTES:,} bytes")
            parse(name, source)
            backup = write_skill(self._path(name), source)
        except SkillError as error:
            raise ToolError(f"The skill {name[:_MAX_NAME]!r} was not saved: {error}.") from None
        kept = f" Its earlier version is kept as {backup.name}." if backup else ""
        return f"Saved the skill {name}.{kept}"

    def _load(self, name: str) -> str:
        """The source of a skill."""
        try:
            if fault := self._fault_in_name(name):
                raise SkillError(fault)
            source = read_skill(self._path(name))
            parse(name, source)
        except SkillError as error:
            raise ToolError(f"The skill file {name[:_MAX_NAME]}.py is unusable: {error}.") from None
        return source

    def _fault_in_name(self, name: str) -> str | None:
        if not (name.isidentifier() and name[0] != "_" and len(name) <= _MAX_NAME):
            return f"a skill needs a Python name of up to {_MAX_NAME} characters, with no _ first"
        # A test runner imports any conftest.py that it comes across.
        is_taken = name == "conftest" or (
            name == RUN and any(each.name == LOAD_FILES for each in self.tools.builtins)
        )
        if is_taken or not is_free_name(name) or self.tools.find(name):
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
                self._examined[name] = state, parse(name, read_skill(path))
            except SkillError as error:
                self._examined[name] = state, str(error)
        return self._examined[name][1]

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.py"


def refuse_if_taken(names: Sequence[str], tools: Toolset) -> None:
    for entry in tools:
        if entry.python_name in names:
            raise UsageError(
                f"Skills need the name {entry.python_name}, which the tool {entry.name!r} has. "
                "Rename the tool, or leave `skills` out."
            )


def checked_folder(given: SkillsFolder) -> Path:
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
