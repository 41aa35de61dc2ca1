"""A table's labels cross with it, and its row numbers do not."""

from types import SimpleNamespace
from typing import Any

import pytest
from typing_extensions import TypedDict

from enactor import Agent, Session, Tool
from enactor.guest.wire.tables import as_rows
from enactor.guest.wire.values import decode, encode
from enactor.journal import CallRecord, reading
from enactor.models import ScriptedModel
from enactor.session._replay import Playback
from tests.agent.kit import as_turn, code

pd = pytest.importorskip("pandas")

YEARS = "pd.Series({2020: 5, 2021: 7})"
BY_YEAR = "pd.DataFrame({'n': [5, 7]}, index=[2020, 2021])"
LABELLED_ROWS = [{"index": 2020, "n": 5}, {"index": 2021, "n": 7}]
ROWS = [{"n": 5}, {"n": 7}]


class Row(TypedDict):
    n: int


def take(value: Any):
    return value


def mixed(numbers: list[int], by_year: dict[int, int], rows: list[Row], loose: list[dict]):
    return [numbers, by_year, rows, loose]


@pytest.fixture
def session():
    schema = {"properties": {"numbers": {"type": "array"}, "by_year": {"type": "object"}}}
    tools = [take, mixed, Tool.from_schema("described", "", schema, lambda given: given)]
    with Session(tools, preload=["pandas"]) as session:
        session.run("import pickle, pandas as pd\nbig = pd.DataFrame({'n': range(3000)})")
        yield session


def test_labels_are_kept(session):
    for source, expected in [
        (YEARS, {2020: 5, 2021: 7}),
        (f"[{YEARS}.sort_values(ascending=False) * 2]", [{2021: 14, 2020: 10}]),
        ("pd.Series({1: 5, 2: 7})", {1: 5, 2: 7}),
        ("pd.Series([1, 1, 0]).value_counts()", {1: 2, 0: 1}),
        (BY_YEAR, LABELLED_ROWS),
        (f"pickle.loads(pickle.dumps({BY_YEAR}))", LABELLED_ROWS),
        (f"pd.DataFrame([row for _, row in {BY_YEAR}.iterrows()])", LABELLED_ROWS),
        ("pd.DataFrame([big.iloc[5].rename(2020), big.iloc[7].rename(2021)])", LABELLED_ROWS),
        ("pd.DataFrame({'n': [5, 7]}, index=range(2020, 2022))", LABELLED_ROWS),
        ("t = pd.DataFrame({'n': []}); t.loc[2020] = 5; t.loc[2021] = 7", None),
        ("t", LABELLED_ROWS),
    ]:
        result = session.run(source if expected is None else f"take({source})")
        assert (result.error, result.value) == (None, expected), source


def test_leftover_row_numbers_are_not(session):
    for source in [
        "big[big.n.isin([2020, 2021])]",
        "big[big.n.isin([3, 50, 2021])].sort_values('n', ascending=False).head(2).copy()",
        "big.query('n % 1000 == 7').assign(n=lambda t: t.n + 1).dropna().drop_duplicates()",
        "big.tail(3)",
        "big.reindex([9, 2])",
        "big.loc[[9, 2, 4]]",
        "big.loc[5:8].drop(6)",
        "big.sample(3).sort_index()",
        "big.nlargest(3, 'n')",
        "big.groupby(big.n % 2).tail(1)",
        "big.tail(3).join(big.iloc[[1, 2999, 5]], rsuffix='_')[['n']]",
        "big.tail(3).explode('n')",
        "big.iloc[[7, 1, 2]] + big.iloc[[1, 2, 7]]",
        "big.tail(3).apply(lambda row: row, axis=1)",
        "pd.concat([big.tail(2), big.head(2)])",
        "pickle.loads(pickle.dumps(big[big.n.isin([3, 50, 2021])]))",
        "pickle.loads(pickle.dumps(big.tail(3)))",
        "pd.DataFrame([row for _, row in big.head(9).iterrows() if row.n % 4 == 1])",
        "pd.DataFrame([row.copy() for _, row in big.tail(3).iterrows()])",
        "pd.DataFrame([big.iloc[7], big.loc[2020]])",
    ]:
        result = session.run(f"t = {source}\ntake(t), take(t.n * 1), t.n.tolist()")
        rows, column, expected = result.value
        assert (rows, column) == ([{"n": n} for n in expected], expected), source


def test_each_parameter_gets_the_form_that_it_can_hold(session):
    result = session.run(f"mixed({YEARS}, {YEARS}, {BY_YEAR}, loose={BY_YEAR})")
    assert result.value == [[5, 7], {2020: 5, 2021: 7}, ROWS, LABELLED_ROWS]
    result = session.run(f"described({YEARS}, {YEARS})")
    assert result.value == {"numbers": [5, 7], "by_year": {"2020": 5, "2021": 7}}


def test_an_answer_keeps_its_labels():
    turn = as_turn(code(f"import pandas as pd\nfinal_answer({YEARS})"))
    with Agent(ScriptedModel([turn])) as agent:
        assert agent.run("Go.").answer == {2020: 5, 2021: 7}


def test_a_table_of_the_host():
    big = pd.DataFrame({"n": range(3000)})
    for table, expected in [
        (pd.Series({2020: 5, 2021: 7}, name="n"), {2020: 5, 2021: 7}),
        (pd.Series({1007: 5, 1012: 7}), {1007: 5, 1012: 7}),
        (pd.DataFrame({"n": [5, 7]}, index=[2020, 2021]), LABELLED_ROWS),
        (big[big.n.isin([5, 7])], ROWS),
        (big.n.tail(2), [2998, 2999]),
    ]:
        assert as_rows(decode(encode(table))) == expected


def test_a_call_that_was_recorded_without_its_labels_is_recognised(session, journal_path):
    session.run(f"take([5, 7]), take({YEARS})")
    session.close()
    with reading(str(journal_path)) as journal:
        bare, labelled = journal.find(CallRecord, run=session.id)
    name, args, kwargs = decode(labelled.request)
    asked = SimpleNamespace(name=name, args=args, kwargs=kwargs, tape=None)
    assert Playback([bare]).ask(asked)
