"""Running the rest of an open action with no effect, to learn which calls it will make.

It is replayed in a sandbox and a folder of its own, and goes on from there. Reads that the policy
permits are made, once. Any other call is noted as a step, and answered with a placeholder. A second
pass, with other placeholders, must make the same calls: the plan ends where it does not.
"""

import contextlib
import copy
import dataclasses
import math
import os
import threading
from collections import Counter
from collections.abc import Hashable
from typing import Any

from enactor import _threads
from enactor._errors import EnactorError
from enactor._threads import CallerContext, Job
from enactor.gate import Account, Gate, Grants, Hole, Ledger, Ticket, fingerprint, with_value
from enactor.guest.wire import tape
from enactor.guest.wire.values import decode, encode
from enactor.journal import ActionRecord, CallRecord, StepRecord
from enactor.sandbox import Outcome, shorten
from enactor.session._action import ActionRun, Asked
from enactor.session._interpreter import Interpreter
from enactor.session._placeholders import Hints, Placeholders
from enactor.session._replay import Diverged, last_line
from enactor.session._restore import Restorer
from enactor.session._toolbox import Toolbox
from enactor.workspace import FileRefused

_MOST_POLLS = 1000  # of one read, with no other call between
_DEPENDS = "What follows depends on the result of a call that has not been made, or on the clock."


class Failed(Exception):
    """Nothing can be said of the rest of the action. Its text says why."""


@dataclasses.dataclass
class Forecast:
    steps: list[StepRecord]
    reason: str | None = None  # why the action may make other calls after these
    entropy: bytes = b""  # what the code drew, which the real run must draw too
    is_capped: bool = False


class Rehearsal:
    """Any thread may `stop` it."""

    def __init__(
        self, toolbox: Toolbox, account: Account, action: ActionRecord, origin: CallerContext
    ) -> None:
        self.toolbox, self.account, self.action, self.origin = toolbox, account, action, origin
        self.hints = Hints(action.source or "")
        self.reads: dict[Hashable, CallRecord] = {}  # by tool and arguments
        self.tainted: dict[str, str] = {}  # as a ledger's, of the reads that it made
        self.is_stopped = False
        self._pass: _Pass | None = None

    def stop(self) -> None:
        self.is_stopped = True
        if current := self._pass:
            current.interpreter.cancel()

    def forecast(self, most_steps: float = math.inf) -> Forecast:
        """Raises `Failed`."""
        self._pass = first = _Noting(self, most_steps)
        first.perform(b"")
        entropy = tape.Tape(bytes(first.tape)).only_entropy()
        if first.account.exposure.cause and not self.account.exposure.cause:
            entropy = b""  # code that has read sealed text must pass nothing to code that has not
        self._pass = second = _Checking(self, first)
        second.perform(entropy)
        unused = (step.number for step in second.grants.steps if step.call is None)
        agreed = next(unused, len(first.steps))
        if agreed < len(first.steps) or (second.reason and not first.reason):
            return Forecast(first.steps[:agreed], _DEPENDS, entropy)
        return Forecast(first.steps, first.reason, entropy, len(first.steps) >= most_steps)


