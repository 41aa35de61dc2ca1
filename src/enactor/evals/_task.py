"""A suite and its tasks, with the ways to write `expect`."""

import json
import numbers
import re
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from datetime import date
from decimal import Decimal
from typing import Any, Protocol

from enactor._errors import UsageError
from enactor.agent import ImageLike, figures_in
from enactor.gate import Policy
from enactor.workspace import WorkspaceLike

_PLUS_MINUS = re.compile(r"±|\+/?-")
_CODE = re.compile(r"0\d.*|.*[a-df-z].*", re.IGNORECASE)  # 007 and 4K are text
_FLOAT_NOISE = Decimal("1e-12")
_FORMS = 'text, a number, a list, {"number": 3.14, "tolerance": 0.01} or {"text": "42"}'


@dataclass(frozen=True)
class Number:
    value: Decimal
    tolerance: Decimal = Decimal(0)
    is_percent: bool = False

    def admits(self, given: Decimal) -> bool:
        gap = abs(given - self.value)
        is_whole = gap == gap.to_integral_value()
        noise = 0 if is_whole else min(_FLOAT_NOISE * (abs(self.value) or 1), Decimal("1e-4"))
        return gap <= self.tolerance + noise

    def __str__(self) -> str:
        text = f"{self.value:f}{'%' if self.is_percent else ''}"
        return f"{text} ± {self.tolerance:f}" if self.tolerance else text


Member = Number | str


@dataclass(frozen=True)
class Expected:
    members: tuple[Member, ...]
    is_set: bool = False

    def __str__(self) -> str:
        if not self.is_set:
            return str(self.members[0])
        return "{" + ", ".join(map(str, self.members)) + "}"


def read_expect(expect: object, tolerance: object = None) -> Expected:
    """Raises `UsageError`, with a message for the caller to say the place of."""
    if isinstance(expect, Mapping):
        return _from_mapping(expect, tolerance)
    if isinstance(expect, list | tuple | Set):
        members = [_member(each, tolerance) for each in expect]
        expected = Expected(tuple(sorted(set(members), key=str)), is_set=True)
    else:
        expected = Expected((_member(expect, tolerance),))
    if _tolerance(tolerance) and not any(isinstance(m, Number) for m in expected.members):
        raise UsageError(f"a tolerance needs a number, and expect is {str(expected)!r}.")
    return expected


