"""How large a value would be if it were written out, which sharing can hide.

Forty rounds of `x = [x, x]` take a few kilobytes in memory, and terabytes on the wire.
"""

import dataclasses
import gc
from collections import deque
from collections.abc import Iterable
from itertools import chain
from operator import length_hint
from typing import Any

MAX_BYTES = 900 * 10**6  # with room to spare in a frame, and in a row of the journal
# About what they take once decoded, so that many small ones count too.
ITEM_BYTES = 16
HOLDER_BYTES = 64
_WIDE = 100_000  # items in a level; a narrower one is cheap to walk, whatever it shares
_HOLDERS = frozenset({list, dict, tuple, set, frozenset})
_SEQUENCES = (list, tuple, set, frozenset, deque)
_TEXTS = (str, bytes, bytearray)


class TooLarge(OverflowError):
    def __init__(self) -> None:
        super().__init__(
            f"would be too big to send: over {MAX_BYTES:,} bytes, with shared parts written out"
        )


def survey(value: object, plain: frozenset[type], max_depth: int) -> bool:
    """Whether it has only `plain` types. Raises `TooLarge`, or `RecursionError` if too deep.

    It goes a level at a time, since the collector lists a whole level's contents at C speed.
    """
    level: list[Any] = [value]
    size, is_measured = 0, False
    for _ in range(max_depth + 1):
        kinds = set(map(type, level))
        if not kinds <= plain:
            check_each_part_once(value, max_depth)
            return False
        size += sum(map(length_hint, level))
        if int in kinds:
            size += sum(map(int.bit_length, filter(int.__instancecheck__, level))) // 8
        if size > MAX_BYTES:
            raise TooLarge
        if kinds.isdisjoint(_HOLDERS):
            return True
        if not kinds <= _HOLDERS:
            level = [item for item in level if type(item) in _HOLDERS]
        width = sum(map(len, level))
        size += len(level) * HOLDER_BYTES + width * (ITEM_BYTES - 1)  # 1 came with the lengths
        if width > _WIDE and not is_measured and len(set(map(id, level))) < len(level):
            check_each_part_once(value, max_depth)
            is_measured = True
        if dict in kinds:  # the collector leaves out keys that are text
            keys = chain.from_iterable(item for item in level if type(item) is dict)
            size += sum(map(length_hint, keys))
        level = gc.get_referents(*level)
    raise RecursionError


def check_each_part_once(value: object, max_depth: int) -> None:
    """As `survey`, for any type. It is slower, unless parts are shared."""
    sizes: dict[int, int | None] = {}  # None while we are inside it
    is_too_deep = False

    def measure(value: Any, depth: int) -> int:
        nonlocal is_too_deep
        if isinstance(value, _TEXTS):
            return len(value)
        if type(value) is int:
            return value.bit_length() // 8
        if known := sizes.get(id(value)):
            return known
        if (parts := _parts(value)) is None:
            return 0
        if depth == max_depth or id(value) in sizes:
            is_too_deep = True  # not raised yet: a value may be too large as well
            return 0
        sizes[id(value)], size = None, HOLDER_BYTES
        for part in parts:
            size += ITEM_BYTES + measure(part, depth + 1)
            if size > MAX_BYTES:
                raise TooLarge
        sizes[id(value)] = size
        return size

    measure(value, 0)
    if is_too_deep:
        raise RecursionError


def _parts(value: Any) -> Iterable[Any] | None:
    if isinstance(value, dict):
        return chain(value, dict.values(value))
    if isinstance(value, _SEQUENCES):
        return value
    if isinstance(value, range) and value[MAX_BYTES // ITEM_BYTES :]:
        raise TooLarge
    if hasattr(type(value), "__dataclass_fields__"):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return None
