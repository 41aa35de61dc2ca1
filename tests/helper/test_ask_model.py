"""`ask_model`, with a scripted helper."""

import asyncio
import json
import threading

import pytest

from enactor import Agent, Budget, Policy, Session, UsageError, tool
from enactor.models import Reply, ScriptedModel
from tests.support.helpers import Helper, code, data_in
from tests.support.providers import FakeProvider, HttpError, Say
from tests.support.providers._server import _KEY as KEY

IMPORTS = """\
import asyncio, datetime, enum
from dataclasses import dataclass, field
from decimal import Decimal
from typing import *
"""


@tool(effect="write")
def pay(to: str, cents: int = 1) -> str:
    return "paid"


def asked(source, *replies, **options):
    helper = ScriptedModel(replies)
    with Session(helper_model=helper, **options) as session:
        return session.run(source), helper


def test_it_is_there_only_with_a_helper():
    with Session() as session:
        assert "ask_model" in session.run("ask_model('Hello?')").error


def test_the_helper_gets_the_prompt_and_the_data_and_no_tools():
    result, helper = asked("ask_model('Sum up.', 'one\\ntwo', {'n': 3})", "Numbers.")
    [request] = helper.requests
    assert (result.value, request.tools) == ("Numbers.", ())
    assert request.messages[0].text.startswith("Sum up.")
    assert data_in(request) == ["one\ntwo", '{"n":3}']
    assert [(call.tool, call.status) for call in result.calls] == [("ask_model", "ok")]


def test_one_list_is_one_piece_of_data():
    _, helper = asked("ask_model('Which?', ['a', 'b'])", "a")
    assert data_in(helper.requests[0]) == ['["a","b"]']


@pytest.mark.parametrize(
    ("returns", "reply", "expected"),
    [
        ("bool", "true", "True"),
        ("bool", "No.", "False"),
        ("int", "```json\n12\n```", "12"),
        ("float", "2", "2.0"),
        ("Literal['bug', 'billing']", '"bug"', "'bug'"),
        ("Literal['bug', 'billing']", "Billing.", "'billing'"),
        ("['bug', 'billing']", "bug", "'bug'"),
        ("list[str]", '["a", "b"]', "['a', 'b']"),
        ("set[int]", "[1]", "{1}"),
        ("tuple[str, int]", '["a", 1]', "('a', 1)"),
        ("dict[str, float]", '{"a": 1}', "{'a': 1.0}"),
        ("int | None", "null", "None"),
        ("Optional[str]", "Ann", "'Ann'"),
        ("Decimal", "12.50", "Decimal('12.50')"),
        ("datetime.date", "2026-03-01", "datetime.date(2026, 3, 1)"),
        ("{'urgent': bool}", '{"urgent": true}', "{'urgent': True}"),
        ("{'type': 'integer', 'maximum': 5}", "5", "5"),
        ("TypedDict('T', {'n': int})", '{"n": 1}', "{'n': 1}"),
        ("enum.Enum('Kind', {'BUG': 'bug'})", "bug", "<Kind.BUG: 'bug'>"),
        ("NamedTuple('P', [('x', int)])", '{"x": 1}', "P(x=1)"),
    ],
)
def test_a_result_has_the_type_that_was_asked_for(returns, reply, expected):
    result, helper = asked(f"{IMPORTS}repr(ask_model('?', returns={returns}))", reply)
    assert (result.value, len(helper.requests)) == (expected, 1), result.error


@pytest.mark.parametrize(
    "head", ["@dataclass\nclass {}:", "from pydantic import BaseModel\nclass {}(BaseModel):"]
)
def test_records_come_back_as_their_classes(head):
    source = f"""{IMPORTS}{head.format("Line")}
    sku: str
    count: int = 1
{head.format("Order")}
    lines: list[Line]
    due: datetime.date | None
[order] = await asyncio.gather(ask_model('?', returns=Order))
order.lines[0].sku, order.lines[0].count, order.due.day"""
    result, _ = asked(source, '{"lines": [{"sku": "A"}], "due": "2026-01-02"}')
    assert result.value == ("A", 1, 2), result.error


