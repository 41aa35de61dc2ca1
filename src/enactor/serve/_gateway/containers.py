"""Which containers are live. Any other is in the journal until it expires."""

import asyncio
import contextlib
import math
import time
from weakref import WeakValueDictionary

from enactor._errors import JournalError, UsageError
from enactor._text import clip
from enactor._threads import to_thread
from enactor.journal import UNFINISHED, ContainerRecord, Journal, RunRecord
from enactor.serve._api.capacity import Capacity, Slot
from enactor.serve._api.errors import ApiError
from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.container import CONTAINER, RUN, LiveContainer
from enactor.serve._gateway.state import ContainerState, stored_state
from enactor.session import SessionPool, cancel_at_rest


class ContainerPool:
    """For the event loop alone. Whoever uses, loads or closes a container holds its lock."""

    def __init__(self, journal: Journal, capacity: Capacity, most_idle: int) -> None:
        self._journal, self._capacity = journal, capacity
        self._pool: SessionPool[str, tuple[LiveContainer, Slot]] = SessionPool(
            most_idle=most_idle,
            is_busy=lambda live: live[0].is_paused or self._is_in_use(live[0].id),
        )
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
                if not (idle := self._pool.take_idlest()):
                    raise
                await self._close(*idle)

    def add(self, container: LiveContainer, slot: Slot) -> None:
        self._pool.add(container.id, (container, slot))

    async def find(self, id: str, owner: str, catalogue: Catalogue) -> LiveContainer:
        if live := self._pool.get(id):
            _check(id, live[0].state, owner)
            self._pool.touch(id)
            return live[0]
        _check(id, await to_thread(self._stored, id), owner)
        with contextlib.ExitStack() as on_failure:
            slot = await self.slot()
            on_failure.callback(slot.release)
            container = await to_thread(self._take_over, id, catalogue)
            on_failure.pop_all()
        self.add(container, slot)
        return container

    async def trim(self) -> None:
        """Clients never close a container, and most never come back to one."""
        for surplus in self._pool.take_surplus():
            await self._close(*surplus)

    async def expire(self) -> None:
        if self._left_behind is None:
            self._left_behind = await to_thread(self._unfinished)
        for id in [*self._left_behind, *(container.id for container, _ in self._pool)]:
            live = self._pool.get(id)
            expires = live[0].state.expires if live else self._left_behind.get(id, math.inf)
            if expires <= time.time() and not self._is_in_use(id):
                self._left_behind.pop(id, None)
                if live := self._pool.take(id):
                    await self._close(*live)
                async with self.lock(id):
                    await to_thread(self._end_expired, id)

    async def close(self) -> None:
        await asyncio.gather(*(self._close(*live) for live in self._pool.take_all()))

    def _is_in_use(self, id: str) -> bool:
        return (lock := self._locks.get(id)) is not None and lock.locked()

    async def _close(self, container: LiveContainer, slot: Slot) -> None:
        async with self.lock(container.id):
            slot.release()
            await to_thread(container.close)

    def _stored(self, id: str) -> ContainerState | None:
        return stored_state(self._journal, _run_id(id)) if id.startswith(CONTAINER) else None

    def _take_over(self, id: str, catalogue: Catalogue) -> LiveContainer:
        try:
            return LiveContainer.take_over(_run_id(id), catalogue)
        except UsageError:
            held = f"Another server on this journal holds the container {id}. Send it there."
            raise ApiError(409, held) from None

    def _unfinished(self) -> dict[str, float]:
        runs = [run for (run,) in self._journal.values(RunRecord, ["id"], status=UNFINISHED)]
        expiries = self._journal.values(ContainerRecord, ["run", "expires"], run=runs)
        return {CONTAINER + run.removeprefix(RUN): expires for run, expires in expiries}

    def _end_expired(self, id: str) -> None:
        """So that `enactor runs` does not show it as paused for ever, and it can be pruned."""

        def has_expired() -> bool:
            return bool((state := self._stored(id)) and state.expires <= time.time())

        with contextlib.suppress(UsageError, JournalError):  # it is another server's
            cause = "The container expired while its code waited for the client."
            cancel_at_rest(self._journal, _run_id(id), cause, has_expired)


def _run_id(id: str) -> str:
    return RUN + id.removeprefix(CONTAINER)


def _check(id: str, state: ContainerState | None, owner: str) -> None:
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
