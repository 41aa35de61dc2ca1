import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enactor import UsageError
from enactor.serve._http.errors import ApiError
from enactor.serve._http.guard import Rate, parse
from tests.support.command_line import load_config

TEXT = st.lists(st.sampled_from([*'[]{}"\\a😀', "ud800", "u0000"])).map("".join)
VALUES = st.recursive(
    TEXT | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


def depth_of(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@given(VALUES, st.booleans())
def test_nesting_is_counted_exactly(value, as_ascii):
    body = json.dumps([value], ensure_ascii=as_ascii).encode()
    assert parse(body, depth_of(value) + 1) == [value]
    with pytest.raises(ApiError, match="nesting"):
        parse(body, depth_of(value))


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", '"', "a"])).map("".join))
def test_only_lone_surrogates_are_refused(text):
    body = json.dumps(text).encode()
    if any("\ud800" <= character <= "\udfff" for character in json.loads(body)):
        with pytest.raises(ApiError, match="surrogate"):
            parse(body, 1)
    else:
        assert parse(body, 1) == json.loads(body)


def test_a_conversation_may_hold_a_nul():
    assert parse(rb'"\u0000"', 1, allows_nul=True) == "\0"


def test_a_rate_refills_evenly_and_saves_no_more_than_a_minute():
    rate = Rate(2)
    for now in (0, 0, 30, 1000, 1000):
        rate.spend("a", now)
    with pytest.raises(ApiError) as refused:
        rate.spend("a", 1010.5)
    assert (refused.value.status, refused.value.headers) == (429, {"Retry-After": "20"})
    rate.spend("b", 1010.5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("live_session = 1", r"Did you mean `live_sessions` in \[serve\]"),
        ("body_bytes = 1.5", "positive whole number"),
        ("idle_seconds = nan", "positive number"),
        ("drain_seconds = 0", "positive number"),
        ("nesting = 5000", "at most"),
    ],
)
def test_the_table_is_checked(tmp_path, line, message):
    (path := tmp_path / "enactor.toml").write_text(f"[serve]\n{line}")
    with pytest.raises(UsageError, match=message):
        load_config(path)
