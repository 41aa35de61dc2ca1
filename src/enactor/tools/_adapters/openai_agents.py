"""An OpenAI Agents SDK function tool as a tool, with the checks that its runner would make."""

import asyncio
import copy
import inspect
import json
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import agents
from agents import FunctionTool
from agents.function_schema import function_schema
from agents.tool_context import ToolContext

from enactor._errors import ToolError
from enactor.tools._adapters import openai_agents_private as private
from enactor.tools._adapters.common import (
    PATIENT_SECONDS,
    PythonResults,
    needs_run,
    new_call_id,
    refuse_our_context,
)
from enactor.tools._contract import Arguments, Schema
from enactor.tools._tool import Caller, Options, Provenance, Tool, inheriting, schema_tool

_CALLERS: dict[str, Caller] = {"direct": "direct", "programmatic": "code"}


@dataclass(frozen=True)
class Run:
    """The SDK's run, while one of its calls runs code."""

    context: ToolContext[Any]
    loop: asyncio.AbstractEventLoop
    halt: Callable[[Exception], None]


current_run: ContextVar[Run | None] = ContextVar("enactor_openai_run", default=None)


def adopt(source: FunctionTool) -> Iterator[Tool]:
    if source.is_enabled is False:
        return
    refuse_our_context(source.name, source.params_json_schema)
    function = private.function_of(source)
    refusal = needs_run(source.name, _needs(source, function), "openai_agents")
    raising = _raising(source)

    async def handler(arguments: Arguments) -> Any:
        run = current_run.get()
        if refusal and run is None:
            raise ToolError(refusal)
        return await _call(raising, json.dumps(arguments), run)

    rule = partial(_needs_approval, source) if source.needs_approval else None
    options = Options()
    if source.allowed_callers:
        options["allowed_callers"] = [_CALLERS[each] for each in source.allowed_callers]
    if source.timeout_seconds or private.is_agent_tool(source):
        options["timeout"] = source.timeout_seconds or PATIENT_SECONDS
    made = schema_tool(
        source.qualified_name,
        source.description,
        _input_schema(source, function),
        handler,
        source.output_json_schema,
        options,
        Provenance(needs_approval=rule, needs_run=refusal),
        partial(PythonResults, function=function),
    )
    yield inheriting(made, source, options)


def _needs(source: FunctionTool, function: Any) -> list[str]:
    hooks = ("is_enabled", "tool_input_guardrails", "tool_output_guardrails")
    needs = [f"`{hook}`" for hook in hooks if getattr(source, hook) not in (True, None, [])]
    if function and function_schema(function, strict_json_schema=False).takes_context:
        needs.append(f"the parameter `{next(iter(inspect.signature(function).parameters))}`")
    return needs


def _input_schema(source: FunctionTool, function: Any) -> Schema:
    """A strict schema requires every argument, but code may leave out those with defaults."""
    given = source.params_json_schema
    if function and source.strict_json_schema:
        written = function_schema(function).params_json_schema
        if all(written.get(part) == given.get(part) for part in ("properties", "$defs")):
            return function_schema(function, strict_json_schema=False).params_json_schema
    return given


def _raising(source: FunctionTool) -> FunctionTool:
    """A copy that raises where the original would return the text of an error."""
    wording = private.failure_function_of(source)

    async def fail(context: agents.RunContextWrapper[Any], error: Exception) -> str:
        if wording in (None, private.default_failure):
            raise error
        raise ToolError(await _awaited(wording(context, error))) from error

    return private.set_failure_function(copy.copy(source), fail)


def _needs_approval(source: FunctionTool, arguments: Arguments) -> bool:
    """Runs on the thread that drives the code, which is never that of the run's loop."""
    run, rule = current_run.get(), source.needs_approval
    if run is None or isinstance(rule, bool):
        return True
    # As in the SDK, a rule is trusted only with the very arguments that the function will get.
    if private.changes_arguments(source, json.dumps(arguments)):
        return True

    async def apply() -> bool:
        return bool(await _awaited(rule(run.context, arguments, new_call_id())))

    return asyncio.run_coroutine_threadsafe(apply(), run.loop).result(timeout=60)


async def _call(tool: FunctionTool, arguments: str, run: Run | None) -> Any:
    outer = run.context if run else agents.RunContextWrapper(None)
    context = ToolContext.from_agent_context(
        outer, new_call_id(), tool_name=tool.name, tool_arguments=arguments
    )
    agent: Any = context.agent
    if callable(tool.is_enabled) and not await _awaited(tool.is_enabled(outer, agent)):
        raise ToolError(f"{tool.name} is not enabled in this run.")
    for before in tool.tool_input_guardrails or ():
        verdict = await before.run(agents.ToolInputGuardrailData(context, agent))
        _heed(verdict, partial(agents.ToolInputGuardrailTripwireTriggered, before), run)
    # The SDK takes an async tool of ours for a sync function, and gives back its coroutine.
    result = await _awaited(await tool.on_invoke_tool(context, arguments))
    for after in tool.tool_output_guardrails or ():
        verdict = await after.run(agents.ToolOutputGuardrailData(context, agent, result))
        _heed(verdict, partial(agents.ToolOutputGuardrailTripwireTriggered, after), run)
    return result


def _heed(
    verdict: agents.ToolGuardrailFunctionOutput,
    tripwire: Callable[[agents.ToolGuardrailFunctionOutput], Exception],
    run: Run | None,
) -> None:
    if verdict.behavior["type"] == "reject_content":
        raise ToolError(verdict.behavior["message"])
    if verdict.behavior["type"] != "allow":
        if run:
            run.halt(tripwire(verdict))
        raise ToolError("A guardrail stopped the run.")


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
