"""Calling a task's `check`, and reading what it returns."""

import dis
import functools
import inspect
import itertools
from collections.abc import Callable
from pathlib import Path
from types import CodeType

from enactor._errors import UsageError
from enactor._threads import Origin
from enactor._waiting import result_of
from enactor.agent import Run
from enactor.evals._task import Task


def wants_workspace(task: Task) -> bool:
    try:
        return bool(task.check and "workspace" in inspect.signature(task.check).parameters)
    except ValueError:  # a builtin that has no signature
        return False


def run_check(
    task: Task, run: Run, workspace: Path | None, quote: Callable[[str], str]
) -> str | None:
    """None if it holds, else the reason. Raises `UsageError` if the check is broken."""
    if task.check is None:
        return None
    try:
        verdict = task.check(run, **({"workspace": workspace} if wants_workspace(task) else {}))
        if inspect.isawaitable(verdict):
            verdict = result_of(Origin().submit(verdict))
        if _holds(verdict) or (verdict is None and not _returns_a_value(task.check)):
            return None
    except AssertionError as error:
        return str(error) or "An assertion of the check failed."
    except Exception as error:
        # A file that the model did not write is its failure, not the suite's.
        if isinstance(error, FileNotFoundError) and (name := _within(workspace, error.filename)):
            return f"The workspace lacks {name}."
        raise UsageError(
            f"The check of the task {task.id!r} raised {type(error).__name__}: {error}. "
            "To fail a run, a check returns false or raises AssertionError."
        ) from error
    return f"The check returned {quote(repr(verdict))}."


def _holds(verdict: object) -> bool:
    """To Python, `(False, "why")` is true."""
    parts = verdict if isinstance(verdict, tuple | list) else ()
    return bool(verdict) and not any(part is False for part in parts)


def _within(workspace: Path | None, file: object) -> Path | None:
    path = Path(str(file))
    return path.relative_to(workspace) if workspace and path.is_relative_to(workspace) else None


def _returns_a_value(check: Callable[..., object]) -> bool:
    """None from a function of asserts is a pass. None from `return re.search(...)` is not."""
    code = _code_of(check)
    for before, step in itertools.pairwise(dis.get_instructions(code) if code else ()):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return True
        if step.opname == "RETURN_VALUE" and not _loads_none(before):
            return True
    return False


def _loads_none(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_CONST", "LOAD_COMMON_CONSTANT") and step.argrepr == "None"


def _code_of(check: Callable[..., object]) -> CodeType | None:
    check = inspect.unwrap(check)
    if isinstance(check, functools.partial):
        return _code_of(check.func)
    return getattr(check if inspect.isroutine(check) else type(check).__call__, "__code__", None)
