import ast
import datetime as dt
import enum
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, PlainSerializer

from enactor.tools import Tool, Toolset, render_stubs, tool


class Kind(enum.Enum):
    AIR = "air"
    RAIL = "rail"


class Expense(BaseModel):
    day: dt.date = Field(alias="filedOn")
    amount: Decimal = Field(description="In euros.")
    kind: Kind = Kind.AIR
    parent: "Expense | None" = None


def test_stubs_state_shapes_constraints_and_examples():
    @tool(examples=[{"quarter": "Q3"}])
    async def expenses(
        quarter: Literal["Q3", "Q4"], limit: Annotated[int, Field(le=100)] = 10
    ) -> list[Expense]:
        """Line items.

        Args:
            limit: How many.
        """

    def latest(page: int = 1, *, who: str) -> Expense | None: ...

    assert render_stubs(Toolset([expenses, latest])) == (
        '''class Expense(TypedDict):
    filedOn: date
    amount: Decimal  # In euros.
    kind: Literal['air', 'rail']
    parent: Expense | None

def expenses(quarter: Literal['Q3', 'Q4'], limit: int = 10) -> list[Expense]:
    """Line items.
    limit: How many. (<= 100)
    >>> expenses(quarter='Q3')"""

def latest(page: int = 1, *, who: str) -> Expense | None: ...'''
    )


def returning(hint):
    def get() -> hint: ...

    return Toolset([get]).find("get").stub.removeprefix("def get() -> ").removesuffix(": ...")


@pytest.mark.parametrize(
    ("hint", "written"),
    [
        (None, "None"),
        (tuple[bytes, UUID], "tuple[bytes, UUID]"),
        (tuple[dt.timedelta, ...], "tuple[timedelta, ...]"),
        (dict[int, set[dt.datetime]], "dict[int, set[datetime]]"),
        (list[dict], "list[dict]"),
        (Annotated[Decimal, PlainSerializer(float, return_type=float)], "float"),
        (Annotated[Decimal, PlainSerializer(float, float, "json")], "Decimal"),
    ],
)
def test_return_types_are_those_that_arrive(hint, written):
    assert returning(hint) == written


def test_a_data_frame_arrives_as_itself():
    assert returning(pytest.importorskip("pandas").DataFrame) == "pandas.DataFrame"


def test_records_of_one_name_stay_apart():
    def make(name, kind):
        record = {"type": "object", "properties": {"id": {"type": kind}}}
        return Tool.from_schema(name, "", {"properties": {"row": record}}, dict)

    stubs = render_stubs(Toolset([make("a", "string"), make("b", "integer"), make("c", "string")]))
    assert stubs.count("class ") == 2
    assert all(each in stubs for each in ("a(row: Row =", "b(row: Row2 =", "c(row: Row ="))


TEXT = st.text(st.characters() | st.sampled_from("\"'\\\n\r\0#"), max_size=8)
SCHEMAS = st.recursive(
    st.booleans()
    | st.just({"$ref": "#"})
    | st.fixed_dictionaries(
        {},
        optional={
            "type": st.sampled_from(["string", "array", "object", ["integer", "null"]]),
            "enum": st.lists(TEXT | st.none(), max_size=2),
            "description": TEXT,
            "default": TEXT,
        },
    ),
    lambda inner: (
        st.fixed_dictionaries({"type": st.just("array"), "items": inner})
        | st.fixed_dictionaries({"properties": st.dictionaries(TEXT, inner, max_size=3)})
        | st.dictionaries(
            st.sampled_from(["anyOf", "allOf"]), st.lists(inner, min_size=1, max_size=2)
        )
    ),
    max_leaves=5,
)


@given(TEXT, st.dictionaries(TEXT, SCHEMAS, max_size=3), st.sets(TEXT, max_size=2), st.booleans())
def test_any_stub_compiles(description, properties, required, is_open):
    schema = {"properties": properties, "required": [*required], "additionalProperties": is_open}
    (entry,) = Toolset([Tool.from_schema("f", description, schema, dict, output_schema=schema)])
    assert compile(entry.stub.encode(), "stub", "exec")
    signature = ast.parse(entry.stub).body[-1].args
    assert [each.arg for each in signature.args + signature.kwonlyargs] == [
        each.python_name for each in entry.parameters
    ]


@given(st.text("\"'\\ab", min_size=1))
def test_a_description_stays_text(description):
    (entry,) = Toolset([Tool.from_schema("f", description, {}, dict)])
    assert ast.get_docstring(ast.parse(entry.stub).body[0]).rstrip() == description
