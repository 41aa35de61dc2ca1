"""A call that asks becomes the framework's own pause, and its code goes on at the resume."""

import dataclasses
import json
import pickle
import subprocess
import sys

import pytest

from enactor import Budget, ToolContext, UsageError, tool
from tests.support.frameworks import AsyncLangGraph, LangGraph, OpenAIAgents, PydanticAI

EACH = [PydanticAI, LangGraph, OpenAIAgents]
TWO_ROUNDS = """
got = [pay(1)]
try:
    pay(2)
except ToolError as error:
    got.append(str(error))
got
"""


@pytest.fixture
def paid():
    return []


@pytest.fixture
def make(request, paid):
    """Each application that it makes has only the journal in common with the others."""
    made = []

    @tool(effect="write")
    def pay(ctx: ToolContext, cents: int) -> str:
        paid.append(cents)
        return f"paid {cents}"

    @tool(effect="write")
    def whose(ctx: ToolContext) -> list:
        return [ctx.deps, ctx.metadata, ctx.approved_by]

    def make(*others, **options):
        made.append(request.param([pay, whose, *others], **options))
        return made[-1]

    yield make
    for app in made:
        app.tool.close()


def on(*kinds):
    return pytest.mark.parametrize("make", kinds, indirect=True)


@on(*EACH, AsyncLangGraph)
@pytest.mark.parametrize("is_same", [True, False])
def test_code_goes_on_from_each_answer(make, is_same, paid, stored):
    app = make()
    first = app.say(TWO_ROUNDS)
    assert (first.asks, paid) == ([("pay", {"cents": 1})], [])
    assert stored("SELECT status FROM runs") == [("paused",)]
    second = (app if is_same else make()).answer(first, True)
    assert (second.asks, paid) == ([("pay", {"cents": 2})], [1])
    done = (app if is_same else make()).answer(second, "Too much.")
    assert (done.told, paid) == ("['paid 1', 'pay was denied by the user: Too much.']", [1])
    assert stored("SELECT status FROM runs") == [("done",)]


@on(*EACH)
def test_so_does_code_that_was_mended_before_it_ran(make, paid):
    app = make()
    first = app.say("%matplotlib inline\ndef pay(cents): ...\npay(1)")
    assert (app.answer(first, True).told.endswith("'paid 1'"), paid) == (True, [1])


@on(*EACH)
def test_an_answer_that_is_sent_again_covers_no_other_call(make, paid):
    app = make()
    first = app.say("pay(1), pay(2)")
    app.answer(first, True)
    again = app.answer(first, True)
    assert (again.asks, paid) == ([("pay", {"cents": 2})], [1])
    for _ in range(2):
        assert app.answer(again, True).told == "('paid 1', 'paid 2')"
    assert paid == [1, 2]
    with pytest.raises(Exception, match="was already approved"):
        app.answer(again, "No.")


@on(*EACH)
def test_calls_that_wait_together_are_decided_one_by_one(make, paid):
    app = make()
    code = "import asyncio\nawait asyncio.gather(pay(1), pay(2), return_exceptions=True)"
    turn = app.say(code)
    while turn.asks:
        turn = app.answer(turn, *(given["cents"] == 2 or "Not that." for _, given in turn.asks))
    assert paid == [2]
    assert "Not that." in turn.told


@on(*EACH)
def test_other_code_of_the_same_reply_does_not_overtake_a_pause(make, paid):
    app = make()
    turn = app.say("pay(1)", "pay(1)")
    assert len(turn.asks) == 1
    told = sorted(make().answer(turn, True).told.split("|"))
    assert (told[0], told[1][:11], paid) == ("'paid 1'", "Nothing ran", [1])


@on(*EACH)
def test_tools_get_the_deps_of_the_resume_and_the_metadata_of_the_start(make):
    turn = make(metadata={"user": "u17"}).say("whose()", deps={"bank": 1})
    app = make(metadata={"user": "u02"})
    with pytest.raises(Exception, match="was given `deps`"):
        app.answer(turn, True)
    told = app.answer(turn, True, deps={"bank": 2}).told
    assert told == "[{'bank': 2}, {'user': 'u17'}, 'the user']"


