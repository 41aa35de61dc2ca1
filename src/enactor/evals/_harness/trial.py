"""One trial: a fresh agent on a fresh stage, judged and measured."""

import contextlib
import dataclasses
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from enactor._errors import EnactorError, ModelError, UsageError
from enactor._threads import Origin
from enactor._waiting import result_of
from enactor.agent import Run, Runner
from enactor.evals._failures.rule import classify
from enactor.evals._results import Trial
from enactor.evals._scoring.prose import REQUEST, Unclear
from enactor.evals._scoring.verdict import judge
from enactor.evals._suite import Stage, Suite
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
from enactor.session import Mode, Options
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


class Examiner:
    """Runs trials, from any threads. It raises for a fault that would spoil every trial."""

    def __init__(self, suite: Suite, conditions: Conditions) -> None:
        self._suite, self._conditions = suite, conditions
        self._runners: set[Runner] = set()
        self._is_cancelled = False

    def rehearse(self, slot: Slot) -> list[str]:
        """Set a trial up without asking the model. Returns the warnings about the toolbox."""
        model = _WatchedModel(self._conditions)
        result_of(Origin().submit(model.client()))  # or loading the SDK would count against a mode
        with self._suite.stage(slot.task) as stage, self._runner(stage, slot, model, []) as runner:
            if slot.mode != "direct":
                runner.toolbox.check_sandbox()
            return runner.toolbox.warnings

    def run(self, slot: Slot) -> Outcome | None:
        """None if it was cancelled."""
        model = _WatchedModel(self._conditions)
        asked: list[Call] = []
        with (
            self._suite.stage(slot.task) as stage,
            self._runner(stage, slot, model, asked) as runner,
        ):
            if self._is_cancelled:
                return None
            started = time.monotonic()
            run = runner.start(stage.task.task, Origin(), images=stage.task.images)
            while run.status == "paused":  # only a person may repeat a call of unknown outcome
                run = runner.resume(run.id, (), run.pending, Origin())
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
            if (verdict := judge(stage.task, run, folder, mask)) is not None:
                failure, why = classify(
                    stage.task, run, journal, is_unclear=isinstance(verdict, Unclear)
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
        self, stage: Stage, slot: Slot, model: ProviderModel, asked: list[Call]
    ) -> Iterator[Runner]:
        conditions = self._conditions

        def approver(call: Call) -> bool:
            asked.append(call)
            return conditions.approve_writes

        with tempfile.TemporaryDirectory(prefix="enactor-eval-", ignore_cleanup_errors=True) as tmp:
            options = dataclasses.replace(
                _own_options(conditions.options, stage, Path(tmp)),
                model=model,
                approver=approver,
                instructions=None if stage.task.expect is None else REQUEST,
                mode=slot.mode,
                text_actions=conditions.text_actions and slot.mode != "direct",
            )
            runner = Runner.open([*stage.tools, *conditions.servers()], options)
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


def _own_options(shared: Options, stage: Stage, scratch: Path) -> Options:
    """Whatever a trial could change is copied for it."""
    own: dict[str, Any] = {}
    if stage.workspace:
        own["workspace"] = stage.workspace
    elif workspace := shared.workspace:
        copy = _copy(Path(workspace.path), scratch / "workspace")
        own["workspace"] = dataclasses.replace(workspace, path=copy)
    if shared.skills:
        own["skills"] = _copy(Path(shared.skills), scratch / "skills")
    if stage.policy:
        ours, theirs = vars(stage.policy), vars(shared.policy)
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
