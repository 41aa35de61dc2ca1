"""Calls that wait for a person: the only place where the viewer reads real private values."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from enactor._errors import UsageError
from enactor.gate import as_call
from enactor.journal import CallRecord, Journal, standing
from enactor.serve._viewer.advice import ways_to_resume
from enactor.serve._viewer.values import as_fields
from enactor.session import Decisions, as_left_behind, decide_only, is_undecided

_BY = "the viewer"


class Question:
    """What a run puts to a person: calls that are undecided, or decided and not yet acted on."""

    def __init__(self, journal: Journal, run_id: str) -> None:
        self._journal = journal
        self._run = run = journal.run(run_id)
        self._stored = journal.unanswered_calls(run.id) if run.ended is None else []
        # The epoch tells one crash from the next, after which a call's row looks the same.
        self.fingerprint = hashlib.sha256(ascii((run.epoch, self._stored)).encode()).hexdigest()

    def calls(self, *, is_driven: bool = False) -> list[CallRecord]:
        if is_driven:
            return [call for call in self._stored if is_undecided(call)]
        calls = (as_left_behind(replace(call)) for call in self._stored)
        return [call for call in calls if is_undecided(call) or call.schema_hash]

    def overview(self) -> dict[str, Any]:
        journal, run = self._journal, self._run
        is_driven = standing(journal, run) == "running"
        calls = self.calls(is_driven=is_driven)
        by_tool = defaultdict(list)
        for call in calls:
            by_tool[call.tool].append(call)
        can_resume = run.ended is None and not is_driven
        return {
            "shown": self.fingerprint,
            "subject": f"{run.id} {run.epoch} {len(calls)} {calls and calls[-1].id}",
            "action": calls[0].action if calls else None,
            "groups": [
                {"tool": tool, "effect": own[0].effect, "calls": [*map(_row, own)]}
                for tool, own in by_tool.items()
            ],
            "isDriven": is_driven,
            "resume": ways_to_resume(journal, run) if can_resume else [],
        }


def decide(
    journal: Journal, run_id: str, shown: str, approve: Sequence[str], deny: Mapping[str, str]
) -> None:
    """`shown` is the fingerprint of all that the person saw."""

    def require_as_shown() -> None:
        question = Question(journal, run_id)
        ids = {call.id for call in question.calls()}
        if question.fingerprint != shown or not ids.issuperset([*approve, *deny]):
            raise UsageError(
                "Nothing was decided: the run has changed since it was shown. Look at it again."
            )

    decisions = Decisions(approve, deny, _BY)
    decide_only(journal, run_id, decisions, check=require_as_shown, may_reverse=True)


def _row(record: CallRecord) -> dict[str, Any]:
    call = as_call(record, revealed=True)
    is_decided = not is_undecided(record)
    return {
        "id": call.id,
        "line": call.line,
        "arguments": as_fields(call.arguments),
        "isUnknown": call.status == "unknown",
        "decision": record.decision if is_decided else None,
        "by": record.decided_by if is_decided else None,
        "reason": record.reason if record.decision == "deny" else None,
    }
