"""The runs in a journal: finding them, how they stand, reading one back, and removing old ones."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

from enactor._errors import UsageError
from enactor.guest.wire.values import decode
from enactor.journal._contents import sweep_contents
from enactor.journal._journal import AtLeast, Below, Journal, Not
from enactor.journal._large_values import replace_uses
from enactor.journal._records import (
    UNFINISHED,
    ActionRecord,
    CallRecord,
    ContainerRecord,
    HelperReplyRecord,
    MessageRecord,
    Record,
    RouteRecord,
    RunRecord,
    RunStatus,
)

Standing = RunStatus | Literal["interrupted"]
_ID_PREFIX = "run_"
_NAMED_MATCHES = 5


# One run


def find_run(journal: Journal, given: str) -> str:
    """The id of the one run that starts so. `run_` may be left out."""
    prefix = given if given.startswith(_ID_PREFIX) else _ID_PREFIX + given
    later = journal.values(RunRecord, ["id"], id=AtLeast(prefix)) if given else []
    found = [str(run_id) for (run_id,) in later if run_id.startswith(prefix)]
    if len(found) > 1:
        raise UsageError(
            f"{len(found):,} runs start with {given!r}, such as "
            f"{', '.join(found[:_NAMED_MATCHES])}. Give more of the id."
        )
    return found[0] if found else journal.run(given).id


def standing(journal: Journal, run: RunRecord) -> Standing:
    """A run that is marked as running, and that no process drives, was interrupted."""
    if run.status != "running" or journal.leases.is_held(run.id):
        return run.status
    # It may have ended, or even been pruned, since it was read.
    latest = journal.find(RunRecord, id=run.id, status=Not("running"), checked=False)
    return latest[0].status if latest else "interrupted"


def is_container(journal: Journal, run_id: str) -> bool:
    """Whether the run is one of the gateway's, which only its client can resume."""
    return bool(journal.total(ContainerRecord, run=run_id))


def count_steps(journal: Journal, run: RunRecord) -> int:
    if run.kind == "agent":
        return journal.total(MessageRecord, run=run.id, kind="reply")
    return journal.total(ActionRecord, run=run.id)


def usages(journal: Journal, run_id: str, *, with_own_steps: bool) -> list[dict[str, Any]]:
    """Of each reply that a run has paid for: to `ask_model`, and in its child runs."""
    children = [run.id for run in journal.descendants([run_id])]
    helped = journal.find(HelperReplyRecord, run=[run_id, *children])
    stepping = [run_id, *children] if with_own_steps else children
    replies = journal.find(MessageRecord, run=stepping, kind="reply") if stepping else ()
    return [decode(each.usage) for each in helped] + [decode(r.body)["usage"] for r in replies]


class RunHistory:
    """All that one run has done. What users see of a run, and its trace, are views of this."""

    def __init__(self, journal: Journal, run_id: str) -> None:
        self.journal, self.run = journal, journal.run(run_id)
        self.status = standing(journal, self.run)
        self.calls: dict[int, list[CallRecord]] = defaultdict(list)  # by action
        self.steps: dict[int | None, list[ActionRecord]] = defaultdict(list)
        # A live run grows meanwhile. In this order, the row that another belongs to is read too.
        for call in journal.find(CallRecord, run=run_id):
            self.calls[call.action].append(call)
        self.actions = journal.find(ActionRecord, run=run_id)
        for action in self.actions:
            self.steps[action.step].append(action)
        self.replies = journal.find(MessageRecord, run=run_id, kind="reply")
        self.routes = journal.find(RouteRecord, run=run_id)
        last = self.actions[-1] if self.actions else None
        self.plan = (
            journal.latest_plan(run_id, last.number) if last and not self.run.ended else None
        )


# Many runs


@dataclass(frozen=True)
class RunFilter:
    status: str | None = None
    tool: str | None = None  # a glob
    since: float | None = None
    metadata: Mapping[str, Any] | None = None  # keys that a run must have, with these values
    ids: list[str] | None = None


@dataclass(frozen=True)
class RunSummary:
    id: str
    kind: str
    status: Standing
    task: str | None
    started: float
    ended: float | None
    steps: int
    calls: int


@dataclass(frozen=True)
class CallCount:
    tool: str
    status: str
    calls: int


def revision(journal: Journal) -> str:
    """Changes whenever the journal does, or a run's process dies."""
    return f"{journal.revision()}-{len(_marked_running(journal, 'running'))}"


def list_runs(journal: Journal, wanted: RunFilter, limit: int) -> list[RunSummary]:
    """The newest first."""
    where = _conditions(journal, wanted)
    if (glob := wanted.tool) is not None:
        roots = _with_descendants(journal, where)
        called = journal.count(CallRecord, "run", "tool", run=[*roots])
        where["id"] = list({roots[run] for run, tool in called if fnmatchcase(tool, glob)})
    runs = journal.find(RunRecord, order=["-started", "id"], limit=limit, checked=False, **where)
    return [_summary(journal, run) for run in runs]


