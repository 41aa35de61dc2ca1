"""From the files that a command names to a `Suite`, whose Python runs afresh for each trial."""

import builtins
import contextlib
import dataclasses
import functools
import importlib
import inspect
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any

from enactor._errors import UsageError
from enactor.evals._suite_files import read_tasks
from enactor.evals._task import Environment, Suite, Task
from enactor.tools import load_module, required_tools, tools_of

_lock = threading.RLock()  # `sys.modules` is the whole process's
_OWNER = "__enactor_modules__"  # in a module's globals: the `FreshModules` that it is one of


class FreshModules:
    """One execution of some files, and of the modules beside them that they import."""

    def __init__(self, tools_files: Sequence[Path], suite_file: Path | None) -> None:
        kinds = dict.fromkeys(tools_files, "tools file")
        if suite_file:
            kinds[suite_file] = "suite"
        self._folders = {file.parent for file in kinds}
        self._is_importing = False
        with _lock:
            _route_imports()
            self._replace({})
            self.by_file = {file: self._load(file, kind) for file, kind in kinds.items()}
            self._modules: dict[str, ModuleType] = {}
            self._adopt(self._imported() | {m.__name__: m for m in self.by_file.values()})

    @property
    def sources(self) -> list[Path]:
        return sorted({Path(m.__file__) for m in self._modules.values() if m.__file__})

    def may_hold(self, name: str) -> bool:
        top = name.partition(".")[0]
        places = (folder / each for folder in self._folders for each in (top, f"{top}.py"))
        return top in self._modules or any(place.exists() for place in places)

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        """Meanwhile an `import` gets these modules, or adds to them, and not another trial's."""
        with _lock:
            others = self._replace(self._modules) if not self._is_importing else None
            self._is_importing = True
            try:
                yield
            finally:
                if others is not None:
                    self._is_importing = False
                    self._adopt(self._replace(others))

    def _adopt(self, modules: dict[str, ModuleType]) -> None:
        self._modules |= modules
        for module in modules.values():
            vars(module)[_OWNER] = self

    def _load(self, file: Path, kind: str) -> ModuleType:
        """A file that an earlier one imported is not run a second time."""
        imported = (m for m in self._imported().values() if m.__file__ == str(file))
        return next(imported, None) or load_module(file, kind)

    def _replace(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        earlier = self._imported()
        for name in earlier.keys() - modules.keys():
            del sys.modules[name]
        sys.modules.update(modules)
        return earlier

    def _imported(self) -> dict[str, ModuleType]:
        """The modules and packages that lie right in the folders: not, say, those of a .venv."""
        folders = tuple(map(str, self._folders))
        loaded = sys.modules.copy()
        found: set[str] = set()
        for name, module in loaded.items():
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            if isinstance(file, str) and file.startswith(folders) and file.endswith(".py"):
                top = name.partition(".")[0]
                if top not in ("enactor", "__main__") and any(
                    Path(file).parent == folder or Path(file).is_relative_to(folder / top)
                    for folder in self._folders
                ):
                    # With its packages: one that has no __init__.py would still hand it out.
                    found.update(accumulate(name.split("."), "{}.{}".format))
        return {name: loaded[name] for name in found if name in loaded}


@functools.cache
def _route_imports() -> None:
    """From now on, an import in the body of a tool or a check gets the modules of its own trial."""

    def routed(stock: Callable[..., ModuleType]) -> Any:
        @functools.wraps(stock)
        def load(name: str, *args: Any, **options: Any) -> ModuleType:
            importer = getattr(inspect.currentframe(), "f_back", None)
            owner = importer and importer.f_globals.get(_OWNER)
            is_relative = len(args) == 4 and args[3]
            if not owner or not (is_relative or owner.may_hold(name)):
                return stock(name, *args, **options)
            with owner.importable():
                return stock(name, *args, **options)

        return load

    builtins.__import__ = routed(builtins.__import__)
    importlib.import_module = routed(importlib.import_module)


BUILTIN = "builtin"


def open_suite(spec: str, tools_files: Sequence[Path] = (), seed: int = 0) -> "OpenSuite":
    """`spec` is a data file, a Python file, or the word `builtin`."""
    if spec == BUILTIN:
        from enactor.evals._builtin import builtin_suite

        return OpenSuite(builtin_suite(seed), tools_files)
    return OpenSuite(Path(spec).expanduser().resolve(), tools_files)


class OpenSuite:
    """A suite with the user's tools. Every environment runs the Python files again."""

    def __init__(self, source: Suite | Path, tools_files: Sequence[Path]) -> None:
        self._source, self._tools_files = source, tools_files
        path = source if isinstance(source, Path) else None
        self._python = path if path and path.suffix.lower() == ".py" else None
        self.name = source.name
        self.warnings: list[str] = []
        modules = FreshModules(tools_files, self._python)
        self._tools(modules)  # a file without any is reported now
        self.files = modules.sources  # all that the suite was read from
        self.tasks: Sequence[Task]
        if self._python:
            self.tasks = _listed_tasks(modules.by_file[self._python], self.name)
        elif isinstance(source, Path):
            self.tasks = read_tasks(source, self.warnings.append)
            self.files.append(source)
        else:
            self.tasks = source.tasks

    @contextlib.contextmanager
    def environment(self, task_id: str) -> Iterator[Environment]:
        modules = FreshModules(self._tools_files, self._python)
        tools = self._tools(modules)
        if isinstance(self._source, Path):
            yield Environment(self._task(task_id, modules), tools)
        else:
            with self._source.environment(task_id) as environment:
                yield dataclasses.replace(environment, tools=[*environment.tools, *tools])

    def _tools(self, modules: FreshModules) -> list[object]:
        loaded = modules.by_file
        tools = [tool for file in self._tools_files for tool in required_tools(loaded[file], file)]
        tools += tools_of(loaded[self._python]) if self._python else []
        return list(dict.fromkeys(tools))

    def _task(self, task_id: str, modules: FreshModules) -> Task:
        tasks = self.tasks
        if self._python:
            tasks = _listed_tasks(modules.by_file[self._python], self.name)
        task = next((task for task in tasks if task.id == task_id), None)
        if task is None:
            raise UsageError(
                f"{self.name} no longer lists the task {task_id!r}. It is run again for each "
                "trial, so give its tasks the same ids every time."
            )
        return task


def _listed_tasks(module: ModuleType, name: str) -> list[Task]:
    listed = getattr(module, "tasks", None)
    if not isinstance(listed, list | tuple) or not listed:
        raise UsageError(
            f"The suite {name} lists no tasks. Add `from enactor.evals import Task` and "
            '`tasks = [Task("id", "What to do", expect=42)]` to it.'
        )
    return checked_tasks(listed, name)


def checked_tasks(listed: Sequence[object], name: str) -> list[Task]:
    tasks = []
    for number, item in enumerate(listed, 1):
        try:
            tasks.append(_as_task(item))
        except UsageError as error:
            raise UsageError(f"{name}, task {number}: {error}") from None
    [(commonest, count)] = Counter(task.id for task in tasks).most_common(1)
    if count > 1:
        raise UsageError(f"{name}: {count} tasks have the id {commonest!r}. Give each its own.")
    return tasks


def _as_task(item: object) -> Task:
    if isinstance(item, Task):
        return item
    if not isinstance(item, Mapping):
        raise UsageError(f"It must be a Task or a dict, not {type(item).__name__}.")
    signature = inspect.signature(Task)
    try:
        signature.bind(**item)
    except TypeError as error:
        keys = ", ".join(signature.parameters)
        raise UsageError(f"Its keys do not fit ({error}). A task has: {keys}.") from None
    return Task(**item)
