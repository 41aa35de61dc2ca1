"""Plain data as MessagePack, with tags for the types that must arrive as themselves.

No tag names a class to import, so decoding runs no code of the sender's choosing. The journal
stores this encoding: tag numbers and their layouts never change.
"""

import dataclasses
import datetime as dt
import enum
import os
import re
import struct
from collections import deque
from collections.abc import Callable, Collection, ItemsView, KeysView, Mapping, ValuesView
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgpack

from . import ipc
from .arrays import COLUMNAR, simplify_data
from .sizes import MAX_BYTES, TooLarge, survey
from .tables import TYPES, BadTable, Layout, Table, crosses_as_table, for_libraries

MAX_DEPTH = 100
MAX_OBJECTS = 2_000_000  # lists, dicts and tagged values in one untrusted message
_COLUMNS_A_TABLE = 4  # what a table counts for, beside its own
_MAX_CELL_DEPTH = 30
_MAX_TAG_DEPTH = 20  # each level of tuple or set costs a native stack frame of about 40 KB
_MAX_EQUAL_HASHES = 32

(
    _TUPLE,
    _SET,
    _FROZENSET,
    _BIG_INT,
    _DATETIME,
    _DATE,
    _TIME,
    _TIMEDELTA,
    _DECIMAL,
    _UUID,
    _TABLE,
) = range(1, 12)
# A table is this mark, the length of its layout, the layout, padding, and an Arrow stream.
_TABLE_MARK = b"\xc1table"
_TABLE_HEAD = struct.Struct(f"<{len(_TABLE_MARK)}sI")
_LONG_TAG = struct.Struct(">BIB")  # MessagePack's own: 0xC9, the length, the tag
_ALIGNMENT = 16
_COLLECTIONS: dict[int, Callable[[Any], Any]] = {_TUPLE: tuple, _SET: set, _FROZENSET: frozenset}
_LATER = "+"  # the second of two equal local times, when the clocks go back
_ZONE_KEY = re.compile(r"[A-Z][\w+-]{0,30}(/[A-Z][\w+-]{0,30}){0,2}", re.ASCII)
_NESTING = frozenset({list, dict, tuple, set, frozenset})
_BUILT_IN = _NESTING | {type(None), bool, int, float, str, bytes}


class CannotCross(ValueError):
    """A value has no plain form. The message names the field."""


class Malformed(ValueError):
    """Bytes that no honest encoder makes."""


def encode(value: object, name: str = "value") -> bytes:
    """Encode `value`; `name` is what an error calls it."""
    try:
        if type(value) not in _EXACT or type(value) is Table:
            value = _simplify(value)
            if type(value) is Table:  # most come alone, and are too large to copy twice
                pieces = _table_pieces(value, 0)
                return b"".join([_LONG_TAG.pack(0xC9, sum(map(len, pieces)), _TABLE), *pieces])
        return _pack(value, 0)
    except (TypeError, ValueError, RecursionError) as error:
        raise _cannot_cross(value, name, error) from None


def is_too_large(value: object) -> bool:
    """Whether sharing, or sheer size, puts writing it out beyond reach."""
    try:
        survey(value, _EXACT, MAX_DEPTH)
    except Exception as error:  # whoever goes on to read the value meets any other
        return isinstance(error, TooLarge)
    return False


def encode_foreign(value: object, name: str = "value") -> bytes:
    """Encode a value that a user's code made, and see that it will decode to plain data."""
    is_plain = type(value) in _FIXED_SIZE or check_size(value, name)
    packed = encode(value, name)
    try:
        # Only decoding shows what richer objects became: as keys, they may be unhashable.
        if not is_plain and not check_size(decode(packed), name):
            raise ValueError("it is not plain data")
    except (TypeError, ValueError) as error:
        raise _cannot_cross(value, name, error) from None
    return packed


