"""Whether a run passes its task."""

import ast
import dis
import inspect
import itertools
from collections.abc import Awaitable, Callable, Mapping, Set
from datetime import date

from enactor._errors import UsageError
from enactor._threads import Origin
from enactor.agent._run import Run
from enactor.evals._expect import Expected, Member, Number, as_decimal, read_expect
from enactor.evals._scoring_prose import is_just, objection
from enactor.evals._task import Task

_LONGEST_ANSWER = 20_000
_SHOWN = 120


def judge(task: Task, run: Run) -> str | None:
    """None if the run passed, else the reason. Raises `UsageError` if the check is broken."""
    if run.status != "done":
        return f"The run ended as {run.status}" + (f": {run.error}" if run.error else ".")
    if task.expect is not None:
        expected = read_expect(task.expect, task.tolerance)
        if (why := _objection(run.answer, expected, task.task)) is not None:
            got = f"Expected {_short(str(expected))}, got {_short(repr(run.answer))}"
            return f"{got}: {_short(why)}." if why else f"{got}."
    return _run_check(task.id, task.check, run) if task.check else None


def answer_is(answer: object, expect: object, tolerance: object = None, task: str = "") -> bool:
    """With the text of the `task`, the answer may repeat its figures and names."""
    return _objection(answer, read_expect(expect, tolerance), task) is None


def describe_expect(task: Task) -> str:
    parts = [] if task.expect is None else [str(read_expect(task.expect, task.tolerance))]
    return ", and ".join([*parts, "a check of the final state"] if task.check else parts)


def _objection(answer: object, expected: Expected, task: str) -> str | None:
    if isinstance(answer, str):
        if len(answer) > _LONGEST_ANSWER:
            return "it is too long to be one answer"
        if not expected.is_set and is_just(answer, expected.members[0], task):
            return None
        answer = _as_collection(answer)
    if isinstance(answer, Mapping):
        values = list(answer.values())
        if len(values) == 1 and isinstance(values[0], list | tuple | Set | Mapping | bool):
            return _objection(values[0], expected, task)
        fields = [f"{str(key).replace('_', ' ')}: {value}" for key, value in answer.items()]
        return objection("\n".join(fields), expected, task)
    if isinstance(answer, str):
        return objection(answer, expected, task)
    items = list(answer) if isinstance(answer, list | tuple | Set) else [answer]
    for member in expected.members:
        if not any(_is(item, member, task) for item in items):
            return f"it lacks {member}" if expected.is_set else ""
    for item in items:
        if not any(_is(item, member, task) for member in expected.members):
            return f"it also gives {item!r}"
    return None if expected.is_set or len(items) == 1 else "it is a list"


def _as_collection(text: str) -> object:
    """A list or an object that was printed, or else the text."""
    if not text.lstrip().startswith(("[", "{")):
        return text
    try:
        return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text


def _is(value: object, member: Member, task: str) -> bool:
    if (number := as_decimal(value)) is not None:
        return member.admits(number) if isinstance(member, Number) else str(number) == member
    return isinstance(value, str | bool | date) and is_just(str(value), member, task)


def _run_check(task_id: str, check: Callable[[Run], object], run: Run) -> str | None:
    try:
        verdict = check(run)
        if inspect.isawaitable(verdict):
            verdict = Origin().submit(_awaited(verdict)).result()
        if verdict or (verdict is None and not _returns_a_value(check)):
            return None
    except AssertionError as error:
        return str(error) or "An assertion of the check failed."
    except Exception as error:
        raise UsageError(
            f"The check of the task {task_id!r} raised {type(error).__name__}: {error}. "
            "To fail a run, a check returns false or raises AssertionError."
        ) from error
    return f"The check returned {_short(repr(verdict))}."


async def _awaited(verdict: Awaitable[object]) -> object:
    return await verdict


def _returns_a_value(check: Callable[[Run], object]) -> bool:
    """None from a function of asserts is a pass. None from `return re.search(...)` is not."""
    code = getattr(inspect.unwrap(check), "__code__", None)
    for before, step in itertools.pairwise(dis.get_instructions(code) if code else ()):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return True
        if step.opname == "RETURN_VALUE" and (before.opname, before.argval) != ("LOAD_CONST", None):
            return True
    return False


def _short(text: str) -> str:
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."
