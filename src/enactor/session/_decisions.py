"""Changing an unfinished run from outside: a person's decisions, and what a crash left open."""

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from enactor._errors import UsageError
from enactor._text import nearest
from enactor.gate import Call, Grants, Plan, Vault
from enactor.journal import (
    UNFINISHED,
    ActionRecord,
    AllowanceRecord,
    CallRecord,
    DatabaseUrl,
    FolderRecord,
    Journal,
    RunLog,
    RunRecord,
    StepRecord,
)
from enactor.sandbox import CANCELLED
from enactor.session._pending import (
    as_left_behind,
    current_plan,
    open_calls,
    own_plans,
    stored_plans,
    unfinished_children,
    unused_approvals,
)
from enactor.tools import Toolset, tool_aliases

Approvals = Iterable[str | Call | Plan]
Denials = Iterable[str | Call | Plan] | Mapping[str, str]
_KEPT = "{}/kept"
_MOST_ALLOWED = 10**9


@dataclass(frozen=True)
class Decisions:
    """What somebody says of a run's pending calls."""

    approve: Approvals = ()
    deny: Denials = ()  # it may map each id to a reason
    by: str | None = None
    allow: Mapping[str, int] | None = None  # for each tool, how many more calls need not ask

    def __post_init__(self) -> None:
        if self.by is not None and not (isinstance(self.by, str) and self.by.strip()):
            raise UsageError(f"`by` must be the name of whoever decides, not {self.by!r}.")
        if self.allow is not None and not (
            isinstance(self.allow, Mapping)
            and all(
                isinstance(tool, str) and type(count) is int and 0 <= count <= _MOST_ALLOWED
                for tool, count in self.allow.items()
            )
        ):
            raise UsageError(
                "`allow` must map each tool's name to how many calls it may make, like "
                f"{{'refund': 40}}, not {self.allow!r}."
            )
        # Each is read more than once.
        object.__setattr__(self, "approve", _approved_ids(self.approve))
        if not isinstance(self.deny, Mapping):
            object.__setattr__(self, "deny", _ids(self.deny))


def keep(log: RunLog) -> Callable[[], object]:
    """Take a second lease, which lasts through pauses. Returns what releases it."""
    leases, name = log.journal.leases, _KEPT.format(log.run.id)
    leases.acquire(name)
    return lambda: leases.release(name)


def is_kept(journal: Journal, run_id: str) -> bool:
    """If so, use `decide_only`: the server sees the decisions and goes on."""
    # Windows cannot ask. There a resume takes the run over, and the server is fenced off.
    return sys.platform != "win32" and journal.leases.is_held(_KEPT.format(run_id))


def refuse_if_child(journal: Journal, run_id: str) -> None:
    """Its parent's lease guards a child run that is at rest."""
    if (run := journal.run(run_id)).delegator:
        root = journal.root(run).id
        raise UsageError(
            f"The run {run_id} does a task that {root} delegated. Go on with that run."
        )


def refuse_unfit_host(journal: Journal, run: RunRecord, tools: Toolset) -> None:
    """Where hosts share a journal, what this one lacks another may have."""
    from enactor.session._settings import RunSpec  # a new session does without pydantic

    if not isinstance(journal.path, DatabaseUrl) or run.status not in UNFINISHED:
        return
    folders = (path for (path,) in journal.select(FolderRecord, ["path"], run=run.id))
    missing = [f"the tool {name}" for name in RunSpec.of(run).tools if tools.find(name) is None]
    missing += [f"the workspace {path}" for path in folders if not os.path.isdir(path)]
    if missing:
        raise UsageError(
            f"The run {run.id} needs what this host lacks: {', '.join(missing)}. It is unchanged. "
            "Provide that, or resume it on a host that has it."
        )


