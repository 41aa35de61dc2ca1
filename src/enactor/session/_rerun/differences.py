"""How a replay differs from its record, in words."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from enactor.gate._admission import fingerprint
from enactor.guest.wire.values import decode
from enactor.journal._records import ActionRecord
from enactor.sandbox._contract import Outcome
from enactor.tools._render import to_text

_ADDRESS = re.compile(r"(?<= at )0x[0-9A-Fa-f]+\b")
_BEFORE, _AFTER = 40, 80  # characters that are quoted around a difference


@dataclass(frozen=True)
class Difference:
    kind: Literal["calls", "status", "value", "stdout", "result"]
    run: str
    action: int
    message: str


def output_difference(action: ActionRecord, outcome: Outcome) -> Difference | None:
    """Where an object lies in memory is no difference."""
    value = None if action.value is None else decode(action.value)
    then, now = _without_addresses(value), _without_addresses(outcome.value)
    if fingerprint(then) != fingerprint(now):
        found = contrast(to_text(then), to_text(now))
        message = f"Action {action.number} had another value: {found}"
        return Difference("value", action.run, action.number, message)
    then, now = _without_addresses(action.stdout), _without_addresses(outcome.stdout)
    if then != now:
        message = f"Action {action.number} printed something else: {contrast(then, now)}"
        return Difference("stdout", action.run, action.number, message)
    return None


def contrast(then: str, now: str) -> str:
    """Both texts, around the first place at which they differ."""
    unequal = (at for at, (old, new) in enumerate(zip(then, now, strict=False)) if old != new)
    at = next(unequal, min(len(then), len(now)))
    return f"{_around(now, at)}, where the journal has {_around(then, at)}."


def _around(text: str, at: int) -> str:
    start, end = max(at - _BEFORE, 0), at + _AFTER
    return f"{'...' if start else ''}{text[start:end]!r}{'...' if end < len(text) else ''}"


def _without_addresses(value: Any) -> Any:
    if type(value) is str:
        return _ADDRESS.sub("0x", value)
    if type(value) is dict:
        return {_without_addresses(key): _without_addresses(item) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_without_addresses, value))
    return value