@on(*EACH)
def test_an_approver_and_deps_of_our_own_come_first(make):
    app = make(approver=lambda call: True, deps="ours")
    assert app.say("whose()", deps={"of": "theirs"}).told == "['ours', {}, 'the approver']"


@on(PydanticAI, LangGraph)
def test_whoever_answers_is_recorded(make):
    app = make()
    assert "'kim'" in app.answer(app.say("whose()"), True, by="kim").told


@on(*EACH)
def test_a_budget_and_a_journal_in_memory_last_through_a_pause(make, paid):
    app = make(budget=Budget(calls={"pay": 1}), journal=":memory:")
    assert "budget" in app.answer(app.say("pay(1), pay(2)"), True).told
    assert paid == [1]


@on(PydanticAI, OpenAIAgents)
@pytest.mark.parametrize("change", ["code", "journal"])
def test_a_pause_that_is_not_as_it_was_saved_runs_nothing(make, change, paid, tmp_path):
    turn = make().say("pay(1000)")
    if change == "code":  # what an approver would then be shown
        turn = dataclasses.replace(turn, saved=turn.saved.replace("1000", "1"))
    app = make(journal=tmp_path / "other.db" if change == "journal" else None)
    with pytest.raises(Exception, match=r"(?i)journal|tool call|invocation"):
        app.answer(turn, True)
    assert paid == []


@on(PydanticAI, LangGraph)
def test_variables_follow_a_history_and_each_branch_has_its_own(make):
    app, gone = make(), "the variables of earlier calls are gone"
    first = app.say("n = [1]")
    assert app.say("'n' in globals()").told == "False"
    left = app.say("n.append(2)\nn", after=first)
    assert left.told == "[1, 2]"
    assert app.say("n.append(3)\nn", after=first).told == "[1, 3]"
    assert make().say("n", after=left).told == "[1, 2]"
    edited = dataclasses.replace(left, saved=left.saved.replace("n = [1]", "n = [0]"))
    told = app.say("'n' in globals()", after=edited).told
    assert gone in told
    assert told.endswith("False")


@on(PydanticAI, LangGraph)
def test_a_history_may_lose_its_start_but_not_its_middle(make):
    app, turn = make(), None
    for name in "abc":
        turn = app.say(f"{name} = 1", after=turn)
    messages, look = json.loads(turn.saved), "'b' in globals()"
    late = dataclasses.replace(turn, saved=json.dumps(messages[8:]))
    assert app.say(look, after=late).told == "True"
    holed = dataclasses.replace(turn, saved=json.dumps(messages[:4] + messages[8:]))
    assert app.say(look, after=holed).told.endswith("gone.\nFalse")


@on(PydanticAI, LangGraph)
def test_another_conversations_id_opens_nothing(make, stored):
    app = make()
    app.say("secret = 1")
    own = app.say("secret = 1")
    (theirs,), (mine,) = stored("SELECT id FROM runs ORDER BY started")
    forged = dataclasses.replace(own, saved=own.saved.replace(mine, theirs))
    assert app.say("'secret' in globals()", after=forged).told.endswith("gone.\nFalse")


@on(PydanticAI, LangGraph)
def test_variables_outlive_a_pause_and_no_write_is_made_to_rebuild_them(make, paid):
    first = make().say("n = 5")
    done = make().answer(make().say("receipt = pay(n)", after=first), True)
    assert (make().say("receipt, n", after=done).told, paid) == ("('paid 5', 5)", [5])


@on(LangGraph)
def test_a_conversation_in_a_graph_has_one_budget(make, paid):
    app = make(budget=Budget(calls={"pay": 1}), approver=lambda call: True)
    assert "budget" in app.say("pay(2)", after=app.say("pay(1)")).told


@on(LangGraph, AsyncLangGraph)
@pytest.mark.parametrize("given", [True, {"decisions": []}, {"decisions": [{"type": "edit"}]}])
def test_a_resume_value_of_another_form_is_asked_for_again(make, given, paid):
    from langgraph.types import Command

    app = make()
    turn = app.run(Command(resume=given), app.say("pay(1), pay(2)"))
    assert '"decisions"' in app.request["error"]
    turn = app.run(None, app.answer(turn, True))  # with no answer at all
    assert (turn.asks, paid) == ([("pay", {"cents": 2})], [1])


