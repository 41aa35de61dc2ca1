import dataclasses
import datetime as dt
import enum
import re
import struct
from collections import Counter, OrderedDict, defaultdict, namedtuple
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enactor.guest.wire.frames import FrameReader, Kind, frame
from enactor.guest.wire.tables import as_rows
from enactor.guest.wire.values import (
    MAX_DEPTH,
    CannotCross,
    Malformed,
    check_size,
    decode,
    decode_untrusted,
    encode,
    encode_foreign,
)

TUPLE, SET, DATETIME, TIMEDELTA, DECIMAL = 1, 2, 5, 8, 9
SCALAR_TYPES = {type(None), bool, int, float, str, bytes, Decimal, UUID}
SCALAR_TYPES |= {dt.datetime, dt.date, dt.time, dt.timedelta}


def exact(value):
    """A form that is equal only for plain data of the same types and contents."""
    kind = type(value)
    if kind is dict:
        return kind, [(exact(key), exact(item)) for key, item in value.items()]
    if kind in (list, tuple):
        return kind, [exact(item) for item in value]
    if kind in (set, frozenset):
        return kind, sorted(repr(exact(item)) for item in value)
    assert kind in SCALAR_TYPES
    return kind, hex(value) if kind is int else repr(value)


def assert_arrives_as(value, expected):
    data = encode(value)
    assert exact(as_rows(decode(data))) == exact(as_rows(decode_untrusted(data))) == exact(expected)


def assert_plain_or_malformed(data):
    try:
        value = decode_untrusted(data)
    except Malformed:
        return
    assert exact(value)


def tagged(tag, payload):
    return msgpack.packb(msgpack.ExtType(tag, payload))


def nested(wrap, depth, value=None):
    for _ in range(depth):
        value = wrap(value)
    return value


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**200), 2**200),
    st.floats(allow_nan=False),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
    st.dates(),
    st.times().map(lambda time: time.replace(fold=0)),
    st.datetimes().map(lambda moment: moment.replace(fold=0)),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.uuids(),
)
keys = scalars | st.tuples(scalars, scalars) | st.frozensets(scalars, max_size=2)
values = st.recursive(
    keys | st.sets(keys, max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=6,
)


@given(values)
def test_plain_data_crosses_as_itself(value):
    assert_arrives_as(value, value)


@pytest.mark.parametrize(
    "value",
    [
        [2**64 - 1, 2**64, -(2**63), -(2**63) - 1, 10**5000],
        [float("nan"), float("-inf"), -0.0],
        ["\ud800", "\ud83d\ude00", bytes([0, 200, 255])],
        [Decimal("0.10"), Decimal("NaN"), Decimal("-0")],
        {1: "a", None: "b", (1, 2): "c", b"k": "d"},
        [(), set(), frozenset()],
        dt.datetime(2025, 1, 2, tzinfo=dt.UTC),
        dt.time(1, 2, tzinfo=dt.timezone(dt.timedelta(hours=5, minutes=30))),
        dt.datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        nested(lambda inner: [inner], MAX_DEPTH),
    ],
)
def test_edge_values_cross_as_themselves(value):
    assert_arrives_as(value, value)


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


@dataclasses.dataclass
class Point:
    x: int
    colour: Colour


class Expense(pydantic.BaseModel):
    amount: Decimal
    filed: dt.datetime


NOON = dt.datetime(2025, 1, 2, 12)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Level.HIGH, 3),
        (Point(1, Colour.RED), {"x": 1, "colour": "red"}),
        (Expense(amount="0.10", filed=NOON), {"amount": Decimal("0.10"), "filed": NOON}),
        ([OrderedDict(a=1), Counter("a"), defaultdict(int, a=1)], [{"a": 1}] * 3),
        (namedtuple("Pair", "a b")(1, 2), (1, 2)),
        (bytearray(b"a"), b"a"),
    ],
)
def test_richer_values_arrive_plain(value, expected):
    assert_arrives_as(value, expected)


