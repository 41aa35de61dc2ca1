"""A table on its way: a pandas or Polars frame, or an Arrow table, as one kind of plain data.

Only code, a tool and the user get the library's own type. In between it is a `Table`, which
whatever looks into plain data must look into too, through `rows`, `texts` or `changed`.
"""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from . import columns, ipc
from .row_numbers import counts_rows, integer_labels, mark_as_row_numbers

# Each library, and its type of table.
TYPES = {"pandas": "pandas.DataFrame", "polars": "polars.DataFrame", "pyarrow": "pyarrow.Table"}
MAX_TABLE_BYTES = 512 * 2**20
ROW_BYTES = 200  # about what a dict takes
_HOLDERS = frozenset({list, tuple, dict})
_MAX_DEPTH = 200
_MAX_DATED_ROWS = 100_000  # pandas may check a frequency one date at a time
# What an index is: row numbers, other unnamed integers, or labels.
_ROW_NUMBERS, _INTEGERS, _LABELS = range(3)


class Crossing:
    """How tables leave this process. A sandbox is told, since it must suit its host."""

    libraries: Collection[str] | None = None  # those whose tables cross. By default, all installed
    most_bytes = MAX_TABLE_BYTES


class BadTable(ValueError):
    """Its text goes on from the table's name."""


@functools.cache
def installed() -> tuple[str, ...]:
    """The libraries whose tables can be read and written here. None is imported."""

    def is_there(name: str) -> bool:
        return sys.modules[name] is not None if name in sys.modules else bool(find_spec(name))

    return tuple(filter(is_there, TYPES)) if is_there("pyarrow") else ()


def library_of(value: object) -> str | None:
    """If it is a table of one."""
    for library, name in TYPES.items():
        kind = getattr(sys.modules.get(library), name.partition(".")[2], None)
        if isinstance(kind, type) and isinstance(value, kind):
            return library
    return None


def crosses_as_table(value: object) -> bool:
    library = library_of(value)
    return library is not None and library in (
        installed() if Crossing.libraries is None else Crossing.libraries
    )


class Layout(NamedTuple):
    """All but the arrays. The journal stores it."""

    library: str
    length: int
    names: list[Any]  # of the index's levels, then of the columns
    notes: list[columns.Note]
    levels: int = 0  # none if the index is the default one
    numbering: int = _ROW_NUMBERS
    frequency: str | None = None
    headings: Sequence[Any] = (None,)  # a name for each level of the columns' names


