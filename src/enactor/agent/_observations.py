"""Telling the model what its actions gave."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, zip_longest
from typing import Any, Protocol

from enactor.agent import _feedback as feedback
from enactor.agent._conversation import Conversation
from enactor.agent._images import attach, with_shown
from enactor.agent._reply import Batch, Code
from enactor.guest.wire.images import MAX_SHOWN, media_type
from enactor.guest.wire.skills import READ
from enactor.guest.wire.tables import Table, as_rows
from enactor.guest.wire.values import decode
from enactor.journal import ActionRecord, Below, CallRecord
from enactor.models import Image, Reply, ToolCall, ToolResult, UserMessage, sources_text
from enactor.session import Driver, LiveSession, Report
from enactor.tools import beginning, result_text, to_text

_MAX_DEPTH = 4


@dataclass
class Rich:
    text: str = ""
    images: list[Image] = field(default_factory=list)
    sources: list[dict[str, str]] = field(default_factory=list)


def rich_result(value: Any, images: list[Image] | None = None) -> Rich:
    """`images` are those that its message has already. Its own are added to them."""
    rich = Rich(images=[] if images is None else images)
    value = as_rows(value)
    parts = value if isinstance(value, list | tuple) else [value]
    if not any(_file_in(part) or _source_in(part) for part in parts):
        rich.text = result_text(_with_notes(value, rich.images, _MAX_DEPTH))
        return rich
    lines = []
    for part in parts:
        if source := _source_in(part):
            rich.sources.append(source)
            continue
        match _with_notes(part, rich.images, _MAX_DEPTH):
            case {"type": "text", "text": str(text)}:
                lines.append(to_text(text))
            case {"type": str(), "media_type": _, "data": bytes()} as other:
                lines.append(result_text([other]))
            case other:
                lines.append(to_text(other))
    rich.text = "\n\n".join(filter(None, (sources_text(rich.sources), "\n".join(lines))))
    return rich


def _with_notes(value: Any, images: list[Image], depth: int) -> Any:
    """`value` with a note in place of each image, which goes to `images`."""
    if not isinstance(value, bytes | dict | list | tuple):
        return value
    if file := _file_in(value):
        if len(images) >= MAX_SHOWN:
            return f"[Not shown: an image beyond the first {MAX_SHOWN}]"
        return attach(file, images)
    if isinstance(value, bytes) or not depth:
        return value
    if isinstance(value, dict):
        return {key: _with_notes(item, images, depth - 1) for key, item in value.items()}
    return type(value)(_with_notes(item, images, depth - 1) for item in value)


def _file_in(part: object) -> bytes | None:
    match part:
        case {"type": "image", "data": bytes(data)}:
            return data
        case bytes(data) | {"type": "resource", "data": bytes(data)} if media_type(data):
            return data
    return None


def _source_in(part: object) -> dict[str, str] | None:
    match part:
        case {"type": "search_result", "source": str(source), "title": str(title), "content": body}:
            text = "\n".join(map(_text_of, body if isinstance(body, list) else [body]))
            fields = {"source": source, "title": title, "text": text}
            return {key: to_text(item.strip() or "(none)") for key, item in fields.items()}
    return None


def _text_of(passage: object) -> str:
    match passage:
        case {"type": "text", "text": str(text)}:
            return text
    return to_text(passage)


LARGE_RESULT_CHARS = 8_000
_MOST_ROWS = LARGE_RESULT_CHARS // 2  # of a table that is not large: `{},` is longer
_LONGEST_SKILL_CHARS = 250_000  # more than any SKILL.md: a longer file of a skill is data


def is_to_be_read(tool: str, text: str) -> bool:
    """Whether a result is meant for the model's eyes, however large it is."""
    return tool == "search_tools" or (tool == READ and len(text) <= _LONGEST_SKILL_CHARS)


class Means(Protocol):
    """What the model can do on the run's current route."""

    @property
    def runs_code(self) -> bool: ...
    @property
    def parks_results(self) -> bool: ...


