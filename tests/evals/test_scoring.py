import re
from datetime import date
from decimal import Decimal
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enactor import Run, UsageError
from enactor.agent import figures_in
from enactor.evals import Task
from enactor.evals._scoring import Unclear, _objection, describe_expect, judge
from enactor.evals._task import read_expect

ITEMS = "How many items has order 1007, of Q3 2025?"
CAPITAL = "What is the capital of France?"
# fmt: off
CASES = [  # task, expect, right answers, wrong answers
    (ITEMS, 42,
     [42, 42.0, Decimal("42.00"), [42], {"items": 42}, {"order": 1007, "items": 42}, "42", "42.0",
      "**42**", "Answer: 42", "`42`", "42 items.", "It is 42!", '{"count": 42}', r"\boxed{42}",
      "Order 1007 has 42 items", "In Q3 2025 the total was 42", "In 2025, 42 items were in #1007.",
      "12 + 30 = 42", "I found 12 and 30.\nFinal answer: 42", "42. Do you need anything else?"],
     [142, 42.5, -42, True, None, float("nan"), [41, 42], [], {"a": 41, "b": 42}, "", "142", "42.5",
      "-42", "\u221242", "minus 42", "4.2", "4,2", ".42", "E42", "ORD-42", "42nd", "42k", "42,000",
      "42 million", "42 hundred", "42%", "not 42", "It isn't 42", "41 or 42", "42 or so", "42?",
      "between 42 and 50", "42-50", "42/100", "more than 42", ">42", "42+", "at least 42", "~~42~~",
      "42 is wrong", "42. Actually, no.", "42. No, wait.", "Maybe 42", "2025-01-42", "10:42", "42²",
      "I don't think the answer is 42", "Answer: 42\nAnswer: 41", "40 + 42 = 82", "1007, 42",
      "The answer is 1007; I read 42 rows", "Seven. I read 42 rows.", "Error 42", ITEMS,
      "get_order(42)", '{"name": "get", "arguments": {"id": 42}}', "I cannot say. 42", "isnt 42",
      "It is one. I read 42 rows", "far from 42", "42 is too high", "42 is impossible",
      "I reject 42", "It differs from 42", "just short of 42", "√42", "$42 M",
      "42 less 1007", "It is not\n42", "42. Not really.", "42. (It isn't.)",
      {"answer": None, "rows": 42}, "Answer: none. I read 42 rows."]),
    ("What is the total?", 1234.5,
     ["The total is $1,234.50.", "1234.50 USD", 1234.5000000000002], ["-$1,234.50", "1,234", 1234]),
    ("How many items has order 42?", 42,
     ["42", "Order 42 has 42 items."],
     ["Order 42 has 7 items", "I looked at order 42.", "How many items has order 42?"]),
    ("Which is larger, 42 or 17?", 42,
     ["42 is larger than 17.\nAnswer: 42"], ["17 is larger than 42", "42 or 17", "Both 17, 42"]),
    ("How many orders are not shipped?", 42,
     ["42 orders have not been shipped."], ["It is not 42", "I could not count 42 orders"]),
    ("What did the top three spend?", 42, ["The top 3 spent $42."], ["The top 4 spent $42."]),
    ("What share is late?", 0.42, ["42%", "0.42"], ["0.42%", "42"]),
    ("What percentage is late?", 42, ["42%", "42 percent"], ["0.42"]),
    ("What does it cost?", 0.42, ["$0.42", ".42"], ["42%"]),
    ("Pi?", "3.14 ± 0.01", ["about 3.1416", 3.15, 3.13], [3.151, "3.14 or 3.2"]),
    ("Count.", 10**15, [10**15], [10**15 + 1]),
    (CAPITAL, "Paris",
     ["paris", "**Paris**.", "The capital of France is Paris.", "Paris is the capital.", ["Paris"],
      "Based on the data, Paris is the capital.", {"capital": "Paris"}, "Answer: 'Paris'"],
     ["Parisian", "not Paris", "Paris is wrong; it is Lyon", "Paris or Lyon", "Paris, Lyon, Nice",
      "lyon, paris", "- Lyon\n- Paris", "Lyon is the capital. Paris is big.", "Paris Hilton",
      "Paris-Nord", ["Paris", "Lyon"], "near Paris", "Paris is not the capital", "Is it Paris?",
      "paris lyon nice", "It is outer Paris", "I will look up Paris", "Paris" + " , " * 50 + "x",
      "north of Paris"]),
    ("Is the capital of France Paris or Lyon?", "Paris",
     ["Paris", "The capital is Paris."],
     ["Paris or Lyon", "Lyon. Paris is bigger.", "Is the capital of France Paris or Lyon?"]),
    ("What is the status of order 7?", "shipped",
     ["Order 7 has been shipped.", "Status: SHIPPED"],
     ["unshipped", "not yet shipped", "pending, shipped", "It is pending; it will be shipped."]),
    ("Who manages E01?", "E07",
     ["E01 is managed by E07.", "It is Ann Lee (E07), with 3 reports."],
     ["E070", "E07 and E08", "It is E08, who reports to E07", "E7"]),
    ("Which code?", "007", ["007", "The code is 007."], [7, "7", "1007", "007.5"]),
    ("When?", date(2025, 3, 4), ["It was on 2025-03-04.", date(2025, 3, 4)], ["2025-03-05"]),
    ("Is it late?", False,
     [False, "No.", "false", "No, it is not late.", "No, it isn't.", "The answer is no."],
     [True, 0, "Yes", "No idea", "yes or no", "No, I cannot tell.", "Yes, no doubt", "No. Yes."]),
    ("Which fruits are ripe?", {"apple", "pear"},
     [["pear", "Apple"], {"apple", "pear"}, "pear, apple", "The ripe fruits are apple and pear.",
      "Ripe:\n1. apple\n2. pear", "['apple', 'pear']", {"ripe": ["apple", "pear"]}],
     [["apple"], ["apple", "pear", "plum"], "apple", "apple, pear and plum", "plum, apple, pear",
      "apple, plum, pear", "apple or pear", "apple but not pear", "- apple\n- pear\n- plum",
      "apple and pear. Also a ripe plum.", "apple (3), pear (4), plum (5)", "apple pear plum"]),
    ("Which orders of 2025?", [101, 205],
     ["101 and 205", "[101,205]", ("205", 101.0), "In 2025: orders 205, 101."],
     ["101", "101, 205, 300", "101-205", "101 to 205", 101]),
    ("Which cities?", ["York", "New York"], ["New York and York"], ["New York"]),
    ("Which are late?", [], [[], "None.", "[]"], ["E01", ["E01"], "", None]),
]
# fmt: on


