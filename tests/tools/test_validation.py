import dataclasses
import datetime as dt
import enum
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired, TypedDict
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr

from enactor.tools._toolset import InvalidArguments, Toolset

DAY = dt.date(2024, 2, 29)


class Colour(enum.Enum):
    RED = "red"


class Leg(BaseModel):
    start: str = Field(alias="from")
    day: dt.date | None = None
    seats: int = 1


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    size: int


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: dt.date


class Tree(TypedDict):
    size: int
    children: NotRequired[list["Tree"]]


@dataclasses.dataclass
class Point:
    x: float
    y: float = 0.0


def taking(hint):
    def echo(value: hint):
        return value

    return Toolset([echo]).find("echo")


@pytest.mark.parametrize(
    ("hint", "typed", "canonical", "received"),
    [
        (int, 2.0, 2, 2),
        (float, 2, 2.0, 2.0),
        (int, 2**70, 2**70, 2**70),
        (str, "\ud800", "\ud800", "\ud800"),
        (bytes, "ab", b"ab", b"ab"),
        (dt.date, "2024-02-29", DAY, DAY),
        (dt.timedelta, "P1DT0S", dt.timedelta(1), dt.timedelta(1)),
        (Decimal, "0.10", Decimal("0.10"), Decimal("0.10")),
        (UUID, str(UUID(int=1)), UUID(int=1), UUID(int=1)),
        (tuple[int, dt.date], [1, "2024-02-29"], (1, DAY), (1, DAY)),
        (set[int], [1, 2], {1, 2}, {1, 2}),
        (dict[int, float], {"1": 2}, {1: 2.0}, {1: 2.0}),
        (Colour, "red", "red", Colour.RED),
        (Point, {"x": 1}, {"x": 1.0}, Point(1.0)),
        (Open, {"size": 1, "more": 2}, {"size": 1, "more": 2}, Open(size=1, more=2)),
        (Strict, {"day": "2024-02-29"}, {"day": DAY}, Strict(day=DAY)),
        (Tree, {"size": 1.0, "children": []}, *[{"size": 1, "children": []}] * 2),
        (SecretStr, "key", "key", SecretStr("key")),
        (Annotated[str, AfterValidator(str.lower)], "A", "a", "a"),
        (Annotated[int, AfterValidator(lambda n: n * 2)], 2, 2, 4),
        (
            list[Leg],
            [{"from": "A", "day": "2024-02-29"}],
            [{"from": "A", "day": DAY}],
            [Leg(**{"from": "A"}, day=DAY)],
        ),
    ],
)
def test_both_routes_give_one_canonical_value(hint, typed, canonical, received):
    entry = taking(hint)
    for given in (typed, canonical):
        validated = entry.validate({"value": given})
        assert ascii(validated.arguments) == ascii({"value": canonical})
        assert ascii(validated.invoke()) == ascii(received)


@pytest.mark.parametrize(
    ("hint", "value", "message"),
    [
        (int, True, "value: expected integer, got True"),
        (int, 1.5, "value: expected integer, got 1.5"),
        (int, "1", "value: expected integer, got '1'"),
        (bool, 1, "value: expected boolean, got 1"),
        (float, 2**53 + 1, "value: expected number"),
        (str, b"a", "value: expected string"),
        (Decimal, True, "value: expected number or string"),
        (dt.date, 0, "value: expected string (date)"),
        (dt.date, "soon", "value: Input should be a valid date"),
        (Literal[1, 2], True, "value: expected 1 or 2"),
        (Colour, "blue", "value: expected 'red'"),
        (list[int] | None, [1, True], "value[1]: expected integer"),
        (Leg, {"from": "A", "seat": 2}, "value.seat: unknown argument (did you mean 'seats'?)"),
        (Leg | None, {}, "value.from: required"),
        (Point, {"x": 1, "z": 2}, "value.z: unknown argument (accepted: x, y)"),
        (Tree, {"size": 1, "children": [{"size": 1, "q": 0}]}, "value.children[0].q: unknown"),
        (Any, object(), "value is a object, which is not plain data"),
        (Annotated[str, AfterValidator(lambda key: {}[key])], "a", "KeyError"),
    ],
)
def test_refusals_say_where_and_what(hint, value, message):
    with pytest.raises(InvalidArguments) as refusal:
        taking(hint).validate({"value": value})
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "arguments",
    [
        {"value": "x" * 10**6},
        {"value": ["x"] * 10**5},
        {"value": [10**5000, "\ud800"]},
        {"x" * 10**6: 1},
        dict.fromkeys(range(1000)),
        "x" * 10**6,
    ],
    ids=range(6),
)
def test_a_refusal_stays_short(arguments):
    with pytest.raises(InvalidArguments) as refusal:
        taking(list[int]).validate(arguments)
    assert len(str(refusal.value).encode()) < 500