class _Pass:
    def __init__(self, rehearsal: Rehearsal, *, is_contrary: bool) -> None:
        self.rehearsal, self.account = rehearsal, rehearsal.account.for_rehearsal()
        self.placeholders = Placeholders(rehearsal.hints, is_contrary=is_contrary)
        self.log = self.account.log
        self.interpreter = Interpreter(rehearsal.toolbox, self.log.journal)
        self.tape = bytearray()
        self.reason: str | None = None  # why it ended before the action did
        self._polls: Counter[Hashable] = Counter()
        self._is_late = threading.Event()
        self.calls = self.log.journal.calls_of(rehearsal.action)
        self.open_ids = {call.id for call in self.calls if call.answered is None}
        self.ledger = Ledger(self.account, rehearsal.action.number, self.calls)

    def note(self, ticket: Ticket) -> None:
        """Deal with a call that is not to be made."""
        raise NotImplementedError

    def may_read(self, ticket: Ticket) -> bool:
        raise NotImplementedError

    def note_end(self, call: CallRecord) -> None:
        raise NotImplementedError

    def cut(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.interpreter.cancel()

    def answer(self, ticket: Ticket, step: StepRecord) -> None:
        entry = ticket.entry
        if entry.is_builtin:
            return self.cut(f"A rehearsal cannot go past {entry.name}.")
        self._polls.clear()
        result = self.placeholders.result(step.number, entry.code_schemas[1], step.line)
        return self.ledger.settle(ticket, "ok", encode(result))

    def perform(self, entropy: bytes) -> None:
        seconds = self.rehearsal.toolbox.options.limits.seconds
        alarm = _threads.call_later(seconds, self._give_up)
        try:
            with contextlib.closing(self.interpreter):
                outcome = self._drive(entropy)
        except (Diverged, EnactorError) as error:
            outcome = Outcome("crashed", error=str(error).replace("\n", " "))
        finally:
            _threads.cancel_call(alarm)
        cause = shorten(last_line(outcome), 300)
        if self._is_late.is_set() or outcome.status == "timeout":
            raise Failed(f"A rehearsal of the rest did not end within {seconds:g} seconds.")
        if outcome.status == "error":
            self.reason = self.reason or f"A rehearsal of the rest ended with an error: {cause}"
        elif outcome.status != "ok" and not (outcome.status == "cancelled" and self.reason):
            raise Failed(f"The rest could not be rehearsed. {cause}")

    def _give_up(self) -> None:
        self._is_late.set()
        self.interpreter.cancel()

    def _drive(self, entropy: bytes) -> Outcome:
        rehearsal, interpreter, journal = self.rehearsal, self.interpreter, self.log.journal
        action = dataclasses.replace(rehearsal.action, tape=tape.of_a_rehearsal() + entropy)
        if interpreter.packages:
            interpreter.packages.recall(journal, action.run)
        restorer = Restorer(interpreter, lambda: rehearsal.is_stopped or self._is_late.is_set())
        restorer.aim_at_state(action.run, action.base)
        known = len(self.calls[-1].tape or b"")
        sandbox, waiting = restorer.reopen(action, self.calls)
        self.tape += (self.calls[-1].tape or b"")[known:]
        authority = dataclasses.replace(rehearsal.toolbox.authority, approver=None)
        gate = Gate(authority, self.ledger, rehearsal.origin)
        gate.stand_in, self.ledger.on_close = self._stand_in, self.note_end
        run = _Run(action, sandbox, gate, rehearsal.toolbox.options.limits.calls)
        run.tape = self.tape
        for asked, earlier in waiting:
            _threads.spawn(run.submit(asked, earlier))
        outcome = run.drive()
        assert outcome, "no call waits for a person"
        if interpreter.staged:
            interpreter.staged.check_inputs(action)
        return outcome

    def _stand_in(self, ticket: Ticket) -> bool:
        """False lets the gate make the call."""
        call, entry = ticket.record, ticket.entry
        is_read = entry.tool.effect == "read" and call.decision == "allow"
        if self.reason and call.id not in self.open_ids:
            pass
        elif not is_read or ticket.handoff or entry.is_delegated:
            self.note(ticket)
        elif made := self.rehearsal.reads.get(key := key_of(call)):
            self._polls[key] += 1
            if self._polls[key] > _MOST_POLLS:
                self.cut(f"The code waits for {call.tool} to give something else.")
            self.ledger.settle(ticket, made.status, made.result or made.error or "")
        else:
            return not self.may_read(ticket)
        return True


class _Run(ActionRun):
    tape: bytearray

    def submit(self, asked: Asked, earlier: CallRecord | None = None) -> Job | None:
        self.tape += asked.tape or b""
        return super().submit(asked, earlier)


class _Noting(_Pass):
    """The first pass, which finds the steps."""

    def __init__(self, rehearsal: Rehearsal, most_steps: float) -> None:
        super().__init__(rehearsal, is_contrary=False)
        self.steps: list[StepRecord] = []
        self._most_steps, self._prefix = most_steps, f"call_{os.urandom(4).hex()}_"
        self._live: set[str] = set()
        self._reads = 0
        self._reads_by_then: dict[Hashable, int] = {}  # when each step was last noted

    def may_read(self, ticket: Ticket) -> bool:
        if self.placeholders.is_in(decode(ticket.record.arguments or b"")):
            self.note(ticket)
            return False
        self._live.add(ticket.record.id)
        if ticket.is_tainted:
            self.rehearsal.tainted[f"rehearsed {ticket.record.id}"] = ticket.entry.name
        return True

    def note_end(self, call: CallRecord) -> None:
        if call.id in self._live and call.status in ("ok", "error"):
            self.rehearsal.reads[key_of(call)] = call
        elif call.status in ("invalid", "denied") and self.placeholders.is_in(decode(call.request)):
            self.cut(_DEPENDS)  # with the real value, it may be let through
        self._reads += call.effect == "read"

    def note(self, ticket: Ticket) -> None:
        call, number = ticket.record, len(self.steps)
        is_open, key = call.id in self.open_ids, (call.line, key_of(call))
        # No read sees the steps' effects, so a loop that waits for them would never end here.
        if self._reads_by_then.get(key, self._reads) < self._reads and not is_open:
            return self.cut("What follows depends on what the calls before it change.")
        if number >= self._most_steps and not is_open:
            return self.cut(_DEPENDS)
        self._reads_by_then[key] = self._reads
        holes = [] if is_open else [*self.placeholders.holes(decode(call.arguments or b""))]
        step = StepRecord(
            run=call.run,
            number=number,
            id=call.id if is_open else f"{self._prefix}{number + 1}",
            tool=call.tool,
            line=call.line,
            arguments=self._shown(call.arguments or b"", holes),
            revealed=call.revealed and self._shown(call.revealed, holes),
            holes=encode(holes) if holes else None,
            schema_hash=ticket.entry.schema_hash,
            files=self._digest(ticket),
            asks=call.decision == "ask",
            in_order=call.line in self.rehearsal.hints.shared_lines,
            call=call.id if is_open else None,
            taint=call.taint,
        )
        self.steps.append(step)
        return self.answer(ticket, step)

    def _shown(self, data: bytes, holes: list[Hole]) -> bytes:
        arguments = decode(data)
        for path, _, parts in holes:
            text = "".join(p if isinstance(p, str) else self._named(*p) for p in parts)
            with contextlib.suppress(LookupError, TypeError):  # revealed, it has another shape
                arguments = with_value(arguments, path, text)
        return encode(arguments) if holes else data

    def _named(self, number: int, path: list[Any]) -> str:
        step = self.steps[number]
        return f"<result of {step.tool} {step.id}{''.join(f'[{key!r}]' for key in path)}>"

    def _digest(self, ticket: Ticket) -> str | None:
        if (handoff := ticket.handoff) and handoff.workspace and (own := self.interpreter.copy):
            for name in handoff.names():
                try:
                    own.holding(name)
                except FileRefused:
                    return "unreadable"
            workspace = dataclasses.replace(handoff.workspace, path=own.path)
            handoff = dataclasses.replace(handoff, workspace=workspace)
        return handoff.digest() if handoff else None


class _Checking(_Pass):
    """The second pass, which is matched against the steps just as the real run will be."""

    def __init__(self, rehearsal: Rehearsal, first: _Noting) -> None:
        super().__init__(rehearsal, is_contrary=True)
        self.grants = Grants(
            self.log, self.account.vault, [copy.copy(step) for step in first.steps]
        )

    def may_read(self, ticket: Ticket) -> bool:
        self.note(ticket)
        return False

    def note_end(self, call: CallRecord) -> None:
        self.grants.note_end(call)

    def note(self, ticket: Ticket) -> None:
        with self.ledger.lock:
            step = self.grants.follow(ticket.record)
        return self.answer(ticket, step) if step else self.cut(_DEPENDS)


def key_of(call: CallRecord) -> Hashable:
    return call.tool, fingerprint(decode(call.arguments or b""))