def decode(data: bytes) -> Any:
    """Decode what this side, or a side that it trusts, encoded."""
    if len(data) > MAX_DEPTH and data[0] == 0xC9 and data[_LONG_TAG.size - 1] == _TABLE:
        return _trusted_table(memoryview(data)[_LONG_TAG.size :])
    return _unpack(data, ext_hook=_untag_trusted)


def may_hold_table(data: bytes) -> bool:
    return data.find(_TABLE_MARK) >= 0


def readable_with(data: bytes, libraries: Collection[str]) -> bytes:
    """An encoded value, with rows in place of each table that needs another library."""
    if len(libraries) == len(TYPES) or not may_hold_table(data):
        return data
    value = decode(data)
    readable = for_libraries(value, libraries)
    return data if readable is value else encode(readable)


def decode_untrusted(data: bytes) -> Any:
    """Decode in time and memory proportional to the input, or raise `Malformed`."""
    if len(data) <= MAX_DEPTH:
        # Too short to be deep or large. With no tag and only text keys, it needs no other guard.
        try:
            return msgpack.unpackb(
                data, max_ext_len=0, ext_hook=_untag_nothing, object_pairs_hook=_without_repeats
            )
        except (ValueError, TypeError, msgpack.UnpackException):
            pass
    try:
        value = _Guarded().unpack(data)
        _refuse_timestamps([value])
    except Malformed:
        raise
    except (ValueError, TypeError, ArithmeticError, msgpack.UnpackException) as error:
        raise Malformed(f"undecodable data ({type(error).__name__})") from None
    if len(data) > MAX_DEPTH and is_too_deep(value):
        raise Malformed(f"data nested more than {MAX_DEPTH} deep")
    return value


def plain(value: object, name: str = "value") -> Any:
    """A copy of `value` as the other side would receive it."""
    return decode(encode_foreign(value, name))


def is_too_deep(value: object, limit: int = MAX_DEPTH) -> bool:
    """Whether plain data nests deeper than `limit`."""
    level: list[Any] = [value] if type(value) in _NESTING else []
    for _ in range(limit):
        if not level:
            return False
        level = [
            item
            for holder in level
            for item in (holder.values() if type(holder) is dict else holder)
            if type(item) in _NESTING
        ]
    return bool(level)


def check_size(value: object, name: str = "value") -> bool:
    """Refuse what would be too large to write out. Returns whether it is plain data already."""
    try:
        return survey(value, _EXACT, MAX_DEPTH)
    except TooLarge as error:
        raise CannotCross(f"{name} {error}") from None
    except RecursionError:
        depth = ValueError(f"it is nested more than {MAX_DEPTH} deep")
        raise _cannot_cross(value, name, depth) from None


def _pack(value: object, depth: int) -> bytes:
    if depth > _MAX_TAG_DEPTH:
        raise ValueError(f"tuples and sets are nested more than {_MAX_TAG_DEPTH} deep")
    packer = msgpack.Packer(  # type: ignore[call-arg]  # the stubs lack buf_size
        default=partial(_lower, depth),
        strict_types=True,
        unicode_errors="surrogatepass",
        buf_size=1024,
    )
    packed: bytes = packer.pack(value)
    return packed