@pytest.mark.parametrize("hint", [Any, list[list[int]], Annotated[list[Any], Field(min_length=1)]])
def test_a_tool_cannot_change_what_was_recorded(hint):
    given = {"value": [[1]]}
    validated = taking(hint).validate(given)
    validated.invoke()[0].append(2)
    assert validated.arguments == given == {"value": [[1]]}


def test_data_frames_are_lists_of_rows():
    pandas = pytest.importorskip("pandas")
    numpy = pytest.importorskip("numpy")
    validated = taking(pandas.DataFrame).validate({"value": [{"a": 1}]})
    assert validated.arguments == {"value": [{"a": 1}]}
    assert validated.invoke()["a"].sum() == 1
    assert type(taking(int).validate({"value": numpy.int64(3)}).invoke()) is int


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([1, 2], {}, "at most 1 positional"),
        ([1], {"value": 2}, "value: given twice"),
        ([], {"valeu": 2}, "did you mean 'value'"),
    ],
)
def test_bad_calls_from_code(args, kwargs, message):
    with pytest.raises(InvalidArguments, match=message):
        taking(int).bind(args, kwargs)


class Negate(BaseModel):
    op: Literal["negate"]
    of: "Annotated[Negate | Double, Field(discriminator='op')] | None"


class Double(Negate):
    op: Literal["double"]


def test_a_deep_recursive_union():
    def nested(depth):
        return {"op": "double", "of": nested(depth - 1)} if depth else None

    entry = taking(Double)
    assert entry.validate({"value": nested(90)}).arguments == {"value": nested(90)}
    with pytest.raises(InvalidArguments, match="nested more than 100 deep"):
        entry.validate({"value": nested(200)})


@pytest.mark.parametrize("hint", [dt.date, dt.datetime])
@pytest.mark.parametrize("digits", ["20240229", "86400", "1.5"])
def test_digits_are_not_read_as_seconds_since_1970(hint, digits):
    def book(when: hint):
        return when

    with pytest.raises(InvalidArguments, match=r"when: expected string \(date"):
        Toolset([book]).find("book").validate({"when": digits})


def test_bytes_can_be_passed_back_as_a_typed_call_shows_them():
    def store(parts: list[bytes | None], notes: dict):
        return parts, notes

    entry, shown = Toolset([store]).find("store"), {"base64": "AMj/"}
    validated = entry.validate({"parts": [shown], "notes": shown})
    assert validated.invoke() == ([bytes([0, 200, 255])], shown)
    assert validated.arguments["parts"] == [bytes([0, 200, 255])]
    with pytest.raises(InvalidArguments, match=r"parts\[0\]"):
        entry.validate({"parts": [{"base64": "?"}], "notes": {}})


def test_keys_that_convert_to_the_same_one_are_refused():
    with pytest.raises(InvalidArguments, match=r"value\[0\]: the keys 1 and .1. are the same"):
        taking(list[dict[int, str]]).validate({"value": [{1: "a", "1": "b"}]})
    with pytest.raises(InvalidArguments, match="are the same"):
        taking(dict[dt.date, int] | None).validate({"value": {"2024-02-29": 1, DAY: 2}})


def test_a_validator_may_drop_keys():
    filled = AfterValidator(lambda notes: {key: text for key, text in notes.items() if text})
    entry = taking(Annotated[dict[int, str], filled])
    assert entry.validate({"value": {"1": "a", "2": ""}}).invoke() == {1: "a"}
