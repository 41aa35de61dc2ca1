"""`delegate`, with scripted models."""

import asyncio
import threading

import pytest

from enactor import Agent, Budget, Policy, Session, ToolContext, UsageError, tool
from enactor.journal import RunRecord, reading
from tests.support.helpers import Helper, code, last_result, typed
from tests.support.processes import eventually


class Bank:
    def __init__(self):
        self.paid = []

        @tool(effect="read")
        def balance(name: str) -> int:
            return 70

        @tool(effect="write")
        def pay(to: str, cents: int) -> str:
            self.paid.append((to, cents))
            return "paid"

        @tool(effect="read", allowed_callers=["direct"])
        def audit() -> str:
            return "clean"

        self.tools = [balance, pay, audit]


@pytest.fixture
def bank():
    return Bank()


def children():
    with reading(None) as journal:
        return [run for run in journal.find(RunRecord, order=["started"]) if run.delegator]


def parent(source):
    return Helper(Go=[code(source), last_result])


PAYS = [code("for n in (1, 2, 3): pay('ann', n)"), "All paid."]


def test_a_child_does_the_task_with_the_tools_that_it_is_given(bank):
    helper = Helper(Look=[typed("balance", name="ann"), last_result])
    with Agent(
        parent("delegate('Look it up.', ['balance'], int) + 1"), bank.tools, helper_model=helper
    ) as agent:
        run = agent.run("Go")
        assert (run.answer, run.usage.requests) == ("71", 4)
        assert [each.id for each in agent.runs()] == [run.id]
    assert [spec.name for spec in helper.turns[0].tools] == ["run_python", "balance"]
    assert [(child.delegator, child.status) for child in children()] == [(run.id, "done")]


def test_a_child_cannot_reach_another_tool_itself_or_through_its_own_child(bank):
    helper = Helper(
        Try=[typed("pay", to="x", cents=1), code("delegate('Pay', tools=['pay'])"), "No."]
    )
    with Session(bank.tools, helper_model=helper, policy=Policy(allow=["*"])) as session:
        assert session.run("delegate('Try', tools=['balance'])").value == "No."
    assert "no tool named 'pay'" in helper.turns[1].messages[-1].text
    assert "no tool 'pay' to pass on" in helper.turns[2].messages[-1].text
    assert bank.paid == []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("'Do', ['balanse']", "Did you mean 'balance'"),
        ("'Do', ['audit']", "no tool 'audit' to pass on"),
        ("'Do', 'balance'", "a list of names"),
        ("' '", "blank"),
    ],
)
def test_bad_arguments_start_no_child(bank, arguments, said):
    with Session(bank.tools, helper_model=Helper()) as session:
        assert said in session.run(f"delegate({arguments})").error
    assert not children()


def test_an_answer_that_does_not_fit_is_asked_for_again(bank):
    helper = Helper(Count=["several", code("final_answer({'n': 3})")])
    with Session(helper_model=helper) as session:
        assert session.run("delegate('Count', returns={'n': int})").value == {"n": 3}


def test_a_child_that_fails_is_an_error_in_the_code():
    with Agent(
        parent("delegate('Loop')"), helper_model=Helper(Loop=[code("1")] * 9), max_steps=3
    ) as agent:
        assert (
            "was not finished, and may be partly done. No answer within" in agent.run("Go").answer
        )


def test_runs_nest_two_deep():
    helper = Helper(Again=[code("delegate('Again')"), last_result])
    with Session(helper_model=helper) as session:
        assert "nest only 2 deep" in session.run("delegate('Again')").value
    assert len(children()) == 2


def test_a_child_has_its_parents_policy_deps_metadata_and_instructions():
    def who(ctx: ToolContext) -> list:
        return [ctx.deps, ctx.metadata["user"]]

    helper = Helper(Who=[code("print(who())\nsecret()"), last_result])
    tools = [who, tool(lambda: 1, name="secret")]
    options = {"policy": Policy(deny=["secret"]), "instructions": "Be brief."}
    with Agent(parent("delegate('Who')"), tools, helper_model=helper, **options) as agent:
        run = agent.run("Go", deps="bank", metadata={"user": "u17"}, instructions="In French.")
    assert "'bank', 'u17'" in run.answer.replace("\\", "")
    assert "denied by policy" in run.answer
    assert all(each in helper.turns[0].instructions for each in ("Be brief.", "In French."))


@pytest.mark.parametrize("restarts", [False, True])
def test_parent_and_children_share_one_budget_of_calls(bank, restarts):
    source = "balance('a')\ndelegate('Spend')\nbalance('d')"
    helper = Helper(Spend=[code("balance('b')\npay('x', 1)\nbalance('c')"), "Done."])
    options = {"helper_model": helper, "budget": Budget(calls={"balance": 3})}
    agent = Agent(parent(source), bank.tools, **options)
    run = agent.run("Go")
    if restarts:
        agent.close()
        agent = Agent(parent(source), bank.tools, **options)
    with agent:
        assert "at most 3 calls" in agent.resume(run, approve=run.pending).answer


