"""`run_python` as a LangChain tool."""

import contextlib
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Unpack

from pydantic import BaseModel, PrivateAttr

from enactor._errors import UsageError
from enactor._threads import to_thread
from enactor.agent import RUN_PYTHON, description_of
from enactor.integrations._conversations import STILL_WAITING, Conversation, WarmSessions
from enactor.integrations._frameworks import needing
from enactor.integrations._marks import Exchange, Place, claimed_place, last_place, mark_of, seal
from enactor.integrations._sessions import MAX_IDLE, SessionsByKey, SharedToolbox
from enactor.journal import UNFINISHED, RunRecord
from enactor.session import Driver, Result, SessionKeywords, Toolbox, mended

with needing("langchain"):
    from langchain.tools import ToolRuntime
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import InjectedToolArg, StructuredTool

    from enactor.integrations._interrupts import answers_to, ask
    from enactor.tools import current_runtime, has_checkpointer, middleware_in_building

__all__ = ["RunPython"]

_MARK = "enactor"  # in a result's artifact, which no model sees
# Where middleware can take a tool away, or stop a call.
_HOOKS = ("wrap_tool_call", "wrap_model_call", "after_model")
_Runtime = Annotated[Any, InjectedToolArg]
_Reply = tuple[str, dict[str, str] | None]


class _Arguments(BaseModel):
    code: str


class RunPython(StructuredTool):
    """The tool `run_python`, in which `tools` are functions. Each conversation has a session.

    Middleware cannot see the calls in code. So an agent is refused if it has middleware that may be
    meant to guard them, unless that is among `outer_middleware`.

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

    _toolbox: SharedToolbox = PrivateAttr()
    _warm: WarmSessions = PrivateAttr()
    _threads: SessionsByKey = PrivateAttr()
    _outer_middleware: list[object] = PrivateAttr()

    def __init__(
        self,
        tools: Iterable[object] = (),
        *,
        outer_middleware: Iterable[object] = (),
        **options: Unpack[SessionKeywords],
    ) -> None:
        toolbox = SharedToolbox(tools, options, "langchain")
        warm, threads = WarmSessions(MAX_IDLE), SessionsByKey()

        def run(code: str, config: RunnableConfig, runtime: _Runtime = None) -> _Reply:
            with _in_graph(runtime) as messages:
                if messages:
                    return _Turn(toolbox.get(), warm, runtime, messages).take(code, False, Driver())
                with threads.use(_thread_of(config), toolbox.get()) as session:
                    return str(session.run(code)), None

        async def arun(code: str, config: RunnableConfig, runtime: _Runtime = None) -> _Reply:
            with _in_graph(runtime) as messages:
                if messages:
                    turn = await to_thread(lambda: _Turn(toolbox.get(), warm, runtime, messages))
                    return await turn.conversation.in_thread(partial(turn.take, code, True))
                with threads.use(_thread_of(config), toolbox.get()) as session:
                    return str(await session.arun(code)), None

        super().__init__(
            name=RUN_PYTHON.name,
            description=description_of(toolbox.get()),
            args_schema=_Arguments,
            func=run,
            coroutine=arun,
            response_format="content_and_artifact",
        )
        self._toolbox, self._warm, self._threads = toolbox, warm, threads
        self._outer_middleware = [*outer_middleware]

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        """Give the schema, and check the middleware of the agent that is being built."""
        if middleware := middleware_in_building():
            names = {name for entry in self._toolbox.get().tools for name in entry.spellings}
            for each in middleware if names else ():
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
        for part in (self._threads, self._warm, self._toolbox):
            part.close()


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


def _thread_of(config: RunnableConfig) -> str | None:
    thread = config.get("configurable", {}).get("thread_id")
    return None if thread is None else str(thread)


@contextlib.contextmanager
def _in_graph(runtime: Any) -> Iterator[Sequence[Any]]:
    """Gives the state's messages, if it is a graph of messages in which a model has replied."""
    runtime = runtime if isinstance(runtime, ToolRuntime) else None
    state = runtime.state if runtime and runtime.execution_info else []
    if isinstance(state, Mapping):
        messages = state.get("messages", [])
    else:
        messages = getattr(state, "messages", state if isinstance(state, list) else [])
    token = current_runtime.set(runtime)
    try:
        yield messages if any(isinstance(each, AIMessage) for each in messages) else ()
    finally:
        current_runtime.reset(token)


