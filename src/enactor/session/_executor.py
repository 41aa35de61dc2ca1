"""`Executor`: runs a conversation's actions for its `LiveSession`, and alone writes their records.

Only the session's driver calls it, except for `heed_stop`.
"""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from enactor._errors import JournalError, SandboxError
from enactor._threads import spawn
from enactor.gate import (
    Account,
    Call,
    CallCounts,
    Gate,
    Ledger,
    Plan,
    Request,
    Spending,
    Vault,
    as_call,
)
from enactor.guest.wire.values import decode, encode
from enactor.journal import UNFINISHED, ActionRecord, ActionStatus, CallRecord, RunLog
from enactor.sandbox import CANCELLED, Outcome, Sandbox, SandboxLost, shorten
from enactor.session._action import ActionRun, Source, TypedCalls
from enactor.session._artifacts import artifacts_of, as_stored, keep_pictures, secure_pictures
from enactor.session._copies import mended
from enactor.session._decisions import cancel_children, void_calls
from enactor.session._driver import Driver
from enactor.session._heartbeat import Heartbeat
from enactor.session._interpreter import Interpreter
from enactor.session._planner import Planner
from enactor.session._replay import DIVERGED, Diverged, replay_so_far
from enactor.session._restore import ActionChain, Restorer, Waiting
from enactor.session._result import (
    Place,
    Report,
    Unrecorded,
    as_result,
    describe_effects,
    stored_report,
    with_children,
)
from enactor.session._saves import BackgroundSave, is_due, is_worth_saving_for, save
from enactor.session._toolbox import Toolbox

if TYPE_CHECKING:
    from enactor.session._files.tracking import Files

_GLANCE = 0.01  # seconds between looks at the calls that a lost sandbox left running
_MAX_REBUILDS = 3  # of one action, which may itself be what brings its machines down


