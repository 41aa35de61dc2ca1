"""What every backend is given, and what it offers.

A sandbox runs code and asks for calls; it never runs a tool.
"""

import codecs
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Protocol

from enactor._errors import SandboxError, UsageError
from enactor.guest.wire.images import Picture
from enactor.guest.wire.tables import installed
from enactor.sandbox._screen import Screen


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Limits on a session's code, over all the processes that it starts.

    Attributes:
        seconds: The time that each action may take, after which it ends as `timeout`. Waiting for a
            tool or an approval does not count.
        memory_mb: The memory that code may use, in megabytes. Past it, the action ends as `memory`.
        cpus: The number of cores to which the session is pinned.
        processes: The most processes and threads together.
        disk_mb: How much code may write, in megabytes.
        output_chars: The most characters in each of stdout, stderr and the shown value. The middle
            of longer text is cut.
        calls: The most tool calls in one action. A further call raises `ToolError`.

    Example:
        ```python
        from enactor import Limits, Session

        with Session(limits=Limits(seconds=5, memory_mb=256)) as session:
            print(session.run("bytearray(2**30)").status)  # memory
        ```
    """

    seconds: int | float = 30
    memory_mb: int = 1024
    cpus: int = 1
    processes: int = 128
    disk_mb: int = 256
    output_chars: int = 20_000
    calls: int = 10_000

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            lowest = 0 if limit.name == "calls" else math.ulp(0)
            if not is_number or not lowest <= value <= 10**9:
                raise UsageError(
                    f"The limit {limit.name} must be a positive number up to 10**9, not {value!r}."
                )
            if limit.name != "seconds":
                if value != int(value):
                    raise UsageError(f"The limit {limit.name} must be whole, not {value!r}.")
                object.__setattr__(self, limit.name, int(value))


@dataclass(frozen=True, kw_only=True)
class Access:
    folder: str | None = None  # the working directory: a real path, the same inside and outside
    read_only: bool = False
    expose: tuple[str, ...] = ()  # globs for the files that are neither hidden nor protected
    copy: str | None = None  # a private folder that code is given in place of `folder`
    # How many seconds code has waited so far for files to be brought into that copy.
    copying: Callable[[], float] = field(default=float, compare=False)
    skills: str | None = None  # a folder that only the gate may change, even inside `folder`
    egress: tuple[str, ...] = ()  # the hosts that code may reach through the proxy
    packages: tuple[str, ...] = ()  # real paths of folders to import from, read-only
    # What the next session is likely to be given, if it is worth starting its sandbox ahead.
    spare: "Access | None" = field(default=None, compare=False)


NOTHING = Access()


Status = Literal["ok", "error", "timeout", "memory", "crashed", "cancelled"]

# Why an action was killed, in the same words on every backend. Two take the limit.
CANCELLED = "The action was cancelled."
TIMED_OUT = "The action ran past its limit of {:g} seconds and was killed."
OUT_OF_MEMORY = "The action ran out of memory (the limit is {:,} MB)."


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
    # In place of code: saving or loading the variables as action `number` left them. Not on Monty.
    errand: dict[str, Any] | None = None
    windows: Mapping[str, int] | None = None  # how far a tool may run ahead. Not on Monty.
    tables: Sequence[str] = field(default_factory=installed)  # the libraries that the host has


@dataclass(eq=False, slots=True)
class CallRequest:
    """Code's wish to call a tool. Every field is untrusted plain data."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    line: int
    size: int = 0  # in bytes, as sent
    tape: bytes | None = None  # opaque: what the code has read of the clock and of entropy
    # The loop that it is a predicted call of, if any: twice its number, plus 1 until it has named
    # calls to come.
    loop: int = 0
    ahead: Sequence[Sequence[Any]] = ()  # calls to come in that loop: name, args, kwargs and line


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
    must_be_redone: bool = False  # after a rollback, since no checkpoint follows it


class Sandbox(Protocol):
    """An interpreter. One thread drives it; any may `reply`, `cancel` or ask for `output`."""

    @property
    def config(self) -> Mapping[str, Any]:
        """How it is confined, as JSON data for the journal. Has `backend` and `tier`.

        `tables` lists the libraries whose tables it can read. It is given any other as rows.
        """

    def start(self, action: Action) -> int | None:
        """Begin an action. If the interpreter died while idle, returns what `restored_to` would."""

    def next_event(self, timeout: float | None = None) -> CallRequest | Outcome | None:
        """Block until the code asks for a call or the action ends; None after `timeout`.

        The action's clock runs only while no request is unanswered.
        """

    def reply(self, request: CallRequest, *, ok: bool, body: bytes) -> None:
        """Answer with an encoded value, or error text. Does nothing once the action has ended."""

    def descriptor(self) -> int | None:
        """One that turns readable with the code's next request, if there is one just now.

        Whoever waits on it must still call `next_event` soon, for output, limits and cancellation.
        """

    def discount(self, seconds: float) -> None:
        """Take off the action's clock a wait of its `descriptor` for the host's attention."""

    def suspend(self) -> bool:
        """Stop the code until the next `next_event`; or False, if it may yet ask for more."""

    def take_tape(self) -> bytes:
        """Right after `suspend`: what the code has read since its last request."""

    def extend_tape(self, tape: bytes) -> None:
        """Give the running action these readings ahead of fresh ones. From any thread."""

    def output(self) -> tuple[str, str]:
        """The running action's stdout and stderr so far. Its outcome still has all of them."""

    def cancel(self) -> None:
        """Make the running action end as `cancelled`."""

    def close(self) -> None:
        """End every process and remove every file. Safe to repeat."""


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else _join(text, text, len(text), limit)


def _join(head: str, tail: str, total: int, limit: int) -> str:
    marker = "\n[... {:,} characters cut ...]\n"
    room = max(limit - len(marker.format(total)), limit // 2)
    first, last = room - room // 2, room // 2
    return head[:first] + marker.format(total - room) + tail[len(tail) - last :]


class Capture:
    """Collects a stream of any length in memory bounded by `limit`, without its redraws."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._settled: list[str] = []
        self._screen = Screen(self._settled.append)
        self._head = self._tail = ""
        self._total = 0
        self._is_untouched = True
        self._lock = threading.RLock()

    def add(self, data: bytes, *, final: bool = False) -> None:
        with self._lock:
            self._is_untouched = False
            self._screen.write(self._decoder.decode(data, final))
            if final:
                self._screen.flush()
            self._head, self._tail, self._total = self._with("".join(self._settled))
            self._settled.clear()

    def peek(self) -> str:
        """The text so far. From any thread."""
        with self._lock:
            head, tail, total = self._with(self._screen.unsettled())
        return head if total <= self._limit else _join(head, tail, total, self._limit)

    def take(self) -> str:
        """The text so far. The capture starts again from nothing."""
        if self._is_untouched:
            return ""
        with self._lock:
            self.add(b"", final=True)
            text = self.peek()
            self._head, self._tail, self._total, self._is_untouched = "", "", 0, True
        return text

    def _with(self, text: str) -> tuple[str, str, int]:
        head = self._head + text[: self._limit - len(self._head)]
        return head, (self._tail + text)[-self._limit :], self._total + len(text)