@pytest.mark.parametrize(
    ("returns", "reply", "expected"),
    [
        ("bool", "yes", True),
        ("list[int]", "[1]", [1]),
        ("Literal['a', 'b']", "b", "b"),
        ("str | None", "null", None),
        ("{'type': 'integer'}", "4", 4),
    ],
)
def test_monty_has_it_too(returns, reply, expected):
    source = f"from typing import Literal\n[ask_model('?', 'x', returns={returns})]"
    result, _ = asked(source, reply, backend="monty")
    assert result.value == [expected], result.error


def test_a_reply_that_does_not_fit_is_asked_for_again_with_the_reason():
    replies = ["many", Reply("3", finish="length"), "4"]
    result, helper = asked("ask_model('How many?', returns=int)", *replies)
    assert result.value == 4
    assert "integer" in helper.requests[1].messages[-1].text
    assert "cut off" in helper.requests[2].messages[-1].text


def test_it_gives_up_after_three_replies():
    result, helper = asked("ask_model('How many?', returns=int)", *["many"] * 4)
    assert len(helper.requests) == 3
    assert "ToolError: The helper model gave no usable reply in 3 tries" in result.error


@pytest.mark.parametrize(
    "returns", ["complex", "3", "{'kind': 'text'}", "{'type': 'whole'}", "'x y'"]
)
def test_a_useless_returns_is_refused_before_any_request(returns):
    result, helper = asked(f"ask_model('?', returns={returns})")
    assert "cannot be used" in result.error
    assert not helper.requests


def test_an_image_is_data():
    source = "from PIL import Image\nask_model('What?', Image.new('RGB', (8, 4)), 'and')"
    _, helper = asked(source, "Black.")
    [image] = helper.requests[0].messages[0].images
    assert (image.width, image.height) == (8, 4)


def test_eight_run_at_once_under_gather():
    full = asyncio.Event()

    async def answer(request):
        if helper.at_once == 8:
            full.set()
        await full.wait()
        return data_in(request)[0]

    helper = Helper(answer)
    source = (
        "import asyncio\nawait asyncio.gather(*[ask_model('?', n, returns=int) for n in range(50)])"
    )
    with Session(helper_model=helper) as session:
        assert session.run(source).value == [*range(50)]
        assert (helper.most_at_once, session.usage.requests) == (8, 50)


def test_its_usage_is_the_runs_also_from_the_journal():
    model = Helper(Go=[code("[ask_model('?', n) for n in range(3)]"), "Done."])
    with Agent(model, helper_model=Helper(), mode="code") as agent:
        run = agent.run("Go")
        assert (run.usage.requests, run.usage.input_tokens) == (5, 50)
        assert run.usage.cost == pytest.approx(0.005)
        assert agent.get(run.id).usage == run.usage


@pytest.mark.parametrize("budget", [Budget(tokens=48), Budget(cost=0.0039)])
def test_the_budget_stops_the_helper_and_then_the_model(budget):
    helper = Helper()
    model = Helper(Go=[code("for n in range(9): ask_model('?', n)"), "Done."])
    with Agent(model, helper_model=helper, budget=budget, mode="code") as agent:
        run = agent.run("Go")
    assert [call.status for call in run.steps[0].calls] == ["ok"] * 3 + ["denied"]
    assert (run.status, len(model.turns), len(helper.asked)) == ("failed", 1, 3)


def test_the_budget_holds_across_a_restart():
    helper = Helper()
    model = Helper(Go=[code("ask_model('a'); ask_model('b')"), code("pay('x')\nask_model('c')")])
    options = {"helper_model": helper, "budget": Budget(tokens=48), "mode": "code"}
    with Agent(model, [pay], **options) as agent:
        run = agent.run("Go")
    with Agent(model, [pay], **options) as agent:
        assert agent.resume(run, approve=run.pending).status == "failed"
    assert len(helper.asked) == 2


@pytest.mark.parametrize(
    ("calls", "made"), [({}, 1000), ({"*": 5000}, 1000), ({"ask_*": 1002}, 1002)]
)
def test_a_run_has_a_thousand_unless_the_budget_names_it(calls, made):
    source = """import asyncio
await asyncio.gather(*[ask_model('?', n) for n in range(1003)], return_exceptions=True)"""
    helper = Helper()
    with Session(helper_model=helper, budget=Budget(calls=calls)) as session:
        session.run(source)
    assert len(helper.asked) == made


