"""The REST interface's sessions. One worker at a time holds each, and any can take it over."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from enactor._errors import JournalError, UsageError
from enactor._threads import to_thread
from enactor.gate import Vault
from enactor.journal import UNFINISHED, ActionRecord, Not, RunIsHeld, RunRecord, Wish, standing
from enactor.serve._http.capacity import Capacity, Slot
from enactor.serve._http.errors import ApiError
from enactor.serve._http.peers import Peers
from enactor.serve._rest import owners
from enactor.session import (
    DIVERGED,
    Decisions,
    Driver,
    LiveSession,
    Result,
    RunInputs,
    SessionPool,
    State,
    Toolbox,
    answered,
    last_report,
)

_NOT_PAUSED = "No action is paused, so there is nothing to resume."


@dataclass
class _Held:
    live: LiveSession
    slot: Slot
    turn: asyncio.Lock  # so that waiting takes no thread


class Sessions:
    """Invariant: the journal has an action before its client does, so no taker misses one."""

    def __init__(
        self, toolbox: Toolbox, capacity: Capacity, peers: Peers, idle_seconds: float
    ) -> None:
        self._toolbox, self._capacity, self._journal = toolbox, capacity, toolbox.journal
        self._peers, self._idle_seconds = peers, idle_seconds
        self._pool: SessionPool[str, _Held] = SessionPool(
            idle_seconds=idle_seconds, is_busy=lambda held: held.turn.locked()
        )
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._unheld: dict[tuple[str, int], float] = {}  # since when, by id and epoch

    async def create(self, inputs: RunInputs) -> dict[str, Any]:
        start = partial(LiveSession.open, self._toolbox, inputs)
        held = await self._open(inputs.owner or "", start)
        return {"id": held.live.id, "status": "idle", "result": None}

    async def describe(self, owner: str, session_id: str) -> dict[str, Any]:
        held = self._pool.get(session_id)
        is_busy = held is not None and held.turn.locked()

        def read() -> dict[str, Any]:
            run = self._record(owner, session_id)
            status = "running" if is_busy else self._status(run)
            report = None if status == "running" else last_report(self._journal, session_id)
            result = report.result if report else None
            if result and result._final:
                result = answered(result, Vault.of(self._journal, run))
            return {"id": session_id, "status": status, "result": result and _told(result)}

        return await to_thread(read)

    async def act(
        self, owner: str, session_id: str, action: Callable[[LiveSession, Driver], Result]
    ) -> Result:
        async def take_over() -> _Held:
            status = await to_thread(self._status_unless_running, owner, session_id)
            if status != "idle":
                raise ApiError(409, f"The session is {status}. Resume it first, or delete it.")
            held = await self._attach(owner, session_id, Decisions())
            if held.live.state is State.PAUSED:  # an action got in since that look
                await _close(self._pool.take(session_id), _put_back)
                raise RunIsHeld(session_id)
            return held

        async with self._turn(owner, session_id) as held:
            held = held or await self._peers.insist(session_id, "leave", take_over)
            if held.live.state is State.PAUSED:
                raise ApiError(409, "The session is paused. Resume it first, or delete it.")
            return await _answer(held.live, partial(action, held.live))

    async def resume(self, owner: str, session_id: str, decisions: Decisions) -> Result:
        async def go_on() -> Result:
            is_current = await to_thread(held.live.is_current) if held else False
            if held and is_current:
                if held.live.state is not State.PAUSED:
                    raise ApiError(409, _NOT_PAUSED)
                return await _answer(held.live, partial(held.live.resume, decisions))
            await _set_aside(self._pool.take(session_id))
            if await to_thread(self._status_unless_running, owner, session_id) == "idle":
                raise ApiError(409, _NOT_PAUSED)
            live = (await self._attach(owner, session_id, decisions)).live
            try:
                if live.state is not State.PAUSED:  # another worker was quicker
                    raise ApiError(409, _NOT_PAUSED)
                return await _answer(live, live.go_on)
            except Exception:
                await _set_aside(self._pool.take(session_id))
                raise

        async with self._turn(owner, session_id) as held:
            return await self._peers.insist(session_id, None, go_on)

    async def delete(self, owner: str, session_id: str) -> None:
        await to_thread(self._record, owner, session_id)
        await self._peers.insist(session_id, "cancel", partial(self._end, session_id))

    def grant(self, session_id: str, wish: Wish) -> Awaitable[None] | None:
        """What another worker asks for, if the session is here."""

        async def leave() -> None:
            async with self._lock(session_id):
                await _set_aside(self._pool.take(session_id))

        async def end() -> None:
            with contextlib.suppress(RunIsHeld):  # the other is ending it
                await self._end(session_id)

        if self._pool.get(session_id) is None:
            return None
        return leave() if wish == "leave" else end()

    async def expire_idle(self) -> None:
        for held in self._pool.take_surplus():
            await _close(held)
        # Another worker needs nobody's leave to resume a paused one.
        if paused := [held.live for held in self._pool if held.live.state is State.PAUSED]:
            ids = [live.id for live in paused]
            epochs = dict(await to_thread(partial(self._epochs, id=ids)))
            for live in paused:
                now = self._pool.get(live.id)
                is_at_rest = now and now.live is live and not now.turn.locked()
                if is_at_rest and epochs.get(live.id, 0) > live.log.run.epoch:
                    await _set_aside(self._pool.take(live.id))

    def expire_unheld(self) -> None:
        """End the idle sessions whose worker has gone, and that no other has wanted. It blocks."""
        now, seen = time.monotonic(), {}
        for run_id, epoch in self._epochs(kind="session", status="running", owner=Not(None)):
            if self._pool.get(run_id) or self._journal.leases.is_held(run_id):
                continue
            since = seen[run_id, epoch] = self._unheld.get((run_id, epoch), now)
            if now - since >= self._idle_seconds and not self._has_open_action(run_id):
                with contextlib.suppress(UsageError):  # it is wanted after all
                    live = LiveSession.attach(self._toolbox, run_id, Decisions())
                    if live.log.run.epoch == epoch + 1:
                        live.close()
                    else:
                        _put_back(live)
        self._unheld = seen

    def interrupt(self) -> None:
        for held in self._pool:
            if held.turn.locked():
                held.live.interrupt()

    async def close(self) -> None:
        await asyncio.gather(*map(_set_aside, self._pool.take_all()))

    async def _end(self, session_id: str) -> None:
        held = self._pool.get(session_id)
        if held and held.turn.locked():  # closing alone would wait for its calls
            with contextlib.suppress(UsageError):  # another process has gone on with it
                await to_thread(held.live.cancel)
        await _close(self._pool.take(session_id))
        await to_thread(owners.cancel, self._journal, session_id, self._journal.run)

    async def _attach(self, owner: str, session_id: str, decisions: Decisions) -> _Held:
        attach = partial(LiveSession.attach, self._toolbox, session_id, decisions)
        try:
            if await to_thread(self._journal.leases.is_held, session_id):  # before taking a slot
                raise RunIsHeld(session_id)
            return await self._open(owner, attach)
        except UsageError:
            await to_thread(self._record, owner, session_id)  # it may have ended meanwhile
            raise

    async def _open(self, owner: str, start: Callable[[], LiveSession]) -> _Held:
        slot = await self._capacity.take(owner)

        def start_and_record() -> LiveSession:
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(slot.release)
                on_failure.callback((live := start()).close)
                live.log.flush()  # its owner is looked up there
                on_failure.pop_all()
            return live

        live = await to_thread(start_and_record)
        self._pool.add(live.id, held := _Held(live, slot, self._lock(live.id)))
        return held

    def _lock(self, session_id: str) -> asyncio.Lock:
        return self._turns.setdefault(session_id, asyncio.Lock())

    @contextlib.asynccontextmanager
    async def _turn(self, owner: str, session_id: str) -> AsyncIterator[_Held | None]:
        """With the session, if it is here and no other process has gone on with it."""
        held = self._pool.get(session_id)
        if held is None or held.live.log.run.owner != owner:
            await to_thread(self._record, owner, session_id)
        async with self._lock(session_id):
            try:
                held = self._pool.get(session_id)
                if held is not None and not await to_thread(held.live.is_current):
                    await _set_aside(self._pool.take(session_id))
                yield self._pool.get(session_id)
            finally:
                self._pool.touch(session_id)

    def _record(self, owner: str, session_id: str) -> RunRecord:
        record = owners.find(self._journal, owner, "session", session_id)
        if record.ended is not None:
            raise owners.absent("session")
        return record

    def _status(self, run: RunRecord) -> str:
        if run.status == "running" and not self._has_open_action(run.id):
            return "idle"
        status = standing(self._journal, run)
        # Its worker may have finished the action, and given the session up, since the first look.
        return "idle" if status == "interrupted" and not self._has_open_action(run.id) else status

    def _status_unless_running(self, owner: str, session_id: str) -> str:
        if (status := self._status(self._record(owner, session_id))) == "running":
            raise RunIsHeld(session_id)
        return status

    def _has_open_action(self, run_id: str) -> bool:
        return bool(self._journal.total(ActionRecord, run=run_id, status=UNFINISHED))

    def _epochs(self, **where: Any) -> list[tuple[Any, ...]]:
        return self._journal.values(RunRecord, ["id", "epoch"], **where)


async def _answer(live: LiveSession, action: Callable[[Driver], Result]) -> Result:
    def act_and_commit(driver: Driver) -> Result:
        result = action(driver)
        try:
            live.log.flush()
        except JournalError as error:
            if str(error) not in (result.error or ""):
                cause = "\n".join(filter(None, (result.error, str(error))))
                status = "error" if result.status == "ok" else result.status
                return dataclasses.replace(result, status=status, error=cause)
        return result

    return _told(live.answered(await live.in_thread(act_and_commit)))


def _put_back(live: LiveSession) -> None:
    """Leave a session that has just been attached as it was found."""
    try:
        if (action := live.log.journal.last_action(live.id)) and action.status == "paused":
            live.record("paused")
    finally:
        live.set_aside()


def _told(result: Result) -> Result:
    """A client must know if its variables did not all come back. A model is told in the text."""
    if DIVERGED not in (result._note or ""):
        return result
    return dataclasses.replace(result, stderr=f"{result._note}\n{result.stderr}")


async def _close(
    held: _Held | None, how: Callable[[LiveSession], None] = LiveSession.close
) -> None:
    """A paused action stays open in the journal."""
    if held:
        try:
            await to_thread(how, held.live)
        finally:
            held.slot.release()


async def _set_aside(held: _Held | None) -> None:
    await _close(held, LiveSession.set_aside)
