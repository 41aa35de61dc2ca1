"""Whose a session or a run is. The journal says, so a restart changes nothing."""

from typing import Any, Literal

from enactor.journal import Journal, RunRecord
from enactor.serve._api.errors import ApiError

Kind = Literal["agent", "session"]
_VERSION = 1
# CASE, so that one damaged row does not stop the query.
_IS_OWNED = f"""CASE WHEN json_valid(options) THEN
    json_extract(options, '$.rest.version') = {_VERSION}
    AND json_extract(options, '$.rest.owner') = ? END"""
_ABSENT = {
    "agent": "This key has no such run. GET /v1/runs lists those it has.",
    "session": "This key has no such session. One ends when it is deleted, when it has been idle "
    "for too long, and when the server stops. Create another.",
}


def stamp(owner: str) -> dict[str, Any]:
    """What to add to the options of a new run."""
    return {"rest": {"version": _VERSION, "owner": owner}}


def owned(journal: Journal, owner: str, where: str, *parameters: object) -> list[RunRecord]:
    return journal.select_unchecked(RunRecord, f"{_IS_OWNED} AND {where}", owner, *parameters)


def find(journal: Journal, owner: str, kind: Kind, run_id: str) -> RunRecord:
    for record in owned(journal, owner, "id = ? AND kind = ?", run_id, kind):
        return record
    raise absent(kind)


def absent(kind: Kind) -> ApiError:
    """The same for another key's as for one that never was."""
    return ApiError(404, _ABSENT[kind])
