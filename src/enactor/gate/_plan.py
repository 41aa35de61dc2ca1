"""A plan as whoever decides on it sees it."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from enactor.gate._call import Call, as_call, readable_arguments
from enactor.gate._exposure import reason_for
from enactor.journal import CallRecord, RunRecord, StoredPlan
from enactor.tools import to_text

# Numbers that name a thing, which it makes no sense to add up.
_LABEL = re.compile(
    r"(?:^|_)(?:ids?|no|nr|number|index|key|code|year|month|day|line|page|port|zip|phone|version"
    r"|priority|status|order|account|user|customer|invoice|ticket)$"
)
_UNITS = ("currency", "unit")


class Group(NamedTuple):
    """A plan's calls of one tool."""

    tool: str
    calls: list[Call]
    totals: dict[str, Decimal]  # of each amount, and for each currency apart

    def __str__(self) -> str:
        sums = "; ".join(f"{name} {total:,}" for name, total in self.totals.items())
        return f"{self.tool} x {len(self.calls):,}" + (sums and f", in all: {sums}")


@dataclass(frozen=True)
class Plan:
    """All that a paused action is expected to ask. `resume(approve=[plan.id])` approves it.

    Attributes:
        id: The id that names the plan in `approve` and `deny`. Each pause has a new one.
        calls: The pending calls, and then the `planned` ones, in order. Where an argument will come
            from an earlier call's result, it has text such as `<result of ID['total']>`.
        complete: False if the rest of the action could not be foreseen.
        reason: Why it is not complete.
        changed: How the action departed from the plan that was approved before this one.
        summary: A line for each tool, with its count and the totals of its amounts.

    Example:
        ```python
        from enactor import Session, tool

        @tool(effect="write")
        def pay(cents: int) -> str:
            return "paid"

        with Session([pay]) as session:
            plan = session.run("for cents in (200, 300): pay(cents)").plan
            print(plan.summary)  # ['pay x 2, in all: cents 500']
            print(session.resume(approve=[plan.id]).status)  # ok
        ```
    """

    id: str
    calls: list[Call]
    complete: bool
    reason: str | None = None
    changed: str | None = None
    summary: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        object.__setattr__(self, "summary", [*map(str, groups_of(self.calls))])


def groups_of(calls: Iterable[Call]) -> list[Group]:
    by_tool: dict[str, list[Call]] = defaultdict(list)
    for call in calls:
        by_tool[call.tool].append(call)
    return [Group(tool, own, _totals(own)) for tool, own in by_tool.items()]


def _totals(calls: Sequence[Call]) -> dict[str, Decimal]:
    """An amount that some call has only as a placeholder has no total."""
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for name in calls[0].arguments:
        amounts = [call.arguments.get(name) for call in calls]
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        if not name.isidentifier() or _LABEL.search(words):
            continue
        if not all(type(amount) in (int, float, Decimal) for amount in amounts):
            continue
        exact = [Decimal(repr(each) if type(each) is float else each or 0) for each in amounts]
        if not all(each.is_finite() and abs(each.adjusted()) < 24 for each in exact):
            continue
        for call, amount in zip(calls, exact, strict=True):
            units = [call.arguments[unit] for unit in _UNITS if unit in call.arguments]
            totals[f"{name} ({to_text(units)[1:-1]})" if units else name] += amount
    return dict(totals)


def plan_lines(plan: Plan) -> Iterator[str]:
    """Nothing is left out, and as JSON no value can pass for another row or for our words."""
    rows = {call.id: number for number, call in enumerate(plan.calls, 1)}
    if plan.changed:
        yield f"Since the last plan: {plan.changed}"
    for group in groups_of(plan.calls):
        yield str(group)
        for call in group.calls:
            yield f"  {rows[call.id]:>{len(str(len(rows)))}}. {to_text(call.arguments)}"
            if call.reason:
                yield f"  {' ' * len(str(len(rows)))}  ! {call.reason}"
    if not plan.complete:
        yield f"More may follow, and will ask. {plan.reason}"


def calls_in_rows(plan: Plan, rows: str) -> list[str] | None:
    """The ids for text such as `3, 5-7`. None if it names no rows of `plan_lines`."""
    ids = []
    for part in rows.replace(",", " ").split():
        if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)):
            return None
        first, last = int(match[1]), int(match[2] or match[1])
        if not 1 <= first <= last <= len(plan.calls):
            return None
        ids += [call.id for call in plan.calls[first - 1 : last]]
    return ids


def as_plan(
    run: RunRecord, pending: Sequence[CallRecord], stored: StoredPlan | None
) -> Plan | None:
    """`pending` are the calls that wait for a person. With none, there is no plan."""
    if not pending:
        return None
    calls = [as_call(call, run, revealed=True) for call in pending]
    if stored is None or not stored.covers(pending):
        # Typed calls have no rest. Code has no plan here if its process ended before the pause.
        is_typed = all(call.caller == "direct" for call in pending)
        reason = None if is_typed else "The rest of the action was not rehearsed."
        return Plan(_id_for(call.id for call in calls), calls, is_typed, reason)
    metadata, record = json.loads(run.metadata), stored.record
    for step in stored.steps:
        if step.asks and step.call is None and step.decision is None:
            arguments = readable_arguments(step.revealed or step.arguments)
            details = None, step.line or None, dict(metadata), reason_for(step.taint)
            calls.append(Call(step.id, step.tool, arguments, "code", "planned", *details))
    return Plan(record.id, calls, record.reason is None, record.reason, record.changed)


def joined(own: Plan | None, of_children: Sequence[Plan]) -> Plan | None:
    """One plan for a run and the child runs that it waits for."""
    if not of_children:
        return own
    parts = [*filter(None, [own]), *of_children]
    calls = sorted((c for each in parts for c in each.calls), key=lambda c: c.status == "planned")
    changed = " ".join(each.changed for each in parts if each.changed) or None
    reason = "What follows a delegated task is not foreseen."
    return Plan(_id_for(each.id for each in parts), calls, False, reason, changed)


def _id_for(names: Iterable[str]) -> str:
    return f"plan_{hashlib.sha256(' '.join(names).encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class PlanApproval:
    """What an approver of Enactor's own answers in place of True, to approve the whole plan."""

    but: Collection[str] = ()  # the ids of the calls that it denies


# For such an approver, while it is asked: rehearses the rest of the action.
foresee: ContextVar[Callable[[], Plan | None] | None] = ContextVar("enactor_plan", default=None)
