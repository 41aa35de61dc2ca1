"""What every backend offers. A sandbox runs code and asks for calls; it never runs a tool."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from enactor._errors import SandboxError
from enactor.guest.wire.images import Picture

Status = Literal["ok", "error", "timeout", "memory", "crashed", "cancelled"]


class SandboxLost(SandboxError):
    """Its machine is gone, through no fault of the code, so the journal can rebuild it elsewhere.

    Any of `start`, `next_event` and `suspend` may raise it.
    """


@dataclass(frozen=True, slots=True)
class Action:
    number: int  # from 1, rising
    code: str
    tools: Mapping[str, str]  # Python name -> docstring; the same object while nothing changed
    assign: Mapping[str, Any] = field(default_factory=dict)  # variables to set first
    tape: bytes | None = None  # in a replay: the tapes of its requests and outcome, joined


@dataclass(eq=False, slots=True)
class CallRequest:
    """Code's wish to call a tool. Every field is untrusted plain data."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    line: int
    size: int = 0  # in bytes, as sent
    tape: bytes | None = None  # opaque: what the code has read of the clock and of entropy


@dataclass(slots=True)
class Outcome:
    status: Status
    value: Any = None
    text: str | None = None  # the value as a notebook would show it
    stdout: str = ""
    stderr: str = ""
    error: str | None = None
    final: bool = False  # the code called `final_answer(value)`
    variables: Mapping[str, str] | None = None  # name -> type, if they changed
    # After a kill: the last action whose variables are still there, or 0 if none are.
    restored_to: int | None = None
    pictures: Sequence[Picture] = ()  # whose data is untrusted
    tape: bytes | None = None


class Sandbox(Protocol):
    """One live interpreter. One thread drives it; `reply` and `cancel` may come from any."""

    @property
    def config(self) -> Mapping[str, Any]:
        """How it is confined, as JSON data for the journal. Has `backend` and `tier`."""

    def start(self, action: Action) -> int | None:
        """Begin an action. If the interpreter died while idle, returns what `restored_to` would."""

    def next_event(self, timeout: float | None = None) -> CallRequest | Outcome | None:
        """Block until the code asks for a call or the action ends; None after `timeout`.

        The action's clock runs only while no request is unanswered.
        """

    def reply(self, request: CallRequest, *, ok: bool, body: bytes) -> None:
        """Answer with an encoded value, or error text. Does nothing once the action has ended."""

    def suspend(self) -> bool:
        """Stop the code until the next `next_event`; or False, if it may yet ask for more."""

    def cancel(self) -> None:
        """Make the running action end as `cancelled`."""

    def close(self) -> None:
        """End every process and remove every file. Safe to repeat."""