def take_over(journal: Journal, run_id: str, tools: Toolset, decisions: Decisions) -> RunLog:
    """Become the process that drives a run, and put decisions about its calls on record."""
    if is_kept(journal, run_id):
        raise UsageError(f"A live server holds the run {run_id}. Decide with `enactor resume`.")
    refuse_if_child(journal, run_id)
    if isinstance(journal.path, DatabaseUrl) and (run := journal.run(run_id)).kind == "agent":
        refuse_unfit_host(journal, run, tools)  # a session's tools may be a framework's, and vary
    log = RunLog.take_over(journal, run_id)
    try:
        for call in open_calls(journal, run_id):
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
    refuse_if_child(journal, run_id)
    log = RunLog.take_over(journal, run_id)
    try:
        check()
        record_decisions(log, decisions, may_reverse=may_reverse)
    finally:
        log.release()


def note_question(journal: Journal, run_id: str, question: bytes) -> None:
    """Keep, in place of a paused run's answer, how its calls were put to another framework."""
    log = RunLog.take_over(journal, run_id)
    log.note_outcome(question, None)
    log.leave("paused")


def record_decisions(log: RunLog, decisions: Decisions, *, may_reverse: bool = False) -> None:
    """All of them or, if one is wrong, none."""
    deny, by = decisions.deny, decisions.by or "the user"
    calls = [*map(as_left_behind, open_calls(log.journal, log.run.id))]
    pending = [call.id for call in calls if call.decision == "ask"]
    approved, denied, reasons = _ids(decisions.approve), _ids(deny), _reasons(deny)
    if both := approved & denied:
        raise UsageError(f"The call {min(both)} is both approved and denied. Choose one.")
    steps = _spell_out_plans(log, calls, approved, denied, reasons)
    allowances = _allowances(log, decisions.allow or {}, calls, by)
    planned = {step.id: step.decision for step in steps if step.asks and not step.call}
    # Until a call runs, its decision can be given again, and an approval can be withdrawn.
    stood = planned | {call.id: call.decision for call in calls}
    for call_id in sorted(approved | denied):
        reverses = stood.get(call_id) == "deny" and call_id in approved
        if call_id in planned and reverses and not may_reverse:
            raise UsageError(f"The planned call {call_id} was denied, and stays so.")
        if call_id not in stood or (reverses and not may_reverse):
            _refuse_unless_repeated(log, call_id, call_id in approved, pending)
    records: list[CallRecord | StepRecord] = [*calls, *steps]
    for each in records:
        name = each.call or each.id if isinstance(each, StepRecord) else each.id
        if name in approved or name in denied:
            each.decision, each.decided_by = "allow" if name in approved else "deny", by
            each.reason = None if name in approved else reasons.get(name) or each.reason
    for call in coverable(log.journal, log.run, calls) if allowances else ():
        if (allowance := allowances.get(call.tool)) and allowance.remaining:
            allowance.remaining -= 1
            call.decision, call.decided_by = "allow", by
    log.save_together([*records, *allowances.values()])
    log.flush()


def coverable(journal: Journal, run: RunRecord, calls: Sequence[CallRecord]) -> list[CallRecord]:
    """Those of a run's open calls that a standing approval may decide on."""
    vault, actions = Vault.of(journal, run), {call.run: call.action for call in calls}
    grants = {
        run_id: Grants.load(RunLog(journal, journal.run(run_id)), vault, action)
        for run_id, action in actions.items()
    }
    return [c for c in calls if c.decision == "ask" and grants[c.run].may_stand_for(c)]


def _reasons(deny: Denials) -> dict[str, str]:
    given = deny.items() if isinstance(deny, Mapping) else ()
    return {name: str(reason) for key, reason in given if reason for name in _ids(key)}