def test_a_child_spends_its_parents_tokens():
    helper = Helper(Loop=[code("1")] * 20)
    with Agent(parent("delegate('Loop')"), helper_model=helper, budget=Budget(tokens=48)) as agent:
        run = agent.run("Go")
    assert (run.status, len(helper.turns), run.usage.input_tokens) == ("failed", 3, 40)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("how", ["singly", "plan", "allow"])
def test_a_childs_pause_is_its_parents(bank, restarts, how):
    helper, model = Helper(Pay=PAYS), parent("delegate('Pay up.')")
    agent = Agent(model, bank.tools, helper_model=helper)
    run, decisions = agent.run("Go"), 0
    assert [call.arguments["cents"] for call in run.plan.calls] == [1, 2, 3]
    while run.status == "paused":
        assert [call.tool for call in run.pending] == ["pay"]
        if restarts:
            agent.close()
            agent = Agent(model, bank.tools, helper_model=helper)
        assert agent.get(run.id).plan == run.plan
        said = {"singly": {"approve": run.pending}, "plan": {"approve": [run.plan.id]}}
        run, decisions = agent.resume(run, **said.get(how, {"allow": {"pay": 3}})), decisions + 1
    agent.close()
    assert (run.answer, decisions) == ("'All paid.'", 3 if how == "singly" else 1)
    assert (bank.paid, len(helper.turns)) == ([("ann", 1), ("ann", 2), ("ann", 3)], 2)


def test_a_session_pauses_for_children_and_for_itself_at_once(bank):
    helper = Helper(
        A=[typed("pay", to="a", cents=1), "a"], B=[typed("pay", to="b", cents=2), last_result]
    )
    source = "import asyncio\nawait asyncio.gather(delegate('A'), delegate('B'), pay('me', 3))"
    with Session(bank.tools, helper_model=helper) as session:
        result = session.run(source)
        waiting = {call.arguments["to"]: call for call in result.pending}
        assert (sorted(waiting), len(result.plan.calls)) == (["a", "b", "me"], 3)
        with pytest.raises(UsageError, match="no pending call"):
            session.resume([waiting["a"], "call_none"])
        result = session.resume([waiting["a"]])
        assert (len(result.pending), bank.paid) == (2, [("a", 1)])
        result = session.resume([result.plan.id], deny={waiting["b"].id: "Not b."})
    assert "Not b." in result.value[1]
    assert bank.paid == [("a", 1), ("me", 3)]


def test_a_standing_approval_is_one_count_for_all(bank):
    source = "import asyncio\npay('me', 0)\nawait asyncio.gather(delegate('Pay'), delegate('Pay'))"
    with Session(bank.tools, helper_model=Helper(Pay=PAYS)) as session:
        session.run(source)
        assert session.resume(allow={"pay": 5}).status == "paused"
    assert len(bank.paid) == 5


def test_the_approver_is_asked_one_thing_at_a_time(bank):
    busy, overlaps = threading.Lock(), []

    def approver(call):
        if is_free := busy.acquire(blocking=False):
            threading.Event().wait(0.02)
            busy.release()
        overlaps.append(not is_free)
        return True

    with Session(bank.tools, helper_model=Helper(Pay=PAYS), approver=approver) as session:
        session.run("import asyncio\nawait asyncio.gather(*[delegate('Pay') for _ in range(3)])")
    assert overlaps == [False] * 9


def test_a_child_is_resumed_only_through_its_parent(bank):
    with Agent(parent("delegate('Pay')"), bank.tools, helper_model=Helper(Pay=PAYS)) as agent:
        run = agent.run("Go")
        with pytest.raises(UsageError, match=f"{run.id} delegated"):
            agent.resume(children()[0].id, approve=run.pending)


@pytest.mark.parametrize("restarts", [False, True])
def test_cancelling_a_paused_parent_cancels_its_descendants(bank, restarts):
    helper = Helper(Pass=[code("delegate('Pay')")], Pay=PAYS)
    agent = Agent(parent("delegate('Pass')"), bank.tools, helper_model=helper)
    run = agent.run("Go")
    assert [call.tool for call in run.pending] == ["pay"]
    if restarts:
        agent.close()
        agent = Agent(parent(""), bank.tools, helper_model=helper)
    with agent:
        agent.cancel(run)
    assert [child.status for child in children()] == ["cancelled"] * 2


