"""What a run at rest waits for: calls of its own, and those of its child runs."""

from collections.abc import Iterator

from enactor.gate import Plan, as_plan, joined
from enactor.journal import DELEGATES, UNFINISHED, CallRecord, Journal, RunRecord, StoredPlan


def as_left_behind(call: CallRecord) -> CallRecord:
    """How an unanswered call stands once no process drives its run.

    A read can simply run again, and a child run can go on. Anything else may have had its effect:
    that is for a person.
    """
    if call.status == "running" and call.effect in ("read", DELEGATES):
        call.status = "pending"
    elif call.status == "running":
        call.status, call.decision, call.decided_by = "unknown", "ask", None
    return call


def is_undecided(call: CallRecord) -> bool:
    return call.answered is None and call.decision == "ask"


def open_calls(journal: Journal, run_id: str) -> list[CallRecord]:
    """The unanswered ones, each followed by those of the child run that it waits for."""
    return [
        each
        for call in journal.unanswered_calls(run_id)
        for each in (call, *(open_calls(journal, call.child) if call.child else ()))
    ]


def undecided_calls(journal: Journal, run_id: str) -> list[CallRecord]:
    """Those that wait for a person, also where a crash hid their outcome."""
    return [*filter(is_undecided, map(as_left_behind, open_calls(journal, run_id)))]


def unused_approvals(journal: Journal, run_id: str) -> set[str]:
    """The ids of the calls, open or planned, that a person has approved and that have not begun."""
    calls = open_calls(journal, run_id)
    ids = {
        call.id
        for call in calls
        if call.schema_hash and call.decision == "allow" and call.status != "running"
        if not (call.child and journal.total(RunRecord, id=call.child))
    }
    steps = (step for plan in stored_plans(journal, run_id, calls) for step in plan.steps)
    return ids | {s.id for s in steps if s.asks and not s.call and s.decision == "allow"}


def stored_plans(journal: Journal, run_id: str, calls: list[CallRecord]) -> Iterator[StoredPlan]:
    """Those of the unfinished actions of a run, and of the children that its open `calls` name."""
    for run in dict.fromkeys([run_id, *(call.run for call in calls)]):
        action = journal.last_action(run)
        if action and action.status in UNFINISHED:
            yield from filter(None, [journal.latest_plan(run, action.number)])


def own_plans(journal: Journal, run_id: str) -> dict[str, Plan]:
    """For each run with undecided calls, by its id."""
    by_run: dict[str, list[CallRecord]] = {}
    for call in undecided_calls(journal, run_id):
        by_run.setdefault(call.run, []).append(call)
    plans = {
        run: as_plan(journal.run(run), calls, journal.latest_plan(run, calls[0].action))
        for run, calls in by_run.items()
    }
    return {run: plan for run, plan in plans.items() if plan}


def current_plan(journal: Journal, run: RunRecord) -> Plan | None:
    plans = own_plans(journal, run.id)
    return joined(plans.pop(run.id, None), [*plans.values()])


def unfinished_children(journal: Journal, run_id: str) -> list[RunRecord]:
    return journal.find(RunRecord, delegator=run_id, status=UNFINISHED)
