"""A table crosses as itself wherever both sides have its library, and as rows elsewhere."""

import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from typing_extensions import TypedDict

from enactor import Agent, Policy, Session, tool
from enactor.guest.wire import tables
from enactor.guest.wire.values import decode, encode
from enactor.models import ScriptedModel
from enactor.tools import shape, to_json
from tests.agent.kit import as_turn, call, code
from tests.support.containers import container_backend
from tests.tables.kit import (
    arrow_table,
    assert_same,
    giving,
    pandas_frame,
    pandas_frames,
    polars_frame,
    taking,
)

SALES = pd.DataFrame({"city": ["Oslo", "Rome"], "n": pd.array([1, 2], dtype="int8")})
ROWS = [{"city": "Oslo", "n": 1}, {"city": "Rome", "n": 2}]


class Sale(TypedDict):
    city: str
    n: int


def stub_of(session, name):
    return session.run(f"search_tools({name!r})[0]['stub']").value


@pytest.mark.parametrize("make", [pandas_frames, lambda: [polars_frame()], lambda: [arrow_table()]])
def test_every_way(make):
    got, every = [], make()

    def load(n: int):
        return {"table": every[n]}

    with Session([load, taking(type(every[0]), got)], preload=["pandas"]) as session:
        for n, table in enumerate(every):
            result = session.run(f"save(t := load({n})['table'])\nt, v", variables={"v": table})
            assert result.error is None
            typed = session.call("load", {"n": n}).value["table"]
            assert session.call("save", {"table": table}).error is None
            for each in (*result.value, typed, got.pop(), got.pop()):
                assert_same(each, table)
            assert len(json.loads(to_json(result))["value"][0]) == len(table)


def test_code_and_a_tool_can_change_what_they_get():
    def clear(table: pd.DataFrame) -> pd.DataFrame:
        table.iloc[1] = table.iloc[0]
        return table

    with Session([giving(pandas_frame()), clear], preload=["pandas"]) as session:
        result = session.run("t = load()\nfor c in range(t.shape[1]): t.iat[0, c] = t.iat[1, c]")
        assert result.error is None
        assert session.run("clear(load()).small.tolist()").value == [1, 1]


def test_each_parameter_gets_what_it_asks_for():
    def each(a: pd.DataFrame, b: pl.DataFrame, c: pa.Table, d: list[Sale], e, f: list[pa.Table]):
        got.extend([a.to_dict("records"), b.to_dicts(), c.to_pylist(), d, e, f[0].to_pylist()])

    with Session([each], preload=["pandas"]) as session:
        for table in (SALES, pl.DataFrame(ROWS), pa.Table.from_pylist(ROWS), ROWS):
            got = []
            result = session.run("each(t, t, t, t, t, [t])", variables={"t": table})
            assert (result.error, got) == (None, [ROWS] * 6)


def test_a_rollback_keeps_a_table():
    with Session([giving(SALES)], preload=["pandas"]) as session:
        session.run("t = load()")
        assert session.run("t.loc[0, 'n'] = 9\nimport os\nos._exit(1)").status == "crashed"
        assert_same(session.run("t").value, SALES)


@pytest.mark.parametrize(
    ("output_type", "source", "expected"),
    [
        (pd.DataFrame, "final_answer(t.set_index('city'))", SALES.set_index("city")),
        (None, "final_answer(t)", SALES),
        (pd.DataFrame, f"final_answer({ROWS})", pd.DataFrame(ROWS)),
        (pa.Table, f"final_answer({ROWS})", pa.Table.from_pylist(ROWS)),
        (list[Sale], "final_answer(t)", ROWS),
    ],
)
def test_an_answer(output_type, source, expected):
    model = ScriptedModel([as_turn(code(source))])
    with Agent(model, output_type=output_type, mode="code", preload=["pandas"]) as agent:
        run = agent.run("Go.", variables={"t": SALES})
        for answer in (run.answer, agent.get(run.id).answer):
            if type(expected) is list:
                assert answer == expected
            else:
                assert_same(answer, expected)


