"""The body of a request: its shape, and what of it the gateway cannot honour."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, TypeAdapter, ValidationError

from enactor._text import clip
from enactor.serve._api.errors import ApiError
from enactor.serve._gateway.blocks import Block, Text

_Share = Annotated[float, Field(ge=0, le=1)]


@dataclass
class Message:
    role: Literal["user", "assistant", "system"]
    content: str | list[Annotated[Block, Discriminator("type")]]

    @property
    def blocks(self) -> list[Block]:
        return [Text(self.content)] if isinstance(self.content, str) else self.content


@dataclass
class ToolParam:
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    allowed_callers: list[str] | None = None
    input_examples: list[dict[str, Any]] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None


@dataclass
class ToolChoice:
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool | None = None


@dataclass
class ContainerParam:
    id: str | None = None
    skills: list[Any] | None = None


@dataclass
class Params:
    model: Annotated[str, Field(min_length=1)]
    max_tokens: Annotated[int, Field(ge=1, le=2**31, strict=True)]
    messages: Annotated[list[Message], Field(min_length=1)]
    system: str | list[Text] | None = None
    tools: list[ToolParam] | None = None
    tool_choice: ToolChoice | None = None
    container: str | ContainerParam | None = None
    stream: bool | None = None
    temperature: _Share | None = None
    top_p: _Share | None = None
    top_k: Annotated[int, Field(ge=0, le=2**31)] | None = None
    stop_sequences: list[str] | None = None
    mcp_servers: list[Any] | None = None
    output_config: dict[str, Any] | None = None
    output_format: Any = None

    @property
    def choice(self) -> ToolChoice:
        return self.tool_choice or ToolChoice("auto")

    @property
    def container_id(self) -> str | None:
        return self.container.id if isinstance(self.container, ContainerParam) else self.container

    @property
    def system_text(self) -> str:
        if isinstance(self.system, list):
            return "\n\n".join(block.text for block in self.system)
        return self.system or ""


_PARAMS = TypeAdapter(Params)


class _NoThreads(ApiError):
    """At this code the SDK's tool runner sends the request again, with the whole history."""

    def body(self) -> dict[str, Any]:
        body = super().body()
        body["error"]["details"] = {"error_code": "thread_unsupported_request"}
        return body


def read_params(body: object) -> Params:
    if isinstance(body, dict) and body.get("thread") is not None:
        raise _NoThreads(400, "This server keeps no threads. Send every message, without `thread`.")
    try:
        params = _PARAMS.validate_python(body)
    except ValidationError as error:
        raise ApiError(400, _problem(error)) from None
    if params.mcp_servers:
        raise ApiError(400, "`mcp_servers` is not supported. Declare those tools in `tools`.")
    if params.output_format or (params.output_config or {}).get("format"):
        raise ApiError(400, "An output `format` is not supported. Force a tool with `tool_choice`.")
    if isinstance(params.container, ContainerParam) and params.container.skills:
        raise ApiError(400, "`container.skills` is not supported. Leave it out.")
    return params


def _problem(error: ValidationError) -> str:
    """Each side of a union has its complaint, and the one that got furthest was meant."""
    worst = max(error.errors(), key=lambda each: len(each["loc"]))
    path = [str(step) for step in worst["loc"] if re.fullmatch(r"(?!str$)[a-z0-9_]+", str(step))]
    if worst["type"] == "union_tag_invalid":
        problem = f"The type {clip(worst['ctx']['tag'], 80)!r} is not supported here"
    elif worst["type"] == "dataclass_type":
        problem = "Input should be a JSON object"
    else:
        problem = worst["msg"]
    return f"{'.'.join(path) or 'body'}: {problem}."
