"""A call as users, policies, approvers and the tool itself see it."""

import json
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from enactor._errors import UsageError
from enactor.gate._exposure import reason_for
from enactor.guest.wire.tables import as_rows
from enactor.guest.wire.values import decode, may_hold_table
from enactor.journal import Caller, CallRecord, CallStatus, RunRecord

_LARGE = 2**20


@dataclass(frozen=True, slots=True)
class Call:
    """One call of a tool, typed or from code.

    Attributes:
        id: The id that names the call in `approve` and `deny`.
        tool: The tool's own name, whatever alias the model used.
        arguments: The arguments after validation, or empty if they were invalid. Only rules,
            approvers and `pending` see real values in place of tokens. A table is a list of row
            dicts.
        caller: `direct` for a typed call, and `code` for a call from code.
        status: `planned` if a plan expects the call, `pending` while it waits for a decision, then
            `running`, and `ok` or `error`. An `invalid` or `denied` call did not run. A `cancelled`
            one did not run, or is a read that was interrupted. `unknown` means that a call which
            may have an effect started, and its end was not seen.
        error: What its caller was told, if it did not succeed.
        line: The line of the action's code that made the call.
        metadata: The metadata of its run, so that a rule or an approver knows whose call it is.
        reason: Where a destination came from, if the call asks because untrusted text may have
            chosen it.

    Example:
        ```python
        from enactor import Session, tool

        @tool(effect="write")
        def pay(cents: int) -> str:
            return "paid"

        with Session([pay]) as session:
            [call] = session.run("pay(500)").pending
        print(call.tool, call.arguments)  # pay {'cents': 500}
        ```
    """

    id: str
    tool: str
    arguments: dict[str, Any]
    caller: Caller
    status: CallStatus
    error: str | None = None
    line: int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    reason: str | None = None


class _CallWithLargeTable(Call):
    """Making its rows takes seconds, so that waits until somebody reads them."""

    __slots__ = ("_encoded",)
    _encoded: bytes

    def __getattr__(self, name: str) -> Any:
        if name != "arguments":
            raise AttributeError(name)
        object.__setattr__(self, name, arguments := readable_arguments(self._encoded))
        return arguments


def readable_arguments(data: bytes) -> dict[str, Any]:
    """As whoever decides on a call reads them: a table is all its rows."""
    arguments: dict[str, Any] = decode(data)
    return as_rows(arguments, whole=True) if may_hold_table(data) else arguments


def as_call(record: CallRecord, run: RunRecord | None = None, *, revealed: bool = False) -> Call:
    """`revealed` is for whoever decides on the call, and for nobody else.

    `run` gives the metadata.
    """
    data = (revealed and record.revealed) or record.arguments
    is_deferred = data is not None and len(data) > _LARGE and may_hold_table(data)
    arguments = readable_arguments(data) if data and not is_deferred else {}
    call = (_CallWithLargeTable if is_deferred else Call)(
        record.id,
        record.tool,
        arguments,
        record.caller,
        record.status,
        record.error,
        record.line or None,
        json.loads(run.metadata) if run and run.metadata != "{}" else {},
        reason_for(record.taint),
    )
    if is_deferred:
        object.__delattr__(call, "arguments")
        object.__setattr__(call, "_encoded", data)
    return call


current_call: ContextVar[str] = ContextVar("enactor_call")


def idempotency_key() -> str:
    """Inside a tool: a key that is unique to this call, and the same if the call is run again.

    Example:
        ```python
        from enactor import Session, idempotency_key

        def charge(cents: int) -> bool:
            headers = {"Idempotency-Key": idempotency_key()}  # for the bank's API
            return bool(headers)

        with Session([charge]) as session:
            print(session.run("charge(500)").value)  # True
        ```
    """
    try:
        return current_call.get()
    except LookupError:
        raise UsageError("idempotency_key() works only inside a tool that Enactor calls.") from None
