"""The one class of a run that did not pass. docs/failures.md states the rule."""

import re

from enactor._text import one_line
from enactor.agent import Routes, Run, has_unrun_calls, load_trace, read_message
from enactor.evals._failures.faults import Evidence, faults_in
from enactor.evals._results import Failure
from enactor.evals._task import Task
from enactor.journal import Journal, MessageRecord, Not
from enactor.models import Reply
from enactor.session import RunSpec

# How the loop's own endings begin. Nothing that a model or a tool wrote can stand there.
_SPENT = ("No answer within the ", "The cost budget ")
_GAVE_UP = re.compile(r"\d+ turns in a row failed")
_MAX_REASON = 300


def classify(
    task: Task, run: Run, journal: Journal, *, is_unclear: bool = False
) -> tuple[Failure, str]:
    """The class, and a sentence that says why. An unclear answer is not known to be wrong."""
    failure, reason = _root_cause(run, _evidence(task, run, journal))
    if is_unclear and failure == "silent_wrong_answer":
        return "unclear_answer", "The reply gives no one value to score, so it may be right."
    return failure, one_line(reason, _MAX_REASON)


def _root_cause(run: Run, evidence: Evidence) -> tuple[Failure, str]:
    error = evidence.trace.error or run.error or ""
    is_spent = error.startswith(_SPENT)
    # What stops a run from outside comes first: the model had no chance to repair anything.
    if run.status == "failed" and not (is_spent or _GAVE_UP.match(error)):
        last = evidence.last_message
        was_acting = isinstance(last, Reply) and last.finish != "refusal"
        return "sandbox_denial" if was_acting else "provider_error", error
    if run.status == "paused":
        tools = ", ".join(dict.fromkeys(call.tool for call in run.pending))
        return "sandbox_denial", f"The run waits for an approval of {tools}, which nobody gave."

    faults = list(faults_in(evidence))
    for fault in faults:
        if not fault.is_repaired:
            return fault.failure, f"In step {fault.step}, {fault.what}"
    answered_in_prose = run.status == "done" and not run.steps[-1].results
    if answered_in_prose and has_unrun_calls(run.steps[-1].text, evidence.tools):
        return "malformed_code", "It wrote its code in a reply, where code does not run."
    if strays := evidence.strays:
        used, needed = ", ".join(strays), ", ".join(evidence.never_called)
        return "wrong_tool", f"It called {used}, and never {needed}, which the task needs."

    if is_spent or run.status == "cancelled":
        return "step_limit", error or "The run was cancelled before it answered."
    if error:
        return "silent_wrong_answer", error
    history = "every fault had been repaired" if faults else "nothing had failed"
    return "silent_wrong_answer", f"The outcome is wrong, though {history}."


def _evidence(task: Task, run: Run, journal: Journal) -> Evidence:
    record = journal.run(run.id)
    stored = journal.find(MessageRecord, run=run.id, kind=Not("shortening"))
    messages = [read_message(each)[0] for each in stored]
    return Evidence(
        trace=load_trace(journal, run.id),
        replies=[message for message in messages if isinstance(message, Reply)],
        last_message=messages[-1] if messages else None,
        routes=Routes.of(journal, record),
        tools=RunSpec.of(record).tools,
        needed=task.tools,
    )
