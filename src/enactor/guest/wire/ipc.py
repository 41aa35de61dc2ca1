"""Arrow IPC streams: writing them in one narrow form, and refusing any other from a guest.

That form has one record batch, no compression, no metadata and so no extension type, and only
types whose size in Python can be told from their buffers. Arrow's own reader would unpack and load
such things before it could be asked about them, so the headers are read here first.
"""

import re
import struct
from collections.abc import Iterator
from typing import Any

CELL_BYTES = 32  # about what a value takes in Python, beside its text
MAX_FIELDS = 20_000  # of one untrusted message: each takes the host some time to check
_MAX_DEPTH = 20
_ZONE = re.compile(r"[A-Z][\w+-]{0,30}(/[A-Z][\w+-]{0,30}){0,2}|[+-]\d\d:\d\d", re.ASCII)
_SCHEMA, _DICTIONARY, _BATCH = 1, 2, 3  # the kinds of message
_TIMESTAMP = 10  # among the kinds of type

Buffer = bytes | memoryview


class _Pieces(list[Any]):
    """A file that copies nothing."""

    closed = False
    write = list.append


def write(table: Any) -> list[Any]:
    """The stream, as buffers to be joined. They may share the table's memory."""
    import pyarrow as pa

    pieces, options = _Pieces(), pa.ipc.IpcWriteOptions(use_threads=False)
    with pa.ipc.new_stream(pa.PythonFile(pieces, "w"), table.schema, options=options) as writer:
        if table.num_columns:
            arrays = [whole(column) for column in table.columns]
            writer.write_batch(pa.record_batch(arrays, schema=table.schema))
    return pieces


def read(stream: Buffer) -> Any:
    """With no thread, so that a worker can still be forked."""
    import pyarrow as pa

    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(pa.py_buffer(stream), options=options).read_all()


def whole(column: Any) -> Any:
    if not hasattr(column, "num_chunks"):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def compacted(array: Any) -> Any:
    """With nothing in its buffers but its values.

    A stream would have what lies under a gap, and the bytes that follow the end of a slice.
    """
    import pyarrow as pa

    kind = array.type
    if pa.types.is_dictionary(kind):
        codes, values = compacted(array.indices), compacted(array.dictionary)
        return pa.DictionaryArray.from_arrays(codes, values, ordered=kind.ordered, safe=False)
    if pa.types.is_null(kind):
        return array
    if not any(part.null_count for part in parts(array)):
        is_slice = array.get_total_buffer_size() > array.nbytes
        is_exact = not (is_slice or kind.num_fields or pa.types.is_boolean(kind))
        return array if is_exact else pa.concat_arrays([array])
    import pyarrow.compute as pc

    places = pc.indices_nonzero(pa.repeat(True, len(array)))
    return array.take(pc.if_else(array.is_valid(), places, None))


def narrowed(array: Any) -> Any:
    """The same values in a type that crosses, or raise ValueError."""
    import pyarrow as pa

    if pa.types.is_run_end_encoded(array.type):
        import pyarrow.compute as pc

        array = pc.run_end_decode(array)
    kind = _narrow_type(array.type)
    if not kind.equals(array.type):
        array = array.cast(kind)
    elif not kind.equals(array.type, check_metadata=True) or kind.num_fields:
        array = array.view(kind)
    if has_inner(kind):
        _check_times(array)
    return array


def _narrow_type(kind: Any) -> Any:
    import pyarrow as pa

    def bare(field: Any) -> Any:
        return pa.field(field.name, _narrow_type(field.type), field.nullable)

    types = pa.types
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return pa.large_string() if types.is_string_view(kind) else pa.large_binary()
    if types.is_dictionary(kind) and "dictionary<" not in str(kind.value_type):
        return pa.dictionary(kind.index_type, _narrow_type(kind.value_type), kind.ordered)
    if types.is_map(kind):
        return pa.map_(bare(kind.key_field), bare(kind.item_field), kind.keys_sorted)
    if types.is_fixed_size_list(kind):
        return pa.list_(bare(kind.value_field), kind.list_size)
    if types.is_list(kind) or types.is_large_list(kind):
        return (pa.list_ if types.is_list(kind) else pa.large_list)(bare(kind.value_field))
    if types.is_struct(kind) and len({field.name for field in kind}) == kind.num_fields:
        return pa.struct([*map(bare, kind)])
    if has_inner(kind) or isinstance(kind, pa.BaseExtensionType) or types.is_interval(kind):
        raise ValueError(f"has the type {str(kind)[:100]}, which cannot cross")
    return kind


