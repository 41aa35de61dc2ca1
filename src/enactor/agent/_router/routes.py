"""The router's choices, as the journal keeps them: one for each change."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from enactor.journal import Journal, RouteRecord, RunLog, RunRecord
from enactor.session import RunSpec, Style


@dataclass(frozen=True)
class Route:
    """What the model is offered. An action by the other route is honoured too, unless refused."""

    mode: Style
    reason: str = ""  # empty where no router chose
    refuses_code: bool = False


class Routes:
    """Of one run."""

    def __init__(self, spec: RunSpec, rows: Iterable[RouteRecord]) -> None:
        self.is_routed, self._unrouted = spec.is_routed, Route(spec.style)
        self.by_first_step = {
            row.step: Route(row.mode, row.reason, bool(row.refuses_code)) for row in rows
        }

    @classmethod
    def of(cls, journal: Journal, run: RunRecord) -> Self:
        return cls(RunSpec.of(run), journal.find(RouteRecord, run=run.id))

    @property
    def latest(self) -> Route:
        return self.at(max(self.by_first_step, default=0))

    def at(self, step: int) -> Route:
        begun = [first for first in self.by_first_step if first <= step]
        return self.by_first_step[max(begun)] if begun else self._unrouted

    def record(self, log: RunLog, step: int, route: Route) -> None:
        self.by_first_step[step] = route
        log.save(RouteRecord(log.run.id, step, route.mode, route.reason, route.refuses_code))