def _spell_out_plans(
    log: RunLog,
    calls: list[CallRecord],
    approved: set[str],
    denied: set[str],
    reasons: dict[str, str],
) -> list[StepRecord]:
    """Put the ids of each plan's calls in place of its own. Returns the steps still to be made."""
    journal = log.journal
    plans, whole = own_plans(journal, log.run.id), current_plan(journal, log.run)
    members = {
        plan.id: {call.id for call in plan.calls if call.status != "unknown"}
        for plan in filter(None, [*plans.values(), whole])
    }
    steps, open_ids = [], {call.id for call in calls}
    for stored in stored_plans(journal, log.run.id, calls):
        steps += (own := [s for s in stored.steps if not s.call or s.call in open_ids])
        # If it is not among the plans, its pending calls were decided, or have run.
        members.setdefault(
            stored.record.id, {s.id for s in own if s.asks and not (s.call or s.decision)}
        )
    for plan_id in [each for each in approved | denied if each.startswith("plan_")]:
        if plan_id not in members:
            now = f"Its plan is now {whole.id}: look at that first." if whole else "Nothing waits."
            raise UsageError(f"The run {log.run.id} has no plan {plan_id!r}. {now}")
        withdrawn = unused_approvals(journal, log.run.id) if plan_id in denied else set()
        unnamed = (members[plan_id] | withdrawn) - approved - denied  # named calls go their own way
        chosen = approved if plan_id in approved else denied
        chosen.remove(plan_id)
        chosen |= unnamed
        if plan_id in reasons:
            reasons |= dict.fromkeys(unnamed, reasons[plan_id])
    # A planned call keeps the id under which it was shown, for as long as it waits.
    for step, chosen in itertools.product(steps, (approved, denied)):
        if step.call and step.call != step.id and step.id in chosen:
            chosen.remove(step.id)
            chosen |= {c.id for c in calls if c.id == step.call and c.status != "unknown"}
    return steps


def _allowances(
    log: RunLog, allow: Mapping[str, int], calls: list[CallRecord], by: str
) -> dict[str, AllowanceRecord]:
    """Each replaces what was left of an earlier one."""
    if not allow:
        return {}
    from enactor.session._settings import RunSpec  # a new session does without pydantic

    names = {*RunSpec.of(log.run).tools, *(call.tool for call in calls)}
    spellings = {alias: name for each in tool_aliases(names) for name, alias in each.items()}
    spellings |= {name: name for name in names}
    for given in allow.keys() - spellings.keys():
        hint = "".join(f" Did you mean {near!r}?" for near in nearest(given, names))
        raise UsageError(f"`allow` names {given!r}, which is no tool of this run.{hint}")
    return {
        spellings[given]: AllowanceRecord(log.run.id, spellings[given], count, by)
        for given, count in allow.items()
    }


def _refuse_unless_repeated(log: RunLog, call_id: str, approves: bool, pending: list[str]) -> None:
    """To deny a call again is harmless, so a command that was cut short can be given again."""
    runs = [log.run.id, *(run.id for run in log.journal.descendants([log.run.id]))]
    known = log.journal.find(CallRecord, run=runs, id=call_id)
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
    for call in open_calls(log.journal, log.run.id):
        is_cut_off = call.status == "running" and as_left_behind(call).status == "unknown"
        if call.id in approved - _ids(deny) and is_cut_off:
            approved.remove(call.id)
            log.warn(
                f"The call {call.id} had already started when its process ended, so its outcome "
                "is unknown. It needs a new approval to run again."
            )
    return replace(decisions, approve=approved)


def void_calls(log: RunLog, reason: str) -> list[CallRecord]:
    """Close the unanswered calls for good, approved or not."""
    calls = [as_left_behind(call) for call in log.journal.unanswered_calls(log.run.id)]
    for call in calls:
        call.status = "unknown" if call.status == "unknown" else "cancelled"
        call.error, call.answered = reason, call.number + 2**32  # after every real answer
        log.save(call)
    log.flush()
    if any(call.child for call in calls):
        cancel_children(log)
    return calls


def cancel_children(log: RunLog) -> None:
    """Those at rest, for which nobody waits any more."""
    for child in unfinished_children(log.journal, log.run.id):
        with contextlib.suppress(UsageError):  # it is just starting, and will find itself stopped
            cancel_at_rest(log.journal, child.id)


def cancel_open_action(log: RunLog) -> None:
    void_calls(log, "The run was cancelled.")
    for action in log.journal.find(ActionRecord, run=log.run.id, status=UNFINISHED):
        action.drop_unchecked_output()
        action.status, action.error = "cancelled", CANCELLED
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
    items = [given] if isinstance(given, str | Call | Plan) else given
    if not isinstance(items, Iterable):
        raise UsageError(
            f"`approve` and `deny` take lists of pending calls or their ids, not {given!r}."
        )
    return {item.id if isinstance(item, Call | Plan) else str(item) for item in items}
