"""`Annotated` text and the names of an enum's members reach the model."""

import dataclasses
import enum
import json
from typing import Annotated, Literal, NamedTuple, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field, RootModel

from enactor.agent._answers import AnswerType
from enactor.tools import Toolset

Cents = Annotated[int, "In cents"]


class Priority(enum.IntEnum):
    LOW = 1
    HIGH = 2


def holders(hint):
    class Model(BaseModel):
        field: hint = Field(alias="other", description="A field.")

    class Typed(TypedDict):
        field: NotRequired[hint]

    @dataclasses.dataclass
    class Data:
        first: Model
        field: hint

    class Named(NamedTuple):
        field: hint

    class Root(RootModel[list[hint]]): ...

    plain = [hint, hint | None, list[hint], dict[str, list[hint]], tuple[str, hint], set[hint]]
    simple = dataclasses.make_dataclass("Simple", [("field", list[hint] | None)])
    return [*plain, Model, list[Typed], Data, dict[str, simple], Named, Root]


def entry(takes, gives=None):
    def pay(amount: takes) -> gives:
        """Pay.

        Args:
            amount: What is owed.
        """

    return Toolset([pay]).find("pay")


@pytest.mark.parametrize(("hint", "words"), [(Cents, "In cents"), (Priority, "1 = LOW, 2 = HIGH")])
def test_schemas_and_stubs_have_the_words_at_any_depth(hint, words):
    for holder in holders(hint):
        taking, giving = entry(holder), entry(int, holder)
        schemas = map(json.dumps, (taking.tool.input_schema, giving.tool.output_schema))
        for shown in (*schemas, taking.stub, giving.stub):
            assert words in shown, holder
            assert "x-enactor" not in shown
        assert "What is owed." in taking.stub


def test_the_words_join_other_descriptions_once():
    def said(hint):
        return entry(hint).tool.input_schema["properties"]["amount"]["description"]

    assert said(Cents) == "What is owed. In cents"
    assert said(Annotated[Cents, Field(description="Net.")]) == "Net. In cents"
    assert said(Annotated[int, Field(description="Net.")]) == "Net."
    assert said(Literal[Priority.HIGH]) == "What is owed. 2 = HIGH"
    assert said(enum.Enum("Way", {"BY_AIR": "by-air"})) == "What is owed."


def test_the_schema_of_an_answer_has_the_words():
    for output_type in (Cents, dataclasses.make_dataclass("Bill", [("total", Cents)])):
        assert "In cents" in json.dumps(AnswerType(output_type).schema)


def test_extra_keywords_have_the_words():
    def pay(**amounts: Cents): ...

    assert "In cents" in Toolset([pay]).find("pay").stub


def test_the_words_do_not_void_an_approval():
    hashes = [entry(holder).schema_hash for holder in holders(Cents)]
    assert hashes == [entry(holder).schema_hash for holder in holders(int)]
    assert (
        entry(list[Priority]).schema_hash == "4c789dda4c309edb"
    )  # as journals of format 1 hold it
