"""The REST interface's sessions. Those with a sandbox are here; paused ones outlive it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from enactor._errors import UsageError
from enactor._threads import to_thread
from enactor.journal import RunRecord, standing
from enactor.serve._http.capacity import Capacity, Slot
from enactor.serve._http.errors import ApiError
from enactor.serve._rest import owners
from enactor.session import (
    Decisions,
    Driver,
    LiveSession,
    Result,
    RunInputs,
    SessionPool,
    State,
    Toolbox,
    cancel_at_rest,
    last_report,
)


@dataclass
class _Held:
    live: LiveSession
    slot: Slot
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # so that waiting takes no thread


class Sessions:
    def __init__(self, toolbox: Toolbox, capacity: Capacity, idle_seconds: float) -> None:
        self._toolbox, self._capacity, self._journal = toolbox, capacity, toolbox.journal
        self._pool: SessionPool[str, _Held] = SessionPool(
            idle_seconds=idle_seconds, is_busy=lambda held: held.turn.locked()
        )

    async def create(self, inputs: RunInputs) -> dict[str, Any]:
        held = await self._open(partial(LiveSession.open, self._toolbox, inputs))
        return {"id": held.live.id, "status": "idle", "result": None}

    async def describe(self, owner: str, session_id: str) -> dict[str, Any]:
        held = self._pool.get(session_id)
        is_busy = held is not None and held.turn.locked()

        def read() -> dict[str, Any]:
            status: str = standing(self._journal, self._record(owner, session_id))
            if held and (is_busy or status == "running"):
                status = "running" if is_busy else "idle"
                held.live.log.flush()
            report = None if is_busy else last_report(self._journal, session_id)
            result = report.result if report else None
            if held and result:
                result = held.live.answered(result)
            return {"id": session_id, "status": status, "result": result}

        return await to_thread(read)

    async def act(
        self, owner: str, session_id: str, action: Callable[[LiveSession, Driver], Result]
    ) -> Result:
        async with self._turn(owner, session_id) as live:
            if live is None or live.state is State.PAUSED:
                status = standing(self._journal, await to_thread(self._record, owner, session_id))
                raise ApiError(409, f"The session is {status}. Resume it first, or delete it.")
            return live.answered(await live.in_thread(partial(action, live)))

    async def resume(self, owner: str, session_id: str, decisions: Decisions) -> Result:
        async with self._turn(owner, session_id) as live:
            await to_thread(self._record, owner, session_id)
            if live and not await to_thread(live.is_stale):
                if live.state is not State.PAUSED:
                    raise ApiError(409, "No action is paused, so there is nothing to resume.")
                return live.answered(await live.in_thread(partial(live.resume, decisions)))
            if live:
                await _close(self._pool.take(session_id))
        attach = partial(LiveSession.attach, self._toolbox, session_id, decisions)
        held = await self._open(attach)
        async with held.turn:
            try:
                return held.live.answered(await held.live.in_thread(held.live.go_on))
            except Exception:
                await _close(self._pool.take(session_id))
                raise
            finally:
                self._pool.touch(session_id)

    async def delete(self, owner: str, session_id: str) -> None:
        await to_thread(self._record, owner, session_id)
        held = self._pool.get(session_id)
        if held and held.turn.locked():  # closing alone would wait for its calls
            with contextlib.suppress(UsageError):  # another process has gone on with it
                await to_thread(held.live.cancel)
        await _close(self._pool.take(session_id))
        await to_thread(cancel_at_rest, self._journal, session_id)

    async def expire_idle(self) -> None:
        for held in self._pool.take_surplus():
            await _close(held)

    def interrupt(self) -> None:
        for held in self._pool:
            held.live.interrupt()

    async def close(self) -> None:
        await asyncio.gather(*map(_close, self._pool.take_all()))

    async def _open(self, start: Callable[[], LiveSession]) -> _Held:
        slot = self._capacity.take()

        def start_and_record() -> LiveSession:
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(slot.release)
                on_failure.callback((live := start()).close)
                live.log.flush()  # its owner is looked up there
                on_failure.pop_all()
            return live

        held = _Held(await to_thread(start_and_record), slot)
        self._pool.add(held.live.id, held)
        return held

    @contextlib.asynccontextmanager
    async def _turn(self, owner: str, session_id: str) -> AsyncIterator[LiveSession | None]:
        held = self._pool.get(session_id)
        if held is None or held.live.log.run.owner != owner:
            yield None
            return
        async with held.turn:
            try:
                yield held.live if self._pool.get(session_id) is held else None
            finally:
                self._pool.touch(session_id)

    def _record(self, owner: str, session_id: str) -> RunRecord:
        record = owners.find(self._journal, owner, "session", session_id)
        if record.ended is not None:
            raise owners.absent("session")
        return record


async def _close(held: _Held | None) -> None:
    """A paused action stays open in the journal."""
    if held:
        try:
            await to_thread(held.live.close)
        finally:
            held.slot.release()
