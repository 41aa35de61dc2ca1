import asyncio
from contextlib import closing

import pytest

from enactor import Policy, Session, UsageError


def run_python(*tools, **options):
    from enactor.integrations.openai_agents import RunPython

    return closing(RunPython(tools, **options))


def agent_of(tool, *codes):
    from agents import Agent
    from agents.testing import ScriptedModel, assistant_message, function_call

    calls = [
        [function_call("run_python", {"code": c}, call_id=f"c{n}")] for n, c in enumerate(codes)
    ]
    return Agent("a", tools=[tool], model=ScriptedModel([*calls, [assistant_message("Done")]]))


def outputs(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


def run(tool, *codes, **more):
    from agents import Runner

    return outputs(asyncio.run(Runner.run(agent_of(tool, *codes), "Go", **more)))


def test_concurrent_runs_have_their_own_context_and_variables():
    from agents import RunContextWrapper, Runner, function_tool

    both = asyncio.Barrier(2)

    @function_tool
    async def whose(ctx: RunContextWrapper[str], end: str = "!") -> str:
        """The user."""
        await both.wait()
        return ctx.context + end

    async def two(tool):
        codes = ("name = whose()", "whose()\nname")
        runs = [Runner.run(agent_of(tool, *codes), "Go", context=name) for name in ("Ann", "Bo")]
        return await asyncio.gather(*runs)

    with run_python(whose) as tool:
        assert "def whose(end: str = '!') -> str" in tool.description
        assert [outputs(each)[1] for each in asyncio.run(two(tool))] == ["'Ann!'", "'Bo!'"]
        later = Runner.run_sync(agent_of(tool, "'name' in globals()"), "Go")
        assert outputs(later) == ["False"]


def test_an_agent_used_as_a_tool_has_its_own_variables():
    from agents import Agent, Runner
    from agents.testing import ScriptedModel, assistant_message, function_call

    with run_python() as tool:
        inner = agent_of(tool, "'mine' in globals()").as_tool(
            "inner", "Helps.", custom_output_extractor=lambda r: asyncio.sleep(0, outputs(r)[0])
        )
        turns = [
            [function_call("run_python", {"code": "mine = 1"}, call_id="a")],
            [function_call("inner", {"input": "Look"}, call_id="b")],
            [assistant_message("Done")],
        ]
        outer = Agent("outer", tools=[tool, inner], model=ScriptedModel(turns))
        assert outputs(asyncio.run(Runner.run(outer, "Go")))[1] == "False"


def test_variables_outlive_an_interruption_for_approval():
    from agents import Runner

    async def approve_all(agent):
        result = await Runner.run(agent, "Go")
        while result.interruptions:
            state = result.to_state()
            state.approve(result.interruptions[0])
            result = await Runner.run(agent, state)
        return result

    with run_python() as tool:
        tool.needs_approval = True
        assert outputs(asyncio.run(approve_all(agent_of(tool, "n = 4", "n"))))[-1] == "4"


def test_approval_and_enabling_hold_in_code():
    from agents import function_tool

    paid = []

    def pay(amount: int) -> None:
        paid.append(amount)

    async def is_large(context, arguments, call_id):
        return arguments["amount"] > 5

    tools = (
        function_tool(pay, name_override="always", needs_approval=True),
        function_tool(pay, name_override="large", needs_approval=is_large),
        function_tool(pay, name_override="admin", is_enabled=lambda ctx, _: ctx.context == "root"),
        function_tool(pay, name_override="never", is_enabled=False),
    )
    codes = ("always(1)", "large(2)", "large(9)", "admin(3)", "never(4)")
    with run_python(*tools, policy=Policy(allow=["*"]), approver=lambda call: False) as tool:
        seen = run(tool, *codes, context="guest")
    assert paid == [2]
    assert "denied by the approver" in seen[0]
    assert "not enabled" in seen[3]
    with run_python(*tools, approver=lambda call: True) as tool:
        run(tool, *codes, context="root")
    assert paid == [2, 1, 2, 9, 3]


def test_guardrails_hold_and_a_tripwire_ends_the_run():
    import agents
    from agents import ToolGuardrailFunctionOutput as Verdict

    said = []

    @agents.tool_input_guardrail
    def polite(data):
        is_rude = "rude" in data.context.tool_arguments
        return Verdict.reject_content("Be polite.") if is_rude else Verdict.allow()

    @agents.tool_output_guardrail
    def discreet(data):
        return Verdict.raise_exception() if data.output == "secret" else Verdict.allow()

    @agents.function_tool(tool_input_guardrails=[polite], tool_output_guardrails=[discreet])
    def say(text: str) -> str:
        said.append(text)
        return text

    with run_python(say) as tool:
        assert "ToolError: Be polite." in run(tool, "say('rude')")[0]
        with pytest.raises(agents.ToolOutputGuardrailTripwireTriggered):
            run(tool, "try: say('secret')\nexcept ToolError: say('more')")
    assert said == ["secret"]
    with pytest.raises(UsageError, match=r"'say'.*tool_input_guardrails"):
        Session([say])


def test_its_tools_are_ours_and_their_failures_raise():
    from agents import RunContextWrapper, function_tool

    def share(total: int, among: int = 2) -> dict[str, float]:
        return {"each": total / among}

    def whose(ctx: RunContextWrapper[str]) -> str:
        return ctx.context

    tools = [
        function_tool(share),
        function_tool(share, name_override="coy", failure_error_function=lambda *_: "No luck."),
        function_tool(share, name_override="guarded", needs_approval=True),
    ]
    with Session(tools) as session:
        assert session.run("share(3)").value == {"each": 1.5}
        assert "ZeroDivisionError" in session.run("share(3, 0)").error
        assert "ToolError: No luck." in session.run("coy(3, 0)").error
        assert session.call("guarded", {"total": 1}).status == "paused"
    with pytest.raises(UsageError, match=r"'whose'.*`ctx`"):
        Session([function_tool(whose)])
