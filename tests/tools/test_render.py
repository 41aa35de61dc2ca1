import datetime as dt
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from enactor.tools import shape, to_jsonable, to_text

TEXT = st.text(st.characters() | st.just("\ud800"), max_size=5)
JSON_SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT
SCALARS = JSON_SCALARS | st.floats() | st.binary() | st.datetimes() | st.timedeltas() | st.uuids()
PLAIN = st.recursive(
    SCALARS | st.decimals() | st.sets(SCALARS, max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(SCALARS, inner),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('é "x"', 'é "x"'),
        ({"a": ["é", None]}, '{"a":["é",null]}'),
        ([dt.datetime(2024, 1, 2), Decimal("0.10")], '["2024-01-02T00:00:00","0.10"]'),
        (bytes([0, 200, 255]), '{"base64":"AMj/"}'),
        ([float("nan"), 2**70], "[NaN,1180591620717411303424]"),
        ({1: "a", (1, 2): "b"}, '{"1":"a","[1,2]":"b"}'),
        ({1: "a", "1": "b"}, '[[1,"a"],["1","b"]]'),
        ({10, 9}, "[9,10]"),
        (["\ud800"], '["\\ud800"]'),
    ],
    ids=range(9),
)
def test_text(value, text):
    assert to_text(value) == text


def test_an_int_too_long_for_json_keeps_its_digits():
    assert json.loads(to_text(10**5000)) == "1" + "0" * 5000


@given(PLAIN)
def test_any_plain_value_renders(value):
    assert to_text(value).encode().decode() == to_text(value)
    strict = json.dumps(to_jsonable(value), allow_nan=False, ensure_ascii=False).encode()
    assert json.loads(strict) == to_jsonable(value)
    assert 0 < len(shape(value)) < 700


@given(st.timedeltas(dt.timedelta(-9999), dt.timedelta(9999)))
def test_a_duration_can_be_passed_back(span):
    assert TypeAdapter(dt.timedelta).validate_python(to_jsonable(span)) == span


@pytest.mark.parametrize(
    ("value", "summary"),
    [
        ([{"id": 1, "name": "x"}] * 2000, "list[{id: int, name: str}] (2,000 items)"),
        ([{"a": None}, {"a": 1, "b": []}], "list[{a: int | None, b?: list}] (2 items)"),
        ({"ann@example.com": 1.5}, "dict[str, float] (1 item)"),
        ({"total": Decimal(1)}, "{total: Decimal}"),
        ("secret", "str (6 characters)"),
    ],
)
def test_shape(value, summary):
    assert shape(value) == summary


def test_the_shape_of_endless_data_is_short():
    endless = {}
    endless.update(dict.fromkeys("abcdefghijklmnopqrst", endless))
    assert len(shape([endless] * 10**5)) < 700
