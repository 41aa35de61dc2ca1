"""From the suite and tools files that a command names to a `Suite`."""

import contextlib
import dataclasses
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType

from enactor._errors import UsageError
from enactor.evals._fresh_modules import FreshModules
from enactor.evals._suite import Stage, Suite
from enactor.evals._suite_files.reading import read_tasks
from enactor.evals._task import Task
from enactor.tools import required_tools, tools_of

BUILTIN = "builtin"


def open_suite(spec: str, tools_files: Sequence[Path] = (), seed: int = 0) -> "OpenSuite":
    """`spec` is a data file, a Python file, or the word `builtin`."""
    if spec == BUILTIN:
        from enactor.evals._builtin import builtin_suite

        return OpenSuite(builtin_suite(seed), tools_files)
    return OpenSuite(Path(spec).expanduser().resolve(), tools_files)


class OpenSuite:
    """A suite with the user's tools. Every stage runs the Python files again."""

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
    def stage(self, task_id: str) -> Iterator[Stage]:
        modules = FreshModules(self._tools_files, self._python)
        tools = self._tools(modules)
        if isinstance(self._source, Path):
            yield Stage(self._task(task_id, modules), tools)
        else:
            with self._source.stage(task_id) as stage:
                yield dataclasses.replace(stage, tools=[*stage.tools, *tools])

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
