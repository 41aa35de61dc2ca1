import asyncio
import datetime as dt

import pytest

from enactor import Policy, Session, UsageError, tool


def agent_of(tools, *codes, options=None, offered=None, **more):
    """Its answer is the list of what its code gave."""
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from enactor.integrations.pydantic_ai import CodeToolset

    def reply(messages, info):
        if offered is not None:
            offered.append({each.name: each.description for each in info.function_tools})
        seen = [p.content for m in messages for p in m.parts if p.part_kind == "tool-return"]
        if len(seen) == len(codes):
            return ModelResponse([TextPart("|".join(seen))])
        return ModelResponse([ToolCallPart("run_python", {"code": codes[len(seen)]})])

    return Agent(FunctionModel(reply), toolsets=[CodeToolset(tools, **options or {})], **more)


def test_concurrent_runs_have_their_own_deps_and_variables(stored):
    from pydantic_ai import RunContext

    both, offered = asyncio.Barrier(2), []

    async def whose(ctx: RunContext[str], day: dt.date) -> str:
        """The user."""
        await both.wait()
        return f"{ctx.deps} {day.year}"

    codes = ("name = whose('2025-01-02')", "whose('2025-01-02')\nname")
    agent = agent_of([whose], *codes, offered=offered)

    async def two():
        return await asyncio.gather(agent.run("Go", deps="Ann"), agent.run("Go", deps="Bo"))

    assert [run.output.split("|")[1] for run in asyncio.run(two())] == ["'Ann 2025'", "'Bo 2025'"]
    assert list(offered[0]) == ["run_python"]
    assert "def whose(day: " in offered[0]["run_python"]
    assert stored("SELECT status FROM runs") == [("done",), ("done",)]


def test_failures_raise_in_code_and_a_hidden_tool_is_out_of_reach():
    from pydantic_ai import FunctionToolset, ModelRetry, Tool

    def flaky() -> int:
        raise ModelRetry("try later")

    def early() -> int:
        return 1

    first_step = Tool(early, prepare=lambda ctx, tool: tool if ctx.run_step <= 1 else None)
    tools = [FunctionToolset([flaky]).prefixed("x"), first_step]
    caught = "try: x_flaky()\nexcept ToolError as error: print(error)"
    seen = asyncio.run(agent_of(tools, "f = early\nf()", caught, "f()").run("Go")).output.split("|")
    assert seen[:2] == ["1", "try later"]
    assert "no tool named 'early'" in seen[2]


@pytest.mark.parametrize("way", ["declared", "wrapped", "policy", "write"])
@pytest.mark.parametrize("who", ["nobody", "approver", "handler"])
def test_nothing_runs_unapproved(way, who):
    from pydantic_ai import DeferredToolResults, FunctionToolset, Tool
    from pydantic_ai.capabilities import HandleDeferredToolCalls

    paid = []

    def pay(amount: int) -> None:
        paid.append(amount)

    def handle(ctx, requests):
        answers = {c.tool_call_id: c.args_as_dict()["amount"] < 5 for c in requests.approvals}
        return DeferredToolResults(approvals=answers)

    given, policy = {
        "declared": (Tool(pay, requires_approval=True), Policy(allow=["*"])),
        "wrapped": (FunctionToolset([pay]).approval_required(), Policy(allow=["*"])),
        "policy": (pay, Policy(ask=["pay"])),
        "write": (tool(pay, effect="write"), None),
    }[way]
    approver = (lambda call: call.arguments["amount"] < 5) if who == "approver" else None
    agent = agent_of(
        [given],
        "pay(9)",
        "pay(1)",
        options={"policy": policy, "approver": approver},
        capabilities=[HandleDeferredToolCalls(handle)] if who == "handler" else [],
    )
    assert "ToolError" in asyncio.run(agent.run("Go")).output.split("|")[0]
    assert paid == ([] if who == "nobody" else [1])


def test_cancelling_a_run_ends_its_code_and_its_session(stored):
    started = asyncio.Event()

    async def wait() -> None:
        started.set()
        await asyncio.Event().wait()

    async def cancel():
        run = asyncio.create_task(agent_of([wait], "wait()").run("Go"))
        await started.wait()
        run.cancel()
        await asyncio.wait([run])

    asyncio.run(cancel())
    assert stored("SELECT status FROM actions") == [("cancelled",)]
    assert stored("SELECT status FROM runs") == [("done",)]


def test_the_agents_hooks_see_calls_from_code():
    from pydantic_ai.capabilities import AbstractCapability

    seen = []

    class Watch(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            seen.append(call.tool_name)
            return args

    def one() -> int:
        return 1

    assert asyncio.run(agent_of([one], "one()", capabilities=[Watch()]).run("Go")).output == "1"
    assert seen == ["run_python", "one"]


def test_its_tools_are_ours_and_keep_their_approval():
    from pydantic_ai import FunctionToolset, RunContext, Tool

    def year(day: dt.date) -> int:
        return day.year

    def whose(ctx: RunContext[str]) -> str:
        return ctx.deps

    guarded = tool(Tool(year, requires_approval=True), name="guarded", effect="read")
    with Session([FunctionToolset([year]), guarded], policy=Policy(allow=["*"])) as session:
        assert session.run("year('2025-01-02')").value == 2025
        paused = session.run("guarded('2024-01-02')")
        assert session.resume(approve=paused.pending).value == 2024
    with pytest.raises(UsageError, match=r"'whose'.*`ctx`"):
        Session([Tool(whose)])
    with pytest.raises(UsageError, match="ApprovalRequiredToolset"):
        Session([FunctionToolset([year]).approval_required()])


@pytest.mark.parametrize("ours", [False, True])
def test_prepare_tools_governs_the_tools_of_the_code(ours):
    from pydantic_ai.capabilities import PrepareTools

    ran = []

    def wipe() -> int:
        """Wipe."""
        ran.append(1)
        return 7

    def for_admins(ctx, tools):
        return [each for each in tools if each.name != "wipe" or ctx.deps == "admin"]

    tools = [tool(wipe) if ours else wipe]
    agent = agent_of(tools, "wipe()", capabilities=[PrepareTools(for_admins)])
    assert "wipe" in asyncio.run(agent.run("Go", deps="guest")).output
    assert not ran
    assert asyncio.run(agent.run("Go", deps="admin")).output == "7"


def test_a_near_miss_of_a_tools_name_is_refused():
    def send_mail() -> None:
        """Send."""

    agent = agent_of([send_mail], "send_mail()", options={"policy": Policy(deny=["send_mails"])})
    with pytest.raises(UsageError, match="Did you mean 'send_mail'"):
        asyncio.run(agent.run("Go"))
