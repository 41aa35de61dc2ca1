"""`run_python` as a Pydantic AI toolset."""

import asyncio
import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Self, Unpack

from pydantic import TypeAdapter
from pydantic_ai import (
    AbstractToolset,
    CombinedToolset,
    DeferredToolRequests,
    FunctionToolset,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    WrapperToolset,
)
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets import ToolsetTool
from pydantic_core import SchemaValidator
from typing_extensions import TypedDict

from enactor import _threads
from enactor._errors import ToolError, UsageError
from enactor._threads import to_thread
from enactor.agent import RUN_PYTHON, description_of
from enactor.gate import Call, Decision, Policy, Refusal
from enactor.integrations._conversations import STILL_WAITING, Conversation, WarmSessions
from enactor.integrations._deferred import (
    Deferrals,
    as_answer,
    as_request,
    current_exchange,
    earlier_exchanges,
    marks_of,
    put_mark,
    reasons_of,
)
from enactor.integrations._marks import claimed_place, last_place, mark_of, place_of
from enactor.integrations._sessions import (
    ChangingTools,
    checked,
    nobody_to_ask,
    open_toolbox,
)
from enactor.journal import IN_MEMORY, Journal, open_journal
from enactor.session import Driver, Result, SessionKeywords, Toolbox
from enactor.tools import (
    PATIENT_SECONDS,
    Tool,
    check_is_list,
    framework_of,
    from_definition,
    function_behind,
    holds_tool,
    new_call_id,
    takes_context,
    tool_within,
)

__all__ = ["CodeToolset"]


class _Arguments(TypedDict):
    code: str


_VALIDATOR = SchemaValidator(TypeAdapter(_Arguments).core_schema)
_KEPT_SANDBOXES = 8  # each with its connections to MCP servers
_QUIET = 0.05  # seconds without a call, after which the code may have asked all that it will


class CodeToolset(WrapperToolset[Any]):
    """Offers `run_python`, in which `tools` are functions. Variables follow `message_history`.

    `tools` holds toolsets, tools and functions. If the agent may return `DeferredToolRequests`,
    a call that asks and finds no approver is among them, and its code goes on at the resume.

    Args:
        tools: What code may call.
        **options: Any keyword of `Session`.

    Example:
        ```python
        from pydantic_ai import Agent
        from enactor.integrations.pydantic_ai import CodeToolset

        def stock(item: str) -> int:
            "How many are on the shelf."
            return 12

        agent = Agent(toolsets=[CodeToolset([stock])])
        ```
    """

    def __init__(self, tools: Iterable[object] = (), **options: Unpack[SessionKeywords]) -> None:
        tools = [tools] if isinstance(tools, AbstractToolset) else tools
        check_is_list(tools)
        toolsets: list[AbstractToolset[Any]] = []
        functions: list[Any] = []
        others: list[object] = []
        for each in tools:
            if isinstance(each, AbstractToolset):
                toolsets.append(each)
            elif _is_for_pydantic_ai(each):
                functions.append(each)
            else:
                others.append(each)
        super().__init__(CombinedToolset([FunctionToolset(functions), *toolsets]))
        self._shared = _Shared(others, checked(options))
        self._run: _Run | None = None

    def close(self) -> None:
        """End the sandboxes that are kept for later runs. Those can rebuild their variables."""
        self._shared.warm.close()

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        toolset = self._around(await self.wrapped.for_run(ctx))
        toolset._run = _Run(self._shared, ctx)
        return toolset

    async def for_run_step(self, ctx: RunContext[Any]) -> Self:
        wrapped = await self.wrapped.for_run_step(ctx)
        return self if wrapped is self.wrapped else self._around(wrapped)

    def visit_and_replace(
        self, visitor: Callable[[AbstractToolset[Any]], AbstractToolset[Any]]
    ) -> Self:
        return self._around(self.wrapped.visit_and_replace(visitor))

    async def __aexit__(self, *exception: Any) -> bool | None:
        try:
            if self._run:
                await to_thread(self._run.close)
        finally:
            await super().__aexit__(*exception)
        return None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        # Only the application can answer an external tool, so the model calls that as before.
        external = {name: each for name, each in tools.items() if each.tool_def.kind == "external"}
        run = self._run or _Run(self._shared, ctx)
        inner = {name: each for name, each in tools.items() if name not in external}
        definition = ToolDefinition(
            name=RUN_PYTHON.name,
            description=await run.offer(inner, ctx),
            parameters_json_schema=dict(RUN_PYTHON.parameters),
            sequential=True,
        )
        run_python = ToolsetTool(
            toolset=self,
            tool_def=definition,
            max_retries=ctx.max_retries,
            args_validator=_VALIDATOR,
        )
        return external | {RUN_PYTHON.name: run_python}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str:
        assert self._run, "an agent calls for_run first"
        return await self._run.run(tool_args["code"], self.wrapped, ctx)

    def _around(self, wrapped: AbstractToolset[Any]) -> Self:
        toolset = object.__new__(type(self))
        vars(toolset).update(vars(self), wrapped=wrapped)
        return toolset