def _lower(depth: int, value: Any) -> Any:
    """What MessagePack packs in place of a value that it has no type for."""
    value = _simplify(value)
    kind = type(value)
    if kind in (tuple, set, frozenset):
        tag = _TUPLE if kind is tuple else _SET if kind is set else _FROZENSET
        return msgpack.ExtType(tag, _pack(list(value), depth + 1))
    if kind is int and not -(2**63) <= value < 2**64:
        return msgpack.ExtType(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    if kind is Table:
        return msgpack.ExtType(_TABLE, b"".join(_table_pieces(value, depth)))
    for base, tag, spell in _SPELLED:
        if isinstance(value, base):
            return msgpack.ExtType(tag, spell(value).encode())
    return value


def _table_pieces(table: Table, depth: int) -> list[Any]:
    check_size(fields := [*table.layout])  # a column of objects may share its parts
    layout = _pack(fields, depth + 1)
    head = _TABLE_HEAD.pack(_TABLE_MARK, len(layout))
    return [head, layout, bytes(_padding(len(layout))), *table.pieces()]


def _padding(layout: int) -> int:
    """So that the stream of a table that is encoded alone can be read where it lies."""
    return -(_LONG_TAG.size + _TABLE_HEAD.size + layout) % _ALIGNMENT


def _split_table(data: bytes | memoryview) -> tuple[bytes, bytes | memoryview]:
    if len(data) < _TABLE_HEAD.size or data[: len(_TABLE_MARK)] != _TABLE_MARK:
        raise Malformed("a table with no header")
    _, size = _TABLE_HEAD.unpack_from(data)
    end = _TABLE_HEAD.size + size
    return bytes(data[_TABLE_HEAD.size : end]), data[end + _padding(size) :]


def _trusted_table(data: bytes | memoryview) -> Table:
    layout, stream = _split_table(data)
    return Table(Layout(*decode(layout)), stream)


def _spell_zone(value: dt.datetime | dt.time) -> str:
    """What ISO 8601 leaves out."""
    zone = (_LATER if value.fold else "") + (getattr(value.tzinfo, "key", None) or "")
    return f" {zone}" if zone else ""


_SPELLED: list[tuple[type, int, Callable[[Any], str]]] = [
    (dt.datetime, _DATETIME, lambda value: dt.datetime.isoformat(value) + _spell_zone(value)),
    (dt.date, _DATE, dt.date.isoformat),
    (dt.time, _TIME, lambda value: dt.time.isoformat(value) + _spell_zone(value)),
    (dt.timedelta, _TIMEDELTA, lambda span: f"{span.days} {span.seconds} {span.microseconds}"),
    (Decimal, _DECIMAL, str),
    (UUID, _UUID, str),
]
_EXACT = _BUILT_IN | {row[0] for row in _SPELLED}
_FIXED_SIZE = _EXACT - _NESTING - {str, bytes}
_EXACT |= {Table}
_BASES: list[tuple[Any, Callable[[Any], Any]]] = [
    (str, str.__str__),
    (int, int.__index__),
    (float, float.__float__),
    ((bytes, bytearray, memoryview), bytes),
    (Mapping, lambda mapping: dict(mapping.items())),
    (tuple, tuple),
    (set, set),
    (frozenset, frozenset),
    ((list, deque, range, KeysView, ValuesView, ItemsView), list),
    (os.PathLike, os.fspath),
    (tuple(row[0] for row in _SPELLED), lambda value: value),
]


def _simplify(value: Any) -> Any:
    """Turn the outermost layer of `value` into a type that crosses, or raise TypeError."""
    kind = type(value)
    if kind in _EXACT:
        return value
    if isinstance(value, enum.Enum):
        return _simplify(value.value)
    library = kind.__module__.partition(".")[0]
    if library == "msgpack":  # the packer would pass these on as tags
        raise TypeError(f"msgpack.{kind.__name__}")
    if library in ("numpy", "pandas", *COLUMNAR) or hasattr(kind, "iloc"):
        data = Table.of(value) if crosses_as_table(value) else simplify_data(value)
        return data if isinstance(data, dt.datetime | dt.timedelta) else _simplify(data)
    if hasattr(kind, "__pydantic_serializer__") and hasattr(kind, "model_dump"):
        return _simplify(value.model_dump(by_alias=True))
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if library in ("ipaddress", "pydantic_core") or kind.__module__ == "pydantic.networks":
        return _address(value)
    if library == "PIL" and hasattr(kind, "getexif"):
        from .images import lossless

        return {"type": "image", "media_type": "image/png", "data": lossless(value)}
    if library == "sqlite3" and kind.__name__ == "Row":
        return dict(value)
    for base, convert in _BASES:
        if isinstance(value, base):
            return convert(value)
    raise TypeError(kind.__name__)


def _address(value: object) -> str:
    if hasattr(value, "__next__"):  # pydantic's dump of an `Iterable` field
        raise TypeError("lazy iterable")
    return str(value)


def _cannot_cross(value: object, name: str, error: Exception) -> CannotCross:
    return CannotCross(_explain(value, name) or f"{name} cannot be sent: {error}")


def _explain(value: Any, path: str, depth: int = 0) -> str | None:
    """Find the first part of `value` that cannot cross."""
    if depth > MAX_DEPTH:
        return f"{path[:60]}... is nested more than {MAX_DEPTH} deep, or contains itself"
    try:
        value = _simplify(value)
    except BadTable as error:
        return f"{path} {error}"
    except (TypeError, ValueError) as error:
        return f"{path} is a {error}, which is not plain data"
    if type(value) is Table:
        named = [*zip(value.layout.names, value.layout.notes, strict=True)]
        parts = [(f"a column name of {path}", name) for name, _ in named]
        parts += [(f"{path}[{name!r}]", [*note[1:], None][0]) for name, note in named]
        return next(filter(None, (_explain(item, at, depth + 1) for at, item in parts)), None)
    if type(value) is dict:
        parts = [(f"a key of {path}", key) for key in value]
        parts += [(f"{path}[{key!r}]", item) for key, item in value.items()]
    elif type(value) in _NESTING:
        parts = [(f"{path}[{index}]", item) for index, item in enumerate(value)]
    else:
        return None
    problem = next(filter(None, (_explain(item, where, depth + 1) for where, item in parts)), None)
    return problem or (None if type(value) in (list, tuple) else _explain_keys(value, path))


def _explain_keys(keys: Any, path: str) -> str | None:
    for key in keys:
        try:
            hash(decode(_pack(key, 0)))
        except (TypeError, ValueError):
            return f"{path} is keyed by a {type(key).__name__}, whose plain form cannot be a key"
    return None


def _unpack(data: bytes, **hooks: Any) -> Any:
    return msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogatepass", **hooks)


def _untag_trusted(tag: int, data: bytes) -> Any:
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](decode(data))
    if tag == _TABLE:
        return _trusted_table(data)
    return _untag_scalar(tag, data)


