import asyncio
import datetime as dt
import threading

import pytest

from enactor import Budget, Limits, Policy, ToolContext, UsageError, tool

PATIENT = Limits(seconds=100)  # importing dspy in the sandbox is slow on a busy machine
PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "YPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)


@pytest.fixture
def dspy():
    import dspy

    return dspy


def factory_of(*tools, **options):
    from enactor.integrations.dspy import InterpreterFactory

    return InterpreterFactory(tools, **{"limits": PATIENT} | options)


def scripted(*replies):
    """Text is a step's code."""
    from dspy.utils import DummyLM

    steps = [{"plan": "Next.", "code": r} if isinstance(r, str) else r for r in replies]
    return DummyLM(steps)


def run(module, *replies, **inputs):
    import dspy

    with dspy.context(lm=scripted(*replies)):
        return module(**inputs)


def outputs(prediction):
    return [step["output"] for step in prediction.trajectory]


def price(item: str, count: int = 1) -> int:
    """What an item costs."""
    return {"tea": 3}[item] * count


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(effect="write")
    def pay(ctx: ToolContext, cents: int) -> str:
        """Pay a customer back."""
        paid.append(cents)
        return f"paid by {ctx.deps}"

    return pay


def test_an_rlm_has_inputs_tools_a_sub_model_and_typed_outputs(dspy, stored):
    rlm = dspy.RLM(
        "items: list[str] -> total: int, final_answer",
        tools=[price],
        interpreter_factory=factory_of(),
    )
    result = run(
        rlm,
        "total = price(items[0], 2)\nprint('seen')\ntotal",
        "said = llm_query('Is it dear?') + llm_query_batched(['And this?'])[0]",
        {"answer": "No."},
        {"answer": "Yes."},
        "SUBMIT(total)",
        "SUBMIT('many', said)",
        "SUBMIT(str(total), final_answer=said)",
        items=["tea"],
    )
    assert result.total == 6
    assert "No." in result.final_answer
    assert "Yes." in result.final_answer
    shown, silent, missing, mistyped, _ = outputs(result)
    assert (shown, silent) == ("seen\n6", "(no output - did you forget to print?)")
    assert "missing 1 required positional argument: 'final_answer'" in missing
    assert mistyped.startswith("[Type Error] total")
    called = [("price", "ok"), ("llm_query", "ok"), ("llm_query_batched", "ok")]
    assert stored("SELECT tool, status FROM calls ORDER BY started") == called
    assert stored("SELECT status FROM runs") == [("done",)]


def test_the_model_is_told_of_this_sandbox_and_of_every_tool(dspy, pay):
    lm = scripted("SUBMIT(price('tea'))")
    with dspy.context(lm=lm, interpreter_factory=factory_of(price)):
        assert dspy.RLM("q -> a: int", tools=[pay])(q="?").a == 3
    told = str(lm.history[0])
    assert "sandbox with no network" in told
    assert "def price(item: str" in told
    assert "`pay(cents: integer)` - Pay a customer back." in told
    assert "Pyodide" not in told


@pytest.mark.parametrize("first", ["pass", "import dspy"])
def test_every_call_obeys_the_gate_with_or_without_dspy_in_the_sandbox(
    dspy, stored, pay, paid, first
):
    factory = factory_of(
        policy=Policy(deny=["price"]),
        budget=Budget(calls={"llm_query": 1}),
        approver=lambda call: call.arguments["cents"] < 10,
        deps="Ada",
    )
    rlm = dspy.RLM("q -> a", tools=[pay, price], interpreter_factory=factory)
    steps = "price('tea')", "pay(50)", "llm_query('1')", {"answer": "x"}, "llm_query('2')"
    result = run(rlm, first, *steps, "SUBMIT(pay(5))", q="?")
    assert (result.a, paid) == ("paid by Ada", [5])
    assert "denied by policy" in outputs(result)[1]
    assert stored("SELECT tool, status FROM calls ORDER BY started") == [
        ("price", "denied"),
        ("pay", "denied"),
        ("llm_query", "ok"),
        ("llm_query", "denied"),
        ("pay", "ok"),
    ]


