"""How a run's code is confined: what was asked for, and what the machine gave."""

import json
from dataclasses import dataclass
from typing import Any, Literal, Self

from enactor.cli._doctor.probe import Subject
from enactor.journal import RunRecord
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
