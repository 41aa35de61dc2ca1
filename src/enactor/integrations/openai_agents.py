"""`run_python` as a tool of the OpenAI Agents SDK."""

import asyncio
import json
import uuid
import weakref
from collections.abc import Iterable
from functools import partial
from typing import Any, Self, Unpack

from enactor import _threads
from enactor.agent import RUN_PYTHON
from enactor.integrations._frameworks import needing
from enactor.integrations._sessions import (
    VARIABLES_LOST,
    Conversations,
    description_of,
)
from enactor.session import SessionKeywords

with needing("openai-agents"):
    from agents import FunctionTool
    from agents.tool_context import ToolContext

    from enactor.tools import Run, current_run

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
        self._pool = Conversations(tools, options, "openai_agents")
        self._turns: dict[uuid.UUID, asyncio.Lock] = {}  # so that a run's calls keep their order
        parameters = dict(RUN_PYTHON.parameters)
        super().__init__(
            RUN_PYTHON.name, description_of(self._pool.toolbox), parameters, self._invoke
        )

    def close(self) -> None:
        """End every session, and the connections to MCP servers."""
        self._pool.close()

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> str:
        if (code := _code(arguments)) is None:
            return _BAD_ARGUMENTS
        mark = _Mark.of(context)
        is_first = (key := mark.id) not in self._turns
        if is_first:
            self._turns[key] = asyncio.Lock()
            weakref.finalize(mark, _threads.spawn, partial(self._end, key)).atexit = False
        tripwires: list[Exception] = []
        async with self._turns[key]:
            with self._pool.use(key) as (session, is_new):

                def halt(tripwire: Exception) -> None:
                    tripwires.append(tripwire)
                    session.cancel()

                token = current_run.set(Run(context, asyncio.get_running_loop(), halt))
                try:
                    result = await session.arun(code)
                finally:
                    current_run.reset(token)
        if tripwires:
            raise tripwires[0]
        return f"{VARIABLES_LOST}\n{result}" if is_new and not is_first else str(result)

    def _end(self, key: uuid.UUID) -> None:
        self._pool.end(key)
        del self._turns[key]


class _Mark:
    """Stands for a run, which has no id, and lives as long as anything could resume that run."""

    def __init__(self) -> None:
        self.id = uuid.uuid4()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @classmethod
    def of(cls, context: ToolContext[Any]) -> "_Mark":
        """Kept on the run's record of its first call: `to_state` copies that, and an agent that
        the run uses as a tool does not share it. With no such record, a call stands alone."""
        holder = next(iter(getattr(context, "_tool_invocations", {}).values()), context)
        mark: _Mark = vars(holder).setdefault("_enactor_mark", cls())
        return mark


def _code(arguments: str) -> str | None:
    try:
        code = json.loads(arguments)["code"]
    except (ValueError, TypeError, KeyError):
        return None
    return code if isinstance(code, str) else None
