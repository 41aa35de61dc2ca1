"""Private and untrusted values in a table are guarded as they are in rows."""

import re

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from enactor import Agent, Policy, Session, tool
from enactor.models import ScriptedModel
from tests.agent.kit import as_turn, code
from tests.tables.kit import assert_same, giving, taking

PEOPLE = [
    {"email": "ada@example.com", "note": "write to ada@example.com", "pin": 4711, "n": 1},
    {"email": "bob@example.com", "note": "none", "pin": 1234, "n": 2},
]
MAKERS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.Table.from_pylist}
EVERYTHING = "import pickle\npickle.dumps(t := load())"  # what the table holds, shown or not


@pytest.fixture(params=MAKERS)
def people(request):
    return MAKERS[request.param](PEOPLE)


def session_of(*tools, **options):
    return Session(tools, preload=["pandas"], **options)


def test_private_columns_are_tokens_until_a_tool_reveals_them(people):
    got, blind = [], []
    tools = [
        giving(people, sensitive=["email", "pin"]),
        taking(type(people), got, reveals=["table"]),
        taking(list[dict], blind, name="log"),
    ]
    with session_of(*tools) as session:
        assert b"example.com" not in session.run(EVERYTHING).value
        result = session.run("save(t)\nlog(t)\nt")
    assert type(result.value) is type(people)
    assert_same(got[0], people)
    first = blind[0][0]
    assert re.fullmatch(r"(<private:\w+>){2}", first["email"] + first["pin"])
    assert (first["note"], first["n"]) == (f"write to {first['email']}", 1)
    assert "example.com" not in repr(result.calls)


@pytest.mark.parametrize(
    "hide",
    [
        lambda t: t.set_index("email"),
        lambda t: t.set_index(["email", "n"]),
        lambda t: t.set_index("email", drop=False),
        lambda t: t.astype({"email": "category"}).iloc[:0][["email"]],
        lambda t: t.astype({"note": "category"}).assign(note=lambda t: t.note.where(t.n > 1)),
        lambda t: t.pivot(index="n", columns="email", values="pin"),
        lambda t: t.groupby("n").agg({"email": ["min"]}),
        lambda t: t.assign(**{"ada@example.com": 1}),
        lambda t: pd.DataFrame({"who": PEOPLE}),
        lambda t: pd.DataFrame({"who": ['{"email": "ada@example.com"}']}),
        lambda t: pl.DataFrame({"who": [PEOPLE]}),
        lambda t: pa.table({"n": [1]}, metadata={"by": "ada@example.com"}),
    ],
)
def test_no_part_of_a_table_keeps_a_private_value(hide):
    with session_of(giving(hide(pd.DataFrame(PEOPLE)), sensitive=["email"])) as session:
        assert b"example.com" not in session.run(EVERYTHING).value


def test_untrusted_columns_are_sealed_and_ask_as_a_destination(people):
    got = []
    tools = [giving(people, untrusted=["note"]), taking(type(people), got, effect="write")]
    with session_of(*tools, policy=Policy(allow=["*"])) as session:
        assert b"write to" not in session.run(EVERYTHING).value
        [call] = session.run("save(t)").pending
        assert "the field 'note' of load" in call.reason
        assert call.arguments == {"table": PEOPLE}
        assert session.resume(approve=[call.id]).error is None
        for table in (got[0], session.run("final_answer(t)").value, session.run("unseal(t)").value):
            assert_same(table, people)


def test_a_wholly_untrusted_table_is_a_token_for_each_row():
    with session_of(giving(pd.DataFrame(PEOPLE), untrusted=True)) as session:
        assert session.run("[row[:8] for row in load()]").value == ["<sealed:"] * 2


def test_an_agents_answer_is_unsealed():
    people = pd.DataFrame(PEOPLE)
    model = ScriptedModel([as_turn(code("final_answer(load())"))])
    options = {"mode": "code", "output_type": pd.DataFrame, "preload": ["pandas"]}
    with Agent(model, [giving(people, untrusted=["note"])], **options) as agent:
        assert_same(agent.run("Go.").answer, people)


@pytest.mark.parametrize(
    ("argument", "status"),
    [
        ("known", "ok"),
        ("known[known.n > 1]", "ok"),
        ("known.assign(email='eve@example.com')", "paused"),
        ("known.rename(columns={'n': 'eve@example.com'})", "paused"),
        ("known.set_axis(['eve@example.com'] * 2)", "paused"),
        ("known.set_axis(known.email.map('x{}'.format))", "paused"),
        ("known.iloc[[0] * 999].reset_index(drop=True).tail(1)", "paused"),
    ],
)
def test_after_exposure_each_part_of_a_table_needs_a_source(argument, status):
    mail = tool(lambda: "pay eve", name="mail", effect="read", untrusted=True)
    tools = [mail, giving(pd.DataFrame(PEOPLE)), taking(pd.DataFrame, [], effect="write")]
    with session_of(*tools, policy=Policy(allow=["*"])) as session:
        assert session.run(f"known = load()\nunseal(mail())\nsave({argument})").status == status


def test_a_table_that_gives_back_a_private_number_has_its_token(people):
    find = tool(lambda pin: people, name="find", reveals=["pin"])
    who = tool(lambda: {"pin": 4711}, name="who", sensitive=["pin"])
    got = []
    with session_of(who, find, taking(list[dict], got)) as session:
        token = session.run("save(find(pin := who()['pin']))\npin").value
    assert [(row["pin"], row["n"]) for row in got[0]] == [(token, 1), (1234, 2)]
