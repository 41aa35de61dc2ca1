import pytest

from enactor import Limits, Policy, Session, ToolContext, UsageError


def agent_of(*codes, tools=(), options=None, **more):
    from smolagents import ChatMessage, CodeAgent, Model

    from enactor.integrations.smolagents import Executor

    turns = iter(codes)

    class Scripted(Model):
        def generate(self, messages, **_):
            return ChatMessage(role="assistant", content=f"<code>\n{next(turns)}\n</code>")

    more.setdefault("executor", Executor(**options or {}))
    return CodeAgent(list(tools), Scripted(), verbosity_level=-1, **more)


@pytest.fixture
def price():
    from smolagents import tool

    @tool
    def price(item: str, count: int = 1) -> int:
        """What an item costs.

        Args:
            item: Its name.
            count: How many.
        """
        return {"tea": 3}[item] * count

    return price


def test_code_has_tools_arguments_logs_and_a_final_answer(price, stored):
    codes = ("total = price(item, 2)\nprint('seen')\ntotal", "final_answer(answer={'n': total})")
    with agent_of(*codes, tools=[price]) as agent:
        assert agent.run("Go", additional_args={"item": "tea"}) == {"n": 6}
    seen = agent.memory.steps[1].observations
    assert seen == "Execution logs:\nseen\nLast output from code snippet:\n6"
    assert stored("SELECT tool, status FROM calls") == [("price", "ok")]
    assert stored("SELECT status FROM runs") == [("done",)]


def test_a_tool_gets_our_context_and_code_cannot_set_it():
    from smolagents import Tool

    class Greet(Tool):
        name, description, output_type = "greet", "Greets.", "string"
        inputs = {"greeting": {"type": "string", "description": "Its first word."}}  # noqa: RUF012
        skip_forward_signature_validation = True

        def forward(self, ctx: ToolContext, greeting: str) -> str:
            return f"{greeting} {ctx.deps} {ctx.metadata['user']}"

    options = {"deps": "Ada", "metadata": {"user": "u17"}}
    codes = ("greet('Hi', ctx={})", "final_answer(greet('Hi'))")
    with agent_of(*codes, tools=[Greet()], options=options) as agent:
        assert agent.run("Go") == "Hi Ada u17"
    assert "ctx" in str(agent.memory.steps[1].error)


def test_errors_and_limits_reach_the_model_with_the_logs(price):
    codes = ("print('before')\nprice('gin')", "while True: pass", "final_answer(1)")
    with agent_of(*codes, tools=[price], options={"limits": Limits(seconds=0.3)}) as agent:
        assert agent.run("Go") == 1
    failed, killed = agent.memory.steps[1:3]
    assert "ToolError" in str(failed.error)
    assert "before" in failed.observations
    assert "0.3" in str(killed.error)


def test_a_call_that_must_ask_is_refused_and_the_session_goes_on(price):
    options = {"policy": Policy(ask=["price"])}
    with agent_of("price('tea')", "final_answer(2)", tools=[price], options=options) as agent:
        assert agent.run("Go") == 2
    assert "no approver" in str(agent.memory.steps[1].error)
    options["approver"] = lambda call: True
    with agent_of("final_answer(price('tea'))", tools=[price], options=options) as agent:
        assert agent.run("Go") == 3


def test_final_answer_checks_and_a_final_answer_tool_of_its_own():
    from smolagents import FinalAnswerTool

    class Joined(FinalAnswerTool):
        inputs = {name: {"type": "string", "description": ""} for name in "ab"}  # noqa: RUF012

        def forward(self, a, b):
            return a + b

    codes = ("final_answer('n', 'o')", "final_answer(a='o', b='k')")
    checks = [lambda answer, memory, agent: answer == "ok"]
    with agent_of(*codes, tools=[Joined()], final_answer_checks=checks) as agent:
        assert agent.run("Go") == "ok"


