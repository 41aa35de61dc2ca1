"""Running a suite: each trial by a fresh agent, which run when, and when an eval stops early."""

import contextlib
import dataclasses
import inspect
import queue
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from enactor import _threads
from enactor._errors import EnactorError, ModelError, UsageError
from enactor._threads import CallerContext, next_in, result_of
from enactor.agent import Agent, HelperModel, Run, cause_of, model_of, toolbox_of
from enactor.evals._failures import classify
from enactor.evals._results import Results, Trial
from enactor.evals._scoring import REQUEST, Unclear, judge
from enactor.evals._task import Environment, Suite, Task
from enactor.gate import Call, Policy, Vault
from enactor.journal import Journal
from enactor.models import (
    ContextOverflow,
    Endpoint,
    ModelUnavailable,
    ProviderModel,
)
from enactor.session import Mode, Options, RunInputs
from enactor.tools import to_text

NOT_APPROVED = "Denied, since --approve-writes was not given:"
_AGENT_KEYWORDS = inspect.signature(Agent).parameters.keys() - {"tools"}
_NO_CAP = 1e9  # dollars


class Slot(NamedTuple):
    task: str
    mode: Mode
    repeat: int


class Outcome(NamedTuple):
    trial: Trial
    provider_error: ModelError | None  # one that says nothing of the task, and may be an outage


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What every trial has in common."""

    endpoint: Endpoint
    options: Options
    servers: Callable[[], list[object]]
    text_actions: bool
    approve_writes: bool
    needs_price: bool


@dataclass(frozen=True)
class Subject:
    """The agent of one trial, with its task."""

    agent: Agent
    task: Task
    inputs: RunInputs = field(default_factory=RunInputs)
    asked: list[Call] = field(default_factory=list)  # the calls that needed an approval


Subjects = Callable[[Slot], AbstractContextManager[Subject]]


class TrialRunner:
    """Runs trials, from any threads. It raises for a fault that would spoil every trial."""

    def __init__(
        self,
        subjects: Subjects,
        *,
        approve_writes: bool,
        option: str = "--approve-writes",
        needs_price: bool = False,
    ) -> None:
        """`option` is how its user would approve writes."""
        self._subjects, self._approve_writes, self._needs_price = (
            subjects,
            approve_writes,
            needs_price,
        )
        self._denial = NOT_APPROVED.replace("--approve-writes", option)
        self._agents: set[Agent] = set()
        self._is_cancelled = False

    def rehearse(self, slot: Slot) -> list[str]:
        """Set a trial up without asking the model. Returns the warnings about the tools."""
        with self._subjects(slot) as subject:
            toolbox = toolbox_of(subject.agent)
            if isinstance(model := toolbox.options.model, ProviderModel):
                # Or loading the SDK would count against a mode.
                result_of(CallerContext().submit(model.client()))
            if slot.mode != "direct":
                toolbox.check_sandbox()
            return toolbox.warnings

    def run(self, slot: Slot) -> Outcome | None:
        """None if it was cancelled."""
        with self._subjects(slot) as subject:
            self._agents.add(subject.agent)
            try:
                return None if self._is_cancelled else self._try(slot, subject)
            finally:
                self._agents.discard(subject.agent)

    def cancel(self) -> None:
        self._is_cancelled = True
        for agent in self._agents.copy():
            agent.cancel()

    def _try(self, slot: Slot, subject: Subject) -> Outcome | None:
        started = time.monotonic()
        run = self._to_its_end(subject)
        seconds, cause = time.monotonic() - started, cause_of(run)
        if self._is_cancelled and run.status != "done":
            return None
        toolbox, task = toolbox_of(subject.agent), subject.task
        if toolbox.journal.run(run.id).ended is None:
            if not isinstance(cause, ModelError):  # such as on a full disk
                raise EnactorError(run.error)
            subject.agent.cancel(run)  # after an approval, an outage leaves a run open
        if isinstance(cause, ModelUnavailable):
            raise cause
        if self._needs_price and run.steps and run.usage.cost is None:
            raise UsageError(
                f"The price of {model_of(subject.agent)} is unknown, so a cap on cost cannot be "
                "kept. Leave the cap out, and limit trials with --max-steps or `tokens` in "
                "[budget]."
            )
        mask, workspace = _masker(toolbox.journal, run), toolbox.options.workspace
        trial = _measure(slot, run, seconds, mask)
        folder = Path(workspace.path) if workspace else None
        if (verdict := judge(task, run, folder, mask)) is not None:
            is_unclear = isinstance(verdict, Unclear)
            failure, why = classify(task, run, toolbox.journal, is_unclear=is_unclear)
            reason = mask(f"{verdict} {why}" if run.status == "done" else why)
            trial = dataclasses.replace(trial, passed=False, failure=failure, reason=reason)
        if subject.asked and not self._approve_writes:
            tools = ", ".join(dict.fromkeys(call.tool for call in subject.asked))
            trial = dataclasses.replace(
                trial, warnings=(*trial.warnings, f"{self._denial} {tools}.")
            )
        is_providers = isinstance(cause, ModelError) and not isinstance(cause, ContextOverflow)
        return Outcome(trial, cast(ModelError, cause) if is_providers else None)

    def _to_its_end(self, subject: Subject) -> Run:
        agent, task, inputs = subject.agent, subject.task, subject.inputs
        is_prose = task.expect is not None and toolbox_of(agent).options.output_type is None
        run = agent.run(
            task.task,
            task.images,
            deps=inputs.deps,
            metadata=inputs.metadata,
            instructions=REQUEST if is_prose else None,
        )
        while run.status == "paused":
            # Only a person may repeat a call of unknown outcome.
            subject.asked.extend(asking := [c for c in run.pending if c.status != "unknown"])
            approved = asking if self._approve_writes else []
            denied = [call for call in run.pending if call not in approved]
            run = agent.resume(run, approved, denied, deps=inputs.deps)
        return run


def fresh_subjects(suite: Suite, conditions: Conditions) -> Subjects:
    """Those of `enactor eval`: for each trial a new agent, with new tools and copied folders."""
    shared = conditions.servers()  # once, so that a table's `concurrency` holds for all trials

    @contextlib.contextmanager
    def subject(slot: Slot) -> Iterator[Subject]:
        asked: list[Call] = []

        def approver(call: Call) -> bool:
            asked.append(call)
            return conditions.approve_writes

        with (
            suite.environment(slot.task) as environment,
            tempfile.TemporaryDirectory(prefix="enactor-eval-", ignore_cleanup_errors=True) as tmp,
        ):
            options = _own_options(conditions.options, environment, Path(tmp))
            keywords: dict[str, Any] = {
                name: getattr(options, name) for name in _AGENT_KEYWORDS
            } | {
                "model": ProviderModel(conditions.endpoint),
                "approver": approver,
                "mode": slot.mode,
                "text_actions": conditions.text_actions and slot.mode != "direct",
            }
            if options.helper_model:  # beside a model object, its name would lose `base_url`
                keywords["helper_model"] = HelperModel.of(options).model
            if conditions.needs_price and not options.budget.cost:  # an unknown one then stops it
                keywords["budget"] = dataclasses.replace(options.budget, cost=_NO_CAP)
            with Agent(tools=[*environment.tools, *shared], **keywords) as agent:
                yield Subject(agent, environment.task, asked=asked)

    return subject


def _own_options(shared: Options, environment: Environment, scratch: Path) -> Options:
    """Whatever a trial could change is copied for it."""
    own: dict[str, Any] = {}
    if environment.workspace:
        own["workspace"] = environment.workspace
    elif workspace := shared.workspace:
        copy = _copy(Path(workspace.path), scratch / "workspace")
        own["workspace"] = dataclasses.replace(workspace, path=copy)
    if shared.skills:
        own["skills"] = _copy(Path(shared.skills), scratch / "skills")
        for link in filter(Path.is_symlink, own["skills"].glob("*")):  # as installers make them
            link.unlink()
            link.symlink_to(Path(shared.skills, link.name).resolve())
    if environment.policy:
        ours, theirs = vars(environment.policy), vars(shared.policy)
        own["policy"] = Policy(**{name: (*ours[name], *theirs[name]) for name in ours})
    return dataclasses.replace(shared, **own)


def _copy(folder: Path, copy: Path) -> Path:
    try:
        if folder.exists():
            shutil.copytree(folder, copy, symlinks=True)
    except OSError as error:
        cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error.strerror
        raise UsageError(
            f"Cannot copy {folder} for a trial: {cause}. Put that right, or name another folder."
        ) from None
    return copy


def _masker(journal: Journal, run: Run) -> Callable[[str], str]:
    """Results are shared. A check may quote a private value, and an answer may repeat one."""
    vault = Vault.of(journal, journal.run(run.id))
    return vault.scrub if vault else str


def _measure(slot: Slot, run: Run, seconds: float, mask: Callable[[str], str]) -> Trial:
    results = [result for step in run.steps for result in step.results]
    return Trial(
        *slot,
        run=run.id,
        status=run.status,
        passed=True,
        failure=None,
        reason="",
        answer=mask(to_text(run.answer)) if run.status == "done" else "",
        turns=len(run.steps),
        actions=sum(len(result.calls) if result.code is None else 1 for result in results),
        calls=sum(len(result.calls) for result in results),
        input_tokens=run.usage.input_tokens,
        output_tokens=run.usage.output_tokens,
        cost=run.usage.cost if run.steps else 0.0,
        seconds=round(seconds, 3),
        warnings=tuple(map(mask, run.warnings)),
    )


_OUTAGE_TASKS = 5  # when the provider fails on this many tasks in a row, it is not the tasks' fault
_WIND_DOWN_SECONDS = 5


def slots_left(results: Results) -> list[Slot]:
    """Task by task in all modes, so that an early stop leaves pairs to compare."""
    done = {(trial.task, trial.mode, trial.repeat) for trial in results.trials}
    slots = (
        Slot(task.id, cast(Mode, mode), repeat)
        for repeat in range(1, results.repeats + 1)
        for task in results.tasks
        for mode in results.modes
    )
    return [slot for slot in slots if slot not in done]


class TrialStore(Protocol):
    @property
    def results(self) -> Results: ...
    def add(self, trial: Trial) -> None: ...


class Harness:
    """Runs the trials that `store` lacks. Only the thread that calls `run` writes to it."""

    def __init__(
        self, trial_runner: TrialRunner, store: TrialStore, on_trial: Callable[[Trial], None]
    ) -> None:
        self._trial_runner, self._store, self._on_trial = trial_runner, store, on_trial
        self._outcomes: queue.SimpleQueue[Outcome | BaseException | None] = queue.SimpleQueue()
        self._running = 0
        self._doubtful: list[Trial] = []  # provider errors, stored once they prove not an outage

    def run(self, concurrency: int, max_cost: float | None) -> str | None:
        """Returns why some trials were not run, or None if all were."""
        waiting = deque(slots_left(self._store.results))
        try:
            while True:
                has_money = max_cost is None or self._spent < max_cost
                if waiting and has_money and self._running < concurrency:
                    _threads.spawn(partial(self._work, waiting.popleft()))
                    self._running += 1
                elif self._running:
                    self._take(self._next_outcome())
                else:
                    break
        except BaseException:
            self._wind_down()
            raise
        self._store_doubtful()
        if waiting:
            return f"The cost cap of ${max_cost:g} is reached: ${self._spent:.4g} is spent."
        return None

    @property
    def _spent(self) -> float:
        return sum(trial.cost or 0 for trial in (*self._store.results.trials, *self._doubtful))

    def _work(self, slot: Slot) -> None:
        try:
            self._outcomes.put(self._trial_runner.run(slot))
        except BaseException as error:
            self._outcomes.put(error)

    def _next_outcome(self, timeout: float | None = None) -> Outcome | BaseException | None:
        outcome = self._outcomes.get(timeout=timeout) if timeout else next_in(self._outcomes)
        self._running -= 1
        return outcome

    def _take(self, outcome: Outcome | BaseException | None) -> None:
        if isinstance(outcome, BaseException):
            raise outcome
        assert outcome, "only winding down cancels trials"
        if outcome.provider_error:
            self._doubtful.append(outcome.trial)
        else:
            self._store_doubtful()
            self._store.add(outcome.trial)
        self._on_trial(outcome.trial)
        if len({trial.task for trial in self._doubtful}) >= _OUTAGE_TASKS:
            raise ModelError(
                f"{_OUTAGE_TASKS} tasks in a row failed. {outcome.provider_error} If the tasks "
                "themselves are the cause, choose the others with --only."
            )

    def _store_doubtful(self) -> None:
        while self._doubtful:
            self._store.add(self._doubtful.pop(0))

    def _wind_down(self) -> None:
        """Let the trials end their sandboxes and servers, and keep any that got to its end."""
        self._trial_runner.cancel()
        with contextlib.suppress(queue.Empty):
            while self._running:
                outcome = self._next_outcome(_WIND_DOWN_SECONDS)
                if isinstance(outcome, Outcome) and not outcome.provider_error:
                    self._store.add(outcome.trial)
