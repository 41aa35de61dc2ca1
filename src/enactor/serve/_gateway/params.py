"""The body of a request: its shape, what cannot be honoured, and whether each call is answered."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Discriminator, Field, TypeAdapter, ValidationError

from enactor._text import clip
from enactor.serve._gateway.blocks import (
    Block,
    CodeResult,
    CodeUse,
    Document,
    Picture,
    Said,
    SearchResult,
    Text,
    ToolAnswer,
    ToolUse,
)
from enactor.serve._http.errors import ApiError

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


@dataclass(kw_only=True)
class Prompt:
    """All that the model reads, which is all that a count of tokens needs."""

    model: Annotated[str, Field(min_length=1)]
    messages: Annotated[list[Message], Field(min_length=1)]
    system: str | list[Text] | None = None
    tools: list[ToolParam] | None = None
    tool_choice: ToolChoice | None = None
    mcp_servers: list[Any] | None = None
    output_config: dict[str, Any] | None = None
    output_format: Any = None

    @property
    def choice(self) -> ToolChoice:
        return self.tool_choice or ToolChoice("auto")

    @property
    def system_text(self) -> str:
        if isinstance(self.system, list):
            return "\n\n".join(block.text for block in self.system)
        return self.system or ""


@dataclass(kw_only=True)
class Params(Prompt):
    max_tokens: Annotated[int, Field(ge=0, le=2**31, strict=True)]
    container: str | ContainerParam | None = None
    stream: bool | None = None
    temperature: _Share | None = None
    top_p: _Share | None = None
    top_k: Annotated[int, Field(ge=0, le=2**31)] | None = None
    stop_sequences: list[str] | None = None

    @property
    def container_id(self) -> str | None:
        return self.container.id if isinstance(self.container, ContainerParam) else self.container

    @property
    def stops(self) -> list[str]:
        return list(filter(None, self.stop_sequences or ()))


_PROMPT, _PARAMS = TypeAdapter(Prompt), TypeAdapter(Params)
_P = TypeVar("_P", bound=Prompt)


class _NoThreads(ApiError):
    """At this code the SDK's tool runner sends the request again, with the whole history."""

    def body(self) -> dict[str, Any]:
        body = super().body()
        body["error"]["details"] = {"error_code": "thread_unsupported_request"}
        return body


def read_prompt(body: object) -> Prompt:
    return _read(body, _PROMPT)


def read_params(body: object) -> Params:
    params = _read(body, _PARAMS)
    if isinstance(params.container, ContainerParam) and params.container.skills:
        raise ApiError(400, "`container.skills` is not supported. Leave it out.")
    return params


def _read(body: object, shape: TypeAdapter[_P]) -> _P:
    if isinstance(body, dict) and body.get("thread") is not None:
        raise _NoThreads(400, "This server keeps no threads. Send every message, without `thread`.")
    try:
        params = shape.validate_python(body)
    except ValidationError as error:
        raise ApiError(400, _problem(error)) from None
    if params.mcp_servers:
        raise ApiError(400, "`mcp_servers` is not supported. Declare those tools in `tools`.")
    if params.output_format or (params.output_config or {}).get("format"):
        raise ApiError(400, "An output `format` is not supported. Force a tool with `tool_choice`.")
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


_NAMED_IDS = 10


@dataclass
class HistoryEnd:
    """How a history ends."""

    for_code: dict[str, tuple[str, bool]] = field(default_factory=dict)  # text, and whether failed
    open_code: set[str] = field(default_factory=set)  # server_tool_use ids with no result yet


