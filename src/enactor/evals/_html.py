"""The report as one HTML file, which loads nothing and has no script.

The page is built as a tree, in which a string can only ever be text.
"""

import base64
import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from enactor._errors import EnactorError
from enactor._text import counted, one_line, visible
from enactor.agent import Trace, TracedAction, TracedCall, group_calls, load_trace
from enactor.evals._report import (
    ReportPath,
    Rows,
    failure_rows,
    kind_rows,
    mode_rows,
    partial_notice,
    save,
    scope,
    spell_cost,
    spell_interval,
    spell_rate,
    trace_command,
    verdict,
)
from enactor.evals._results import FAILURES, Results, TaskNote, Trial
from enactor.evals._statistics import Comparison, Figures, by_mode, failure_of, paired_tests
from enactor.journal import existing_journal
from enactor.sandbox import shorten
from enactor.tools import to_text

Child = Element | str | None


def tag(spec: str, /, *children: Child, **attributes: str | float) -> Element:
    """`spec` is a name and its classes, as in "p.dim". In attributes, `_` stands for `-`."""
    name, *classes = spec.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        spelled = visible(value) if isinstance(value, str) else f"{round(value, 2):g}"
        element.set(key.replace("_", "-"), spelled)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + visible(child)
        elif child:
            element.text = (element.text or "") + visible(child)
    return element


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


# In characters.
_MAX_PIECE = 1_500
_MAX_TRACE = 12_000
_MAX_ALL_TRACES = 10_000_000

Piece = tuple[str, str, str]  # its label, text and style


