"""The page's plots, as SVG. Their colours are in the style sheet."""

import math
from collections.abc import Mapping
from xml.etree.ElementTree import Element

from enactor.evals._report.figures import Figures
from enactor.evals._report.markup import tag
from enactor.evals._report.wording import spell_interval, spell_rate
from enactor.evals._results import FAILURES

Modes = Mapping[str, Figures]
_WIDTH = 480
_QUARTERS = (0, 0.25, 0.5, 0.75, 1)


def success_plot(modes: Modes) -> Element:
    left, span, height = 64, 350, 210
    row = height / len(modes)
    parts = []
    for share in _QUARTERS:
        x = left + span * share
        parts += [_line("grid", x, 8, x, height), _label(f"{share:.0%}", x, height + 16, "middle")]
    for index, (mode, figures) in enumerate(modes.items()):
        y = row * (index + 0.5)
        parts.append(_label(mode, left - 12, y, "end", "name"))
        if figures.rate is not None and figures.interval:
            low, high = (left + span * share for share in figures.interval)
            mark = tag(
                f"g.{_colour(index)}",
                tag("title", f"{mode}: {spell_interval(figures.interval)}"),
                _line("interval", low, y, high, y),
                tag("circle", cx=left + span * figures.rate, cy=y, r=7),
            )
            parts += [mark, _label(spell_rate(figures.rate), _WIDTH - 4, y, "end", "name")]
    return _svg("Success in each mode, with 95% intervals", height + 30, parts)


def tokens_plot(modes: Modes) -> Element:
    left, span, bottom, height = 48, 400, 196, 180
    points = [
        (index, mode, figures.tokens / figures.tasks, figures.rate)
        for index, (mode, figures) in enumerate(modes.items())
        if figures.rate is not None
    ]
    most = _axis_end(max((tokens for _, _, tokens, _ in points), default=0))
    parts = [_label("mean tokens", left + span / 2, bottom + 35, "middle")]
    for share in _QUARTERS:
        y = bottom - height * share
        parts += [_line("grid", left, y, left + span, y), _label(f"{share:.0%}", 40, y, "end")]
        parts.append(_label(f"{most * share:,.0f}", left + span * share, bottom + 16, "middle"))
    places = [(left + span * tokens / most, bottom - height * rate) for *_, tokens, rate in points]
    for drawn, (index, mode, tokens, rate) in enumerate(points):
        title = tag("title", f"{mode}: {spell_rate(rate)} with {tokens:,.0f} tokens")
        x, y = places[drawn]
        # A dot that later ones would hide grows into a ring around them.
        radius = 7 + 3 * sum(math.dist((x, y), later) < 5 for later in places[drawn + 1 :])
        parts.append(tag(f"circle.{_colour(index)}", title, cx=x, cy=y, r=radius))
    return _svg("Tokens against success in each mode", bottom + 44, parts)


def failures_plot(modes: Modes) -> Element:
    left, span, bar = 150, 290, 13
    most = max(count for figures in modes.values() for count in figures.failures.values())
    parts, y = [], 6
    for failure in FAILURES:
        counts = [(i, mode, f.failures[failure]) for i, (mode, f) in enumerate(modes.items())]
        if not (bars := [(index, mode, count) for index, mode, count in counts if count]):
            continue
        parts.append(_label(failure, left - 10, y + bar * len(bars) / 2, "end", "name"))
        for index, mode, count in bars:
            width = span * count / most
            title = tag("title", f"{mode}: {count} {failure}")
            size = {"x": left, "y": y + 1, "width": width, "height": bar - 2, "rx": 2}
            parts.append(tag(f"rect.{_colour(index)}", title, **size))
            parts.append(_label(str(count), left + width + 6, y + bar / 2, "start"))
            y += bar
        y += 12
    return _svg("Failures of each class in each mode", y, parts)


def legend(modes: Modes) -> Element:
    keys = (tag("span", tag(f"i.{_colour(index)}"), mode) for index, mode in enumerate(modes))
    return tag("p.legend", *keys)


def _axis_end(most: float) -> float:
    """A number above `most` whose quarters are round."""
    quarter = max(most * 1.05 / 4, 1)
    power = 10.0 ** math.floor(math.log10(quarter))
    return 4 * power * math.ceil(quarter / power)


def _colour(index: int) -> str:
    return f"mode{index % 4}"


def _svg(description: str, height: float, parts: list[Element]) -> Element:
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=description)


def _line(style: str, x1: float, y1: float, x2: float, y2: float) -> Element:
    return tag(f"line.{style}", x1=x1, y1=y1, x2=x2, y2=y2)


def _label(text: str, x: float, y: float, anchor: str, style: str = "tick") -> Element:
    return tag(f"text.{style}", text, x=x, y=y, text_anchor=anchor)