def test_an_answer_in_words_is_rows():
    with Agent(ScriptedModel([json.dumps(ROWS)]), output_type=pd.DataFrame) as agent:
        assert_same(agent.run("Go.").answer, pd.DataFrame(ROWS))


def test_a_shape_has_the_columns_and_their_types():
    table = decode(encode(SALES.astype({"city": "category"}).set_index("city")))
    assert shape(table) == "pandas.DataFrame[city (index): category, n: int8] (2 rows)"


def test_a_stub_names_the_type_and_then_the_columns():
    with Session([giving(SALES)], preload=["pandas"]) as session:
        assert "def load() -> pandas.DataFrame:" in stub_of(session, "load")
        session.run("t = load()")
        assert "n: int8]" in stub_of(session, "load").partition("Has returned: pandas.DataFrame")[2]


def test_on_monty_it_is_rows():
    pytest.importorskip("pydantic_monty")
    got = []
    with Session([giving(SALES), taking(pd.DataFrame, got)], backend="monty") as session:
        assert session.run("save(load())\n[load(), v]", variables={"v": SALES}).value == [ROWS] * 2
        assert_same(got[0], pd.DataFrame(ROWS))
        stub = stub_of(session, "load")
        assert "-> list[dict]:" in stub
        assert "a list of row dicts" in stub


def test_where_pyarrow_is_lacking_it_is_rows(monkeypatch):
    monkeypatch.setattr(tables, "find_spec", lambda name: None)
    monkeypatch.setitem(tables.sys.modules, "pyarrow", None)
    tables.installed.cache_clear()
    try:
        assert tables.installed() == ()
    finally:
        monkeypatch.undo()
    try:
        got = []
        with Session([giving(SALES), taking(pd.DataFrame, got)], preload=["pandas"]) as session:
            result = session.run("import pandas\nsave(t := pandas.DataFrame(load()))\nload(), t")
            assert result.value[0] == ROWS
            assert result.value[1].endswith("[2 rows x 2 columns]")
            assert_same(got[0], pd.DataFrame(ROWS))
            assert "a list of row dicts" in stub_of(session, "load")
    finally:
        tables.installed.cache_clear()


def test_a_sandbox_that_lacks_the_library_gets_rows():
    with Session([giving(SALES)]) as session:
        session.run("1")
        session._live._executor.interpreter.config["tables"] = ["pyarrow"]
        assert session.run("[load(), v]", variables={"v": SALES}).value == [ROWS] * 2


def test_a_rule_and_an_approver_read_rows_with_all_of_the_index():
    seen, got = [], []

    def rule(call):
        seen.append(call.arguments["table"])

    def approver(call):
        return not rule(call)

    save = taking(pd.DataFrame, got, effect="write")
    options = {"policy": Policy(rules=[rule]), "approver": approver, "preload": ["pandas"]}
    with Session([save], **options) as session:
        assert session.run("save(t)\nsave(t.iloc[[1]])", variables={"t": SALES}).error is None
        assert seen == [ROWS] * 2 + [[{"index": 1, **ROWS[1]}]] * 2
        large = pd.DataFrame({"n": range(150_000)})
        [call] = session.run("save(t)", variables={"t": large}).calls
        assert call.arguments["table"][-1] == seen[-1][-1] == {"n": 149_999}


def test_a_resume_gets_the_same_table():
    got, loads = [], []

    @tool(effect="read")
    def load() -> pd.DataFrame:
        loads.append(1)
        return pandas_frame()

    tools = [load, taking(pd.DataFrame, got, effect="write")]
    turns = [as_turn(code(each)) for each in ("t = load()\nt", "save(t)\nsave(v)\nfinal_answer(t)")]
    with Agent(ScriptedModel(turns), tools, mode="code", preload=["pandas"]) as agent:
        run = agent.run("Go.", variables={"v": SALES})
    assert [len(call.arguments["table"]) for call in run.plan.calls] == [2, 2]
    with Agent(ScriptedModel([]), tools, mode="code", preload=["pandas"]) as agent:
        run = agent.resume(run.id, approve=[run.plan.id])
    assert (run.status, run.warnings, loads) == ("done", [], [1])
    for table, expected in zip(
        [*got, run.answer], [pandas_frame(), SALES, pandas_frame()], strict=True
    ):
        assert_same(table, expected)