def done(answer):
    return Run("r1", "done", answer)


@pytest.mark.parametrize(("task", "expect", "right", "wrong"), CASES, ids=[c[0] for c in CASES])
def test_right_answers_pass_and_wrong_ones_do_not(task, expect, right, wrong):
    task = Task("t", task, expect)
    assert [reason for answer in right if (reason := judge(task, done(answer)))] == []
    assert [answer for answer in wrong if judge(task, done(answer)) is None] == []


LATE = "40 of the 5,000 orders were late"
# fmt: off
OUTCOMES = [  # task, expect, right, wrong, unclear
    ("How many orders were late?", 40,
     [f"{LATE}.\nAnswer: 40", f"{LATE}, not 41.\n\n**Answer:** 40 orders", "Answer:\n40",
      "Answer: 4\nAnswer: 40", "x " * 20_000 + "\nAnswer: 40", "40 were late. Ask if in doubt."],
     [f"{LATE}.\nAnswer: 41", "41 orders were late.", 41, "Answer: none", ""],
     [LATE, f"Answer: {LATE}", "41 of the 5,000", "forty", "Over 40", "No idea", "x " * 20_000]),
    ("How many of the 5,000 orders were late?", 40, [LATE], ["41 of the 5,000 were late"], []),
    (CAPITAL, "Paris",
     ["Lyon is not.\nAnswer: Paris"], ["Lyon", "The capital of France is Lyon.", "Answer: Lyon"],
     ["Paris, Lyon", "Paris, not Lyon", "I could not find it.", "It lies on the Seine, up north."]),
    ("Which fruits are ripe?", {"apple", "pear"},
     ["No plum is.\nAnswer: pear, apple", "Answer: ['pear', 'apple']", "Answer:\n- pear\n- apple"],
     ["Answer: apple", "apple, pear, plum", "The ripe fruits are apple and plum."],
     ["apple and pear, but not plum"]),
    ("Is it late?", True, ["It is not early.\nAnswer: yes"], ["No, it is early."], ["It is late."]),
]
# fmt: on


@pytest.mark.parametrize(("task", "expect", "right", "wrong", "unclear"), OUTCOMES, ids=range(5))
def test_a_reply_is_right_wrong_or_unclear(task, expect, right, wrong, unclear):
    for answers, kind in ((right, type(None)), (wrong, str), (unclear, Unclear)):
        for answer in answers:
            assert type(judge(Task("t", task, expect), done(answer))) is kind, str(answer)[-80:]