class Observer:
    def __init__(
        self, conversation: Conversation, session: LiveSession, driver: Driver, means: Means
    ) -> None:
        self._conversation, self._means = conversation, means
        self._session, self._driver = session, driver
        self._first_made: dict[int, int] = {}  # the step of each typed call, by its hash

    @property
    def runs_code(self) -> bool:
        return self._means.runs_code

    def report(
        self, actions: Sequence[Code | Batch], reports: Sequence[Report], on_final: str | None
    ) -> None:
        """Give every call of the turn a result. `on_final` is the verdict on a `final_answer`."""
        blocks = []
        block_images: list[Image] = []
        skipped = feedback.NOT_RUN if self._driver.is_cancelled else feedback.NOT_RUN_AFTER_ERROR
        for action, report in zip_longest(actions, reports):
            if isinstance(action, Batch):
                answers = {answer.number: answer for answer in report.answers} if report else {}
                for number, call in enumerate(action.calls, 1):
                    self._typed(call, answers.get(number))
                continue
            images = [] if action.call else block_images
            text = skipped
            if report:
                text = with_shown(report.result, images, _report_text(report, on_final))
                if report.result.status == "error":
                    text = "\n".join([text, *self._advice(action, report.result.error or "")])
            if action.call:
                failed = not report or report.result.status != "ok"
                result = ToolResult(action.call.id, action.call.name, text, failed, images)
                self._conversation.add(result)
            else:
                blocks.append(text)
        if blocks:
            self._conversation.add(UserMessage(feedback.block_outputs(blocks), block_images))
        if any(self._is_repeat(answer) for report in reports for answer in report.answers):
            self._conversation.steer(feedback.REPEATED)

    def reject(self, reply: Reply, reason: str) -> None:
        for call in reply.calls:
            self._conversation.add(ToolResult(call.id, call.name, reason, is_error=True))
        if not reply.calls:
            self._conversation.add(UserMessage(reason))

    def park(self, place: int) -> tuple[str, Any] | None:
        """Make an earlier typed result a variable, if it can be one: its name and its value."""
        if self.runs_code and (key := self._conversation.calls.get(place)):
            run, action, number = key
            journal = self._session.log.journal
            for call in journal.find(CallRecord, run=run, action=action, number=number):
                value = decode(call.result) if call.result else None
                return self._new_variable(value), value
        return None

    def _advice(self, failed: Code, error: str) -> Iterator[str]:
        """Small models otherwise explain the error at length, or send the same code again."""
        if "name 'run_python' is not defined" in error:
            yield feedback.IN_CODE_ALREADY
        log = self._session.log
        run, earlier = log.run.id, Below(self._conversation.step)
        if log.journal.total(
            ActionRecord, run=run, step=earlier, status="error", source=failed.source
        ):
            yield feedback.FAILED_AGAIN
        elif not failed.call:
            yield feedback.FIX_IT

    def _is_repeat(self, call: CallRecord) -> bool:
        """Small models make a call again and again, in place of reading its result."""
        if call.status != "ok":
            return False
        step, key = self._conversation.step, hash((call.tool, call.arguments, call.result))
        return self._first_made.setdefault(key, step) < step

    def _typed(self, call: ToolCall, answer: CallRecord | None) -> None:
        if answer is None or answer.result is None:
            error = (answer and answer.error) or feedback.NOT_RUN
            return self._conversation.add(ToolResult(call.id, call.name, error, is_error=True))
        value = decode(answer.result)
        # The text of a table that is to be parked is only for a preview, and may take long.
        is_parked = self._means.parks_results and type(value) is Table and len(value) > _MOST_ROWS
        rich = rich_result(value.head(_MOST_ROWS) if is_parked else value)
        text, parked = rich.text, None
        is_data = not (is_to_be_read(answer.tool, text) or rich.sources)
        if self._means.parks_results and is_data and len(text) > LARGE_RESULT_CHARS:
            name = self._new_variable(value)
            text, parked = (
                feedback.parked_result(name, self._session.toolbox.as_in_code(value), text),
                {name: value},
            )
        result = ToolResult(call.id, call.name, text, False, rich.images, rich.sources)
        return self._conversation.add(result, parked=parked, call=answer)

    def _new_variable(self, value: Any) -> str:
        session = self._session
        taken = {
            *self._conversation.parked,
            *session.variables(),
            *session.toolbox.docstrings,
        }
        free = next(name for n in count(1) if (name := f"result_{n}") not in taken)
        session.assign(free, value, since=0)
        return free


def _report_text(report: Report, on_final: str | None) -> str:
    result = report.result
    if not result._final:
        return str(result)
    printed = (result.stdout + result.stderr).rstrip()
    return "\n".join(
        filter(
            None,
            (
                result._note,
                printed,
                f"final_answer: {to_text(beginning(result.value, 1000))[:2000]}",
                on_final,
            ),
        )
    )
