"""`run_python` as a LangChain tool."""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Annotated, Any, Unpack

from pydantic import BaseModel, PrivateAttr

from enactor import _threads
from enactor._errors import UsageError
from enactor.agent import RUN_PYTHON
from enactor.integrations._frameworks import arguments_of, needing
from enactor.integrations._sessions import (
    VARIABLES_LOST,
    Conversations,
    LazySession,
    description_of,
)
from enactor.session import Result, SessionKeywords

with needing("langchain"):
    from langchain.agents import create_agent
    from langchain.tools import ToolRuntime
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import InjectedToolArg, StructuredTool

    from enactor.tools import current_runtime

__all__ = ["RunPython"]

_TURN = "enactor_turn"  # in a result's artifact, which no model sees: the key of its session
# Where middleware can take a tool away, or stop a call.
_HOOKS = ("wrap_tool_call", "wrap_model_call", "after_model")
_Runtime = Annotated[Any, InjectedToolArg]
_Reply = tuple[str, dict[str, str] | None]


class _Arguments(BaseModel):
    code: str


class RunPython(StructuredTool):
    """The tool `run_python`, in which `tools` are functions. Each conversation has a session.

    Middleware cannot see the calls in code, so an agent with
    any that may be meant to guard them is refused, unless it is among `outer_middleware`.

    Args:
        tools: What code may call.
        outer_middleware: The agent's middleware that need not see the calls in code.
        **options: Any keyword of `Session`.

    Example:
        ```python
        from enactor.integrations.langchain import RunPython

        def stock(item: str) -> int:
            "How many are on the shelf."
            return 12

        run_python = RunPython([stock])  # for create_agent(model, [run_python])
        print(run_python.invoke({"code": "stock('bolt')"}))  # 12
        ```
    """

    _pool: Conversations = PrivateAttr()
    _outer_middleware: list[object] = PrivateAttr()

    def __init__(
        self,
        tools: Iterable[object] = (),
        *,
        outer_middleware: Iterable[object] = (),
        **options: Unpack[SessionKeywords],
    ) -> None:
        pool = Conversations(tools, options, "langchain")

        def run(code: str, config: RunnableConfig, runtime: _Runtime = None) -> _Reply:
            with _turn(pool, config, runtime) as (session, reply):
                return reply(session.run(code))

        async def arun(code: str, config: RunnableConfig, runtime: _Runtime = None) -> _Reply:
            with _turn(pool, config, runtime) as (session, reply):
                return reply(await session.arun(code))

        super().__init__(
            name=RUN_PYTHON.name,
            description=description_of(pool.toolbox),
            args_schema=_Arguments,
            func=run,
            coroutine=arun,
            response_format="content_and_artifact",
        )
        self._pool, self._outer_middleware = pool, [*outer_middleware]

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        """An agent asks for this as it is built, which is a tool's one sight of its middleware."""
        if building := arguments_of(create_agent):
            names = {name for entry in self._pool.toolbox.tools for name in entry.spellings}
            for each in building["middleware"] if names else ():
                if each not in self._outer_middleware and (cause := _guarding(each, names)):
                    raise UsageError(
                        f"The middleware {each.name} {cause}, but sees only run_python and not "
                        "the calls in its code. Give RunPython the same rule as a `policy` or "
                        "`budget`. If it need not see those calls, list it in "
                        "RunPython(..., outer_middleware=[...])."
                    )
        return super().get_input_schema(config)

    def close(self) -> None:
        """End every session, and the connections to MCP servers."""
        self._pool.close()


def _guarding(middleware: object, tools: set[str]) -> str | None:
    """Why this middleware may be meant to hold one of these tools back."""
    for hook in _HOOKS:
        for name in (hook, f"a{hook}"):
            method = getattr(type(middleware), name)
            is_decorated = method.__qualname__.startswith(f"{hook}.")
            if is_decorated or not method.__module__.startswith("langchain."):
                return f"may guard tools in its {name}"
    for setting, value in vars(middleware).items():
        if "tool" in setting or setting == "interrupt_on":
            for item in value if isinstance(value, dict | set | frozenset | list) else [value]:
                if isinstance(item, str) and item in tools:
                    return f"names the tool {item!r}"
    return None


@contextlib.contextmanager
def _turn(
    pool: Conversations, config: RunnableConfig, runtime: Any
) -> Iterator[tuple[LazySession, Callable[[Result], _Reply]]]:
    """A session passes from turn to turn of one history, so a fork of that starts a new one."""
    runtime = runtime if isinstance(runtime, ToolRuntime) else None
    turn, last = _place(runtime)
    thread = config.get("configurable", {}).get("thread_id")
    is_alone = turn is None and thread is None
    key = uuid.uuid4() if is_alone else turn or ("thread", str(thread))
    token = current_runtime.set(runtime)
    try:
        with pool.use(key, after=last) as (session, is_new):
            note = f"{VARIABLES_LOST}\n" if is_new and last else ""
            yield session, lambda result: (f"{note}{result}", {_TURN: turn} if turn else None)
    finally:
        current_runtime.reset(token)
        if is_alone:
            _threads.spawn(partial(pool.end, key))


def _place(runtime: Any) -> tuple[str | None, str | None]:
    """In a graph of messages: the key of this turn, and that of the last one which ran code."""
    if runtime is None or runtime.execution_info is None:
        return None, None
    state = runtime.state
    if isinstance(state, Mapping):
        messages = state.get("messages", [])
    else:
        messages = getattr(state, "messages", state if isinstance(state, list) else [])
    reply = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    if reply is None:
        return None, None
    turns = (
        each.artifact.get(_TURN)
        for each in reversed(messages)
        if isinstance(each, ToolMessage) and isinstance(each.artifact, dict)
    )
    return f"{runtime.execution_info.checkpoint_id}/{reply.id}", next(filter(None, turns), None)
