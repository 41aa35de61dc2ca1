"""What the gate promises, through every front end. Every model is scripted."""

import contextlib
import sqlite3
import time
from types import SimpleNamespace

import pytest

from tests.support import front_ends


def journalled(folder, since=0):
    query = "SELECT tool, caller, status, decision FROM calls WHERE started >= ? ORDER BY started"
    with contextlib.closing(sqlite3.connect(folder / "journal.db")) as journal:
        return journal.execute(query, [since]).fetchall()


@pytest.fixture(
    scope="module", params=front_ends.FRONT_ENDS, ids=lambda p: f"{p[0].__name__}-{p[1]}"
)
def front(request, tmp_path_factory):
    (driver, route), folder = request.param, tmp_path_factory.mktemp("front")
    with contextlib.contextmanager(driver)(folder, route) as make:
        yield SimpleNamespace(driver=driver, route=route, folder=folder, make=make)


@pytest.fixture
def attempt(front, tmp_path):
    """Calls one tool with each text. Gives what ran, what was told, and what was journalled."""

    def attempt(name, *texts):
        (box := tmp_path / "box").touch()
        since = time.time()
        told = front.make([(name, {"box": str(box), "text": text}) for text in texts])
        rows = journalled(front.folder, since)
        assert {row[:2] for row in rows} == {(name, front.route)}
        return box.read_text().split(), told, [row[2:] for row in rows]

    return attempt


def test_only_a_valid_call_runs(attempt):
    ran, told, journal = attempt("free", ["a", "list"], "fine")
    assert (ran, journal) == (["fine"], [("invalid", None), ("ok", "allow")])
    assert "Invalid arguments for free" in told
    assert "left fine" in told


def test_a_tool_is_closed_to_the_other_route(attempt, front):
    ran, told, journal = attempt("typed_only" if front.route == "code" else "code_only", "a")
    assert (ran, journal) == ([], [("denied", "deny")])
    assert "can only be called" in told


def test_the_policy_denies(attempt):
    ran, told, journal = attempt("forbidden", "a")
    assert (ran, journal) == ([], [("denied", "deny")])
    assert "denied by policy" in told


def test_the_budget_caps_calls(attempt):
    ran, told, journal = attempt("capped", "a", "b", "c")
    assert (ran, journal) == (["a"], [("ok", "allow"), ("denied", "deny"), ("denied", "deny")])
    assert "budget" in told


def test_a_call_that_asks_runs_only_if_approved(attempt, front):
    ran, told, journal = attempt("guarded", "no", "yes")
    if front.driver is front_ends.messages:  # whether to run its own tools is the client's to say
        assert (ran, journal) == (["no", "yes"], [("ok", "allow")] * 2)
    else:
        assert (ran, journal) == (["yes"], [("denied", "deny"), ("ok", "allow")])
        assert "guarded was denied" in told


def test_searches_through_mcp_and_from_its_code_spend_one_budget(tmp_path):
    with front_ends.mcp_client(tmp_path) as call:
        assert "def free(" in call("search_tools", query="free")
        assert "budget" in call("search_tools", query="free")
        assert "budget" in call("run_python", code="search_tools('free')")
    assert [row[2] for row in journalled(tmp_path)] == ["ok", "denied", "denied"]


@pytest.mark.parametrize("answer", ["yes", "no", None])
def test_a_tool_that_raises_for_approval_asks_the_gate(tmp_path, answer):
    from pydantic_ai import ApprovalRequired, RunContext

    ran = []

    def pay(ctx: RunContext, text: str) -> None:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        ran.append(text)

    approver = answer and (lambda call: call.arguments["text"] == "yes")
    told = front_ends.pydantic_ai_run(
        [pay], f"pay('{answer}')", approver=approver, journal=tmp_path / "journal.db"
    )
    ((*_, status, decision),) = journalled(tmp_path)
    if answer == "yes":
        assert (ran, status, decision) == (["yes"], "ok", "allow")
    else:
        assert (ran, status, decision) == ([], "denied", "deny")
        assert "pay was denied" in told
        assert "These calls ran" not in told