def _is_for_pydantic_ai(candidate: object) -> bool:
    """A plain function is, since it may take a RunContext; unless it takes our ToolContext."""
    if framework := framework_of(candidate):
        return framework == "pydantic_ai"
    return callable(candidate) and not holds_tool(candidate) and not takes_context(candidate)


async def _prepare(tools: list[ToolDefinition], ctx: RunContext[Any]) -> dict[str, ToolDefinition]:
    if tools and ctx.root_capability:
        tools = await ctx.root_capability.prepare_tools(ctx, tools)
    return {each.name: each for each in tools}


def _decision(prepared: ToolDefinition | None) -> Decision | None:
    if prepared is None:
        return "deny"
    return "ask" if prepared.kind == "unapproved" else None


class _Functions(ChangingTools):
    """A toolbox passes from run to run with its sandbox. This leads to the run that has it."""

    run: "_Run | None" = None

    def prepare_tools(self, call: Call) -> Decision | None:
        """A rule, for the tools that are not Pydantic AI's. A refusal gives its name."""
        return self.run.prepared.get(call.tool) if self.run else "deny"

    async def ask(self, call: Call) -> bool:
        assert self.run
        return await self.run.ask_the_agent(call)


class _Shared:
    """What the runs of one toolset have in common."""

    def __init__(self, others: list[object], options: SessionKeywords) -> None:
        self._others, self._options = others, options
        self._lock = threading.Lock()
        self._memory: Journal | None = None
        self._functions: weakref.WeakKeyDictionary[Toolbox, _Functions]
        self._functions = weakref.WeakKeyDictionary()
        self.warm = WarmSessions(_KEPT_SANDBOXES)

    def open_journal(self) -> Journal:
        """Give it back with `release`."""
        if self._options.get("journal") != IN_MEMORY:
            return open_journal(self._options.get("journal"))
        with self._lock:
            if self._memory is None:
                self._memory = open_journal(IN_MEMORY)
                weakref.finalize(self, _threads.spawn, self._memory.release).atexit = False
            return self._memory

    def release(self, journal: Journal) -> None:
        if journal is not self._memory:
            journal.release()

    def toolbox_for(
        self, run: "_Run", tools: list[Tool], after: str | None, held: contextlib.ExitStack
    ) -> tuple[Toolbox, _Functions]:
        """That of the run `after`, if its sandbox is still here and no other run has taken it."""
        with self._lock, contextlib.suppress(UsageError):  # it has just been closed
            toolbox = self.warm.toolbox_of(after) if after else None
            if toolbox and (functions := self._functions[toolbox]).run is None:
                held.callback(toolbox.hold())
                functions.run, functions.tools = run, tools
                return toolbox, functions
        functions = _Functions()
        functions.run, functions.tools = run, tools
        options = self._options | {"approver": self._options.get("approver") or functions.ask}
        if self._others:
            policy = options.get("policy") or Policy()
            options["policy"] = replace(policy, rules=(*policy.rules, functions.prepare_tools))
        memory = self.open_journal() if options.get("journal") == IN_MEMORY else None
        toolbox = open_toolbox([*self._others, functions], options, "pydantic_ai", memory)
        held.callback(toolbox.close)
        with self._lock:
            self._functions[toolbox] = functions
        return toolbox, functions


