"""The gate: validate -> allowed caller -> policy -> approval -> run -> journal.

Every call takes this one path, whoever made it:

    submit      the tool exists, this caller may use it, the arguments are valid (`_admission`)
    _authorize  the policy and the budget say allow, ask or deny; and whatever they allow, a
                destination that may come from untrusted text asks (`_exposure`)
    _enforce    so it is run (`_running`), refused, or put to the approver or a person, unless a
                plan or a standing approval has decided on it ahead (`_grants`)
    ledger      whichever way it ends, it is journalled and answered once (`_ledger`)

A call's states:

    asked -> invalid | denied
          -> pending -> denied | cancelled
          -> pending -> running -> ok | error | cancelled | unknown
          -> running -> pending         (the tool itself asks, by raising `NeedsApproval`;
                                         or its child run has paused)
          -> pending -> ok | error      (delegated: it waits for its result to be handed in)
"""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from enactor import _telemetry, _threads
from enactor._threads import Job
from enactor.gate import _running
from enactor.gate._account import ChildPaused
from enactor.gate._admission import Admitted, Refusal, Request, admit, are_same
from enactor.gate._call import Call, as_call
from enactor.gate._execution import Execution, describe
from enactor.gate._exposure import taint_of
from enactor.gate._grants import Grants
from enactor.gate._ledger import Answer, Ledger, Ticket
from enactor.gate._plan import Plan, PlanApproval, foresee
from enactor.gate._policy import Rulebook, Verdict
from enactor.guest.wire.values import decode
from enactor.journal import CallRecord, CallStatus
from enactor.tools import Entry, NeedsApproval, Toolset, Validated

if TYPE_CHECKING:
    from enactor.gate._handoffs import Handoff

Approver = Callable[[Call], bool | PlanApproval | Awaitable[bool]]
_GLANCE = 0.005
_UNTRUSTED_ASKS = Verdict("ask", "the rule on untrusted text")


@dataclass(frozen=True)
class Authority:
    """Who may do what, for a whole session."""

    tools: Toolset
    rulebook: Rulebook
    approver: Approver | None
    handoff: "Callable[[Entry, Validated], Handoff]"


