"""How code is confined, what changed since the latest runs, and the config to undo it."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from enactor.cli._commands.doctor.checks import Subject
from enactor.journal import Not, RunRecord, existing_journal
from enactor.session import Options, RunSpec

Strength = Literal["hard", "soft"]
_ALWAYS_HARD = ("cpus", "output_chars", "calls")  # pinned cores, and what the host counts
_NOT_COMPARED = ("hard", "caps", "node", "host")  # compared apart, or chosen anew for each session


@dataclass(frozen=True)
class Confinement:
    sandbox: dict[str, Any]  # the sandbox's own account: backend, tier, and what else it knows
    limits: dict[str, float]
    preload: list[str]
    container: dict[str, str]

    @classmethod
    def of_options(cls, options: Options) -> Self:
        """Opens a sandbox to find out."""
        with Subject(options) as subject:
            # Through JSON like a recorded one, so that equal settings compare equal.
            return cls._of(subject.spec, json.loads(json.dumps(subject.sandbox)))

    @classmethod
    def of_run(cls, run: RunRecord) -> Self:
        assert run.sandbox is not None
        return cls._of(RunSpec.of(run), json.loads(run.sandbox))

    @classmethod
    def _of(cls, spec: RunSpec, sandbox: dict[str, Any]) -> Self:
        container = {}
        if asked := vars(spec.container) if spec.backend == "container" else {}:
            used = {name: sandbox.pop(name, None) for name in asked}
            # A default may come to mean something else, and a tag another image.
            chosen = {name: asked[name] or used[name] for name in asked} | {"image": used["image"]}
            container = {name: value for name, value in chosen.items() if value}
        return cls(sandbox, vars(spec.limits), spec.preload, container)

    @property
    def backend(self) -> str:
        return str(self.sandbox["backend"])

    @property
    def tier(self) -> str:
        return str(self.sandbox["tier"])

    @property
    def _caps(self) -> dict[str, float]:
        return dict(self.sandbox.get("caps", {}))

    def in_force(self, limit: str) -> float:
        """The limit, or a container's cap where that is lower."""
        asked = self.limits[limit]
        return min(asked, self._caps.get(limit, asked))

    def strength(self, limit: str) -> Strength:
        """A hard limit cannot be passed. Past a soft one, the action is ended a moment later."""
        return "hard" if limit in (*_ALWAYS_HARD, *self.sandbox.get("hard", ())) else "soft"

    def settings(self) -> dict[str, Any]:
        """Everything under one flat name each, for comparing."""
        return {
            **{name: value for name, value in self.sandbox.items() if name not in _NOT_COMPARED},
            **{f"caps.{name}": cap for name, cap in self._caps.items()},
            "hard_limits": sorted(self.sandbox.get("hard", ())),
            "preload": self.preload,
            **{f"limits.{name}": value for name, value in self.limits.items()},
            **{f"container.{name}": value for name, value in self.container.items()},
        }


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
    if (journal := existing_journal(location)) is None:
        return []
    with contextlib.ExitStack() as cleanup:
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