def test_numpy_values_arrive_as_numbers_and_lists():
    np = pytest.importorskip("numpy")
    assert_arrives_as([np.int64(3), np.float32(0.5), np.float64(2), np.True_], [3, 0.5, 2.0, True])
    assert_arrives_as({np.str_("k"): np.arange(4).reshape(2, 2)}, {"k": [[0, 1], [2, 3]]})
    assert_arrives_as(np.datetime64("2025-01-02T12", "ns"), NOON)


def test_the_rows_of_a_data_frame():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"id": ["a", "b"], "n": [1, 2], "at": [NOON, None]})
    rows = [{"id": "a", "n": 1, "at": NOON}, {"id": "b", "n": 2, "at": None}]
    assert_arrives_as(table, rows)
    assert_arrives_as(table.set_index("id"), rows)
    assert_arrives_as(table["n"], [1, 2])
    assert_arrives_as(table.groupby("id")["n"].sum(), {"a": 1, "b": 2})


def test_labels_are_kept_and_row_numbers_are_not():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"k": ["x", "x"], "j": [7, 8], "n": [1, 2]})
    assert_arrives_as(table[["n"]].agg(["max"]), [{"index": "max", "n": 2}])
    assert_arrives_as(table.loc[[1], ["n"]], [{"n": 2}])
    half_kept = table.set_index(["k", "j"], drop=False).drop(columns="j")
    assert_arrives_as(half_kept.head(1), [{"j": 7, "k": "x", "n": 1}])
    assert_arrives_as(table.set_index("k")["n"], [("x", 1), ("x", 2)])
    by_year = table[["n"]].set_index([table["k"], [2020, 2021]])
    assert_arrives_as(by_year.head(1), [{"k": "x", "level_1": 2020, "n": 1}])


def test_numpy_records_keep_their_names_and_times_their_meaning():
    np = pytest.importorskip("numpy")
    records = np.array([(1, NOON)], dtype=[("n", "i4"), ("at", "M8[ns]")])
    assert_arrives_as(records, [{"n": 1, "at": NOON}])
    assert_arrives_as(np.ma.array(records["at"]), [NOON])
    with pytest.raises(CannotCross, match="months or years"):
        encode(np.timedelta64(1, "M"))


def test_a_lazy_field_does_not_arrive_as_its_repr():
    lazy = pydantic.create_model("Lazy", items=(Iterable[int], ...))(items=[1])
    with pytest.raises(CannotCross, match=r"value\['items'\] is a lazy iterable"):
        encode(lazy)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"rows": [1, {"file": object()}]}, "result['rows'][1]['file'] is a object"),
        (Point(1j, Colour.RED), "result['x'] is a complex"),
        ({object(): 1}, "a key of result"),
    ],
)
def test_an_error_names_the_field(value, message):
    with pytest.raises(CannotCross, match=re.escape(message)):
        encode(value, "result")


def test_a_cycle_cannot_cross():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(CannotCross, match="contains itself"):
        encode(cycle)


