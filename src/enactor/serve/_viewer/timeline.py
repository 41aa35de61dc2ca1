"""A run's steps, calls and artifacts as the page gets them. Nothing here makes markup."""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from pygments.lexers.python import PythonLexer
from pygments.token import Token, is_token_subtype

from enactor._errors import UsageError
from enactor.agent import (
    Trace,
    TracedAction,
    TracedCall,
    TracedStep,
    group_calls,
    read_message,
    source_lines,
)
from enactor.gate import Vault
from enactor.journal import ActionRecord, Journal, MessageRecord, read_contents
from enactor.models import Image, Usage, UserMessage
from enactor.serve._viewer.values import (
    MAX_IMAGE_BYTES,
    image_url,
    metadata_of,
    shorten,
    show_arguments,
    show_value,
)
from enactor.session import Artifact, hidden_last

T = TypeVar("T")

_STYLES = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.String: "string",
    Token.Number: "number",
    Token.Name.Builtin: "name",
    Token.Name.Function: "name",
    Token.Name.Class: "name",
}
_PAGE = 25
_NAMED_ACTION = re.compile(r"<action (\d{1,9})>")


def highlight(code: str) -> list[list[tuple[str, str]]]:
    """For each line, its pieces as (style, text)."""
    lines: list[list[tuple[str, str]]] = [[]]
    source = "\n".join(source_lines(code)).rstrip("\n")
    for _, token, text in PythonLexer().get_tokens_unprocessed(f"{source}\n"):
        style = next((name for kind, name in _STYLES.items() if is_token_subtype(token, kind)), "")
        first, *rest = text.split("\n")
        lines[-1].append((style, first))
        lines += ([(style, piece)] for piece in rest)
    return lines[:-1]


def overview(journal: Journal, trace: Trace) -> dict[str, Any]:
    run = journal.run(trace.id)
    has_answer = trace.kind == "agent" and trace.status == "done"
    return {
        "id": trace.id,
        "status": trace.status,
        "task": shorten(trace.task),
        "metadata": Vault.of(journal, run).scrub(metadata_of(run)),
        "after": trace.after,
        "delegatedBy": trace.delegated_by,
        "earlier": _earlier_actions(journal, trace),
        "model": trace.model,
        "started": trace.started,
        "seconds": trace.seconds,
        "calls": trace.call_count,
        "tokens": _tokens(trace.usage),
        "answer": show_value(trace.answer) if has_answer or trace.answer is not None else None,
        "error": shorten(trace.error),
        "warnings": trace.warnings,
        "steps": [_step(step) for step in trace.steps],
    }


def calls_page(trace: Trace, group_id: str, start: int) -> dict[str, Any]:
    """A group goes by the id of its first call. In a live run it may have gone meanwhile."""
    groups = (group for action in _actions(trace) for group in group_calls(action.calls))
    calls = next((group for group in groups if group[0].id == group_id), [])
    return _page(calls, start, _call)


def artifacts_page(trace: Trace, number: int, start: int) -> dict[str, Any]:
    artifacts = next((each.artifacts for each in _actions(trace) if each.number == number), [])
    return _page(hidden_last(artifacts), start, _artifact)


def _page(items: Sequence[T], start: int, show: Callable[[T], object]) -> dict[str, Any]:
    start = start if start < len(items) else 0
    shown = [show(item) for item in items[start : start + _PAGE]]
    return {"items": shown, "start": start, "total": len(items), "size": _PAGE}


def _actions(trace: Trace) -> Iterator[TracedAction]:
    return (action for step in trace.steps for action in step.results)


def _earlier_actions(journal: Journal, trace: Trace) -> dict[int, str]:
    """The run of each action that a traceback names from earlier in the conversation."""
    texts = (f"{action.error} {action.stderr}" for action in _actions(trace))
    named = [int(number) for text in texts for number in _NAMED_ACTION.findall(text)]
    runs = [run.id for run in journal.lineage(trace.after)] if named and trace.after else []
    return dict(journal.values(ActionRecord, ["number", "run"], run=runs, number=named))


def _tokens(usage: Usage | None) -> int:
    return usage.input_tokens + usage.output_tokens if usage else 0


def _step(step: TracedStep) -> dict[str, Any]:
    return {
        "number": step.number,
        "text": shorten(step.text),
        "mode": step.mode,
        "reason": shorten(step.reason),
        "seconds": step.seconds,
        "tokens": _tokens(step.usage),
        "actions": [_action(action) for action in step.results],
    }


