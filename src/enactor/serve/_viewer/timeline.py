"""Runs, traces, values and artifacts as the page gets them. Nothing here makes markup."""

import base64
import codecs
import json
import re
from typing import Any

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
from enactor.gate import Vault, public_runs
from enactor.journal import Journal, MessageRecord, RunFilter, RunSummary, read_contents
from enactor.models import Image, Usage, UserMessage
from enactor.session import Artifact, hidden_last
from enactor.tools import in_order, to_jsonable

_MAX_TEXT = 20_000
_MAX_ONE_LINE = 100
_MAX_IMAGES = 24
MAX_IMAGE_BYTES = 16 * 2**20  # of one value
# No SVG: it is a document, which can hold script.
_MAGIC = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)",
    re.DOTALL,
)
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


def show_value(value: object) -> dict[str, Any] | None:
    """Its text, and its images as data URLs."""
    if value is None:
        return None
    images = _Images()
    plain = to_jsonable(images.extract(value))
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    if not isinstance(plain, str) and _MAX_ONE_LINE < len(text) < _MAX_TEXT:
        text = json.dumps(plain, ensure_ascii=False, indent=2)
    return {"text": shorten(text), "images": images.urls}


def image_url(data: bytes) -> str | None:
    """A data URL, if the bytes begin as a raster image does."""
    magic = _MAGIC.match(data)
    return magic and f"data:image/{magic.lastgroup};base64,{base64.b64encode(data).decode()}"


def shorten(text: str | None, limit: int = _MAX_TEXT) -> str | None:
    if text is None or len(text) <= limit:
        return text
    return f"{text[:limit]}… ({len(text) - limit:,} more characters)"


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


class _Images:
    def __init__(self) -> None:
        self.urls: list[str] = []
        self._room = MAX_IMAGE_BYTES

    def extract(self, value: object) -> object:
        """The value with a label in place of each image."""
        if isinstance(value, dict):
            return {key: self.extract(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [self.extract(item) for item in in_order(value)]
        if not isinstance(value, bytes) or not (magic := _MAGIC.match(value)):
            return value
        label = f"image/{magic.lastgroup}, {len(value):,} bytes"
        if len(value) > self._room or len(self.urls) == _MAX_IMAGES:
            return f"<{label}, not shown>"
        self._room -= len(value)
        self.urls.append(image_url(value) or "")
        return f"<{label}>"


_MAX_RUNS = 200
_MAX_ARTIFACTS = 100  # of one action
_PAGE = 25


def run_list(journal: Journal) -> list[dict[str, Any]]:
    return [_listed(run) for run in public_runs(journal, RunFilter(), _MAX_RUNS)]


def overview(trace: Trace) -> dict[str, Any]:
    return {
        "id": trace.id,
        "status": trace.status,
        "task": shorten(trace.task),
        "after": trace.after,
        "model": trace.model,
        "started": trace.started,
        "seconds": trace.seconds,
        "calls": trace.call_count,
        "tokens": _tokens(trace.usage),
        "answer": show_value(trace.answer),
        "error": shorten(trace.error),
        "warnings": trace.warnings,
        "steps": [_step(step) for step in trace.steps],
    }


def calls_page(trace: Trace, group_id: str, start: int) -> dict[str, Any]:
    """A group goes by the id of its first call. In a live run it may have gone meanwhile."""
    actions = (action for step in trace.steps for action in step.results)
    groups = (group for action in actions for group in group_calls(action.calls))
    calls = next((group for group in groups if group[0].id == group_id), [])
    page = [_call(call) for call in calls[start : start + _PAGE]]
    return {"calls": page, "total": len(calls), "pageSize": _PAGE}


def _listed(run: RunSummary) -> dict[str, Any]:
    return {
        "id": run.id,
        "status": run.status,
        "task": run.task and shorten(run.task, 300),
        "started": run.started,
        "calls": run.calls,
    }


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
    return {
        "number": action.number,
        "status": action.status,
        "code": highlight(action.code) if action.code else None,
        "groups": [_group(calls) for calls in group_calls(action.calls)],
        "stdout": shorten(action.stdout),
        "stderr": shorten(action.stderr),
        "value": show_value(action.value),
        "error": shorten(action.error),
        "note": action.note,
        "artifacts": [_artifact(each) for each in hidden_last(action.artifacts)[:_MAX_ARTIFACTS]],
        "artifactCount": len(action.artifacts),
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
        "seconds": sum(call.seconds for call in calls),
    }


def _call(call: TracedCall) -> dict[str, Any]:
    return {
        "id": call.id,
        "arguments": show_value(call.arguments),
        "result": show_value(call.result),
        "error": shorten(call.error),
        "traceback": call.traceback,
        "reason": call.reason,
        "seconds": call.seconds,
    }


_SHOWN_CHARACTERS = 4_000
_SCRUBBED_BYTES = 2**18  # far more than is shown, so that the cut splits no private value


def contents_of(journal: Journal, trace: Trace, sha256: str) -> bytes:
    """Only of an artifact: the journal also holds files that the run never touched."""
    actions = (action for step in trace.steps for action in step.results)
    if not any(each.sha256 == sha256 for action in actions for each in action.artifacts):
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
