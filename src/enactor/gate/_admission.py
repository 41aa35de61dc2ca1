"""The gate's first step: the tool exists, this caller may use it, and the arguments are valid."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

from enactor.gate._privacy import UnknownToken, Vault
from enactor.guest.wire.values import CannotCross, encode, encode_foreign
from enactor.journal import MAX_REQUEST_BYTES, Caller, CallRecord
from enactor.tools import Entry, InvalidArguments, Toolset, Validated


@dataclass(slots=True)
class Request:
    caller: Caller  # from the host's own knowledge of where the request came from
    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    line: int = 0
    tape: bytes | None = None
    refusal: "Refusal | None" = None  # a fault that was found before the gate, to be recorded here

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


def admit(
    tools: Toolset, vault: Vault | None, request: Request, record: CallRecord
) -> tuple[Entry, Validated]:
    """Fill in the record's tool and canonical arguments, or raise `Refusal`."""
    entry = tools.find(request.name)
    if entry is None:
        raise request.refusal or Refusal("invalid", _no_such_tool(tools, request))
    record.tool, record.effect = entry.name, record.effect or entry.tool.effect
    if request.refusal:
        raise request.refusal
    if request.caller not in entry.tool.allowed_callers:
        way = "as a typed tool call" if request.caller == "code" else "from code"
        raise Refusal("denied", f"{entry.name} can only be called {way}.", by="allowed_callers")
    try:
        from_code = request.caller == "code"
        given = entry.bind(request.args, request.kwargs) if from_code else request.kwargs
        if entry.tool.reveals:  # a private value must not be read as a part of JSON text
            given = entry.as_meant(given)
        if (
            entry.tool.reveals
            and vault is not None
            and (real := _behind_tokens(entry, given, vault))
        ):
            validated = _validate_revealed(entry, given, real, vault)
            record.revealed = encode_foreign(validated.arguments, "arguments")
            shown = vault.scrub(validated.arguments) | {name: given[name] for name in real}
        else:
            validated = entry.validate(given)
            shown = validated.arguments
        record.arguments = encode_foreign(shown, "arguments")
    except (InvalidArguments, CannotCross, UnknownToken) as error:
        if isinstance(error.__cause__, Refusal):  # from a builtin's own rules
            raise error.__cause__ from None
        raise Refusal("invalid", f"Invalid arguments for {entry.name}: {error}") from None
    except Exception as error:  # from a validator of the user's own
        raise Refusal(
            "invalid", f"Checking the arguments of {entry.name} failed: {error!r}"
        ) from None
    return entry, validated


def _behind_tokens(entry: Entry, given: dict[str, Any], vault: Vault) -> dict[str, Any]:
    """The real values of the arguments that may be revealed and that hold a token."""
    real = {name: vault.reveal(given[name]) for name in entry.tool.reveals if name in given}
    return {name: value for name, value in real.items() if encode(value) != encode(given[name])}


def _validate_revealed(
    entry: Entry, given: dict[str, Any], real: dict[str, Any], vault: Vault
) -> Validated:
    """A validator may quote any part of a value, so its words about a private one are withheld."""
    try:
        return entry.validate(given | real)
    except Exception as error:
        paths = error.paths if isinstance(error, InvalidArguments) else ()
        if paths and all(path and path[0] not in real for path in paths):
            raise InvalidArguments(vault.scrub(str(error))) from None
        names = ", ".join(real)
        raise InvalidArguments(f"they do not fit, once the private {names} is filled in") from None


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


def _no_such_tool(tools: Toolset, request: Request) -> str:
    nearest = tools.nearest(request.name, request.caller)
    hint = f" Did you mean {', '.join(nearest)}?" if nearest else ""
    return f"There is no tool named {request.name[:100]!r}.{hint}"
