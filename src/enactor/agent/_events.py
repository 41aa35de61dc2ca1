"""Watching a run as it happens."""

import asyncio
import contextlib
import os
import queue
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from enactor import _threads
from enactor._errors import UsageError
from enactor._threads import CallerContext, next_in
from enactor.agent._run import Run
from enactor.gate import Call
from enactor.models import Usage
from enactor.session import Result

Kind = Literal["start", "text", "reply", "code", "call", "result", "end"]


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that happened in a streamed run. Ignore kinds that you do not know.

    Attributes:
        kind: `start` comes first. `text` is a piece of the model's text, and `reply` is its whole
            turn. `code` comes before code runs, `call` when a call has been answered, and `result`
            when an action has ended or paused. `end` comes last. More kinds may be added.
        run_id: The id of the run.
        text: The model's words in `text` and `reply`, and the source in `code`.
        call: In `call`, the call that was answered.
        result: In `result`, the outcome of the action.
        usage: In `reply`, the tokens and cost of the turn.
        run: In `end`, the run.
        mode: In `reply`, the `mode` of its step.
        reason: In `reply`, the `reason` of its step.

    Example:
        ```python
        from enactor import Agent
        from enactor.models import ScriptedModel

        events = Agent(ScriptedModel(["Hello."])).stream("Greet me.")
        print([event.run.answer for event in events if event.kind == "end"])  # ['Hello.']
        ```
    """

    kind: Kind
    run_id: str
    text: str = ""
    call: Call | None = None
    result: Result | None = None
    usage: Usage | None = None
    run: Run | None = None
    mode: str = ""
    reason: str = ""


Listener = Callable[[Event], object]
Work = Callable[[CallerContext, Listener | None], Run]


class Stream:
    """A run's events, for `for` or `async for`. Leaving the loop early cancels the run."""

    def __init__(
        self,
        work: Work,
        cancel: Callable[[CallerContext], None],
    ) -> None:
        self._work, self._cancel = work, cancel
        self._process: int | None = None  # the one in which it was started

    def __iter__(self) -> Iterator[Event]:
        events: queue.SimpleQueue[Event | BaseException] = queue.SimpleQueue()
        origin = self._start(CallerContext(), events.put)
        last: Event | BaseException | None = None
        try:
            while not _is_last(last):
                yield _raised(last := next_in(events))
                self._require_own_process()
        finally:
            # While Python exits, the run's thread is frozen and would be awaited for ever.
            if not sys.is_finalizing() and self._process == os.getpid():
                self._stop(origin)
                while not _is_last(last):
                    last = next_in(events)

    async def __aiter__(self) -> AsyncIterator[Event]:
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[Event | BaseException] = asyncio.Queue()

        def put(item: Event | BaseException) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(events.put_nowait, item)

        origin = self._start(CallerContext(loop), put)
        last: Event | BaseException | None = None
        try:
            while not _is_last(last):
                yield _raised(last := await events.get())
                self._require_own_process()
        finally:
            if self._process == os.getpid():
                self._stop(origin)
                while not _is_last(last):
                    last = await events.get()

    def _require_own_process(self) -> None:
        if self._process != os.getpid():
            raise UsageError("This run began before a fork, so only the parent can follow it.")

    def _start(
        self, origin: CallerContext, put: Callable[[Event | BaseException], None]
    ) -> CallerContext:
        if self._process:  # a second loop would do the task again, writes included
            raise UsageError("A stream can be read only once. Call `stream` again for a new run.")
        self._process = os.getpid()

        def work() -> None:
            try:
                run = origin.call(partial(self._work, origin, put))
                put(Event("end", run.id, run=run))
            except BaseException as error:
                put(error)

        _threads.spawn(work)
        return origin

    def _stop(self, origin: CallerContext) -> None:
        origin.abandoned = True
        self._cancel(origin)


def _is_last(item: Event | BaseException | None) -> bool:
    return item is not None and (isinstance(item, BaseException) or item.kind == "end")


def _raised(item: Event | BaseException) -> Event:
    if isinstance(item, BaseException):
        raise item
    return item


_UNFINISHED_TOKEN = re.compile(r"<(?:s|se|sea|seal|seale|sealed|sealed:[0-9a-f]{0,16})?\Z")


class Pieces:
    """A reply's text as it arrives. A piece may end inside a sealed token, so that part waits."""

    def __init__(self, unsealed: Callable[[str], str], emit: Callable[[str], None]) -> None:
        self._unsealed, self._emit, self._held = unsealed, emit, ""

    def add(self, piece: str) -> None:
        text = self._held + piece
        cut = found.start() if (found := _UNFINISHED_TOKEN.search(text)) else len(text)
        self._held = text[cut:]
        if cut:
            self._emit(self._unsealed(text[:cut]))

    def finish(self) -> None:
        if self._held:
            self._emit(self._held)
