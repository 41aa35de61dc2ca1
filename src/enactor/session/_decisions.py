"""Changing an unfinished run from outside: a person's decisions, and what a crash left open."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from enactor._errors import UsageError
from enactor.gate import Call
from enactor.journal import UNFINISHED, ActionRecord, CallRecord, Journal, RunLog
from enactor.session._result import is_undecided
from enactor.tools import Toolset

Approvals = Iterable[str | Call]
Denials = Iterable[str | Call] | Mapping[str, str]
_KEPT = "{}/kept"


@dataclass(frozen=True)
class Decisions:
    """What somebody says of a run's pending calls."""

    approve: Approvals = ()
    deny: Denials = ()  # it may map each id to a reason
    by: str | None = None

    def __post_init__(self) -> None:
        if self.by is not None and not (isinstance(self.by, str) and self.by.strip()):
            raise UsageError(f"`by` must be the name of whoever decides, not {self.by!r}.")
        # Each is read more than once.
        object.__setattr__(self, "approve", _approved_ids(self.approve))
        if not isinstance(self.deny, Mapping):
            object.__setattr__(self, "deny", _ids(self.deny))


def keep(log: RunLog) -> Callable[[], None]:
    """Take a second lease, which lasts through pauses. Returns what releases it."""
    leases, name = log.journal.leases, _KEPT.format(log.run.id)
    leases.acquire(name)
    return lambda: leases.release(name)


def is_kept(journal: Journal, run_id: str) -> bool:
    """If so, use `decide_only`: the server sees the decisions and goes on."""
    # Windows cannot ask. There a resume takes the run over, and the server is fenced off.
    return sys.platform != "win32" and journal.leases.is_held(_KEPT.format(run_id))


def undecided_calls(journal: Journal, run_id: str) -> list[CallRecord]:
    """Those of a run at rest that wait for a person, also where a crash hid their outcome."""
    calls = map(as_left_behind, journal.unanswered_calls(run_id))
    return [call for call in calls if is_undecided(call)]


def take_over(journal: Journal, run_id: str, tools: Toolset, decisions: Decisions) -> RunLog:
    """Become the process that drives a run, and put decisions about its calls on record."""
    if is_kept(journal, run_id):
        raise UsageError(f"A live server holds the run {run_id}. Decide with `enactor resume`.")
    log = RunLog.take_over(journal, run_id)
    try:
        for call in log.journal.unanswered_calls(log.run.id):
            if tools.find(call.tool) is None:
                raise UsageError(
                    f"The run {run_id} waits on the tool {call.tool!r}, which was not given. "
                    "Resume it with the tools that it had."
                )
        record_decisions(log, _informed(log, decisions))
        log.proceed()
    except BaseException:
        log.release()
        raise
    return log


def decide_only(
    journal: Journal,
    run_id: str,
    decisions: Decisions,
    check: Callable[[], None] = lambda: None,
    *,
    may_reverse: bool = False,
) -> None:
    """Put decisions on record without running anything. The next resume acts on them.

    `check` may refuse by raising. It runs under the lease, so what it finds still holds after it.
    `may_reverse` is for someone who sees a denial, and approves the call after all.
    """
    log = RunLog.take_over(journal, run_id)
    try:
        check()
        record_decisions(log, decisions, may_reverse=may_reverse)
    finally:
        log.release()


def record_decisions(log: RunLog, decisions: Decisions, *, may_reverse: bool = False) -> None:
    """All of them or, if one is wrong, none."""
    deny, by = decisions.deny, decisions.by or "the user"
    calls = [as_left_behind(call) for call in log.journal.unanswered_calls(log.run.id)]
    pending = [call.id for call in calls if call.decision == "ask"]
    approved, denied = _ids(decisions.approve), _ids(deny)
    # Until a call runs, its decision can be given again, and an approval can be withdrawn.
    stood = {call.id: call.decision for call in calls}
    for call_id in sorted(approved | denied):
        reverses = stood.get(call_id) == "deny" and call_id in approved
        if call_id not in stood or (reverses and not may_reverse):
            _refuse_unless_repeated(log, call_id, call_id in approved, pending)
    if both := approved & denied:
        raise UsageError(f"The call {min(both)} is both approved and denied. Choose one.")
    for call in calls:
        if call.id in approved or call.id in denied:
            call.decision, call.decided_by = "allow" if call.id in approved else "deny", by
        if call.id in approved:
            call.reason = None
        if isinstance(deny, Mapping) and deny.get(call.id):
            call.reason = str(deny[call.id])
        log.save(call)
    log.flush()


