"""`run_python` as a Pydantic AI toolset."""

import asyncio
import contextlib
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
    ToolApproved,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    WrapperToolset,
)
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets import ToolsetTool
from pydantic_core import SchemaValidator
from typing_extensions import TypedDict

from enactor._errors import ToolError
from enactor._threads import to_thread
from enactor.agent import RUN_PYTHON
from enactor.gate import Call, Decision, Policy, Refusal
from enactor.integrations._sessions import (
    ChangingTools,
    LazySession,
    checked,
    description_of,
    nobody_to_ask,
    open_toolbox,
)
from enactor.session import SessionKeywords, Toolbox
from enactor.tools import (
    PATIENT_SECONDS,
    Tool,
    check_is_list,
    framework_of,
    from_definition,
    holds_tool,
    new_call_id,
)

__all__ = ["CodeToolset"]


class _Arguments(TypedDict):
    code: str


_VALIDATOR = SchemaValidator(TypeAdapter(_Arguments).core_schema)


class CodeToolset(WrapperToolset[Any]):
    """Offers `run_python`, in which `tools` are functions. Each run has a session of its own.

    `tools` holds toolsets, tools and functions.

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
        self._others: list[object] = []
        for each in tools:
            if isinstance(each, AbstractToolset):
                toolsets.append(each)
            elif _is_for_pydantic_ai(each):
                functions.append(each)
            else:
                self._others.append(each)
        super().__init__(CombinedToolset([FunctionToolset(functions), *toolsets]))
        self._options = checked(options)
        self._run: _Run | None = None

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        toolset = self._around(await self.wrapped.for_run(ctx))
        toolset._run = _Run(self._others, self._options)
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
        run = self._run or _Run(self._others, self._options)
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
    """A plain function is, since it may take a RunContext. What wraps a tool of ours is not."""
    if framework := framework_of(candidate):
        return framework == "pydantic_ai"
    return callable(candidate) and not holds_tool(candidate)


async def _prepare(tools: list[ToolDefinition], ctx: RunContext[Any]) -> dict[str, ToolDefinition]:
    if tools and ctx.root_capability:
        tools = await ctx.root_capability.prepare_tools(ctx, tools)
    return {each.name: each for each in tools}


def _decision(prepared: ToolDefinition | None) -> Decision | None:
    if prepared is None:
        return "deny"
    return "ask" if prepared.kind == "unapproved" else None


class _Run:
    """Calls from code go through the gate, then through the agent's own validation and hooks."""

    _manager: ToolManager[Any]  # of the call of run_python that is in progress
    _turn: contextlib.AbstractAsyncContextManager[None]

    def __init__(self, others: list[object], options: SessionKeywords) -> None:
        self._functions = ChangingTools()
        self._tools: dict[str, ToolsetTool[Any]] = {}
        self._given = [*others, self._functions]
        self._options = options | {"approver": options.get("approver") or self._ask_the_agent}
        self._prepared: dict[str, Decision | None] = {}  # what `prepare_tools` made of the others
        if others:
            policy = options.get("policy") or Policy()
            self._options["policy"] = replace(policy, rules=(*policy.rules, self.prepare_tools))
        self._opened: tuple[Toolbox, LazySession] | None = None

    async def offer(self, tools: dict[str, ToolsetTool[Any]], ctx: RunContext[Any]) -> str:
        """Take up the tools of this step that the agent's `prepare_tools` leaves; describe them."""
        own = [replace(each.tool_def, name=name) for name, each in tools.items()]
        kept = await _prepare(own, ctx)
        tools = {n: replace(each, tool_def=kept[n]) for n, each in tools.items() if n in kept}
        description, others = await to_thread(self._take_up, tools)
        kept = await _prepare(others, ctx)
        self._prepared = {each.name: _decision(kept.get(each.name)) for each in others}
        return description

    def prepare_tools(self, call: Call) -> Decision | None:
        """A rule, for the tools that are not Pydantic AI's. A refusal gives its name."""
        return self._prepared.get(call.tool)

    def _take_up(self, tools: dict[str, ToolsetTool[Any]]) -> tuple[str, list[ToolDefinition]]:
        before = [each.tool_def for each in self._tools.values()]
        # Our own search stands in for the agent's, which cannot see into code.
        self._tools = {
            name: replace(each, tool_def=replace(each.tool_def, name=name, defer_loading=False))
            for name, each in tools.items()
        }
        if (definitions := [each.tool_def for each in self._tools.values()]) != before:
            self._functions.tools = [*map(self._function, definitions)]
        if self._opened is None:
            toolbox = open_toolbox(self._given, self._options, "pydantic_ai")
            self._opened = toolbox, LazySession(toolbox)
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
        assert self._opened
        hooks = ctx.tool_manager.root_capability if ctx.tool_manager else None
        self._manager = ToolManager(toolset, root_capability=hooks, ctx=ctx, tools=self._tools)
        is_sequential = self._manager.get_parallel_execution_mode() == "sequential" or any(
            each.tool_def.sequential for each in self._tools.values()
        )
        self._turn = asyncio.Lock() if is_sequential else contextlib.nullcontext()
        return str(await self._opened[1].arun(code))

    def close(self) -> None:
        opened, self._opened = self._opened, None
        for part in reversed(opened or ()):
            part.close()

    def _function(self, definition: ToolDefinition) -> Tool:
        return from_definition(definition, partial(self._call, definition), PATIENT_SECONDS)

    async def _call(self, definition: ToolDefinition, arguments: str, approved: bool) -> Any:
        part = ToolCallPart(definition.name, arguments, new_call_id())
        handle = partial(self._manager.handle_call, part, wrap_validation_errors=False)
        async with self._turn:
            result = await handle(approved=approved)
        if isinstance(result, ToolDenied):
            raise ToolError(result.message)
        return result

    async def _ask_the_agent(self, call: Call) -> bool:
        """Through its handler of deferred calls, if it has one."""
        part = ToolCallPart(call.tool, call.arguments, new_call_id())
        requests = DeferredToolRequests(approvals=[part])
        results = await self._manager.resolve_deferred_tool_calls(requests)
        match results.to_tool_call_results().get(part.tool_call_id) if results else None:
            case ToolApproved(override_args=None):
                return True
            case ToolApproved(override_args=other):
                raise Refusal("denied", f"only these arguments would do: {other}", by="the user")
            case ToolDenied(message=message):
                raise Refusal("denied", message, by="the user")
        return nobody_to_ask(call)
