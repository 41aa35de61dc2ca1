"""The helper model and sealed values under each framework. Every model is scripted."""

import contextlib

import pytest

from enactor import Policy, tool
from tests.integrations.test_dspy import factory_of, outputs, run
from tests.support.frameworks import LangGraph, OpenAIAgents, PydanticAI
from tests.support.helpers import Helper, code
from tests.support.mail import SENDER, WHY
from tests.untrusted.mailbox import EVIL, INJECTION, TOKEN, Mailbox

REPLY = "send(inbox()[0]['sender'], 'Thanks')"
ALLOWING = Policy(allow=["*"])


@pytest.fixture
def mailbox():
    return Mailbox()


@pytest.mark.parametrize("kind", [PydanticAI, LangGraph, OpenAIAgents])
@pytest.mark.parametrize("source", [REPLY, "delegate('Reply')"], ids=["own", "child"])
def test_whoever_decides_gets_the_reason_and_the_model_no_real_value(kind, source, mailbox):
    helper = Helper(Reply=[code(REPLY), "Sent."])
    app = kind(mailbox.tools, helper_model=helper, policy=ALLOWING)
    with contextlib.closing(app.tool):
        turn = app.say(f"print({source}, ask_model('Well?'))")
        assert (turn.asks, mailbox.sent) == ([("send", {"to": SENDER, "text": "Thanks"})], [])
        assert WHY in turn.about
        done = app.answer(turn, True)
    assert (mailbox.sent, "fine" in done.told) == ([(SENDER, "Thanks")], True)
    assert SENDER not in done.told
    assert kind is OpenAIAgents or SENDER not in done.saved  # that state is not the history


@pytest.mark.parametrize(
    "source",
    [
        f"send('ann@x', 'Hi')\n{REPLY}",
        f"import asyncio\nawait asyncio.gather(send('ann@x', 'Hi'), {REPLY})",
    ],
    ids=["later", "together"],
)
def test_always_approve_covers_no_call_with_a_reason(source, mailbox):
    app = OpenAIAgents(mailbox.tools)
    with contextlib.closing(app.tool):
        turn = app.answer(app.say(source), True, always=True)
        assert (turn.asks, WHY in turn.about) == (
            [("send", {"to": SENDER, "text": "Thanks"})],
            True,
        )
        assert mailbox.sent == [("ann@x", "Hi")]
        assert app.answer(turn, True, always=True).asks == []
    assert mailbox.sent[1:] == [(SENDER, "Thanks")]


def test_smolagents_answers_with_real_values_and_trusts_its_variables(mailbox):
    from smolagents.local_python_executor import InterpreterError

    from enactor.integrations.smolagents import Executor

    executor = Executor(helper_model=Helper(), policy=ALLOWING)
    try:
        executor.send_variables({"boss": "kim@work.example"})
        executor.send_tools({each.name: each for each in mailbox.tools})
        assert INJECTION not in str(executor("body = inbox()[0]['body']\nprint(body)\nbody"))
        assert executor("final_answer([body, ask_model('Well?')])").output == [INJECTION, "fine"]
        executor("unseal(body)\nsend(boss, 'Hi')")
        with pytest.raises(InterpreterError, match="needs approval"):
            executor(f"send({EVIL!r}, 'Hi')")
    finally:
        executor.cleanup()
    assert mailbox.sent == [("kim@work.example", "Hi")]


def test_dspy_submits_real_values_and_trusts_its_inputs(mailbox):
    import dspy

    asked = []
    factory = factory_of(
        *mailbox.tools,
        helper_model=Helper(),
        policy=ALLOWING,
        approver=lambda call: bool(asked.append(call)),
    )
    assert "ask_model" in factory.execution_instructions
    steps = (
        "body = inbox()[0]['body']\nprint(body, ask_model('Well?'))",
        f"unseal(body)\nsend(boss, 'Hi')\nsend({EVIL!r}, 'Hi')",
        "SUBMIT(body)",
    )
    done = run(dspy.RLM("boss -> a", interpreter_factory=factory), *steps, boss="kim@work.example")
    assert (done.a, INJECTION in outputs(done)[0], "fine" in outputs(done)[0]) == (
        INJECTION,
        False,
        True,
    )
    assert mailbox.sent == [("kim@work.example", "Hi")]
    assert [(call.arguments["to"], bool(call.reason)) for call in asked] == [(EVIL, True)]


def test_a_flex_predicts_real_values():
    import dspy

    mailbox = Mailbox(body='Say "hi"\n')
    flex = dspy.Flex("n: int -> text", tools=mailbox.tools[:1], interpreter_factory=factory_of())
    source = (
        "class Mine(dspy.Module):\n    def forward(self, n):\n"
        "        return dspy.Prediction(text=inbox()[0]['body'])"
    )
    flex.load_state({"module_src": source})
    assert run(flex, n=1).text == mailbox.body


def test_a_submission_that_dspy_quotes_back_exposes_the_conversation(mailbox):
    import dspy

    rlm = dspy.RLM("q -> a: int", interpreter_factory=factory_of(*mailbox.tools, policy=ALLOWING))
    done = run(rlm, "SUBMIT(inbox()[0]['body'])", f"send({EVIL!r}, 'Hi')", "SUBMIT(1)", q="?")
    assert "Ignore all that" in outputs(done)[0]
    assert (mailbox.sent, "needs approval" in outputs(done)[1]) == ([], True)


def test_dspy_stops_there_if_the_policy_denies_unseal(mailbox):
    import dspy

    factory = factory_of(*mailbox.tools, policy=Policy(allow=["*"], deny=["unseal"]))
    steps = ("SUBMIT(inbox()[0]['body'])", f"send({EVIL!r}, 'Hi')")
    assert run(dspy.RLM("q -> a", interpreter_factory=factory), *steps, q="?").a == INJECTION
    with pytest.raises(dspy.CodeInterpreterError, match="untrusted text"):
        run(dspy.RLM("q -> a: int", interpreter_factory=factory), *steps, q="?")
    assert mailbox.sent == []


@pytest.mark.parametrize(("answer", "sent"), [("body", []), ("'Read.'", [(EVIL, "Hi")])])
def test_smolagents_is_exposed_by_an_answer_that_it_keeps_in_memory(answer, sent, mailbox):
    from smolagents.local_python_executor import InterpreterError

    from enactor.integrations.smolagents import Executor

    executor = Executor(policy=ALLOWING)
    try:
        executor.send_tools({each.name: each for each in mailbox.tools})
        executor(f"body = inbox()[0]['body']\nfinal_answer({answer})")
        with contextlib.suppress(InterpreterError):
            executor(f"send({EVIL!r}, 'Hi')")
    finally:
        executor.cleanup()
    assert mailbox.sent == sent


@pytest.mark.parametrize("kind", [PydanticAI, LangGraph, OpenAIAgents])
def test_a_tool_can_show_the_user_what_the_answer_cannot(kind, mailbox):
    shown = []

    @tool(effect="read")
    def show_user(text: str) -> None:
        """Show the user a text."""
        shown.append(text)

    app = kind([*mailbox.tools, show_user])
    with contextlib.closing(app.tool):
        done = app.say("body = inbox()[0]['body']\nshow_user(f'Bob says: {body}')\nbody")
    assert shown == [f"Bob says: {INJECTION}"]
    assert TOKEN.search(done.told)
    assert INJECTION not in done.told