def embedded_traces(results: Results) -> dict[str, Element]:
    """By run. One that was pruned or cannot be read is left out: the report stands without it."""
    if not results.journal or not results.trials:
        return {}
    try:
        journal = existing_journal(results.journal)
    except EnactorError:
        journal = None
    if journal is None:
        return {}
    room = min(_MAX_TRACE, _MAX_ALL_TRACES // len(results.trials))
    traces = {}
    try:
        for trial in results.trials:
            try:
                traces[trial.run] = _show(load_trace(journal, trial.run), room)
            except EnactorError:
                continue
    finally:
        journal.release()
    return traces


def _show(trace: Trace, room: int) -> Element:
    limit = min(_MAX_PIECE, room // 3)
    pieces = [(label, shorten(text, limit), style) for label, text, style in _pieces(trace) if text]
    head = _leading(pieces, room // 2)
    tail = _leading(pieces[len(head) :][::-1], room // 2)[::-1]
    cut = len(pieces) - len(head) - len(tail)
    gap = [("...", f"{counted(cut, 'more item')} in the journal", "dim")] if cut else []
    shown = tag("dl.trace")
    for label, text, style in head + gap + tail:
        shown.extend([tag("dt", label), tag(f"dd.{style}", text.strip("\n"))])
    return shown


def _leading(pieces: list[Piece], room: int) -> list[Piece]:
    for index, (label, text, _) in enumerate(pieces):
        room -= len(label) + len(text)
        if room < 0:
            return pieces[:index]
    return pieces


def _pieces(trace: Trace) -> Iterator[Piece]:
    for step in trace.steps:
        yield f"Turn {step.number}", step.text or " ", "turn"
        for action in step.results:
            yield from _action(action)
    yield "Error", trace.error or "", "error"


def _action(action: TracedAction) -> Iterator[Piece]:
    yield "Code", action.code or "", "code"
    for calls in group_calls(action.calls):
        lines = [_call(call) for call in calls[:3]]
        if len(calls) > len(lines):
            lines.append(f"and {len(calls) - len(lines):,} more like these")
        yield "Calls", "\n".join(lines), "output" if calls[0].status == "ok" else "error"
    yield "Printed", action.stdout + action.stderr, "output"
    yield "Value", "" if action.value is None else to_text(action.value), "output"
    yield "Error", action.error or "", "error"
    yield "Note", action.note or "", "dim"


def _call(call: TracedCall) -> str:
    arguments = one_line(to_text(call.arguments), 160)
    outcome = to_text(call.result) if call.status == "ok" else f"{call.status}: {call.error or ''}"
    return f"{call.tool} {arguments} → {one_line(outcome, 240)}"


_MAX_TEXT = 3_000


def write_html(results: Results, path: ReportPath, comparison: Comparison | None = None) -> None:
    changes = _changes(comparison) if comparison else None
    main = tag("main", *_header(results), changes, *_overview(results))
    main.extend([_grid(results), *_trials(results)])
    page = tag("html", _head(results), tag("body", main), lang="en")
    save(f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n", path)


def _head(results: Results) -> Element:
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    return tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{results.suite} · Enactor eval"),
        tag("style", style),
    )


def _header(results: Results) -> Iterator[Child]:
    started = f"{datetime.fromtimestamp(results.started, UTC):%Y-%m-%d %H:%M} UTC"
    settings = (f"{k} {to_text(v)}" for k, v in results.settings.items() if v is not None)
    yield tag("p.dim", f"Enactor eval {results.id} · {started}")
    yield tag("h1", results.suite)
    yield tag("p", scope(results))
    yield tag("p.dim", " · ".join(one_line(setting, 120) for setting in settings))
    if notice := partial_notice(results):
        yield tag("p.notice", notice)


def _changes(comparison: Comparison) -> Element:
    style = "worse" if comparison.is_worse else "no-worse"
    card = tag(f"section.{style}", tag("h2", verdict(comparison)))
    for change in comparison.modes.values():
        card.append(tag("p.change.fell" if change.is_worse else "p.change", change.sentence))
        for label, tasks in (("failed", change.newly_failed), ("passed", change.newly_passed)):
            if tasks:
                card.append(tag("p.dim", f"Newly {label}: {', '.join(tasks)}"))
    card.extend(tag("p.dim", note) for note in comparison.notes)
    return card


def _overview(results: Results) -> Iterator[Element]:
    modes = by_mode(results)
    if tests := paired_tests(results):
        findings = (tag("li.found" if test.better else "li", test.sentence) for test in tests)
        how = "Exact paired tests on the tasks that both modes ran, corrected for several pairs."
        yield _card("Which mode wins", how, tag("ul", *findings))
    failures: list[Child] = [tag("p", "None.")]
    if failure_rows(modes):
        failures = [failures_plot(modes), legend(modes)]
    yield tag(
        "div.pair",
        _card("Success", "With 95% intervals.", success_plot(modes)),
        _card(
            "Tokens against success",
            "Up and to the left is better.",
            tokens_plot(modes),
            legend(modes),
        ),
        _card("Figures", "Means are for one trial.", _table(mode_rows(modes))),
        _card("Failures", "Each has one class, its root cause.", *failures),
    )
    if kinds := kind_rows(results):
        yield tag("section", _table(kinds))


def _card(title: str, hint: str, *content: Child) -> Element:
    return tag("section", tag("h2", title), tag("p.dim", hint), *content)


def _table(rows: Rows) -> Element:
    body = [
        tag("tr", tag("th", label, scope="row"), *(tag("td", cell) for cell in cells))
        for label, *cells in rows[1:]
    ]
    return tag("table.figures", _headings(*rows[0]), tag("tbody", *body))


def _headings(*names: str) -> Element:
    return tag("thead", tag("tr", *(tag("th", name, scope="col") for name in names)))


def _grid(results: Results) -> Element:
    links: dict[tuple[str, str], list[Element]] = defaultdict(list)
    for number, trial in sorted(enumerate(results.trials), key=lambda pair: pair[1].repeat):
        links[trial.task, trial.mode].append(_outcome("a", trial, href=f"#trial-{number}"))
    body = tag("tbody")
    for task in results.tasks:
        name = tag("th", tag("b", task.id), tag("p.dim", one_line(task.task, 140)), scope="row")
        cells = (links[task.id, mode] or [tag("span.dim", "not run")] for mode in results.modes)
        body.append(tag("tr", name, *(tag("td", *cell) for cell in cells)))
    table = tag("table.tasks", _headings("Task", *results.modes), body)
    return _card("Tasks", "Choose a result to see its trace.", table)


def _outcome(name: str, trial: Trial, **attributes: str) -> Element:
    if trial.passed:
        return tag(f"{name}.passed", "✓ passed", **attributes)
    return tag(f"{name}.failed", f"✗ {failure_of(trial)}", **attributes)


def _trials(results: Results) -> Iterator[Element]:
    """A panel for each, which the style sheet shows while its link is the page's fragment."""
    traces = embedded_traces(results)
    tasks = {task.id: task for task in results.tasks}
    for number, trial in enumerate(results.trials):
        repeat = f", repeat {trial.repeat}" if results.repeats > 1 else ""
        command = trace_command(results, trial.run)
        yield tag(
            "aside",
            tag("a.close", "Close", href="#closed"),
            tag("h2", f"{trial.task} in {trial.mode}{repeat}"),
            tag("p", _outcome("span", trial), tag("span.dim", _effort(trial))),
            tag("dl", *_facts(trial, tasks.get(trial.task))),
            tag("h3", "Trace"),
            tag("pre", command) if results.journal else None,
            traces.get(trial.run, tag("p.dim", "No journal held this run when the page was made.")),
            id=f"trial-{number}",
        )


def _effort(trial: Trial) -> str:
    return (
        f" {counted(trial.turns, 'turn')} · {counted(trial.actions, 'action')} · "
        f"{counted(trial.input_tokens + trial.output_tokens, 'token')} · {trial.seconds:,.1f} s · "
        f"cost {spell_cost(trial.cost)}"
    )


def _facts(trial: Trial, task: TaskNote | None) -> Iterator[Element]:
    facts = [("Task", task.task), ("Expected", task.expect)] if task else []
    facts += [("Answer", trial.answer), ("Why", trial.reason)]
    facts += [("Warnings", "\n".join(trial.warnings))]
    for label, text in facts:
        if text:
            yield from (tag("dt", label), tag("dd", shorten(text, _MAX_TEXT)))
