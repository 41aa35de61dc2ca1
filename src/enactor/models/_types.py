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
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")  # all that Mistral's templates take


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as it is offered to the model.

    Attributes:
        name: What the model calls it by.
        description: What it does, in words for the model.
        parameters: A JSON Schema for the object that holds its arguments.

    Example:
        ```python
        from enactor.models import ToolSpec

        schema = {"type": "object", "properties": {"city": {"type": "string"}}}
        weather = ToolSpec("weather", "The forecast for a city.", schema)
        ```
    """

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model asks for.

    Attributes:
        id: Unique in the conversation. The call's `ToolResult` repeats it.
        name: The tool's name, as the model wrote it.
        arguments: JSON text, as the model wrote it: it may be invalid or empty.

    Example:
        ```python
        from enactor.models import ToolCall

        call = ToolCall.of("run_python", code="6 * 7")
        print(call.arguments)  # {"code": "6 * 7"}
        ```
    """

    id: str
    name: str
    arguments: str

    @classmethod
    def of(cls, name: str, /, **arguments: object) -> ToolCall:
        """A call for a scripted turn. `ScriptedModel` gives it an id.

        Args:
            name: The tool's name.
            **arguments: Its arguments, as values that JSON can hold.
        """
        return cls("", name, json.dumps(arguments))


@dataclass(frozen=True, slots=True)
class Image:
    """A PNG or JPEG file, small enough for any provider.

    Attributes:
        data: The file's bytes.
        media_type: `image/png` or `image/jpeg`.
        width: The width in pixels.
        height: The height in pixels.

    Example:
        ```python
        import base64

        from enactor.models import Image


        def data_url(image: Image) -> str:  # for a model of your own to send
            return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
        ```
    """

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

    Attributes:
        call_id: The `id` of the `ToolCall` that it answers.
        name: The tool's name.
        text: The result, or what went wrong.
        is_error: Whether the call failed.
        images: Pictures that go with the text.
        sources: Passages to cite, each with a `source`, a `title` and a `text`. The result's
            `text` holds them too, so a model with no form for citations can ignore them.

    Example:
        ```python
        from enactor.models import ToolCall, ToolResult

        call = ToolCall("call00001", "weather", '{"city": "Oslo"}')
        result = ToolResult(call.id, call.name, "Snow, -4 C")
        ```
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
    """A task, or anything else said to the model outside a tool result.

    Attributes:
        text: What is said.
        images: Pictures that go with the text.

    Example:
        ```python
        from enactor.models import Request, UserMessage

        request = Request(messages=[UserMessage("What is 6 times 7?")])
        ```
    """

    text: str
    images: Sequence[Image] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "images", tuple(self.images))


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens and money spent. Add two with `+`.

    Attributes:
        input_tokens: All the tokens that were sent, including those read from or written to a
            cache.
        output_tokens: All the tokens that the model wrote.
        cache_read_tokens: The input tokens that were read from a cache.
        cache_write_tokens: The input tokens that were written to a cache.
        requests: The number of the model's replies that are counted.
        cost: The cost in US dollars. It is None once any part of a sum has no known price.

    Example:
        ```python
        from enactor.models import Usage

        total = Usage(input_tokens=900, cost=0.01) + Usage(input_tokens=100)
        print(total.input_tokens, total.cost)  # 1000 None
        ```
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

    Attributes:
        text: What it said.
        calls: The tool calls that it asks for.
        usage: What this turn cost.
        finish: `"stop"`; `"length"` if the token limit cut the turn off; `"refusal"`; or
            `"malformed"` if the provider could not parse a call.
        raw: The provider's own reply, reasoning and signatures included. It is opaque, to be
            stored and handed back unchanged.

    Example:
        ```python
        from enactor.models import Reply, ToolCall

        reply = Reply("I will work it out.", calls=[ToolCall.of("run_python", code="6 * 7")])
        ```
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    usage: Usage = Usage()
    finish: Finish = "stop"
    raw: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "calls", tuple(self.calls))


Message: TypeAlias = UserMessage | Reply | ToolResult
"""One entry of `Request.messages`. Each kind has a `text`."""


@dataclass(frozen=True, slots=True)
class Request:
    """All that the model sees.

    Attributes:
        instructions: The system prompt.
        messages: The conversation, oldest first. The results of a reply's calls follow it with
            nothing between.
        tools: The tools that the model may call.

    Example:
        ```python
        from enactor.models import Request, UserMessage

        request = Request("Answer in French.", [UserMessage("Good morning")])
        print(request.messages[-1].text)  # Good morning
        ```
    """

    instructions: str = ""
    messages: Sequence[Message] = ()
    tools: Sequence[ToolSpec] = ()

    def __post_init__(self) -> None:
        # A snapshot: the caller's lists go on growing.
        object.__setattr__(self, "messages", tuple(self.messages))
        object.__setattr__(self, "tools", tuple(self.tools))


@runtime_checkable
class Model(Protocol):
    """Anything that can take the next turn of a conversation.

    Example:
        ```python
        from enactor import Agent
        from enactor.models import Reply


        class Echo:
            async def respond(self, request, on_text=None):
                return Reply(request.messages[-1].text)


        print(Agent(Echo(), []).run("Hello").answer)  # Hello
        ```
    """

    async def respond(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        """Return the next turn, or raise `ModelError`.

        Args:
            request: The instructions, the conversation so far and the tools.
            on_text: If given, it gets each piece of the reply's text as it arrives.
        """
        ...


def sources_text(sources: Iterable[Mapping[str, str]]) -> str:
    """How a result's text begins. A provider with a form of its own is sent that instead."""
    return "\n\n".join(f"[Source: {s['title']} ({s['source']})]\n{s['text']}" for s in sources)


class CallIds:
    """Keeps the ids of one conversation portable and unique."""

    def __init__(self, history: Iterable[Message] = (), *, are_short: bool = False) -> None:
        self._form = _SHORT_ID if are_short else _PORTABLE_ID
        replies = (message for message in history if isinstance(message, Reply))
        self._taken = {call.id for reply in replies for call in reply.calls}

    def claim(self, wanted: str) -> str:
        """Return `wanted` if it will do, else an id that depends only on the ids before it."""
        number = len(self._taken)
        while wanted in self._taken or not self._form.fullmatch(wanted):
            number += 1
            wanted = f"call{number:05}"
        self._taken.add(wanted)
        return wanted


class ContextOverflow(ModelError):
    """The request does not fit the model's context window. A shorter one may."""


class ModelUnavailable(ModelError):
    """The key, the address, the model's name or the quota is at fault, so no request can work."""

    span_kind = "ModelError"  # users' dashboards match on it
