"""The router's choices, as the journal keeps them: among a run's options, one for each change."""

import json
from dataclasses import asdict, dataclass
from typing import get_args

from enactor._errors import JournalError
from enactor.agent._prompts.actions import Style
from enactor.journal import RunLog, RunRecord


@dataclass(frozen=True)
class Route:
    """What the model is offered. An action by the other route is honoured too, unless refused."""

    mode: Style
    reason: str = ""  # empty where no router chose
    refuses_code: bool = False


class Routes:
    """Of one run."""

    def __init__(self, run: RunRecord) -> None:
        options = json.loads(run.options)
        self.is_routed = "routes" in options
        self._unrouted = Route(options.get("style", "code"))
        self.by_first_step: dict[int, Route] = {}
        try:
            for fields in options.get("routes", ()):
                step = int(fields.pop("step"))
                self.by_first_step[step] = route = Route(**fields)
                if route.mode not in get_args(Style) or not isinstance(route.reason, str):
                    raise ValueError(route)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise JournalError(
                f"Cannot read the journal: the run {run.id} is damaged, in its routes. "
                "Restore a copy of the journal, or start a new run."
            ) from None

    @property
    def latest(self) -> Route:
        return self.at(max(self.by_first_step, default=0))

    def at(self, step: int) -> Route:
        begun = [first for first in self.by_first_step if first <= step]
        return self.by_first_step[max(begun)] if begun else self._unrouted

    def record(self, log: RunLog, step: int, route: Route) -> None:
        self.by_first_step[step] = route
        routes = [{"step": first} | asdict(each) for first, each in self.by_first_step.items()]
        log.run.options = json.dumps(json.loads(log.run.options) | {"routes": routes})
        log.save(log.run)
