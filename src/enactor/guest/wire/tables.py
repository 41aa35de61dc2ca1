"""numpy and pandas values. Neither library is imported unless the value's owner did so."""

import datetime as dt
import sys
from typing import Any


def simplify_data(value: Any) -> Any:
    """`value` with a built-in type as its outermost layer, or raise TypeError."""
    pandas = sys.modules.get("pandas")
    if pandas is not None:
        if value is pandas.NaT or value is pandas.NA:
            return None
        if isinstance(value, pandas.DataFrame):
            return _rows(value)
        if isinstance(value, pandas.Series) and not _counts_rows(value.index):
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


def _counts_rows(index: Any) -> bool:
    return index.name is None and index.dtype.kind in "iu"


def _rows(table: Any) -> Any:
    """An index is data unless it only counts the rows: `describe()` means nothing without it."""
    if not table.columns.is_unique:
        raise TypeError("DataFrame with repeated column names")
    names = enumerate(table.index.names)
    levels = [level for level, name in names if name is None or name not in table.columns]
    if all(_counts_rows(table.index.get_level_values(level)) for level in levels):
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
