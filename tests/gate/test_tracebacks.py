"""A tool's traceback is for the developer: in the log and the trace, and nowhere else."""

import json
import logging

import pytest

from enactor import Agent, Session, ToolError, tool
from enactor.agent import load_trace
from enactor.journal import reading
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.serve._viewer.timeline import calls_page

ADDRESS = "12 Elm Row\nLeeds"


def rate_of(currency):
    return {"EUR": 1}[currency]


def convert(currency: str) -> int:
    return rate_of(currency)


async def convert_later(currency: str) -> int:
    return rate_of(currency)


def convert_politely(currency: str) -> int:
    try:
        return rate_of(currency)
    except KeyError as error:
        raise ToolError("No such currency.") from error


def convert_all(currency: str) -> int:
    try:
        return rate_of(currency)
    except KeyError as error:
        raise ExceptionGroup("some failed", [error]) from None


@pytest.fixture
def journal(tmp_path):
    return str(tmp_path / "journal.db")


def trace_of(journal, run_id):
    with reading(journal) as opened:
        return load_trace(opened, run_id)


def calls_of(trace):
    return [call for step in trace.steps for action in step.results for call in action.calls]


@pytest.mark.parametrize("function", [convert, convert_later, convert_politely, convert_all])
def test_it_is_logged_and_traced_but_not_told(function, journal, caplog):
    name = function.__name__
    code = (
        f"import traceback\ntry:\n    {name}('XXX')\nexcept Exception:\n    traceback.print_exc()"
    )
    calls = [ToolCall.of(name, currency="XXX"), ToolCall.of("run_python", code=code)]
    model = ScriptedModel([Reply(calls=calls), "It failed."])
    with Agent(model, [function], mode="hybrid", journal=journal) as agent:
        run = agent.run("Convert.")

    assert "rate_of" not in repr([model.requests, run])
    assert [(each.name, each.levelname) for each in caplog.records] == [("enactor", "ERROR")] * 2
    direct, from_code = calls_of(trace := trace_of(journal, run.id))
    shown = calls_page(trace, direct.id, 0)["items"][0]["traceback"]
    for text in (caplog.text, direct.traceback, from_code.traceback, shown):
        assert "in rate_of" in text
        assert "KeyError: 'XXX'" in text
        assert "_execution.py" not in text


def test_a_tool_error_is_no_fault(journal, caplog):
    def refuse() -> None:
        raise ToolError("No.")

    with Session([refuse], journal=journal) as session:
        session.call("refuse")
    assert (calls_of(trace_of(journal, session.id))[0].traceback, caplog.text) == (None, "")


def test_a_loop_does_not_flood_the_log(journal, caplog):
    caplog.set_level(logging.DEBUG, "enactor")
    with Session([convert], journal=journal) as session:
        session.run("for n in 'abc':\n    try: convert(n)\n    except ToolError: pass")
    assert [each.levelname for each in caplog.records] == ["ERROR", "DEBUG", "DEBUG"]
    assert all(call.traceback for call in calls_of(trace_of(journal, session.id)))


def test_a_message_cannot_steer_a_terminal_or_forge_a_line(caplog):
    def parse(text: str) -> None:
        raise ValueError(text)

    with Session([parse]) as session:
        session.run(r"parse('\x1b[2J\nERROR forged')")
    assert caplog.messages[0].endswith("ValueError: \\x1b[2J\n  ERROR forged")


def test_it_holds_no_private_value(journal, caplog):
    @tool(sensitive=["address"])
    def customer(is_known: bool) -> dict:
        if is_known:
            return {"address": ADDRESS}
        try:
            return rate_of(ADDRESS.upper()[::-1])
        except KeyError as error:
            raise RuntimeError(f"bad row {error}") from error

    @tool(reveals=["address"])
    def post(address: str) -> None:
        raise ExceptionGroup("lost", [ValueError(address), KeyError(address)])

    with Session([customer, post], journal=journal) as session:
        session.run("customer(False)")
        session.run("post(customer(True)['address'])")
    unknown, _, known = calls_of(trace_of(journal, session.id))
    assert "in rate_of" in unknown.traceback
    assert "ValueError: <private:" in known.traceback
    said = json.dumps([caplog.text, unknown.traceback, known.traceback]).lower()
    assert not any(word in said for word in ("leeds", "sdeel"))
