"""The books of one action's calls: each is numbered, journalled and answered exactly once."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from enactor import _telemetry, _threads
from enactor._errors import JournalError
from enactor.gate._account import Account, Children
from enactor.gate._admission import Early, Request
from enactor.gate._execution import Execution
from enactor.journal import CallRecord, CallStatus, RunLog
from enactor.tools import Entry, Validated

if TYPE_CHECKING:
    from enactor.gate._handoffs import Handoff

Answer = Callable[[CallRecord], None]
_MAX_ERROR_CHARS = 4000


@dataclass(eq=False, slots=True)
class Ticket:
    """A valid call that has no answer yet."""

    record: CallRecord
    answer: Answer
    entry: Entry
    validated: Validated
    execution: Execution | None = None  # of the approver, then of the tool
    alarm: object = None
    handoff: "Handoff | None" = None
    progressed: float | None = None  # when the tool last reported progress
    origins: Sequence[str] = ()  # of the sealed values that it was given
    is_tainted: bool = False  # its outcome may hold untrusted text
    early: Early | None = None
    has_slot: bool = False  # among the calls of its tool that may run at once

    def note_progress(self) -> None:
        self.progressed = time.monotonic()

    def stop(self) -> None:
        execution, self.execution = self.execution, None
        if self.alarm:
            _threads.cancel_call(self.alarm)
        if execution:
            execution.cancel()
        if self.has_slot and (slots := self.entry.slots):
            self.has_slot = False
            if execution and execution.is_on_thread:
                slots.overdue.add(execution)
                _threads.spawn(partial(_give_back_after, execution, slots))
            else:
                slots.give_back()


def _give_back_after(execution: Execution, slots: _threads.Slots) -> None:
    """A thread cannot be stopped, so its call counts for as long as it runs."""
    execution.await_thread()
    slots.overdue.discard(execution)
    slots.give_back()


class Ledger:
    """The driving thread opens calls; any thread may settle one."""

    def __init__(self, account: Account, action: int, earlier: Sequence[CallRecord] = ()) -> None:
        """`earlier` are the calls that the action made before it was left open."""
        self.account, self.children = account, Children()
        self.tainted: dict[str, str] = {}  # the tools of those calls, until each is answered
        self.spans: dict[str, _telemetry.Span] = {}
        self.lock = threading.RLock()
        self.open: dict[str, Ticket] = {}
        self.logged: set[object] = set()  # the faults whose traceback the host's log has
        self.on_close: Answer | None = None  # under the lock, before the caller has its answer
        self.asked = len(earlier)
        self.answered = sum(call.answered is not None for call in earlier)
        self.action = action
        self._id_prefix = ""

    @property
    def log(self) -> RunLog:
        return self.account.log

    def new_record(self, request: Request) -> CallRecord:
        self.log.flush_if_large()
        self._id_prefix = self._id_prefix or f"call_{os.urandom(4).hex()}_"
        self.asked = number = self.asked + 1
        return CallRecord(
            self.log.run.id,
            self.action,
            number,
            request.early.id if request.early else f"{self._id_prefix}{number}",
            request.name,
            request.caller,
            request.line,
            request.encoded(),
            time.time(),
            tape=request.tape,
        )

    def settle(self, ticket: Ticket, status: CallStatus, outcome: bytes | str) -> None:
        """Of a tool's end, its timeout and a cancellation, the first to get here decides."""
        with self.lock:
            if self.open.pop(ticket.record.id, None):
                ticket.stop()
                self.close(ticket.record, ticket.answer, status, outcome)

    def close(
        self, record: CallRecord, answer: Answer, status: CallStatus, outcome: bytes | str
    ) -> None:
        """`outcome` is the encoded result, or the text of the error."""
        had_effect = record.status == "running" and record.effect != "read"
        has_run = record.status == "running" or status in ("ok", "error")
        with self.lock:  # so that answers go out in the order that the journal gives
            record.status = status
            if isinstance(outcome, bytes):
                record.result, record.error = outcome, None
            else:
                record.result, record.error = None, _brief(outcome)
            record.seconds = time.time() - record.started if has_run else 0.0
            record.answered, record.asked_by_then = self.answered, self.asked
            self.answered += 1
            self.account.exposure.note_answer(record)
            self.log.save(record, size=len(record.request) + len(outcome))
            if had_effect:
                # On a failure the row stays buffered, ahead of any new intent.
                with contextlib.suppress(JournalError):
                    self.log.flush()
            if span := self.spans.pop(record.id, None):
                span.note({"enactor.status": status, "enactor.decision": record.decision})
                if status != "ok":
                    span.fail(status)
                span.end()
            if self.on_close:
                self.on_close(record)
            answer(record)
            self.tainted.pop(record.id, None)


def _brief(error: str) -> str:
    excess = len(error) - _MAX_ERROR_CHARS
    return f"{error[:_MAX_ERROR_CHARS]}... [{excess:,} characters cut]" if excess > 0 else error
