"""One action from start to end: it carries requests to the gate and answers back."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from enactor._errors import SandboxError
from enactor._threads import Job, spawn, wait_in_spells
from enactor.gate import Call, Gate, Refusal, Request, as_call
from enactor.guest.wire.values import encode
from enactor.journal import ActionRecord, CallRecord
from enactor.sandbox import CANCELLED, CallRequest, Outcome
from enactor.session._driver import Interrupted
from enactor.session._relay import Line, Relay, is_crowded

if TYPE_CHECKING:
    from enactor.session._ahead import RunAhead
    from enactor.session._files.tracking import Files


class TypedCalls:
    def __init__(self, requests: Sequence[Request]) -> None:
        self._unasked = deque(requests)
        self._unanswered = len(requests)
        self._cancelled = False
        self._changed = threading.Condition()

    def next_event(self, timeout: float | None = None) -> Request | Outcome | None:
        with self._changed:
            if self._unasked and not self._cancelled:
                return self._unasked.popleft()
            wait_in_spells(self._wait_for_end, timeout)
            if not self._unanswered:
                return Outcome("ok")
            return Outcome("cancelled", error=CANCELLED) if self._cancelled else None

    def reply(self, request: object, *, ok: bool, body: bytes) -> None:
        with self._changed:
            self._unanswered -= 1
            self._changed.notify()

    def descriptor(self) -> int | None:
        return None

    def discount(self, seconds: float) -> None:
        pass

    def suspend(self) -> bool:
        return True

    def take_tape(self) -> bytes:
        return b""

    def extend_tape(self, tape: bytes) -> None:
        pass

    def output(self) -> tuple[str, str]:
        return "", ""

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify()

    def _wait_for_end(self, seconds: float) -> bool:
        return self._changed.wait_for(lambda: self._cancelled or not self._unanswered, seconds)


_QUIET = 0.002  # seconds without a request, after which the code may have asked all that it will
_CHILD_GLANCE = 0.02  # seconds between looks at whether a child run has paused
_SERIES = 2  # calls answered in an action, after which more are likely
_QUICK = 0.0004  # seconds from a request to its answer. A slower call is worth a thread of its own.
# Each quick call earns a credit. An action needs `_FARE` of them to share a thread with others,
# and a slow call costs it as many. So few of the calls that others wait for can be slow.
_FARE, _MOST_CREDIT = 8, 32
MAX_ARGUMENT_BYTES = 2**30  # of all the calls of one action, which the journal must hold


Asked = Request | CallRequest


class Source(Protocol):
    """Whatever asks for calls: a sandbox, or a batch of typed calls."""

    def next_event(self, timeout: float | None = None) -> Asked | Outcome | None: ...
    def reply(self, request: Any, *, ok: bool, body: bytes) -> None: ...
    def descriptor(self) -> int | None: ...
    def discount(self, seconds: float) -> None: ...
    def suspend(self) -> bool: ...
    def take_tape(self) -> bytes: ...
    def extend_tape(self, tape: bytes) -> None: ...
    def output(self) -> tuple[str, str]: ...
    def cancel(self) -> None: ...


class ActionRun:
    def __init__(self, record: ActionRecord, source: Source, gate: Gate, max_calls: int) -> None:
        self.record, self.source, self.gate = record, source, gate
        self._max_calls = max_calls
        self.on_call: Callable[[str, Call], None] | None = None
        self.files: Files | None = None
        self.make_ahead: Callable[[], RunAhead] | None = None  # once a loop predicts its calls
        self._ahead: RunAhead | None = None
        self._outcome: Outcome | None = None
        self._is_interrupted = False
        self._argument_bytes = 0
        self._over_limit: bytes | None = None
        self._calls: dict[int, Call] = {}
        self._with_effects: list[int] = []
        self._newest: CallRecord | None = None  # of the answered calls
        self._lone_since = 0.0  # when the latest call that was alone was asked for
        self._credit = 0
        self._may_share = False  # a thread with other actions
        self.answers: dict[int, CallRecord] = {}  # of typed calls only, since results can be large

    def drive(self) -> Outcome | None:
        """Run until the action ends, or (None) until all that it waits for is a person."""
        while self._outcome is None:
            patience = _CHILD_GLANCE if self.gate.has_children else None
            event = self.source.next_event(_QUIET if self.gate.has_pending else patience)
            if event is None and self.gate.only_pending_left and self.source.suspend():
                self._note_pause()
                self.stop_running_ahead(waits=True)
                return None
            if job := self._handle(event):
                self._run_series(job)
        # Typed calls that were never asked have left nothing for a session to resume.
        is_known = self.record.source or self.record.step is not None or self.gate.ledger.asked
        if self._is_interrupted and is_known:
            self.gate.stop_asking()
            while not self.gate.is_at_rest:  # each call has its timeout
                time.sleep(_QUIET)
            self.stop_running_ahead(waits=False)
            raise Interrupted
        self.gate.abandon()
        self.stop_running_ahead(waits=self._outcome.status in ("ok", "error"))
        return self._outcome

    def stop_running_ahead(self, *, waits: bool) -> None:
        if ahead := self._ahead:
            self._ahead = None
            ahead.finish(self.record, waits=waits)

    def interrupt(self) -> None:
        """Stop the code. `drive` raises `Interrupted` once the calls in flight have ended."""
        self._is_interrupted = True
        self.source.cancel()

    def was_killed_while_paused(self) -> bool:
        """Ask before acting on decisions: no approved call may run for code that is gone."""
        if self.source.suspend():
            return False
        try:
            event = self.source.next_event(_QUIET)
        except SandboxError:
            return True
        if isinstance(event, Outcome) and event.status == "crashed":
            return True
        spawn(self._handle(event))
        return False

    def submit(self, asked: Asked, earlier: CallRecord | None = None) -> Job | None:
        # The journal has the first refusal; the rest could be endless.
        if self._over_limit and not earlier:
            self.source.reply(asked, ok=False, body=self._over_limit)
            return None
        if self.files and not self.files.before_call():
            self.source.cancel()
            return None
        if isinstance(asked, Request):
            return self.gate.submit(asked, partial(self._answer, asked), earlier)
        request = self._from_code(asked, earlier)
        if asked.ahead and self.make_ahead:
            self._ahead = self._ahead or self.make_ahead()
        if self._ahead and (early := self._ahead.take(asked)):
            request.early = early
        job = self.gate.submit(request, partial(self._answer, asked), earlier)
        if self._ahead and asked.ahead:
            self._ahead.start(asked)
        return job

    def note_write(self) -> None:
        """A file has been written, perhaps by a call that has untrusted text to put there."""
        if self._ahead:
            self._ahead.note_write()
        for tool in [*self.gate.ledger.tainted.values()][:1]:
            self.gate.ledger.account.expose(f"{tool} wrote in the workspace")

    def note(self, record: CallRecord) -> Call:
        call = self._calls[record.number] = as_call(record, self.gate.ledger.log.run)
        if self._newest is None or record.number > self._newest.number:
            self._newest = record
        if record.effect != "read":
            self._with_effects.append(record.number)
        if record.caller == "direct":
            self.answers[record.number] = record
        return call

    @property
    def calls(self) -> list[Call]:
        # First, since it waits for an answer that is being noted.
        pending = self.gate.pending(revealed=False)
        return [call for _, call in sorted(self._calls.items())] + pending

    @property
    def effects(self) -> list[Call]:
        return [self._calls[number] for number in sorted(self._with_effects)]

    def extend_tape(self, tape: bytes) -> None:
        """Have the code draw what its rehearsal drew, here and in any replay."""
        if tape:
            self._keep_tape(tape)
            self.source.extend_tape(tape)

    def next_job(self, queued: float) -> Job | None:
        self.source.discount(queued)
        return self._handle(self.source.next_event(0))

    def shareable(self) -> int | None:
        is_fit = self._may_share and self._credit >= _FARE and not self.gate.ledger.open
        return self.source.descriptor() if is_fit else None

    def has_open_call(self) -> bool:
        return bool(self.gate.ledger.open)

    def _note_pause(self) -> None:
        """Whoever decides sees the output so far, so a replay needs all that went into it."""
        self.record.stdout, self.record.stderr = self.source.output()
        if tape := self.source.take_tape():
            self._keep_tape(tape)

    def _keep_tape(self, tape: bytes) -> None:
        with (ledger := self.gate.ledger).lock:
            calls = [self._newest, *(ticket.record for ticket in ledger.open.values())]
            last = max(filter(None, calls), key=lambda call: call.number)
            last.tape = (last.tape or b"") + tape
            ledger.log.save(last)

    def _handle(self, event: Asked | Outcome | None) -> Job | None:
        """Returns a call's job if the code seems to be making its calls one after another."""
        if isinstance(event, Outcome):
            self._outcome = event
        elif self._is_interrupted and isinstance(event, CallRequest):
            pass  # a resume asks for it again
        elif event:
            asked_at, ledger = time.perf_counter(), self.gate.ledger
            job = self.submit(event)
            if job and ledger.answered >= _SERIES and len(ledger.open) == 1:
                self._lone_since = asked_at
                return job
            spawn(job)
        return None

    def _run_series(self, job: Job) -> None:
        spent, line = time.perf_counter() - self._lone_since, None
        self._may_share = threading.current_thread() is not threading.main_thread()

        def first() -> None:
            self._lone_since = time.perf_counter() - spent  # the change of thread is not the call's
            job()

        def next_lone_call() -> Job | None:
            nonlocal line
            if is_crowded() and (descriptor := self.shareable()) is not None:
                line = Line(self, descriptor)
                return None
            return self._handle(self.source.next_event(_QUIET))

        Relay(next_lone_call).run(first)
        if line:
            line.run()

    def _from_code(self, asked: CallRequest, earlier: CallRecord | None) -> Request:
        request = Request("code", asked.name, asked.args, asked.kwargs, asked.line, asked.tape)
        self._argument_bytes += asked.size
        if not earlier and self.gate.ledger.asked >= self._max_calls:
            excess = f"{self._max_calls:,} tool calls"
        elif self._argument_bytes > MAX_ARGUMENT_BYTES:
            excess = f"{MAX_ARGUMENT_BYTES:,} bytes of arguments"
        else:
            return request
        request.refusal = Refusal(
            "denied", f"This action has reached its limit of {excess}.", by="limits"
        )
        self._over_limit = encode(str(request.refusal))
        return request

    def _answer(self, asked: object, record: CallRecord) -> None:
        if self.files:
            self.files.before_answer(record)
        if time.perf_counter() - self._lone_since > _QUICK:
            self._credit = max(0, self._credit - _FARE)
        elif self._credit < _MOST_CREDIT:
            self._credit += 1
        reply_with(self.source, asked, record)
        call = self.note(record)
        if self.on_call:
            self.on_call(record.run, call)


def reply_with(source: Source, asked: object, record: CallRecord) -> None:
    body = encode(record.error) if record.result is None else record.result
    source.reply(asked, ok=record.result is not None, body=body)
