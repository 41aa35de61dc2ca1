"""A column as an Arrow array and a note, and back.

The note says what Arrow's type leaves out, such as which of pandas' types of text it had. It is
one of the few forms below, and stands in for pandas' own metadata, which is never read.
"""

import contextlib
import datetime as dt
import math
from typing import Any

from . import ipc

Note = list[Any]
CELLS = "cells"  # the note holds the values, as plain data: Arrow has no one type for them
_TIMES = (dt.datetime, dt.timedelta)
_EXTENSIONS = {"arrow.uuid": "uuid", "arrow.json": "json_", "arrow.bool8": "bool8"}


def from_arrow(column: Any) -> tuple[Any, Note]:
    array = ipc.whole(column)
    if (name := getattr(array.type, "extension_name", None)) in _EXTENSIONS:
        return ipc.narrowed(array.storage), ["extension", name]
    return ipc.narrowed(array), []


def to_arrow(array: Any, note: Note) -> Any:
    import pyarrow as pa

    match note:
        case ["extension", name]:
            options = [array.type] if name == "arrow.json" else []
            return pa.ExtensionArray.from_storage(getattr(pa, _EXTENSIONS[name])(*options), array)
        case ["cells" | "period" | "interval", *_] | ["category", ["period" | "interval", *_]]:
            return pa.array(cells(array, note))
    return array


def to_polars(name: str, array: Any, note: Note) -> Any:
    import polars as pl

    if note[:1] == [CELLS]:
        return pl.Series(name, note[1], dtype=pl.Object)
    series = pl.Series(name, array if note[:1] == ["extension"] else to_arrow(array, note))
    if getattr(array.type, "ordered", False) and series.dtype == pl.Categorical:
        return series.cast(pl.String).cast(pl.Enum(array.dictionary.to_pylist()))
    return series


def typed(array: Any, note: Note) -> tuple[Any, Note]:
    """For another library, where decimals or lists have a type and NaN is no gap among text."""
    if note[:1] != [CELLS]:
        return array, note
    values = [None if type(cell) is float and math.isnan(cell) else cell for cell in note[1]]
    new = rebuilt(values, array, for_pandas=False)
    return (array, note) if new[1][:1] == [CELLS] else new


def keeping_gaps(array: Any, note: Note) -> Note:
    """For another library's column: left to itself, pandas rounds integers with gaps to floats."""
    import pyarrow as pa

    is_exact = pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)
    return ["masked"] if is_exact and array.null_count and not note else note


def from_cells(values: list[Any]) -> tuple[Any, Note]:
    import pyarrow as pa

    return pa.nulls(len(values)), [CELLS, values]


def from_pandas(column: Any) -> tuple[Any, Note]:
    """`column` is a Series or an Index."""
    import pandas as pd
    import pyarrow as pa

    dtype, values = column.dtype, column.array
    if isinstance(dtype, pd.CategoricalDtype):
        categories, note = from_pandas(dtype.categories)
        if note[0] != CELLS:
            codes = pa.array(values.codes, mask=values.codes < 0)
            array = pa.DictionaryArray.from_arrays(codes, categories, ordered=bool(dtype.ordered))
            return array, ["category", note]
    elif isinstance(dtype, pd.PeriodDtype):
        return pa.array(values.asi8, mask=values.isna()), ["period", dtype.name]
    elif isinstance(dtype, pd.IntervalDtype):
        ends = [from_pandas(end)[0] for end in (values.left, values.right)]
        array = pa.StructArray.from_arrays(ends, ["left", "right"], mask=pa.array(values.isna()))
        return array, ["interval", dtype.closed]
    elif isinstance(dtype, pd.ArrowDtype):
        array, note = from_arrow(pa.array(values))
        return array, note or ["arrow"]
    elif isinstance(dtype, pd.StringDtype):
        with contextlib.suppress(UnicodeError):
            return ipc.whole(pa.array(values)), ["string" if dtype.na_value is pd.NA else "str"]
    elif isinstance(
        values, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray
    ):
        return pa.array(values), ["masked"]
    elif isinstance(dtype, pd.SparseDtype):
        return from_pandas(pd.Series(values.to_dense()))
    else:
        return _from_numpy(column)
    return from_cells(column.tolist())