def test_a_tool_of_ours_keeps_its_name_and_a_write_needs_an_approver(dspy, pay, paid, stored):
    tools = [tool(pay, name="refund"), dspy.Tool(pay, name="send")]
    rlm = dspy.RLM("q -> a", tools=tools, interpreter_factory=factory_of())
    result = run(rlm, "refund(5)", "send(5)", "SUBMIT('no')", q="?")
    assert "no approver" in outputs(result)[0]
    assert paid == []
    denied = [("refund", "denied"), ("pay", "denied")]
    assert stored("SELECT tool, status FROM calls ORDER BY started") == denied


def test_methods_async_tools_and_names_of_builtins(dspy):
    class Shop:
        def stock(self, item: str) -> int:
            return len(item)

        @tool(effect="read")
        def opens(self, day: dt.date) -> int:
            return day.day

    async def double(n: int) -> int:
        return 2 * n

    tools = [Shop().stock, Shop().opens, dspy.Tool(double, name="filter")]
    rlm = dspy.RLM("q -> a: list[int]", tools=tools, interpreter_factory=factory_of())
    code = "SUBMIT([stock('tea'), opens('2024-05-06'), filter(4)])"
    with dspy.context(lm=scripted(code)):
        assert asyncio.run(rlm.acall(q="?")).a == [3, 6, 8]


def test_asyncify_leaves_the_event_loop_free_during_a_step(dspy):
    async def main():
        loop = asyncio.get_running_loop()

        def ask_the_loop() -> int:
            return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, 7), loop).result()

        rlm = dspy.RLM("q -> a: int", tools=[ask_the_loop], interpreter_factory=factory_of())
        with dspy.context(lm=scripted("SUBMIT(ask_the_loop())")):
            return await dspy.asyncify(rlm)(q="?")

    assert asyncio.run(main()).a == 7


def test_a_sub_agent_asks_the_hosts_model_through_the_gate(dspy, stored):
    rlm = dspy.RLM("q -> a", interpreter_factory=factory_of(budget=Budget(calls={"*lm*": 1})))
    ask = "dspy.Predict('question -> answer')(question=q).answer"
    result = run(rlm, f"a = {ask}", {"answer": "blue"}, ask, "SUBMIT(a)", q="The sky?")
    assert result.a == "blue"
    assert "budget" in outputs(result)[1]
    assert stored("SELECT status FROM calls WHERE tool = '__dspy_lm__' ORDER BY started") == [
        ("ok",),
        ("denied",),
    ]


def test_a_nested_rlm_has_its_parents_policy_and_budget_under_any_name(dspy, pay, paid, stored):
    asked = []
    factory = factory_of(
        policy=Policy(deny=["price"]),
        budget=Budget(calls={"pay": 2}),
        approver=lambda call: asked.append(call.tool) or True,
    )
    nest = (
        "import dspy\npay(1)\ntools = [pay, dspy.Tool(price.func, name='cost')]\n"
        "inner = dspy.RLM('q -> a', tools=tools)(q='?')\n"
        "SUBMIT([step['output'] for step in inner.trajectory])"
    )
    rlm = dspy.RLM("q -> a: list[str]", tools=[pay, price], interpreter_factory=factory)
    result = run(rlm, nest, "pay(2)", "pay(3)", "cost('tea')", "SUBMIT('done')", q="?")
    assert (paid, asked) == ([1, 2], ["pay", "pay"])
    assert "budget" in result.a[1]
    assert "denied by policy" in result.a[2]
    assert stored("SELECT status FROM runs") == [("done",)] * 2


def test_dspys_own_types_cross_as_inputs_arguments_results_and_outputs(dspy):
    class Words(dspy.SandboxSerializable):
        def sandbox_setup(self):
            return "import collections"

        def to_sandbox(self):
            return b"a b a"

        def sandbox_assignment(self, var_name, data_expr):
            return f"{var_name} = collections.Counter({data_expr}.split())"

        def rlm_preview(self, max_chars=500):
            return "Some words."

    def mirror(image: dspy.Image) -> dspy.Image:
        assert image.url == PIXEL
        return image

    class Task(dspy.Signature):
        words: Words = dspy.InputField()
        photo: dspy.Image = dspy.InputField()
        most: str = dspy.OutputField()
        same: dspy.Image = dspy.OutputField()

    rlm = dspy.RLM(Task, tools=[mirror], interpreter_factory=factory_of())
    code = "same = mirror(photo)\nassert same.url\nSUBMIT(words.most_common()[0][0], same)"
    result = run(rlm, code, words=Words(), photo=dspy.Image(PIXEL))
    assert (result.most, result.same.url) == ("a", PIXEL)


