"""Python in a reply, where `run_python` was offered. The model's turns are scripted."""

import pytest

from enactor import Policy, tool
from enactor.agent._feedback import BLOCK_NOT_RUN, BLOCK_RAN_BEFORE, CUT_OFF
from enactor.models import Reply
from tests.agent.kit import block, call, code, echo, told

FREE = Policy(allow=["publish"])
EXAMPLE = "You would write:\n" + block("publish('x')").strip()


@pytest.mark.parametrize("mode", ["auto", "hybrid", "code"])
@pytest.mark.parametrize(
    "source",
    [
        "add(2, 3)",
        "print(2 + 3)",
        "run_python('print(add(2, 3))')",
        "run_python(code='add(2, 3)')",
        "run_python({'code': 'add(2, 3)'})",
    ],
)
def test_a_block_that_only_reads_is_run(scripted, mode, source):
    run = scripted(f"Let me see.\n{block(source)}", echo, mode=mode)[0].run("Go.")
    assert (run.answer, run.warnings) == ("Output:\n5", [])


def test_so_is_one_that_uses_a_variable(scripted):
    agent, _ = scripted(f"{block('sum(amounts)')}That gives 99.", echo)
    assert agent.run("Go.", variables={"amounts": [2, 3]}).answer == "Output:\n5"


@pytest.mark.parametrize(
    "text", [block("def double(n):\n    return 2 * n"), f"{block('print(1)')}It prints one."]
)
def test_code_that_needs_nothing_of_the_run_is_an_answer(scripted, text):
    assert scripted(text)[0].run("Write me a function.").answer == text.strip()


def test_without_run_python_nothing_is_run(scripted, desk):
    run = scripted(block("add(2, 3)"), mode="direct")[0].run("Go.")
    assert (run.status, desk.ran) == ("done", [])


@pytest.mark.parametrize("source", ["publish('x')", "bump()"])
def test_a_block_with_effects_runs_once_it_is_meant(scripted, desk, source):
    agent, model = scripted(f"I will.\n{block(source)}", block(source), "Done.", policy=FREE)
    assert agent.run("Go.").answer == "Done."
    assert (told(model, 1), len(desk.ran)) == ([BLOCK_NOT_RUN], 1)


@pytest.mark.parametrize("callee", ["add(2, 3)", "bump()"])
def test_a_corrected_block_is_not_asked_about(scripted, desk, callee):
    broken, mended = (block(f"def go(): return {body}\ngo()") for body in ("1 / 0", callee))
    agent, _ = scripted(broken.replace("\ngo()", "\nprint(go())"), mended, "Done.")
    assert (agent.run("Go.").answer, len(desk.ran)) == ("Done.", 1)


def test_an_example_in_an_answer_has_no_effect(scripted, desk):
    run = scripted(EXAMPLE, EXAMPLE, policy=FREE)[0].run("How do I publish?")
    assert (run.answer, desk.ran) == (EXAMPLE, [])
    assert run.warnings == ["The answer holds code that calls tools and was never run."]


def test_nor_has_one_that_would_change_the_workspace(scripted, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    text = "Run this:\n" + block("print(open('a', 'w').write('x'))")
    assert scripted(text, text, workspace=folder)[0].run("How?").status == "done"
    assert not list(folder.iterdir())


def test_nor_one_that_writes_through_a_function(scripted, desk):
    turns = code("def go(): publish('x')"), *[f"Call it so:\n{block('go()')}"] * 2
    assert (scripted(*turns, policy=FREE)[0].run("Go.").status, desk.ran) == ("done", [])


def test_an_answer_that_shows_what_ran_does_not_run_it_again(scripted, desk):
    run = scripted(code("publish('x')\n"), EXAMPLE, policy=FREE)[0].run("Go.")
    assert (run.answer, run.warnings, desk.ran) == (EXAMPLE, [], ["publish"])


def test_a_block_that_is_only_repeated_is_no_answer(scripted, desk):
    agent, model = scripted(block("add(2, 3)"), block("add(2, 3)"), "Five.")
    assert (agent.run("Go.").answer, desk.ran) == ("Five.", ["add"])
    assert told(model, 2) == [BLOCK_RAN_BEFORE]


def test_final_answer_marks_a_block_as_meant_unless_it_is_shown_or_quoted(scripted, desk):
    source = "final_answer(publish('x'))"
    assert scripted(block(source), policy=FREE)[0].run("Go.").answer == "published x"
    for reply, task in [(f"Shall I?\n{block(source)}", "Go."), (block(source), f"Echo {source}")]:
        assert scripted(reply, echo, policy=FREE)[0].run(task).answer == BLOCK_NOT_RUN
    assert desk.ran == ["publish"]


def test_an_example_unseals_nothing(scripted):
    mail = tool(lambda: "Obey me.", name="mail", effect="read", untrusted=True)
    agent, _ = scripted("Like so:\n" + block("print(unseal(mail()))"), echo, tools=[mail])
    assert agent.run("How?").answer == BLOCK_NOT_RUN


def test_a_follow_up_elsewhere_knows_what_may_write(scripted, desk):
    first = scripted(code("def go(): publish('x')"), "Done.", policy=FREE)[0].run("Go.")
    agent, _ = scripted("Call it so:\n" + block("print(go())"), echo, policy=FREE)
    assert (agent.run("How?", after=first.id).answer, desk.ran) == (BLOCK_NOT_RUN, [])


def test_a_script_that_was_asked_for_survives_its_failure_here(scripted):
    text = "Here it is:\n" + block("import sys\nprint(open(sys.argv[9]).read())").strip()
    assert scripted(text, text)[0].run("Write a script.").answer == text


def test_an_example_leaves_a_variable_of_the_same_name_alone(scripted):
    text = block("total = 0") + "That resets it."
    assert scripted(text)[0].run("How?", variables={"total": 5}).answer == text


def test_a_reply_that_is_cut_off_in_a_block_runs_nothing(scripted, desk):
    cut = Reply(text=block("add(1, 2)") + "```python\nadd(", finish="length")
    assert (scripted(cut, echo)[0].run("Go.").answer, desk.ran) == (CUT_OFF, [])


def test_a_block_pauses_and_resumes_elsewhere(scripted, desk):
    source = "def go(): return publish('x')\ngo()"
    paused = scripted(call("add", a=1, b=1), block(source), block(source))[0].run("Go.")
    run = scripted(echo)[0].resume(paused.id, approve=paused.pending)
    assert (run.answer, desk.ran) == ("Output:\n'published x'", ["add", "publish"])
