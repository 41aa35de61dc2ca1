"""Values on their way into Monty and out of it."""

from typing import Any
from uuid import UUID

from enactor.guest.wire.frames import MAX_GUEST_FRAME
from enactor.guest.wire.values import CannotCross, Malformed, check_size, decode_untrusted, encode


def inward(value: Any) -> Any:
    """Plain data in the types that Monty has, or `CannotCross`."""
    kind = type(value)
    if kind is str:
        return value if value.isascii() else _whole_characters(value)
    if kind is dict:
        converted = {inward(key): inward(item) for key, item in value.items()}
    elif kind in (list, tuple, set, frozenset):
        converted = kind(map(inward, value))
    else:
        return str(value) if kind is UUID else value
    if len(converted) != len(value):
        raise CannotCross("it has a UUID beside that UUID's own text, and Monty has no UUIDs")
    return converted


def outward(value: object) -> tuple[Any, int]:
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
                return outward(value)[0], text
            except CannotCross:
                return text, text
    return None, None


def _whole_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise CannotCross("it has a lone surrogate, which Monty's strings cannot hold") from None
    return text