class Gate:
    """The calls of one action. One thread drives it, and never waits for a tool or a person."""

    def __init__(
        self, authority: Authority, ledger: Ledger, origin: _threads.CallerContext
    ) -> None:
        self.ledger, self.origin = ledger, origin
        self._authority = authority
        self._waiting: dict[str, Ticket] = {}  # the open calls that wait for `decide`
        self._to_ask: deque[Ticket] = deque()  # those that wait for the approver
        self._grants: Grants | None = None  # read only once they can matter
        self._began_exposed = ledger.account.exposure.cause is not None
        self.has_children = False  # each of which may pause it at any moment
        self.foresee: Callable[[], Plan | None] | None = None  # for an approver that shows plans
        # In a rehearsal it gets each call that is not denied. After True, that is not made.
        self.stand_in: Callable[[Ticket], bool] | None = None

    @property
    def unused_grants(self) -> int:
        """How many approved calls of a plan the code has not made."""
        steps = self._grants.steps if self._grants else ()
        return sum(step.decision == "allow" and step.call is None for step in steps)

    def load_grants(self) -> Grants:
        """Take up the action's plan and the run's standing approvals, as the journal has them."""
        with self.ledger.lock:
            self._grants = grants = Grants.load(
                self.ledger.log, self.ledger.account.vault, self.ledger.action
            )
            self.ledger.on_close = self._go_on_after if grants.steps else None
        return grants

    def submit(
        self, request: Request, answer: Answer, earlier: CallRecord | None = None
    ) -> Job | None:
        """Take a call in. If it may run and would block, returns it as a job for another thread.

        `earlier` is this same call, as a process that has since ended left it unanswered.
        """
        record = earlier or self.ledger.new_record(request)
        arguments_then = record.arguments  # `admit` writes them afresh
        if _telemetry.is_on() and not self.stand_in:
            self._open_span(request, record)
        try:
            admitted = admit(self._authority.tools, self.ledger.account, request, record)
        except Refusal as refusal:
            if refusal.by:
                record.decision, record.decided_by = "deny", refusal.by
            # A refusal now says nothing of whether an earlier attempt took effect.
            status: CallStatus = "unknown" if record.status == "unknown" else refusal.status
            self.ledger.close(record, answer, status, str(refusal))
            return None
        entry, validated = admitted.entry, admitted.validated
        if arguments_then and record.schema_hash:  # it has been put up for approval before
            self._check_approval(record, entry, arguments_then)
        ticket = self.ledger.open[record.id] = Ticket(record, answer, entry, validated)
        if any(entry.files):
            ticket.handoff = self._authority.handoff(entry, validated)
        ticket.early = request.early
        self.has_children |= entry.delegates
        if admitted.origins or self._authority.tools.has_untrusted or self._began_exposed:
            self._trace_taint(ticket, admitted)
        return self._authorize(ticket)

    def decide(self, decided: Iterable[CallRecord]) -> None:
        """Act on what a person has put in the journal about waiting calls."""
        self.load_grants()
        for stored in decided:
            if stored.decision != "ask" and (ticket := self._waiting.pop(stored.id, None)):
                ticket.record = stored
                _threads.spawn(self._authorize(ticket))

    def pending(self, *, revealed: bool) -> list[Call]:
        with self.ledger.lock:
            return [
                as_call(ticket.record, self.ledger.log.run, revealed=revealed)
                for ticket in self._waiting.values()
            ]

    @property
    def has_pending(self) -> bool:
        return bool(self._waiting)

    @property
    def only_pending_left(self) -> bool:
        """The action can get no further until somebody decides."""
        with self.ledger.lock:
            return 0 < len(self._waiting) == len(self.ledger.open)

    @property
    def is_at_rest(self) -> bool:
        """No tool is running, and no approver is being asked."""
        with self.ledger.lock:
            return len(self._waiting) == len(self.ledger.open)

    def abandon(self) -> None:
        """The action has ended, and nobody waits for the open calls."""
        with self.ledger.lock:
            self._waiting.clear()
            for ticket in list(self.ledger.open.values()):
                if ticket.record.status == "pending":
                    self.ledger.settle(ticket, "cancelled", "The action ended before it ran.")
                else:
                    _running.give_up(self.ledger, ticket, "cancelled", "was interrupted")

    def stop_asking(self) -> None:
        """Leave the calls that wait for the approver or a slot as they stand, for a resume."""
        with self.ledger.lock:
            self._to_ask.clear()
            for ticket in [*self.ledger.open.values()]:
                if ticket.record.status != "running" and ticket.record.id not in self._waiting:
                    self.ledger.open.pop(ticket.record.id).stop()

    def detach(self) -> None:
        """Stop, and leave the open calls as they stand in the journal, for a later resume."""
        with self.ledger.lock:
            self._waiting.clear()
            while self.ledger.open:
                self.ledger.open.popitem()[1].stop()
            while self.ledger.spans:
                self.ledger.spans.popitem()[1].end()

    def _open_span(self, request: Request, record: CallRecord) -> None:
        entry = self._authority.tools.find(request.name)
        name, details = entry.name if entry else "unknown", {"enactor.caller": request.caller}
        self.ledger.spans[record.id] = _telemetry.tool_span(name, record.id, details)

    def _check_approval(self, record: CallRecord, entry: Entry, shown: bytes) -> None:
        """An approval covers the arguments that were shown, to the tool as it was then."""
        then, now = (decode(each) for each in (shown, record.arguments or shown))
        if entry.schema_hash != record.schema_hash or not are_same(then, now):
            self.ledger.log.warn(
                f"The schema of {entry.name} has changed since the call {record.id} was put up "
                "for approval, so it needs a new one."
            )
            record.decision = "deny" if record.decision == "deny" else "ask"

    def _trace_taint(self, ticket: Ticket, admitted: Admitted) -> None:
        record, entry, account = ticket.record, ticket.entry, self.ledger.account
        ticket.origins = admitted.origins
        ticket.is_tainted = bool(admitted.origins or entry.tool.untrusted)
        if ticket.is_tainted and not entry.is_builtin:  # none of ours writes a file
            self.ledger.tainted[record.id] = entry.name
        if record.decision is None:
            # A batch of typed calls was all chosen before any of its results was seen.
            is_exposed = account.exposure.cause if record.caller == "code" else self._began_exposed
            exposure = account.exposure if is_exposed else None
            record.taint = taint_of(
                entry, admitted.given, record, account.vault, exposure, account.own_log
            )

    def _authorize(self, ticket: Ticket) -> Job | None:
        record = ticket.record
        verdict = self._authority.rulebook.judge(
            ticket.entry, partial(as_call, record, self.ledger.log.run, revealed=True)
        )
        if record.decision is None:  # a call counts against the budget once, when it is new
            spent_cap = self.ledger.account.counts.take(ticket.entry)
            if spent_cap and verdict.decision != "deny":
                verdict = Verdict("deny", spent_cap)
            elif record.taint and verdict.decision == "allow":
                verdict = _UNTRUSTED_ASKS
        # A person's decision holds, and a call that was put to one waits for it. Only a deny
        # that was added since then overrides either.
        if verdict.decision == "deny" or record.decision is None:
            record.decision, record.decided_by = verdict.decision, verdict.by
        return self._enforce(ticket)

    def _enforce(self, ticket: Ticket) -> Job | None:
        if ticket.record.decision == "deny":
            self._refuse(ticket)
        elif self.stand_in and self.stand_in(ticket):
            pass
        elif ticket.entry.is_delegated:
            self._delegate(ticket)
        elif ticket.record.decision == "allow":
            if self._was_denied_ahead(ticket.record):
                return self._enforce(ticket)
            return _running.start(
                self.ledger, ticket, self.origin, partial(self._tool_waits, ticket)
            )
        elif self._ask(ticket):
            return self._enforce(ticket)
        return None

    def _was_denied_ahead(self, record: CallRecord) -> bool:
        """Tick off its step in the plan. A denial of that holds, whatever the policy now allows."""
        if not self._grants:
            return False
        with self.ledger.lock:
            step = self._grants.follow(record)
        if not step or step.decision != "deny" or record.schema_hash:  # so it was approved since
            return False
        record.decision, record.decided_by, record.reason = "deny", step.decided_by, step.reason
        return True

    def _go_on_after(self, ended: CallRecord) -> None:
        """Concurrent calls may have come ahead of a step that they follow."""
        assert self._grants
        self._grants.note_end(ended)
        for ticket in list(self._waiting.values()):
            if ticket.record.decision == "ask" and self._grants.cover(ticket):
                del self._waiting[ticket.record.id]
                _threads.spawn(partial(self._enforce_if_open, ticket))

    def _enforce_if_open(self, ticket: Ticket) -> None:
        with self.ledger.lock:
            if ticket.record.id in self.ledger.open:
                _threads.spawn(self._authorize(ticket))

    def _tool_waits(self, ticket: Ticket, need: NeedsApproval | ChildPaused) -> None:
        record = ticket.record
        with self.ledger.lock:
            if record.id not in self.ledger.open:  # it timed out, or the action ended
                return
            ticket.stop()
            record.status = "pending"
            if isinstance(need, ChildPaused):
                self.ledger.log.save(record)
                self._waiting[record.id] = ticket
                return
            ticket.validated = Validated(need.approved, ticket.validated.arguments, (), {})
            if record.schema_hash:  # it was put up for approval before it ran, and got it
                pass
            elif self._authority.approver:
                record.decision, record.decided_by = "ask", "the tool"
            else:  # whoever drives the action is not watching for a pause
                record.decision, record.decided_by = "deny", "default"
                record.reason = "it asked for an approval, and there is no approver to ask."
            _threads.spawn(self._enforce(ticket))

    def _delegate(self, ticket: Ticket) -> None:
        """Whether to run its own tool is for the client to say, so nobody here is asked."""
        record = ticket.record
        if record.decision == "ask":
            record.decision, record.decided_by = "allow", "the client"
        if (outcome := self.ledger.account.handed_in.pop(record.id, None)) is not None:
            self.ledger.settle(ticket, "ok" if isinstance(outcome, bytes) else "error", outcome)
            return
        with self.ledger.lock:
            self.ledger.log.save(record)
            self._waiting[record.id] = ticket

    def _refuse(self, ticket: Ticket) -> None:
        record, vault = ticket.record, self.ledger.account.vault
        reason = vault.scrub(record.reason)  # whoever decided saw the real values
        if reason and ticket.origins and record.arguments:
            reason = vault.reseal(reason, decode(record.arguments))
        denied = f"denied by {vault.scrub(record.decided_by)}{f': {reason}' if reason else '.'}"
        if record.status == "unknown":
            error = f"{record.tool} may or may not have taken effect. Running it again was {denied}"
            self.ledger.settle(ticket, "unknown", error)
        else:
            self.ledger.account.counts.give_back(ticket.entry)
            self.ledger.settle(ticket, "denied", f"{record.tool} was {denied}")

    def _ask(self, ticket: Ticket) -> bool:
        """True if it was decided ahead. Else it waits for the approver, or for `decide`."""
        ticket.record.schema_hash = ticket.entry.schema_hash
        if ticket.handoff and ticket.record.files is None:
            ticket.record.files = ticket.handoff.digest()
        with self.ledger.lock:
            if (self._grants or self.load_grants()).cover(ticket):
                return True
            self.ledger.log.save(ticket.record)
            # Whether to repeat an effect is for a person to say, never for a function.
            if self._authority.approver is None or ticket.record.status == "unknown":
                self._waiting[ticket.record.id] = ticket
                return False
            self._to_ask.append(ticket)
            if len(self._to_ask) == 1:
                self._ask_next()
        return False

    def _ask_next(self) -> None:
        """One question at a time, in order: the approver may be a prompt on a terminal."""
        ticket = self._to_ask[0]
        question = partial(self._consult, ticket)
        ticket.execution = Execution(question, self.origin, partial(self._hear, ticket))
        _threads.spawn(ticket.execution.run_here)

    def _consult(self, ticket: Ticket) -> object:
        """A plan that was approved while the call stood in the queue spares the question."""
        record, ledger, approver = ticket.record, self.ledger, self._authority.approver
        assert approver
        while True:
            with ledger.lock:
                assert self._grants
                if record.id not in ledger.open or record.decision != "ask":
                    return None
                if self._grants.cover(ticket):
                    return None
                is_busy = len(ledger.open) > len(self._to_ask) + len(self._waiting)
                if not (is_busy and self._grants.is_early(record)):
                    break
            time.sleep(_GLANCE)
        foresee.set(self.foresee)

        def is_open() -> bool:
            return record.id in ledger.open and record.decision == "ask"

        ledger.account.questions.await_turn(is_open)
        return approver(as_call(record, ledger.log.run, revealed=True)) if is_open() else None

    def _hear(self, ticket: Ticket, approved: Any, error: BaseException | None) -> None:
        with self.ledger.lock:
            if ticket.record.id not in self.ledger.open:  # the action ended meanwhile
                return
            if isinstance(approved, PlanApproval):
                self._approve_plan(approved)
            if ticket.record.decision == "ask":
                _note_answer(ticket, approved, error)
            self.ledger.account.questions.note_answer()
            _threads.spawn(self._enforce(ticket))
            self._to_ask.popleft()
            if self._to_ask:
                self._ask_next()

    def _approve_plan(self, approval: PlanApproval) -> None:
        assert self._grants
        self._grants.approve_all(approval.but, "the approver")
        for record in (ticket.record for ticket in self._to_ask):
            if (step := self._grants.step_of(record)) and step.decision:
                record.decision, record.decided_by = step.decision, step.decided_by


def _note_answer(ticket: Ticket, approved: Any, error: BaseException | None) -> None:
    record = ticket.record
    # Not truthiness: an approver that returns "no" has not approved.
    is_yes = isinstance(approved, int) and approved == 1
    record.decision = "allow" if is_yes else "deny"
    # It saw the sealed values, and its exception may quote them.
    raised = error and (type(error).__name__ if ticket.origins else describe(error))
    failure = f", which raised {raised}" if raised else ""
    record.decided_by = f"the approver{failure}"
    if isinstance(error, Refusal):  # an approver of our own, which gives its reason
        record.decided_by, record.reason = error.by, str(error)