def check_history(messages: Sequence[Message]) -> HistoryEnd:
    if messages[0].role == "assistant":
        raise ApiError(400, "messages.0: the first message must be the user's.")
    ending = HistoryEnd()
    asked: dict[str, ToolUse] = {}
    said: list[Block] = []
    for place, message in enumerate(messages):
        if message.role == "assistant":
            _note_calls(place, message.blocks, asked, ending.open_code)
            ending.for_code = {}
            continue
        if not message.blocks:
            raise _refusal(place, "`content` is empty. Give it text, an image or a tool_result")
        said += message.blocks
        if place + 1 == len(messages) or messages[place + 1].role == "assistant":
            ending.for_code = _pair(place, said, asked, is_last=place + 1 == len(messages))
            asked, said = {}, []
    if asked:
        raise _missing(len(messages) - 1, asked)
    last = messages[-1]
    if last.role == "assistant" and last.blocks and not isinstance(last.blocks[-1], CodeResult):
        raise ApiError(400, "Prefill is not supported. End `messages` with a user's message.")
    return ending


def listed(ids: Collection[str]) -> str:
    named = ", ".join(clip(each, 80) for each in list(ids)[:_NAMED_IDS])
    return named + (f" and {len(ids) - _NAMED_IDS:,} more" if len(ids) > _NAMED_IDS else "")


def _note_calls(
    place: int, blocks: Sequence[Block], asked: dict[str, ToolUse], open_code: set[str]
) -> None:
    for block in blocks:
        match block:
            case ToolUse() | CodeUse() if block.id in asked or block.id in open_code:
                raise _refusal(place, f"the id {listed([block.id])} is duplicated")
            case ToolUse():
                asked[block.id] = block
            case CodeUse():
                open_code.add(block.id)
            case CodeResult() if block.tool_use_id in open_code:
                open_code.remove(block.tool_use_id)
            case CodeResult():
                unknown = listed([block.tool_use_id])
                raise _refusal(place, f"the result for {unknown} follows no such server_tool_use")
            case ToolAnswer() | Picture() | Document() | SearchResult():
                raise _refusal(place, "results, images and documents belong in a user's message")


def _pair(
    place: int, said: Sequence[Block], asked: dict[str, ToolUse], *, is_last: bool
) -> dict[str, tuple[str, bool]]:
    answers: dict[str, ToolAnswer] = {}
    for block in said:
        if not isinstance(block, Said | ToolAnswer):
            raise _refusal(place, f"a {block.type} block belongs in an assistant's message")
        if not isinstance(block, ToolAnswer):
            continue
        if (id := block.tool_use_id) in answers:
            raise _refusal(place, f"the tool_result for {listed([id])} is duplicated. Send it once")
        if id not in asked:
            raise _refusal(
                place,
                f"unexpected tool_result for the unknown tool_use_id {listed([id])}. The message "
                f"before it has these tool_use blocks: {listed(asked) or 'none'}",
            )
        answers[id] = block
    if missing := [id for id in asked if id not in answers]:
        raise _missing(place, missing)
    for_code = [answer for id, answer in answers.items() if is_last and asked[id].is_from_code]
    if for_code and len(said) > len(answers):
        raise _refusal(place, "while code waits, the last message may hold only tool_result blocks")
    return {each.tool_use_id: (_text_for_code(place, each), each.has_failed) for each in for_code}


def _text_for_code(place: int, answer: ToolAnswer) -> str:
    id, content = listed([answer.tool_use_id]), answer.content or ""
    if answer.status == "running":
        raise _refusal(place, f"code waits for the whole result of {id}, so it cannot be running")
    if isinstance(content, str):
        return content
    texts = [part.text for part in content if isinstance(part, Text | SearchResult)]
    if len(texts) < len(content):
        raise _refusal(place, f"the tool_result for {id} goes to code, so it may hold only text")
    return "\n".join(texts)


def _missing(place: int, ids: Collection[str]) -> ApiError:
    remedy = "Answer every tool_use in the next message"
    return _refusal(place, f"a tool_result is missing for {listed(ids)}. {remedy}")


def _refusal(place: int, problem: str) -> ApiError:
    return ApiError(400, f"messages.{place}: {problem}.")