class _Run:
    """Calls from code go through the gate, then through the agent's own validation and hooks."""

    _manager: ToolManager[Any]  # of the call of run_python that is in progress
    _turn: contextlib.AbstractAsyncContextManager[None]

    def __init__(self, shared: _Shared, ctx: RunContext[Any]) -> None:
        self._shared, self._held = shared, contextlib.ExitStack()
        self._tools: dict[str, ToolsetTool[Any]] = {}
        self.prepared: dict[str, Decision | None] = {}  # what `prepare_tools` made of the others
        self._opened: tuple[Toolbox, _Functions] | None = None
        self._conversation: Conversation | None = None
        self._deferrals = Deferrals(ctx, self._journal)
        self._started: set[tuple[int, str | None]] = set()  # calls of run_python, by step and id
        self._calls_begun = self._calls_ended = 0
        self._is_leaving = False

    async def offer(self, tools: dict[str, ToolsetTool[Any]], ctx: RunContext[Any]) -> str:
        """Take up the tools of this step that the agent's `prepare_tools` leaves; describe them."""
        own = [replace(each.tool_def, name=name) for name, each in tools.items()]
        kept = await _prepare(own, ctx)
        tools = {n: replace(each, tool_def=kept[n]) for n, each in tools.items() if n in kept}
        description, others = await to_thread(self._take_up, tools, _last_run(ctx))
        kept = await _prepare(others, ctx)
        self.prepared = {each.name: _decision(kept.get(each.name)) for each in others}
        return description

    def _take_up(
        self, tools: dict[str, ToolsetTool[Any]], after: str | None
    ) -> tuple[str, list[ToolDefinition]]:
        before = self._offered()
        # Our own search stands in for the agent's, which cannot see into code.
        self._tools = {
            name: replace(each, tool_def=replace(each.tool_def, name=name, defer_loading=False))
            for name, each in tools.items()
        }
        offered = self._offered()
        if self._opened is None:
            functions = [self._function(*each) for each in offered]
            self._opened = self._shared.toolbox_for(self, functions, after, self._held)
        elif offered != before:
            self._opened[1].tools = [self._function(*each) for each in offered]
        return description_of(self._opened[0]), [
            ToolDefinition(
                name=entry.name,
                description=entry.tool.description,
                parameters_json_schema=dict(entry.tool.input_schema),
            )
            for entry in self._opened[0].tools
            if entry.name not in tools
        ]

    async def run(self, code: str, toolset: AbstractToolset[Any], ctx: RunContext[Any]) -> str:
        if self._deferrals.is_waiting:
            return STILL_WAITING
        hooks = ctx.tool_manager.root_capability if ctx.tool_manager else None
        self._manager = ToolManager(toolset, root_capability=hooks, ctx=ctx, tools=self._tools)
        is_sequential = self._manager.get_parallel_execution_mode() == "sequential" or any(
            each.tool_def.sequential for each in self._tools.values()
        )
        self._turn = asyncio.Lock() if is_sequential else contextlib.nullcontext()
        conversation = self._conversation or await to_thread(self._converse, ctx)
        conversation.can_pause, self._is_leaving = self._deferrals.is_possible(ctx), False
        result, mark = await conversation.in_thread(partial(self._act, conversation, code, ctx))
        if mark:
            put_mark(ctx, mark)
        if result.status == "paused":
            self._deferrals.defer(ctx, result.pending)
        return str(result)

    def _converse(self, ctx: RunContext[Any]) -> Conversation:
        assert self._opened
        conversation = Conversation(self._opened[0], self._shared.warm, "pydantic_ai", ctx.deps)
        history = [*earlier_exchanges(ctx)]
        conversation.place = last_place(conversation.journal, history)
        conversation.has_past = bool(history)
        self._conversation = conversation
        return conversation

    def _act(
        self, conversation: Conversation, code: str, ctx: RunContext[Any], driver: Driver
    ) -> tuple[Result, str | None]:
        journal, (said, mark) = conversation.journal, current_exchange(ctx)
        is_resume = mark is not None and (ctx.run_step, ctx.tool_call_id) not in self._started
        self._started.add((ctx.run_step, ctx.tool_call_id))
        if not is_resume:
            result = conversation.run(code, driver)
        elif place := place_of(journal, said, mark):
            answers = self._deferrals.answers.pop(str(ctx.tool_call_id), [])
            result = conversation.resume(place, answers, driver)
        else:  # to start it again could repeat its writes
            raise UsageError(
                f"This history ends in code that has started, but not in the journal "
                f"{journal.path}. Resume it unchanged, with the journal that it paused in."
            )
        return result, conversation.place and mark_of(journal, conversation.place, said)

    def _journal(self) -> Journal:
        self._held.callback(self._shared.release, journal := self._shared.open_journal())
        return journal

    def close(self) -> None:
        with self._held:
            self._deferrals.end()
            opened, self._opened = self._opened, None
            try:
                if self._conversation:
                    self._conversation.end()
            finally:
                if opened:  # a kept sandbox must not keep the run's objects
                    self._tools, opened[1].tools = {}, []
                    vars(self).pop("_manager", None)
                    self._conversation = opened[1].run = None

    def _offered(self) -> list[tuple[ToolDefinition, Tool | None]]:
        """Each tool's definition, and the tool of ours that it wraps, if any."""
        return [(t.tool_def, tool_within(function_behind(t))) for t in self._tools.values()]

    def _function(self, definition: ToolDefinition, inner: Tool | None) -> Tool:
        return from_definition(definition, partial(self._call, definition), PATIENT_SECONDS, inner)

    async def _call(self, definition: ToolDefinition, arguments: str, approved: bool) -> Any:
        part = ToolCallPart(definition.name, arguments, new_call_id())
        handle = partial(self._manager.handle_call, part, wrap_validation_errors=False)
        self._calls_begun += 1
        try:
            async with self._turn:
                result = await handle(approved=approved)
        finally:
            self._calls_ended += 1
        if isinstance(result, ToolDenied):
            raise ToolError(result.message)
        return result

    async def ask_the_agent(self, call: Call) -> bool:
        """Through its handler of deferred calls, if it has one; else by ending the run."""
        if self._is_leaving:
            raise Refusal("denied", "it asked as the code paused. Call it again.", by="default")
        requests = DeferredToolRequests(approvals=[as_request(call)], metadata=reasons_of([call]))
        if results := await self._manager.resolve_deferred_tool_calls(requests):
            given = results.to_tool_call_results().get(call.id)
            if answer := as_answer(call.id, given, results.answered_by.get(call.id)):
                if answer.is_approved:
                    return True
                raise Refusal("denied", answer.reason, by=answer.by or "the user")
        if not (self._conversation and self._conversation.can_pause):
            return nobody_to_ask(call)
        # A tool may ask as it runs, which the gate allows only if there is an approver. So the
        # pause is made from here, once no call is under way that might still ask.
        seen = None
        while seen != (self._calls_begun, self._calls_begun):
            seen = (self._calls_begun, self._calls_ended)
            await asyncio.sleep(_QUIET)
        self._is_leaving = True
        self._conversation.leave_asking()
        return await asyncio.Future[bool]()  # the gate withdraws its question


def _last_run(ctx: RunContext[Any]) -> str | None:
    """A guess at whose sandbox this run will want. Its seal is checked before any code runs."""
    marks = (mark for each in reversed(ctx.messages) for mark in reversed(marks_of(each).values()))
    place = claimed_place(next(marks, None))
    return place.run if place else None
