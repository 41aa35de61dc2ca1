"""What has changed since the latest runs in the journal, and the config that would undo it."""

import contextlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from enactor.cli._doctor.confinement import Confinement
from enactor.journal import Not, RunRecord, default_path, open_journal

_SET_BY_CONFIG = ("backend", "tier", "preload", "limits", "container", "caps")


@dataclass(frozen=True)
class Change:
    setting: str
    before: Any
    after: Any


@dataclass(frozen=True, kw_only=True)
class Drift:
    run: str  # the latest that used a sandbox
    started: str
    changes: list[Change] | None  # from it to now; None if no sandbox starts now
    config: str  # its settings, as enactor.toml
    earlier_run: str | None
    earlier_changes: list[Change]  # from the run before it, to it


def find_drift(journal: str | None, present: Confinement | None) -> Drift | None:
    """None if no run has used a sandbox."""
    runs = _latest_runs(journal)
    if not runs:
        return None
    latest, earlier = runs[0], next(iter(runs[1:]), None)
    previous = Confinement.of_run(latest)
    changes = _compare(previous, present) if present else None
    started = datetime.fromtimestamp(latest.started).astimezone()
    return Drift(
        run=latest.id,
        started=started.isoformat(" ", "seconds"),
        changes=changes,
        config=_as_config(latest.id, previous, changes or []),
        earlier_run=earlier.id if earlier else None,
        earlier_changes=_compare(Confinement.of_run(earlier), previous) if earlier else [],
    )


def spell(value: object) -> str:
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    return "none" if value in (None, "") else str(value)


def _latest_runs(location: str | None) -> list[RunRecord]:
    path = os.path.expanduser(location or default_path())
    if not os.path.exists(path):  # opening it would create it
        return []
    with contextlib.ExitStack() as cleanup:
        journal = open_journal(path)
        cleanup.callback(journal.release)
        return journal.find(RunRecord, sandbox=Not(None), order=["-started"], limit=2)


def _compare(earlier: Confinement, later: Confinement) -> list[Change]:
    before, after = earlier.settings(), later.settings()
    return [
        Change(name, before.get(name), after.get(name))
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def _as_config(run: str, previous: Confinement, changes: list[Change]) -> str:
    lines = [f"# The sandbox of {run}."]
    lines += [
        f"# {change.setting} was {json.dumps(change.before)}. "
        "It has no setting: the machine and the backend decide it."
        for change in changes
        if change.before is not None and change.setting.partition(".")[0] not in _SET_BY_CONFIG
    ]
    # Naming the tier makes a machine that has lost it refuse, where `native` would settle for less.
    backend = f"native:{previous.tier}" if previous.backend == "native" else previous.backend
    lines += _assignments({"backend": backend, "preload": previous.preload})
    for name, table in (("limits", previous.limits), ("container", previous.container)):
        if table:
            lines += ["", f"[{name}]", *_assignments(table)]
    return "\n".join(lines) + "\n"


def _assignments(table: Mapping[str, Any]) -> list[str]:
    """These values are spelled alike in JSON and TOML, which has no surrogate escapes."""
    return [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in table.items()]
