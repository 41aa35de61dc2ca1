import csv
import io
import json
from dataclasses import replace

import pytest
from rich.console import Console

from enactor._errors import UsageError
from enactor.evals import compare, print_report, summary, write_csv
from enactor.evals._results import FAILURES, results_from_summary
from tests.support.eval_results import full_of, results_of, with_trials


def printed(results, comparison=None):
    out = io.StringIO()
    print_report(results, Console(file=out, width=80, force_terminal=False), comparison)
    return out.getvalue()


def csv_rows(results, tmp_path, comparison=None):
    write_csv(results, tmp_path / "out.csv", comparison)
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("words", "tasks", "passed"), [("p f p", 3, 2), ("pp pf ff", 6, 3)])
def test_passes_and_failures_add_up(words, tasks, passed):
    code = summary(results_of(code=words))["modes"]["code"]
    assert (code["tasks"], code["passed"], code["distinct_tasks"]) == (tasks, passed, 3)
    assert code["failures"] == dict.fromkeys(FAILURES, 0) | {"wrong_tool": tasks - passed}
    assert (code["rate"], code["tokens"]) == (passed / tasks, 1000 * tasks)


def test_figures_by_kind():
    results = results_of(code="p f f")
    tasks = (replace(results.tasks[0], kind="join"), *results.tasks[1:])
    kinds = summary(replace(results, tasks=tasks))["kinds"]
    assert {k: (v["code"]["passed"], v["code"]["tasks"]) for k, v in kinds.items()} == {
        "join": (1, 1),
        "other": (0, 2),
    }


def test_json_is_strict_and_reads_back():
    results = full_of("é\x1b")
    assert results_from_summary(json.loads(json.dumps(summary(results)))) == results
    empty = replace(results, trials=(), settings={"cap": float("inf")})
    assert json.loads(json.dumps(summary(empty), allow_nan=False))["modes"]["code"]["rate"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [({"modes": 3}, "not the result"), ({"format": 2}, "format 2"), ({"trials": [{}]}, "trials.0")],
)
def test_bad_json_is_explained(change, message):
    with pytest.raises(UsageError, match=message):
        results_from_summary(summary(results_of(code="p")) | change)


def test_says_when_the_sample_cannot_tell():
    close = results_of(direct="f f " + "p " * 10, code="p " * 12)
    assert "12 tasks cannot tell code from direct" in printed(close)
    assert "code beats direct" in printed(results_of(direct="f " * 6, code="p " * 6))


def test_one_unknown_price_makes_the_cost_unknown(tmp_path):
    results = results_of(code="p p")
    results = replace(results, trials=(replace(results.trials[0], cost=None), results.trials[1]))
    assert summary(results)["modes"]["code"]["cost"] is None
    assert "unknown" in printed(results)
    assert [row["cost"] for row in csv_rows(results, tmp_path)] == ["unknown", "0.01"]


def test_partial_results_say_so(tmp_path):
    results = replace(results_of(code="p p", direct="p", auto=""), stopped="The cap was reached.")
    assert "Partial results: 3 of 6 trials ran. The cap was reached." in printed(results)
    assert summary(results)["partial"]
    assert [test["tasks"] for test in summary(results)["tests"]] == [1, 0, 0]
    assert csv_rows(results, tmp_path)[0]["partial"] == "true"


def test_terminal_text_stays_text():
    results = full_of("[/b]:cat:\x1b[2J")
    text = printed(results, compare(with_trials(results, passed=True), results))
    assert "\x1b" not in text
    assert "Newly failed: [/b]:cat:\\x1b[2J" in text


def test_four_modes_fit_80_columns():
    results = results_of(**dict.fromkeys(("direct", "code", "hybrid", "auto"), "p f " * 20))
    lines = printed(with_trials(results, input_tokens=1_234_567)).splitlines()
    assert max(map(len, lines)) <= 80
    assert any(line.count("1,234,567") == 4 for line in lines)


@pytest.mark.parametrize(
    "text",
    ["=1+1", " =A1", "+A1", "-A1", "@x", "\tx", "007", "1e5", "1.10", "3/4", "MARCH1", "9" * 16],
)
def test_csv_guards_what_a_spreadsheet_would_run_or_rewrite(text, tmp_path):
    row = csv_rows(full_of(text), tmp_path)[0]
    assert {row[name] for name in ("task", "answer", "reason", "prompt", "expect")} == {f"'{text}"}


@pytest.mark.parametrize("text", ["42", "-3.5", "E07", 'Zoë said "a,b"\nthen left'])
def test_csv_leaves_other_text_alone(text, tmp_path):
    assert csv_rows(full_of(text), tmp_path)[0]["answer"] == text


def test_an_unwritable_report_is_explained(tmp_path):
    with pytest.raises(UsageError, match="Cannot write the report"):
        write_csv(results_of(code="p"), tmp_path)


def test_a_small_suite_that_breaks_is_worse_without_significance(tmp_path):
    now = results_of(code="f f p p")
    comparison = compare(results_of(code="p p f"), now)
    change = comparison.modes["code"]
    assert comparison.is_worse
    assert (change.tasks, change.newly_failed, change.newly_passed) == (3, ["t0", "t1"], ["t2"])
    assert "That may be chance" in change.sentence
    assert summary(now, comparison)["comparison"]["is_worse"]
    changes = [row["change"] for row in csv_rows(now, tmp_path, comparison)]
    assert changes == ["newly_failed", "newly_failed", "newly_passed", ""]


@pytest.mark.parametrize(("allowed", "is_worse"), [(0, True), (0.29, True), (0.3, False)])
def test_allowed_drop(allowed, is_worse):
    earlier, now = results_of(code="p " * 10), results_of(code="f " * 3 + "p " * 7)
    assert compare(earlier, now, allowed).is_worse is is_worse
    assert not compare(now, earlier, allowed).is_worse
    assert not compare(now, now, allowed).is_worse


def test_a_gain_in_one_mode_does_not_hide_a_loss_in_another():
    assert compare(results_of(code="pp", auto="ff"), results_of(code="pf", auto="pp")).is_worse


def test_what_cannot_be_compared_is_refused():
    results = results_of(code="p")
    with pytest.raises(UsageError, match="share no mode"):
        compare(results, results_of(direct="p"))
    with pytest.raises(UsageError, match="no task in common"):
        compare(with_trials(results, task="other"), results)
    with pytest.raises(UsageError, match="from 0 to 1"):
        compare(results, results, 5)
