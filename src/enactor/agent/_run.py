"""A run as users see it, with its routes. It is read from the journal."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from enactor._errors import EnactorError
from enactor.agent._conversation import read_message
from enactor.gate import Call, Plan
from enactor.guest.wire.tables import as_native
from enactor.guest.wire.values import decode
from enactor.journal import (
    UNFINISHED,
    ActionRecord,
    Journal,
    RouteRecord,
    RunHistory,
    RunLog,
    RunRecord,
    usages,
)
from enactor.models import Reply, Usage
from enactor.session import (
    Artifact,
    Result,
    RunSpec,
    Style,
    as_left_behind,
    stored_result,
    with_children,
)


@dataclass(frozen=True)
class Route:
    """How the model is to act. An action by the other route is honoured too, unless refused."""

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


Status = Literal["done", "paused", "failed", "cancelled", "interrupted", "running"]


@dataclass(frozen=True)
class Step:
    """One turn of the model, and what came of it.

    Attributes:
        number: Its place in the run, from 1.
        text: What the model said.
        results: One `Result` for each piece of code, and one for each batch of typed calls.
        usage: The tokens and cost of this turn.
        seconds: The time that the model and its actions took together.

    Example:
        ```python
        from enactor import Agent
        from enactor.models import ScriptedModel

        [step] = Agent(ScriptedModel(["Hello."]), mode="direct").run("Greet me.").steps
        print(step.number, step.mode, step.calls)  # 1 direct []
        ```
    """

    number: int
    text: str
    results: list[Result]
    usage: Usage
    seconds: float
    mode: str = ""
    """The route: `direct`, `code`, `hybrid` or `text`."""
    reason: str = ""
    """Why the router chose that mode; empty if no router did."""

    @property
    def calls(self) -> list[Call]:
        """The calls of all its results, in order."""
        return [call for result in self.results for call in result.calls]


@dataclass(frozen=True)
class Run:
    """An agent's work on one task.

    Attributes:
        id: The id that names the run in the journal, for `resume`, `after` and the commands.
        status: `done`, `paused`, `failed`, `cancelled` or `interrupted`; or `running`, if you look
            the run up meanwhile. An `interrupted` run has lost its process, and can be resumed.
        answer: Text, or a value of the agent's `output_type`, once it is `done`.
        error: Why the run failed.
        pending: The calls that wait for a decision.
        steps: One `Step` for each turn of the model.
        usage: The tokens and cost of all steps, including `ask_model` and child runs. Those of the
            runs that it continues are left out.
        warnings: What a person should check, such as figures that no tool gave.
        metadata: The metadata that the run was given.
        plan: At a pause, the pending calls and all that their action is expected to ask next.

    Example:
        ```python
        from enactor import Agent
        from enactor.models import ScriptedModel

        run = Agent(ScriptedModel(["Hello."])).run("Greet me.")
        print(run.status, run.answer)  # done Hello.
        ```
    """

    id: str
    status: Status
    answer: Any = None
    error: str | None = None
    pending: list[Call] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list, repr=False)
    usage: Usage = field(default_factory=Usage)
    warnings: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    plan: Plan | None = None
    _cause: object = field(default=None, repr=False, compare=False)
    _removed: frozenset[str] = field(default=frozenset(), repr=False, compare=False)

    @property
    def artifacts(self) -> list[Artifact]:
        """The last version of each file that it created or changed, and its figures.

        A file that was deleted later in the run is left out. What happened after the run, such as
        an undo, is not considered.
        """
        results = (result for step in self.steps for result in step.results)
        latest = {each.path: each for result in results for each in result.artifacts}
        return [each for path, each in latest.items() if path not in self._removed]


def cause_of(run: Run) -> EnactorError | None:
    """The exception behind `error`, if the run has just failed in this process."""
    return run._cause if isinstance(run._cause, EnactorError) else None


def load_run(journal: Journal, run_id: str) -> Run:
    return as_run(RunHistory(journal, run_id))


def helper_usage(journal: Journal, run_id: str) -> Usage:
    """What a run's code has spent through `ask_model` and `delegate`."""
    return sum((Usage(**each) for each in usages(journal, run_id, with_own_steps=False)), Usage())


def as_run(history: RunHistory) -> Run:
    record, steps, routes = history.run, [], Routes(RunSpec.of(history.run), history.routes)
    for message in history.replies:
        reply, _ = read_message(message)
        assert isinstance(reply, Reply)
        own = history.steps[message.step]
        results = [_result(history, action) for action in own]
        seconds = message.seconds + sum(action.seconds for action in own)
        route = routes.at(message.step)
        steps.append(
            Step(message.step, reply.text, results, reply.usage, seconds, route.mode, route.reason)
        )
    return Run(
        record.id,
        history.status,
        as_native(decode(record.answer)) if record.answer else None,
        record.error,
        [call for step in steps for result in step.results for call in result.pending],
        steps,
        sum((step.usage for step in steps), Usage()) + helper_usage(history.journal, record.id),
        json.loads(record.warnings),
        json.loads(record.metadata),
        next((result.plan for step in steps[-1:] for result in step.results if result.plan), None),
        _removed=_removed_files(history),
    )


def _removed_files(history: RunHistory) -> frozenset[str]:
    if not any(action.artifacts for action in history.actions):
        return frozenset()
    from enactor.session import removed_files  # it loads only where workspaces work

    return removed_files(history.journal, history.run.id)


def _result(history: RunHistory, action: ActionRecord) -> Result:
    calls = history.calls[action.number]
    if action.status not in UNFINISHED:
        return stored_result(history.run, action, calls)
    if history.status == "running":  # what asks is with an approver, or is about to pause
        result = stored_result(history.run, action, calls)
        return replace(result, status="running", pending=[], plan=None)
    left = [call if call.answered is not None else as_left_behind(call) for call in calls]
    result = stored_result(history.run, action, left, history.plan)
    result = with_children(history.journal, history.run, result)
    return replace(result, status="interrupted") if history.status == "interrupted" else result