@on(LangGraph)
@pytest.mark.parametrize("shape", ["subgraph", "one task"])
def test_an_answer_is_used_once_in_a_graph_of_ones_own(make, shape, paid):
    from langchain_core.messages import AIMessage
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

    app, codes = make(), ["pay(1), pay(2)", "pay(1), pay(2)"]
    if shape == "subgraph":
        node, first = app.agent.copy({"checkpointer": None}), ("user", json.dumps(codes[:1]))
    else:
        calls = [
            {"name": "run_python", "args": {"code": c}, "id": str(n)} for n, c in enumerate(codes)
        ]
        node, first = ToolNode([app.tool]), AIMessage("", tool_calls=calls)
    graph = StateGraph(MessagesState).add_node("work", node).set_entry_point("work")
    graph, config = graph.compile(app.saver), {"configurable": {"thread_id": "1"}}
    state, approved = graph.invoke({"messages": [first]}, config), []
    while "__interrupt__" in state:
        (request,) = graph.invoke(None, config)["__interrupt__"][0].value["action_requests"]
        approved.append(request["args"]["cents"])
        state = graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
        assert paid == approved
    assert (
        len(paid)
        == 2
        * sum(each.text.startswith("('paid") for each in state["messages"] if each.type == "tool")
        > 0
    )


@on(OpenAIAgents)
def test_a_state_in_memory_resumes_and_the_runs_variables_go_on(make, paid):
    import asyncio

    from agents import Agent, Runner
    from agents.testing import ScriptedModel, assistant_message, function_call

    codes = ["n = 4", "a, b = pay(n), pay(5)", "a, b"]
    calls = [[function_call("run_python", {"code": c}, call_id=c)] for c in codes]
    model = ScriptedModel([*calls, [assistant_message("Done")]])
    agent = Agent("Shop", tools=[make().tool], model=model)

    async def approve_once():
        state = (paused := await Runner.run(agent, "Go")).to_state()
        state.approve(paused.interruptions[0], always_approve=True)
        return await Runner.run(agent, state)

    result = asyncio.run(approve_once())
    assert result.new_items[-2].output == "('paid 4', 'paid 5')"


@on(PydanticAI)
@pytest.mark.parametrize("way", ["declared", "wrapped"])
def test_pydantic_ais_own_demands_for_approval_are_deferred(make, way):
    from pydantic_ai import FunctionToolset, RunContext, Tool

    sent = []

    def send(ctx: RunContext, to: str) -> None:
        sent.append((to, ctx.deps))

    given = Tool(send, requires_approval=True)
    given = given if way == "declared" else FunctionToolset([send]).approval_required()
    turn = make(given).say("send('ann')", deps="then")
    assert (turn.asks, sent) == ([("send", {"to": "ann"})], [])
    make(given).answer(turn, True, deps="now")
    assert sent == [("ann", "now")]


@on(PydanticAI)
def test_a_handler_sees_real_calls_and_what_it_leaves_is_deferred(make, paid):
    from pydantic_ai import DeferredToolResults
    from pydantic_ai.capabilities import HandleDeferredToolCalls

    seen = []

    def small_ones(ctx, requests):
        seen.extend(call.tool_name for call in requests.approvals)
        small = (c.tool_call_id for c in requests.approvals if c.args_as_dict()["cents"] < 5)
        return DeferredToolResults(approvals=dict.fromkeys(small, True))

    app = make(agent={"capabilities": [HandleDeferredToolCalls(small_ones)]})
    turn = app.say("pay(1), pay(9)")
    assert (turn.asks, seen) == ([("pay", {"cents": 9})], ["pay", "pay"])
    app.answer(turn, True)
    assert paid == [1, 9]


