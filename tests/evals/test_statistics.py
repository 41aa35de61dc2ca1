import random

import pytest
from scipy import stats

from enactor.evals._statistics import by_mode, holm, paired_tests, sign_flip_p, wilson_interval
from tests.support.eval_results import results_of


@pytest.mark.parametrize("tasks", [1, 2, 12, 40])
def test_intervals_agree_with_scipy(tasks):
    for passed in range(tasks + 1):
        expected = stats.binomtest(passed, tasks).proportion_ci(method="wilson")
        assert wilson_interval(passed / tasks, tasks) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("wins", "losses"), [(1, 0), (6, 0), (3, 3), (2, 9), (560, 640)])
def test_one_repeat_gives_mcnemars_exact_test(wins, losses):
    expected = stats.binomtest(wins, wins + losses).pvalue
    assert sign_flip_p([1] * wins + [0] * 5 + [-1] * losses) == pytest.approx(expected)


def test_repeats_agree_with_scipys_permutation_test():
    rng = random.Random(0)
    for _ in range(20):
        leads = [rng.randint(-2, 4) for _ in range(8)]
        expected = stats.permutation_test(
            [leads], lambda x, axis: x.sum(axis), permutation_type="samples"
        )
        assert sign_flip_p(leads) == pytest.approx(expected.pvalue)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([0.7, 0.8]) == [1, 1]


def simulated(rng, repeats):
    """Each task is nearly always passed or failed in a mode, and no mode is better overall."""
    chances = [rng.choice([0.05, 0.95]) for _ in range(30)]
    return " ".join("".join("fp"[rng.random() < c] for _ in range(repeats)) for c in chances)


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 4])
def test_false_alarms_stay_under_5_percent_and_intervals_cover(repeats):
    rng, evals = random.Random(0), 400
    alarms = covered = 0
    for _ in range(evals):
        results = results_of(**{mode: simulated(rng, repeats) for mode in "abc"})
        alarms += any(test.better for test in paired_tests(results))
        low, high = by_mode(results)["a"].interval
        covered += low <= 0.5 <= high
    print(f"false alarms {alarms / evals:.1%}, coverage {covered / evals:.1%}")
    assert alarms / evals < 0.05
    assert covered / evals > 0.93


def test_repeating_a_task_adds_no_evidence():
    once = results_of(code="p p p", direct="f f f")
    often = results_of(code="ppppp " * 3, direct="fffff " * 3)
    assert paired_tests(often) == paired_tests(once)
    assert by_mode(often)["code"].interval == by_mode(once)["code"].interval
