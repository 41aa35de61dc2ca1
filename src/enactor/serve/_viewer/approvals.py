"""Calls that wait for a person: the only place where the viewer reads real private values."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from enactor._errors import UsageError
from enactor.gate import Call, as_call, groups_of, readable_arguments, reason_for
from enactor.journal import CallRecord, Journal, RunRecord, StepRecord, standing
from enactor.serve._viewer.advice import ways_to_resume
from enactor.serve._viewer.values import as_fields
from enactor.session import (
    Decisions,
    as_left_behind,
    current_plan,
    decide_only,
    is_undecided,
    open_calls,
)

_BY = "the viewer"


class _Row(NamedTuple):
    call: Call
    record: CallRecord | StepRecord

    @property
    def decision(self) -> str | None:
        return None if self.record.decision == "ask" else self.record.decision


class Question:
    """What a run puts to a person: calls that are undecided, or decided and not yet acted on."""

    def __init__(self, journal: Journal, run_id: str, *, holds_lease: bool = False) -> None:
        self._journal = journal
        self._run = run = journal.run(run_id)
        self._is_driven = not holds_lease and standing(journal, run) == "running"
        is_open = run.ended is None and not run.delegator  # a child's calls are its parent's
        self._is_at_rest = is_open and not self._is_driven
        stored = open_calls(journal, run.id) if is_open else []
        self._action = stored[0].action if stored else 0
        # The steps first: if they change meanwhile, the fingerprint is the stale one.
        actions = {call.run: call.action for call in stored} if self._is_at_rest else {}
        ahead = [plan for each in actions.items() if (plan := journal.latest_plan(*each))]
        self.plan = current_plan(journal, run) if self._is_at_rest else None
        # The epoch tells one crash from the next, after which a call's row looks the same.
        seen = run.epoch, stored, ahead, self.plan and self.plan.id
        self.fingerprint = hashlib.sha256(ascii(seen).encode()).hexdigest()
        self.rows = self._asked(stored) + self._ahead([s for plan in ahead for s in plan.steps])
        self._effects = {call.tool: call.effect for call in stored}

    def overview(self) -> dict[str, Any]:
        run, rows, plan = self._run, self.rows, self.plan
        totals = self.totals()
        has_more = any(row.call.status == "planned" and not row.decision for row in rows)
        return {
            "shown": self.fingerprint,
            "subject": f"{run.id} {run.epoch} {len(rows)} {rows and rows[-1].call.id}",
            "action": self._action,
            "plan": plan.id if plan and has_more else None,
            "changed": plan and plan.changed,
            "unforeseen": plan and plan.reason,
            "groups": [
                {
                    "tool": tool,
                    "effect": self._effects.get(tool),
                    "totals": totals.get(tool, []),
                    "calls": [_shown(row, run.id) for row in rows if row.call.tool == tool],
                }
                for tool in dict.fromkeys(row.call.tool for row in rows)
            ],
            "isDriven": self._is_driven,
            "resume": ways_to_resume(self._journal, run) if self._is_at_rest else [],
        }

    def totals(self, without: Collection[str] = ()) -> dict[str, list[tuple[str, str]]]:
        """For each tool, the sums of its amounts over the calls that are not denied."""
        calls = [r.call for r in self.rows if r.decision != "deny" and r.call.id not in without]
        return {
            group.tool: [(name, f"{total:,}") for name, total in group.totals.items()]
            for group in groups_of(calls)
        }

    def _asked(self, stored: list[CallRecord]) -> list[_Row]:
        calls = stored if self._is_driven else [as_left_behind(replace(call)) for call in stored]
        return [
            _Row(as_call(call, revealed=True), call)
            for call in calls
            if is_undecided(call) or (call.schema_hash and not self._is_driven)
            if not (call.child and self._journal.total(RunRecord, id=call.child))  # it has begun
        ]

    def _ahead(self, steps: Sequence[StepRecord]) -> list[_Row]:
        offered = {call.id for call in self.plan.calls} if self.plan else set()
        return [
            _Row(_as_planned(step), step)
            for step in steps
            if step.asks and step.call is None and (step.decision or step.id in offered)
        ]


def decide(
    journal: Journal, run_id: str, shown: str, approve: Sequence[str], deny: Mapping[str, str]
) -> None:
    """`shown` is the fingerprint of all that the person saw."""

    def require_as_shown() -> None:
        question = Question(journal, run_id, holds_lease=True)
        ids = {question.plan and question.plan.id, *(row.call.id for row in question.rows)}
        if question.fingerprint != shown or not ids.issuperset([*approve, *deny]):
            raise UsageError(
                "Nothing was decided: the run has changed since it was shown. Look at it again."
            )

    decisions = Decisions(approve, deny, _BY)
    decide_only(journal, run_id, decisions, check=require_as_shown, may_reverse=True)


def _as_planned(step: StepRecord) -> Call:
    arguments = readable_arguments(step.revealed or step.arguments)
    line, reason = step.line or None, reason_for(step.taint)
    return Call(step.id, step.tool, arguments, "code", "planned", line=line, reason=reason)


def _shown(row: _Row, run_id: str) -> dict[str, Any]:
    call, record = row
    return {
        "id": call.id,
        "line": call.line if record.run == run_id else None,
        "child": None if record.run == run_id else record.run,
        "askedBecause": call.reason,
        "arguments": as_fields(call.arguments),
        "isUnknown": call.status == "unknown",
        "decision": row.decision,
        "by": row.decision and record.decided_by,
        "reason": record.reason if row.decision == "deny" else None,
    }
