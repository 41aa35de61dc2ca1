"""Warnings about answers that may be silently wrong. The model's turns are scripted."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enactor import Limits, tool
from enactor.agent import load_trace
from enactor.agent._figures import stated_figures, texts_in, unobserved
from enactor.journal import reading
from enactor.models import Reply
from tests.agent.kit import block, call, code

FAILED = "The answer was given right after an action that failed."
TRUNCATED = "The answer was given right after an action that was truncated."


def unseen(figures):
    return f"The answer has figures that appear in no observation, nor in the task: {figures}."


def doubted(answer, observation):
    return [figure.text for figure in unobserved(stated_figures([answer]), [observation])]


@pytest.mark.parametrize(
    ("answer", "observation"),
    [
        ("$1,234.50", "1234.5"),
        ("$5,314.82", "531482"),
        ("5314.82 dollars, or about 5,315", '{"total_cents":531482}'),
        ("£12", "amountPence is in pence: 1200"),
        ("1234.5", "USD 1,234.50"),
        ("3.14, or about 3", "3.14159"),
        ("1.2 million", "1234567"),
        ("42.9%", "0.428571"),
        ("0.25", "25%"),
        ("a loss of 5", "-5"),
        ("200", "[100,200]"),
        ("0.00001", "1e-05"),
        ("order 7 in 2024", "ORD-7 2024-03-05"),
        ("1. Ann\n2. Bob\n**3.** Cy", ""),
        ("On March 5, 2024, 6 May or 2024-01-02 at 10:30, E42 came 3rd in #17 [1].", ""),
    ],
)
def test_no_false_alarm(answer, observation):
    assert doubted(answer, observation) == []


@pytest.mark.parametrize(
    ("answer", "observation", "figures"),
    [
        ("42", "142 420 4.2", ["42"]),
        ("$5,314.83", "531482 cents", ["$5,314.83"]),
        ("42", "4200, a recent 5 per cent", ["42"]),
        ("3.15", "3.14159", ["3.15"]),
        ("50", "0.5", ["50"]),
        ("42. That is the total.", "", ["42"]),
        ("1. Ann: 12\n2. Bob: 13", "12", ["13"]),
        ("In March 1,500 were sold", "", ["1,500"]),
    ],
)
def test_a_near_miss_is_named(answer, observation, figures):
    assert doubted(answer, observation) == figures


@given(st.floats(-1e12, 1e12), st.integers(0, 4))
def test_any_rounding_of_an_observed_value_is_grounded(value, places):
    assert doubted(f"It is {value:,.{places}f}.", repr(value)) == []


@pytest.mark.parametrize(("count", "figures"), [(100_000, ["0.123"]), (650_000, [])])
def test_observations_are_searched_up_to_a_size(count, figures):
    assert doubted("0.123 and 99,999", " ".join(map(str, range(count)))) == figures


@pytest.mark.parametrize("answer", [[123456] * 50_000, "123456 " * 50_000], ids=["list", "text"])
def test_a_long_answer_is_read_up_to_its_last_whole_figure_that_fits(answer):
    assert [figure.text for figure in stated_figures(texts_in(answer))] == ["123456"] * 2857


def test_the_warning_is_stored_with_the_run(scripted, journal_path):
    agent, _ = scripted(call("add", a=20, b=22), "42, of 77 or 88, is 99 or 99.", mode="direct")
    run = agent.run("Out of 77?")
    assert run.warnings == [unseen("88; 99")]
    with reading(str(journal_path)) as journal:
        assert load_trace(journal, run.id).warnings == run.warnings


def test_instructions_and_earlier_observations_count_and_earlier_answers_do_not(scripted):
    turns = call("add", a=20, b=22), "Maybe 66.", "42, 55 and 66."
    agent, _ = scripted(*turns, mode="direct", instructions="The cap is 55.")
    assert agent.run("Again.", after=agent.run("Go.")).warnings == [unseen("66")]


def test_a_result_that_only_code_saw_is_no_observation(scripted):
    agent, _ = scripted(code("x = add(400, 20)"), "420", mode="code")
    assert agent.run("Go.").warnings == [unseen("420")]


@pytest.mark.parametrize(
    ("source", "figures"),
    [
        ("final_answer(add(400, 20))", None),
        ("final_answer(round(1000 / 7, 2))", None),
        ("n = 0\nfor row in rows(30):\n    n += 1\nfinal_answer(n)", None),
        ("final_answer(420)", "420"),
        ("print(420)\nfinal_answer(420)", "420"),
        ("total = 420.5\nfinal_answer(total)", "420.5"),
        ("final_answer([100, 200, add(150, 150)])", "100; 200"),
        ("final_answer(f'{add(400, 20)} of 999')", "999"),
    ],
)
def test_final_answer_is_grounded_by_computing_and_not_by_typing(scripted, source, figures):
    agent, _ = scripted(code(source), mode="code")
    assert agent.run("Go.").warnings == ([unseen(figures)] if figures else [])


def test_a_typed_answer_is_read_value_by_value(scripted):
    agent, _ = scripted("[100,200]", mode="direct", output_type=list[int])
    assert agent.run("Is it 100?").warnings == [unseen("200")]


@pytest.mark.parametrize(
    ("turns", "warnings"),
    [
        ([call("add", a=1), "Done."], [FAILED]),
        ([code("1 / 0"), "Done."], [FAILED]),
        ([code("1 / 0"), code("final_answer('Done.')")], [FAILED]),
        ([code("1 / 0"), code("final_answer(add(1, 2))")], []),
        ([code("1 / 0"), call("add", a=1, b=2), "Done."], []),
        ([code("print('x' * 5000)"), "Done."], [TRUNCATED]),
        ([call("rows", count=2000), "Done."], [TRUNCATED]),
        ([Reply(calls=[code("for")], finish="length"), "Done."], [TRUNCATED]),
    ],
)
def test_an_answer_right_after_trouble(scripted, turns, warnings):
    agent, _ = scripted(*turns, mode="hybrid", limits=Limits(output_chars=1000))
    assert agent.run("Go.").warnings == warnings


def test_text_actions_are_watched_too(scripted):
    agent, _ = scripted(block("1 / 0"), "It is 420.", text_actions=True)
    assert agent.run("Go.").warnings == [unseen("420"), FAILED]


def test_what_was_cut_to_fit_the_window_was_never_observed(scripted):
    agent, _ = scripted(call("rows", count=5000), "2500", mode="direct", context_tokens=2000)
    assert agent.run("Go.").warnings == [unseen("2500"), TRUNCATED]


def test_a_private_value_is_never_named(scripted):
    @tool(effect="read", sensitive=["pin"])
    def account() -> dict[str, int]:
        """The account."""
        return {"pin": 987654}

    agent, _ = scripted(call("account"), "987654, or 420.", tools=[account], mode="direct")
    assert agent.run("Go.").warnings == [unseen("420")]
