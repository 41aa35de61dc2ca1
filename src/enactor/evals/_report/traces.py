"""Each trial's trace, cut short enough to go in the page."""

import os
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from enactor._errors import EnactorError
from enactor._text import counted, one_line
from enactor.agent import Trace, TracedAction, TracedCall, group_calls, load_trace
from enactor.evals._report.markup import tag
from enactor.evals._results import Results
from enactor.journal import open_journal
from enactor.sandbox import shorten
from enactor.tools import to_text

# In characters.
_MAX_PIECE = 1_500
_MAX_TRACE = 12_000
_MAX_ALL_TRACES = 10_000_000

Piece = tuple[str, str, str]  # its label, text and style


def embedded_traces(results: Results) -> dict[str, Element]:
    """By run. One that was pruned or cannot be read is left out: the report stands without it."""
    if not results.journal or not results.trials or not os.path.isfile(results.journal):
        return {}
    try:
        journal = open_journal(results.journal)
    except EnactorError:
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
