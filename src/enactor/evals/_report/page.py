"""The report as one HTML file, which loads nothing and has no script."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from enactor._text import counted, one_line
from enactor.evals._report import plots, wording
from enactor.evals._report.comparison import Comparison
from enactor.evals._report.figures import by_mode, failure_of, paired_tests
from enactor.evals._report.files import ReportPath, save
from enactor.evals._report.markup import Child, tag
from enactor.evals._report.traces import embedded_traces
from enactor.evals._results import Results, TaskNote, Trial
from enactor.sandbox import shorten
from enactor.tools import to_text

_MAX_TEXT = 3_000


def write_html(results: Results, path: ReportPath, comparison: Comparison | None = None) -> None:
    changes = _changes(comparison) if comparison else None
    main = tag("main", *_header(results), changes, *_overview(results))
    main.extend([_grid(results), *_trials(results)])
    page = tag("html", _head(results), tag("body", main), lang="en")
    save(f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n", path)


def _head(results: Results) -> Element:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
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
    yield tag("p", wording.scope(results))
    yield tag("p.dim", " · ".join(one_line(setting, 120) for setting in settings))
    if notice := wording.partial_notice(results):
        yield tag("p.notice", notice)


def _changes(comparison: Comparison) -> Element:
    style = "worse" if comparison.is_worse else "no-worse"
    card = tag(f"section.{style}", tag("h2", wording.verdict(comparison)))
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
    if wording.failure_rows(modes):
        failures = [plots.failures_plot(modes), plots.legend(modes)]
    yield tag(
        "div.pair",
        _card("Success", "With 95% intervals.", plots.success_plot(modes)),
        _card(
            "Tokens against success",
            "Up and to the left is better.",
            plots.tokens_plot(modes),
            plots.legend(modes),
        ),
        _card("Figures", "Means are for one trial.", _table(wording.mode_rows(modes))),
        _card("Failures", "Each has one class, its root cause.", *failures),
    )
    if kinds := wording.kind_rows(results):
        yield tag("section", _table(kinds))


def _card(title: str, hint: str, *content: Child) -> Element:
    return tag("section", tag("h2", title), tag("p.dim", hint), *content)


def _table(rows: wording.Rows) -> Element:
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
        command = wording.trace_command(results, trial.run)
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
        f"cost {wording.spell_cost(trial.cost)}"
    )


def _facts(trial: Trial, task: TaskNote | None) -> Iterator[Element]:
    facts = [("Task", task.task), ("Expected", task.expect)] if task else []
    facts += [("Answer", trial.answer), ("Why", trial.reason)]
    facts += [("Warnings", "\n".join(trial.warnings))]
    for label, text in facts:
        if text:
            yield from (tag("dt", label), tag("dd", shorten(text, _MAX_TEXT)))
