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

from .tables import MAX_TABLE_BYTES, TYPES, Table, library_of

MAX_BYTES = 900 * 10**6  # with room to spare in a frame, and in a row of the journal
# About what they take once decoded, so that many small ones count too.
ITEM_BYTES = 16
HOLDER_BYTES = 64
_WIDE = 100_000  # items in a level; a narrower one is cheap to walk, whatever it shares
_SAMPLED = 500  # items in a level, beyond which only every `_STRIDE`th is looked at
_STRIDE = 61  # a prime, so as not to fall in step with the fields of rows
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

    It goes a level at a time, since the collector lists a whole level's contents at C speed, and
    it only estimates. A value that looks too large, or much shared, is then measured.
    """
    level: list[Any] = [value]
    size, is_measured, is_plain = 0, False, True
    for _ in range(max_depth + 1):
        kinds = set(map(type, level))
        if not kinds <= plain:
            if any(map(_has_size, kinds - plain)):
                check_each_part_once(value, max_depth)
                return False
            level, is_plain = [item for item in level if type(item) in plain], False
        size += _estimate_contents(level, kinds)
        if Table in kinds:
            size += sum(item.size() for item in level if type(item) is Table)
        holders = level if kinds <= _HOLDERS else []
        if not holders and not kinds.isdisjoint(_HOLDERS):
            holders = [item for item in level if type(item) in _HOLDERS]
        width = sum(map(len, holders))
        size += len(holders) * HOLDER_BYTES + width * ITEM_BYTES
        if not is_measured and (size > MAX_BYTES or (width > _WIDE and _has_repeats(holders))):
            check_each_part_once(value, max_depth)
            is_measured = True
        if not holders:
            return is_plain
        level = gc.get_referents(*holders)
    raise RecursionError


def _has_size(kind: type) -> bool:
    """Whether measuring it would add anything. It would not for a numpy number, say."""
    is_sized = issubclass(kind, (dict, range, *_SEQUENCES, *_TEXTS))
    is_table = kind.__name__ in ("DataFrame", "Table")
    return is_sized or is_table or hasattr(kind, "__dataclass_fields__")


def _is_foreign(value: object) -> bool:
    return str(type(value).__module__).partition(".")[0] in TYPES


def _table_size(table: Any, library: str) -> int:
    """Without what its objects refer to. One that is too big alone is refused as a table."""
    if library == "pandas":
        return int(table.memory_usage().sum())
    return int(table.estimated_size() if library == "polars" else table.nbytes)


def _estimate_contents(level: list[Any], kinds: set[type]) -> int:
    """The bytes of its text and its ints. A sample is likely to meet what is often repeated."""
    sample, stride = _sample(level)
    if dict in kinds:  # the collector leaves out keys that are text
        sample += [key for item in sample if type(item) is dict for key in item]
    sizes = [item.bit_length() // 8 if type(item) is int else length_hint(item) for item in sample]
    return sum(sizes) * stride


def _has_repeats(holders: list[Any]) -> bool:
    sample, _ = _sample(holders)
    return len(set(map(id, sample))) < len(sample)


def _sample(items: list[Any]) -> tuple[list[Any], int]:
    """Some of the items, and how many each stands for."""
    stride = _STRIDE if len(items) > _SAMPLED else 1
    return items[::stride], stride


def check_each_part_once(value: object, max_depth: int) -> None:
    """As `survey`, for any type. It is slower, unless parts are shared."""
    sizes: dict[int, int | None] = {}  # None while we are inside it
    is_too_deep = False

    def measure(value: Any, depth: int) -> int:
        nonlocal is_too_deep
        if isinstance(value, _TEXTS):
            return len(value)
        if type(value) is Table:
            return value.size()
        if type(value) is int:
            return value.bit_length() // 8
        if id(value) not in sizes and _is_foreign(value) and (library := library_of(value)):
            sizes[id(value)] = HOLDER_BYTES + min(_table_size(value, library), MAX_TABLE_BYTES)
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
