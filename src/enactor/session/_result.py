"""What an action gave, for the program and for the model."""

import re
import reprlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from enactor._errors import JournalError
from enactor.gate import DELEGATE, Call, Plan, as_call, as_plan
from enactor.guest.wire.images import Picture
from enactor.guest.wire.tables import as_native
from enactor.guest.wire.values import decode, may_hold_table
from enactor.journal import (
    UNFINISHED,
    ActionRecord,
    CallRecord,
    Journal,
    Not,
    RunRecord,
    StoredPlan,
)
from enactor.session._artifacts import Artifact, artifacts_of, describe_artifacts, with_data
from enactor.session._pending import current_plan, is_undecided, undecided_calls
from enactor.tools import result_text

Status = Literal[
    "ok", "error", "timeout", "memory", "crashed", "paused", "cancelled", "interrupted", "running"
]
Place = tuple[int, int] | tuple[None, None]  # an agent's step, and the action's position in it
NO_OUTPUT = "(no output)"
_CUT_MARK = re.compile(r"\n\[?\.\.\. [\d,]+ characters cut \.\.\.\]?\n")
_PRINT_LESS = (
    "The middle of this output was cut. Variables are whole: print a slice, a count or a summary."
)
_LISTED_EFFECTS = 10
_FATES = {
    "ok": "had already run and are not undone",
    "unknown": "may or may not have taken effect",
    "error": "ran and gave an error, so check what they did",
}


@dataclass(frozen=True)
class Result:
    """The outcome of one action. `str(result)` is the text to show a model.

    Attributes:
        status: `ok`, or `paused` while a call waits for a decision. Otherwise it says how the
            action ended: `error`, `timeout`, `memory`, `crashed`, `cancelled` or `interrupted`.
        value: The last expression's value, or a typed call's result. It is plain data or a table.
        stdout: What the code printed. At a pause it has the lines so far.
        stderr: What the code wrote to standard error.
        error: The traceback, or why the action was ended, and which writes had already run.
        calls: Every call that the action made, in order.
        pending: The calls that wait for a decision, while the status is `paused`.
        artifacts: The files and figures that the action created or changed.
        code: The action's source, or None for typed calls.
        plan: At a pause, the pending calls and all that the action is expected to ask after them.

    Example:
        ```python
        from enactor import Session

        with Session() as session:
            result = session.run("6 * 7")
        print(result.status, result.value)  # ok 42
        ```
    """

    status: Status
    value: Any = None
    stdout: str = ""
    stderr: str = ""
    error: str | None = None
    calls: list[Call] = field(default_factory=list)
    pending: list[Call] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)
    code: str | None = None
    plan: Plan | None = None
    _shown: str | None = field(default=None, repr=False, compare=False)
    _note: str | None = field(default=None, repr=False, compare=False)
    _final: bool = field(default=False, repr=False, compare=False)
    _pictures: Sequence[Picture] = field(default=(), repr=False, compare=False)

    @property
    def _is_silent(self) -> bool:
        """It shows a model nothing new."""
        shown = self.stdout or self.stderr or self._shown or self._note
        if any(picture.is_shown for picture in self._pictures):
            return False
        return self.status == "ok" and not (shown or self.calls or self._final or self.artifacts)

    def __str__(self) -> str:
        stderr = self.stderr and f"stderr:\n{self.stderr}"
        ids = {call.id for call in self.pending}  # `pending` itself has the real values
        asking = [call for call in self.calls if call.id in ids or call.status == "pending"]
        waiting = asking and f"Waiting for approval: {_listed(asking)}."
        files = self.artifacts and describe_artifacts(self.artifacts)
        remedy = any(map(is_cut, (self.stdout, self.stderr, self._shown or ""))) and _PRINT_LESS
        parts = (self._note, self.stdout, stderr, self._shown, remedy, self.error, files, waiting)
        return "\n".join(part.rstrip("\n") for part in parts if part and part.strip()) or (
            NO_OUTPUT
        )


def is_cut(text: str) -> bool:
    """Whether an action's output has lost its middle."""
    return _CUT_MARK.search(text) is not None


@dataclass(frozen=True)
class Report:
    """What a driver gets back for an action."""

    result: Result
    answers: Sequence[CallRecord] = ()  # for typed calls, in the order of asking

    def as_one(self) -> Result:
        """A batch of one typed call reads as that call."""
        if not self.answers or self.result.status != "ok":
            return self.result
        (answer,) = self.answers
        if answer.result is None:
            return replace(self.result, status="error", error=answer.error)
        value = decode(answer.result)
        return replace(self.result, value=as_native(value), _shown=result_text(value))


