"""Containers: sessions whose code calls the client's tools, and the pool of those that are live."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Awaitable
from weakref import WeakValueDictionary

from enactor._errors import JournalError, UsageError
from enactor._text import clip, encodable
from enactor._threads import to_thread
from enactor.agent import NOT_RUN_AFTER_ERROR
from enactor.gate import CallCounts
from enactor.guest.wire.values import encode
from enactor.journal import (
    UNFINISHED,
    ContainerRecord,
    Journal,
    MessageRecord,
    RunIsHeld,
    RunRecord,
    Wish,
)
from enactor.serve._gateway import blocks
from enactor.serve._gateway.blocks import CodeResult, Output, ToolUse
from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.state import (
    ContainerState,
    Original,
    from_stored,
    stored_state,
    to_stored,
)
from enactor.serve._http.capacity import Capacity, Slot
from enactor.serve._http.errors import ApiError
from enactor.serve._http.peers import Peers
from enactor.session import Driver, LiveSession, Result, SessionPool, State, cancel_at_rest
from enactor.tools import to_text

CONTAINER, RUN = "container_", "run_"  # a container's id is its run's, with the other prefix


class LiveContainer:
    """Its methods block, and one thread at a time may use it.

    Invariant: the state is saved before what it announces, so after a crash the same request finds
    the work where it stopped.
    """

    def __init__(self, live: LiveSession, state: ContainerState, catalogue: Catalogue) -> None:
        self.id = _container_id(live.id)
        self.state = state
        self.is_committed = False  # whoever changes the state clears it
        self.originals: dict[str, Original] = {}
        self._live, self._catalogue = live, catalogue

    @classmethod
    def begin(cls, state: ContainerState, catalogue: Catalogue, model: str) -> "LiveContainer":
        return cls(LiveSession.begin(catalogue.toolbox, model), state, catalogue)

    @classmethod
    def take_over(cls, run_id: str, catalogue: Catalogue) -> "LiveContainer":
        """Its variables are rebuilt by replay, once code needs them."""
        journal = catalogue.toolbox.journal
        with contextlib.ExitStack() as on_failure:
            on_failure.callback((live := LiveSession.reopen(catalogue.toolbox, run_id)).close)
            live.log.flush()  # so that its last holder can tell
            state = stored_state(journal, run_id)
            assert state
            container = cls(live, state, catalogue)
            for message in journal.find(MessageRecord, run=run_id):
                original = from_stored(message.body)
                container.originals[original.key] = original
            on_failure.pop_all()
        return container

    @property
    def is_paused(self) -> bool:
        return bool(self.state.waiting)

    @property
    def counts(self) -> CallCounts:
        return self._live.counts

    def is_current(self) -> bool:
        return self._live.is_current()

    def use(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._live.use(catalogue.toolbox)

    def keep(self, original: Original) -> None:
        self.originals[original.key] = original
        body = to_stored(original)
        run, number = self._live.id, len(self.originals)
        self._live.log.save(MessageRecord(run, number, self.state.step, "reply", body, time.time()))

    def run(self, results: dict[str, tuple[str, bool]], idle_seconds: float) -> None:
        """Hand in `results`, and run the code that is due until it ends or waits for more."""
        state, live = self.state, self._live
        handed_in = {
            blocks.call_id(id): (text or "The tool failed.") if has_failed else encode(text)
            for id, (text, has_failed) in results.items()
        }
        state.expires = time.time() + idle_seconds
        with live.driven_by(Driver()):
            while state.to_run and not state.waiting:
                live.record("running", [state.as_record(live.id)])
                (id, code), place = state.to_run[0], (state.step, 0)
                result = (live.ended(place) or live.execute(code, place, handed_in)).result
                if result.status == "paused":
                    self._wait_for(result, {"type": self._catalogue.caller_type, "tool_id": id})
                else:
                    state.draft.blocks.append(CodeResult(id, _output(result)))
                    state.to_run, state.step = state.to_run[1:], state.step + 1
                    if result.status != "ok" and self._is_text_block(id):
                        self._skip_the_rest()
        if state.waiting:  # here, to save the commonest request a change of thread
            self.rest(idle_seconds)

    def drop_unfinished(self) -> None:
        """Give up the code of a request that failed and was not sent again."""
        self._live.cancel()
        self.state.to_run, self.state.step = [], self.state.step + 1

    def rest(self, idle_seconds: float) -> None:
        """Commit how it stands, before a client is told."""
        live, self.state.expires = self._live, time.time() + idle_seconds
        is_open = live.state is not State.IDLE
        live.record("paused" if is_open else "done", [self.state.as_record(live.id)])
        self.is_committed = True

    def interrupt(self) -> None:
        """From any thread, at a shutdown. The next server takes the code up again."""
        self._live.interrupt()

    def close(self) -> None:
        """It stays in the journal, to be taken over."""
        self._live.close()

    def _is_text_block(self, id: str) -> bool:
        return any(each.block_ids.get(id) == "" for each in self.originals.values())

    def _skip_the_rest(self) -> None:
        """Blocks of one reply are one program; separate calls are not."""
        skipped = Output("", NOT_RUN_AFTER_ERROR, 1)
        self.state.draft.blocks += [CodeResult(id, skipped) for id, _ in self.state.to_run]
        self.state.to_run = []

    def _wait_for(self, result: Result, caller: dict[str, str]) -> None:
        for call in result.pending:
            block = ToolUse(blocks.tool_use_id(call.id), call.tool, call.arguments, caller)
            self.state.draft.blocks.append(block)
            self.state.waiting[block.id] = block.name
        self.state.draft.stop_reason = "tool_use"


def _output(result: Result) -> Output:
    value = to_text(result.value) if result._final else result._shown
    stdout = _joined(result.stdout, value)
    stderr = _joined(result._note, result.stderr, result.error)
    return Output(stdout, stderr, 0 if result.status == "ok" else 1)


def _joined(*parts: str | None) -> str:
    *earlier, last = [part for part in parts if part] or [""]
    return encodable("".join(part.removesuffix("\n") + "\n" for part in earlier) + last)


class ContainerPool:
    """The live containers. Any other is in the journal until it expires.

    For the event loop alone. Whoever uses, loads or closes a container holds its lock.
    """

    def __init__(self, journal: Journal, capacity: Capacity, peers: Peers, most_idle: int) -> None:
        self._journal, self._capacity, self._peers = journal, capacity, peers
        capacity.make_way = self._make_way
        self._pool: SessionPool[str, tuple[LiveContainer, Slot]] = SessionPool(
            most_idle=most_idle,
            is_busy=lambda live: live[0].is_paused or self._is_in_use(live[0].id),
        )
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._users: list[str] = []  # an id for each task that holds or awaits its lock
        self._left_behind: dict[str, float] = {}  # by any worker, with expiries

    @contextlib.asynccontextmanager
    async def lock(self, id: str) -> AsyncIterator[None]:
        self._users.append(id)
        try:
            async with self._locks.setdefault(id, asyncio.Lock()):
                yield
        finally:
            self._users.remove(id)

    async def slot(self, owner: str) -> Slot:
        return await self._capacity.take(owner)

    def add(self, container: LiveContainer, slot: Slot) -> None:
        self._pool.add(container.id, (container, slot))

    async def find(self, id: str, owner: str, catalogue: Catalogue) -> LiveContainer:
        if (live := self._pool.get(id)) and live[0].state.owner == owner:
            if await to_thread(live[0].is_current):
                _check(id, live[0].state, owner)
                self._pool.touch(id)
                return live[0]
            await self._give_up(id)

        async def take_over() -> LiveContainer:
            if await to_thread(self._journal.leases.is_held, _run_id(id)):  # before taking a slot
                raise RunIsHeld(id)
            _check(id, await to_thread(self._stored, id), owner)
            with contextlib.ExitStack() as on_failure:
                on_failure.callback((slot := await self.slot(owner)).release)
                container = await to_thread(LiveContainer.take_over, _run_id(id), catalogue)
                on_failure.pop_all()
            self.add(container, slot)
            return container

        # A worker that is busy with it has yet to put off its expiry.
        _check_owner(id, await to_thread(self._stored, id), owner)
        return await self._peers.insist(_run_id(id), "leave", take_over)

    def grant(self, run_id: str, wish: Wish) -> Awaitable[None] | None:
        """What another worker asks for, if the container is here."""
        id = _container_id(run_id)

        async def leave() -> None:
            async with self.lock(id):
                await self._give_up(id)

        return leave() if wish == "leave" and self._pool.get(id) else None

    async def trim(self) -> None:
        """Clients never close a container, and most never come back to one."""
        for surplus in self._pool.take_surplus():
            await self._close(*surplus)

    async def expire(self, *, searches: bool) -> None:
        """If it `searches` the journal, it also finds those that other workers have left."""
        if searches:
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
        """Not `locked()`, which is false while a lock passes to the next request."""
        return id in self._users

    async def _make_way(self, owner: str) -> bool:
        """An idle container gives up its sandbox: one of this owner's, if there is one."""
        idle = self._pool.take_idlest(among=lambda live: live[1].owner == owner)
        idle = idle or self._pool.take_idlest(
            among=lambda live: self._capacity.would_free_room(live[1], owner)
        )
        if idle:
            await self._close(*idle)
        return bool(idle)

    async def _give_up(self, id: str) -> None:
        """The caller holds its lock."""
        if live := self._pool.take(id):
            live[1].release()
            await to_thread(live[0].close)

    async def _close(self, container: LiveContainer, slot: Slot) -> None:
        async with self.lock(container.id):
            slot.release()
            await to_thread(container.close)

    def _stored(self, id: str) -> ContainerState | None:
        return stored_state(self._journal, _run_id(id)) if id.startswith(CONTAINER) else None

    def _unfinished(self) -> dict[str, float]:
        runs = [run for (run,) in self._journal.values(RunRecord, ["id"], status=UNFINISHED)]
        expiries = self._journal.values(ContainerRecord, ["run", "expires"], run=runs)
        return {_container_id(run): expires for run, expires in expiries}

    def _end_expired(self, id: str) -> None:
        """So that `enactor runs` does not show it as paused for ever, and it can be pruned."""

        def has_expired() -> bool:
            return bool((state := self._stored(id)) and state.expires <= time.time())

        with contextlib.suppress(UsageError, JournalError):  # it is another server's
            cause = "The container expired while its code waited for the client."
            cancel_at_rest(self._journal, _run_id(id), cause, has_expired)


def _container_id(run_id: str) -> str:
    return CONTAINER + run_id.removeprefix(RUN)


def _run_id(id: str) -> str:
    return RUN + id.removeprefix(CONTAINER)


def _check_owner(id: str, state: ContainerState | None, owner: str) -> ContainerState:
    if state is None or state.owner != owner:
        raise ApiError(
            404,
            f"The container {clip(id, 80)!r} was not found: it is unknown, or belongs to another "
            "key. Give the `container.id` of an earlier response, or none for a new container.",
        )
    return state


def _check(id: str, state: ContainerState | None, owner: str) -> None:
    if _check_owner(id, state, owner).expires <= time.time():
        raise ApiError(
            404,
            f"The container {id} has expired. Leave out `container` to start a new one, and "
            "answer each response before its `expires_at`.",
        )