@on(PydanticAI)
def test_neither_no_answer_nor_one_to_run_python_approves_a_call(make, paid):
    app = make()
    turn = app.answer(app.say("pay(1), pay(2)"), True)
    assert app.run(None, turn).asks == turn.asks
    assert app.answer(dataclasses.replace(turn, ids=["c0"]), True).asks == turn.asks
    assert paid == [1]


@on(PydanticAI)
@pytest.mark.parametrize("way", ["run_stream", "run_stream_events", "iter"])
def test_every_way_to_run_shows_the_real_call_and_resumes(make, way, paid):
    import asyncio

    from pydantic_ai.messages import DeferredToolRequestsEvent

    agent, announced = make().agent, []

    async def run(*given, **more):
        async with getattr(agent, way)(*given, **more) as it:
            if way == "run_stream":
                return await it.get_output(), it.all_messages()
            async for each in it:
                if isinstance(each, DeferredToolRequestsEvent):
                    announced.extend(call.tool_name for call in each.requests.approvals)
            result = it.result if way == "iter" else each.result
            return result.output, result.all_messages()

    requests, history = asyncio.run(run('["pay(1)"]'))
    assert [call.tool_name for call in requests.approvals] == ["pay"]
    assert announced == (["pay"] if way == "run_stream_events" else [])
    results = requests.build_results(approve_all=True)
    told, _ = asyncio.run(run(message_history=history, deferred_tool_results=results))
    assert (told, paid) == ("'paid 1'", [1])


@on(PydanticAI)
def test_a_history_that_is_stored_by_its_new_messages_goes_on(make, paid):
    import asyncio

    agent, history = make().agent, []

    def run(*given, **more):
        result = asyncio.run(agent.run(*given, message_history=history, **more))
        history.extend(result.new_messages())
        return result.output

    output = run('["got = pay(1), pay(2)"]')
    while not isinstance(output, str):
        output = run(deferred_tool_results=output.build_results(approve_all=True))
    assert run('["got"]') == "('paid 1', 'paid 2')"


def test_a_frameworks_own_tool_may_not_take_our_context():
    import agents
    import langchain_core.tools
    import pydantic_ai

    from enactor import Session

    def whose(ctx: ToolContext, greeting: str) -> str:
        """Greets."""

    as_openai = lambda each: agents.function_tool(each, strict_mode=False)  # noqa: E731
    for wrap in (as_openai, langchain_core.tools.tool, pydantic_ai.Tool):
        with pytest.raises(UsageError, match="'whose' takes Enactor's ToolContext"):
            Session([wrap(whose)])


@on(*EACH)
def test_a_plain_function_gets_our_context(make):
    def greet(ctx: ToolContext, greeting: str) -> str:
        return f"{greeting} {ctx.deps['name']} {ctx.metadata['user']}"

    app = make(greet, metadata={"user": "u17"})
    assert app.say("greet('Hi')", deps={"name": "Ada"}).told == "'Hi Ada u17'"


ONE_REQUEST = """
import os, pickle, sys
from enactor import tool
from tests.support import frameworks

@tool(effect="write")
def pay(cents: int) -> str:
    with open(sys.argv[2], "a") as ledger:
        ledger.write(f"{cents} ")
    if cents == 13:
        os._exit(0)
    return f"paid {cents}"

method, *given = pickle.load(sys.stdin.buffer)
app = getattr(frameworks, sys.argv[1])([pay])
pickle.dump(getattr(app, method)(*given), sys.stdout.buffer)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", EACH)
def test_each_request_in_a_new_process_and_one_that_dies_in_a_write(kind, tmp_path, request):
    def send(*given):
        command = [sys.executable, "-c", ONE_REQUEST, kind.__name__, str(tmp_path / "ledger")]
        out = subprocess.check_output(
            command, input=pickle.dumps(given), cwd=request.config.rootpath
        )
        return out and pickle.loads(out)

    turn = send("answer", send("say", TWO_ROUNDS.replace("pay(2)", "pay(13)")), True)
    assert not send("answer", turn, True)
    told = send("answer", turn, True).told
    assert told.startswith("['paid 1', 'pay may or may not have taken effect")
    assert (tmp_path / "ledger").read_text() == "1 13 "
