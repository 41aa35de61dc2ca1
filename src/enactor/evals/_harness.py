"""Running a suite: each trial by a fresh agent, which run when, and when an eval stops early."""

import contextlib
import dataclasses
import queue
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from enactor import _threads
from enactor._errors import EnactorError, ModelError, UsageError
from enactor._threads import CallerContext, next_in, result_of
from enactor.agent import Run, Runner
from enactor.evals._failures import classify
from enactor.evals._results import Results, Store, Trial
from enactor.evals._scoring import REQUEST, Unclear, judge
from enactor.evals._task import Environment, Suite
from enactor.gate import Call, Policy, Vault
from enactor.journal import Journal
from enactor.models import (
    ContextOverflow,
    Endpoint,
    ModelUnavailable,
    ProviderModel,
    Reply,
    Request,
)
from enactor.session import Decisions, Mode, Options
from enactor.tools import to_text

NOT_APPROVED = "Denied, since --approve-writes was not given:"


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


class TrialRunner:
    """Runs trials, from any threads. It raises for a fault that would spoil every trial."""

    def __init__(self, suite: Suite, conditions: Conditions) -> None:
        self._suite, self._conditions = suite, conditions
        self._runners: set[Runner] = set()
        self._is_cancelled = False

    def rehearse(self, slot: Slot) -> list[str]:
        """Set a trial up without asking the model. Returns the warnings about the toolbox."""
        model = _WatchedModel(self._conditions)
        result_of(
            CallerContext().submit(model.client())
        )  # or loading the SDK would count against a mode
        with (
            self._suite.environment(slot.task) as environment,
            self._runner(environment, slot, model, []) as runner,
        ):
            if slot.mode != "direct":
                runner.toolbox.check_sandbox()
            return runner.toolbox.warnings

    def run(self, slot: Slot) -> Outcome | None:
        """None if it was cancelled."""
        model = _WatchedModel(self._conditions)
        asked: list[Call] = []
        with (
            self._suite.environment(slot.task) as environment,
            self._runner(environment, slot, model, asked) as runner,
        ):
            if self._is_cancelled:
                return None
            started = time.monotonic()
            run = runner.start(
                environment.task.task, CallerContext(), images=environment.task.images
            )
            while run.status == "paused":  # only a person may repeat a call of unknown outcome
                run = runner.resume(run.id, Decisions(deny=run.pending), CallerContext())
            seconds = time.monotonic() - started
            if self._is_cancelled and run.status != "done":
                return None
            if isinstance(model.error, ModelUnavailable | UsageError):
                raise model.error
            journal = runner.toolbox.journal
            if journal.run(run.id).ended is None:  # such as on a full disk
                raise EnactorError(run.error)
            mask = _masker(journal, run)
            trial = _measure(slot, run, seconds, mask)
            workspace = runner.toolbox.options.workspace
            folder = Path(workspace.path) if workspace else None
            if (verdict := judge(environment.task, run, folder, mask)) is not None:
                failure, why = classify(
                    environment.task, run, journal, is_unclear=isinstance(verdict, Unclear)
                )
                reason = mask(f"{verdict} {why}" if run.status == "done" else why)
                trial = dataclasses.replace(trial, passed=False, failure=failure, reason=reason)
        if asked and not self._conditions.approve_writes:
            denial = f"{NOT_APPROVED} {', '.join(dict.fromkeys(call.tool for call in asked))}."
            trial = dataclasses.replace(trial, warnings=(*trial.warnings, denial))
        return Outcome(trial, None if isinstance(model.error, ContextOverflow) else model.error)

    def cancel(self) -> None:
        self._is_cancelled = True
        for runner in self._runners.copy():
            runner.cancel()

    @contextlib.contextmanager
    def _runner(
        self, environment: Environment, slot: Slot, model: ProviderModel, asked: list[Call]
    ) -> Iterator[Runner]:
        conditions = self._conditions

        def approver(call: Call) -> bool:
            asked.append(call)
            return conditions.approve_writes

        with tempfile.TemporaryDirectory(prefix="enactor-eval-", ignore_cleanup_errors=True) as tmp:
            options = dataclasses.replace(
                _own_options(conditions.options, environment, Path(tmp)),
                model=model,
                approver=approver,
                instructions=None if environment.task.expect is None else REQUEST,
                mode=slot.mode,
                text_actions=conditions.text_actions and slot.mode != "direct",
            )
            runner = Runner.open([*environment.tools, *conditions.servers()], options)
            self._runners.add(runner)
            try:
                yield runner
            finally:
                self._runners.discard(runner)
                runner.close()


class _WatchedModel(ProviderModel):
    """Keeps the error of the last request, of which a run has only the text."""

    def __init__(self, conditions: Conditions) -> None:
        super().__init__(conditions.endpoint)
        self.error: ModelError | UsageError | None = None
        self._needs_price = conditions.needs_price

    async def respond(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        self.error = None
        try:
            reply = await super().respond(request, on_text)
        except ModelError as error:
            self.error = error
            raise
        if self._needs_price and reply.usage.cost is None:
            self.error = UsageError(
                f"The price of {self.endpoint.spec} is unknown, so a cap on cost cannot be kept. "
                "Leave the cap out, and limit trials with --max-steps or `tokens` in [budget]."
            )
            raise self.error
        return reply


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


class Harness:
    """Runs the trials that `store` lacks. Only the thread that calls `run` writes to it."""

    def __init__(
        self, trial_runner: TrialRunner, store: Store, on_trial: Callable[[Trial], None]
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
