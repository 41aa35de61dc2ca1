"""The report in a terminal. Every piece is a `Text`, so that none is read as markup."""

from collections.abc import Iterator
from itertools import zip_longest

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from enactor._text import one_line, visible
from enactor.evals._report import wording
from enactor.evals._report.comparison import Comparison
from enactor.evals._report.figures import by_mode, failure_of, paired_tests
from enactor.evals._results import Results

_MAX_FAILED_TRIALS = 8
_MAX_NAMED_TASKS = 12


def print_report(results: Results, console: Console, comparison: Comparison | None = None) -> None:
    console.print(Group(*_sections(results)))
    if failed := list(_failed_trials(results)):
        console.print(Group(Text(), *failed))
        if results.journal:  # not wrapped, so that it can be copied
            command = wording.trace_command(results, "RUN")
            console.print(_text(f"See why: {command}", "dim"), soft_wrap=True)
    if comparison:
        console.print(Group(Text(), *_changes(comparison)))


def _sections(results: Results) -> Iterator[RenderableType]:
    modes = by_mode(results)
    yield _text(results.suite, "bold") + _text(f"  {wording.scope(results)}")
    if notice := wording.partial_notice(results):
        yield _text(notice, "bold yellow")
    yield Text()
    yield _table(wording.mode_rows(modes), wording.failure_rows(modes), wording.kind_rows(results))
    for test in paired_tests(results):
        yield _text(test.sentence, "bold" if test.better else "")


def _table(main: wording.Rows, *others: wording.Rows) -> Table:
    """One table for all, so that each mode keeps its column."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, caption=Text(" "))
    for index, heading in enumerate(main[0]):
        table.add_column(_text(heading), justify="right" if index else "left", overflow="fold")
    for label, *cells in main[1:]:
        table.add_row(*map(_text, [label, *cells]), style="bold" if label == "Success" else "")
    for headings, *rows in filter(None, others):
        table.add_row()
        table.add_row(_text(headings[0], "bold"))
        for label, *cells in rows:
            table.add_row(*map(_text, [one_line(label, 28), *cells]))
    return table


def _failed_trials(results: Results) -> Iterator[Text]:
    of_modes = ([t for t in results.trials if t.mode == m and not t.passed] for m in results.modes)
    failed = [trial for in_turn in zip_longest(*of_modes) for trial in in_turn if trial]
    for trial in failed[:_MAX_FAILED_TRIALS]:
        line = _text(one_line(trial.task, 40), "bold") + _text(f" in {trial.mode}: ")
        run = f"  {trial.run}" if results.journal else ""
        yield line + _text(str(failure_of(trial)), "red") + _text(run, "dim")
        if trial.reason:
            yield _text(f"  {one_line(trial.reason, 150)}")
    if (more := len(failed) - _MAX_FAILED_TRIALS) > 0:
        yield _text(f"{more:,} more failed. The HTML, CSV and JSON reports list them all.", "dim")


def _changes(comparison: Comparison) -> Iterator[Text]:
    yield _text(wording.verdict(comparison), "bold red" if comparison.is_worse else "bold green")
    for change in comparison.modes.values():
        yield _text(change.sentence, "red" if change.is_worse else "")
        for label, tasks in (("failed", change.newly_failed), ("passed", change.newly_passed)):
            if tasks:
                named = ", ".join(one_line(task, 40) for task in tasks[:_MAX_NAMED_TASKS])
                more = len(tasks) - _MAX_NAMED_TASKS
                yield _text(f"  Newly {label}: {named}{f' and {more:,} more' if more > 0 else ''}")
    for note in comparison.notes:
        yield _text(note, "yellow")


def _text(text: str, style: str = "") -> Text:
    return Text.assemble((visible(text), style))