def test_cancelling_a_paused_session_cancels_its_child(bank):
    with Session(bank.tools, helper_model=Helper(Pay=PAYS)) as session:
        session.run("delegate('Pay')")
        session.cancel()
        assert [child.status for child in children()] == ["cancelled"]


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_stopping_a_running_parent_stops_its_child(how):
    started, calls = threading.Event(), []

    @tool(effect="read")
    def begin() -> None:
        calls.append(1)
        started.set()

    spin = "begin()\nwhile not again(): pass"
    is_over = threading.Event()
    tools = [begin, tool(lambda: is_over.is_set(), name="again", effect="read")]
    helper, model = (
        Helper(Spin=[code(spin.replace("pass", "import time; time.sleep(0.05)")), "Spun."]),
        parent("delegate('Spin')"),
    )
    agent = Agent(model, tools, helper_model=helper)
    stopper = threading.Thread(target=lambda: started.wait() and getattr(agent, how)())
    stopper.start()
    run = agent.run("Go")
    stopper.join()
    if how == "cancel":
        assert (run.status, children()[0].status) == ("cancelled", "cancelled")
        return agent.close()
    assert run.status == "interrupted"
    is_over.set()
    with Agent(model, tools, helper_model=helper) as agent:
        assert (agent.resume(run).answer, calls) == ("'Spun.'", [1])
    return None


def test_code_that_ends_leaves_no_child_running():
    started = threading.Event()
    tools = [tool(started.set, name="begin"), tool(lambda: started.wait(), name="wait")]
    helper = Helper(Spin=[code("begin()\nimport time; time.sleep(600)")])
    with Session(tools, helper_model=helper) as session:
        source = """import threading, os
threading.Thread(target=delegate, args=['Spin']).start()
wait()
os._exit(1)"""
        assert session.run(source).status == "crashed"
        assert eventually(lambda: children()[0].status == "cancelled")


def test_a_child_works_in_the_workspace(tmp_path):
    (folder := tmp_path / "work").mkdir()
    helper = Helper(Double=[code("open('b', 'w').write(open('a').read() * 2)"), "Done."])
    with Session(helper_model=helper, workspace=folder) as session:
        source = "with open('a', 'w') as f: f.write('x')\ndelegate('Double')\nopen('b').read()"
        assert session.run(source).value == "xx"


def test_pruning_keeps_or_removes_a_child_with_its_parent(bank):
    from enactor.journal import prune

    helper = Helper(Look=["70"])
    with Agent(parent("delegate('Look')\npay('x', 1)"), bank.tools, helper_model=helper) as agent:
        run = agent.run("Go")
        for left in (1, 0):
            with reading(None) as journal:
                prune(journal, float("inf"), lambda *_: (), dry_run=False)
            assert len(children()) == left
            if left:
                agent.resume(run, approve=run.pending)


def test_a_child_that_starts_while_its_parent_asks_waits_its_turn(bank):
    parent_asks, child_asks, overlaps = threading.Event(), threading.Event(), []

    @tool(effect="read")
    def wait() -> None:
        parent_asks.wait(30)

    def approver(call):
        if call.arguments["to"] == "bob":
            parent_asks.set()
            assert eventually(children)
            overlaps.append(child_asks.wait(2))
        else:
            child_asks.set()
        return True

    source = """import asyncio
async def later():
    await wait()
    await delegate('Pay')
await asyncio.gather(pay('bob', 9), later())"""
    with Session([*bank.tools, wait], helper_model=Helper(Pay=PAYS), approver=approver) as session:
        assert session.run(source).status == "ok"
    assert (overlaps, len(bank.paid)) == ([False], 4)


def test_a_question_that_outlives_its_action_holds_up_no_other(bank):
    over, late = threading.Event(), []

    def approver(call):
        if call.arguments["to"] == "bob":
            session.cancel()
            late.append(over.wait(30))
        return True

    with Session(bank.tools, helper_model=Helper(Pay=PAYS), approver=approver) as session:
        assert session.run("pay('bob', 9)").status == "cancelled"
        assert (session.run("delegate('Pay')").value, late) == ("All paid.", [])
        over.set()
    assert bank.paid == [("ann", 1), ("ann", 2), ("ann", 3)]


def test_children_wait_their_turn_with_an_async_approver_too(bank):
    asked, second, overlaps = [], threading.Event(), []

    async def approver(call):
        asked.append(call)
        if len(asked) > 1:
            second.set()
        else:
            await asyncio.to_thread(eventually, lambda: len(children()) == 2)
            overlaps.append(await asyncio.to_thread(second.wait, 2))
        return True

    source = "import asyncio\nawait asyncio.gather(delegate('Pay'), delegate('Pay'))"
    with Session(bank.tools, helper_model=Helper(Pay=PAYS), approver=approver) as session:
        assert session.run(source).status == "ok"
    assert (overlaps, len(bank.paid)) == ([False], 6)
