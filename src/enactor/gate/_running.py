"""The gate's last step: an allowed call runs under its timeout, and its outcome is settled."""

import contextlib
import json
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from enactor import _threads
from enactor._errors import JournalError, ToolError
from enactor.gate._account import Account, Asker, ChildPaused, current_asker
from enactor.gate._admission import Refusal
from enactor.gate._call import current_call
from enactor.gate._execution import Execution, describe
from enactor.gate._ledger import Ledger, Ticket
from enactor.gate._privacy import without_private_data
from enactor.gate._sealing import Sealer, Shaped
from enactor.guest.wire.values import CannotCross, decode, encode, encode_foreign, may_hold_table
from enactor.journal import MAX_RESULT_BYTES, CallRecord, CallStatus
from enactor.tools import (
    ByCaller,
    NeedsApproval,
    OutcomeUnknown,
    Schema,
    ToolContext,
    current_context,
    on_progress,
)

if TYPE_CHECKING:
    from concurrent.futures import Future

MOST_TIMEOUTS = 10  # that a call may last if it keeps reporting progress


def start(
    ledger: Ledger,
    ticket: Ticket,
    origin: _threads.CallerContext,
    wait: Callable[[NeedsApproval | ChildPaused], None],
) -> _threads.Job | None:
    """Returns at once, with the part that may block if there is one. That needs another thread.

    `wait` is told if the tool finds that it cannot go on without a person.
    """
    if ticket.early:
        _adopt(ledger, ticket, partial(start, ledger, ticket, origin, wait))
        return None
    if (slots := ticket.entry.slots) is None:
        return _start(ledger, ticket, origin, wait)

    def in_turn() -> _threads.Job | None:
        with ledger.lock:
            ticket.has_slot = True
            _threads.cancel_call(ticket.alarm)
            if ledger.open.get(ticket.record.id) is ticket:
                return _start(ledger, ticket, origin, wait)
            ticket.stop()  # it was given up while it queued
            return None

    def later() -> None:
        if job := in_turn():
            job()

    ledger.log.save(ticket.record)  # or the calls after it could be committed without it
    with ledger.lock:
        if not slots.take(later):
            _watch_queue(ledger, ticket, slots)
            return None
    return in_turn()


def _adopt(ledger: Ledger, ticket: Ticket, run: Callable[[], _threads.Job | None]) -> None:
    """Take the outcome of the call's early run. If that came to none, `run` the tool after all."""
    record, early, ticket.early = ticket.record, ticket.early, None

    def take(outcome: "Future[CallRecord]") -> None:
        made = outcome.result()
        is_usable = made.status in ("ok", "error")
        given: bytes | str = made.result or made.error or ""
        if is_usable and (vault := ledger.account.vault):  # more may have become private since
            try:
                given = (
                    encode(vault.scrub(decode(made.result))) if made.result else vault.scrub(given)
                )
                made.traceback = vault.scrub(made.traceback)
            except RecursionError:
                is_usable = False
        with ledger.lock:
            if is_usable:
                record.started, record.traceback = made.started, made.traceback
                ledger.settle(ticket, made.status, given)
            elif record.id in ledger.open:
                _threads.spawn(run())

    assert early
    record.status = "running"
    ledger.log.save(record)
    early.outcome.add_done_callback(take)


def _watch_queue(ledger: Ledger, ticket: Ticket, slots: _threads.Slots) -> None:
    """A call waits for as long as the queue moves. It does not if no slot may ever come free."""

    def look() -> None:
        with ledger.lock:
            if ticket.has_slot or ticket.record.id not in ledger.open:
                return
            if len(slots.overdue) < slots.count:
                _watch_queue(ledger, ticket, slots)
                return
            cause = "earlier calls of it, which were given up on, are still running"
            ledger.settle(ticket, "cancelled", f"{ticket.record.tool} was not run: {cause}.")

    ticket.alarm = _threads.call_later(ticket.entry.tool.timeout, look)