class Unrecorded(JournalError):
    """An action ran, and the journal could not say so. Its rows wait for the next flush."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def recorded(action: Callable[[], Report]) -> Result:
    """An action that the journal could not record is an error, whatever it gave."""
    try:
        return action().as_one()
    except Unrecorded as error:
        result = error.report.as_one()
        cause = "\n".join(filter(None, (result.error, str(error))))
        status = "error" if result.status == "ok" else result.status
        return replace(result, status=status, error=cause)


def stored_report(journal: Journal, action: ActionRecord) -> Report:
    calls = journal.calls_of(action)
    plan = journal.latest_plan(action.run, action.number) if action.status in UNFINISHED else None
    result = stored_result(run := journal.run(action.run), action, calls, plan)
    if action.status in UNFINISHED:
        result = with_children(journal, run, result)
    return Report(result, calls if action.source is None else ())


def report_at(journal: Journal, run_id: str, place: Place) -> Report | None:
    """Of the action at this place of the run, if it has ended."""
    step, position = place
    ended = Not(UNFINISHED)
    actions = journal.find(ActionRecord, run=run_id, step=step, position=position, status=ended)
    return stored_report(journal, actions[0]) if actions else None


def last_report(journal: Journal, run_id: str) -> Report | None:
    """Of the run's latest action, however that stands."""
    action = journal.last_action(run_id)
    return stored_report(journal, action) if action else None


def as_result(
    action: ActionRecord, calls: list[Call], pending: Sequence[Call] = (), value: Any = None
) -> Result:
    """`value` saves decoding it again."""
    if value is None and action.value is not None:
        value = decode(action.value)
    artifacts = artifacts_of(action)
    pictures = [Picture(*row) for row in decode(action.pictures)] if action.pictures else ()
    if pictures:
        artifacts = with_data(artifacts, pictures)
    return Result(
        "paused" if action.status == "running" else action.status,
        as_native(value) if action.value and may_hold_table(action.value) else value,
        action.stdout,
        action.stderr,
        action.error,
        calls,
        list(pending),
        artifacts,
        code=action.source,
        _shown=action.text,
        _note=action.note,
        _final=bool(action.final),
        _pictures=pictures,
    )


def stored_result(
    run: RunRecord,
    action: ActionRecord,
    calls: Sequence[CallRecord],
    plan: StoredPlan | None = None,
) -> Result:
    waiting = [call for call in calls if action.status in UNFINISHED and is_undecided(call)]
    pending = [as_call(call, run, revealed=True) for call in waiting]
    result = as_result(action, [as_call(call, run) for call in calls], pending)
    return replace(result, plan=as_plan(run, waiting, plan)) if waiting else result


def with_children(journal: Journal, run: RunRecord, result: Result) -> Result:
    """Of an open action at rest. The pause of a child run is its pause."""
    if not any(call.tool == DELEGATE for call in result.calls):
        return result
    pending = [as_call(call, run, revealed=True) for call in undecided_calls(journal, run.id)]
    return replace(result, pending=pending, plan=current_plan(journal, run))


def describe_effects(effects: Sequence[Call]) -> str:
    """Tell a model whose action failed what it must not do a second time."""
    return "\n".join(
        f"These calls {fate}: {_listed(calls)}."
        for status, fate in _FATES.items()
        if (calls := [call for call in effects if call.status == status])
    )


def _listed(calls: Sequence[Call]) -> str:
    shown = [_spelled(call) for call in calls[:_LISTED_EFFECTS]]
    rest = calls[_LISTED_EFFECTS:]
    shown += [f"{count} more of {tool}" for tool, count in Counter(c.tool for c in rest).items()]
    return "; ".join(shown) + (f" (the last was {_spelled(rest[-1])})" if rest else "")


def _spelled(call: Call) -> str:
    return spell_call(call.tool, (), call.arguments)


def spell_call(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    parts = [*map(_BRIEF.repr, args), *(f"{key}={_BRIEF.repr(v)}" for key, v in kwargs.items())]
    return f"{name}({', '.join(parts)[:200]})"


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        return repr(x) if x.bit_length() < 200 else "..."  # a huge one has no decimal form


_BRIEF = _Brief()
_BRIEF.maxstring = 80
