"""What a fake provider can be told to do, and what it shows of a request."""

import json
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

_SCENE = re.compile(
    r"(?:\n+\[(?:Today is|The workspace has|Where you need|The functions are built in).*\])+"
)


def without_scene(text):
    """A task, without the date and the other lines that follow every first task."""
    return _SCENE.sub("", text)


@dataclass(frozen=True)
class Call:
    """A tool call. Text as `arguments` is sent as it is; without `id`, the server makes one."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True)
class Say:
    """A whole turn. `finish` is "stop", "length", "refusal" or, where it exists, "malformed"."""

    text: str = ""
    calls: Sequence[Call] = ()
    reasoning: str = ""
    finish: str = "stop"


@dataclass(frozen=True)
class HttpError:
    status: int
    message: str = "Scripted failure"
    retry_after: float | None = None


@dataclass(frozen=True)
class Cut:
    """`turn`, broken off before its end: by a dropped connection, or `cleanly` by a proxy.

    One that `stalls` waits for the client to hang up, and then sets that event.
    """

    turn: object
    cleanly: bool = False
    stalls: threading.Event | None = None


@dataclass
class Conversation:
    """A request in no provider's format: user texts, tool names, and tool-result texts.

    The user texts are `without_scene`.
    """

    instructions: str = ""
    prompts: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    images: list = field(default_factory=list)  # PIL images
    sources: list[tuple[str, str]] = field(default_factory=list)  # citable, with their titles