def _untag_scalar(tag: int, data: bytes) -> Any:
    if tag == _BIG_INT:
        return int.from_bytes(data, signed=True)
    if tag not in _PARSERS:
        raise Malformed(f"unknown tag {tag}")
    return _PARSERS[tag](data.decode())


def _parse_datetime(text: str) -> dt.datetime:
    stamp, _, zone = text.partition(" ")
    moment = dt.datetime.fromisoformat(stamp)
    # Where this side lacks the zone or has other rules for it, the offset keeps the instant.
    if moment.tzinfo and (info := _zone(zone.removeprefix(_LATER))):
        for fold in (1, 0) if zone.startswith(_LATER) else (0, 1):
            if (local := moment.replace(tzinfo=info, fold=fold)).utcoffset() == moment.utcoffset():
                return local
    return moment.replace(fold=1) if zone == _LATER else moment


def _parse_time(text: str) -> dt.time:
    stamp, _, zone = text.partition(" ")
    time = dt.time.fromisoformat(stamp)
    info = _zone(zone.removeprefix(_LATER)) or time.tzinfo
    return time.replace(tzinfo=info, fold=int(zone.startswith(_LATER)))


def _zone(key: str) -> dt.tzinfo | None:
    if not _ZONE_KEY.fullmatch(key):
        return None
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(key)
    except (KeyError, ValueError, OSError, ImportError):
        return None


def _parse_timedelta(text: str) -> dt.timedelta:
    days, seconds, microseconds = map(int, text.split())
    return dt.timedelta(days, seconds, microseconds)


_PARSERS: dict[int, Callable[[str], Any]] = {
    _DATETIME: _parse_datetime,
    _DATE: dt.date.fromisoformat,
    _TIME: _parse_time,
    _TIMEDELTA: _parse_timedelta,
    _DECIMAL: Decimal,
    _UUID: UUID,
}