class Table:
    """It never changes. Arrow is imported only when its contents are wanted."""

    def __init__(self, layout: Layout, stream: ipc.Buffer | None, arrays: Any = None) -> None:
        self.layout, self._stream = layout, stream
        self._arrays: list[Any] | None = arrays

    @classmethod
    def of(cls, value: Any) -> "Table":
        """It shares the memory of `value` until it is encoded. Raises `BadTable`."""
        library = library_of(value)
        assert library
        names = [*(value.column_names if library == "pyarrow" else value.columns)]
        if len({*names}) < len(names):
            raise BadTable("has repeated column names")
        layout = Layout(library, len(value), names, [])
        convert: Callable[[Any], tuple[Any, columns.Note]]
        if library == "pandas":
            layout, given = _of_pandas(value, layout)
            convert = columns.from_pandas
        elif library == "polars":
            given, convert = value.get_columns(), _of_polars
        else:
            given, convert = value.columns, columns.from_arrow
        arrays, size = [], 0
        for name, column in zip(layout.names, given, strict=True):
            try:
                array, note = convert(column)
            except (ValueError, TypeError, NotImplementedError) as error:
                cause = str(error) if str(error).startswith("has ") else f"cannot cross: {error}"
                raise BadTable(f"has a column, {_quoted(name)}, that {cause[:200]}") from None
            if (size := size + array.nbytes) > Crossing.most_bytes:
                raise BadTable(
                    f"is a table too big to send: its {len(value):,} rows take over "
                    f"{Crossing.most_bytes:,} bytes. Send fewer rows or columns, or a file"
                )
            arrays.append(ipc.compacted(array))
            layout.notes.append(note)
        return cls(layout, None, arrays)

    @classmethod
    def of_untrusted(cls, fields: object, stream: ipc.Buffer, room: int) -> tuple["Table", int]:
        """And about its size as rows, which must fit in `room`. Raises `BadTable`."""
        layout = _checked_layout(fields)
        if not installed():
            raise BadTable("needs pyarrow, which is not installed")
        where = ""
        try:
            arrays = [*map(ipc.whole, ipc.read_untrusted(stream).columns)]
            if [*map(len, arrays)] != [layout.length] * len(layout.names):
                raise ValueError("it has other columns than it says")
            size = layout.length * ROW_BYTES
            for name, array, note in zip(layout.names, arrays, layout.notes, strict=True):
                where = f" in the column {_quoted(name)}"
                size += layout.length * len(str(name))
                if (size := size + ipc.weigh(array, room - size)) > room:
                    break
                if not columns.fits(array, note):
                    raise ValueError("it has another type than it says")
            table, where = cls(layout, stream, arrays), ""
            if size <= room:
                table.native()  # so that it cannot fail later, in the hands of whoever trusts it
                table._check_labels()
                return table, size
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # Polars panics with one
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            raise BadTable(f"is not a valid Arrow stream{where}: {cause}") from None
        raise BadTable(f"is too big: its {layout.length:,} rows would take over {room:,} bytes")

    def _check_labels(self) -> None:
        for array, note in zip(self.arrays, self.layout.notes, strict=True):
            if note[:1] in (["period"], ["interval"]):
                columns.cells(array.slice(0, 1), note)

    @property
    def arrays(self) -> list[Any]:
        if self._arrays is None:
            if "pyarrow" not in sys.modules and not installed():
                raise ImportError('A stored table needs pyarrow to be read: pip install ".[data]"')
            assert self._stream is not None
            self._arrays = [*map(ipc.whole, ipc.read(self._stream).columns)]
        return self._arrays

    def pieces(self) -> list[Any]:
        """Its stream, as buffers to be joined."""
        if self._stream is not None:
            return [self._stream]
        import pyarrow as pa

        return ipc.write(pa.table(self.arrays, [str(n) for n in range(len(self.arrays))]))

    def size(self) -> int:
        if self._stream is not None:
            return len(self._stream)
        return sum(array.nbytes for array in self.arrays)

    def __len__(self) -> int:
        return self.layout.length

    def __eq__(self, other: object) -> bool:
        return type(other) is Table and (
            self is other
            or (
                repr(self.layout) == repr(other.layout)
                and b"".join(self.pieces()) == b"".join(other.pieces())
            )
        )

    def __repr__(self) -> str:
        return f"<{TYPES[self.layout.library]} of {len(self):,} rows>"

    # As the library's own type

    def native(self, library: str | None = None) -> Any:
        """A table of its own library, or of that one. Rows, if that is not installed."""
        layout = self.layout
        library = library or layout.library
        if library not in sys.modules and library not in installed():
            return self.rows()
        if library == "pandas":
            return self._as_pandas()
        keys = self._keys()
        named = {str(key): (self.arrays[at], layout.notes[at]) for at, key in keys.items()}
        if len(named) < len(keys):
            raise ValueError(f"two columns would have one name in a {TYPES[library]}")
        if layout.library == "pandas":
            named = {name: columns.typed(*column) for name, column in named.items()}
        if library == "polars":
            import polars as pl

            return pl.DataFrame({name: columns.to_polars(name, *named[name]) for name in named})
        import pyarrow as pa

        try:
            return pa.table({name: columns.to_arrow(*column) for name, column in named.items()})
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            if library != layout.library:
                raise
            return self.rows()  # tokens in one column stood for values of several types

    def _as_pandas(self) -> Any:
        import pandas as pd

        layout, levels = self.layout, self.layout.levels
        notes = [[columns.CELLS, as_native(n[1])] if _has_cells(n) else n for n in layout.notes]
        if layout.library != "pandas":
            notes = [*map(columns.keeping_gaps, self.arrays, notes)]
        series = [*map(columns.to_pandas, self.arrays, notes)]
        index = pd.RangeIndex(len(self))
        frame = pd.DataFrame(dict(enumerate(series[levels:])), index=index, copy=False)
        names, headings = layout.names[levels:], layout.headings
        if len(headings) > 1:
            frame.columns = pd.MultiIndex.from_tuples(names, names=headings)
        else:
            frame.columns = pd.Index(names or range(0), name=headings[0], tupleize_cols=False)
        if levels > 1:
            index = pd.MultiIndex.from_arrays(series[:levels], names=layout.names[:levels])
        elif levels:
            index = pd.Index(series[0], dtype=series[0].dtype).set_names(layout.names[:1])
            if layout.frequency and len(self) <= _MAX_DATED_ROWS:
                with contextlib.suppress(ValueError):
                    index.freq = layout.frequency
            if layout.numbering == _ROW_NUMBERS:
                mark_as_row_numbers(index)
        frame.index = index
        return frame

    # As plain data

    def _keys(self, *, whole: bool = False, labelled: bool = True) -> dict[int, Hashable]:
        """The places of the columns that rows have, with their keys there."""
        layout = self.layout
        levels, own = layout.names[: layout.levels], layout.names[layout.levels :]
        keys: dict[int, Hashable] = {}
        if whole or layout.numbering == _LABELS or (labelled and layout.numbering == _INTEGERS):
            taken = {*own}
            for at, name in enumerate(levels):
                if name is not None and name in own and not whole:
                    continue
                if name is None or name in taken:
                    name = "index" if len(levels) == 1 and "index" not in own else f"level_{at}"
                while name in taken:
                    name = f"{name}_"
                taken.add(name)
                is_short = len(layout.headings) > 1 and type(name) is not tuple
                padded = (name, *[""] * (len(layout.headings) - 1))
                keys[at] = padded if is_short and padded not in taken else name
        return keys | dict(enumerate(own, layout.levels))

    def rows(self, *, whole: bool = False, labelled: bool = True) -> list[dict[Any, Any]]:
        """Its index is in them unless it only counts the rows, or is integers and not `labelled`.

        Whoever decides on a table must see it `whole`, since its sender said what the index is.
        """
        keys = self._keys(whole=whole, labelled=labelled)
        if not keys:
            return [{} for _ in range(len(self))]
        cells = [self._cells(at) for at in keys]
        cells = [as_rows(each, whole=whole) for each in cells]
        names = [*keys.values()]
        return [dict(zip(names, row, strict=False)) for row in zip(*cells, strict=True)]

    def _cells(self, at: int) -> list[Any]:
        return columns.cells(self.arrays[at], self.layout.notes[at])

    def head(self, length: int) -> "Table":
        notes = [[columns.CELLS, n[1][:length]] if _has_cells(n) else n for n in self.layout.notes]
        layout = self.layout._replace(length=min(length, len(self)), notes=notes)
        return Table(layout, None, [array.slice(0, length) for array in self.arrays])

    def types(self) -> dict[Hashable, str]:
        """Of each column that rows have, as its library calls it."""
        for_pandas, notes = self.layout.library == "pandas", self.layout.notes
        return {
            key: columns.type_name(self.arrays[at], notes[at], for_pandas=for_pandas)
            for at, key in self._keys().items()
        }

    def row_number_keys(self) -> list[Hashable]:
        """Those under which `whole` rows have what the sender calls row numbers."""
        keys, names = self._keys(whole=True), self.layout.names
        levels = range(self.layout.levels if self.layout.numbering == _ROW_NUMBERS else 0)
        return [keys[at] for at in levels if names[at] is None]

    def index_names(self) -> list[Hashable]:
        return [key for at, key in self._keys().items() if at < self.layout.levels]

    def texts(self) -> Iterator[Any]:
        """Plain data that has between it all the table's text and bytes, its names too."""
        yield [*self.layout.names, *self.layout.headings]
        for at, array in enumerate(self.arrays):
            if columns.may_hold_text(array, self.layout.notes[at]):
                yield [*self._cells(at), *_categories(array)]

    def changed(
        self,
        change: Callable[[Any], Any],
        *,
        fields: Collection[Any] = (),
        change_field: Callable[[Any, Any], Any] = lambda _, cell: cell,
        rename: Callable[[Any], Any] = lambda name: name,
    ) -> "Table":
        """With `change_field` applied to each cell of `fields`, and `change` to any other that
        may hold text. Itself, if nothing changes.
        """
        layout, arrays, notes = self.layout, [*self.arrays], [*self.layout.notes]
        keys, unchanged = self._keys(whole=True), set[str]()

        def change_cell(cell: Any) -> Any:
            if type(cell) is not str:
                return change(cell)
            if cell in unchanged:
                return cell
            if (new := change(cell)) == cell:
                unchanged.add(cell)
            return new

        for at, (name, array) in enumerate(zip(layout.names, self.arrays, strict=True)):
            spellings = (name, keys[at], *(name if type(name) is tuple else ()))
            field = next((each for each in spellings if each in fields), None)
            if field is None and not columns.may_hold_text(array, notes[at]):
                continue
            old = self._cells(at)
            if field is None:
                new = [*map(change_cell, old)]
                inner = {part.name for part in _inner_fields(array)}
                # A category that no row has is in the table all the same.
                unused = _categories(array)
                if new == old and inner.isdisjoint(fields) and change(unused) == unused:
                    continue
            else:
                new = [change_field(field, cell) for cell in old]
            for_pandas = layout.library == "pandas"
            arrays[at], notes[at] = columns.rebuilt(new, array, for_pandas=for_pandas)
            if at < layout.levels:
                layout = layout._replace(numbering=_LABELS, frequency=None)
        names = [*map(rename, self._pivoted_names(fields, change_field))]
        headings = [*map(rename, layout.headings)]
        if len({*names[layout.levels :]}) < len(names) - layout.levels:
            names = [f"{name} ({at})" for at, name in enumerate(names)]
            headings = [None]
        is_same = all(new is old for new, old in zip(arrays, self.arrays, strict=True))
        if is_same and names == layout.names and headings == [*layout.headings]:
            return self
        return Table(layout._replace(names=names, notes=notes, headings=headings), None, arrays)

    def _pivoted_names(self, fields: Collection[Any], change: Callable[[Any, Any], Any]) -> Any:
        """A pivot makes a field's values the names of columns, under the field's own name."""
        layout, headings = self.layout, self.layout.headings
        yield from layout.names[: layout.levels]
        for name in layout.names[layout.levels :]:
            parts = zip(headings, name if len(headings) > 1 else [name], strict=True)
            new = tuple(change(field, part) if field in fields else part for field, part in parts)
            yield new if len(headings) > 1 else new[0]