def _from_numpy(column: Any) -> tuple[Any, Note]:
    import pandas as pd
    import pyarrow as pa

    if (dtype := column.dtype).kind in "mM":
        if type(getattr(dtype, "tz", None)).__name__ in ("tzlocal", "tzoffset", "tzfile"):
            return _from_dateutil(column)
        return pa.array(column, from_pandas=True), ["numpy"]
    if dtype.kind in "biuf" and dtype.itemsize <= 8:
        numbers = column.to_numpy()
        return pa.array(numbers.astype(numbers.dtype.newbyteorder("="), copy=False)), ["numpy"]
    if pd.api.types.infer_dtype(column, skipna=True) in ("string", "date"):
        objects = column.to_numpy()
        # Arrow would cut a datetime among dates short, and make None of every kind of gap.
        if len({*map(type, objects)} - {type(None)}) == 1:
            with contextlib.suppress(ValueError, TypeError):
                return ipc.whole(pa.array(objects, from_pandas=False)), ["object"]
    return from_cells(column.tolist())


def _from_dateutil(column: Any) -> tuple[Any, Note]:
    """Arrow takes such a zone's abbreviation for its name, which may be none or another zone's."""
    import pandas as pd
    import pyarrow as pa

    times = pd.DatetimeIndex(column)
    on_the_wall = times.tz_localize(None)
    with contextlib.suppress(ValueError, LookupError, AttributeError, TypeError):
        array = pa.array(times, from_pandas=True)
        if pd.DatetimeIndex(array.to_pandas()).tz_localize(None).equals(on_the_wall):
            return array, ["numpy"]
    offsets = (on_the_wall - times.tz_convert(None)).dropna().unique()
    if len(offsets) > 1:
        return from_cells(times.tolist())
    zone = dt.timezone(offsets[0].to_pytimedelta()) if len(offsets) else dt.UTC
    return pa.array(times.tz_convert(zone), from_pandas=True), ["numpy"]