def agent_runs(
    journal: Journal,
    wanted: RunFilter,
    limit: int | None,
    owner: str | None = None,
    before: RunRecord | None = None,
) -> list[RunRecord]:
    """The newest first. A page goes on from `before`."""
    where = _conditions(journal, wanted)
    where |= {"kind": "agent", "owner": owner} if owner else {"kind": "agent"}
    pages: list[dict[str, Any]] = [{}]
    if before:
        pages = [
            {"started": before.started, "id": Below(before.id)},
            {"started": Below(before.started)},
        ]
    how: dict[str, Any] = {"order": ["-started", "-id"], "limit": limit, "checked": False}
    found = (journal.find(RunRecord, **how, **where | page) for page in pages)
    return [run for runs in found for run in runs][:limit]


def count_calls(journal: Journal, wanted: RunFilter) -> list[CallCount]:
    """Of the runs that match; `wanted.tool` picks the calls."""
    runs = [*_with_descendants(journal, _conditions(journal, wanted))]
    return [
        CallCount(tool, status, calls)
        for (tool, status), calls in sorted(
            journal.count(CallRecord, "tool", "status", run=runs).items()
        )
        if wanted.tool is None or fnmatchcase(tool, wanted.tool)
    ]


def _conditions(journal: Journal, wanted: RunFilter) -> dict[str, Any]:
    """A child run is found through its parent."""
    where: dict[str, Any] = {"started": AtLeast(wanted.since or 0), "delegator": None}
    if wanted.status in ("running", "interrupted"):
        where["id"] = _marked_running(journal, wanted.status)
    elif wanted.status:
        where["status"] = wanted.status
    if wanted.ids is not None:
        where["id"] = [run for run in where.get("id", wanted.ids) if run in wanted.ids]
    if wanted.metadata:
        rows = journal.values(RunRecord, ["id", "metadata"], metadata=Not("{}"), **where)
        where["id"] = [run for run, stored in rows if _has_all(stored, wanted.metadata)]
    return where


def _has_all(stored: str, wanted: Mapping[str, Any]) -> bool:
    try:
        own = json.loads(stored)
        # Compared as JSON, in which 1 is not true.
        return _canonical({key: own[key] for key in wanted}) == _canonical(dict(wanted))
    except (KeyError, TypeError, ValueError):
        return False


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True)


def _with_descendants(journal: Journal, where: dict[str, Any]) -> dict[str, str]:
    """The ids of the runs that match and of their child runs, each with that of its root."""
    roots = {run_id: run_id for (run_id,) in journal.values(RunRecord, ["id"], **where)}
    children = journal.values(
        RunRecord, ["id", "delegator"], delegator=Not(None), order=["started"]
    )
    for child, delegator in children:
        if delegator in roots:
            roots[child] = roots[delegator]
    return roots


def _marked_running(journal: Journal, status: str) -> list[str]:
    runs = journal.find(RunRecord, status="running", checked=False)
    return [run.id for run in runs if standing(journal, run) == status]


def _summary(journal: Journal, run: RunRecord) -> RunSummary:
    steps, calls = count_steps(journal, run), journal.total(CallRecord, run=run.id)
    status = standing(journal, run)
    return RunSummary(run.id, run.kind, status, run.task, run.started, run.ended, steps, calls)


# Pruning


@dataclass
class Pruned:
    runs: list[str]
    continued: list[str]  # as old, and kept because a kept run continues them
    rows: dict[str, int] = field(default_factory=dict)  # by table
    warnings: list[str] = field(default_factory=list)


ContentsOf = Callable[[Journal, list[str]], Iterable[str]]


def prune(journal: Journal, before: float, contents_of: ContentsOf, *, dry_run: bool) -> Pruned:
    """Remove the runs that finished by then, so that nothing of them is left in the journal.

    `contents_of` gives the SHA-256s that some runs name: only a higher layer can read those rows.
    """
    with journal.transaction(durable=True):
        old, kept = _by_age(journal, before)
        pruned = Pruned([run for run in old if run not in kept], [r for r in old if r in kept])
        if pruned.runs and not dry_run:
            # A live run may be about to name contents that no row names yet.
            is_any_live = any(map(journal.leases.is_held, kept))
            only = contents_of(journal, pruned.runs) if is_any_live else None
            sweep_contents(journal, contents_of(journal, [*kept]), only)
            replace_uses(journal, {"run": pruned.runs})
        for kind in get_args(Record):
            where = {"id" if kind is RunRecord else "run": pruned.runs}
            pruned.rows[kind.TABLE] = journal.total(kind, **where)
            if not dry_run:
                journal.delete(kind, **where)
    if not dry_run and (obstacle := journal.erase_remains()):
        pruned.warnings.append(
            f"What was removed can still be recovered from the journal's files. {obstacle} "
            "Then prune again to erase it."
        )
    return pruned


def _by_age(journal: Journal, before: float) -> tuple[list[str], set[str]]:
    """The old runs; and those that stay, each with the whole conversation that it continues."""
    names = ["id", "parent", "status", "started", "ended"]
    rows = journal.values(RunRecord, names, order=["started"], delegator=None)
    parents = {run: parent for run, parent, *_ in rows}
    old = [
        run
        for run, _, status, started, ended in rows
        if status not in UNFINISHED and (ended or started) <= before
    ]
    kept: set[str] = set()
    for run in parents.keys() - set(old):
        while run and run not in kept:
            kept.add(run)
            run = parents.get(run)
    # A child run goes or stays with its root.
    roots, old_roots = _with_descendants(journal, {"delegator": None}), set(old)
    old += [run for run, root in roots.items() if run != root and root in old_roots]
    return old, {run for run, root in roots.items() if root in kept}