def test_what_was_recorded_as_rows_replays_as_rows(monkeypatch):
    got = []
    gappy = SALES.assign(note=["x", None], at=pd.to_datetime(["2020-01-01", None], utc=True))
    tools = [giving(gappy), taking(pd.DataFrame, got, effect="write")]
    source = (
        "import pandas\nrows = load()\nt = pandas.DataFrame(rows)\n[t]",
        "save(t[t.n > 1])\nfinal_answer(rows[0]['city'])",
    )
    with monkeypatch.context() as patched:  # as the last release did it
        patched.setattr(tables, "TYPES", {})
        tables.installed.cache_clear()
        assert tables.installed() == ()
    try:
        model = ScriptedModel([as_turn(code(each)) for each in source])
        with Agent(model, tools, mode="code", preload=["pandas"]) as agent:
            run = agent.run("Go.")
    finally:
        tables.installed.cache_clear()
    monkeypatch.setattr("enactor.session._restore.latest_save", lambda *_: None)
    with Agent(ScriptedModel([]), tools, mode="code", preload=["pandas"]) as agent:
        run = agent.resume(run.id, approve=[run.pending[0].id])
    assert (run.status, run.answer, run.warnings) == ("done", "Oslo", [])
    assert got[0]["city"].tolist() == ["Rome"]


@pytest.mark.slow
def test_a_table_larger_than_other_values_goes_both_ways():
    got, table = [], pd.DataFrame({name: range(1_500_000) for name in "abcdef"})
    with Session([giving(table), taking(pd.DataFrame, got)], preload=["pandas"]) as session:
        result = session.run("save(t := load())\nt")
    assert result.error is None
    assert_same(got[0], table)
    assert_same(result.value, table)


def test_results_that_are_read_into_place():
    table, text = pd.DataFrame({"n": range(600_000)}), "x" * 5_000_000
    with Session([giving(table), tool(lambda: text, name="page")], preload=["pandas"]) as session:
        source = "import asyncio\nt, p, u = await asyncio.gather(load(), page(), load())\n"
        result = session.run(f"{source}int(t.n.sum()), len(p), t.equals(u)")
    assert result.value == (table.n.sum(), len(text), True)


@pytest.mark.parametrize("mode", ["direct", "hybrid"])
def test_a_typed_call_shows_rows_or_parks_the_table(mode):
    table = SALES if mode == "direct" else pd.concat([SALES] * 3000, ignore_index=True)
    last = "Done." if mode == "direct" else as_turn(code("final_answer(result_1)"))
    model = ScriptedModel([as_turn(call("load")), last])
    with Agent(model, [giving(table)], mode=mode, preload=["pandas"]) as agent:
        run = agent.run("Go.")
    seen = model.requests[1].messages[-1].text
    if mode == "direct":
        assert json.loads(seen) == ROWS
    else:
        assert "n: int8] (6,000 rows)" in seen
        assert_same(run.answer, table)


@pytest.mark.slow
def test_in_a_container_without_the_libraries_it_is_rows():
    got = []
    tools = [giving(SALES), taking(pd.DataFrame, got)]
    with Session(tools, backend=container_backend()) as session:
        assert session.run("save(load())\n[load(), v]", variables={"v": SALES}).value == [ROWS] * 2
        assert_same(got[0], pd.DataFrame(ROWS))
        assert "a list of row dicts" in stub_of(session, "load")


def test_a_plan_goes_past_a_write_that_returns_a_table():
    @tool(effect="write")
    def order() -> pd.DataFrame:
        return SALES

    @tool(effect="write")
    def ship(city: str) -> None:
        shipped.append(city)

    shipped = []
    with Session([order, ship], preload=["pandas"]) as session:
        plan = session.run("t = order()\nship(t['city'].iloc[0])").plan
        assert [call.tool for call in plan.calls] == ["order", "ship"]
        assert (session.resume(approve=[plan.id]).status, shipped) == ("ok", ["Oslo"])
