"""Intervals and tests. The unit is always the task, since its repeats are not independent."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist

SIGNIFICANCE = 0.05
_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)


def wilson_interval(rate: float, tasks: int) -> tuple[float, float]:
    """The 95% interval of a pass rate.

    With repeats it errs on the wide side: a share of passes varies no more than a single pass.
    """
    pull = _Z**2 / tasks
    centre = (rate + pull / 2) / (1 + pull)
    half = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return 0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half


def sign_flip_p(differences: Iterable[int]) -> float:
    """The exact chance of a total this far from 0, if each difference could have either sign.

    For differences of -1, 0 and 1 this is McNemar's exact test.
    """
    unequal = [difference for difference in differences if difference]
    chances = [1.0]  # of each sum of the differences that came out positive
    for difference in unequal:
        gap = [0.0] * abs(difference)
        chances = [(a + b) / 2 for a, b in zip(chances + gap, gap + chances, strict=True)]
    gained = sum(difference for difference in unequal if difference > 0)
    smaller_side = min(gained, len(chances) - 1 - gained)
    return min(1.0, 2 * math.fsum(chances[: smaller_side + 1]))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, raised so that the chance of any false alarm among them stays in bounds."""
    adjusted = [0.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, p_values[index] * (len(p_values) - rank))
        adjusted[index] = min(1.0, highest)
    return adjusted