def to_pandas(array: Any, note: Note) -> Any:
    """A Series that owns its numbers, so that it can be written to."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa

    values: Any
    match note:
        case ["cells", list(items)]:
            return pd.Series(np.fromiter(items, object, len(items)), dtype=object, copy=False)
        case ["object"]:
            return pd.Series(array.to_pylist(), dtype=object)
        case ["category", list(inner)]:
            categories = pd.Index(to_pandas(array.dictionary, inner))
            codes = array.indices.cast(pa.int64()) if array.null_count else array.indices
            codes = codes.fill_null(-1) if array.null_count else codes
            values = pd.Categorical.from_codes(
                codes.to_numpy().copy(), categories, array.type.ordered
            )
        case ["period", str(name)]:
            ordinals = array.fill_null(pd.NaT.value).to_numpy().copy()
            values = pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(name))
        case ["interval", str(closed)]:
            left, right = (to_pandas(end, []) for end in array.flatten())
            values = pd.arrays.IntervalArray.from_arrays(left, right, closed)
        case ["string"]:
            values = pd.StringDtype().__from_arrow__(array)
        case ["masked"]:
            kind = "boolean" if array.type == pa.bool_() else np.dtype(array.type.to_pandas_dtype())
            name = str(kind).replace("uint", "UInt").replace("int", "Int").replace("fl", "Fl")
            values = pd.api.types.pandas_dtype(name).__from_arrow__(array).copy()
        case ["arrow"] | ["extension", _]:
            values = pd.arrays.ArrowExtensionArray(to_arrow(array, note))
        case _:
            series = array.to_pandas(use_threads=False)
            return series if ipc.is_text(array.type) else series.copy()
    return pd.Series(values, copy=False)


def fits(array: Any, note: object) -> bool:
    """Whether it is a note that this array could have, so that all who read the two agree."""
    import pyarrow as pa

    kind, types = array.type, pa.types
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    is_string = types.is_string(kind) or types.is_large_string(kind)
    match note:
        case [] | ["arrow"]:
            is_fitting = True
        case ["extension", str(name)]:
            is_fitting = name in _EXTENSIONS
        case ["cells", list(items)]:
            is_fitting = types.is_null(kind) and len(items) == len(array)
        case ["numpy"]:
            is_fitting = types.is_temporal(kind) or (is_number and not array.null_count)
        case ["masked"]:
            is_fitting = is_number
        case ["object" | "str" | "string" as name]:
            is_fitting = is_string or (name == "object" and types.is_date(kind))
        case ["category", list(inner)] if types.is_dictionary(kind):
            is_fitting = inner[:1] != [CELLS] and fits(array.dictionary, inner)
        case ["period", str(name)]:
            is_fitting = types.is_int64(kind) and len(name) < 40
        case ["interval", str()] if types.is_struct(kind):
            is_fitting = [field.name for field in kind] == ["left", "right"]
        case _:
            is_fitting = False
    return type(note) is list and is_fitting


def cells(array: Any, note: Note) -> list[Any]:
    """Its values as they stand in rows. A gap is None, unless it is a float's NaN."""
    import pyarrow as pa

    match note:
        case ["cells", list(items)]:
            return items
        case ["category", list(inner)]:
            categories = cells(array.dictionary, inner)
            return [None if at is None else categories[at] for at in array.indices.to_pylist()]
        case ["period" | "interval", _]:
            with contextlib.suppress(ImportError):
                labels = zip(to_pandas(array, note), array.is_valid().to_pylist(), strict=True)
                return [str(label) if is_valid else None for label, is_valid in labels]
        case ["extension", _]:
            array = to_arrow(array, note)
    if not pa.types.is_temporal(kind := array.type):
        return [*array.to_pylist()]
    if getattr(kind, "unit", None) == "ns":
        array = array.cast(_in_microseconds(kind), safe=False)
    try:
        return [*array.to_pylist()]
    except (ValueError, OverflowError, LookupError):  # beyond the year 9999, say
        numbers = array.view(pa.int32() if kind.bit_width == 32 else pa.int64()).to_pylist()
        return [None if number is None else f"{number} as {array.type}" for number in numbers]


def _in_microseconds(kind: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")


def may_hold_text(array: Any, note: Note) -> bool:
    """Or bytes."""
    kinds = (part.type for part in ipc.parts(array))
    return note[:1] == [CELLS] or any(
        ipc.is_text(kind) or kind.num_fields or "binary" in str(kind) for kind in kinds
    )


def rebuilt(values: list[Any], like: Any, *, for_pandas: bool) -> tuple[Any, Note]:
    """A column of these values in place of `like`, with a type if they have one between them."""
    import pyarrow as pa

    kinds = {*map(type, values)} - {type(None)}
    if kinds <= {str}:
        with contextlib.suppress(UnicodeError):
            array = pa.array(values, like.type if "string" in str(like.type)[:12] else pa.string())
            if not pa.types.is_dictionary(like.type):
                return array, ["str"] if for_pandas else []
            return array.dictionary_encode(), ["category", ["str"]] if for_pandas else []
    elif kinds == {dt.datetime} and len({cell.tzinfo for cell in values if cell}) > 1:
        pass  # Arrow would move them all to the zone of the first
    elif len(kinds) == 1 and not (for_pandas and kinds - {int, float, bool, *_TIMES}):
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            array, note = from_arrow(pa.array(values))
            if not for_pandas:
                return array, note
            return array, ["masked" if array.null_count and kinds.isdisjoint(_TIMES) else "numpy"]
    return from_cells(values)


def type_name(array: Any, note: Note, *, for_pandas: bool) -> str:
    if note[:1] == [CELLS]:
        return "object"
    if for_pandas:
        with contextlib.suppress(ImportError):
            return str(to_pandas(array.slice(0, 0), note).dtype)
    kind = array.type
    return "category" if hasattr(kind, "index_type") else str(kind).replace("large_", "")