_turns: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
_turns_lock = threading.Lock()


class _Turn:
    """One call, in a run of its own. The journal finds that by its owner when a node runs again."""

    def __init__(
        self, toolbox: Toolbox, warm: WarmSessions, runtime: Any, messages: Sequence[Any]
    ) -> None:
        self._journal, self._config, self._messages = toolbox.journal, runtime.config, messages
        self._toolbox = toolbox
        step = runtime.execution_info.checkpoint_id
        reply = next(each for each in reversed(messages) if isinstance(each, AIMessage))
        names = {call["id"]: call["name"] for call in reply.tool_calls}
        said = (call["args"] for call in reply.tool_calls if call["id"] == runtime.tool_call_id)
        self._said = next(said, {}).get("code")  # middleware may change what the model wrote
        self._name = names.get(runtime.tool_call_id, RUN_PYTHON.name)
        self._owner = seal(self._journal, step, runtime.tool_call_id)
        others = (each for each, name in names.items() if name == self._name)
        self._owners = [self._owner, *(seal(self._journal, step, each) for each in others)]
        with _turns_lock:  # the calls of one reply share variables, so they take turns
            self._lock = _turns.setdefault(f"{step}/{self._name}", threading.Lock())
        self.conversation = Conversation(
            toolbox, warm, "langchain", runtime.context, owner=self._owner, has_one_budget=True
        )
        self.conversation.can_pause = has_checkpointer(self._config)

    def take(self, code: str, is_async: bool, driver: Driver) -> _Reply:
        with self._lock:
            try:
                result, fault = self._act(code, driver)
            finally:
                self.conversation.rest()
            if result is None or (place := self.conversation.place) is None:
                return str(result or STILL_WAITING), None
            if result.status == "paused":
                wait_for = driver.wait_for if is_async else None
                ask(self._journal, place.run, result.pending, self._config, fault, wait_for)
        return str(result), {_MARK: mark_of(self._journal, place, self._said)}

    def _act(self, code: str, driver: Driver) -> tuple[Result | None, str | None]:
        conversation, journal, places = self.conversation, self._journal, []
        runs = journal.find(RunRecord, owner=self._owners, order=["started"])
        for run in runs:
            if (action := journal.last_action(run.id)) is None:
                continue
            place = Place(run.id, action.number)
            if run.owner == self._owner and action.source == mended(code, self._toolbox).code:
                answers, fault = answers_to(run, self._config)
                return conversation.resume(place, answers, driver), fault
            places.append((place, action.status in UNFINISHED))
        if any(is_open for _, is_open in places):
            return None, None
        history = _exchanges(self._messages, self._name)
        conversation.place = places[-1][0] if places else last_place(journal, history)
        conversation.has_past = bool(places or history)
        return conversation.run(code, driver), None


def _exchanges(messages: Sequence[Any], name: str) -> list[Exchange]:
    """The calls of this tool whose code ran, in the order in which it did."""
    turns: list[list[Exchange]] = []
    codes: dict[str | None, object] = {}
    for each in messages:
        if isinstance(each, AIMessage):
            codes = {c["id"]: c["args"].get("code") for c in each.tool_calls if c["name"] == name}
            turns.append([])
        elif isinstance(each, ToolMessage) and each.tool_call_id in codes:
            mark = each.artifact.get(_MARK) if isinstance(each.artifact, dict) else None
            if mark or (each.status == "success" and each.content != STILL_WAITING):
                turns[-1].append((codes[each.tool_call_id], mark))
    return [each for turn in turns for each in sorted(turn, key=_number)]


def _number(exchange: Exchange) -> int:
    place = claimed_place(exchange[1])
    return place.action if place else 0
