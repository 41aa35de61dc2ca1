"""The gate's last step: an allowed call runs under its timeout, and its outcome is settled."""

import contextlib
import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from enactor import _threads
from enactor._errors import JournalError, ToolError
from enactor.gate._call import current_asker, current_call
from enactor.gate._execution import Execution, describe
from enactor.gate._ledger import Ledger, Ticket
from enactor.gate._privacy import without_private_data
from enactor.guest.wire.values import CannotCross, encode_foreign
from enactor.journal import MAX_RESULT_BYTES, CallStatus
from enactor.tools import (
    ByCaller,
    NeedsApproval,
    OutcomeUnknown,
    ToolContext,
    current_context,
    on_progress,
)

MOST_TIMEOUTS = 10  # that a call may last if it keeps reporting progress


def start(
    ledger: Ledger,
    ticket: Ticket,
    origin: _threads.CallerContext,
    ask: Callable[[NeedsApproval], None],
) -> _threads.Job | None:
    """Returns at once, with the part that may block if there is one. That needs another thread."""
    record, is_read = ticket.record, ticket.entry.tool.effect == "read"
    record.status, record.started, record.traceback = "running", time.time(), None
    ledger.log.save(record, durable=not is_read)

    def done(value: Any, error: BaseException | None) -> None:
        if isinstance(error, NeedsApproval):
            _threads.spawn(partial(ask, error))
        else:
            _complete(ledger, ticket, value, error)

    handoff = ticket.handoff
    invoke = partial(handoff.invoke, record.files) if handoff else ticket.validated.invoke
    ticket.execution = execution = Execution(invoke, origin, done, partial(_enter, ledger, ticket))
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


def _enter(ledger: Ledger, ticket: Ticket) -> None:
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
    current_asker.set((ledger.log, record.caller))
    on_progress.set(ticket.note_progress)
    if span := ledger.spans.get(record.id):
        span.adopt_context()


def _run_with_intent(ledger: Ledger, ticket: Ticket, execution: Execution) -> None:
    """Nothing that may have an effect runs until the disk says that it is about to."""
    try:
        ledger.log.flush()
    except JournalError as error:
        return ledger.settle(ticket, "cancelled", f"{ticket.record.tool} was not run. {error}")
    with ledger.lock:
        if ticket.record.id not in ledger.open:
            return None
        _set_alarm(ledger, ticket)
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
    # Encoded on the tool's own thread or loop, before other code there can change the value.
    outcome = _outcome(ledger, ticket, value, error)
    if ticket.entry.tool.sensitive or ledger.account.vault:
        outcome = without_private_data(ledger.account.vault, ticket.entry.tool, outcome, error)
    status: CallStatus = "ok" if isinstance(outcome, bytes) else "error"
    if isinstance(error, OutcomeUnknown) and ticket.entry.tool.effect != "read":
        status, outcome = "unknown", f"{outcome!s}\nIt may or may not have taken effect."
    if ticket.entry.tool.effect == "read" or not (execution and execution.is_in_loop):
        ledger.settle(ticket, status, outcome)
    else:  # settling waits for the disk, which an event loop must not
        _threads.spawn(partial(ledger.settle, ticket, status, outcome))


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