def _action(action: TracedAction) -> dict[str, Any]:
    shows_last = action.code and action.calls and action.status not in ("ok", "paused")
    return {
        "number": action.number,
        "status": action.status,
        "code": highlight(action.code) if action.code else None,
        "groups": [_group(calls) for calls in group_calls(action.calls)],
        "children": [_child(call.child) for call in action.calls if call.child],
        "rehearsed": Counter(read.tool for read in action.rehearsed).most_common(),
        "unused": Counter(read.tool for read in action.unused).most_common(),
        "stdout": shorten(action.stdout),
        "stderr": shorten(action.stderr),
        "value": None if action.value is None else show_value(action.value),
        "error": shorten(action.error),
        "note": action.note,
        "artifacts": len(action.artifacts),
        "last": _call(action.calls[-1]) | {"position": len(action.calls)} if shows_last else None,
    }


def _child(trace: Trace) -> dict[str, Any]:
    return {
        "id": trace.id,
        "status": trace.status,
        "task": shorten(trace.task, 300),
        "steps": len(trace.steps),
        "calls": trace.call_count,
        "tokens": _tokens(trace.usage),
    }


def _artifact(artifact: Artifact) -> dict[str, Any]:
    return {
        "path": artifact.path,
        "mediaType": artifact.media_type,
        "size": artifact.size,
        "sha256": artifact.sha256,
    }


def _group(calls: list[TracedCall]) -> dict[str, Any]:
    first = calls[0]
    return {
        "id": first.id,
        "tool": first.tool,
        "line": first.line,
        "status": first.status,
        "decision": first.decision,
        "decidedBy": first.decided_by,
        "count": len(calls),
        "tokens": sum(_tokens(call.usage) for call in calls),
        "seconds": sum(map(_seconds, calls)),
    }


def _call(call: TracedCall) -> dict[str, Any]:
    return {
        "id": call.id,
        "tool": call.tool,
        "line": call.line,
        "status": call.status,
        "arguments": show_arguments(call.arguments),
        "result": show_value(call.result) if call.status == "ok" else None,
        "error": shorten(call.error),
        "traceback": call.traceback,
        "reason": call.reason,
        "askedBecause": call.asked_because,
        "tokens": _tokens(call.usage),
        "seconds": _seconds(call),
    }


def _seconds(call: TracedCall) -> float:
    """Older journals have the wait for a person as the duration of a call that never ran."""
    return call.seconds if call.decision == "allow" else 0.0


_SHOWN_CHARACTERS = 4_000
_SCRUBBED_BYTES = 2**18  # far more than is shown, so that the cut splits no private value


def contents_of(journal: Journal, trace: Trace, sha256: str) -> bytes:
    """Only of an artifact: the journal also holds files that the run never touched."""
    if not any(each.sha256 == sha256 for action in _actions(trace) for each in action.artifacts):
        raise UsageError("This run has no such artifact. Reload the page.")
    if (contents := read_contents(journal, sha256)) is None:
        raise UsageError("The journal has no copy of this file. Look for it in the workspace.")
    return contents


def preview(journal: Journal, trace: Trace, sha256: str) -> dict[str, Any]:
    """An image, the start of a text, or nothing. A name never decides which."""
    contents = contents_of(journal, trace, sha256)
    if len(contents) <= MAX_IMAGE_BYTES and (url := image_url(contents)):
        return {"image": url}
    if (text := _start_as_text(contents)) is None:
        return {}
    vault = Vault.of(journal, journal.run(trace.id))
    text = vault.scrub(text) if vault else text
    is_cut = len(text) > _SHOWN_CHARACTERS or len(contents) > _SCRUBBED_BYTES
    return {"text": text[:_SHOWN_CHARACTERS], "isCut": is_cut}


def task_images(journal: Journal, run_id: str) -> list[str]:
    """As the model got them."""
    images: list[Image] = []
    for record in journal.find(MessageRecord, run=run_id, kind="user", limit=1):
        if isinstance(message := read_message(record)[0], UserMessage):
            images += message.images
    return [url for image in images if (url := image_url(image.data))]


def _start_as_text(contents: bytes) -> str | None:
    start = contents[:_SCRUBBED_BYTES]
    decoder = codecs.getincrementaldecoder("utf-8-sig")()  # the cut may fall inside a character
    try:
        return None if b"\0" in start else decoder.decode(start, final=start == contents)
    except UnicodeDecodeError:
        return None
