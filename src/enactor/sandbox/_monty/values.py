"""Values on their way into Monty and out of it, and its errors as CPython would show them."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any, Final
from uuid import UUID

from pydantic_monty import Frame, MontyRuntimeError, MontySyntaxError

from enactor.guest.wire.frames import MAX_GUEST_FRAME
from enactor.guest.wire.tables import Table
from enactor.guest.wire.values import CannotCross, Malformed, check_size, decode_untrusted, encode
from enactor.sandbox._contract import Action

TOOL_ERROR: Final = "binascii.Incomplete"  # what the prelude names ToolError
_REPEATS_SHOWN = 3


def to_monty(value: Any) -> Any:
    """Plain data in the types that Monty has, or `CannotCross`."""
    kind = type(value)
    if kind is str:
        return value if value.isascii() else _whole_characters(value)
    if kind is Table:
        return to_monty(value.rows())
    if kind is dict:
        converted = {to_monty(key): to_monty(item) for key, item in value.items()}
    elif kind in (list, tuple, set, frozenset):
        converted = kind(map(to_monty, value))
    else:
        return str(value) if kind is UUID else value
    if len(converted) != len(value):
        raise CannotCross("it has a UUID beside that UUID's own text, and Monty has no UUIDs")
    return converted


def from_monty(value: object) -> tuple[Any, int]:
    """A copy that has passed the checks of all untrusted data, and its size; or `CannotCross`."""
    check_size(value)
    body = encode(value)
    if len(body) > MAX_GUEST_FRAME:
        raise CannotCross(f"too big: {len(body):,} bytes (the limit is {MAX_GUEST_FRAME:,})")
    try:
        return decode_untrusted(body), len(body)
    except Malformed as error:
        raise CannotCross(str(error)) from None


def shown(pair: object) -> tuple[Any, str | None]:
    """The value and text from the prelude's `show`. A value that cannot cross is its text."""
    match pair:
        case [value, str(text)]:
            try:
                return from_monty(value)[0], text
            except CannotCross:
                return text, text
    return None, None


def _whole_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise CannotCross("it has a lone surrogate, which Monty's strings cannot hold") from None
    return text


def format_error(error: MontyRuntimeError | MontySyntaxError, actions: Mapping[str, Action]) -> str:
    """`actions` has the action that each of Monty's file names stands for."""
    frames = [frame for frame in error.traceback() if frame.filename in actions]
    lines = ["Traceback (most recent call last):"] if frames else []
    for entry, run in groupby(_entry(frame, actions[frame.filename]) for frame in frames):
        count = len(list(run))
        lines += [entry] * min(count, _REPEATS_SHOWN)
        if count > _REPEATS_SHOWN:
            lines.append(f"  [Previous line repeated {count - _REPEATS_SHOWN} more times]")
    kind, colon, message = error.display("type-msg").partition(":")
    if "'__call_tool__' cannot suspend" in message:
        message = " a tool cannot be called from map, filter or a key function: use a comprehension"
    return "\n".join([*lines, f"{'ToolError' if kind == TOOL_ERROR else kind}{colon}{message}"])


def _entry(frame: Frame, action: Action) -> str:
    place = f'  File "<action {action.number}>", line {frame.line}'
    line = b"".join(action.code.encode().splitlines()[frame.line - 1 : frame.line]).decode()
    return f"{place}, in {frame.function_name or '<module>'}\n    {line.strip()}"
