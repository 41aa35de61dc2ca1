"""The words and tables that the terminal and the page share. All of it is plain text."""

import shlex
from collections.abc import Mapping

from enactor._text import counted
from enactor.evals._report.comparison import Comparison
from enactor.evals._report.figures import Figures, by_kind, is_partial, planned_trials
from enactor.evals._results import FAILURES, Results

Rows = list[list[str]]  # the first row and the first column are headings


def scope(results: Results) -> str:
    repeats = f", {results.repeats} repeats each" if results.repeats > 1 else ""
    return f"{results.model}, {counted(len(results.tasks), 'task')}{repeats}"


def partial_notice(results: Results) -> str | None:
    if not is_partial(results):
        return None
    done = f"{len(results.trials):,} of {counted(planned_trials(results), 'trial')}"
    return f"Partial results: {done} ran. {results.stopped or ''}".strip()


def verdict(comparison: Comparison) -> str:
    return f"{'Worse' if comparison.is_worse else 'No worse'} than the eval {comparison.earlier}"


def trace_command(results: Results, run: str) -> str:
    journal = ["--journal", results.journal] if results.journal else []
    return shlex.join(["enactor", "trace", run, *journal])


def spell_cost(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    if 0 < dollars < 0.0001:
        return "<$0.0001"
    return f"${dollars:.4f}" if 0 < dollars < 1 else f"${dollars:,.2f}"


def spell_rate(rate: float) -> str:
    """Rounding never turns some into none, or most into all."""
    return f"{min(max(rate, 0.01), 0.99) if 0 < rate < 1 else rate:.0%}"


def spell_interval(interval: tuple[float, float]) -> str:
    return "-".join(map(spell_rate, interval)).replace("%", "", 1)


def mode_rows(modes: Mapping[str, Figures]) -> Rows:
    labels = ["Passed", "Success", "95% interval", "Mean actions", "Mean tool calls"]
    labels += ["Mean turns", "Mean input tokens", "Mean output tokens", "Mean seconds"]
    labels += ["Total cost"]
    columns = [_mode_column(f) if f.tasks else ["-"] * len(labels) for f in modes.values()]
    return [["", *modes], *map(list, zip(labels, *columns, strict=True))]


def failure_rows(modes: Mapping[str, Figures]) -> Rows:
    rows: Rows = [
        [failure, *(f"{figures.failures[failure]:,}" for figures in modes.values())]
        for failure in FAILURES
        if any(figures.failures[failure] for figures in modes.values())
    ]
    return [["Failures", *modes], *rows] if rows else []


def kind_rows(results: Results) -> Rows:
    rows = [
        [kind, *(f"{f.passed}/{f.tasks}" if f.tasks else "-" for f in modes.values())]
        for kind, modes in by_kind(results).items()
    ]
    return [["Passed, by kind", *results.modes], *rows] if rows else []


def _mode_column(figures: Figures) -> list[str]:
    assert figures.rate is not None
    assert figures.interval is not None
    count = figures.tasks
    return [
        f"{figures.passed}/{count}",
        spell_rate(figures.rate),
        spell_interval(figures.interval),
        *(f"{total / count:,.1f}" for total in (figures.actions, figures.calls, figures.turns)),
        *(f"{total / count:,.0f}" for total in (figures.input_tokens, figures.output_tokens)),
        f"{figures.seconds / count:,.2f}",
        spell_cost(figures.cost),
    ]
