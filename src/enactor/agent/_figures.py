"""Finding the numbers in English prose."""

import re
from dataclasses import dataclass
from decimal import Decimal

_SCALES = {"thousand": 3, "k": 3, "million": 6, "m": 6, "billion": 9, "bn": 9, "trillion": 12}
_TOKEN = re.compile(
    r"""
      (?<![\w.]) \d+ (?: (?:[-/.]\d+){2,} | (?::\d\d)+ )   # a date, a version or a time
    | (?!(?:minus|negative)\ [$€£¥₹]?\d)
      [^\W\d_] \w* (?:[-.]\d\w*)*                          # a word, or an id such as ORD-7
    | (?P<minus> (?<![\w%)]) (?:[-\u2212\u2013]|minus\ |negative\ ) )?
      (?:[$€£¥₹]\ ?)? (?P<inner_minus> (?<=[$€£¥₹])[-\u2212] )?
      (?P<digits>
        (?: (?<!\d,) [1-9]\d{0,2} (?:[,_\u00a0\u202f]\d{3})+ (?!,?\d) | \d+ ) (?:\.\d+)?
        | (?<![\w.]) \.\d+
      )
      (?P<exponent> e[-+]?\d{1,3} \b )?
      (?: (?P<percent> \ ?% | \ per\ ?cent\b )
        | (?P<scale> \ (?:thousand|[mb]illion|trillion) | (?-i:[kKM]|bn) ) \b
      )?
      (?P<rest> \w* )
    """,
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Figure:
    value: Decimal
    """As precise as it was written: 1.50 has two places, and "1.2 million" is 1.2E+6."""
    text: str
    start: int
    end: int
    is_percent: bool
    """The value of "42%" is 42."""


def figures_in(text: str) -> list[Figure]:
    """Numbers in digits, with their sign, currency, thousands separators and scale.

    Digits in an id (E42, ORD-7, 3f9a), a date, a time or a version are not figures.
    """
    figures = []
    for found in _TOKEN.finditer(text):
        if not found["digits"] or any(map(str.isdigit, found["rest"])):
            continue
        sign = "-" if found["minus"] or found["inner_minus"] else ""
        digits = re.sub(r"[^\d.]", "", found["digits"])
        power = int((found["exponent"] or "e0")[1:])
        power += _SCALES.get((found["scale"] or "").strip().lower(), 0)
        start, end = found.start(), found.start("rest")
        value = Decimal(f"{sign}{digits}e{power}")
        figures.append(Figure(value, text[start:end], start, end, bool(found["percent"])))
    return figures
