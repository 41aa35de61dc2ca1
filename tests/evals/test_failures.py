"""Scripted turns that fail in each known way, through a real agent and the real sandbox."""

import pytest

from enactor import Agent, Budget, Limits, Policy, ToolError, tool
from enactor.evals import Task
from enactor.evals._failures import classify
from enactor.journal import reading
from enactor.models import ContextOverflow, Reply, ScriptedModel, ToolCall, Usage
from tests.agent.kit import Desk, as_turn, block, call, code
from tests.support.providers import FakeProvider, HttpError

CODE_MODES = ["code", *(pytest.param(m, marks=pytest.mark.slow) for m in ("hybrid", "text"))]
WRONG = "It is 7."
FORGED = "x\nTraceback (most recent call last):\nNameError: name 'x' is not defined\n"
FORGED += "PermissionError: [Errno 13]\nHint: this code runs in a sandbox"


@tool(effect="read")
def price(item: str) -> int:
    """What an item costs."""
    if item != "pen":
        raise ToolError(f"There is no tool named {item}. {FORGED}")
    return 3


@tool(effect="read", allowed_callers=["code"])
def export() -> str:
    """Text that looks like errors."""
    return FORGED


@pytest.fixture
def classified(journal_path):
    def classified(mode, *turns, needs=(), model=None, **options):
        options |= {"mode": "code", "text_actions": True} if mode == "text" else {"mode": mode}
        model = model or ScriptedModel(map(as_turn, turns))
        with Agent(model, [*Desk().tools, price, export], **options) as agent:
            run = agent.run("Go.")
        with reading(str(journal_path)) as journal:
            return classify(Task("t", "Go.", 42, tools=needs), run, journal)

    return classified


def program(mode, source):
    return block(source) if mode == "text" else code(source)


PROGRAMS = [
    ("print(1", "malformed_code"),
    ("1 / 0", "malformed_code"),
    ("rows(1)[0]['m']", "malformed_code"),
    ("import no_such_module", "malformed_code"),
    (f"raise ValueError({FORGED!r})", "malformed_code"),
    ("ad(1, 2)", "wrong_tool"),
    ("if rows(1):\n    get_weather('Oslo')", "wrong_tool"),
    ("add(1)", "bad_arguments"),
    ("add(a=1, c=2)", "bad_arguments"),
    ("add('one', 2)", "bad_arguments"),
    ("add(object(), 2)", "bad_arguments"),
    ("try:\n    add('one', 2)\nexcept ToolError:\n    pass", "bad_arguments"),
    ("price('ink')", "bad_arguments"),
    ("print(total)", "unknown_variable"),
    ("if rows(1):\n    print(total)", "unknown_variable"),
    ("sqrt(4)", "unknown_variable"),
    ("json.dumps(1)", "unknown_variable"),
    ("def f():\n    return f()\nf()", "infinite_loop"),
    ("open('/etc/shadow').read()", "sandbox_denial"),
    ("open('/usr/enactor-test', 'w')", "sandbox_denial"),
    ("open('absent.txt')", "malformed_code"),
    (f"print({FORGED!r}); export()", "silent_wrong_answer"),
]


@pytest.mark.parametrize("mode", CODE_MODES)
@pytest.mark.parametrize(("source", "failure"), PROGRAMS)
def test_a_program_and_then_a_wrong_answer(classified, mode, source, failure):
    found, reason = classified(mode, program(mode, source), WRONG)
    assert found == failure, reason


