"""Bringing an interpreter back to where the journal says that it was. No tool runs here."""

from collections.abc import Callable
from dataclasses import dataclass

from enactor.gate import Account, Request, as_call
from enactor.guest.wire.values import decode
from enactor.journal import ActionRecord, CallRecord
from enactor.sandbox import Outcome, SandboxLost
from enactor.session._action import Asked, Source
from enactor.session._decisions import void_calls
from enactor.session._differences import Diverged
from enactor.session._history import History, calls_of
from enactor.session._interpreter import Interpreter
from enactor.session._replay import replay_so_far
from enactor.session._result import describe_effects
from enactor.session._typed_calls import TypedCalls

_CANCELLED = "The action was cancelled."
_MAX_REBUILDS = 3  # of one action, which may itself be what brings its machines down


@dataclass(frozen=True)
class Reopened:
    source: Source
    calls: list[CallRecord]
    waiting: list[tuple[Asked, CallRecord | None]]


class Recovery:
    """Invariant: only divergence loses variables. A replay that is cut short can start again."""

    def __init__(
        self, account: Account, interpreter: Interpreter, is_cancelled: Callable[[], bool]
    ) -> None:
        self._account, self._interpreter, self._is_cancelled = account, interpreter, is_cancelled
        self.losses: list[SandboxLost] = []  # the owner clears it when an action starts or resumes

    @property
    def is_exhausted(self) -> bool:
        return len(self.losses) > _MAX_REBUILDS

    def fall_back(self, loss: SandboxLost) -> None:
        """Give up a sandbox whose machine is gone. The next one is rebuilt from the journal."""
        log, interpreter = self._account.log, self._interpreter
        self.losses.append(loss)
        log.warn(f"{loss} The session goes on from the journal.")
        log.flush()
        interpreter.inherit(History(log.journal, log.run.id).leading_to(interpreter.state))
        interpreter.rewind()

    def inherit(self, run_id: str) -> ActionRecord | None:
        """Take up the state that a conversation was left in. Returns its last action."""
        history = History(self._account.log.journal, run_id)
        if history.last:
            self._interpreter.inherit(history.leading_to(history.last.state))
        return history.last

    def catch_up(self, record: ActionRecord) -> bool:
        """Rebuild the variables for a new action. False if it was cancelled, as it then says."""
        if not self._interpreter.is_behind:
            return True
        try:
            self._interpreter.catch_up(self._account.log.journal, self._is_cancelled)
        except Diverged as difference:
            if self._is_cancelled():
                self._interpreter.rewind()
                record.status, record.error = "cancelled", _CANCELLED
                return False
            record.note = self._give_up_on_the_past(record, difference)
        except BaseException:
            self._interpreter.rewind()
            raise
        return True

    def reopen(self, record: ActionRecord, typed: TypedCalls | None) -> Reopened | None:
        """Replay an open action up to where it was left. None if it ends here, as it then says."""
        while not (self.is_exhausted or (self.losses and self._is_cancelled())):
            try:
                return self._replay(record, typed)
            except SandboxLost as loss:
                self.fall_back(loss)
        self._stop_rebuilding(record)
        return None

    def _replay(self, record: ActionRecord, typed: TypedCalls | None) -> Reopened | None:
        journal = self._account.log.journal
        calls = calls_of(journal, record)
        source: Source
        try:
            if record.source is None:
                source = typed or TypedCalls([Request("direct", *decode(c.request)) for c in calls])
                if self._is_cancelled():
                    source.cancel()
                waiting = replay_so_far(source, record, calls, self._interpreter.before_answer)
            else:
                self._interpreter.catch_up(journal, self._is_cancelled)
                source, waiting = self._interpreter.reopen(
                    journal, record, calls, self._is_cancelled
                )
            if calls and calls[-1].tape:  # the replay may have added to it
                self._account.log.save(calls[-1])
            return Reopened(source, calls, waiting)
        except Diverged as difference:
            self._stop(record, difference)
            return None
        except BaseException:
            if record.source is not None:
                self._interpreter.rewind()
            raise

    def _stop(self, record: ActionRecord, difference: Diverged) -> None:
        log = self._account.log
        if self._is_cancelled():
            void_calls(log, _CANCELLED)
            if record.source is not None:
                self._interpreter.rewind()
            record.status, cause = "cancelled", _CANCELLED
        else:
            void_calls(log, "The code diverged from the journal, so this call is void.")
            lost = self._give_up_on_the_past(record, difference)
            record.status, cause = "error", f"{lost} This action was stopped, with nothing new run."
        self._explain(record, cause)

    def _stop_rebuilding(self, record: ActionRecord) -> None:
        """The action ends like one that was killed: the variables are as they were before it."""
        gave_up = f"The sandbox was lost {len(self.losses)} times in this action. {self.losses[-1]}"
        outcome = Outcome("crashed", error=gave_up, restored_to=self._interpreter.state)
        if self._is_cancelled():
            outcome.status, outcome.error = "cancelled", _CANCELLED
        void_calls(self._account.log, str(outcome.error))
        record.status = outcome.status
        self._explain(record, f"{outcome.error}\n{self._interpreter.finish(record, outcome)}")

    def _explain(self, record: ActionRecord, cause: str) -> None:
        calls = calls_of(self._account.log.journal, record)
        effects = [as_call(call) for call in calls if call.effect != "read"]
        record.error = f"{cause}\n{describe_effects(effects)}".strip()

    def _give_up_on_the_past(self, record: ActionRecord, difference: Diverged) -> str:
        cause = f"Replay diverged from the journal. {difference}"
        self._account.log.warn(cause)
        record.base = record.state = 0
        return f"{cause} {self._interpreter.reset()}"
