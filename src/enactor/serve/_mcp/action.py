"""One piece of code, seen through its pauses whether or not a request is waiting for it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from functools import partial

from enactor._errors import EnactorError, UsageError
from enactor._threads import to_thread
from enactor.gate import as_call
from enactor.journal import AtLeast, CallRecord, Not
from enactor.session import (
    LiveSession,
    Result,
    State,
    decide_only,
    describe_effects,
    is_undecided,
)

_POLL_SECONDS = 0.1

OnPause = Callable[[str, Result], None]


class ClientAction:
    """Invariant: it goes on only by decisions that are in the journal, whoever put them there."""

    def __init__(self, live: LiveSession, code: str, on_pause: OnPause) -> None:
        self._live, self._log, self._on_pause = live, live.log, on_pause
        self.run_id, self.code, self._started = self._log.run.id, code, time.time()
        self.state: Result | None = None  # None while it runs; then a pause, or the outcome
        self._changed = asyncio.Event()
        self._answers: dict[str, bool] = {}
        self._task = asyncio.create_task(self._drive(code))

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    async def moved_on(self, state: Result | None) -> None:
        while self.state is state:
            await self._changed.wait()

    def answer(self, pause: Result, approvals: Mapping[str, bool]) -> None:
        """What a person said of the calls of that very pause. It is void at any other."""
        if pause is self.state and approvals:
            self._answers.update(approvals)
            self._show(None)

    def effects(self) -> str:
        """Which of its calls must not be made again unawares. Empty if none."""
        since = AtLeast(self._started)
        calls = self._log.journal.find(
            CallRecord, run=self.run_id, started=since, effect=Not("read")
        )
        return describe_effects([as_call(call) for call in calls])

    async def stop(self) -> None:
        """Running code is cancelled. A pause stays in the journal."""
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _drive(self, code: str) -> None:
        result = Result("cancelled", error="The action was cancelled.")
        try:
            stop = await self._live.in_thread(partial(self._live.run, code))
            while stop.status == "paused":
                self._answers = {}
                self._show(stop)
                self._on_pause(self.run_id, stop)
                stop = await self._go_on(stop)
            result = stop
        except EnactorError as error:
            result = Result("error", error=str(error))
        finally:
            self._show(result)

    async def _go_on(self, pause: Result) -> Result:
        while not await to_thread(self._is_decided, pause, dict(self._answers)):
            await asyncio.sleep(_POLL_SECONDS)
        self._show(None)
        while True:
            try:
                return await self._live.in_thread(partial(self._live.resume, (), ()))
            except UsageError:
                # Whoever decided may hold the lease for a moment yet.
                if self._live.state is not State.PAUSED or self._live.is_stale():
                    raise
            await asyncio.sleep(_POLL_SECONDS)

    def _is_decided(self, pause: Result, answers: Mapping[str, bool]) -> bool:
        unanswered = self._log.journal.unanswered_calls(self._log.run.id)
        undecided = {call.id for call in unanswered if is_undecided(call)}
        if given := undecided & answers.keys():
            approved = {call_id for call_id in given if answers[call_id]}
            with contextlib.suppress(UsageError):  # someone else is deciding: look again later
                by = "the user of the MCP client"
                decide_only(self._log.journal, self.run_id, approved, given - approved, by)
                return True
        return any(call.id not in undecided for call in pause.pending)

    def _show(self, state: Result | None) -> None:
        self.state = state
        self._changed.set()
        self._changed = asyncio.Event()
