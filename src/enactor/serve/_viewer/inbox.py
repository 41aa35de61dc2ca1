"""The list of runs: what waits for a person comes first, however old it is."""

from collections import defaultdict
from typing import Any

from enactor._errors import EnactorError
from enactor.gate import Vault, groups_of, public_runs
from enactor.journal import (
    UNFINISHED,
    CallRecord,
    ContainerRecord,
    Journal,
    Not,
    PrivateRecord,
    RunFilter,
    RunRecord,
    standing,
)
from enactor.serve._viewer.values import metadata_of, shorten
from enactor.session import as_left_behind, current_plan, is_undecided

_PAGE = 50
_SECTIONS = ("waiting", "decided", "other")


def runs_page(journal: Journal, search: str, status: str, start: int) -> dict[str, Any]:
    """`waiting` counts the whole journal's runs, whatever is searched for."""
    unfinished = journal.find(RunRecord, status=UNFINISHED, delegator=None, checked=False)
    standings = {run.id: standing(journal, run) for run in unfinished}
    asked = _asked(journal, [run for run, stands in standings.items() if stands != "running"])

    def section(run: str) -> str:
        return "other" if run not in asked else "waiting" if asked[run] else "decided"

    rows = journal.values(RunRecord, ["id", "status"], order=["-started", "id"], delegator=None)
    found = _matching(journal, search.casefold().split()) if search.strip() else None
    ids = [
        run
        for run, stored in rows
        if status in ("", standings.get(run, stored), section(run))
        if found is None or run in found
    ]
    ids.sort(key=lambda run: _SECTIONS.index(section(run)))
    start = start if start < len(ids) else 0  # the list has shrunk
    page = ids[start : start + _PAGE]
    runs = public_runs(journal, RunFilter(ids=page), _PAGE)
    items = [
        {
            "id": run.id,
            "section": section(run.id),
            "status": run.status,
            "task": run.task and shorten(run.task, 300),
            "started": run.started,
            "asks": _asks(journal, run.id) if asked.get(run.id) else [],
        }
        for run in sorted(runs, key=lambda run: page.index(run.id))
    ]
    waiting = sum(asked.values())
    return {"items": items, "start": start, "total": len(ids), "size": _PAGE, "waiting": waiting}


def _asked(journal: Journal, at_rest: list[str]) -> dict[str, bool]:
    """For each run that has put calls to a person, whether any is undecided."""
    containers = {run for (run,) in journal.values(ContainerRecord, ["run"], run=at_rest)}
    asked: dict[str, bool] = {}
    roots = _roots(journal, at_rest)
    for stored in journal.find(CallRecord, run=[*roots], answered=None, checked=False):
        if is_undecided(call := as_left_behind(stored)):
            asked[roots[call.run]] = True
        elif call.schema_hash and call.run not in containers and call.child not in roots:
            asked.setdefault(roots[call.run], False)
    return asked


def _roots(journal: Journal, runs: list[str]) -> dict[str, str]:
    """These runs and their child runs, each with the one that the list shows."""
    roots = {run: run for run in runs}
    rows = journal.values(RunRecord, ["id", "delegator"], delegator=Not(None), order=["started"])
    for child, delegator in rows:
        if delegator in roots:
            roots[child] = roots[delegator]
    return roots


def _asks(journal: Journal, run_id: str) -> list[tuple[str, int]]:
    try:
        plan = current_plan(journal, journal.run(run_id))
    except EnactorError:  # opening this run says why
        return []
    return [(group.tool, len(group.calls)) for group in groups_of(plan.calls)] if plan else []


def _matching(journal: Journal, words: list[str]) -> set[str]:
    """The runs that have each word in their id, task, metadata or the name of a tool they called.

    A private value matches nothing, as it shows nowhere.
    """
    tools = defaultdict(list)
    roots = _roots(journal, [run for (run,) in journal.values(RunRecord, ["id"], delegator=None)])
    for run, tool in journal.count(CallRecord, "run", "tool"):
        tools[roots.get(run, run)].append(tool)
    private = {run for (run,) in journal.count(PrivateRecord, "run")}
    found = set()
    for run in journal.find(RunRecord, checked=False):
        try:
            text = " ".join([run.id, run.task or "", *metadata_of(run), *tools[run.id]])
            if _has_all(text, words) and (run.id in private or (private and run.parent)):
                text = Vault.of(journal, run).scrub(text)
        except (EnactorError, AttributeError, ValueError):  # damaged: opening it says so
            text = run.id
        if _has_all(text, words):
            found.add(run.id)
    return found


def _has_all(text: str, words: list[str]) -> bool:
    folded = text.casefold()
    return all(word in folded for word in words)
