"""Words that keep a small model on course. The model's turns are scripted."""

from enactor import Agent, tool
from enactor.agent._feedback import FAILED_AGAIN, FIX_IT, IN_CODE_ALREADY
from enactor.models import ScriptedModel
from tests.agent.kit import block, code


def told(model):
    return [request.messages[-1].text for request in model.requests[1:]]


def test_failed_blocks_ask_for_code_and_then_for_another_way(scripted):
    turns = block("1 / 0"), block("1 / 0"), block("print(1)"), block("print(1)"), "1"
    agent, model = scripted(*turns, text_actions=True)
    agent.run("Go.")
    first, second, *sound = told(model)
    assert first.endswith(FIX_IT)
    assert second.endswith(FAILED_AGAIN)
    assert sound == ["Output:\n1"] * 2


def test_run_python_is_never_asked_for_a_block(scripted):
    agent, model = scripted(code("1 / 0"), code("1 / 0"), "No.", mode="code")
    agent.run("Go.")
    first, second = told(model)
    assert first.endswith("division by zero")
    assert second.endswith(FAILED_AGAIN)


def test_code_that_calls_run_python_is_told_how_to_call_a_tool(scripted):
    wrapped = "print(run_python({'name': 'add', 'arguments': {'a': 1, 'b': 2}}))"
    agent, model = scripted(block(wrapped), code(f"if True: {wrapped}"), "No.", mode="code")
    agent.run("Go.")
    before_it_ran, as_it_ran = told(model)
    assert before_it_ran.endswith(f"{IN_CODE_ALREADY}\n{FIX_IT}")
    assert as_it_ran.endswith(IN_CODE_ALREADY)


def test_asyncio_is_mentioned_only_beside_async_tools():
    def near() -> int:
        return 1

    async def far() -> int:
        return 1

    for function in (near, far):
        model = ScriptedModel(["Done."])
        with Agent(model, [tool(function)], mode="code") as agent:
            agent.run("Go.")
        assert ("asyncio" in model.requests[0].instructions) == (function is far)
