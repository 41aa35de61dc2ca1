"""The REST interface's sessions. Those with a sandbox are here; paused ones outlive it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from enactor._errors import UsageError
from enactor._threads import Origin
from enactor.journal import Journal, RunRecord, standing
from enactor.serve._api import owners
from enactor.serve._api.approvals import cancel_at_rest
from enactor.serve._api.blocking import off_loop
from enactor.serve._api.capacity import Capacity, Slot
from enactor.serve._api.errors import ApiError
from enactor.serve._api.settings import Settings
from enactor.session import Approvals, Denials, Result, SessionCore, Setup, last_report


@dataclass
class _Live:
    owner: str
    core: SessionCore
    slot: Slot
    used: float = field(default_factory=time.monotonic)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # so that waiting takes no thread

    @property
    def id(self) -> str:
        return self.core.runtime.log.run.id

    def close(self) -> None:
        """A paused action stays open in the journal."""
        try:
            self.core.close()
        finally:
            self.slot.release()


class Sessions:
    def __init__(self, settings: Settings, capacity: Capacity, journal: Journal) -> None:
        self._settings, self._capacity, self._journal = settings, capacity, journal
        self._live: dict[str, _Live] = {}

    async def create(self, owner: str) -> dict[str, Any]:
        options = {"cli": self._settings.remembered, **owners.stamp(owner)}
        live = await self._open(owner, partial(SessionCore.begin, **options))
        return {"id": live.id, "status": "idle", "result": None}

    async def describe(self, owner: str, session_id: str) -> dict[str, Any]:
        live = self._live.get(session_id)
        is_busy = live is not None and live.turn.locked()

        def read() -> dict[str, Any]:
            status: str = standing(self._journal, self._record(owner, session_id))
            if live and (is_busy or status == "running"):
                status = "running" if is_busy else "idle"
                live.core.runtime.log.flush()
            result = None if is_busy else self._last_result(session_id)
            return {"id": session_id, "status": status, "result": result}

        return await off_loop(read)

    async def act(
        self, owner: str, session_id: str, action: Callable[[SessionCore, Origin], Result]
    ) -> Result:
        async with self._turn(owner, session_id) as live:
            if live is None or live.core.runtime.is_paused:
                status = standing(self._journal, await off_loop(self._record, owner, session_id))
                raise ApiError(409, f"The session is {status}. Resume it first, or delete it.")
            return await live.core.in_thread(partial(action, live.core))

    async def resume(
        self, owner: str, session_id: str, approve: Approvals, deny: Denials
    ) -> Result:
        async with self._turn(owner, session_id) as live:
            record = await off_loop(self._record, owner, session_id)
            if live and live.core.runtime.log.run.epoch == record.epoch:
                if not live.core.runtime.is_paused:
                    raise ApiError(409, "No action is paused, so there is nothing to resume.")
                return await live.core.in_thread(partial(live.core.resume, approve, deny))
            if live:  # another process has gone on with it
                await self._close(live)
        take_over = partial(SessionCore.take_over, run_id=session_id, approve=approve, deny=deny)
        live = await self._open(owner, take_over)
        async with live.turn:
            try:
                return await live.core.in_thread(live.core.reopen)
            except Exception:
                await self._close(live)
                raise
            finally:
                live.used = time.monotonic()

    async def delete(self, owner: str, session_id: str) -> None:
        await off_loop(self._record, owner, session_id)
        if live := self._live.get(session_id):
            if live.turn.locked():  # closing alone would wait for its calls
                with contextlib.suppress(UsageError):  # another process has gone on with it
                    await off_loop(live.core.cancel)
            await self._close(live)
        await off_loop(cancel_at_rest, self._journal, session_id)

    async def expire_idle(self) -> None:
        before = time.monotonic() - self._settings.server.idle_seconds
        for live in list(self._live.values()):
            if live.used < before and not live.turn.locked():
                await self._close(live)

    def interrupt(self) -> None:
        for live in self._live.values():
            live.core.interrupt()

    async def close(self) -> None:
        await asyncio.gather(*map(self._close, list(self._live.values())))

    async def _open(self, owner: str, begin: Callable[[Setup, str], SessionCore]) -> _Live:
        settings, slot = self._settings, self._capacity.take()

        def start() -> SessionCore:
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(slot.release)
                core = begin(Setup(settings.tools, **settings.session_options()), settings.journal)
                on_failure.callback(core.close)
                core.runtime.log.flush()  # its owner is looked up there
                on_failure.pop_all()
            return core

        live = _Live(owner, await off_loop(start), slot)
        self._live[live.id] = live
        return live

    @contextlib.asynccontextmanager
    async def _turn(self, owner: str, session_id: str) -> AsyncIterator[_Live | None]:
        live = self._live.get(session_id)
        if live is None or live.owner != owner:
            yield None
            return
        async with live.turn:
            try:
                yield live if self._live.get(session_id) is live else None
            finally:
                live.used = time.monotonic()

    async def _close(self, live: _Live) -> None:
        if self._live.get(live.id) is live:
            del self._live[live.id]
        await off_loop(live.close)

    def _record(self, owner: str, session_id: str) -> RunRecord:
        record = owners.find(self._journal, owner, "session", session_id)
        if record.ended is not None:
            raise owners.absent("session")
        return record

    def _last_result(self, session_id: str) -> Result | None:
        report = last_report(self._journal, session_id)
        return report.result if report else None
