"""The gate's first step: the tool exists, this caller may use it, and the arguments are valid."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from enactor.gate._account import Account
from enactor.gate._privacy import CannotOpen, UnknownToken, Vault
from enactor.guest.wire.tables import as_rows, holds_table
from enactor.guest.wire.values import CannotCross, encode, encode_foreign
from enactor.journal import DELEGATES, MAX_REQUEST_BYTES, Caller, CallRecord
from enactor.tools import Entry, InvalidArguments, Toolset, Validated

if TYPE_CHECKING:
    from concurrent.futures import Future

_NUMBERS = frozenset({int, float, bool, type(None)})
_SHORT = 4096


class Early(NamedTuple):
    """The same call, as it was made ahead of the code."""

    id: str
    outcome: "Future[CallRecord]"


@dataclass(slots=True)
class Request:
    caller: Caller  # from the host's own knowledge of where the request came from
    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    line: int = 0
    tape: bytes | None = None
    refusal: "Refusal | None" = None  # a fault that was found before the gate, to be recorded here
    early: Early | None = None

    def encoded(self) -> bytes:
        """Arguments that cannot be stored are left out, and make the call invalid."""
        try:
            data = encode([self.name, self.args, self.kwargs])
            if len(data) <= MAX_REQUEST_BYTES:
                return data
            fault = f"larger than {MAX_REQUEST_BYTES:,} bytes"
        except CannotCross:
            fault = "too deep, or are not plain data"
        self.refusal = Refusal("invalid", f"The arguments are {fault}.")
        return encode([self.name, [], {}])


class Refusal(Exception):
    def __init__(self, status: Literal["invalid", "denied"], reason: str, by: str = "") -> None:
        super().__init__(reason)
        self.status, self.by = status, by


class Admitted(NamedTuple):
    entry: Entry
    validated: Validated
    given: dict[str, Any]  # the arguments that the caller chose, with their tokens
    origins: list[str]  # of the sealed values among them


def admit(tools: Toolset, account: Account, request: Request, record: CallRecord) -> Admitted:
    """Fill in the record's tool and canonical arguments, or raise `Refusal`."""
    entry = tools.find(request.name)
    if entry is None:
        raise request.refusal or Refusal("invalid", _no_such_tool(tools, request))
    record.tool = entry.name
    record.effect = record.effect or (DELEGATES if entry.delegates else entry.tool.effect)
    if request.refusal:
        raise request.refusal
    if request.caller not in entry.tool.allowed_callers:
        way = "as a typed tool call" if request.caller == "code" else "from code"
        raise Refusal("denied", f"{entry.name} can only be called {way}.", by="allowed_callers")
    try:
        from_code = request.caller == "code"
        given = entry.bind(request.args, request.kwargs) if from_code else request.kwargs
        if entry.tool.reveals or tools.has_untrusted or account.vault.has_sealed:
            return _with_tokens(entry, given, account, record, tools.has_untrusted)
        validated = entry.validate(given)
        record.arguments = _encoded(validated.arguments)
    except (InvalidArguments, CannotCross, CannotOpen, UnknownToken) as error:
        if isinstance(error.__cause__, Refusal):  # from a builtin's own rules
            raise error.__cause__ from None
        raise Refusal("invalid", f"Invalid arguments for {entry.name}: {error}") from None
    except Exception as error:  # from a validator of the user's own
        raise Refusal(
            "invalid", f"Checking the arguments of {entry.name} failed: {error!r}"
        ) from None
    return Admitted(entry, validated, given, [])


def _encoded(arguments: dict[str, Any]) -> bytes:
    """Numbers and a little text need no survey, which would be the dearest part of their call."""
    for key, value in arguments.items():
        kind = type(value)
        is_small = kind in _NUMBERS or (kind is str and len(value) < _SHORT)
        if not is_small or type(key) is not str:
            return encode_foreign(arguments, "arguments")
    return encode(arguments, "arguments")


def _with_tokens(
    entry: Entry, given: dict[str, Any], account: Account, record: CallRecord, may_be_sealed: bool
) -> Admitted:
    """The tool gets the real values, and the record's `arguments` keep the tokens."""
    vault = account.vault
    origins_in = partial(vault.origins, is_strict=account.exposure.cause is None)
    if entry.tool.reveals:  # a private value must not be read as a part of JSON text
        given = entry.as_meant(given)
    names = filter(entry.opens, given) if may_be_sealed or vault.has_sealed else ()
    sealed = {name: found for name in names if (found := origins_in(given[name]))}
    real = {name: vault.open(given[name]) for name in sealed}
    try:
        for name in given.keys() & entry.tool.reveals:
            if encode(revealed := vault.reveal(real.get(name, given[name]))) != encode(given[name]):
                real[name] = revealed
        validated = entry.validate(given | real)
        data = encode_foreign(validated.arguments, "arguments")
    except Exception as error:
        if not real or (isinstance(error, UnknownToken) and not sealed):
            raise
        raise _withheld(error, real, vault, "sealed" if sealed else "private") from None
    record.arguments = data
    if real:
        shown = vault.scrub(validated.arguments) if vault else validated.arguments
        record.arguments = encode_foreign(shown | {name: given[name] for name in real}, "arguments")
        record.revealed = data
    origins = [*dict.fromkeys(origin for found in sealed.values() for origin in found)]
    return Admitted(entry, validated, given, origins)


def _withheld(error: Exception, real: Collection[str], vault: Vault, label: str) -> Exception:
    """A validator may quote any part of a value, so its words about a hidden one are withheld."""
    paths = error.paths if isinstance(error, InvalidArguments) else ()
    if paths and all(path and path[0] not in real for path in paths):
        return InvalidArguments(vault.scrub(str(error)))
    return InvalidArguments(f"they do not fit, once the {label} {', '.join(real)} is filled in")


def fingerprint(value: Any) -> Hashable:
    """Equal for plain data that is the same, whatever the order of its sets and keys."""
    kind: Any = type(value)
    if kind is dict:
        return kind, frozenset((fingerprint(k), fingerprint(v)) for k, v in value.items())
    if kind in (list, tuple):
        return kind, tuple(map(fingerprint, value))
    if kind in (set, frozenset):
        return kind, frozenset(map(fingerprint, value))
    return value if kind is str else encode(value)  # not ==, which has 1 == True and NaN != NaN


def fingerprint_of_rows(value: Any, *, labelled: bool = True) -> Hashable:
    """Equal for a table and the rows that stood for it, in an older run or on another backend."""

    def loosely(value: Any) -> Any:
        if type(value) is dict:
            return {key: loosely(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(loosely, value))
        if isinstance(value, datetime):  # the libraries differ on what a zone is called
            return (datetime.isoformat(value),)
        return None if type(value) is float and math.isnan(value) else value  # and on gaps

    return fingerprint(loosely(as_rows(value, labelled=labelled)))


def are_same(then: Any, now: Any) -> bool:
    """Whether plain data is what was recorded. Equal tables may differ in their bytes."""
    if fingerprint(then) == fingerprint(now):
        return True
    if holds_table(then) and holds_table(now):
        then, now = as_rows(then, whole=True), as_rows(now, whole=True)
    elif not holds_table([then, now]):
        return False
    return fingerprint_of_rows(then) == fingerprint_of_rows(now)


def _no_such_tool(tools: Toolset, request: Request) -> str:
    nearest = tools.nearest(request.name, request.caller)
    hint = f" Did you mean {', '.join(nearest)}?" if nearest else ""
    return f"There is no tool named {request.name[:100]!r}.{hint}"
