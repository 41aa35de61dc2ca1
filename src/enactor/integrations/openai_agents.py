"""`run_python` as a tool of the OpenAI Agents SDK."""

import asyncio
import json
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, Unpack

from enactor import _threads
from enactor._threads import to_thread
from enactor.agent import RUN_PYTHON, description_of
from enactor.integrations._conversations import STILL_WAITING, Answer, Conversation, WarmSessions
from enactor.integrations._frameworks import needing
from enactor.integrations._marks import Place
from enactor.integrations._sessions import MAX_IDLE, SharedToolbox
from enactor.session import Driver, Result, SessionKeywords

with needing("openai-agents"):
    from agents import FunctionTool
    from agents.tool_context import ToolContext

    from enactor.integrations._interruptions import Interrupter, Pause
    from enactor.tools import Run, current_run, has_nested_run, nest_agent, notes_of_run

__all__ = ["RunPython"]

_BAD_ARGUMENTS = 'Nothing ran. The arguments must be a JSON object such as {"code": "1 + 1"}.'


class RunPython(FunctionTool):
    """The tool `run_python`, in which `tools` are functions. Each run has a session of its own.

    Args:
        tools: What code may call.
        **options: Any keyword of `Session`.

    Example:
        ```python
        from agents import Agent
        from enactor.integrations.openai_agents import RunPython

        def stock(item: str) -> int:
            "How many are on the shelf."
            return 12

        agent = Agent("Clerk", tools=[RunPython([stock])])
        print(agent.tools[0].name)  # run_python
        ```
    """

    def __init__(self, tools: Iterable[object] = (), **options: Unpack[SessionKeywords]) -> None:
        self._toolbox = SharedToolbox(tools, options, "openai_agents")
        self._warm = WarmSessions(MAX_IDLE)
        self._interrupter = Interrupter(toolbox := self._toolbox.get())
        parameters = dict(RUN_PYTHON.parameters)
        super().__init__(RUN_PYTHON.name, description_of(toolbox), parameters, self._invoke)
        nest_agent(self, self._interrupter.agent)

    def close(self) -> None:
        """End every sandbox, and the connections to MCP servers."""
        self._warm.close()
        self._toolbox.close()

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        if (code := _code(arguments)) is None:
            return _BAD_ARGUMENTS
        progress = _Progress.of(context, self._warm)
        async with progress.turn:
            toolbox = await to_thread(self._toolbox.get)
            conversation = await to_thread(
                lambda: Conversation(
                    toolbox, self._warm, "openai_agents", context.context, has_one_budget=True
                )
            )
            # Only a `Runner` can be interrupted from within a tool.
            conversation.can_pause = bool(context.tool_call and context.run_config)
            conversation.place, conversation.has_past = progress.place, bool(progress.place)
            drive = partial(_drive, conversation, context, progress)

            async def resume(place: Place, answers: list[Answer]) -> Result:
                return await drive(partial(conversation.resume, place, answers))

            pause = Pause(conversation.journal, code, resume)
            if not has_nested_run(context):
                if progress.is_paused:
                    return STILL_WAITING
                if (result := await drive(partial(conversation.run, code))).status != "paused":
                    return str(result)
                pause.place, pause.result = conversation.place, result
            return await self._interrupter.run(toolbox, context, pause)


class _Lifetime:
    """Lasts as long as anything in this process could resume a run. Its sandboxes end with it."""

    def __init__(self, warm: WarmSessions) -> None:
        self.runs: set[str] = set()
        weakref.finalize(self, _threads.spawn, partial(_end, warm, self.runs)).atexit = False


def _end(warm: WarmSessions, runs: set[str]) -> None:
    for run in runs:
        warm.end(run)


@dataclass
class _Progress:
    """How far a run has got. It has no id, so this is kept on the run itself."""

    lifetime: _Lifetime
    place: Place | None = None
    is_paused: bool = False
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # so that its calls keep their order

    def __deepcopy__(self, memo: object) -> Self:
        """Each state that is taken of a run is a branch of its own."""
        return replace(self, turn=asyncio.Lock())

    @classmethod
    def of(cls, context: ToolContext[Any], warm: WarmSessions) -> "_Progress":
        by_tool: dict[int, _Progress] = notes_of_run(context).setdefault("_enactor", {})
        if id(warm) not in by_tool:
            by_tool[id(warm)] = cls(_Lifetime(warm))
        return by_tool[id(warm)]


async def _drive(
    conversation: Conversation,
    context: ToolContext[Any],
    progress: _Progress,
    act: Callable[[Driver], Result],
) -> Result:
    tripwires: list[Exception] = []

    def halt(tripwire: Exception) -> None:
        tripwires.append(tripwire)
        conversation.cancel()

    def act_and_rest(driver: Driver) -> Result:
        try:
            return act(driver)
        finally:
            conversation.rest(ends_run=False)
            if place := conversation.place:
                progress.place = place
                progress.lifetime.runs.add(place.run)

    token = current_run.set(Run(context, asyncio.get_running_loop(), halt))
    try:
        result = await conversation.in_thread(act_and_rest)
    finally:
        current_run.reset(token)
    if tripwires:
        raise tripwires[0]
    progress.is_paused = result.status == "paused"
    return result


def _code(arguments: str) -> str | None:
    try:
        code = json.loads(arguments)["code"]
    except (ValueError, TypeError, KeyError):
        return None
    return code if isinstance(code, str) else None
