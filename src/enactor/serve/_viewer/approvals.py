"""Calls that wait for a person: the only place where the viewer reads real private values."""

import hashlib
import shlex
from dataclasses import replace
from typing import Any

from enactor._errors import UsageError
from enactor.gate import as_call
from enactor.journal import CallRecord, Journal, RunRecord, is_container, standing
from enactor.session import Decisions, as_left_behind, decide_only, is_undecided
from enactor.tools import to_text

_BY = "the viewer"
_MAX_CARDS = 50


def overview(journal: Journal, run_id: str, location: str | None) -> dict[str, Any]:
    run = journal.run(run_id)
    is_driven = standing(journal, run) == "running"
    cards: list[dict[str, Any]] = []
    waiting = 0
    for stored in journal.unanswered_calls(run.id) if run.ended is None else ():
        call = stored if is_driven else as_left_behind(replace(stored))
        if is_undecided(call):
            waiting += 1
            if waiting <= _MAX_CARDS:
                cards.append(_card(call, _fingerprint(run, stored)))
        elif call.decided_by == _BY and not is_driven:
            cards.append({"id": call.id, "tool": call.tool, "decision": call.decision})
    command = ["enactor", "resume", run.id, *(["--journal", location] if location else [])]
    can_resume = run.ended is None and not is_driven and not is_container(journal, run.id)
    return {
        "cards": cards,
        "waiting": waiting,
        "notShown": max(0, waiting - _MAX_CARDS),
        "isDriven": is_driven,
        "resume": shlex.join(command) if can_resume else None,
    }


def decide(
    journal: Journal, run_id: str, call_id: str, shown: str, approves: bool, reason: str
) -> None:
    """`shown` is the fingerprint of the card that the person saw."""

    def require_as_shown() -> None:
        run = journal.run(run_id)
        for call in journal.unanswered_calls(run.id):
            is_same = call.id == call_id and _fingerprint(run, call) == shown
            if is_same and is_undecided(as_left_behind(call)):
                return
        raise UsageError(
            "Nothing was decided: the call has changed since it was shown. Look at it again."
        )

    approve, deny = ([call_id], {}) if approves else ([], {call_id: reason})
    decide_only(journal, run_id, Decisions(approve, deny, _BY), check=require_as_shown)


def _fingerprint(run: RunRecord, stored: CallRecord) -> str:
    """The epoch tells one crash from the next, after which the call's row looks the same."""
    return hashlib.sha256(ascii((run.epoch, stored)).encode()).hexdigest()


def _card(record: CallRecord, fingerprint: str) -> dict[str, Any]:
    call = as_call(record, revealed=True)
    return {
        "id": call.id,
        "tool": call.tool,
        "effect": record.effect,
        "action": record.action,
        "line": call.line,
        # In full, and as JSON: a line break in a name or a value cannot pass for another argument.
        "arguments": [
            [name if name.isidentifier() else _as_json(name), _as_json(value)]
            for name, value in call.arguments.items()
        ],
        "isUnknown": call.status == "unknown",
        "shown": fingerprint,
    }


def _as_json(value: object) -> str:
    return to_text([value])[1:-1]
