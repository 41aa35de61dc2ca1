"""`enactor trace`: a run's steps and calls, cut to fit a terminal or whole as JSON."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from enactor._text import clip, counted, excerpt, one_line
from enactor.agent import (
    Trace,
    TracedAction,
    TracedCall,
    TracedStep,
    group_calls,
    load_trace,
    source_lines,
)
from enactor.cli._exit import Exit
from enactor.cli._flags import Flags, RunId, command
from enactor.cli._terminal import (
    Terminal,
    spell_moment,
    spell_seconds,
    spell_usage,
    status_style,
    styled,
)
from enactor.journal import find_run, is_container, reading
from enactor.models import Usage
from enactor.session import Artifact, hidden_last
from enactor.tools import to_text

_CODE_LINES, _TEXT_LINES, _WIDTH = 90, 15, 200
_GROUPS, _CALLS_OF_A_GROUP = 30, 6
_STEPS_OF_A_KIND = 15  # the first, the last, and those between that went wrong
_ARTIFACTS = 20
_TRACEBACK_LINES = 40
_FRAME = re.compile(r"^  File .*", re.MULTILINE)
_LABEL_WIDTH = 10


@command("journal", "as_json")
def main(terminal: Terminal, flags: Flags, run: RunId) -> Exit:
    with reading(flags.journal) as journal:
        trace = load_trace(journal, find_run(journal, run))
        is_gateways = is_container(journal, trace.id)
        root = journal.root(journal.run(trace.id)).id
    if terminal.as_json:
        terminal.output_json(trace)
    else:
        ending = _ending(trace, root, flags.journal, is_gateways)
        terminal.output_lines([*_heading(trace), *_steps(trace.steps), Text(), *ending])
    return Exit.DONE


def _heading(trace: Trace) -> Iterator[Text]:
    yield styled((trace.id, "bold"), f"  {trace.kind}  ", _status(trace.status))
    yield from _field("task", trace.task)
    yield from _field("after", trace.after)
    yield from _field("part of", trace.delegated_by)
    yield from _field("model", trace.model)
    yield from _field("started", spell_moment(trace.started))
    if trace.sandbox:
        settings = [f"{name}={to_text(value)}" for name, value in trace.sandbox.items()]
        yield from _field("sandbox", " ".join(settings), "dim", width=1000)
    for warning in trace.warnings:
        yield from _field("warning", warning, "yellow", width=1000)


def _ending(trace: Trace, root: str, location: str | None, is_gateways: bool) -> Iterator[Text]:
    yield from _field("answer", None if trace.answer is None else to_text(trace.answer))
    yield from _field("error", trace.error, "red")
    if trace.status in ("paused", "interrupted"):
        waiting = f"{counted(len(trace.pending), 'call')} to decide. " if trace.pending else ""
        journal = f" --journal {shlex.quote(location)}" if location else ""
        advice = f"{waiting}Go on with: enactor resume {root}{journal}"
        if is_gateways:
            advice = "The gateway's client goes on, with its next request to `enactor serve`."
        yield from _field("next", advice, "yellow", width=len(advice))
    totals = [counted(len(trace.steps), "step"), counted(trace.call_count, "call")]
    yield from _field("total", ", ".join([*totals, *_costs(trace.seconds, trace.usage)]))


def _steps(steps: Sequence[TracedStep]) -> Iterator[Text]:
    """A session that serves typed calls has a step for each, so steps are cut too."""
    places, few = range(len(steps)), _STEPS_OF_A_KIND
    if len(steps) > 4 * few:
        troubled = [place for place in places[few:-few] if _went_wrong(steps[place])]
        shown = [*places[:few], *troubled[:few], *places[-few:]]
    else:
        shown = [*places]
    for before, place in zip([-1, *shown], shown, strict=False):
        if skipped := place - before - 1:
            yield Text()
            yield styled((f"... {counted(skipped, 'more step')}, which --json has ...", "dim"))
        yield from _step(steps[place], steps[before] if place else None)


def _went_wrong(step: TracedStep) -> bool:
    return any(
        action.status != "ok" or any(call.status != "ok" for call in action.calls)
        for action in step.results
    )


def _step(step: TracedStep, before: TracedStep | None) -> Iterator[Text]:
    yield Text()
    costs = ", ".join(_costs(step.seconds, step.usage))
    yield styled((f"step {step.number}", "bold"), (f"  {costs}", "dim"))
    if step.reason and not (before and (before.mode, before.reason) == (step.mode, step.reason)):
        yield from _field("mode", f"{step.mode}: {step.reason}", "dim")
    yield from _field("model", step.text, "italic")
    for action in step.results:
        yield from _action(action)


def _action(action: TracedAction) -> Iterator[Text]:
    if action.code is not None:
        lines = enumerate(source_lines(action.code.rstrip()), 1)
        numbered = "\n".join(f"{number:>3}  {line}" for number, line in lines)
        yield from _field("code", numbered, lines=_CODE_LINES)
    groups = group_calls(action.calls)
    if len(groups) > _GROUPS:  # what went wrong is the last to be left out
        groups.sort(key=lambda group: group[0].status == "ok")
    for group in groups[:_GROUPS]:
        yield from _group(group)
    if rest := sum(map(len, groups[_GROUPS:])):
        yield from _field("", f"... {rest:,} other calls, which --json has ...", "dim")
    yield from _field("stdout", action.stdout)
    yield from _field("stderr", action.stderr, "yellow")
    yield from _field("value", None if action.value is None else to_text(action.value))
    yield from _artifacts(action.artifacts)
    yield from _field("error", action.error, "red")
    yield from _field("note", action.note, "dim")
    for tool, count in Counter(read.tool for read in action.rehearsed).items():
        yield from _field("plan", f"rehearsed {counted(count, 'read')} of {tool}", "dim")
    for tool, count in Counter(read.tool for read in action.unused).items():
        yield from _field("unused", f"{counted(count, 'call')} of {tool} ran ahead in vain", "dim")
    denied = f", {counted(len(action.denials), 'denial')}" if action.denials else ""
    timing = f", {spell_seconds(action.seconds)}{denied}"
    yield styled(_label("status"), _status(action.status), (timing, "dim"))


def _artifacts(artifacts: Sequence[Artifact]) -> Iterator[Text]:
    for each in hidden_last(artifacts)[:_ARTIFACTS]:
        facts = f"  {each.media_type}, {each.size:,} B, sha256 {each.sha256[:12]}"
        yield styled(_label("file"), one_line(each.path, _WIDTH), (facts, "dim"))
    if rest := len(artifacts[_ARTIFACTS:]):
        yield from _field("", f"... {counted(rest, 'more file')}, which --json has ...", "dim")


def _group(calls: Sequence[TracedCall]) -> Iterator[Text]:
    first = calls[0]
    count = f" x {len(calls):,}" if len(calls) > 1 else ""
    name = (one_line(first.tool, _WIDTH), "bold")
    yield styled(_label("call"), name, f"{count}  ", _status(first.status), (_ruling(first), "dim"))
    if first.line:
        yield _detail(f"line {first.line}: {(first.line_text or '').strip()}", "dim")
    is_long = len(calls) > _CALLS_OF_A_GROUP
    shown: set[str] = set()
    for call in calls[:3] if is_long else calls:
        yield from _call(call, shown)
    if is_long:
        yield _detail(f"... {len(calls) - 4:,} more, which --json has ...", "dim")
        yield from _call(calls[-1], shown)


def _call(call: TracedCall, shown: set[str]) -> Iterator[Text]:
    """`shown` has the places of failure that its group has shown already."""
    is_open = call.status in ("pending", "running", "unknown")
    aside = call.id if is_open or call.decision == "deny" else spell_seconds(call.seconds)
    aside = ", ".join([aside, *spell_usage(call.usage)])
    result = f" -> {clip(to_text([call.result])[1:-1], 80)}" if call.status == "ok" else ""
    yield _detail(f"{clip(to_text(call.arguments), 110)}{result}") + styled((f"  {aside}", "dim"))
    if call.error:
        yield _detail(f"  {call.error}", "red")
    if call.traceback and (frames := "".join(_FRAME.findall(call.traceback))) not in shown:
        shown.add(frames)
        for line in excerpt(call.traceback, _TRACEBACK_LINES, _WIDTH).split("\n"):
            yield _detail(f"  {line}", "dim")
    if call.reason and call.reason not in (call.error or ""):
        yield _detail(f"  reason: {call.reason}", "red")
    if call.asked_because:
        yield styled(_label(""), (f"    asked: {one_line(call.asked_because, 1000)}", "yellow"))
    if call.child:
        margin = styled(_label(""), ("  | ", "dim"))
        yield from (margin + line for line in _child(call.child))


def _child(trace: Trace) -> Iterator[Text]:
    yield styled((trace.id, "bold"), "  child run  ", _status(trace.status))
    yield from _steps(trace.steps)
    yield from _field("error", trace.error, "red")


def _ruling(call: TracedCall) -> str:
    if call.decision is None:
        return ""
    verb = {"allow": "allowed", "deny": "denied", "ask": "held for approval"}[call.decision]
    return f"  {verb} by {one_line(call.decided_by, _WIDTH)}" if call.decided_by else f"  {verb}"


def _costs(seconds: float, usage: Usage | None) -> Iterator[str]:
    yield spell_seconds(seconds)
    yield from spell_usage(usage)


def _field(
    label: str, text: str | None, style: str = "", lines: int = _TEXT_LINES, width: int = 400
) -> Iterator[Text]:
    """Every line is indented, so that a tool's text cannot pass for the trace's own."""
    if text and text.strip():
        for index, line in enumerate(excerpt(text, lines, width).split("\n")):
            yield styled(_label("" if index else label), (line, style))


def _detail(text: str, style: str = "") -> Text:
    return styled(_label(""), "  ", (clip(text.replace("\n", " "), _WIDTH), style))


def _label(label: str) -> tuple[str, str]:
    return f"  {label} ".ljust(_LABEL_WIDTH), "cyan"


def _status(status: str) -> tuple[str, str]:
    return status, status_style(status)