class _Guarded:
    """The budget of one untrusted message. A byte can stand for a 64-byte object, so count them."""

    def __init__(self) -> None:
        self._objects = 0
        self._depth = 0
        self._columns = 0
        self._room = MAX_BYTES  # for its tables, as rows

    def unpack(self, data: bytes) -> Any:
        if len(data) > 1024:
            # A header alone makes the decoder reserve its list; skipping allocates nothing.
            skipper = msgpack.Unpacker(max_buffer_size=len(data))
            skipper.feed(data)
            skipper.skip()
        return _unpack(
            data, ext_hook=self._untag, list_hook=self._list, object_pairs_hook=self._dict
        )

    def _count(self) -> None:
        self._objects += 1
        if self._objects > MAX_OBJECTS:
            raise Malformed(f"more than {MAX_OBJECTS:,} lists, dicts and tagged values")

    def _list(self, items: list[Any]) -> list[Any]:
        self._count()
        _refuse_timestamps(items)
        return items

    def _dict(self, pairs: Any) -> dict[Any, Any]:
        self._count()
        pairs = list(pairs)
        if len(pairs) > _MAX_EQUAL_HASHES:
            _refuse_collisions([key for key, _ in pairs])
        mapping = _without_repeats(pairs)
        _refuse_timestamps(mapping)
        _refuse_timestamps(mapping.values())
        return mapping

    def _untag(self, tag: int, data: bytes) -> Any:
        self._count()
        if tag == _TABLE:
            return self._table(*_split_table(data))
        if tag not in _COLLECTIONS:
            return _untag_scalar(tag, data)
        items = self._inner(data)
        if type(items) is not list:
            raise Malformed("a tuple or set that holds no list")
        if tag != _TUPLE:
            _refuse_collisions(items)
        return _COLLECTIONS[tag](items)

    def _inner(self, data: bytes) -> Any:
        self._depth += 1
        if self._depth > _MAX_TAG_DEPTH:
            raise Malformed(f"tuples and sets nested more than {_MAX_TAG_DEPTH} deep")
        items = self.unpack(data)
        self._depth -= 1
        return items

    def _table(self, layout: bytes, stream: bytes | memoryview) -> Table:
        fields = self._inner(layout)
        if is_too_deep(fields, _MAX_CELL_DEPTH // (self._depth + 1)):
            raise Malformed(f"a table with cells nested more than {_MAX_CELL_DEPTH} deep")
        match fields:
            case [_, _, list(names), *_]:
                self._columns += _COLUMNS_A_TABLE + len(names)
                if self._columns > ipc.MAX_FIELDS:
                    raise Malformed(f"tables with more than {ipc.MAX_FIELDS:,} columns in all")
                _refuse_collisions(names)
        try:
            table, size = Table.of_untrusted(fields, stream, self._room)
        except BadTable as error:
            raise Malformed(f"a table that {error}") from None
        self._room -= size
        self._columns += sum(len([*ipc.parts(array)]) - 1 for array in table.arrays)
        return table


def _untag_nothing(tag: int, data: bytes) -> Any:
    raise Malformed(f"an empty tag {tag}")


def _without_repeats(pairs: Any) -> dict[Any, Any]:
    mapping = dict(pairs := list(pairs))
    if len(mapping) < len(pairs):
        raise Malformed("a repeated key")
    return mapping


def _refuse_timestamps(items: Any) -> None:
    """MessagePack's own timestamp tag bypasses the tag hook, and is not one of ours."""
    if msgpack.Timestamp in map(type, items):
        raise Malformed("unknown tag -1")


def _refuse_collisions(keys: list[Any]) -> None:
    """Keys chosen to share a hash make building a dict or set quadratic."""
    hashes = sorted(map(hash, keys))
    if any(map(int.__eq__, hashes, hashes[_MAX_EQUAL_HASHES * 8 :])):
        raise Malformed("too many keys with one hash")
