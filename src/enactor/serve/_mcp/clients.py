"""Each client's own session and its open action: opened on first use, capped, closed when idle."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Literal, NamedTuple

from enactor._errors import EnactorError, UsageError
from enactor._threads import to_thread
from enactor.gate import as_call
from enactor.journal import AtLeast, CallRecord, Not
from enactor.sandbox import CANCELLED
from enactor.serve._mcp.elicitation import Round
from enactor.session import (
    Decisions,
    LiveSession,
    Result,
    SessionPool,
    State,
    decide_only,
    describe_effects,
    is_undecided,
    open_calls,
)

_POLL_SECONDS = 0.1

OnPause = Callable[[str, Result], None]


class ClientAction:
    """One piece of code, seen through its pauses whether or not a request is waiting for it.

    Invariant: it goes on only by decisions that are in the journal, whoever put them there.
    """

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
        journal, since = self._log.journal, AtLeast(self._started)
        runs = [self.run_id, *(run.id for run in journal.descendants([self.run_id]))]
        calls = journal.find(CallRecord, run=runs, started=since, effect=Not("read"))
        return describe_effects([as_call(call) for call in calls])

    async def stop(self) -> None:
        """Running code is cancelled. A pause stays in the journal."""
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _drive(self, code: str) -> None:
        result = Result("cancelled", error=CANCELLED)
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
                return await self._live.in_thread(partial(self._live.resume, Decisions()))
            except UsageError:
                # Whoever decided may hold the lease for a moment yet.
                if self._live.state is not State.PAUSED or self._live.is_stale():
                    raise
            await asyncio.sleep(_POLL_SECONDS)

    def _is_decided(self, pause: Result, answers: Mapping[str, bool]) -> bool:
        unanswered = open_calls(self._log.journal, self.run_id)
        undecided = {call.id for call in unanswered if is_undecided(call)}
        is_about_plan = pause.plan and pause.plan.id in answers
        is_open = undecided.issuperset(call.id for call in pause.pending)
        if given := {*answers} if is_about_plan and is_open else undecided & answers.keys():
            approved = {call_id for call_id in given if answers[call_id]}
            with contextlib.suppress(UsageError):  # someone else is deciding: look again later
                by = "the user of the MCP client"
                decide_only(
                    self._log.journal, self.run_id, Decisions(approved, given - approved, by)
                )
                return True
        return any(call.id not in undecided for call in pause.pending)

    def _show(self, state: Result | None) -> None:
        self.state = state
        self._changed.set()
        self._changed = asyncio.Event()


MAX_CLIENTS = 32
IDLE_SECONDS = 30 * 60.0
_IDLE_SECONDS_WHEN_FULL = 5 * 60.0
_REMEMBERED_ENDINGS = 1000


class ClientKey(NamedTuple):
    """With its kind, so that no handle can name another client's MCP session."""

    kind: Literal["connection", "session", "handle"]
    secret: str = ""


class Client:
    def __init__(self, key: ClientKey, open_live: Callable[[], LiveSession]) -> None:
        self.key, self._open_live = key, open_live
        self.turn = asyncio.Lock()
        self.action: ClientAction | None = None  # until its outcome has been delivered
        self.round: Round | None = None  # the questions that the client has yet to answer
        self.cancelled: ClientAction | None = None  # until the model has been told what it had done
        self.notes: list[str] = []  # for the model, with its next result
        self._live: asyncio.Task[LiveSession] | None = None

    @property
    def is_busy(self) -> bool:
        """A connection's one session lasts as long as the connection."""
        is_running = self.action is not None and self.action.state is None
        return is_running or self.key.kind == "connection"

    async def live(self) -> LiveSession:
        if self._live is None or (self._live.done() and self._live.exception()):
            self._live = asyncio.create_task(to_thread(self._open_live))
        return await asyncio.shield(self._live)

    async def cancel(self) -> None:
        """End the action for good, so that no later approval can run one of its calls."""
        action, self.action, self.round = self.action, None, None
        if action:
            self.cancelled = action
            await action.stop()
            await to_thread(_cancel_pause, await self.live())

    async def close(self, *, is_awaited: bool) -> None:
        """A pause stays for `enactor resume`, unless a request is told that it was cancelled."""
        if is_awaited:
            await self.cancel()
        elif self.action:
            await self.action.stop()
        if self._live:
            await asyncio.wait([self._live])
            if not self._live.exception():
                await to_thread(self._live.result().close)


def _cancel_pause(live: LiveSession, attempts: int = 50) -> None:
    for _ in range(attempts):
        with contextlib.suppress(UsageError):  # someone is deciding, and has the lease meanwhile
            return live.cancel()
        time.sleep(0.1)
    return None


class ClientPool:
    def __init__(self, open_live: Callable[[ClientKey], LiveSession]) -> None:
        self._open_live = open_live
        self._pool: SessionPool[ClientKey, Client] = SessionPool(
            idle_seconds=IDLE_SECONDS, is_busy=lambda client: client.is_busy
        )
        self._expired: deque[ClientKey] = deque(maxlen=_REMEMBERED_ENDINGS)
        self._closing: set[asyncio.Task[None]] = set()

    def __iter__(self) -> Iterator[Client]:
        return iter(self._pool)

    def find(self, key: ClientKey) -> Client | None:
        return self._pool.get(key)

    def has_just_expired(self, key: ClientKey) -> bool:
        """True once, so that the client is told before it starts again."""
        if found := key in self._expired:
            self._expired.remove(key)
        return found

    def add(self, key: ClientKey) -> Client:
        if len(self._pool) >= MAX_CLIENTS:
            if (idlest := self._pool.take_idlest(_IDLE_SECONDS_WHEN_FULL)) is None:
                raise UsageError(
                    f"The server is at its limit of {MAX_CLIENTS} sessions, so nothing ran. "
                    "Use a session that you have, or try again in a few minutes."
                )
            self._expire(idlest)
        self._pool.add(key, client := Client(key, partial(self._open_live, key)))
        return client

    def use(self, client: Client) -> contextlib.AbstractContextManager[Client]:
        return self._pool.use(client.key, lambda: client)

    def drop(self, key: ClientKey) -> None:
        is_awaited = self._pool.is_in_use(key)
        if client := self._pool.take(key):
            self._close(client, is_awaited=is_awaited)

    async def expire_idle(self) -> None:
        """Runs until cancelled."""
        while True:
            await asyncio.sleep(IDLE_SECONDS / 30)
            for client in self._pool.take_surplus():
                self._expire(client)

    async def close(self) -> None:
        for client in self:
            self.drop(client.key)
        await asyncio.gather(*self._closing)

    def _expire(self, client: Client) -> None:
        self._expired.append(client.key)
        self._close(client, is_awaited=False)

    def _close(self, client: Client, *, is_awaited: bool) -> None:
        self._closing.add(task := asyncio.create_task(client.close(is_awaited=is_awaited)))
        task.add_done_callback(self._closing.discard)
