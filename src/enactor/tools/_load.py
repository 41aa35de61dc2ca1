"""The tools of a Python file."""

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, ModuleType

from enactor._errors import UsageError
from enactor._loading import note_users_code
from enactor._user_text import NotText, decode_python
from enactor.tools._contract import clip
from enactor.tools._frameworks import framework_of
from enactor.tools._functions import name_of
from enactor.tools._sources import ToolSource, adopted
from enactor.tools._tool import Tool

_LIST = "TOOLS"  # in any case
_DEEPEST = 3


def load_tools(path: str | os.PathLike[str]) -> list[object]:
    """Run the file as a module, and return the tools that it defines or imports, in order."""
    return required_tools(load_module(path), path)


def load_module(path: str | os.PathLike[str], kind: str = "tools file") -> ModuleType:
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        fault = "is a folder" if file.is_dir() else "does not exist"
        raise UsageError(f"The {kind} {path} {fault}. Give the path of a Python file.")
    try:
        return _run(file)
    except NotText as error:
        raise UsageError(f"The {kind} {path} {error}. Save it as UTF-8.") from None
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"The {kind} {path} failed to import{_cause(error, file)}. {_remedy(error)}"
        ) from None


def tools_of(module: ModuleType) -> list[object]:
    found: list[object] = []
    for name, value in list(vars(module).items()):
        if isinstance(value, Tool):
            found.append(value)
        elif name.upper() == _LIST:
            found += _listed(value, _DEEPEST)
        elif not name.startswith("_"):
            found += (each for each in _members(value) if isinstance(each, Tool))
    return list(dict.fromkeys(found))


def _listed(value: object, depth: int) -> Iterator[object]:
    """All that `tools=[...]` takes. Anything else is the file's data, such as a tool's schema."""
    if isinstance(value, Tool | ToolSource) or framework_of(value):
        yield from adopted(value)
    elif callable(value) and not isinstance(value, type):
        yield value
    elif depth:
        for each in _members(value):
            yield from _listed(each, depth - 1)


def _members(value: object) -> Iterable[object]:
    if isinstance(value, set | frozenset):  # in an order that is the same in every process
        named = (each for each in value if callable(each))
        return sorted(named, key=lambda f: f.name if isinstance(f, Tool) else name_of(f))
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def required_tools(module: ModuleType, path: str | os.PathLike[str]) -> list[object]:
    if not (tools := tools_of(module)):
        raise UsageError(
            f"The tools file {path} has no tools. Add `from enactor import tool` to it, "
            "and put @tool above each function that the model may call, or list them in TOOLS."
        )
    return tools


def _run(file: Path) -> ModuleType:
    note_users_code()
    name = _module_name(file)
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    module = ModuleType(name)
    module.__file__, module.__spec__ = str(file), importlib.util.spec_from_loader(name, loader)
    # The folder stays on the path, as a script's does: a tool may import a sibling when called.
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    importlib.invalidate_caches()
    sys.modules[name] = module  # dataclasses and pydantic look postponed annotations up there
    try:
        exec(_compiled(file), vars(module))
        for key, value in list(vars(module).items()):
            if key.upper() == _LIST and isinstance(value, Iterator):  # the rest of its work
                setattr(module, key, list(value))
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


def _compiled(file: Path) -> CodeType:
    data = file.read_bytes()
    try:
        return compile(decode_python(data), str(file), "exec", dont_inherit=True)
    except NotText:
        with contextlib.suppress(SyntaxError, ValueError):  # some Pythons allow any in a comment
            return compile(data, str(file), "exec", dont_inherit=True)
        raise


def _module_name(file: Path) -> str:
    """The file's own name, so that siblings import this same module, unless another has it."""
    name = file.stem.replace(".", "_")
    while name in sys.stdlib_module_names or (
        name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(file)
    ):
        name += "_"
    return name


def _cause(error: BaseException, file: Path) -> str:
    """The innermost line of the user's own code, and what went wrong there."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f" at {Path(error.filename).name}, line {error.lineno}: SyntaxError: {error.msg}"
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if file.parent in Path(frame.filename).parents[:1]
    ]
    where = f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
    if isinstance(error, SystemExit):
        return f"{where}: it called sys.exit({error.code!r})"
    kind = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
    return f"{where}: {kind}{clip(str(error), 500)}".rstrip(".: ")


def _remedy(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return 'Put what runs as a script under `if __name__ == "__main__":`.'
    if isinstance(error, ModuleNotFoundError):
        return "Install that module where Enactor is installed, or put it beside the file."
    return "Fix that, and try again."