def test_a_wrong_final_state_is_wrong_however_unclear_the_reply():
    assert type(judge(Task("t", "Count.", 40, check=lambda run: False), done(LATE))) is str


def answer_is(answer, expect):
    return _objection(answer, read_expect(expect), "") is None


AMOUNTS = st.decimals(-(10**9), 10**9, places=2)


@given(AMOUNTS, AMOUNTS, st.sampled_from(["{}", "It is {:,}.", "**{}**", "Answer: {:,} USD"]))
def test_a_number_passes_only_for_itself(expect, other, form):
    assert answer_is(form.format(expect), expect)
    assert answer_is(form.format(other), expect) == (other == expect)
    assert not answer_is(f"not {expect}", expect)
    assert answer_is(f"{other}, {expect}", expect) == (other == expect)


NAMES = st.sets(st.sampled_from(["Ann", "Anna", "Bo Li", "E07", "E70", "red", "12"]), min_size=1)


@given(NAMES, NAMES, st.sampled_from([", ", " and ", "\n", "; "]))
def test_a_set_passes_only_for_itself(expect, given, separator):
    assert answer_is(sorted(given), expect) == (given == expect)
    assert answer_is(separator.join(sorted(given)), expect) == (given == expect)


@given(st.text() | st.text("0123456789.,-$%e []{}:\n'"))
def test_any_text_can_be_scored(text):
    assert all(text[f.start : f.end] == f.text for f in figures_in(text))
    for expect in ("Paris", 987654, ["Paris", 1]):
        assert not answer_is(text, expect)
    assert not answer_is(f"maybe {text}", True)


def test_a_run_that_is_not_done_never_passes():
    assert "paused" in judge(Task("t", "Count.", 42), Run("r1", "paused", 42))


def test_the_reason_names_the_rival():
    reason = judge(Task("t", "Count.", 42), done("42 of 50"))
    assert reason == "Expected 42, got '42 of 50': it gives both '42' and '50'."


def test_checks():
    def asserts(run):
        assert run.answer == "ok", "no refund"

    async def later(run):
        return run.answer == "ok"

    def says(word, run):
        return re.search(word, run.answer)

    class Says:
        def __call__(self, run):
            return re.search("ok", run.answer)

    def explains(run):
        return run.answer == "ok", "the answer"

    searches = (lambda run: says("ok", run), partial(says, "ok"), Says())
    for check in (asserts, later, explains, *searches):
        task = Task("t", "Refund.", check=check)
        assert judge(task, done("ok")) is None
        assert judge(task, done("bad"))
    assert judge(Task("t", "Refund.", check=asserts), done("bad")).startswith("no refund")
    assert judge(Task("t", "Refund.", 42, check=asserts), done("ok"))


def test_a_broken_check_is_the_fault_of_the_suite():
    with pytest.raises(UsageError, match="task 't' raised KeyError"):
        judge(Task("t", "Refund.", check=lambda run: {}["x"]), done("ok"))


@pytest.mark.parametrize(
    ("expect", "described"),
    [
        ("42 +/- 0.5", "42 ± 0.5"),
        ({"value": 3.14, "tolerance": 0.01}, "3.14 ± 0.01"),
        ({"number": "$1,200"}, "1200"),
        ({"set": ["b", "a"]}, "{a, b}"),
        ({"text": "1e3"}, "1e3"),
    ],
)
def test_spellings_of_expect(expect, described):
    assert describe_expect(Task("t", "Count.", expect)) == described


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "nothing to score"),
        ({"expect": " "}, "cannot hold"),
        ({"expect": float("nan")}, "cannot hold"),
        ({"expect": [[1]]}, "cannot hold"),
        ({"expect": {"number": 1, "tolerence": 1}}, "tolerence"),
        ({"expect": "Paris", "tolerance": 1}, "needs a number"),
        ({"expect": 1, "tolerance": -1}, "distance"),
        ({"expect": "1 ± 5%"}, "distance"),
        ({"expect": "1 ± 2", "tolerance": 1}, "two tolerances"),
        ({"expect": print}, "check="),
        ({"expect": 1, "tools": "lookup"}, "must be a list"),
    ],
)
def test_a_bad_task_is_refused(fields, cause):
    with pytest.raises(UsageError, match=f"Task 't': .*{cause}"):
        Task("t", "Count.", **fields)
