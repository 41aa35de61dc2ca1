"""Telling the model what its actions gave."""

from collections.abc import Sequence
from itertools import count, zip_longest
from typing import Any, Protocol

from enactor.agent._conversation import Conversation
from enactor.agent._images import with_shown
from enactor.agent._prompts import feedback
from enactor.agent._rich_results import rich_result
from enactor.agent._turn import Batch, Code
from enactor.guest.wire.values import decode
from enactor.journal import ActionRecord, Below, CallRecord
from enactor.models import Image, Reply, ToolCall, ToolResult, UserMessage
from enactor.session import Driver, LiveSession, Report
from enactor.tools import to_text

LARGE_RESULT_CHARS = 8_000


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
                text = with_shown(report.result, images, _text_of(report, on_final))
                if report.result.status == "error" and (advice := self._advice(action)):
                    text += f"\n{advice}"
            if action.call:
                failed = not report or report.result.status != "ok"
                result = ToolResult(action.call.id, action.call.name, text, failed, images)
                self._conversation.add(result)
            else:
                blocks.append(text)
        if blocks:
            self._conversation.add(UserMessage(feedback.block_outputs(blocks), block_images))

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

    def _advice(self, failed: Code) -> str | None:
        """Small models otherwise explain the error at length, or send the same code again."""
        log = self._session.log
        run, earlier = log.run.id, Below(self._conversation.step)
        if log.journal.total(
            ActionRecord, run=run, step=earlier, status="error", source=failed.source
        ):
            return feedback.FAILED_AGAIN
        return None if failed.call else feedback.FIX_IT

    def _typed(self, call: ToolCall, answer: CallRecord | None) -> None:
        if answer is None or answer.result is None:
            error = (answer and answer.error) or feedback.NOT_RUN
            return self._conversation.add(ToolResult(call.id, call.name, error, is_error=True))
        value = decode(answer.result)
        rich = rich_result(value)
        text, parked = rich.text, None
        is_data = answer.tool != "search_tools" and not rich.sources  # those are there to be read
        if self._means.parks_results and is_data and len(text) > LARGE_RESULT_CHARS:
            name = self._new_variable(value)
            text, parked = feedback.parked_result(name, value, text), {name: value}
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
        session.assign(free, value, once=True)
        return free


def _text_of(report: Report, on_final: str | None) -> str:
    result = report.result
    if not result._final:
        return str(result)
    printed = (result.stdout + result.stderr).rstrip()
    return "\n".join(
        filter(
            None, (result._note, printed, f"final_answer: {to_text(result.value)[:2000]}", on_final)
        )
    )
