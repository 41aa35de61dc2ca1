"""From a server's definitions to tools."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from mcp.types import CallToolResult

from enactor._errors import ToolError, UsageError
from enactor.tools._contract import Arguments, glimpse
from enactor.tools._mcp.config import ServerConfig
from enactor.tools._mcp.results import error_of, value_of
from enactor.tools._options import Options
from enactor.tools._sources import ByCaller
from enactor.tools._tool import Provenance, Tool, schema_tool

Send = Callable[[str, Arguments], Awaitable[CallToolResult]]


def tools_of(
    definitions: list[Any], config: ServerConfig, send: Send
) -> tuple[list[Tool], list[str]]:
    """The tools, and what is wrong with each definition that gives none."""
    tools: dict[str, Tool] = {}
    faults = []
    for definition in definitions:
        try:
            tool = _tool(definition, config, send)
            if tools.setdefault(tool.name, tool) is not tool:
                raise UsageError(f"Tool {tool.name!r}: it is listed twice, and the first is kept.")
        except UsageError as error:
            faults.append(str(error))
    return list(tools.values()), faults


def _tool(definition: Any, config: ServerConfig, send: Send) -> Tool:
    if not isinstance(definition, dict) or not isinstance(name := definition.get("name"), str):
        raise UsageError(f"Its definition ({glimpse(definition)}) has no name.")
    output_schema = definition.get("outputSchema")
    inner_schema = _unwrapped(output_schema)
    is_wrapped = inner_schema is not None

    async def call(arguments: Arguments) -> Any:
        result = await send(name, arguments)
        if result.is_error:
            raise ToolError(config.secrets.hide(error_of(result)))
        value = value_of(result, has_schema=bool(output_schema), is_wrapped=is_wrapped)
        return ByCaller(*config.secrets.without_credentials((value.code, value.direct)))

    hints = definition.get("annotations")
    says_read = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    options = Options(
        effect="read" if says_read and config.trust_annotations else "write",
        timeout=config.call_seconds,
    )
    description, takes = definition.get("description") or "", definition.get("inputSchema")
    make = partial(schema_tool, name, description, _input_schema(takes), call)
    provenance = Provenance(server=config.name)
    try:
        return make(output_schema if inner_schema is None else inner_schema, options, provenance)
    except UsageError:  # results are not validated, so a bad output schema costs only a hint
        return make(None, options, provenance)


def _input_schema(given: Any) -> Any:
    """Servers in Go and Java write null for what they have not set."""
    if not isinstance(given, dict):
        return {"type": "object"} if given is None else given
    return {key: value for key, value in given.items() if value is not None}


def _unwrapped(schema: Any) -> dict[str, Any] | None:
    """Python's server libraries send what is not an object as `{"result": ...}`."""
    match schema:
        case {"properties": {"result": dict(inner), **others}, "required": ["result"]} if (
            not others
        ):
            return inner | {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    return None
