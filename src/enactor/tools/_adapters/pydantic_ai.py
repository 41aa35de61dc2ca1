"""A Pydantic AI tool, or a toolset of them, as tools."""

import asyncio
import contextlib
import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import pydantic_ai
from pydantic_ai import FunctionToolset, ToolDefinition
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed

from enactor._errors import ToolError, UsageError
from enactor.tools._adapters.common import PythonResults, needs_run, refuse_our_context
from enactor.tools._contract import Arguments
from enactor.tools._functions import contract_of
from enactor.tools._sources import NeedsApproval
from enactor.tools._tool import Effect, Options, Provenance, Tool, always, inheriting, schema_tool

_EFFECTS: dict[bool | None, Effect] = {True: "read", False: "write"}


def adopt(source: Any) -> Iterator[Tool]:
    if isinstance(source, pydantic_ai.Tool):
        source = FunctionToolset([source])
    kind = type(source)
    if (kind.get_tools, kind.call_tool) != (FunctionToolset.get_tools, FunctionToolset.call_tool):
        raise UsageError(
            f"A {kind.__name__} needs a Pydantic AI run. "
            "Use it through enactor.integrations.pydantic_ai."
        )
    for member in source.tools.values():
        yield _alone(member, source)


def from_definition(
    definition: ToolDefinition,
    call: Callable[[str, bool], Awaitable[Any]],
    timeout: float,
    function: object,
) -> Tool:
    """`call` takes the arguments as JSON, as they would come from a model, and their approval.

    `function` is what it calls in the end, if that is known.
    """
    name, hints = definition.name, definition.annotations
    refuse_our_context(name, definition.parameters_json_schema)

    # The gate lets no "unapproved" tool run without an approval.
    async def handler(
        arguments: Arguments, approved: bool = definition.kind == "unapproved"
    ) -> Any:
        try:
            result = await call(json.dumps(arguments), approved)
        except (ModelRetry, ToolFailed) as error:
            raise ToolError(error.message) from None
        except ApprovalRequired:
            if approved:
                raise ToolError(f"{name} was approved, but asked for approval again.") from None
            raise NeedsApproval(partial(handler, arguments, True)) from None
        except CallDeferred:
            raise ToolError(f"{name} deferred its result, which code cannot wait for.") from None
        return result.return_value if isinstance(result, pydantic_ai.ToolReturn) else result

    effect = _EFFECTS.get(hints.read_only if hints else None)
    made = schema_tool(
        name,
        definition.description or "",
        definition.parameters_json_schema,
        handler,
        definition.return_schema or None,
        Options(effect=effect, timeout=timeout),
        Provenance(needs_approval=always if definition.kind == "unapproved" else None),
        PythonResults,
    )
    given = {"effect": effect, "timeout": definition.timeout}
    return inheriting(made, function, [option for option in given if given[option]])


def takes_context(function: Any) -> bool:
    """Whether a plain function has a parameter for our `ToolContext`."""
    try:
        return bool(contract_of(function, skip_receiver=False).contexts)
    except UsageError:
        return False


def _alone(source: pydantic_ai.Tool[Any], toolset: FunctionToolset[Any]) -> Tool:
    """Outside a run there is no RunContext."""
    needs = [f"`{hook}`" for hook in ("prepare", "args_validator") if getattr(source, hook)]
    if source.takes_ctx:
        needs.append(f"the parameter `{next(iter(inspect.signature(source.function).parameters))}`")
    if refusal := needs_run(source.name, needs, "pydantic_ai"):
        raise UsageError(refusal)
    schema, definition = source.function_schema, source.tool_def
    if toolset.requires_approval:
        definition.kind = "unapproved"
    definition.timeout = source.timeout or toolset.timeout
    turns: WeakKeyDictionary[object, asyncio.Lock] = WeakKeyDictionary()
    no_context: Any = None

    async def call(arguments: str, approved: bool) -> Any:
        turn = turns.setdefault(asyncio.get_running_loop(), asyncio.Lock())
        async with turn if definition.sequential else contextlib.nullcontext():
            return await schema.call(schema.validator.validate_json(arguments), no_context)

    return from_definition(definition, call, definition.timeout or 60, source.function)