def _start(
    ledger: Ledger,
    ticket: Ticket,
    origin: _threads.CallerContext,
    wait: Callable[[NeedsApproval | ChildPaused], None],
) -> _threads.Job | None:
    record, is_read = ticket.record, ticket.entry.tool.effect == "read"
    if ticket.is_tainted and ticket.entry.files.gives:  # code may read it before the call ends
        ledger.account.expose(f"{record.tool} gave a file")
    record.status, record.started, record.traceback = "running", time.time(), None
    ledger.log.save(record, durable=not is_read)

    def done(value: Any, error: BaseException | None) -> None:
        if error is not None and isinstance(error, NeedsApproval | ChildPaused):
            _threads.spawn(partial(wait, error))
        elif isinstance(error, Refusal) and ticket.entry.is_builtin:
            if error.by:
                record.decision, record.decided_by = "deny", error.by
            _threads.spawn(partial(ledger.settle, ticket, error.status, str(error)))
        else:
            _complete(ledger, ticket, value, error)

    handoff = ticket.handoff
    invoke = partial(handoff.invoke, record.files) if handoff else ticket.validated.invoke
    enter = partial(_enter, ledger, ticket, origin)
    ticket.execution = execution = Execution(invoke, origin, done, enter)
    if not is_read:
        return partial(_run_with_intent, ledger, ticket, execution)
    _set_alarm(ledger, ticket)
    if not ticket.entry.is_async:
        return execution.run_here
    execution.run_in_loop()
    return None


def give_up(ledger: Ledger, ticket: Ticket, status_of_read: CallStatus, what: str) -> None:
    """Stop waiting for a call that has started."""
    text = f"{ticket.record.tool} {what}."
    if ticket.entry.tool.effect == "read":
        ledger.settle(ticket, status_of_read, text)
    else:
        ledger.settle(ticket, "unknown", f"{text} It may or may not have taken effect.")


def _enter(ledger: Ledger, ticket: Ticket, origin: _threads.CallerContext) -> None:
    record = ticket.record
    current_call.set(key := f"{record.run}-{record.id}")
    if ticket.entry.takes_context:
        context = ToolContext(
            deps=ledger.account.deps,
            metadata=json.loads(ledger.log.run.metadata),
            run_id=record.run,
            call_id=record.id,
            idempotency_key=key,
            approved_by=record.decided_by if record.schema_hash else None,  # only if it was asked
        )
        current_context.set(context)
    if ticket.entry.is_builtin:
        current_asker.set(Asker(ledger.account, record, origin, ledger.children))
    on_progress.set(ticket.note_progress)
    if span := ledger.spans.get(record.id):
        span.adopt_context()


def _run_with_intent(ledger: Ledger, ticket: Ticket, execution: Execution) -> None:
    """Nothing that may have an effect runs until the disk says that it is about to."""
    while True:
        try:
            ledger.log.flush()
        except JournalError as error:
            return ledger.settle(ticket, "cancelled", f"{ticket.record.tool} was not run. {error}")
        with ledger.lock:
            if ticket.record.id not in ledger.open:
                return None
            # Another call's commit may have held this lock for as long as it takes to lose a lease.
            if not ledger.log.is_failing:
                _set_alarm(ledger, ticket)
                break
    return execution.run_here()


def _set_alarm(ledger: Ledger, ticket: Ticket) -> None:
    seconds = ticket.entry.tool.timeout
    latest = time.monotonic() + MOST_TIMEOUTS * seconds
    ticket.alarm = _threads.call_later(seconds, partial(_expire, ledger, ticket, latest))


def _expire(ledger: Ledger, ticket: Ticket, latest: float) -> None:
    """The timeout counts from the tool's last report of progress, if it has made any."""
    seconds = ticket.entry.tool.timeout
    what = f"timed out after {seconds:g} seconds"
    if ticket.progressed is not None:
        due = ticket.progressed + seconds
        with ledger.lock:
            left = min(due, latest) - time.monotonic()
            if left > 0 and ticket.record.id in ledger.open:
                ticket.alarm = _threads.call_later(left, partial(_expire, ledger, ticket, latest))
                return
        what = f"{what} without progress"
        if due > latest:
            what = f"timed out after {MOST_TIMEOUTS * seconds:g} seconds, despite its progress"
    give_up(ledger, ticket, "error", what)


