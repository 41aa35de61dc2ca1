"""The content blocks of Anthropic's messages, and their ids. Other fields are ignored."""

import html
import json
import os
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Discriminator

CODE_TOOL = "code_execution"
# The id alone marks a call from code, since a client may resend a block without its `caller`.
_FROM_CODE, _JOURNALLED = "toolu_code_", "call_"


@dataclass
class Text:
    text: str
    type: Literal["text"] = "text"


@dataclass
class Source:
    type: str
    data: str = ""


@dataclass
class Picture:
    source: Source
    type: Literal["image"] = "image"


@dataclass
class Document:
    source: Source
    title: str | None = None
    context: str | None = None
    type: Literal["document"] = "document"


@dataclass
class SearchResult:
    source: str
    title: str
    content: list[Text]
    type: Literal["search_result"] = "search_result"

    @property
    def text(self) -> str:
        about: dict[str, str | None] = {"source": self.source, "title": self.title}
        return framed(self.type, about, "\n".join(part.text for part in self.content))


@dataclass
class ToolReference:
    tool_name: str
    type: Literal["tool_reference"] = "tool_reference"


@dataclass
class Thinking:
    type: Literal["thinking"] = "thinking"


@dataclass
class RedactedThinking:
    type: Literal["redacted_thinking"] = "redacted_thinking"


@dataclass
class ToolUse:
    id: str
    name: str
    input: dict[str, Any]
    caller: dict[str, Any] | None = None
    type: Literal["tool_use"] = "tool_use"

    @property
    def is_from_code(self) -> bool:
        return self.id.startswith(_FROM_CODE) or (self.caller or DIRECT).get("type") != "direct"


Said = Text | Picture | Document | SearchResult  # what a user's message holds, beside results
Part = Annotated[Said | ToolReference, Discriminator("type")]


@dataclass
class ToolAnswer:
    tool_use_id: str
    content: str | list[Part] | None = None
    is_error: bool | None = None
    status: Literal["running", "completed", "failed"] | None = None
    type: Literal["tool_result"] = "tool_result"

    @property
    def has_failed(self) -> bool:
        return self.is_error or self.status == "failed"


@dataclass
class CodeUse:
    id: str
    name: str
    input: dict[str, Any]
    caller: dict[str, Any] | None = None
    type: Literal["server_tool_use"] = "server_tool_use"


@dataclass
class Output:
    stdout: str
    stderr: str
    return_code: int
    content: list[Any] = field(default_factory=list)
    type: Literal["code_execution_result"] = "code_execution_result"


@dataclass
class CodeFailure:
    error_code: str
    type: Literal["code_execution_tool_result_error"] = "code_execution_tool_result_error"


@dataclass
class CodeResult:
    tool_use_id: str
    content: Annotated[Output | CodeFailure, Discriminator("type")]
    type: Literal["code_execution_tool_result"] = "code_execution_tool_result"


Sent = Text | ToolUse | CodeUse | CodeResult  # what a response holds
Block = Sent | Said | ToolAnswer | Thinking | RedactedThinking
DIRECT = {"type": "direct"}


def framed(tag: str, about: dict[str, str | None], text: str) -> str:
    """A document or a search result as text. None can end itself, or begin another."""
    head = "".join(f"<{k}>{html.escape(v, quote=False)}</{k}>\n" for k, v in about.items() if v)
    body = re.sub(r"(?i)<(?=/?(document|search_result|content)>)", "&lt;", text)
    return f"<{tag}>\n{head}<content>\n{body}\n</content>\n</{tag}>"


def as_json(value: object) -> str:
    """Of plain data and dataclasses."""
    return json.dumps(value, default=_fields)


def _fields(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def tool_use_id(call_id: str) -> str:
    """What a client calls a call from code that the journal has under `call_id`."""
    return _FROM_CODE + call_id.removeprefix(_JOURNALLED)


def call_id(tool_use_id: str) -> str:
    return _JOURNALLED + tool_use_id.removeprefix(_FROM_CODE)
