"""A pause in code as Pydantic AI's deferred requests.

Pydantic AI defers only calls that the model made, and never tells a tool of its denial. So the call
of `run_python` is deferred, the calls in its code are shown in its place, and the application's
answers to those are taken out of the resume before Pydantic AI checks it.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from pydantic_ai import (
    ApprovalRequired,
    CallToolsNode,
    DeferredToolRequests,
    ModelMessage,
    ModelResponse,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import DeferredToolRequestsEvent
from pydantic_graph import End

from enactor._threads import to_thread
from enactor.gate import Call
from enactor.integrations._conversations import STILL_WAITING, Answer, calls_at, shown_arguments
from enactor.integrations._marks import Exchange, place_of
from enactor.journal import Journal
from enactor.tools import add_capability, amend_last_response, can_defer, keep_from_handlers

_MARKS = "enactor"  # in a response's metadata, which no model sees: the mark of each call, by id


def marks_of(message: ModelMessage) -> dict[str, object]:
    marks = (message.metadata or {}).get(_MARKS)
    return marks if isinstance(marks, dict) else {}


def code_of(call: ToolCallPart) -> object:
    return call.args_as_dict().get("code")


def current_exchange(ctx: RunContext[Any]) -> Exchange:
    """Of the call in progress. It has a mark only if its code has been started before."""
    response = next((m for m in reversed(ctx.messages) if isinstance(m, ModelResponse)), None)
    for call in response.tool_calls if response else ():
        if response and call.tool_call_id == ctx.tool_call_id:
            return code_of(call), marks_of(response).get(call.tool_call_id)
    return None, None


def earlier_exchanges(ctx: RunContext[Any]) -> Iterator[Exchange]:
    """Those calls of the tool in progress that have a result, and whose code ran."""
    calls: dict[str, Exchange] = {}
    for message in ctx.messages:
        for part in message.parts:
            if isinstance(part, ToolCallPart) and part.tool_name == ctx.tool_name:
                calls[part.tool_call_id] = code_of(part), marks_of(message).get(part.tool_call_id)
            elif isinstance(part, ToolReturnPart) and part.tool_call_id in calls:
                code, mark = calls.pop(part.tool_call_id)
                if mark or (part.outcome == "success" and part.content != STILL_WAITING):
                    yield code, mark


def put_mark(ctx: RunContext[Any], mark: str) -> None:
    def marked(response: ModelResponse) -> ModelResponse:
        marks = marks_of(response) | {str(ctx.tool_call_id): mark}
        return replace(response, metadata=(response.metadata or {}) | {_MARKS: marks})

    amend_last_response(ctx, marked)


def as_answer(call_id: str, result: object, by: str | None) -> Answer | None:
    match result:
        case ToolApproved(override_args=None):
            return Answer(call_id, True, by=by)
        case ToolApproved(override_args=other):
            return Answer(call_id, False, f"only these arguments would do: {other}", by)
        case ToolDenied(message=message):
            return Answer(call_id, False, message, by)
    return None


def as_request(call: Call) -> ToolCallPart:
    return ToolCallPart(call.tool, shown_arguments(call), call.id)


def reasons_of(calls: Sequence[Call]) -> dict[str, dict[str, Any]]:
    """As the `metadata` of their requests."""
    return {call.id: {"reason": call.reason} for call in calls if call.reason}


class Deferrals:
    """Those of one `CodeToolset` in one run."""

    def __init__(self, ctx: RunContext[Any], journal: Callable[[], Journal]) -> None:
        self.answers: dict[str, list[Answer]] = {}  # by the id of the call of run_python
        self._journal, self.run_id = journal, ctx.run_id
        self._shown: dict[str, list[ToolCallPart]] = {}
        self._reasons: dict[str, dict[str, Any]] = {}
        # A toolset that is made anew for each step would come too late for the answers.
        self._is_from_start = ctx.run_step == 0
        if ctx.root_capability:
            add_capability(ctx, _HOOKS)
        _in_progress.add(self)

    @property
    def is_waiting(self) -> bool:
        return bool(self._shown)

    def is_possible(self, ctx: RunContext[Any]) -> bool:
        return self._is_from_start and can_defer(ctx)

    def defer(self, ctx: RunContext[Any], pending: Sequence[Call]) -> NoReturn:
        call_id = str(ctx.tool_call_id)
        self._shown[call_id] = [*map(as_request, pending)]
        self._reasons |= reasons_of(pending)
        keep_from_handlers(ctx, {call_id, *(call.id for call in pending)})  # they have declined
        raise ApprovalRequired

    def end(self) -> None:
        _in_progress.discard(self)

    def show(self, requests: DeferredToolRequests) -> None:
        requests.approvals = [
            each
            for call in requests.approvals
            for each in self._shown.get(call.tool_call_id, [call])
        ]
        requests.metadata |= self._reasons
        for call_id, calls in self._shown.items():
            requests.validated_args.pop(call_id, None)
            requests.validated_args |= {each.tool_call_id: each.args_as_dict() for each in calls}

    def take_answers(self, node: CallToolsNode[Any, Any]) -> None:
        results, marks = dict(node.tool_call_results or {}), marks_of(node.model_response)
        by = node.tool_call_answered_by or {}
        for call in node.model_response.tool_calls:
            outer, journal = call.tool_call_id, self._journal()
            if outer in results or not (
                place := place_of(journal, code_of(call), marks.get(outer))
            ):
                continue
            ids = [each.id for each in calls_at(journal, place)]
            given = (as_answer(each, results.get(each), by.get(each)) for each in ids)
            if answers := [answer for answer in given if answer]:
                self.answers[outer], results[outer] = answers, ToolApproved()
                for answer in answers:
                    del results[answer.call_id]
        node.tool_call_results = results


class _Hooks(AbstractCapability[Any]):
    @property
    def has_on_event(self) -> bool:
        return False  # or every request to the model would be streamed

    def listens_to(self, event: object) -> bool:
        return isinstance(event, DeferredToolRequestsEvent)

    async def on_event(self, ctx: RunContext[Any], *, event: Any) -> None:
        for each in _of_run(ctx):
            each.show(event.requests)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        is_resume = isinstance(node, CallToolsNode) and node.tool_call_results
        for each in _of_run(ctx) if is_resume and marks_of(node.model_response) else ():
            await to_thread(each.take_answers, node)
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        """A call that a handler approved, and that then paused, has had no event."""
        if isinstance(result, End) and isinstance(result.data.output, DeferredToolRequests):
            for each in _of_run(ctx):
                each.show(result.data.output)
        return result


_HOOKS = _Hooks()
_in_progress: weakref.WeakSet[Deferrals] = weakref.WeakSet()


def _of_run(ctx: RunContext[Any]) -> list[Deferrals]:
    return [each for each in list(_in_progress) if each.run_id == ctx.run_id]