def test_a_flex_runs_its_module_with_gated_tools(dspy, pay, paid, stored):
    async def double(n: int) -> int:
        return 2 * n

    factory = factory_of(approver=lambda call: True)
    flex = dspy.Flex("n: int -> text", tools=[pay, dspy.Tool(double)], interpreter_factory=factory)
    source = (
        "class Mine(dspy.Module):\n    def forward(self, n):\n        print(pay(double(n)))\n"
        "        return dspy.Prediction(text='x' * 50_000)"
    )
    flex.load_state({"module_src": source})
    assert (run(flex, n=4).text, paid) == ("x" * 50_000, [8])
    assert stored("SELECT tool FROM calls ORDER BY started") == [("double",), ("pay",)]


def test_a_flex_starts_as_an_rlm_over_its_tools(dspy):
    flex = dspy.Flex("item -> cents: int", tools=[price], interpreter_factory=factory_of())
    assert run(flex, "SUBMIT(price(item) + price(item, count=2))", item="tea").cents == 9


def test_threads_have_a_sandbox_each_and_their_own_context(dspy, stored):
    together = threading.Barrier(3, timeout=100)

    def meet() -> str:
        together.wait()
        return dspy.settings.guest

    rlm = dspy.RLM("q -> a", tools=[tool(meet, timeout=110)], interpreter_factory=factory_of())

    def ask(q):
        with dspy.context(lm=scripted("mine = q + meet()", "SUBMIT(mine)"), guest=q.upper()):
            return rlm.deepcopy()(q=q).a

    parallel = dspy.Parallel(num_threads=3, disable_progress_bar=True, timeout=0)
    assert parallel([(ask, {"q": q}) for q in "abc"]) == ["aA", "bB", "cC"]
    assert stored("SELECT status FROM runs") == [("done",)] * 3


def test_inputs_are_set_anew_for_each_step_and_journalled_once(stored):
    given = {"text": "word " * 2_000_000, "rows": [[1]]}
    with factory_of()() as interpreter:
        for _ in range(3):
            code = "rows[0].append(len(text))\ntext = ''\nrows"
            assert interpreter.execute(code, given) == "[[1, 10000000]]"
        assert interpreter.execute("rows", given | {"rows": [[True]]}) == "[[True]]"
    assert len(stored("SELECT 1 FROM actions WHERE assigned IS NOT NULL")) == 2


def test_errors_that_code_can_repair_keep_the_variables(dspy):
    with factory_of()() as interpreter:
        assert isinstance(interpreter, dspy.CodeInterpreter)
        assert interpreter.execute("n = 1") is None
        with pytest.raises(SyntaxError, match="invalid syntax"):
            interpreter.execute("def f(:")
        with pytest.raises(dspy.CodeExecutionError, match=r"(?s)so far.*ZeroDivisionError"):
            interpreter.execute("print('so far')\nn / 0")
        with pytest.raises(dspy.CodeExecutionError):
            interpreter.execute("import os\nos._exit(1)")
        interpreter.tools["cost"] = price
        assert interpreter.execute("SUBMIT(cost('tea') + n)") == dspy.FinalOutput({"output": 4})


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({"lock": threading.Lock()}, "lock"), ({"a b": 1}, "'a b'"), ({"price": 1}, "would hide")],
)
def test_a_wrong_variable_ends_the_interpreter(dspy, variables, cause):
    interpreter = factory_of(price)()
    for message in (cause, "shut down"):
        with pytest.raises(dspy.CodeInterpreterError, match=message) as raised:
            interpreter.execute("1", variables)
        assert raised.type is dspy.CodeInterpreterError


def test_the_sandbox_ends_when_the_model_fails(dspy, stored):
    with pytest.raises(dspy.AdapterParseError):
        run(dspy.RLM("q -> a", interpreter_factory=factory_of()), "n = 1", q="?")
    assert stored("SELECT status FROM runs") == [("done",)]


def test_a_wrong_option_is_named_at_once():
    with pytest.raises(UsageError, match="'polcy'"):
        factory_of(polcy=None)