def parts(array: Any) -> Iterator[Any]:
    """An array, and all those inside it."""
    import pyarrow as pa

    yield array
    if pa.types.is_dictionary(array.type):
        yield from parts(array.dictionary)
    elif pa.types.is_struct(array.type):
        for place in range(array.type.num_fields):
            yield from parts(array.field(place))
    elif array.type.num_fields:
        yield from parts(array.values)


def _check_times(array: Any) -> None:
    """Raises ValueError unless Python can hold each of its dates and durations."""
    import pyarrow as pa

    for part in parts(array):
        if pa.types.is_temporal(part.type):
            import pyarrow.compute as pc

            numbers = part.view(pa.int32() if part.type.bit_width == 32 else pa.int64())
            ends = [*pc.min_max(numbers).as_py().values()]
            try:
                pa.array(ends, numbers.type).view(part.type).to_pylist()
            except (ValueError, OverflowError, LookupError):
                raise ValueError("has a time or a time zone that Python cannot hold") from None


def read_untrusted(stream: Buffer) -> Any:
    """In time and memory proportional to the stream, or raise ValueError. Then `weigh` it."""
    import pyarrow as pa

    try:
        _check_headers(memoryview(stream))
    except struct.error:
        raise ValueError("its headers are damaged or cut short") from None
    table = read(stream)
    table.validate()
    for field in table.schema:
        if not _narrow_type(field.type).equals(field.type):
            raise ValueError(f"it has the type {str(field.type)[:100]}, which cannot cross")
    # Buffers may overlap, and each would be read as often as it is used.
    used = 0
    for column in table.columns:
        for place, part in enumerate(inner := [*parts(whole(column))]):
            if place == 0 or pa.types.is_dictionary(inner[place - 1].type):
                used += sum(buffer.size for buffer in part.buffers() if buffer is not None)
            if used > len(stream):
                raise ValueError("its buffers overlap")
    return table


def weigh(array: Any, room: int) -> int:
    """Validate an array fully, and tell about how large it is as Python values, written out.

    A null, a bit or a dictionary's index stands for far more than it takes. It stops past `room`.
    """
    import pyarrow as pa

    if (size := sum(map(len, parts(array))) * CELL_BYTES) > room:
        return size
    array.validate(full=True)
    for part in parts(array):
        kind = part.type
        if pa.types.is_dictionary(kind):
            size += _repeated_bytes(part, room)
        elif pa.types.is_struct(kind):
            size += len(part) * sum(CELL_BYTES + len(field.name) for field in kind)
        elif is_text(kind) or pa.types.is_fixed_size_binary(kind):
            size += part.nbytes
        elif pa.types.is_decimal(kind) and abs(kind.scale) > 76:
            raise ValueError(f"has decimals of the scale {kind.scale}")
    if has_inner(array.type):
        _check_times(array)
    elif pa.types.is_timestamp(array.type):
        _check_times(array.slice(0, 0))
    return size


def has_inner(kind: Any) -> bool:
    return bool(kind.num_fields) or hasattr(kind, "index_type")


def is_text(kind: Any) -> bool:
    """Or bytes."""
    return str(kind) in ("string", "large_string", "binary", "large_binary")


