"""All that Enactor uses of the Agents SDK beyond its public interface. Check it at each upgrade."""

from typing import Any

from agents import Agent, FunctionTool, agent_tool_state
from agents import tool as sdk
from agents.tool_context import ToolContext

default_failure = sdk.default_tool_error_function
failure_function_of = sdk.resolve_function_tool_failure_error_function
set_failure_function = sdk.set_function_tool_failure_error_function


def is_agent_tool(tool: FunctionTool) -> bool:
    return tool._is_agent_tool


def function_of(tool: FunctionTool) -> Any:
    return getattr(tool, "__wrapped__", None)


def changes_arguments(tool: FunctionTool, arguments: str) -> bool:
    """Whether the function would get other values than these."""
    prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)
    prepared = prepare and prepare(arguments, tool.name)
    return bool(prepared and not prepared.unchanged)


def notes_of_run(context: ToolContext[Any]) -> dict[str, Any]:
    """Kept on the run's record of its first call: `to_state` copies that, and an agent that the
    run uses as a tool does not share it. With no such record, a call stands alone."""
    return vars(next(iter(getattr(context, "_tool_invocations", {}).values()), context))


def is_approved_by_id(context: ToolContext[Any]) -> bool:
    """And not merely by an `always_approve` that was said of another call."""
    return any(context.tool_call_id in each.approved for each in context._approvals.values())


def end_standing_approvals(context: ToolContext[Any]) -> None:
    for each in context._approvals.values():
        if each.default_decision:
            each.default_decision = None


def nest_agent(tool: FunctionTool, agent: Agent[Any]) -> None:
    """So that a saved `RunState` is loaded with this agent's interruptions in it."""
    tool._is_agent_tool, tool._agent_instance = True, agent


def has_nested_run(context: ToolContext[Any]) -> bool:
    """Whether this call is being resumed, after an interruption of its nested agent."""
    if context.tool_call is None:
        return False
    scope = agent_tool_state.get_agent_tool_state_scope(context)
    found = agent_tool_state.peek_agent_tool_run_result(context.tool_call, scope_id=scope)
    return found is not None
