"""All that Enactor uses of Pydantic AI beyond its public interface. Check it at each upgrade."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, ModelResponse, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.toolsets import ToolsetTool


def add_capability(ctx: RunContext[Any], capability: AbstractCapability[Any]) -> None:
    """A toolset cannot bring one. Runs may share their root, so it must be inert in any other."""
    root: Any = ctx.root_capability
    if not any(each is capability for each in root._dispatch):
        root._dispatch = [capability, *root._dispatch]


def function_behind(tool: ToolsetTool[Any]) -> object:
    """That of a `FunctionToolset`, under any toolsets that combine, rename or filter it."""
    while source := getattr(tool, "source_tool", None):
        tool = source
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "function", None)


def _graph(ctx: RunContext[Any]) -> Any:
    submitter: Any = ctx._output_submitter
    return submitter and submitter.ctx


def can_defer(ctx: RunContext[Any]) -> bool:
    """Whether the call in progress is the model's own, in a run that may end on its deferral."""
    graph = _graph(ctx)
    is_own = graph and graph.deps.tool_manager is ctx.tool_manager
    return bool(is_own and graph.deps.output_schema.allows_deferred_tools)


def amend_last_response(
    ctx: RunContext[Any], amend: Callable[[ModelResponse], ModelResponse]
) -> None:
    """In the run's own history. The response itself may be the caller's too, so it is replaced."""
    history = graph.state.message_history if (graph := _graph(ctx)) else []
    for index in reversed(range(len(history))):
        if isinstance(response := history[index], ModelResponse):
            history[index] = amend(response)
            graph.state.appended_messages.replace(response, history[index])
            return


def keep_from_handlers(ctx: RunContext[Any], call_ids: set[str]) -> None:
    """No handler of deferred calls is asked about these in this step."""
    manager: Any = ctx.tool_manager
    resolve = manager.resolve_deferred_tool_calls

    async def resolve_others(
        requests: DeferredToolRequests, **more: Any
    ) -> DeferredToolResults | None:
        approvals = [each for each in requests.approvals if each.tool_call_id not in call_ids]
        others = replace(requests, approvals=approvals)
        return await resolve(others, **more) if approvals or others.calls else None

    manager.resolve_deferred_tool_calls = resolve_others
