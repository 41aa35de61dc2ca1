"""Sessions and runs that nothing drives: the calls that they wait on, and giving them up."""

from collections.abc import Container
from typing import Any

from enactor.gate import Call, as_call
from enactor.journal import Journal, RunLog, standing
from enactor.serve._api import owners
from enactor.session import cancel_open_action, undecided_calls


def waiting(journal: Journal, owner: str, driven: Container[str]) -> list[dict[str, Any]]:
    """The oldest first."""
    return [
        {"kind": "run" if run.kind == "agent" else "session", "id": run.id, "pending": calls}
        for run in owners.owned(journal, owner, "ended IS NULL ORDER BY started")
        if run.id not in driven and standing(journal, run) != "running"
        if (calls := pending(journal, run.id))
    ]


def pending(journal: Journal, run_id: str) -> list[Call]:
    """With the calls that a crash left with an unknown outcome."""
    return [as_call(call, revealed=True) for call in undecided_calls(journal, run_id)]


def cancel_at_rest(journal: Journal, run_id: str) -> None:
    if journal.run(run_id).ended is None:
        log = RunLog.take_over(journal, run_id)
        try:
            cancel_open_action(log)
            log.mark("cancelled")
        finally:
            log.release()
