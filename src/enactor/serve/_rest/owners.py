"""Whose a session or a run is, and what waits for them. The journal says."""

from collections.abc import Callable, Container
from typing import Any, Literal

from enactor._errors import UsageError
from enactor.journal import Journal, RunRecord, standing
from enactor.serve._http.errors import ApiError
from enactor.session import cancel_at_rest, current_plan

Kind = Literal["agent", "session"]
_ABSENT = {
    "agent": "This key has no such run. GET /v1/runs lists those it has.",
    "session": "This key has no such session. One ends when it is deleted, and when it has been "
    "idle for too long. Create another.",
}


def find(journal: Journal, owner: str, kind: Kind, run_id: str) -> RunRecord:
    """Never a child run, which is driven and decided on through its parent."""
    where: dict[str, Any] = {"id": run_id, "owner": owner, "kind": kind, "delegator": None}
    for record in journal.find(RunRecord, checked=False, **where):
        return record
    raise absent(kind)


def absent(kind: Kind) -> ApiError:
    """The same for another key's as for one that never was."""
    return ApiError(404, _ABSENT[kind])


def cancel(journal: Journal, run_id: str, look_up: Callable[[str], RunRecord]) -> None:
    """End what no process drives. It is no fault if another worker ends it first."""
    try:
        cancel_at_rest(journal, run_id)
    except UsageError:
        if look_up(run_id).ended is None:
            raise


def waiting(journal: Journal, owner: str, driven: Container[str]) -> list[dict[str, Any]]:
    """The sessions and runs that wait for a decision, the oldest first."""
    return [
        {
            "kind": "run" if run.kind == "agent" else "session",
            "id": run.id,
            "pending": [call for call in plan.calls if call.status != "planned"],
            "plan": plan,
        }
        for run in journal.find(
            RunRecord, owner=owner, ended=None, delegator=None, order=["started"], checked=False
        )
        if run.id not in driven and standing(journal, run) != "running"
        if (plan := current_plan(journal, run))
    ]