def _refuse_unless_repeated(log: RunLog, call_id: str, approves: bool, pending: list[str]) -> None:
    """To deny a call again is harmless, so a command that was cut short can be given again."""
    known = log.journal.find(CallRecord, run=log.run.id, id=call_id)
    is_denied = any(call.decision == "deny" for call in known)
    if is_denied and not approves:
        return
    fate = "was denied" if is_denied else f"has ended ({known[0].status})" if known else ""
    raise UsageError(
        f"The run {log.run.id} has no pending call {call_id!r}{fate and f': it {fate}'}. "
        f"Pending: {', '.join(pending) or 'none'}."
    )


def _informed(log: RunLog, decisions: Decisions) -> Decisions:
    """An approval that is merely given again after a crash is no consent to a second effect."""
    approved, deny = _ids(decisions.approve), decisions.deny
    for call in log.journal.unanswered_calls(log.run.id):
        if call.id in approved - _ids(deny) and call.status == "running" and call.effect != "read":
            approved.remove(call.id)
            log.warn(
                f"The call {call.id} had already started when its process ended, so its outcome "
                "is unknown. It needs a new approval to run again."
            )
    return replace(decisions, approve=approved)


def as_left_behind(call: CallRecord) -> CallRecord:
    """How an unanswered call stands once no process drives its run.

    A read can simply run again. Anything else may have had its effect: that is for a person.
    """
    if call.status == "running" and call.effect == "read":
        call.status = "pending"
    elif call.status == "running":
        call.status, call.decision, call.decided_by = "unknown", "ask", None
    return call


def void_calls(log: RunLog, reason: str) -> list[CallRecord]:
    """Close the unanswered calls for good, approved or not."""
    calls = [as_left_behind(call) for call in log.journal.unanswered_calls(log.run.id)]
    for call in calls:
        call.status = "unknown" if call.status == "unknown" else "cancelled"
        call.error, call.answered = reason, call.number + 2**32  # after every real answer
        log.save(call)
    log.flush()
    return calls


def cancel_open_action(log: RunLog) -> None:
    void_calls(log, "The run was cancelled.")
    for action in log.journal.find(ActionRecord, run=log.run.id, status=UNFINISHED):
        action.drop_unchecked_output()
        action.status, action.error = "cancelled", "The action was cancelled."
        log.save(action)


def cancel_at_rest(
    journal: Journal,
    run_id: str,
    error: str | None = None,
    is_due: Callable[[], bool] = lambda: True,
) -> None:
    """End a run that no process drives, unless it has ended. `is_due` is asked under its lease."""
    if journal.run(run_id).status not in UNFINISHED:
        return
    log = RunLog.take_over(journal, run_id)
    try:
        if is_due():
            cancel_open_action(log)
            log.note_outcome(None, error)
            log.mark("cancelled")
    finally:
        log.release()


def _approved_ids(given: Approvals) -> set[str]:
    values = given.values() if isinstance(given, Mapping) else ()
    # A dict's keys alone would make `{id: False}` an approval.
    if not all(value is True or isinstance(value, Call) for value in values):
        raise UsageError(
            "`approve` takes a list of calls or their ids, not a dict. "
            "List those to refuse in `deny`."
        )
    return _ids(given)


def _ids(given: object) -> set[str]:
    items = [given] if isinstance(given, str | Call) else given
    if not isinstance(items, Iterable):
        raise UsageError(
            f"`approve` and `deny` take lists of pending calls or their ids, not {given!r}."
        )
    return {item.id if isinstance(item, Call) else str(item) for item in items}