MALFORMED = {
    "empty": b"",
    "trailing bytes": b"\x01\x01",
    "reserved byte": b"\xc1",
    "bad text": b"\xa1\xff",
    "huge list": b"\xdd\xff\xff\xff\xff",
    "huge map": b"\xdf\xff\xff\xff\xff",
    "huge text": b"\xdb\xff\xff\xff\xff",
    "many large lists": b"\xdc\xff\xff" * 30_000,
    "too deep": b"\x91" * (MAX_DEPTH + 1) + b"\x01",
    "far too deep": b"\x91" * 100_000 + b"\x01",
    "deep tuples": nested(lambda inner: tagged(TUPLE, b"\x91" + inner), 500, b"\x01"),
    "repeated key": b"\x82\x01\x01\x01\x02",
    "list as key": b"\x81\x90\x01",
    "list in set": tagged(SET, b"\x91\x90"),
    "tuple of no list": tagged(TUPLE, b"\x01"),
    "unknown tag": tagged(99, b""),
    "timestamp in a list": msgpack.packb([msgpack.Timestamp(1)]),
    "timestamp in a dict": msgpack.packb({"at": msgpack.Timestamp(1)}),
    "bad decimal": tagged(DECIMAL, b"x"),
    "huge span": tagged(TIMEDELTA, b"9999999999999 0 0"),
    "equal hashes": encode({n * (2**61 - 1) for n in range(300)}),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_data_is_refused(name):
    with pytest.raises(Malformed):
        decode_untrusted(MALFORMED[name])


@pytest.mark.parametrize("zone", ["No/Where", "../zone", "/zone", "Europe", "a\0b", "x" * 5000])
def test_an_unknown_zone_keeps_the_instant(zone):
    data = tagged(DATETIME, f"2025-01-02T12:00:00+00:00 {zone}".encode())
    assert decode_untrusted(data) == NOON.replace(tzinfo=dt.UTC)


@settings(max_examples=300)
@given(st.binary() | st.builds(tagged, st.integers(0, 11), st.binary()))
def test_random_bytes_are_plain_or_malformed(data):
    assert_plain_or_malformed(data)


@given(values, st.randoms(use_true_random=True))
def test_mutated_bytes_are_plain_or_malformed(value, random):
    original = encode(value)
    for _ in range(30):
        data = bytearray(original)
        start = random.randrange(len(data))
        data[start : start + random.randint(0, 2)] = random.randbytes(random.randint(0, 2))
        assert_plain_or_malformed(bytes(data))


frames = st.tuples(st.sampled_from(Kind), st.integers(0, 2**32 - 1), st.binary(max_size=64))


@given(st.lists(frames), st.lists(st.integers(0, 300)))
def test_frames_survive_any_chunking(sent, cuts):
    stream = b"".join(frame(*each) for each in sent)
    edges = [0, *sorted(cuts), None]
    reader = FrameReader(limit=64)
    assert [each for a, b in pairwise(edges) for each in reader.feed(stream[a:b])] == sent


@pytest.mark.parametrize(("length", "kind"), [(65, Kind.CALL), (2**32 - 1, Kind.CALL), (0, 0)])
def test_a_bad_header_is_refused_before_its_body_arrives(length, kind):
    with pytest.raises(Malformed):
        FrameReader(limit=64).feed(struct.pack("<IBI", length, kind, 0))


@given(st.lists(st.binary(max_size=9) | frames.map(lambda each: frame(*each))))
def test_a_random_stream_gives_its_own_frames_or_is_malformed(chunks):
    reader = FrameReader(limit=64)
    received = []
    with suppress(Malformed):
        for chunk in chunks:
            received += reader.feed(chunk)
    assert b"".join(chunks).startswith(b"".join(frame(*each) for each in received))


@pytest.mark.parametrize("fold", [0, 1])
@pytest.mark.parametrize("zone", [None, dt.UTC, ZoneInfo("America/New_York")])
def test_a_repeated_hour_keeps_its_zone_and_fold(zone, fold):
    moment = dt.datetime(2025, 11, 2, 1, 30, tzinfo=zone, fold=fold)
    assert_arrives_as(moment, moment)
    assert_arrives_as(moment.timetz(), moment.timetz())


@pytest.mark.parametrize("hold", [lambda x: x, lambda x: [x], lambda x: {1: x}, lambda x: {x: 1}])
def test_the_timestamp_tag_is_refused_anywhere(hold):
    with pytest.raises(Malformed):
        decode_untrusted(msgpack.packb(hold(msgpack.Timestamp(1))))


@pytest.mark.parametrize("value", [msgpack.Timestamp(1), msgpack.ExtType(99, b"")])
def test_the_codecs_own_objects_cannot_cross(value):
    with pytest.raises(CannotCross, match=r"value\['a'\]\[0\] is a msgpack"):
        encode_foreign({"a": [value]})


def test_foreign_values_have_the_depth_limit_of_untrusted_ones():
    value = Decimal(1)
    for _ in range(MAX_DEPTH):
        value = [value]
    assert decode_untrusted(encode_foreign(value)) == value
    with pytest.raises(CannotCross, match="nested"):
        encode_foreign([value])


def test_one_foreign_number_hides_neither_itself_nor_shared_parts():
    shared: list[object] = []
    for _ in range(40):
        shared = [shared, shared]
    one = enum.IntEnum("Number", "ONE").ONE
    assert not check_size([one, [[2]]])
    with pytest.raises(CannotCross, match="too big to send"):
        check_size([one, shared])