class Executor:
    driver: Driver  # the session sets it

    def __init__(
        self, toolbox: Toolbox, log: RunLog, counts: CallCounts | None, parent: Account | None
    ) -> None:
        self._toolbox, budget = toolbox, toolbox.options.budget
        if parent:
            self.account = parent.for_child(log)
        else:
            counts = counts or CallCounts(budget, toolbox.tools, log)
            self.account = Account(log, Vault(log), counts, spending=Spending(budget, log))
        self.interpreter = Interpreter(toolbox, log.journal)
        self.files: Files | None = None
        if toolbox.options.workspace:
            from enactor.session._files import tracking

            self.files = tracking.Files(toolbox, self.account, self.interpreter)
        self._restorer = Restorer(self.interpreter, lambda: self.driver.is_cancelled)
        self._planner = Planner(self.account)
        self.saves_always = False  # else only before code that may come to wait for a person
        self._saving: BackgroundSave | None = None
        self.last_number = 0
        self._noted_sandbox: object = None
        self._losses: list[SandboxLost] = []  # since the action started or resumed
        # An open action is one of these. The second has lost its process or its sandbox.
        self._current: ActionRun | None = None
        self._left_open: ActionRecord | None = None

    @property
    def is_open(self) -> bool:
        return self._current is not None or self._left_open is not None

    @property
    def is_mid_action(self) -> bool:
        """An exception on the host left an action running."""
        return self._current is not None and self._current.record.status == "running"

    @property
    def _log(self) -> RunLog:
        return self.account.log

    def take_up(self) -> None:
        """Begin where the journal says that the conversation was left."""
        log = self._log
        if packages := self.interpreter.packages:
            packages.adopt(log, is_live=False)
        if (latest := log.latest_stored) is None:
            return
        if not log.run.delegator:  # a child has its parent's
            self.account.vault.load(latest)
            self.account.exposure.load(log, latest)
        chain = ActionChain(log.journal, latest)
        if last := chain.last:
            self._restorer.aim_at(chain.leading_to(last.state))
            self.last_number = last.number
            if last.run == log.run.id and last.status in UNFINISHED:
                self._left_open = last

    def carry_on(self, log: RunLog) -> None:
        """Keep the sandbox, under the same run taken over or the next of its conversation."""
        account, toolbox = self.account, self._toolbox
        account.log = account.vault.log = log
        account.counts = CallCounts(toolbox.options.budget, toolbox.tools, log)
        account.spending = Spending(toolbox.options.budget, log)
        account.exposure.forget_sources()
        if packages := self.interpreter.packages:
            packages.adopt(log, is_live=True)

    def await_save(self) -> None:
        """Until then, the save that follows an action has the sandbox and the interpreter."""
        if saving := self._saving:
            self._saving = None
            saving.wait()

    def use(self, toolbox: Toolbox) -> None:
        self.await_save()
        self._toolbox = self.interpreter.toolbox = toolbox

    def prepare(self) -> None:
        """Do now what the first action would have to."""
        self.interpreter.open()
        if self.files:
            self.files.prepare()

    def heed_stop(self) -> None:
        """The driver has been asked to stop. From any thread."""
        action = self._current
        if self.driver.stop:
            self._planner.stop()
            if action:
                action.gate.ledger.children.stop(self.driver.stop)
        if self.driver.is_cancelled:
            (action.source if action else self.interpreter).cancel()  # it may be replaying
        elif self.driver.stop and action:
            action.interrupt()

    def close(self) -> None:
        """An action in progress stays open in the journal, so that it can be resumed."""
        if action := self._current:
            action.gate.detach()
            action.stop_running_ahead(waits=False)
            action.gate.ledger.children.stop("interrupt")
        self._current = self._left_open = None
        if self.files:
            self.files.close()
        self.interpreter.discard_sandbox()

    # A new action

    def run(self, code: str, place: Place) -> Report:
        self.await_save()
        # An agent's model would go on to answer from its own function, and not from the tool.
        code, note, problem = mended(code, self._toolbox, may_hide=place[0] is None)
        if (
            self.interpreter.unsaved
            and is_worth_saving_for(self.interpreter, code)
            and self._should_save()
        ):
            self._save_variables()
        record, sandbox = self._new_record(code, place), None
        if problem:
            record.status, record.error = "error", problem
        while not problem:
            try:
                sandbox = self._start(record, code) if self._catch_up(record) else None
                break
            except SandboxLost as loss:
                self._fall_back(loss)
                if len(self._losses) > _MAX_REBUILDS:
                    raise
        self._note_sandbox()
        if sandbox is None:  # it was cancelled, or preflight refused it
            self._log.save(record)
            return self._commit(Report(as_result(record, [])))
        if note:
            record.note = "\n".join(filter(None, (record.note, note)))
        return self._drive(self._attach(record, sandbox))

    def call(self, requests: Sequence[Request], place: Place) -> Report:
        """Make typed calls, concurrently."""
        self.await_save()
        record = self._new_record(None, place)
        if self.files:
            self._begin_files(self.files, record)
        return self._drive(self._attach(record, TypedCalls(requests)))

    def _new_record(self, source: str | None, place: Place) -> ActionRecord:
        self._toolbox.refresh()
        for warning in self._toolbox.later_warnings():
            self._log.warn(warning)
        self.last_number += 1
        self._losses.clear()
        state, (step, position) = self.interpreter.state, place
        return ActionRecord(
            self._log.run.id, self.last_number, step, position, source, state, state, time.time()
        )

    def _start(self, record: ActionRecord, code: str) -> Sandbox | None:
        if self.files:
            self.interpreter.open()  # if it cannot, no action has begun
            self._begin_files(self.files, record)
        started = self.interpreter.start(record.number, code)
        if isinstance(started, str):
            record.status, record.error = "error", started
            self._finish_files(record)
            return None
        record.assigned = started.assigned
        if started.note:
            record.note = started.note
            record.base = record.state = self.interpreter.state
        if self.files and record.assigned:
            self._log.save(record)
            self._log.flush()
        return started.sandbox

    def _note_sandbox(self) -> None:
        config = self.interpreter.config  # a new object once the sandbox is replaced
        if config and (self._log.run.sandbox is None or config is not self._noted_sandbox):
            self._noted_sandbox = config
            self._log.note_sandbox(config)

    # Driving it to its end or its pause

    def _attach(
        self, record: ActionRecord, source: Source, earlier: Sequence[CallRecord] = ()
    ) -> ActionRun:
        record.status = "running"
        self._log.save(record)
        authority = self._toolbox.authority
        if self.files:
            authority = self.files.attending(authority)
        gate = Gate(authority, Ledger(self.account, record.number, earlier), self.driver.origin)
        action = ActionRun(record, source, gate, self._toolbox.options.limits.calls)
        action.on_call, action.files = self.driver.on_call, self.files
        if self.files:
            self.files.on_write = action.note_write
        if self._toolbox.windows:
            from enactor.session._ahead import RunAhead

            action.make_ahead = partial(RunAhead, authority, gate, bool(self.files))
        if authority.approver:
            gate.foresee = partial(self._plan_for_approver, action)
        if earlier:
            gate.load_grants()
        self._current, self._left_open = action, None
        return action

    def _drive(self, action: ActionRun) -> Report:
        record = action.record
        self.heed_stop()
        try:
            with Heartbeat(action):
                outcome = action.drive()
        except SandboxLost as loss:
            return self._move(action, loss)
        except SandboxError as error:  # it was lost, and no other would start
            action.gate.abandon()
            self.interpreter.discard_sandbox()
            outcome = Outcome("crashed", error=str(error), restored_to=0)
        if outcome is None:
            record.status = "paused"
            self._finish_files(record)
            result = as_result(record, action.calls, action.gate.pending(revealed=True))
        else:
            self._current = None
            self._end_children(action)
            self._conclude(record, outcome, action.effects)
            self._tell_of_unused_grants(action)
            self._finish_files(record)
            result = as_result(record, action.calls, value=record.value and outcome.value)
        self._log.save(record)
        if outcome and outcome.pictures:
            secure_pictures(self._log, record, outcome.pictures)
        answers = [answer for _, answer in sorted(action.answers.items())]
        report = self._commit(Report(result, answers))
        if outcome is None:
            result = replace(result, plan=self._plan(action))
            self._commit(Report(result, answers))
            return Report(with_children(self._log.journal, self._log.run, result), answers)
        if self.saves_always and self._should_save():
            self._saving = BackgroundSave(self._save_variables, self.interpreter.cancel)
        return report

    def _tell_of_unused_grants(self, action: ActionRun) -> None:
        """As after a denial that the code did not catch. Whoever approved them expects them."""
        if (record := action.record).status == "error" and (count := action.gate.unused_grants):
            told = f"The code stopped before {count:,} of its approved calls, which were not made."
            record.note = "\n".join(filter(None, (record.note, told)))
            self._log.warn(f"{told} If the model makes them later, they will ask again.")

    def _end_children(self, action: ActionRun) -> None:
        if action.gate.has_children:
            action.gate.ledger.children.stop("cancel")
            action.gate.ledger.children.wait()
            with contextlib.suppress(JournalError):  # `_commit` reports it
                cancel_children(self._log)

    def _plan(self, action: ActionRun) -> Plan | None:
        return self._planner.plan(action, self._toolbox, self.interpreter.variables, self.driver)

    def _plan_for_approver(self, action: ActionRun) -> Plan | None:
        """On the approver's thread. The code runs on, and may be asking for more calls."""
        ledger, asked = action.gate.ledger, 0
        while asked != ledger.asked:
            asked = ledger.asked
            time.sleep(_GLANCE)
        return self._plan(action)

    def save_if_due(self) -> None:
        self.await_save()
        if self._should_save():
            self._save_variables()

    def _should_save(self) -> bool:
        return is_due(self.interpreter) and not (self.driver.stop or self._restorer.is_behind)

    def _save_variables(self) -> None:
        """A failure costs only a replay, and whatever caused it, the next action meets too."""
        with contextlib.suppress(SandboxError, JournalError):
            save(self.interpreter, self._log)

    def _conclude(self, record: ActionRecord, outcome: Outcome, effects: list[Call]) -> None:
        limit = self._toolbox.options.limits.output_chars
        record.status, record.final, record.tape = outcome.status, outcome.final, outcome.tape
        record.value = None if outcome.value is None else encode(outcome.value)
        record.text = outcome.text and shorten(outcome.text, limit)
        record.stdout, record.stderr = outcome.stdout, outcome.stderr
        if outcome.pictures:
            record.pictures = encode(outcome.pictures)
            try:
                kept = keep_pictures(self._log.journal, record.number, outcome.pictures)
                record.artifacts = as_stored([*artifacts_of(record), *kept])
            except JournalError as error:  # the action has run, and its result must be given
                record.stderr += f"The pictures could not all be kept: {error}\n"
        rollback = None
        if record.source is not None:
            rollback = self.interpreter.finish(record.number, outcome)
            record.state = self.interpreter.state
        if outcome.status != "ok":
            cause = shorten((outcome.error or "").rstrip(), max(limit, 2000))
            record.error = "\n".join(filter(None, (cause, rollback, describe_effects(effects))))

    def _commit(self, report: Report) -> Report:
        """An action that made no call changed nothing outside, so its row need not be awaited."""
        try:
            if report.result.calls:
                self._log.flush()
            else:
                self._log.flush_soon()
        except JournalError as error:
            raise Unrecorded(str(error), report) from None
        return report

    def _fail(self, record: ActionRecord, status: ActionStatus, cause: str, void: str) -> None:
        """End an action from outside. `void` is what its unanswered calls are told."""
        void_calls(self._log, void)
        calls = self._log.journal.calls_of(record)
        effects = describe_effects([as_call(call) for call in calls if call.effect != "read"])
        record.status, record.error = status, f"{cause}\n{effects}".strip()

    # Going on with an open action

    def resume(self, requests: Sequence[Request] | None = None) -> Report:
        """By the decisions that are in the journal. `requests` are all of a batch's calls."""
        self._losses.clear()
        if self._left_open:
            return self._reopen(self._left_open, requests)
        action = self._current
        assert action
        action.gate.origin, action.on_call = self.driver.origin, self.driver.on_call
        try:
            was_killed = not self.driver.is_cancelled and action.was_killed_while_paused()
        except SandboxLost as loss:
            return self._move(action, loss)
        if was_killed:  # so go on as another process would
            self._leave_open(action)
            self._rebuild_later()
            return self._reopen(action.record, requests)
        self._reopen_files(action.record)
        action.record.status = "running"
        self._log.save(action.record)
        if not self.driver.is_cancelled:
            action.gate.decide(self._log.journal.unanswered_calls(self._log.run.id))
        return self._drive(action)

    def _move(self, action: ActionRun, loss: SandboxLost) -> Report:
        """Go on in another sandbox. Calls under way end first, so the replay has their answers."""
        while not (self.driver.is_cancelled or action.gate.is_at_rest):
            time.sleep(_GLANCE)
        self._leave_open(action)
        self._fall_back(loss)
        return self._reopen(action.record, None)

    def _leave_open(self, action: ActionRun) -> None:
        action.gate.detach()
        action.stop_running_ahead(waits=False)
        self._current, self._left_open = None, action.record

    def _reopen(self, record: ActionRecord, requests: Sequence[Request] | None) -> Report:
        """Replay an action that was left open, and only then let it go on live."""
        record.drop_unchecked_output()
        if (reopened := self._replay_anywhere(record, requests)) is None:
            self._log.save(record)
            self._left_open = None
            return self._commit(stored_report(self._log.journal, record))
        source, calls, waiting = reopened
        self._reopen_files(record)
        self._note_sandbox()
        action = self._attach(record, source, calls)
        for call in calls:
            if call.answered is not None:
                action.note(call)
        if self.driver.is_cancelled:
            for call in void_calls(self._log, CANCELLED):
                action.note(call)
        else:
            for asked, earlier in waiting:
                spawn(action.submit(asked, earlier))
        return self._drive(action)

    def _replay_anywhere(
        self, record: ActionRecord, requests: Sequence[Request] | None
    ) -> tuple[Source, list[CallRecord], Waiting] | None:
        """None if the action ends here, as its record then says."""
        losses = self._losses
        while len(losses) <= _MAX_REBUILDS and not (losses and self.driver.is_cancelled):
            try:
                return self._replay(record, requests)
            except SandboxLost as loss:
                self._fall_back(loss)
            except Diverged as difference:
                self._stop_replay(record, difference)
                return None
        # It ends like one that was killed: the variables are as they were before it.
        gave_up = f"The sandbox was lost {len(losses)} times in this action. {losses[-1]}"
        outcome = Outcome("crashed", error=gave_up, restored_to=self.interpreter.state)
        if self.driver.is_cancelled:
            outcome.status, outcome.error = "cancelled", CANCELLED
        rollback = self.interpreter.finish(record.number, outcome)
        record.state = self.interpreter.state
        self._fail(record, outcome.status, f"{outcome.error}\n{rollback}", str(outcome.error))
        return None

    def _replay(
        self, record: ActionRecord, requests: Sequence[Request] | None
    ) -> tuple[Source, list[CallRecord], Waiting]:
        calls = self._log.journal.calls_of(record)
        source: Source
        if record.source is None:
            source = TypedCalls(requests or [Request("direct", *decode(c.request)) for c in calls])
            if self.driver.is_cancelled:
                source.cancel()
            waiting = replay_so_far(source, record, calls, self._restorer.before_answer)
        else:
            try:
                source, waiting = self._restorer.reopen(record, calls)
            except BaseException:
                self._restorer.rewind()
                raise
            self._tell_loss(record)
        if calls and calls[-1].tape:  # the replay may have added to it
            self._log.save(calls[-1])
        return source, calls, waiting

    def _stop_replay(self, record: ActionRecord, difference: Diverged) -> None:
        if self.driver.is_cancelled:
            return self._fail(record, "cancelled", CANCELLED, CANCELLED)
        cause = (
            f"{self._diverge(record, difference)} This action was stopped, with nothing new run."
        )
        void = "The code diverged from the journal, so this call is void."
        return self._fail(record, "error", cause, void)

    # Rebuilding the variables

    def catch_up_if_possible(self) -> None:
        try:
            self._restorer.catch_up(self._left_open)
        except (Diverged, SandboxLost):
            self._restorer.rewind()  # the next action meets it again, and tells the model

    def _catch_up(self, record: ActionRecord) -> bool:
        """For a new action. False if it was cancelled, as its record then says."""
        try:
            self._restorer.catch_up()
        except BaseException as error:
            self._restorer.rewind()
            if not isinstance(error, Diverged):
                raise
            if self.driver.is_cancelled:
                record.status, record.error = "cancelled", CANCELLED
                return False
            record.note = self._diverge(record, error)
            return self._catch_up(record)  # with the saved variables, if there are any
        self._tell_loss(record)
        return True

    def _tell_loss(self, record: ActionRecord) -> None:
        if (loss := self._restorer.take_loss()) and loss not in (record.note or ""):
            self._log.warn(loss)
            record.note = "\n".join(filter(None, (record.note, loss)))

    def _fall_back(self, loss: SandboxLost) -> None:
        """Give up a sandbox whose machine is gone."""
        self._losses.append(loss)
        self._log.warn(f"{loss} The session goes on from the journal.")
        self._rebuild_later()

    def _rebuild_later(self) -> None:
        self._log.flush()
        self._restorer.aim_at_state(self._log.run.id, self.interpreter.state)
        self._restorer.rewind()

    def _diverge(self, record: ActionRecord, difference: Diverged) -> str:
        self._log.warn(cause := f"{DIVERGED} {difference}")
        told = self._restorer.retreat()
        record.base = record.state = self.interpreter.state
        return f"{cause} {told}"

    def _start_afresh(self, record: ActionRecord, cause: str) -> str:
        """Returns what to tell the model."""
        self._restorer.give_up()
        record.base = record.state = 0
        return f"{cause} All earlier variables are lost."

    # The workspace

    def _begin_files(self, files: "Files", record: ActionRecord) -> None:
        if fault := files.begin(record.number):
            files.warn(self._start_afresh(record, fault))
        if record.source is not None:
            files.check_links()
        self._log.save(record)
        files.go_live()

    def _reopen_files(self, record: ActionRecord) -> None:
        if files := self.files:
            if files.reopen(record, is_cancelled=self.driver.is_cancelled):
                self.driver.stop = "cancel"  # even over an interruption: no call may run
            if record.source is not None and not self.driver.is_cancelled:
                files.check_links()
            record.status = "running"
            self._log.save(record)
            files.go_live()

    def _finish_files(self, record: ActionRecord) -> None:
        if not self.files:
            return
        found = self.files.finish(record)
        if found.objection and record.status == "cancelled":
            rest = (record.error or "").partition("\n")[2]
            record.status, record.error = "error", f"{found.objection}\n{rest}".strip()
        if found.fault:
            self._log.warn(cause := self._start_afresh(record, found.fault))
            void = "The code's changes could not be saved, so this call is void."
            self._fail(record, "error", cause, void)
            record.value, record.text, record.final = None, None, False
        others = (each for each in artifacts_of(record) if each.path not in found.touched)
        record.artifacts = as_stored([*others, *found.artifacts])
        record.note = "\n".join(filter(None, [record.note, *found.notes])) or None
        if found.touched:
            self._log.save(record)
            with contextlib.suppress(JournalError):  # `_commit` reports it
                self._log.flush()
