"""A table arrives with all of its values, unchanged, and with no others."""

import datetime as dt
import time
from decimal import Decimal

import dateutil.tz
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from enactor import Session, Tool, tool
from enactor.guest.wire.values import decode_untrusted, encode
from enactor.tools import shape_of
from tests.tables.kit import assert_same, giving, taking

SECRET = int.from_bytes(b"SECRET!!", "little")
NULL_FIRST = pa.py_buffer(b"\x02")


def crossed(table, library=None):
    return decode_untrusted(encode(table)).native(library)


def hiding_first(array):
    return pa.Array.from_buffers(array.type, 2, [NULL_FIRST, *array.buffers()[1:]])


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": ["b", "SECRET"]}).head(1),
        pd.DataFrame({"a": pd.Categorical(["b"], pd.Index(["b", "SECRET"])[:1])}),
        pd.DataFrame({"a": [SECRET, 1]}, dtype="Int64").where(lambda t: t == 1),
        pl.DataFrame({"a": [SECRET, 1]}).select(pl.when(pl.col("a") == 1).then("a")),
        pl.DataFrame({"a": [1, SECRET]}).head(1),
        pl.DataFrame({"a": [["b"], ["SECRET"]]}, {"a": pl.List(pl.Categorical)}).head(1),
        pl.DataFrame({"a": [["SECRET"]]}, {"a": pl.List(pl.Categorical)}).head(0),
        pa.table({"a": ["b", "SECRET"], "n": [1, SECRET], "l": [["b"], ["SECRET"]]}).slice(0, 1),
        pa.table({"a": [b"b", b"SECRET"], "r": [{"a": "b"}, {"a": "SECRET"}]}).slice(0, 1),
        pa.table({"a": hiding_first(pa.array(["SECRET", "b"]))}),
        pa.table({"a": pa.ListArray.from_arrays([0, 2], hiding_first(pa.array([SECRET, 1])))}),
        pa.table(
            {"a": pa.StructArray.from_arrays([["SECRET", "b"]], "a", mask=pa.array([True, False]))}
        ),
    ],
)
def test_what_was_cut_off_or_blanked_stays_behind(table):
    assert b"SECRET" not in encode(table)
    assert_same(crossed(table), table)


def test_levels_named_by_numbers_keep_their_places():
    table = pd.DataFrame([["a", 1, 2.0], ["b", 3, 4.0]]).set_index([1, 0])
    assert_same(crossed(table), table)


def test_a_polars_column_with_no_name():
    assert crossed(pl.DataFrame({"": [1]})).columns == [""]


@pytest.fixture
def in_berlin(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("months", [[7], [1, 7]])
@pytest.mark.parametrize(
    "zone",
    [
        dateutil.tz.tzlocal,
        lambda: dateutil.tz.tzoffset("CEST", 7200),
        lambda: dateutil.tz.tzoffset("EST", 36000),
    ],
)
def test_dateutils_zones_keep_the_time_of_day(in_berlin, zone, months):
    times = [dt.datetime(2020, month, 1, 12) for month in months]
    column = pd.DatetimeIndex(times).tz_localize(zone())
    got = crossed(pd.DataFrame({"at": column}))["at"]
    assert [each.isoformat() for each in got] == [each.isoformat() for each in column]


def test_another_library_gets_the_values_with_their_types():
    gappy = {"id": [2**60 + 1, None], "flag": [True, None]}
    expected = pd.DataFrame({"id": pd.array(gappy["id"]), "flag": pd.array(gappy["flag"])})
    assert_same(crossed(pl.DataFrame(gappy), "pandas"), expected)
    rich = {"money": [Decimal("1.10"), None], "tags": [["a"], []], "text": ["a", None]}
    objects = pd.DataFrame(rich | {"text": ["a", float("nan")]}, dtype=object)
    assert_same(crossed(objects, "pyarrow"), pa.table(rich))
    assert_same(crossed(objects, "polars"), pl.from_arrow(pa.table(rich)))
    with pytest.raises(ValueError, match="two columns would have one name"):
        crossed(pd.DataFrame({1: [1], "1": [2]}), "pyarrow")


def test_private_dates_come_back_as_dates_and_no_tokens_are_text():
    got, born = [], pd.DataFrame({"born": [dt.datetime(1990, 1, 2), None]}, dtype="datetime64[us]")
    tools = [
        giving(born, sensitive=["born"]),
        giving(pl.DataFrame(schema={"born": pl.Date}), sensitive=["born"], name="nobody"),
        taking(pd.DataFrame, got, reveals=["table"]),
    ]
    with Session(tools, preload=["pandas"]) as session:
        assert session.run("save(load())\nnobody()").value.schema == {"born": pl.String}
    assert_same(got[0], born)


def test_a_result_that_is_declared_as_a_list_is_rows():
    rows = [{"city": "Oslo"}]
    table = pd.DataFrame(rows)

    def listed() -> list[dict]:
        return table

    def inside() -> tuple[list[dict], pd.DataFrame, dict]:
        return table, table, {"t": table}

    sale = {"type": "object", "properties": {"city": {"type": "string"}}}
    declared = Tool.from_schema(
        "declared",
        "The sales.",
        {"type": "object"},
        lambda _: table,
        output_schema={"type": "array", "items": sale},
    )
    with Session([tool(listed), tool(inside), declared], preload=["pandas"]) as session:
        assert "city: " in session.run("search_tools('declared')[0]['stub']").value
        first, second, (third, frame, held) = session.run("listed(), declared(), inside()").value
    assert first == second == third == rows
    assert_same(frame, table)
    assert_same(held["t"], table)


@pytest.mark.parametrize("length", [0, 1, 2])
def test_a_search_names_the_columns_of_a_short_table(length):
    table = decode_untrusted(encode(pd.DataFrame({"margin": [1] * length}, dtype="int8")))
    assert "margin: int8" in shape_of(table)
    assert "margin" not in shape_of(table, is_own=False)