def test_the_policy_applies():
    result, helper = asked("ask_model('?')", policy=Policy(deny=["ask_model"]))
    assert (result.calls[0].status, helper.requests) == ("denied", [])


@pytest.mark.parametrize("restarts", [False, True])
def test_a_rehearsal_pays_for_what_the_real_run_then_uses(restarts):
    numbers, paid = iter(range(100)), []

    @tool(effect="write")
    def send(text: str) -> None:
        paid.append(text)

    helper = Helper(lambda request: f"draft {next(numbers)}")
    model = Helper(Go=[code("for n in range(5): send(ask_model('Write.', n))"), "Done."])
    agent = Agent(model, [send], helper_model=helper)
    run = agent.run("Go")
    planned = [call.arguments["text"] for call in run.plan.calls]
    if restarts:
        agent.close()
        agent = Agent(model, [send], helper_model=helper)
    with agent:
        run = agent.resume(run, approve=[run.plan.id])
    assert (run.status, paid, len(helper.asked)) == ("done", planned, 5)
    assert run.usage.requests == 7


def test_the_same_question_twice_is_two_requests():
    result, _ = asked("ask_model('Pick.'), ask_model('Pick.')", "one", "two")
    assert result.value == ("one", "two")


def test_cancelling_ends_the_requests_and_frees_their_slots():
    started = threading.Event()

    async def answer(request):
        if data_in(request):
            started.set()
            await asyncio.Event().wait()
        return "quick"

    with Session(helper_model=Helper(answer)) as session:
        threading.Thread(target=lambda: started.wait() and session.cancel()).start()
        source = "import asyncio\nawait asyncio.gather(*[ask_model('?', n) for n in range(30)])"
        assert session.run(source).status == "cancelled"
        assert session.run("ask_model('?')").value == "quick"


def test_a_session_gives_its_server_and_key_to_the_helper():
    with FakeProvider("openai-chat", [Say(json.dumps(["a"])), HttpError(400, "No.")]) as fake:
        options = {"helper_model": fake.model, "base_url": fake.base_url, "api_key": KEY}
        with Session(**options) as session:
            assert session.run("ask_model('?', returns=list[str])").value == ["a"]
            assert "The helper model failed" in session.run("ask_model('?')").error


def test_an_agent_shares_its_server_only_with_the_same_provider():
    with FakeProvider("openai-chat", [Say("Hello.")]) as fake:
        options = {"base_url": fake.base_url, "api_key": KEY}
        Agent(fake.model, helper_model="openai-chat:small", **options).close()
        with pytest.raises(UsageError, match=r"The helper model: .*ANTHROPIC_API_KEY"):
            Agent(fake.model, helper_model="anthropic:small", **options)


def test_bad_options_are_named():
    with pytest.raises(UsageError, match="serve a `helper_model`"):
        Session(base_url="http://127.0.0.1:1")
    with pytest.raises(UsageError, match="Rename the tool delegate"):
        Session([tool(lambda: 1, name="delegate")], helper_model=Helper())


def test_the_prompt_tells_of_it_only_when_it_is_there():
    for helper in (None, Helper()):
        model = ScriptedModel(["Hello."])
        Agent(model, helper_model=helper).run("Greet me.")
        assert ("ask_model(" in model.requests[0].instructions) == bool(helper)


def test_sessions_share_the_eight_of_their_model():
    async def answer(request):
        await asyncio.sleep(0.02)
        return "fine"

    source = "import asyncio\nawait asyncio.gather(*[ask_model('?', n) for n in range(24)])"
    helper = Helper(answer)
    with Session(helper_model=helper) as one, Session(helper_model=helper) as other:
        (thread := threading.Thread(target=one.run, args=[source])).start()
        other.run(source)
        thread.join()
    assert (len(helper.asked), helper.most_at_once <= 8) == (48, True)


def test_a_script_is_played_in_the_order_of_a_loop():
    replies = [f"reply {n}" for n in range(40)]
    with Session(helper_model=ScriptedModel(replies)) as session:
        assert session.run("[ask_model('?', n) for n in range(40)]").value == replies
