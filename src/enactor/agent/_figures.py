"""The numbers in English prose, and which of an answer's cannot be found in other texts."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from enactor.tools import beginning, to_jsonable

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


_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?\b(?![.,]?\d|\ ?%)"
_YEAR = r",?\ (?:19|20)\d\d\b(?![.,]\d)"
_NO_QUANTITY = re.compile(
    rf"""
      \b{_MONTH} (?: \ {_DAY} (?:{_YEAR})? | {_YEAR} )
    | (?<![\w.,]) {_DAY} \ (?:of\ )? {_MONTH} (?:{_YEAR})?
    | \b\d+(?:st|nd|rd|th)\b
    | \#\d+
    | (?<=[\w.]) \ ? \[\d\d?\]    # a citation
    | <private:\w+>
    """,
    re.VERBOSE,
)
_LIST_NUMBER = re.compile(r"^[ \t*#>(]{0,20}(\d{1,4})[.)]\**(?=[ \t]+\S)", re.MULTILINE)
_DIGITS = re.compile(r"\d+(?:\.\d+)?")
# Only these need `figures_in`, which is slow on megabytes: 1,234 and .5, 1e-05, 25% or 3 million.
_DRESSED = re.compile(
    r"""(?<![\d.]) (?:
        (?: \d{1,3} (?>(?:[,_\u00a0\u202f]\d{3})+) (?:\.\d+)? | \.\d+ ) (?:\ ?%|\ ?[a-z]{1,8})?
      | \d++ (?:\.\d++)? (?: e[-+]?\d+ | \ ?% | \ ?[a-z]{1,8} )
    )""",
    re.VERBOSE | re.IGNORECASE,
)
# Tools often count money in its smallest unit, and people never do.
_CENTS = re.compile(r"(?i:(?<![a-z])(?:cents|pence|pennies|minor.units?))|[a-z]Cents")
_MONEY = re.compile(r"[$€£¥₹].*\.\d\d$")
# In characters. The last two bound the time that the check takes.
_LONGEST_FIGURE = 100
_ANSWER_READ = 20_000
_OBSERVATIONS_READ = 1_000_000


def texts_in(answer: Any) -> list[str]:
    """Its first values, each by itself, since the JSON [100,200] would read as one number."""
    texts, pending, room = [], [to_jsonable(beginning(answer, _ANSWER_READ))], _ANSWER_READ
    while pending and room > 0:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += reversed(value.values() if isinstance(value, dict) else value)
        elif not isinstance(value, int) or value.bit_length() < 3 * _LONGEST_FIGURE:
            text = str(value)
            # The cut is at a space, since a part of a figure would be another figure.
            texts.append(text if len(text) <= room else text[:room].rpartition(" ")[0])
            room -= len(text) + 1
    return texts


def stated_figures(texts: Iterable[str]) -> list[Figure]:
    """Without those that only name or number something."""
    plain = (_NO_QUANTITY.sub(" ", _without_list_numbers(text)) for text in texts)
    figures = (figure for text in plain for figure in figures_in(text))
    return [figure for figure in figures if len(figure.text) <= _LONGEST_FIGURE]


def unobserved(figures: list[Figure], texts: Iterable[str]) -> list[Figure]:
    """There are none if the texts are too long to search."""
    if len(text := "\n".join(texts)) > _OBSERVATIONS_READ:
        return []
    has_cents = bool(figures and _CENTS.search(text))
    for read in (_digit_runs, _written_values):
        if figures and (values := sorted(read(text))):
            figures = [figure for figure in figures if not _is_among(figure, values, has_cents)]
    return figures


def _without_list_numbers(text: str) -> str:
    """A list counts up from 1, which tells it from "42. That is the total."."""
    expected = {1}

    def drop(found: re.Match[str]) -> str:
        if (number := int(found[1])) not in expected:
            return found[0]
        expected.add(number + 1)
        return ""

    return _LIST_NUMBER.sub(drop, text)


def _digit_runs(text: str) -> Iterator[float]:
    """Also those in dates, ids and rows of CSV, which an answer may quote by themselves."""
    return map(float, set(_DIGITS.findall(text)))


def _written_values(text: str) -> Iterator[float]:
    for figure in figures_in("\n".join(set(_DRESSED.findall(text)))):
        yield (value := abs(float(figure.value)))
        if figure.is_percent:
            yield value / 100


def _is_among(figure: Figure, values: list[float], has_cents: bool) -> bool:
    """Some value rounds to it. The sign is left out, since words often carry it: "a loss of 5"."""
    size = figure.value.copy_abs()
    half_unit = Decimal(5).scaleb(int(size.as_tuple().exponent) - 1)
    scales = [Decimal(1)]
    if figure.is_percent:
        scales.append(Decimal("0.01"))
    elif has_cents or _MONEY.search(figure.text):
        scales.append(Decimal(100))
    for scale in scales:
        at = bisect_left(values, float((size - half_unit) * scale))
        if at < len(values) and values[at] <= float((size + half_unit) * scale):
            return True
    return False
