"""Encoding that the host is certain to accept. It ends a worker whose frame breaks its limits."""

import gc
from collections.abc import Iterable
from typing import Any

from ..wire.arrays import UNLABELLED
from ..wire.frames import MAX_GUEST_FRAME, MAX_TABLE_FRAME, guest_limit
from ..wire.row_numbers import integer_labels
from ..wire.tables import Crossing, as_native
from ..wire.values import (
    CannotCross,
    Malformed,
    check_size,
    decode,
    decode_untrusted,
    encode,
    may_hold_table,
)
from .channel import ToolError

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_MAX_VALUE = MAX_GUEST_FRAME - 8 * 2**20  # leaves room for the rest of a DONE body
_GC_PAUSE_SIZE = 32 * 1024


def encode_call(tool: str, args: tuple[Any, ...], kwargs: dict[str, Any], line: int) -> bytes:
    """The body of a CALL frame. Raises a ToolError that names the argument at fault."""
    flat = _are_scalars(args) and _are_scalars(kwargs.values())
    try:
        if flat:
            body = encode([tool, list(args), kwargs, line], "the call")
        else:
            body = _encode_nested(tool, list(args), kwargs, line)
        _check(body, flat=flat)
    except CannotCross as error:
        reason = _blame(args, kwargs) or f"the arguments together are {error}"
    else:
        return body
    raise ToolError(f"{tool}: {reason}")


def _encode_nested(tool: str, args: list[Any], kwargs: dict[str, Any], line: int) -> bytes:
    """Only the host knows whether a parameter can hold a table's labels, so it gets both forms."""
    for value in (*args, *kwargs.values()):
        check_size(value)
    with integer_labels(keep=True) as labels:
        body = encode([tool, args, kwargs, line], "the call")
    if not labels.were_met:
        return body
    with integer_labels(keep=False):
        unlabelled = decode(encode([args, kwargs], "the call"))
    return encode([tool, args, {**kwargs, UNLABELLED: unlabelled}, line], "the call")


def snapshot(value: object, name: str = "value") -> Any:
    """A plain copy of `value` that fits in a DONE body, or raise `CannotCross`."""
    # The wrapping stands for the body and its variables, which count towards the limits.
    try:
        body = encode([value, {}])
    except CannotCross as error:
        raise CannotCross(str(error).replace("value[0]", name, 1)) from None
    _check(body, spare=MAX_GUEST_FRAME - _MAX_VALUE, flat=type(value) in SCALARS)
    return decode_quickly(body)[0]


def send_tables_of(libraries: list[str]) -> None:
    """Those that both sides have. Any other table goes as rows."""
    Crossing.libraries, Crossing.most_bytes = libraries, MAX_TABLE_FRAME


def decode_result(body: bytes) -> Any:
    value = decode_quickly(body)
    return as_native(value) if may_hold_table(body) else value


def decode_quickly(body: bytes) -> Any:
    """Decode without the collector, which would scan a big value many times as it grows."""
    if len(body) < _GC_PAUSE_SIZE or not gc.isenabled():
        return decode(body)
    gc.disable()
    try:
        return decode(body)
    finally:
        gc.enable()


def _are_scalars(values: Iterable[object]) -> bool:
    return SCALARS.issuperset(map(type, values))


def _check(body: bytes, *, flat: bool, spare: int = 0) -> None:
    if len(body) > (limit := guest_limit(body) - spare):
        raise CannotCross(f"too big to send: {len(body):,} bytes (the limit is {limit:,})")
    if not flat:
        try:
            decode_untrusted(body)
        except Malformed as error:
            raise CannotCross(f"not fit to send: {error}") from None


def _blame(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    fields = [(f"argument {place}", value) for place, value in enumerate(args, 1)]
    for name, value in [*fields, *kwargs.items()]:
        try:
            check_size(value, name)
            encode(value, name)
        except CannotCross as error:
            return str(error)
        try:
            _check(encode([[value]]), flat=False)  # as deep as in a call
        except CannotCross as error:
            return f"{name} is {error}"
    return None
