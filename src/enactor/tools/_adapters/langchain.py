"""A LangChain tool as a tool, with the arguments that LangGraph would inject."""

import dataclasses
import typing
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_function

from enactor._errors import ToolError, UsageError
from enactor.tools._adapters.common import PythonResults, needs_run, new_call_id, refuse_our_context
from enactor.tools._adapters.langchain_private import has_async_method, is_injected, run_method
from enactor.tools._contract import Arguments, Schema
from enactor.tools._tool import Provenance, Tool, inheriting, schema_tool

# LangGraph's ToolRuntime, while one of its calls runs code.
current_runtime: ContextVar[Any] = ContextVar("enactor_langchain_runtime", default=None)

Supplier = Callable[[Any], Any]  # from that runtime to an argument


def adopt(source: BaseTool) -> Iterator[Tool]:
    function = getattr(source, "func", None) or getattr(source, "coroutine", None)
    refuse_our_context(source.name, schema := _input_schema(source))
    injected = _injected(source, function)
    takes_id = any(_marker(hint, InjectedToolCallId.__name__) for hint in injected.values())
    suppliers = {
        name: supplier
        for name, hint in injected.items()
        if (supplier := _supplier(source, name, hint))
    }
    refusal = needs_run(source.name, [f"the parameter `{n}`" for n in suppliers], "langchain")
    if source.handle_tool_error or source.handle_validation_error:
        raising = {"handle_tool_error": False, "handle_validation_error": False}
        called = source.model_copy(update=raising)
    else:
        called = source

    def tool_input(arguments: Arguments) -> Any:
        if (runtime := current_runtime.get()) is None and refusal:
            raise ToolError(refusal)
        given = {key: value for key, value in arguments.items() if key not in injected}
        given |= {name: supply(runtime) for name, supply in suppliers.items()}
        # Given an id, a tool turns its result into the text of a message.
        return {"type": "tool_call", "id": new_call_id(), "args": given} if takes_id else given

    def call(arguments: Arguments) -> Any:
        try:
            return _value(source, called.invoke(tool_input(arguments)))
        except ToolException as error:
            raise _failure(source, error) from None

    async def acall(arguments: Arguments) -> Any:
        try:
            return _value(source, await called.ainvoke(tool_input(arguments)))
        except ToolException as error:
            raise _failure(source, error) from None

    is_plain = source.response_format == "content" and not takes_id
    made = schema_tool(
        source.name,
        source.description,
        _without(schema, injected),
        acall if _is_async(source) else call,
        output_schema=None,
        options={},
        provenance=Provenance(needs_run=refusal),
        contract_type=partial(PythonResults, function=function or run_method(source))
        if is_plain
        else None,
    )
    yield inheriting(made, source)


def _is_async(source: BaseTool) -> bool:
    if hasattr(source, "coroutine"):
        return source.coroutine is not None
    return has_async_method(source)


def _input_schema(source: BaseTool) -> Schema:
    if source.args_schema is None and hasattr(source, "func"):  # it takes one text
        return {"type": "object", "properties": source.args, "required": list(source.args)}
    return dict(convert_to_openai_function(source)["parameters"])


def _without(schema: Schema, names: Mapping[str, object]) -> Schema:
    return schema | {
        "properties": {k: v for k, v in schema.get("properties", {}).items() if k not in names},
        "required": [name for name in schema.get("required", ()) if name not in names],
    }


def _injected(source: BaseTool, function: Any) -> dict[str, Any]:
    """The annotations of the parameters that no model may set."""
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except (NameError, TypeError):
        hints = {}
    hints |= get_all_basemodel_annotations(source.get_input_schema())
    return {name: hint for name, hint in hints.items() if is_injected(hint)}


def _marker(hint: Any, name: str) -> Any:
    """By its name, since LangGraph, which defines most of them, may not be installed."""
    for part in (hint, typing.get_origin(hint), *typing.get_args(hint)):
        if any(
            k.__name__ == name for k in (part if isinstance(part, type) else type(part)).__mro__
        ):
            return part
    return None


def _supplier(source: BaseTool, name: str, hint: Any) -> Supplier | None:
    """None where the tool fills the parameter itself."""
    if _marker(hint, InjectedToolCallId.__name__):
        return None
    if name == "runtime" or _marker(hint, "ToolRuntime"):
        return lambda runtime: dataclasses.replace(runtime, tool_call_id=new_call_id())
    if _marker(hint, "InjectedStore"):
        return lambda runtime: runtime.store
    if state := _marker(hint, "InjectedState"):
        return lambda runtime: _field(runtime.state, getattr(state, "field", None))
    raise UsageError(
        f"Tool {source.name!r}: nothing here can supply its injected parameter `{name}`. "
        "Wrap the tool in a function that passes it."
    )


def _field(state: Any, name: str | None) -> Any:
    if name is None:
        return state
    return state[name] if isinstance(state, Mapping) else getattr(state, name)


def _value(source: BaseTool, result: Any) -> Any:
    if isinstance(result, ToolMessage):
        if result.status == "error":
            raise ToolError(result.text)
        return result.content
    if isinstance(result, ToolOutputMixin):
        raise ToolError(
            f"{source.name} ran, but its {type(result).__name__} cannot be applied from code. "
            "The user must give this tool to the agent itself."
        )
    return result


def _failure(source: BaseTool, error: ToolException) -> ToolError:
    """In the words that the tool has chosen for a model, if any."""
    wording = source.handle_tool_error
    if callable(wording):
        return ToolError(wording(error))
    return ToolError(wording if isinstance(wording, str) else str(error))
