"""Whether a run passes its task."""

import ast
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import date
from pathlib import Path

from enactor._text import clip
from enactor.agent import Run
from enactor.evals._scoring.checks import run_check
from enactor.evals._scoring.prose import Unclear, is_just, labelled_answer, objection
from enactor.evals._task import Expected, Member, Number, Task, as_decimal, read_expect

_LONGEST_ANSWER = 20_000
_SHOWN = 120


def judge(
    task: Task, run: Run, workspace: Path | None = None, mask: Callable[[str], str] = str
) -> str | None:
    """None if the run passed, else the reason, which may be `Unclear`.

    Raises `UsageError` if the check is broken.
    """

    def quote(text: str) -> str:
        return clip(mask(text), _SHOWN)  # a private value that was cut would not be recognised

    if run.status != "done":
        return f"The run ended as {run.status}" + (f": {run.error}" if run.error else ".")
    if task.expect is not None:
        expected = read_expect(task.expect, task.tolerance)
        if (why := _objection(run.answer, expected, task.task)) is not None:
            stated = labelled_answer(mask(run.answer)) if isinstance(run.answer, str) else None
            got = f"Expected {quote(str(expected))}, got {quote(repr(stated or run.answer))}"
            reason = f"{got}: {quote(why)}." if why else f"{got}."
            if isinstance(why, Unclear):  # but a wrong final state is wrong, whatever was meant
                return run_check(task, run, workspace, quote) or Unclear(reason)
            return reason
    return run_check(task, run, workspace, quote)


def answer_is(answer: object, expect: object, tolerance: object = None, task: str = "") -> bool:
    """With the text of the `task`, the answer may repeat its figures and names."""
    return _objection(answer, read_expect(expect, tolerance), task) is None


def describe_expect(task: Task) -> str:
    parts = [] if task.expect is None else [str(read_expect(task.expect, task.tolerance))]
    return ", and ".join([*parts, "a check of the final state"] if task.check else parts)


def _objection(answer: object, expected: Expected, task: str) -> str | None:
    if isinstance(answer, str):
        stated = labelled_answer(answer[-_LONGEST_ANSWER:])
        if stated is None and len(answer) > _LONGEST_ANSWER:
            return Unclear("it is too long to be one answer")
        if not expected.is_set and is_just(answer, expected.members[0], task):
            return None
        answer = _as_collection(answer, stated)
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


def _as_collection(text: str, stated: str | None) -> object:
    """A list or an object that was printed, or else the text that gives the answer."""
    for each in (text.strip(), stated or ""):
        if each.startswith(("[", "{")):
            with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                return ast.literal_eval(each)
    return text if stated is None else stated


def _is(value: object, member: Member, task: str) -> bool:
    if (number := as_decimal(value)) is not None:
        return member.admits(number) if isinstance(member, Number) else str(number) == member
    return isinstance(value, str | bool | date) and is_just(str(value), member, task)