def _inner_fields(array: Any) -> Iterator[Any]:
    for part in ipc.parts(array):
        yield from map(part.type.field, range(part.type.num_fields))


def _has_cells(note: columns.Note) -> bool:
    return note[:1] == [columns.CELLS]


def _categories(array: Any) -> list[Any]:
    dictionaries = (part.dictionary for part in ipc.parts(array) if hasattr(part, "dictionary"))
    return [each for part in dictionaries for each in columns.cells(part, [])]


def _quoted(name: object) -> str:
    return repr(name)[:80]


def _of_polars(series: Any) -> tuple[Any, columns.Note]:
    if str(series.dtype) in ("Object", "Int128", "UInt128"):  # Arrow has none of these
        return columns.from_cells(series.to_list())
    if series.dtype.is_nested() and "Categorical" in str(series.dtype):
        series = series.gather([*range(len(series))])  # or a slice has the whole's categories
    return columns.from_arrow(series.to_arrow())


def _of_pandas(frame: Any, layout: Layout) -> tuple[Layout, list[Any]]:
    index, given = frame.index, [column for _, column in frame.items()]
    layout = layout._replace(headings=[*frame.columns.names])
    is_default = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    if is_default and index.name is None:
        return layout, given
    unnamed = index.set_names([None] * index.nlevels)  # or a level named 0 passes for the first
    levels = [unnamed.get_level_values(at).set_names([name]) for at, name in enumerate(index.names)]
    levels = levels if index.nlevels > 1 or hasattr(index, "levels") else [index]
    own = [level for level in levels if level.name is None or level.name not in frame.columns]
    with integer_labels(keep=False) as labels:
        is_numbered = all(counts_rows(level, frame) for level in own)
    layout = layout._replace(
        names=[*index.names, *layout.names],
        levels=len(levels),
        numbering=_LABELS if not is_numbered else _INTEGERS if labels.were_met else _ROW_NUMBERS,
        frequency=getattr(index, "freqstr", None) if index.dtype.kind in "mM" else None,
    )
    return layout, [*levels, *given]


