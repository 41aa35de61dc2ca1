"""Live state for one conversation: its sandbox, its variables and the action in progress.

One thread drives it at a time. `cancel` may come from any.
"""

import json
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from enactor import _telemetry
from enactor._errors import JournalError, SandboxError
from enactor._threads import Origin, spawn
from enactor.gate import Account, Call, CallCounts, Gate, Ledger, Request, Vault
from enactor.guest.wire.values import encode
from enactor.journal import ActionRecord, RunLog
from enactor.sandbox import Outcome, Sandbox, SandboxLost, shorten
from enactor.session._action import ActionRun, Source
from enactor.session._decisions import unanswered_calls, void_calls
from enactor.session._interpreter import Interpreter
from enactor.session._recovery import Recovery
from enactor.session._reports import Place, Report, Unrecorded, finished_report, stored_report
from enactor.session._result import as_result, describe_effects
from enactor.session._setup import Setup
from enactor.session._typed_calls import TypedCalls

if TYPE_CHECKING:
    from enactor.session._files.tracking import Files

_GLANCE = 0.01  # seconds between looks at the calls that a lost sandbox left running


class Runtime:
    def __init__(self, setup: Setup, log: RunLog) -> None:
        self.setup = setup
        self.account = Account(log, Vault(log), CallCounts(setup.budget, setup.tools, log))
        self.interpreter = Interpreter(setup, log.journal.path)
        if packages := self.interpreter.packages:
            packages.serve(log)
        self.files: Files | None = None
        if setup.workspace:
            from enactor.session._files import tracking

            self.files = tracking.Files(setup, self.account, self.interpreter)
        self._recovery = Recovery(self.account, self.interpreter, lambda: self.cancelled)
        self.on_call: Callable[[Call], None] | None = None
        self._last_number = 0
        self._noted_sandbox: object = None
        self._current: ActionRun | None = None
        self.left_open: ActionRecord | None = None  # by a process or a sandbox that has ended
        self.cancelled = False  # the owner clears it
        self.is_closing = False

    @property
    def log(self) -> RunLog:
        return self.account.log

    @property
    def is_paused(self) -> bool:
        return self._current is not None or self.left_open is not None

    @property
    def is_interrupted(self) -> bool:
        """An exception on the host, such as KeyboardInterrupt, left an action in mid-course."""
        return self._current is not None and self._current.record.status == "running"

    def adopt(self, log: RunLog, *, is_live: bool) -> None:
        """Go on under `log`: the same run taken over, or the next one of its conversation."""
        account, self.cancelled = self.account, False
        account.log = account.vault.log = log
        account.counts = CallCounts(self.setup.budget, self.setup.tools, log)
        latest = log.run.id if log.is_stored else log.run.parent
        if packages := self.interpreter.packages:
            packages.adopt(log, is_live=is_live)
        if is_live or latest is None:
            return
        account.vault.load(latest)
        if last := self._recovery.inherit(latest):
            self._last_number = last.number
            if last.run == log.run.id and last.status in ("running", "paused"):
                self.left_open = last

    def use(self, setup: Setup) -> None:
        """From the next action on, have this setup's tools. It must differ in nothing else."""
        self.setup = setup
        self.interpreter.use(setup)

    def finished(self, place: Place) -> Report | None:
        """The action at this place of the run, if it ended before the run was last left."""
        if self.log.run.epoch == 1:
            return None
        return finished_report(self.log.journal, self.log.run.id, place)

    def run_code(self, code: str, origin: Origin, place: Place = (None, None)) -> Report:
        """Run code; or, if an action is open, go on with that, which must be the same one."""
        if not _telemetry.is_on():
            return self._run_code(code, origin, place)
        with _telemetry.tool_span("run_python", None, {}).current() as span:
            report = self._run_code(code, origin, place)
            span.note({"enactor.status": report.result.status})
            if report.result.status not in ("ok", "paused"):
                span.fail(report.result.status)
            return report

    def _run_code(self, code: str, origin: Origin, place: Place) -> Report:
        if self.is_paused:
            return self.resume(origin)
        record = self._new_record(code, place)
        sandbox = self._catch_up_and_start(record)
        self._note_sandbox()
        if sandbox is None:  # it was cancelled, or preflight refused it
            self.log.save(record)
            return self._commit(Report(as_result(record, [])))
        return self._begin(record, sandbox, origin)

    def _catch_up_and_start(self, record: ActionRecord) -> Sandbox | None:
        while True:
            try:
                return self._start(record) if self._recovery.catch_up(record) else None
            except SandboxLost as loss:
                self._recovery.fall_back(loss)
                if self._recovery.is_exhausted:
                    raise

    def _start(self, record: ActionRecord) -> Sandbox | None:
        if not self.files:
            return self.interpreter.start(record)
        self.interpreter.open()  # if it cannot, no action has begun
        self.files.begin(record)
        if (sandbox := self.interpreter.start(record)) is None:
            self.files.finish(record)
        elif record.assigned:
            self.log.save(record)
            self.log.flush()
        return sandbox

    def run_calls(
        self, requests: Sequence[Request], origin: Origin, place: Place = (None, None)
    ) -> Report:
        """Make typed calls, concurrently; or go on with them, as `run_code` does."""
        if self._current:
            return self.resume(origin)
        if self.left_open:
            return self._reopen(self.left_open, TypedCalls(requests), origin)
        record = self._new_record(None, place)
        if self.files:
            self.files.begin(record)
        return self._begin(record, TypedCalls(requests), origin)

    def resume(self, origin: Origin) -> Report:
        """Go on with the paused action, by the decisions that are in the journal."""
        self._recovery.losses.clear()
        if self.left_open:
            return self._reopen(self.left_open, None, origin)
        action = self._current
        assert action
        action.gate.origin, action.on_call = origin, self.on_call
        try:
            was_killed = not self.cancelled and action.was_killed_while_paused()
        except SandboxLost as loss:
            return self._move(action, loss)
        if was_killed:
            return self._rebuild(action, origin)
        if self.files:
            self.cancelled |= self.files.reopen(action.record, is_cancelled=self.cancelled)
        action.record.status = "running"
        self.log.save(action.record)
        if not self.cancelled:
            action.gate.decide(unanswered_calls(self.log.journal, self.log.run.id))
        return self._drive(action)

    def interrupt(self) -> None:
        """Have the action raise `Interrupted`. Of this and `cancel`, the first decides."""
        self.is_closing = not self.cancelled
        if self.is_closing and (action := self._current):
            action.interrupt()

    def cancel(self) -> None:
        if self.is_closing:
            return
        self.cancelled = True
        if action := self._current:
            action.source.cancel()
        else:
            self.interpreter.cancel()  # it may be replaying

    def close(self) -> None:
        """An action in progress stays open in the journal, so that it can be resumed."""
        if action := self._current:
            action.gate.detach()
            self._current = None
        if self.files:
            self.files.close()
        self.interpreter.close()

    def _new_record(self, source: str | None, place: Place) -> ActionRecord:
        self.setup.refresh()
        for warning in self.setup.later_warnings():
            self.log.warn(warning)
        self._last_number += 1
        self._recovery.losses.clear()
        state, (step, position) = self.interpreter.state, place
        return ActionRecord(
            self.log.run.id, self._last_number, step, position, source, state, state, time.time()
        )

    def _note_sandbox(self) -> None:
        config = self.interpreter.config  # a new object once the sandbox is replaced
        if config and (self.log.run.sandbox is None or config is not self._noted_sandbox):
            self._noted_sandbox, self.log.run.sandbox = config, json.dumps(config)
            self.log.save(self.log.run)

    def _begin(self, record: ActionRecord, source: Source, origin: Origin) -> Report:
        return self._drive(self._attach(record, source, origin))

    def _attach(self, record: ActionRecord, source: Source, origin: Origin) -> ActionRun:
        record.status = "running"
        self.log.save(record)
        authority = self.setup.authority
        if self.files:
            authority = self.files.attending(authority)
        gate = Gate(authority, Ledger(self.account, record.number), origin)
        self._current = ActionRun(record, source, gate, self.setup.limits.calls)
        self._current.on_call, self._current.files = self.on_call, self.files
        return self._current

    def _rebuild(self, action: ActionRun, origin: Origin) -> Report:
        """Go on without the live sandbox, as another process would."""
        action.gate.detach()
        self._current, self.left_open = None, action.record
        self._recovery.inherit(self.log.run.id)
        self.interpreter.rewind()
        return self._reopen(action.record, None, origin)

    def _move(self, action: ActionRun, loss: SandboxLost) -> Report:
        """Go on in another sandbox. Calls under way end first, so the replay has their answers."""
        while not (self.cancelled or action.gate.is_at_rest):
            time.sleep(_GLANCE)
        action.gate.detach()
        self._current, self.left_open = None, action.record
        self._recovery.fall_back(loss)
        return self._reopen(action.record, None, action.gate.origin)

    def _reopen(self, record: ActionRecord, typed: TypedCalls | None, origin: Origin) -> Report:
        """Replay an action that was left open, and only then let it go on live."""
        reopened = self._recovery.reopen(record, typed)
        if reopened is None:
            self.log.save(record)
            self.left_open = None
            return self._commit(stored_report(self.log.journal, record))
        if self.files:
            self.cancelled |= self.files.reopen(record, is_cancelled=self.cancelled)
        self._note_sandbox()
        action = self._attach(record, reopened.source, origin)
        self.left_open = None
        answered = [call for call in reopened.calls if call.answered is not None]
        for call in answered:
            action.note(call)
        action.gate.ledger.asked, action.gate.ledger.answered = len(reopened.calls), len(answered)
        if self.cancelled:
            for call in void_calls(self.log, "The action was cancelled."):
                action.note(call)
        else:
            for asked, earlier in reopened.waiting:
                spawn(action.submit(asked, earlier))
        return self._drive(action)

    def _drive(self, action: ActionRun) -> Report:
        record = action.record
        if self.cancelled:
            action.source.cancel()
        elif self.is_closing:
            action.interrupt()
        try:
            outcome = action.drive()
        except SandboxLost as loss:
            return self._move(action, loss)
        except SandboxError as error:  # it was lost, and no other would start
            action.gate.abandon()
            self.interpreter.discard_sandbox()
            outcome = Outcome("crashed", error=str(error), restored_to=0)
        if outcome is None:
            record.status = "paused"
            if self.files:
                self.files.finish(record)
            result = as_result(record, action.calls, action.gate.pending(revealed=True))
        else:
            self._current = None
            self._conclude(record, outcome, action.effects)
            if self.files:
                self.files.finish(record)
            result = as_result(record, action.calls, value=record.value and outcome.value)
        self.log.save(record)
        if outcome and outcome.pictures:
            from enactor.session._pictures import secure_pictures

            secure_pictures(self.log, record, outcome.pictures)
        answers = [answer for _, answer in sorted(action.answers.items())]
        return self._commit(Report(result, answers))

    def _conclude(self, record: ActionRecord, outcome: Outcome, effects: list[Call]) -> None:
        limit = self.setup.limits.output_chars
        record.status, record.final, record.tape = outcome.status, outcome.final, outcome.tape
        record.value = None if outcome.value is None else encode(outcome.value)
        record.text = outcome.text and shorten(outcome.text, limit)
        record.stdout, record.stderr = outcome.stdout, outcome.stderr
        if outcome.pictures:
            from enactor.session._pictures import keep_pictures

            keep_pictures(self.log.journal, record, outcome.pictures)
        rollback = self.interpreter.finish(record, outcome) if record.source is not None else None
        if outcome.status != "ok":
            cause = shorten((outcome.error or "").rstrip(), max(limit, 2000))
            record.error = "\n".join(filter(None, (cause, rollback, describe_effects(effects))))

    def _commit(self, report: Report) -> Report:
        """An action that made no call changed nothing outside, so its row need not be awaited."""
        try:
            if report.result.calls:
                self.log.flush()
            else:
                self.log.flush_soon()
        except JournalError as error:
            raise Unrecorded(str(error), report) from None
        return report
