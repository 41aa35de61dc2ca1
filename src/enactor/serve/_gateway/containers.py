"""Which containers are live. Any other is in the journal until it expires."""

import asyncio
import contextlib
import math
import time
from weakref import WeakValueDictionary

from enactor._errors import JournalError, UsageError
from enactor._text import clip
from enactor.journal import Journal, RunLog, RunRecord
from enactor.serve._api.blocking import off_loop
from enactor.serve._api.capacity import Capacity, Slot
from enactor.serve._api.errors import ApiError
from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.container import CONTAINER, RUN, Container
from enactor.serve._gateway.state import OPTION, State, stored_state
from enactor.session import cancel_open_action

_UNFINISHED = f"status IN ('running', 'paused') AND options LIKE '%\"{OPTION}\": {{%'"


class Containers:
    """For the event loop alone. Whoever uses, loads or closes a container holds its lock."""

    def __init__(self, journal: Journal, capacity: Capacity, most_idle: int) -> None:
        self._most_idle = most_idle
        self._journal, self._capacity = journal, capacity
        self._live: dict[str, tuple[Container, Slot]] = {}  # the least recently used first
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._left_behind: dict[str, float] | None = None  # by an earlier server, with expiries

    def lock(self, id: str) -> asyncio.Lock:
        return self._locks.setdefault(id, asyncio.Lock())

    async def slot(self) -> Slot:
        """Idle containers make way. Raises a 429 if none is left to."""
        while True:
            try:
                return self._capacity.take()
            except ApiError:
                if not (idle := self._idle()):
                    raise
                await self._put_away(idle[0])

    def add(self, container: Container, slot: Slot) -> None:
        self._live[container.id] = container, slot

    async def find(self, id: str, owner: str, catalogue: Catalogue) -> Container:
        if id in self._live:
            _check(id, self._live[id][0].state, owner)
            self._live[id] = self._live.pop(id)
            return self._live[id][0]
        _check(id, await off_loop(self._stored, id), owner)
        with contextlib.ExitStack() as on_failure:
            slot = await self.slot()
            on_failure.callback(slot.release)
            container = await off_loop(self._take_over, id, catalogue)
            on_failure.pop_all()
        self.add(container, slot)
        return container

    async def trim(self) -> None:
        """Clients never close a container, and most never come back to one."""
        while len(idle := self._idle()) > self._most_idle:
            await self._put_away(idle[0])

    async def expire(self) -> None:
        if self._left_behind is None:
            self._left_behind = await off_loop(self._unfinished)
        for id in [*self._left_behind, *self._live]:
            live = self._live.get(id)
            expires = live[0].state.expires if live else self._left_behind.get(id, math.inf)
            if expires <= time.time() and not self._is_in_use(id):
                self._left_behind.pop(id, None)
                await self._put_away(id, has_expired=True)

    async def close(self) -> None:
        await asyncio.gather(*map(self._put_away, list(self._live)))

    def _idle(self) -> list[str]:
        resting = (id for id, (container, _) in self._live.items() if not container.is_paused)
        return [id for id in resting if not self._is_in_use(id)]

    def _is_in_use(self, id: str) -> bool:
        return (lock := self._locks.get(id)) is not None and lock.locked()

    async def _put_away(self, id: str, *, has_expired: bool = False) -> None:
        async with self.lock(id):
            if live := self._live.pop(id, None):
                live[1].release()
                await off_loop(live[0].close)
            if has_expired:
                await off_loop(self._end_expired, id)

    def _stored(self, id: str) -> State | None:
        runs = self._journal.select(RunRecord, "id = ?", _run_id(id))
        return stored_state(runs[0]) if runs and id.startswith(CONTAINER) else None

    def _take_over(self, id: str, catalogue: Catalogue) -> Container:
        try:
            log = RunLog.take_over(self._journal, _run_id(id), even_finished=True)
        except UsageError:
            held = f"Another server on this journal holds the container {id}. Send it there."
            raise ApiError(409, held) from None
        try:
            state = stored_state(log.run)
            assert state
            return Container.take_over(log, state, catalogue)
        except BaseException:
            log.release()
            raise

    def _unfinished(self) -> dict[str, float]:
        runs = self._journal.select_unchecked(RunRecord, _UNFINISHED)
        expiries = {}
        for run in runs:
            with contextlib.suppress(ApiError, ValueError):  # too new or damaged: it can stay
                if state := stored_state(run):
                    expiries[CONTAINER + run.id.removeprefix(RUN)] = state.expires
        return expiries

    def _end_expired(self, id: str) -> None:
        """So that `enactor runs` does not show it as paused for ever, and it can be pruned."""
        with contextlib.suppress(UsageError, JournalError):  # it has ended, or is another's
            log = RunLog.take_over(self._journal, _run_id(id))
            with contextlib.ExitStack() as held:
                held.callback(log.release)
                if (state := stored_state(log.run)) and state.expires <= time.time():
                    cancel_open_action(log)
                    log.run.error = "The container expired while its code waited for the client."
                    log.mark("cancelled")


def _run_id(id: str) -> str:
    return RUN + id.removeprefix(CONTAINER)


def _check(id: str, state: State | None, owner: str) -> None:
    if state is None or state.owner != owner:
        raise ApiError(
            404,
            f"The container {clip(id, 80)!r} was not found: it is unknown, or belongs to another "
            "key. Give the `container.id` of an earlier response, or none for a new container.",
        )
    if state.expires <= time.time():
        raise ApiError(
            404,
            f"The container {id} has expired. Leave out `container` to start a new one, and "
            "answer each response before its `expires_at`.",
        )
