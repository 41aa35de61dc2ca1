"""A tool's options, which the gate reads: as the user gives them, and once checked."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict

from enactor._errors import UsageError
from enactor._spelling import nearest
from enactor.guest.wire.values import CannotCross, plain
from enactor.tools._contract import Arguments, Contract, InvalidArguments, unknown_key

Caller: TypeAlias = Literal["direct", "code"]
Effect: TypeAlias = Literal["read", "write"]
_CALLERS: tuple[Caller, ...] = ("direct", "code")


class Options(TypedDict, total=False):
    """What `tool` and `Tool.from_schema` both take."""

    effect: Effect | None
    allowed_callers: Iterable[Caller]
    examples: Iterable[Mapping[str, Any]]
    timeout: float
    sensitive: Iterable[str]
    reveals: Iterable[str]


@dataclass(frozen=True)
class CheckedOptions:
    effect: Effect | None
    allowed_callers: tuple[Caller, ...]
    timeout: float
    sensitive: tuple[str, ...]
    reveals: tuple[str, ...]
    examples: tuple[Arguments, ...]


def check_options(options: Options, contract: Contract) -> CheckedOptions:
    _refuse_unknown(options)
    return CheckedOptions(
        effect=_effect(options.get("effect")),
        allowed_callers=_callers(options.get("allowed_callers", _CALLERS)),
        timeout=_timeout(options.get("timeout", 60)),
        sensitive=_names("sensitive", options.get("sensitive") or ()),
        reveals=_revealed(_names("reveals", options.get("reveals") or ()), contract),
        examples=_examples(options.get("examples") or (), contract),
    )


def _refuse_unknown(options: Options) -> None:
    known = Options.__annotations__
    for option in options:
        if option not in known:
            hint = ", ".join(nearest(option, known) or known)
            raise UsageError(f"there is no option {option!r}. Try {hint}.")


def _effect(effect: Effect | None) -> Effect | None:
    if effect not in ("read", "write", None):
        raise UsageError(f'effect must be "read", "write" or None, not {effect!r}.')
    return effect


def _callers(callers: Iterable[Caller]) -> tuple[Caller, ...]:
    given = list(callers) if isinstance(callers, Iterable) and not isinstance(callers, str) else []
    if not given or any(caller not in _CALLERS for caller in given):
        raise UsageError(
            f'allowed_callers must be a list of "direct", "code" or both, not {callers!r}.'
        )
    return tuple(caller for caller in _CALLERS if caller in given)


def _names(option: str, names: Iterable[str]) -> tuple[str, ...]:
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    listed = tuple(names) if is_list else ()
    if not is_list or not all(isinstance(name, str) for name in listed):
        raise UsageError(f"{option} must be a list of names, not {names!r}.")
    return listed


def _revealed(names: tuple[str, ...], contract: Contract) -> tuple[str, ...]:
    for name in names:
        if name not in contract.parameters and not contract.accepts_extra:
            raise UsageError(f"reveals names {name!r}: {unknown_key(name, contract.parameters)}.")
    return names


def _timeout(seconds: float) -> float:
    if type(seconds) is bool or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise UsageError(f"timeout must be a positive, finite number of seconds, not {seconds!r}.")
    return seconds


def _examples(examples: Iterable[Mapping[str, Any]], contract: Contract) -> tuple[Arguments, ...]:
    listed = list(examples) if isinstance(examples, Iterable) else [examples]
    if not all(isinstance(example, Mapping) for example in listed):
        raise UsageError("examples must be a list of dicts, each the arguments of one call.")
    copies = []
    for number, example in enumerate(listed, 1):
        try:
            copies.append(plain(example, "example"))
            contract.check(copies[-1])
        except (InvalidArguments, CannotCross) as error:
            raise UsageError(f"example {number} does not fit the schema: {error}") from None
    return tuple(copies)