def _complete(ledger: Ledger, ticket: Ticket, value: Any, error: BaseException | None) -> None:
    execution, ticket.execution = ticket.execution, None
    if isinstance(value, ByCaller):
        value = value.code if ticket.record.caller == "code" else value.direct
    value, schema = (value.value, value.schema) if isinstance(value, Shaped) else (value, None)
    # Encoded on the tool's own thread or loop, before other code there can change the value.
    outcome = _outcome(ledger, ticket, value, error)
    vault = ledger.account.vault
    if ticket.entry.tool.sensitive or vault:
        outcome = without_private_data(
            vault, ticket.entry.tool, ticket.record, outcome, value, error
        )
    if ticket.is_tainted:
        outcome = _sealed(ledger.account, ticket, outcome, value, schema)
    status: CallStatus = "ok" if isinstance(outcome, bytes) else "error"
    if isinstance(error, OutcomeUnknown) and ticket.entry.tool.effect != "read":
        status, outcome = "unknown", f"{outcome!s}\nIt may or may not have taken effect."
    if ticket.entry.tool.effect == "read" or not (execution and execution.is_in_loop):
        ledger.settle(ticket, status, outcome)
    else:  # settling waits for the disk, which an event loop must not
        _threads.spawn(partial(ledger.settle, ticket, status, outcome))


def _sealed(
    account: Account, ticket: Ticket, outcome: bytes | str, made: Any, schema: Schema | None
) -> bytes | str:
    """What cannot be sealed exposes the conversation."""
    entry, name = ticket.entry, ticket.entry.name
    if entry.exposes or not account.seals:
        account.expose(f"{name} showed {' and '.join(ticket.origins[:3]) or 'its result'}")
        return outcome
    sealer = Sealer(account.vault, entry.tool, ticket.origins)
    if isinstance(outcome, str):
        return sealer.error(outcome)
    if entry.files.gives and (entry.tool.untrusted is True or ticket.origins):
        return outcome  # code needs the file's name, and has been exposed to the file
    try:
        outcome = sealer.result(outcome, made, schema)
    except RecursionError:
        return f"{name} ran, but its result is withheld: it is nested too deeply to be sealed."
    if sealer.left_image:
        account.expose(f"{name} gave an image")
    return outcome


def _outcome(
    ledger: Ledger, ticket: Ticket, value: Any, error: BaseException | None
) -> bytes | str:
    name = ticket.record.tool
    if isinstance(error, ToolError):  # it is meant, and no fault, unless it wraps one
        if error.__cause__ is not None:
            _report(ledger, ticket, error)
        return describe(error).partition(": ")[2].strip() or f"{name} failed, and gave no reason."
    if error is not None:
        _report(ledger, ticket, error)
        return f"{name} failed: {describe(error)}"
    try:
        result = encode_foreign(value, "result")
        if may_hold_table(result) and (schema := ticket.entry.code_schemas[1]):
            from enactor.tools import as_declared

            data = decode(result)
            if (declared := as_declared(data, [schema], schema)) is not data:
                result = encode(declared)
    except CannotCross as problem:
        return f"{name} ran, but its {problem}."
    except BaseException as problem:  # from the value's own methods
        _report(ledger, ticket, problem)
        return f"{name} ran, but reading its result raised {describe(problem)}"
    if len(result) > MAX_RESULT_BYTES:
        return f"{name} ran, but its result is larger than {MAX_RESULT_BYTES:,} bytes."
    return result


def _report(ledger: Ledger, ticket: Ticket, error: BaseException) -> None:
    from enactor.gate._tracebacks import report  # `logging` would slow each start

    with contextlib.suppress(Exception):  # whatever a log's filter does, the call is answered
        report(ledger, ticket, error)
