"""A run as plain data, for the terminal, for JSON and for the viewer.

A trace is an export: it holds no real private value, no provider's raw reply and no tape.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from enactor.agent._conversation import read_message
from enactor.agent._run import Routes, helper_usage
from enactor.gate import Vault, reason_for
from enactor.guest.wire.tables import as_rows, installed, map_tables
from enactor.guest.wire.values import decode
from enactor.journal import (
    DELEGATES,
    UNFINISHED,
    ActionRecord,
    CallRecord,
    HelperReplyRecord,
    Journal,
    PlanRecord,
    RunHistory,
    RunRecord,
    Standing,
)
from enactor.models import Reply, Usage
from enactor.session import Artifact, RunSpec, artifacts_of, as_left_behind, is_undecided

_LINE_BREAK = re.compile(r"\r\n?|\n")  # as Python counts lines, unlike `str.splitlines`
# The sandbox's refusals reach the journal only as an uncaught error, with this hint below it.
_SANDBOX_REFUSAL = re.compile(r"^(.*)\nHint: this code runs in a sandbox", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class TracedCall:
    id: str
    tool: str
    arguments: dict[str, Any]  # as validated; else as asked, with positions for names
    caller: str
    effect: str | None
    status: str
    result: Any
    error: str | None
    traceback: str | None  # of the tool's exception
    decision: str | None
    decided_by: str | None
    reason: str | None  # of a denial
    line: int | None
    line_text: str | None
    started: float
    seconds: float
    asked_because: str | None = None  # its `Call.reason`
    usage: Usage | None = None  # of `ask_model`, or of the child run
    child: "Trace | None" = None


@dataclass(frozen=True, slots=True)
class Denial:
    by: str | None
    call: str | None  # its id; None where the sandbox refused
    reason: str | None


@dataclass(frozen=True)
class RehearsedRead:
    """A read that was made to foresee a plan. Its result went to no model, and is not kept."""

    tool: str
    arguments: dict[str, Any]
    line: int
    status: str
    seconds: float


@dataclass(frozen=True)
class TracedAction:
    """A piece of code, or a batch of typed calls."""

    number: int
    code: str | None
    status: str
    value: Any
    stdout: str
    stderr: str
    error: str | None
    note: str | None
    denials: list[Denial]
    calls: list[TracedCall]
    rehearsed: list[RehearsedRead]
    unused: list[RehearsedRead]  # they ran ahead of a loop that did not come to them
    artifacts: list[Artifact]
    started: float
    seconds: float


@dataclass(frozen=True)
class TracedStep:
    """A turn of the model and its actions, or one action of a bare session."""

    number: int
    text: str
    results: list[TracedAction]
    usage: Usage | None
    started: float
    seconds: float
    model_seconds: float
    mode: str = ""
    reason: str = ""  # why a router chose the mode


@dataclass(frozen=True)
class Trace:
    id: str
    kind: str
    status: Standing
    task: str | None
    after: str | None
    model: str | None
    answer: Any
    error: str | None
    pending: list[TracedCall]
    steps: list[TracedStep]
    usage: Usage | None
    warnings: list[str]
    sandbox: dict[str, Any] | None
    started: float
    ended: float | None
    delegated_by: str | None = None

    @property
    def seconds(self) -> float:
        """Of work: the time for which the run stood paused does not count."""
        return sum(step.seconds for step in self.steps)

    @property
    def call_count(self) -> int:
        return sum(len(action.calls) for step in self.steps for action in step.results)


def load_trace(journal: Journal, run_id: str) -> Trace:
    return _Reader(journal, run_id).trace()


def source_lines(source: str) -> list[str]:
    return _LINE_BREAK.split(source)


def group_calls(calls: Iterable[TracedCall]) -> list[list[TracedCall]]:
    """Calls that one line made of one tool with the same fate, as a loop makes them."""
    groups: dict[object, list[TracedCall]] = defaultdict(list)
    for call in calls:
        groups[call.line, call.tool, call.status, call.decision, call.decided_by].append(call)
    return list(groups.values())


class _Reader:
    def __init__(self, journal: Journal, run_id: str, vault: Vault | None = None) -> None:
        """A child run is given its parent's `vault`."""
        self._journal = journal
        self._history = history = RunHistory(journal, run_id)
        self._run, self._status = history.run, history.status
        self._spec = RunSpec.of(history.run)
        self._routes = Routes(self._spec, history.routes)
        self._plans = journal.find(PlanRecord, run=run_id)
        self._children = {run for (run,) in journal.values(RunRecord, ["id"], delegator=run_id)}
        self._paid: dict[str | None, Usage] = defaultdict(Usage)  # by call
        for call, usage in journal.values(HelperReplyRecord, ["call", "usage"], run=run_id):
            self._paid[call] += Usage(**decode(usage))
        # Last, so that it has every row's values.
        self._vault = Vault.of(journal, history.run) if vault is None else vault
        self._calls = history.calls
        for calls in history.calls.values() if self._status != "running" else ():
            calls[:] = [
                call if call.answered is not None else as_left_behind(call) for call in calls
            ]

    def trace(self) -> Trace:
        run = self._run
        steps = self._agent_steps() if run.kind == "agent" else self._session_steps()
        waiting = {call.id for own in self._calls.values() for call in own if is_undecided(call)}
        calls = (call for step in steps for action in step.results for call in action.calls)
        usages = [step.usage for step in steps if step.usage]
        if (helped := helper_usage(self._journal, run.id)) != Usage():
            usages.append(helped)
        return Trace(
            id=run.id,
            kind=run.kind,
            status=self._status,
            task=self._public(run.task),
            after=run.parent,
            model=self._spec.model,
            answer=self._decoded(run.answer),
            error=self._public(run.error),
            pending=[*_pending(calls, waiting)],
            steps=steps,
            usage=sum(usages, Usage()) if usages or run.kind == "agent" else None,
            warnings=self._public(json.loads(run.warnings)),
            sandbox=json.loads(run.sandbox) if run.sandbox else None,
            started=run.started,
            ended=run.ended,
            delegated_by=run.delegator,
        )

    def _agent_steps(self) -> list[TracedStep]:
        steps = []
        for message in self._history.replies:
            reply, _ = read_message(message)
            assert isinstance(reply, Reply)
            own = [*map(self._action, self._history.steps[message.step])]
            route = self._routes.at(message.step)
            step = TracedStep(
                number=message.step,
                text=self._public(reply.text),
                results=own,
                usage=reply.usage,
                started=message.started,
                seconds=message.seconds + sum(action.seconds for action in own),
                model_seconds=message.seconds,
                mode=route.mode,
                reason=self._public(route.reason),
            )
            steps.append(step)
        return steps

    def _session_steps(self) -> list[TracedStep]:
        return [
            TracedStep(action.number, "", [action], None, action.started, action.seconds, 0.0)
            for action in map(self._action, self._history.actions)
        ]

    def _action(self, record: ActionRecord) -> TracedAction:
        code, error = self._public(record.source), self._public(record.error)
        lines = source_lines(code) if code else []
        calls = [self._call(call, lines) for call in self._calls[record.number]]
        is_open = record.status in UNFINISHED
        return TracedAction(
            number=record.number,
            code=code,
            status=self._status if is_open and self._run.ended is None else record.status,
            value=self._decoded(record.value),
            stdout=self._public(record.stdout),
            stderr=self._public(record.stderr),
            error=error,
            note=self._public(record.note),
            denials=_denials(calls, error),
            calls=calls,
            rehearsed=[
                RehearsedRead(*read)
                for plan in self._plans
                if plan.action == record.number
                for read in self._decoded(plan.reads) or ()
            ],
            unused=[RehearsedRead(*read) for read in self._decoded(record.unused) or ()],
            artifacts=[replace(a, path=self._public(a.path)) for a in artifacts_of(record)],
            started=record.started,
            seconds=record.seconds,
        )

    def _call(self, record: CallRecord, lines: list[str]) -> TracedCall:
        arguments, child = _arguments(record), None
        # What it really sends. A child run's model gets tokens, as every planning model does.
        if record.arguments and record.effect not in ("read", DELEGATES):
            arguments = self._vault.open(arguments)
        if record.child and record.child in self._children:
            child = _Reader(self._journal, record.child, self._vault).trace()
        return TracedCall(
            id=record.id,
            tool=record.tool,
            arguments=self._public(arguments),
            caller=record.caller,
            effect=record.effect,
            status=record.status,
            result=self._decoded(record.result),
            error=self._public(record.error),
            traceback=self._public(record.traceback),
            decision=record.decision,
            decided_by=self._public(record.decided_by),
            reason=self._public(record.reason),
            line=record.line or None,
            line_text=lines[record.line - 1] if 0 < record.line <= len(lines) else None,
            started=record.started,
            seconds=record.seconds,
            asked_because=self._public(reason_for(record.taint)),
            usage=child.usage if child else self._paid.get(record.id),
            child=child,
        )

    def _decoded(self, data: bytes | None) -> Any:
        return self._public(_shown(decode(data))) if data else None

    def _public(self, value: Any) -> Any:
        """A person may have typed a private value, in the task or in a denial's reason."""
        return self._vault.scrub(value) if self._vault else value


def _pending(calls: Iterable[TracedCall], waiting: set[str]) -> Iterator[TracedCall]:
    for call in calls:
        if call.id in waiting:
            yield call
        if call.child:
            yield from call.child.pending


def _denials(calls: list[TracedCall], error: str | None) -> list[Denial]:
    denied = (call for call in calls if call.decision == "deny")
    denials = [Denial(call.decided_by, call.id, call.reason or call.error) for call in denied]
    if refusal := _SANDBOX_REFUSAL.search(error or ""):
        denials.append(Denial("the sandbox", None, refusal[1]))
    return denials


def _shown(value: Any, *, whole: bool = False) -> Any:
    """A journal may be read where its tables cannot."""
    if installed():
        return as_rows(value, whole=whole)
    return map_tables(value, lambda table: f"{table!r}: install pyarrow to see them")


def _arguments(record: CallRecord) -> Any:
    if record.arguments:
        return _shown(decode(record.arguments), whole=True)
    _, args, kwargs = _shown(decode(record.request))
    return {str(position): value for position, value in enumerate(args)} | kwargs
