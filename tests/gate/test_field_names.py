"""A label finds a field by the name that the tool's author gave it."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import pytest
from pydantic import BaseModel, ConfigDict, RootModel, computed_field
from pydantic.alias_generators import to_camel

from enactor import Agent, Session, tool
from enactor.models import Reply, ScriptedModel, ToolCall

ANN = "ann.lee@example.com"


class Row(NamedTuple):
    age: int
    home_email: str


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class Person(Camel):
    age: int
    home_email: str


class Computed(Camel):
    age: int

    @computed_field
    def home_email(self) -> str:
        return ANN


class Team(Camel):
    all_people: list[Person]


@dataclass
class Page:
    rows: list[Row]


def run_on(result, **labels):
    model = ScriptedModel([Reply(calls=[ToolCall.of("who")]), "Done."])
    with Agent(model, [tool(lambda: result, name="who", **labels)], mode="hybrid") as agent:
        return agent.run("Look."), model.requests[-1].messages[-1].text


@pytest.mark.parametrize("label", ["sensitive", "untrusted"])
@pytest.mark.parametrize(
    "result",
    [
        [Row(41, ANN)],
        {"page": Page([Row(41, ANN)])},
        Team(all_people=[Person(age=41, home_email=ANN)]),
        RootModel[list[Person]]([Person(age=41, home_email=ANN)]),
        Computed(age=41),
    ],
)
def test_a_named_tuples_field_and_one_with_an_alias_are_found(result, label):
    run, told = run_on(result, **{label: ["home_email"]})
    assert ANN not in told
    assert re.search(r"\b41\b.*<(private|sealed):", told)
    assert run.warnings == []


@pytest.mark.parametrize("label", ["sensitive", "untrusted"])
@pytest.mark.parametrize("outer", ["all_people", "allPeople"])
def test_their_tokens_open_to_the_whole_value(label, outer):
    got, labels = [], {label: ["home_email", outer]}
    tools = [
        tool(lambda: Row(41, ANN), name="row", **labels),
        tool(lambda: Team(all_people=[Person(age=41, home_email=ANN)]), name="team", **labels),
        tool(lambda data: got.append(data), name="use", effect="read", reveals=["data"]),
    ]
    with Session(tools) as session:
        session.run("use([row(), team()])")
    assert got == [[(41, ANN), {"allPeople": [{"age": 41, "homeEmail": ANN}]}]]


@pytest.mark.parametrize("result", [{"email_address": ANN}, str({"email": ANN})])
def test_a_result_that_only_mentions_a_fields_name_is_a_warning(result):
    run, _ = run_on(result, sensitive=["email"])
    assert run.warnings == ["A result of who lacks its sensitive fields: email."]
