"""A run as users see it. It is read from the journal, so it says what was recorded."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from enactor.agent._conversation import read_message
from enactor.agent._router.routes import Routes
from enactor.gate import Call
from enactor.guest.wire.values import decode
from enactor.journal import Journal, RunHistory
from enactor.models import Reply, Usage
from enactor.session import Result, RunSpec, stored_result

Status = Literal["done", "paused", "failed", "cancelled", "interrupted"]


@dataclass(frozen=True)
class Step:
    """One turn of the model, and what came of it."""

    number: int
    text: str
    results: list[Result]
    """One for each piece of code, and one for each batch of typed calls."""
    usage: Usage
    seconds: float
    mode: str = ""
    """What the model was offered: `direct`, `code`, `hybrid` or `text`."""
    reason: str = ""
    """Why the router chose that mode; empty if no router did."""

    @property
    def calls(self) -> list[Call]:
        return [call for result in self.results for call in result.calls]


@dataclass(frozen=True)
class Run:
    """An agent's work on one task."""

    id: str
    status: Status
    answer: Any = None
    error: str | None = None
    pending: list[Call] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list, repr=False)
    usage: Usage = field(default_factory=Usage)
    warnings: list[str] = field(default_factory=list)


def load_run(journal: Journal, run_id: str) -> Run:
    return as_run(RunHistory(journal, run_id))


def as_run(history: RunHistory) -> Run:
    record, steps, routes = history.run, [], Routes(RunSpec.of(history.run), history.routes)
    for message in history.replies:
        reply, _ = read_message(message)
        assert isinstance(reply, Reply)
        own = history.steps[message.step]
        results = [stored_result(action, history.calls[action.number]) for action in own]
        seconds = message.seconds + sum(action.seconds for action in own)
        route = routes.at(message.step)
        steps.append(
            Step(message.step, reply.text, results, reply.usage, seconds, route.mode, route.reason)
        )
    return Run(
        record.id,
        "paused" if record.status == "running" else record.status,
        decode(record.answer) if record.answer else None,
        record.error,
        [call for step in steps for result in step.results for call in result.pending],
        steps,
        sum((step.usage for step in steps), Usage()),
        json.loads(record.warnings),
    )
