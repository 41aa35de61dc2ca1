"""The conversation as Enactor sees it, whichever provider is on the other end."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

from enactor._errors import ModelError

Finish: TypeAlias = Literal["stop", "length", "refusal", "malformed"]

# Anthropic sets the alphabet, and OpenAI the length.
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as it is offered to the model. `parameters` is a JSON Schema for an object."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model asks for. `arguments` is its JSON text, maybe invalid or empty."""

    id: str
    name: str
    arguments: str

    @classmethod
    def of(cls, name: str, /, **arguments: object) -> ToolCall:
        """A call for a scripted turn. `ScriptedModel` gives it an id."""
        return cls("", name, json.dumps(arguments))


@dataclass(frozen=True, slots=True)
class Image:
    """A PNG or JPEG file, small enough for any provider."""

    data: bytes = field(repr=False)
    media_type: str
    width: int
    height: int


@dataclass(frozen=True, slots=True)
class PlacedImage(Image):
    """An image that stands within its message's text, after `at` characters."""

    at: int


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What the model is told about one of its calls.

    `sources` are passages to cite, each with a `source`, a `title` and a `text`. The result's
    `text` holds them too, so a model with no form for citations can ignore them.
    """

    call_id: str
    name: str
    text: str
    is_error: bool = False
    images: Sequence[Image] = ()
    sources: Sequence[Mapping[str, str]] = field(default=(), hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "images", tuple(self.images))
        object.__setattr__(self, "sources", tuple(self.sources))


@dataclass(frozen=True, slots=True)
class UserMessage:
    """A task, or anything else said to the model outside a tool result."""

    text: str
    images: Sequence[Image] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "images", tuple(self.images))


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens and money spent. `input_tokens` includes those read from or written to a cache.

    `cost` is in US dollars, and None once any part of a sum has no known price.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    requests: int = 0
    cost: float | None = None

    def __add__(self, other: Usage) -> Usage:
        if self == Usage():
            return other
        if other == Usage():
            return self
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            requests=self.requests + other.requests,
            cost=None if self.cost is None or other.cost is None else self.cost + other.cost,
        )


@dataclass(frozen=True, slots=True)
class Reply:
    """One turn of the model.

    `finish` is "length" if the token limit cut the turn off, and "malformed" if the provider
    could not parse a call. `raw` is the provider's own reply, reasoning and signatures included:
    opaque, to be stored and handed back unchanged.
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    usage: Usage = Usage()
    finish: Finish = "stop"
    raw: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "calls", tuple(self.calls))


Message: TypeAlias = UserMessage | Reply | ToolResult


@dataclass(frozen=True, slots=True)
class Request:
    """All that the model sees. The results of a reply's calls follow it with nothing between."""

    instructions: str = ""
    messages: Sequence[Message] = ()
    tools: Sequence[ToolSpec] = ()

    def __post_init__(self) -> None:
        # A snapshot: the caller's lists go on growing.
        object.__setattr__(self, "messages", tuple(self.messages))
        object.__setattr__(self, "tools", tuple(self.tools))


@runtime_checkable
class Model(Protocol):
    """Anything that can take the next turn of a conversation."""

    async def respond(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        """Return the next turn, or raise `ModelError`. `on_text` gets its text as it arrives."""
        ...


def sources_text(sources: Iterable[Mapping[str, str]]) -> str:
    """How a result's text begins. A provider with a form of its own is sent that instead."""
    return "\n\n".join(f"[Source: {s['title']} ({s['source']})]\n{s['text']}" for s in sources)


class CallIds:
    """Keeps the ids of one conversation portable and unique."""

    def __init__(self, history: Iterable[Message] = ()) -> None:
        replies = (message for message in history if isinstance(message, Reply))
        self._taken = {call.id for reply in replies for call in reply.calls}

    def claim(self, wanted: str) -> str:
        """Return `wanted` if it will do, else an id that depends only on the ids before it."""
        number = len(self._taken)
        while wanted in self._taken or not _PORTABLE_ID.fullmatch(wanted):
            number += 1
            wanted = f"call{number:05}"  # Nine letters and digits, as Mistral's templates demand.
        self._taken.add(wanted)
        return wanted


class ContextOverflow(ModelError):
    """The request does not fit the model's context window. A shorter one may."""


class ModelUnavailable(ModelError):
    """The key, the address, the model's name or the quota is at fault, so no request can work."""

    _span_kind = "ModelError"  # users' dashboards match on it
