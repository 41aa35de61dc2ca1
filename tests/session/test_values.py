"""Values between tools, code and the host."""

import dataclasses
import datetime as dt
from collections import Counter
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgpack
import pydantic
import pytest

from enactor import Session, tool


@dataclasses.dataclass(frozen=True)
class Point:
    x: int


class Price(pydantic.BaseModel):
    at: dt.datetime
    amount: Decimal


def giving(value):
    return tool(lambda: value, name="give", effect="read")


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_plain_values_cross_every_way_as_themselves():
    values = [2**70, float("nan"), bytes([0, 200, 255]), {1: "a"}, "\ud800\0", (1, {2})]
    values += [dt.date(2025, 1, 2), dt.time(3), dt.timedelta(4), Decimal("0.10"), UUID(int=5)]

    def echo(value: Any) -> Any:
        return value

    with Session([giving(values), echo]) as session:
        assert session.run("ascii(give())").value == ascii(values)
        assert repr(session.run("echo(give())").value) == repr(values)
        assert repr(session.call("echo", {"value": values}).value) == repr(values)


def test_rich_values_arrive_as_dicts_by_both_routes():
    price = Price(at=dt.datetime(2025, 1, 2), amount=Decimal("0.10"))
    expected = repr([dict(price), {"x": 1}, {"a": 2}])
    with Session([giving([price, Point(1), Counter("aa")])]) as session:
        assert session.run("repr(give())").value == expected
        assert repr(session.call("give").value) == expected


def test_numpy_and_pandas_values_cross_as_data():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1, 2]})

    def repeat(rows: list[dict[str, int]], times: int) -> list[dict[str, int]]:
        return rows * times

    with Session([giving([frame, frame["a"].sum()]), repeat]) as session:
        table, total = session.run("give()").value
        assert (table.equals(frame), total) == (True, 3)
        code = "import numpy, pandas\nrepeat(pandas.DataFrame({'a': [1]}), numpy.int64(3))"
        assert session.run(code).value == [{"a": 1}] * 3


@pytest.mark.parametrize(
    "value", [object(), {Point(1): 2}, {Point(1)}, msgpack.Timestamp(1), nested(200)], ids=type
)
def test_what_cannot_cross_is_an_error_that_names_the_field(value):
    def take(given: Any) -> None:
        raise AssertionError

    with Session([giving({"field": value}), take]) as session:
        for result in (session.run("give()"), session.call("give")):
            assert [call.status for call in result.calls] == ["error"]
            assert "give ran, but its result['field']" in result.error
        result = session.call("take", {"given": value})
        assert result.calls[0].status == "invalid"
        assert "arguments['given']" in result.error
