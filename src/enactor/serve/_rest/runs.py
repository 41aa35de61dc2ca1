"""The REST interface's agent runs. Each goes on in the background, to its end or to a pause."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Container, Mapping
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from enactor import _threads
from enactor._errors import JournalError, UsageError
from enactor._threads import CallerContext, to_thread
from enactor.agent import Event, Listener, Run, Runner, load_run
from enactor.journal import RunFilter, RunRecord, Wish, agent_runs, standing
from enactor.serve._http.capacity import Capacity
from enactor.serve._http.errors import ApiError
from enactor.serve._http.peers import Peers
from enactor.serve._rest import owners
from enactor.session import Decisions, RunInputs, Toolbox
from enactor.tools import public_fields

_Work = Callable[[Runner, CallerContext, Listener], Run]
_WATCH_SECONDS = 0.2


class Runs:
    """A paused run keeps no sandbox and no slot: a resume rebuilds it from the journal."""

    def __init__(self, toolbox: Toolbox, capacity: Capacity, peers: Peers) -> None:
        self._capacity, self._peers, self._journal = capacity, peers, toolbox.journal
        self._runner = Runner(toolbox, kept=0) if toolbox.options.model else None
        self._tasks: set[asyncio.Task[Run]] = set()
        self._drives: dict[str, asyncio.Task[Run]] = {}
        # Why a run was left open in one of its epochs, which no journal says.
        self._setbacks: dict[str, tuple[int, str | None]] = {}
        self._watches: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def driven(self) -> Container[str]:
        return self._drives

    async def start(
        self, task: str, after: str | None, variables: Mapping[str, Any], inputs: RunInputs
    ) -> str:
        if after is not None:
            await self._find(inputs.owner or "", after)
        return await self._launch(
            inputs.owner or "",
            lambda runner, origin, listener: runner.start(
                task, origin, listener, after=after, variables=variables, inputs=inputs
            ),
        )

    async def resume(self, owner: str, run_id: str, decisions: Decisions) -> None:
        async def require_rest() -> None:
            status = await to_thread(self._status, await self._find(owner, run_id))
            if status not in ("paused", "interrupted"):
                raise ApiError(409, f"The run is not paused ({status}), so it cannot be resumed.")

        async def take_over() -> None:
            await require_rest()
            try:
                await self._launch(
                    owner, lambda runner, *rest: runner.resume(run_id, decisions, *rest)
                )
            except UsageError:
                await require_rest()  # another worker may have been quicker
                raise

        await self._peers.insist(run_id, None, take_over)

    async def cancel(self, owner: str, run_id: str) -> None:
        await self._find(owner, run_id)

        async def end() -> None:
            await self._stop(run_id)
            look_up = partial(owners.find, self._journal, owner, "agent")
            await to_thread(owners.cancel, self._journal, run_id, look_up)

        await self._peers.insist(run_id, "cancel", end)
        self._setbacks.pop(run_id, None)

    def grant(self, run_id: str, wish: Wish) -> Awaitable[None] | None:
        """What another worker asks for, if the run is here."""
        return self._stop(run_id) if wish == "cancel" and run_id in self._drives else None

    async def describe(self, owner: str, run_id: str, wait: float = 0) -> dict[str, Any]:
        await self._find(owner, run_id)
        if wait:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._wait_for_rest(owner, run_id)
        return await to_thread(self._read, run_id)

    def newest(
        self, owner: str, wanted: RunFilter, limit: int, before: str | None
    ) -> list[dict[str, Any]]:
        since = None if before is None else owners.find(self._journal, owner, "agent", before)
        return [
            {
                "id": run.id,
                "status": self._status(run),
                "task": run.task,
                "started": run.started,
                "metadata": json.loads(run.metadata),
            }
            for run in agent_runs(self._journal, wanted, limit, owner, since)
        ]

    async def finish(self) -> None:
        """Wait until none is going on."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    def interrupt(self) -> None:
        """Leave each run for a resume, once its calls in flight have ended."""
        if self._runner:
            self._runner.interrupt()

    async def close(self) -> None:
        await self.finish()
        if self._runner:
            self._runner.close()

    async def _stop(self, run_id: str) -> None:
        if drive := self._drives.get(run_id):
            drive.cancel()
            await asyncio.wait([drive])

    async def _wait_for_rest(self, owner: str, run_id: str) -> None:
        def is_running() -> bool:
            return self._status(owners.find(self._journal, owner, "agent", run_id)) == "running"

        if drive := self._drives.get(run_id):
            await asyncio.wait([drive])
            return
        # However many wait for another worker's run, one at a time asks the journal.
        async with self._watches.setdefault(run_id, asyncio.Lock()):
            while await to_thread(is_running):
                await asyncio.sleep(_WATCH_SECONDS)

    async def _launch(self, owner: str, work: _Work) -> str:
        """Returns once the run is in the journal. A failure before that is the request's."""
        if (runner := self._runner) is None:
            raise ApiError(400, "The server has no model for runs. Start it with --model.")
        loop, slot = asyncio.get_running_loop(), await self._capacity.take(owner)
        started: asyncio.Future[str] = loop.create_future()

        def register(run_id: str) -> None:
            self._drives[run_id] = task
            self._setbacks.pop(run_id, None)
            started.set_result(run_id)

        def listen(event: Event) -> None:
            if event.kind == "start":
                loop.call_soon_threadsafe(register, event.run_id)

        def drive(origin: CallerContext) -> Run:
            try:
                return work(runner, origin, listen)
            finally:
                slot.release()

        task = loop.create_task(_threads.in_thread(drive, runner.cancel_for))
        task.add_done_callback(self._forget)
        self._tasks.add(task)
        either: list[asyncio.Future[Any]] = [started, task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            raise ApiError(503, task.result().error or "The run could not start.")
        return started.result()

    def _forget(self, task: "asyncio.Task[Run]") -> None:
        self._tasks.discard(task)
        for run_id in [key for key, drive in self._drives.items() if drive is task]:
            del self._drives[run_id]
            # If it raised, that is a bug, and the loop logs it.
            is_failed = not task.cancelled() and task.result().status == "failed"
            with contextlib.suppress(JournalError):  # the setback may be just that
                if is_failed and (run := self._journal.run(run_id)).ended is None:
                    self._setbacks[run_id] = run.epoch, task.result().error

    async def _find(self, owner: str, run_id: str) -> RunRecord:
        return await to_thread(owners.find, self._journal, owner, "agent", run_id)

    def _status(self, run: RunRecord) -> str:
        return "running" if run.id in self._drives else standing(self._journal, run)

    def _read(self, run_id: str) -> dict[str, Any]:
        is_driven = run_id in self._drives  # first, so that what is loaded is never older
        run = load_run(self._journal, run_id)
        epoch, setback = self._setbacks.get(run_id, (0, None))
        if setback and ((stored := self._journal.run(run_id)).epoch != epoch or stored.ended):
            setback = None  # another worker has gone on with it
        fields = public_fields(run) | {"error": run.error or setback}
        return fields | {"status": "running", "pending": [], "plan": None} if is_driven else fields
