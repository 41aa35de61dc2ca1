"""Other frameworks get tables too. Whatever speaks JSON shows rows."""

import json

import pandas as pd
import pytest

from enactor import Session
from enactor.agent import load_trace
from enactor.journal import reading
from enactor.tools import to_json
from tests.tables.kit import assert_same, giving, taking

SALES = pd.DataFrame({"n": pd.array([1, 2], dtype="int8")}, index=pd.Index(["a", "b"], name="k"))
ROWS = [{"k": "a", "n": 1}, {"k": "b", "n": 2}]


def load() -> pd.DataFrame:
    """The sales."""
    return SALES


def test_smolagents():
    smolagents = pytest.importorskip("smolagents")
    from enactor.integrations.smolagents import Executor

    executor = Executor()
    try:
        executor.send_tools({"load": smolagents.tool(load)})
        executor.send_variables({"given": SALES})
        for source in ("final_answer(given)", "final_answer(load())"):
            assert_same(executor(source).output, SALES)
    finally:
        executor.cleanup()


def test_dspy():
    pytest.importorskip("dspy")
    from enactor.integrations.dspy import InterpreterFactory

    interpreter = InterpreterFactory()()
    try:
        interpreter.tools["load"] = load
        source = "print(given.equals(load()), given.n.dtype)"
        assert interpreter.execute(source, {"given": SALES}).strip() == "True int8"
    finally:
        interpreter.shutdown()


@pytest.mark.parametrize(
    ("module", "maker"),
    [("langchain_core.tools", "tool"), ("agents", "function_tool"), ("pydantic_ai", "Tool")],
)
def test_a_frameworks_tool(module, maker):
    made = getattr(pytest.importorskip(module), maker)(load)
    with Session([made], preload=["pandas"]) as session:
        assert_same(session.run("load()").value, SALES)


def test_a_trace_has_rows(journal_path):

    with Session([giving(SALES), taking(pd.DataFrame, [])], preload=["pandas"]) as session:
        session.run("save(t := load())\nt")
    with reading(str(journal_path)) as journal:
        text = json.dumps(json.loads(to_json(load_trace(journal, session.id))))
    assert text.count(json.dumps(ROWS)) == 3


def test_a_trace_opens_without_pyarrow(journal_path, monkeypatch):
    with Session([giving(SALES)], preload=["pandas"]) as session:
        session.run("load()")
    monkeypatch.setattr("enactor.agent._trace.installed", tuple)
    with reading(str(journal_path)) as journal:
        text = to_json(load_trace(journal, session.id))
    assert text.count("<pandas.DataFrame of 2 rows>: install pyarrow") == 2
