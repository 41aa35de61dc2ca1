"""Values of numpy, pandas, Polars and Arrow as lists and dicts, and so a table that must be rows.

None of them is imported unless the value's owner did so.
"""

import datetime as dt
import sys
from collections.abc import Mapping
from typing import Any

from .row_numbers import counts_rows

# Among a call's keywords: its `[args, kwargs]` again, for parameters that cannot hold labels.
UNLABELLED = "<without labels>"

COLUMNAR = ("polars", "pyarrow")
_TO_PYTHON = ("to_dicts", "to_list", "to_pylist", "as_py")  # their tables, columns and cells


def unlabelled_call(kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]] | None:
    match kwargs.get(UNLABELLED):
        case [list(args), dict(keywords)]:
            return args, keywords
    return None


def simplify_data(value: Any) -> Any:
    """`value` with a built-in type as its outermost layer, or raise TypeError."""
    if is_label(value):
        return str(value) if not hasattr(value, "rollforward") else value.freqstr
    if type(value).__module__.partition(".")[0] in COLUMNAR:
        return _from_columnar(value)
    pandas = sys.modules.get("pandas")
    if pandas is not None:
        if value is pandas.NaT or value is pandas.NA:
            return None
        if isinstance(value, pandas.DataFrame):
            return _rows(value)
        if isinstance(value, pandas.Series) and not counts_rows(value.index, value):
            return value.to_dict() if value.index.is_unique else list(value.items())
    if isinstance(value, dt.datetime | dt.timedelta):
        return value
    if not hasattr(value, "tolist"):
        raise TypeError(type(value).__name__)
    is_numpy = type(value).__module__.partition(".")[0] == "numpy"
    converted = _from_numpy(value) if is_numpy and hasattr(value, "dtype") else value.tolist()
    if type(converted) is type(value):
        raise TypeError(type(value).__name__)
    return converted


def is_label(value: object) -> bool:
    """A period, a bin, an offset or a dtype. It crosses as text, which can be a key too."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if numpy and isinstance(value, numpy.dtype):
        return True
    return pandas is not None and isinstance(
        value,
        pandas.Period
        | pandas.Interval
        | pandas.offsets.BaseOffset
        | pandas.api.extensions.ExtensionDtype,
    )


def _from_columnar(value: Any) -> Any:
    kind = type(value)
    if hasattr(kind, "column_names") and len(set(value.column_names)) < len(value.column_names):
        raise TypeError(f"{kind.__name__} with repeated column names")
    for method in _TO_PYTHON:
        if hasattr(kind, method):
            return getattr(value, method)()
    raise TypeError(kind.__name__)


def _rows(table: Any) -> Any:
    """An index is data unless it only counts the rows: `describe()` means nothing without it."""
    if not table.columns.is_unique:
        raise TypeError("DataFrame with repeated column names")
    names = enumerate(table.index.names)
    levels = [level for level, name in names if name is None or name not in table.columns]
    if all(counts_rows(table.index.get_level_values(level), table) for level in levels):
        return table.to_dict("records")
    return table.reset_index(levels).to_dict("records")


def _from_numpy(value: Any) -> Any:
    if fields := value.dtype.names:  # `tolist` would drop the names
        return list(value) if value.ndim else {name: value[name] for name in fields}
    if value.dtype.kind in "mM":  # `tolist` gives bare ints for units that Python lacks
        kind, _, unit = str(value.dtype).partition("[")
        if kind == "timedelta64" and unit.endswith(("Y]", "M]")):
            raise TypeError("timedelta64 of months or years")
        if unit.endswith(("ns]", "ps]", "fs]", "as]")):
            value = value.astype(f"{kind}[us]")
    return value.tolist()
