"""A key by which the service behind a tool can tell a repeated call from a new one."""

from contextvars import ContextVar

from enactor._errors import UsageError
from enactor.journal import Caller, RunLog

current_call: ContextVar[str] = ContextVar("enactor_call")
current_asker: ContextVar[tuple[RunLog, Caller]] = ContextVar("enactor_asker")  # for built-in tools


def idempotency_key() -> str:
    """Inside a tool: a key that is unique to this call, and the same if the call is run again."""
    try:
        return current_call.get()
    except LookupError:
        raise UsageError("idempotency_key() works only inside a tool that Enactor calls.") from None
