"""A pause in code as interruptions of the OpenAI Agents SDK.

The SDK lets a tool be interrupted only through an agent that it runs. So paused code poses as one:
the calls that ask are those of its "model", and each of its tools needs approval and does nothing.
"""

import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import agents
from agents.tool_context import ToolContext
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from enactor._errors import UsageError
from enactor._threads import to_thread
from enactor.agent import RUN_PYTHON
from enactor.gate import Call
from enactor.integrations._conversations import Answer, shown_arguments
from enactor.integrations._marks import Place, is_sealed, mark_of, place_of, seal
from enactor.journal import Journal
from enactor.session import Result, Toolbox
from enactor.tools import end_standing_approvals, is_approved_by_id

_NOT_AS_SHOWN = "it is not the call that was shown."
_HAS_REASON = "!"  # ends the sealed part of a request's id


@dataclass
class Pause:
    """What the nested agent needs of the call of `run_python` that it serves."""

    journal: Journal
    code: str
    resume: Callable[[Place, list[Answer]], Awaitable[Result]]
    place: Place | None = None  # with `result`, if the code has only just paused
    result: Result | None = None


_current: ContextVar[Pause] = ContextVar("enactor_openai_pause")


class Interrupter:
    def __init__(self, toolbox: Toolbox) -> None:
        self.agent: agents.Agent[Any] = agents.Agent(RUN_PYTHON.name, model=_PausedCode())
        self._offer(toolbox)
        # Not the run's own config, whose model would replace this one.
        config = agents.RunConfig(tracing_disabled=True, trace_include_sensitive_data=False)
        self._tool = self.agent.as_tool(
            RUN_PYTHON.name,
            None,
            run_config=config,
            max_turns=sys.maxsize,
            failure_error_function=None,
        )

    async def run(self, toolbox: Toolbox, context: ToolContext[Any], pause: Pause) -> Any:
        """The code's result, unless the run is now interrupted."""
        self._offer(toolbox)
        token = _current.set(pause)
        try:
            return await self._tool.on_invoke_tool(context, '{"input": ""}')
        finally:
            _current.reset(token)

    def _offer(self, toolbox: Toolbox) -> None:
        """A server's tools may change. None is taken away, as another run may wait on it."""
        names = {entry.name for entry in (*toolbox.tools, *toolbox.tools.builtins)}
        for name in sorted(names - {tool.name for tool in self.agent.tools}):
            tool = agents.FunctionTool(
                name, "", {"type": "object"}, _approved, False, needs_approval=True
            )
            self.agent.tools.append(tool)


async def _approved(context: ToolContext[Any], arguments: str) -> str:
    """Gives a proof of approval, which no rejection's message can be taken for."""
    journal, (named, _, given) = _current.get().journal, context.tool_call_id.rpartition("/")
    is_unasked = named.endswith(_HAS_REASON) and not is_approved_by_id(context)
    if is_unasked:  # the call stays pending, and its next request must reach a person
        end_standing_approvals(context)

    def proof() -> str:
        if is_unasked:
            return seal(journal, "unasked", named)
        is_as_shown = is_sealed(journal, given, named, context.tool_name, arguments)
        return seal(journal, "approved", named) if is_as_shown else _NOT_AS_SHOWN

    return await to_thread(proof)


class _PausedCode(agents.Model):
    async def get_response(
        self, system_instructions: str | None, input: Any, *others: Any, **named: Any
    ) -> agents.ModelResponse:
        pause = _current.get()
        place, result = pause.place, pause.result
        pause.result = None
        if place is None or result is None:
            place, answers = await to_thread(_answers, pause, input)
            result = await pause.resume(place, answers)
        output: list[Any]
        if result.status == "paused":
            output = await to_thread(_requests, pause, place, result.pending, len(input))
        else:
            text = ResponseOutputText(type="output_text", text=str(result), annotations=[])
            output = [
                ResponseOutputMessage(
                    id="result",
                    type="message",
                    role="assistant",
                    status="completed",
                    content=[text],
                )
            ]
        return agents.ModelResponse(output, agents.Usage(), None)

    def stream_response(self, *given: Any, **named: Any) -> AsyncIterator[Any]:
        raise NotImplementedError("A nested run is streamed only if `on_stream` asks for it.")


def _requests(pause: Pause, place: Place, pending: Sequence[Call], turn: int) -> list[Any]:
    """A saved state keeps nothing of ours but these, so an id says all that a resume needs."""
    mark, requests = mark_of(pause.journal, place, pause.code), []
    for call in pending:
        named, arguments = f"{mark}/{call.id}/{turn}", json.dumps(shown_arguments(call))
        named += _HAS_REASON if call.reason else ""
        extra: dict[str, Any] = {"reason": call.reason} if call.reason else {}
        call_id = f"{named}/{seal(pause.journal, named, call.tool, arguments)}"
        requests.append(
            ResponseFunctionToolCall(
                type="function_call", call_id=call_id, name=call.tool, arguments=arguments, **extra
            )
        )
    return requests


def _answers(pause: Pause, items: Sequence[Any]) -> tuple[Place, list[Answer]]:
    """To the last requests."""
    places, answers = set(), []
    for item in reversed(items):
        if item.get("type") != "function_call_output":
            break
        named, output = item["call_id"].rpartition("/")[0], str(item["output"])
        mark, _, rest = named.partition("/")
        places.add(place_of(pause.journal, pause.code, mark))
        if is_sealed(pause.journal, output, "unasked", named):
            continue
        is_approved = is_sealed(pause.journal, output, "approved", named)
        answers.append(Answer(rest.partition("/")[0], is_approved, "" if is_approved else output))
    if len(places) != 1 or (place := places.pop()) is None:
        raise UsageError(
            f"This state names no paused code in the journal {pause.journal.path}. "
            "Resume it unchanged, with the journal that it paused in."
        )
    return place, answers