def _checked_layout(fields: object) -> Layout:
    match fields:
        case [
            str(library),
            int(length),
            list(names),
            list(notes),
            int(levels),
            0 | 1 | 2 as index,
            None | str() as frequency,
            [_, *_] as headings,
        ] if library in TYPES and length >= 0 and 0 <= levels <= len(names) == len(notes):
            with contextlib.suppress(TypeError):  # a name that cannot be a key
                hash((*names, *headings))
                is_unique = len({*names[levels:]}) == len(names) - levels
                is_simple = not levels and len(headings) == 1 and {*map(type, names)} <= {str}
                is_short = len(headings) < _MAX_DEPTH and len(frequency or "") < 40
                if is_unique and is_short and (library == "pandas" or is_simple):
                    return Layout(library, length, names, notes, levels, index, frequency, headings)
    raise BadTable("has a layout of the wrong shape")


# Tables inside other plain data


def holds_table(value: Any) -> bool:
    """A level at a time, at the collector's speed."""
    level = [value]
    for _ in range(_MAX_DEPTH):
        kinds = {*map(type, level)}
        if Table in kinds:
            return True
        if kinds.isdisjoint(_HOLDERS):
            break
        holders = level if kinds <= _HOLDERS else [i for i in level if type(i) in _HOLDERS]
        level = gc.get_referents(*holders)
    return False


def map_tables(value: Any, change: Callable[[Table], Any]) -> Any:
    """Plain data with each table changed. Itself, if it has none."""

    def mapped(value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            return {key: mapped(item) for key, item in value.items()}
        if kind in _HOLDERS:
            return kind(map(mapped, value))
        return change(value) if kind is Table else value

    return mapped(value) if holds_table(value) else value


def as_native(value: Any) -> Any:
    """Plain data as code, a tool or the user gets it."""
    return map_tables(value, Table.native)


def as_rows(value: Any, *, whole: bool = False, labelled: bool = True) -> Any:
    return map_tables(value, lambda table: table.rows(whole=whole, labelled=labelled))


def for_libraries(value: Any, libraries: Collection[str]) -> Any:
    """Plain data for a side that can read only the tables of those."""
    return map_tables(value, lambda t: t if t.layout.library in libraries else t.rows())
