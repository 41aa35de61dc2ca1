"""Tables with every kind of column, and tools that take and give them."""

import datetime as dt
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa

from enactor import tool

NOON = dt.datetime(2025, 1, 2, 12)


def pandas_frame():
    return pd.DataFrame(
        {
            "small": pd.array([1, 2], dtype="int8"),
            "gaps": pd.array([2**60 + 1, None], dtype="Int64"),
            "flag": pd.array([True, None], dtype="boolean"),
            "share": pd.array([0.5, None], dtype="Float32"),
            "real": [1.5, float("nan")],
            "text": ["x", None],
            "nullable": pd.array(["x", None], dtype="string"),
            "objects": pd.Series(["x", None], dtype=object),
            "mixed": [{"a": (1, 2)}, UUID(int=7)],
            "money": [Decimal("1.10"), Decimal("2.5")],
            "day": [NOON.date(), None],
            "size": pd.Categorical(["s", None], ["s", "m", "l"], ordered=True),
            "bin": pd.cut([1, 5], [0, 2, 4]),
            "month": pd.PeriodIndex(["2020-01", None], freq="M"),
            "at": pd.to_datetime(["2020-01-01 00:00:00.000000001", None]).tz_localize("Asia/Tokyo"),
            "took": pd.to_timedelta([1, None], unit="s"),
            "arrow": pd.array([1, None], dtype="int32[pyarrow]"),
        }
    )


def pandas_frames():
    small = pd.DataFrame({"k": ["x", "y", "y"], "j": [7, 8, 9], "n": [1.0, 2.0, 3.0]})
    return [
        pandas_frame(),
        pandas_frame().iloc[:0],
        pandas_frame().set_index("month"),
        pandas_frame().set_index("size"),
        small.set_index(["k", "j"]),
        small.set_index("k", drop=False),
        small[small.n > 1],
        small.set_index(pd.date_range(NOON, periods=3)),
        small.groupby("k").agg({"n": ["min", "max"]}),
        small.pivot(index="k", columns="j", values="n"),
        small.describe(),
        pd.DataFrame(index=range(3)),
        pd.DataFrame([[1, 2]]),
    ]


def polars_frame():
    return pl.DataFrame(
        {
            "n": pl.Series([1, None], dtype=pl.UInt8),
            "text": ["x", None],
            "kind": pl.Series(["a", "b"], dtype=pl.Categorical),
            "size": pl.Series(["m", None], dtype=pl.Enum(["s", "m"])),
            "money": [Decimal("1.10"), None],
            "at": pl.Series([NOON, None]).dt.replace_time_zone("Europe/Oslo"),
            "tags": [["a"], []],
            "record": [{"a": 1, "b": "x"}, None],
        }
    )


def arrow_table():
    return pa.table(
        {
            "n": pa.chunked_array([[1], [None]], pa.int16()),
            "text": ["x", None],
            "kind": pa.array(["a", "a"]).dictionary_encode(),
            "id": pa.array([UUID(int=7).bytes, None], pa.uuid()),
            "pairs": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
            "days": [[NOON.date()], []],
        }
    )


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(got, expected)
    elif isinstance(expected, pl.DataFrame):
        polars.testing.assert_frame_equal(got, expected)
    else:
        assert got.equals(expected)


def giving(table, **options):
    def load():
        """A table."""
        return table

    load.__annotations__["return"] = type(table)
    return tool(load, effect="read", **options)


def taking(kind, got, **options):
    def save(table):
        """Keep a table."""
        got.append(table)

    save.__annotations__["table"] = kind
    return tool(save, **options)