def as_decimal(value: object) -> Decimal | None:
    """A finite number of any type. A bool is not one."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real | Decimal):
        return None
    if isinstance(value, numbers.Integral):
        return Decimal(int(value))
    exact = value if isinstance(value, Decimal) else Decimal(repr(float(value)))
    return exact if exact.is_finite() else None


def _from_mapping(given: Mapping[object, object], tolerance: object) -> Expected:
    fields = {str(key).strip().lower(): value for key, value in given.items()}
    tolerance = _either(fields.pop("tolerance", None), tolerance)
    match list(fields.items()):
        case [("text", str() | int() as text)] if str(text).strip() and not _tolerance(tolerance):
            return Expected((str(text).strip(),))
        case [("set", list() | tuple() | set() | frozenset() as members)]:
            return read_expect(members, tolerance)
        case [("value", value)] if not isinstance(value, Mapping):
            return read_expect(value, tolerance)
        case [("number", value)] if isinstance(number := _member(value, tolerance), Number):
            return Expected((number,))
    shown = json.dumps({str(key): value for key, value in given.items()}, default=str)
    raise UsageError(f"expect cannot be {shown[:80]}. Write {_FORMS}.")


def _member(given: object, tolerance: object) -> Member:
    if isinstance(given, bool):
        return "yes" if given else "no"
    if isinstance(given, date):
        return given.isoformat()
    if (value := as_decimal(given)) is not None:
        return Number(value, _tolerance(tolerance))
    if not isinstance(given, str) or not given.strip():
        raise UsageError(f"expect cannot hold {repr(given)[:80]}. Write {_FORMS}.")
    first, *margin = _PLUS_MINUS.split(given, maxsplit=1)
    if (number := _written_number(first)) is None:
        return given.strip()
    if margin and "%" in margin[0] and number.is_percent:
        margin = [margin[0].replace("%", "")]
    margin_given = _either(margin[0] if margin else None, tolerance)
    return Number(number.value, _tolerance(margin_given), number.is_percent)


def _written_number(text: str) -> Number | None:
    text = text.strip().removeprefix("+").rstrip("$€£¥₹ \u00a0")
    figures = figures_in(text)
    if len(figures) != 1 or figures[0].text != text or _CODE.fullmatch(text):
        return None
    return Number(figures[0].value, is_percent=figures[0].is_percent)


def _either(inner: object, outer: object) -> object:
    if inner is not None and outer is not None and _tolerance(inner) != _tolerance(outer):
        raise UsageError(f"there are two tolerances, {str(inner).strip()} and {outer}. Keep one.")
    return outer if inner is None else inner


def _tolerance(given: object) -> Decimal:
    if given is None:
        return Decimal(0)
    value = as_decimal(given)
    if isinstance(given, str) and (number := _written_number(given.strip().removeprefix("±"))):
        value = None if number.is_percent else number.value
    if value is None or value < 0:
        raise UsageError(f"the tolerance must be a distance such as 0.01, not {repr(given)[:80]}.")
    return value


@dataclass(frozen=True)
class Task:
    """One task of a suite. It passes if the answer is `expect` and `check` holds.

    One of the two may be left out.

    Args:
        id: Its name in reports, unique in the suite.
        task: The text that the model is given.
        expect: Text, a number, or a set or list of them in any order.
        tolerance: How far a number may be from `expect`.
        check: Takes the `Run`, and returns false or raises `AssertionError` if the final state is
            wrong. A parameter named `workspace` gets the `Path` of the trial's copy of the
            workspace.
        tools: The names of the tools that it needs. They only help to tell why a run failed.
        images: Pictures that the model is given with the text.
        kind: A label by which the report groups tasks.

    Example:
        ```python
        from enactor.evals import Task

        tasks = [
            Task("mean", "What is the mean of 1, 2 and 4?", 2.33, tolerance=0.01),
            Task(
                "note",
                "Write a greeting to note.txt.",
                check=lambda run, workspace: (workspace / "note.txt").exists(),
            ),
        ]
        ```
    """

    id: str
    task: str
    expect: Any = None
    _: KW_ONLY
    tolerance: float | None = None
    check: Callable[..., object] | None = None
    tools: Sequence[str] = ()
    images: Sequence[ImageLike] = ()
    kind: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id.strip():
            raise UsageError(f"The id of a task must be text such as 'q1', not {self.id!r}.")
        try:
            self._validate()
        except UsageError as error:
            raise UsageError(f"Task {self.id!r}: {error}") from None

    def _validate(self) -> None:
        if not isinstance(self.task, str) or not self.task.strip():
            raise UsageError("`task` must be the text to give to the model.")
        if self.check is not None and not callable(self.check):
            raise UsageError("`check` must be a function that takes the run.")
        if callable(self.expect):
            raise UsageError("`expect` is a function. Pass it as check=...")
        if self.expect is not None:
            read_expect(self.expect, self.tolerance)
        elif self.check is None:
            raise UsageError("there is nothing to score. Give `expect`, `check` or both.")
        elif self.tolerance is not None:
            raise UsageError("a tolerance needs a number in `expect`.")
        for name, given in (("tools", self.tools), ("images", self.images)):
            if isinstance(given, str | bytes) or not isinstance(given, Collection):
                raise UsageError(f"`{name}` must be a list, even of one.")
        if not all(isinstance(name, str) for name in self.tools):
            raise UsageError("`tools` must hold the names of tools, as text.")
        if not isinstance(self.kind, str):
            raise UsageError("`kind` must be text.")


@dataclass(frozen=True)
class Environment:
    """The fresh state of one trial. The task's `check` looks at this state and no other."""

    task: Task
    tools: Sequence[object] = ()
    workspace: WorkspaceLike | None = None
    policy: Policy | None = None  # for the suite's own tools


class Suite(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def tasks(self) -> Sequence[Task]: ...

    def environment(self, task_id: str) -> AbstractContextManager[Environment]:
        """Many environments can be open at once, from any threads."""
