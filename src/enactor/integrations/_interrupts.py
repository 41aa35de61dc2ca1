"""A pause in code as LangGraph's interrupt, in the form of LangChain's `HumanInTheLoopMiddleware`.

LangGraph runs an interrupted tool again from its start, and hands it every answer that its task has
ever had. So the paused run notes which calls were shown, and how many answers came before that.
"""

import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NoReturn

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from enactor.gate import Call
from enactor.guest.wire.values import decode, encode
from enactor.integrations._conversations import Answer, shown_arguments
from enactor.journal import UNFINISHED, Journal, RunRecord
from enactor.session import note_question
from enactor.tools import forget_last_resume, resume_values

_FORM = (
    'Resume with {{"decisions": [...]}}, which holds {} in the order of the requests: each '
    '{{"type": "approve"}} or {{"type": "reject", "message": "why"}}.'
)


def answers_to(run: RunRecord, config: Mapping[str, Any]) -> tuple[list[Answer], str | None]:
    """To the calls that this run last showed; or what was wrong with those that were given."""
    shown = decode(run.answer) if run.answer else None
    if not shown:
        return [], None
    ids, given = shown["calls"], _all_answers(config)[shown["answers_before"] :]
    # Once the code has ended, later answers are to the task's other tools.
    for each in reversed(given) if run.status in UNFINISHED else given:
        if answers := _read(each, ids):
            return answers, None
    return [], _FORM.format(len(ids)) if given else None


def ask(
    journal: Journal,
    run_id: str,
    pending: Sequence[Call],
    config: Mapping[str, Any],
    fault: str | None,
    wait_for: Callable[[Awaitable[None]], None] | None,
) -> NoReturn:
    """`wait_for` awaits in the graph's event loop, if it has one."""
    shown = {"calls": [call.id for call in pending], "answers_before": len(_all_answers(config))}
    if shown["answers_before"]:
        forget_last_resume(config, wait_for)
    note_question(journal, run_id, encode(shown))
    request = {
        "action_requests": [
            {"name": call.tool, "args": shown_arguments(call), "description": _about(call)}
            for call in pending
        ],
        "review_configs": [
            {"action_name": call.tool, "allowed_decisions": ["approve", "reject"]}
            for call in pending
        ],
    }
    while True:
        interrupt(request | {"error": fault} if fault else request)


def _about(call: Call) -> str:
    about = f"The code of run_python calls {call.tool}, which needs approval."
    return f"{about} {call.reason}" if call.reason else about


def _all_answers(config: Mapping[str, Any]) -> list[Any]:
    with contextlib.suppress(GraphInterrupt):
        while True:  # the newest is among them only once an interrupt has returned it
            interrupt(None)
    return resume_values(config)


def _read(given: object, ids: Sequence[str]) -> list[Answer] | None:
    if not isinstance(given, Mapping):
        return None
    decisions, by = given.get("decisions"), given.get("by")
    is_named = by is None or (isinstance(by, str) and by.strip())
    if not is_named or not isinstance(decisions, list | tuple) or len(decisions) != len(ids):
        return None
    answers = []
    for call_id, decision in zip(ids, decisions, strict=True):
        match decision:
            case {"type": "approve"}:
                answers.append(Answer(call_id, True, by=by))
            case {"type": "reject"}:
                answers.append(Answer(call_id, False, str(decision.get("message") or ""), by))
            case _:
                return None
    return answers