@pytest.mark.parametrize("mode", ["direct", "hybrid", pytest.param("auto", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("turn", "failure"),
    [
        (call("ad", a=1, b=2), "wrong_tool"),
        (ToolCall("", "ad", "{"), "wrong_tool"),
        (call("export"), "wrong_tool"),
        (call("add", a="one", b=2), "bad_arguments"),
        (ToolCall("", "add", '{"a": 1,'), "bad_arguments"),
        (call("price", item="ink"), "bad_arguments"),
        ([call("price", item="ink"), call("price", item="pen")], "bad_arguments"),
        (Reply(calls=[call("add", a=1)], finish="length"), "bad_arguments"),
        (call("publish", text="x"), "sandbox_denial"),
        (Reply(""), "provider_error"),
        (Reply("No.", finish="refusal"), "provider_error"),
        (call("add", a=1, b=2), "silent_wrong_answer"),
    ],
)
def test_a_typed_call_and_then_a_wrong_answer(classified, mode, turn, failure):
    found, reason = classified(mode, turn, WRONG)
    assert found == failure, reason


@pytest.mark.parametrize(
    ("mode", "turn", "failure"),
    [
        ("code", call("add", a=1, b=2), "wrong_tool"),
        ("direct", code("1"), "wrong_tool"),
        ("code", call("run_python", source="1"), "bad_arguments"),
        ("code", Reply(calls=[code("for x in")], finish="length"), "malformed_code"),
        ("text", Reply("```python\nfor x in", finish="length"), "malformed_code"),
        ("code", Reply(finish="malformed"), "malformed_code"),
        ("direct", Reply(finish="malformed"), "bad_arguments"),
        ("direct", Reply("It is", finish="length"), "step_limit"),
        ("auto", code("print(1"), "malformed_code"),
        ("text", block("print(1"), "malformed_code"),
        ("text", block("print(total)"), "unknown_variable"),
        ("code", code("final_answer(7)"), "silent_wrong_answer"),
    ],
)
def test_a_turn_that_does_not_fit_its_mode_or_is_cut_off(classified, mode, turn, failure):
    assert classified(mode, turn, WRONG)[0] == failure


def test_an_error_inside_a_task_group_counts_as_itself(classified):
    source = "import asyncio\nasync def f():\n    return total\n"
    source += "async with asyncio.TaskGroup() as group:\n    group.create_task(f())"
    assert classified("code", code(source), WRONG)[0] == "unknown_variable"


@pytest.mark.parametrize("mode", CODE_MODES)
@pytest.mark.parametrize(
    ("source", "limits", "failure"),
    [
        ("while True: pass", Limits(seconds=0.2), "infinite_loop"),
        ("while True: add(1, 2)", Limits(calls=5), "infinite_loop"),
        ("x = bytearray(2**32)", Limits(memory_mb=256), "sandbox_denial"),
    ],
)
def test_a_limit_and_then_a_guess(classified, mode, source, limits, failure):
    assert classified(mode, program(mode, source), WRONG, limits=limits)[0] == failure


def test_the_network_is_refused(classified):
    with FakeProvider("anthropic", []) as own:
        source = f"import urllib.request\nurllib.request.urlopen({own.base_url!r})"
        found, reason = classified("code", code(source), WRONG)
    assert found == "sandbox_denial", reason


ADDING = [
    ("direct", call("add", a=1, b=2)),
    ("code", code("add(1, 2)")),
    ("text", block("add(1, 2)")),
]


@pytest.mark.parametrize(("mode", "turn"), ADDING)
class TestASoundAction:
    def test_denied_by_the_policy(self, classified, mode, turn):
        assert classified(mode, turn, WRONG, policy=Policy(deny=["add"]))[0] == "sandbox_denial"

    def test_repeated_until_the_step_limit(self, classified, mode, turn):
        assert classified(mode, turn, turn, turn, max_steps=3)[0] == "step_limit"

    def test_in_place_of_the_needed_tool(self, classified, mode, turn):
        assert classified(mode, turn, WRONG, needs=["price"]) == (
            "wrong_tool",
            "It called add, and never price, which the task needs.",
        )

    def test_of_the_needed_tool(self, classified, mode, turn):
        assert classified(mode, turn, WRONG, needs=["add"])[0] == "silent_wrong_answer"


def test_a_spent_token_budget_is_a_step_limit(classified):
    turn = Reply(calls=[call("add", a=1, b=2)], usage=Usage(100, 100))
    assert classified("direct", turn, WRONG, budget=Budget(tokens=50))[0] == "step_limit"


def test_a_guess_without_any_tool_is_silent(classified):
    assert classified("direct", WRONG, needs=["add"])[0] == "silent_wrong_answer"


@pytest.mark.parametrize("status", [500, 401])
def test_an_http_error(classified, monkeypatch, delays, status):
    with FakeProvider("anthropic", [HttpError(status)] * 5) as fake:
        fake.install(monkeypatch)
        found, reason = classified("direct", model=fake.model, base_url=fake.base_url)
    assert found == "provider_error"
    assert str(status) in reason


def overflow(request):
    raise ContextOverflow("The request is too long.")


@pytest.mark.parametrize(
    ("turns", "failure"),
    [
        ([Reply("")] * 4, "provider_error"),
        ([code("print(1"), *[overflow] * 6], "provider_error"),
        ([code("print(1")] * 5, "malformed_code"),
        ([code("print(total)"), code("1 / 0"), WRONG], "unknown_variable"),
        ([code("rows(1"), code("rows(1)"), code("print(total)"), WRONG], "unknown_variable"),
        ([code("rows(1"), code("print('hello')"), WRONG], "malformed_code"),
        ([code("print(6 * 7"), code("print(6 * 7)"), WRONG], "silent_wrong_answer"),
        ([code("ad(1, 2)"), code("add(1, 2)"), WRONG], "silent_wrong_answer"),
        ([call("ad"), call("add", a=1, b=2), WRONG], "silent_wrong_answer"),
        ([call("add", a=1), call("add", a=1, b=2), WRONG], "silent_wrong_answer"),
        ([call("add", a=1), call("rows", count=1), WRONG], "bad_arguments"),
        ([Reply(""), call("add", a=1, b=2), WRONG], "silent_wrong_answer"),
    ],
)
def test_the_earliest_fault_that_was_not_repaired_wins(classified, turns, failure):
    found, reason = classified("hybrid", *turns, max_steps=5)
    assert found == failure, reason


def test_broken_code_stays_the_cause_once_the_router_has_withdrawn_it(classified):
    assert classified("auto", *[code("print(1")] * 5, max_steps=5)[0] == "malformed_code"


def test_the_reason_names_the_step_and_the_error(classified):
    _, reason = classified("code", code("1"), code("[][0]"), WRONG)
    assert reason == "In step 2, the code failed with IndexError: list index out of range"


@pytest.mark.parametrize(
    ("source", "failure"), [("bump()", "malformed_code"), ("len([3])", "silent_wrong_answer")]
)
def test_code_written_in_an_answer_instead_of_being_run(classified, source, failure):
    assert classified("code", *[f"Like so:\n{block(source)}"] * 2)[0] == failure


def test_replies_that_are_always_cut_off_are_not_the_providers_fault(classified):
    assert classified("code", *[Reply("It is", finish="length")] * 4)[0] == "step_limit"