def test_a_managed_agent_has_its_own_variables():
    asked = "final_answer((n, 'secret' in globals()))"
    code = "secret = 1\nfinal_answer(helper(task='Look', additional_args={'n': 7}))"
    with (
        agent_of(asked, name="helper", description="Helps.") as helper,
        agent_of(code, managed_agents=[helper]) as agent,
    ):
        assert "(7, False)" in agent.run("Go")


def test_a_managed_agent_whose_code_is_not_confined_is_refused():
    inner = agent_of(name="inner", description="Helps.", executor=None)
    helper = agent_of(name="helper", description="Helps.", managed_agents=[inner])
    with (
        agent_of(managed_agents=[helper]) as agent,
        pytest.raises(UsageError, match="'inner' would run its code outside the sandbox"),
    ):
        agent.run("Go")


def test_variables_last_until_cleanup_and_serve_one_agent():
    look = "final_answer((n, 'kept' in globals()))"
    with agent_of("kept = 1\nfinal_answer(n)", look, look) as agent:
        agent.run("Go", additional_args={"n": 1})
        with pytest.raises(UsageError, match="another agent"):
            agent_of(executor=agent.python_executor).run("Go", additional_args={"n": 9})
        assert agent.run("Go", additional_args={"n": 2}, reset=False) == (2, True)
        agent.cleanup()
        assert agent.run("Go", reset=False) == (2, False)


def test_a_run_that_resets_has_nothing_of_the_one_before():
    look = "final_answer([n for n in ('made', 'given', 'new', 'standing') if n in globals()])"
    with agent_of("made = 1\nfinal_answer(given)", look) as agent:
        agent.state["standing"] = 1
        assert agent.run("Go", additional_args={"given": "Ann's"}) == "Ann's"
        assert agent.run("Go", additional_args={"new": 1}) == ["new", "standing"]


def test_images_cross_and_other_objects_are_refused_by_name():
    import PIL.Image
    from smolagents import tool

    @tool
    def double(image: PIL.Image.Image) -> PIL.Image.Image:
        """Enlarge.

        Args:
            image: Any.
        """
        return image.resize((image.width * 2, image.height * 2))

    code = "import io\nf = io.BytesIO()\nphoto.save(f, 'PNG')\nfinal_answer(double(f.getvalue()))"
    with agent_of(code, tools=[double]) as agent:
        answer = agent.run("Go", additional_args={"photo": PIL.Image.new("RGB", (3, 2))})
        assert answer.to_raw().size == (6, 4)
        with pytest.raises(UsageError, match="handle"):
            agent.run("Go", additional_args={"handle": object()})


def test_its_tool_is_one_of_ours(price):
    with Session(tools=[price]) as session:
        assert session.run("price('tea', count=2)").value == 6
        assert "count" in session.run("price('tea', 'x')").error
        stub = session.run("search_tools('price')[0]['stub']").value
    assert "def price(item: str, count: int | None = 1) -> int" in stub
    assert "How many." in stub


def test_a_near_miss_of_a_tools_name_is_refused(price):
    agent = agent_of("price('tea')", tools=[price], options={"policy": Policy(ask=["prices"])})
    with agent, pytest.raises(UsageError, match="Did you mean 'price'"):
        agent.run("Go")


def test_the_model_is_told_of_agent_skills_once_in_each_run(tmp_path):
    (tmp_path / "skills/tax").mkdir(parents=True)
    text = "---\nname: tax\ndescription: Work out tax.\n---\nAdd a quarter."
    (tmp_path / "skills/tax/SKILL.md").write_text(text)
    codes = ["final_answer(read_skill('tax'))"] * 2
    with agent_of(*codes, options={"skills": tmp_path / "skills"}) as agent:
        for reset in (True, False):
            assert agent.run("Go", reset=reset) == "Add a quarter."
            system = agent.memory.steps[-1].model_input_messages[0]
            assert str(system.content).count("- tax: Work out tax.") == 1