def _repeated_bytes(array: Any, room: int) -> int:
    import pyarrow.compute as pc

    values = array.dictionary
    if is_text(values.type):
        return int(pc.sum(pc.binary_length(values).take(array.indices)).as_py() or 0)
    if has_inner(values.type):  # at most: any one of them may hold it all
        return len(array) * weigh(values, room)
    return len(array) * int(values.nbytes // max(len(values), 1))


class _Record:
    """A table of FlatBuffers, in which Arrow writes its headers. Raises `struct.error`."""

    def __init__(self, data: memoryview, pointer: int) -> None:
        self._data = data
        self._start = pointer + self._read("I", pointer)
        self._slots = self._start - self._read("i", self._start)

    def _read(self, form: str, at: int) -> int:
        if at < 0:
            raise struct.error
        return int(struct.unpack_from(f"<{form}", self._data, at)[0])

    def _place(self, slot: int) -> int:
        """0 if it has no such field."""
        at = 4 + 2 * slot
        offset = self._read("H", self._slots + at) if at < self._read("H", self._slots) else 0
        return offset and self._start + offset

    def has(self, slot: int) -> bool:
        return bool(self._place(slot))

    def number(self, slot: int, form: str) -> int:
        return self._read(form, at) if (at := self._place(slot)) else 0

    def record(self, slot: int) -> "_Record":
        return _Record(self._data, self._place(slot) or -1)

    def _items(self, slot: int) -> int:
        return (at := self._place(slot)) + self._read("I", at)

    def length(self, slot: int) -> int:
        """Of a list or a text."""
        return self._read("I", self._items(slot)) if self.has(slot) else 0

    def text(self, slot: int) -> str:
        start = self._items(slot) + 4
        return bytes(self._data[start : start + min(self.length(slot), 200)]).decode("latin-1")

    def records(self, slot: int) -> Iterator["_Record"]:
        for place in range(self.length(slot)):
            yield _Record(self._data, self._items(slot) + 4 + 4 * place)


def _check_headers(stream: memoryview) -> None:
    at, kinds, fields = 0, [], 0
    while True:
        marker, size = struct.unpack_from("<iI", stream, at)
        if marker != -1:
            raise struct.error
        if not size:
            break
        message = _Record(stream[at + 8 : at + 8 + size], 0)
        kinds.append(kind := message.number(1, "B"))
        header = message.record(2)
        if message.length(4) or (kind == _SCHEMA and header.length(2)):
            raise ValueError("it has metadata")
        if (kind == _SCHEMA) != (len(kinds) == 1) or _BATCH in kinds[-2:-1] or kind > _BATCH:
            raise ValueError("it is not a schema, its dictionaries and one batch")
        if kind == _SCHEMA:
            fields = _check_fields(header, size)
        elif kind == _DICTIONARY and (header.number(2, "B") or len(kinds) > fields + 1):
            raise ValueError("it has dictionaries that add to others")
        elif (header.record(1) if kind == _DICTIONARY else header).has(3):
            raise ValueError("it is compressed")
        at += 8 + size + message.number(3, "Q")
        if at > len(stream):
            raise struct.error
    if at + 8 != len(stream):
        raise ValueError("it has bytes after its end")


def _check_fields(schema: _Record, size: int) -> int:
    """Returns their number. They may share their parts, so each is paid for out of `size`."""
    count, pending = 0, [(schema.records(1), 1)]
    if schema.number(0, "h"):
        raise ValueError("it is big-endian")
    while pending:
        fields, depth = pending.pop()
        for field in fields:
            count, size = count + 1, size - 8 - field.length(0)
            if size < 0 or count > MAX_FIELDS or depth > _MAX_DEPTH:
                raise ValueError(f"it has over {MAX_FIELDS:,} fields, or nests them too deeply")
            if field.length(6):
                raise ValueError("it has an extension type or other metadata")
            is_zoned = field.number(2, "B") == _TIMESTAMP and field.record(3).length(1)
            if is_zoned and not _ZONE.fullmatch(field.record(3).text(1)):
                raise ValueError("it has a time zone with no standard name")
            pending.append((field.records(5), depth + 1))
    return count
