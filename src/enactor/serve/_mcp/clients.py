"""Each client's own session: opened on first use, capped in number, and closed when idle."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from enactor._errors import UsageError
from enactor.serve._mcp.action import Action
from enactor.serve._mcp.questions import Round
from enactor.session import SessionCore, keep

MAX_CLIENTS = 32
IDLE_SECONDS = 30 * 60.0
_IDLE_SECONDS_WHEN_FULL = 5 * 60.0
_REMEMBERED_ENDINGS = 1000


class Key(NamedTuple):
    """With its kind, so that no handle can name another client's MCP session."""

    kind: Literal["connection", "session", "handle"]
    secret: str = ""


class Client:
    def __init__(self, key: Key, open_core: Callable[[], SessionCore]) -> None:
        self.key, self._open_core = key, open_core
        self.turn = asyncio.Lock()
        self.action: Action | None = None  # until its outcome has been delivered
        self.round: Round | None = None  # the questions that the client has yet to answer
        self.cancelled: Action | None = None  # until the model has been told what it had done
        self.notes: list[str] = []  # for the model, with its next result
        self._core: asyncio.Task[SessionCore] | None = None
        self._cleanup = contextlib.ExitStack()
        self._requests, self._last_used = 0, time.monotonic()

    @property
    def idle_seconds(self) -> float:
        is_running = self.action is not None and self.action.state is None
        return 0.0 if self._requests or is_running else time.monotonic() - self._last_used

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._requests += 1
        try:
            yield
        finally:
            self._requests, self._last_used = self._requests - 1, time.monotonic()

    async def core(self) -> SessionCore:
        if self._core is None or (self._core.done() and self._core.exception()):
            self._core = asyncio.create_task(asyncio.to_thread(self._open))
        return await asyncio.shield(self._core)

    async def cancel(self) -> None:
        """End the action for good, so that no later approval can run one of its calls."""
        action, self.action, self.round = self.action, None, None
        if action:
            self.cancelled = action
            await action.stop()
            await asyncio.to_thread(_cancel_pause, await self.core())

    async def close(self) -> None:
        """A pause stays for `enactor resume`, unless a request is told that it was cancelled."""
        if self._requests:
            await self.cancel()
        elif self.action:
            await self.action.stop()
        if self._core:
            await asyncio.wait([self._core])
        await asyncio.to_thread(self._cleanup.close)

    def _open(self) -> SessionCore:
        core = self._cleanup.enter_context(contextlib.closing(self._open_core()))
        self._cleanup.enter_context(keep(core.runtime.log))
        return core


def _cancel_pause(core: SessionCore, attempts: int = 50) -> None:
    for _ in range(attempts):
        with contextlib.suppress(UsageError):  # someone is deciding, and has the lease meanwhile
            return core.cancel()
        time.sleep(0.1)
    return None


class Clients:
    def __init__(self, open_core: Callable[[Key], SessionCore]) -> None:
        self._open_core = open_core
        self._by_key: dict[Key, Client] = {}
        self._expired: deque[Key] = deque(maxlen=_REMEMBERED_ENDINGS)
        self._closing: set[asyncio.Task[None]] = set()

    def __iter__(self) -> Iterator[Client]:
        return iter(list(self._by_key.values()))

    def find(self, key: Key) -> Client | None:
        return self._by_key.get(key)

    def has_just_expired(self, key: Key) -> bool:
        """True once, so that the client is told before it starts again."""
        if found := key in self._expired:
            self._expired.remove(key)
        return found

    def add(self, key: Key) -> Client:
        if len(self._by_key) >= MAX_CLIENTS:
            idlest = max(self, key=lambda client: client.idle_seconds)
            if idlest.idle_seconds < _IDLE_SECONDS_WHEN_FULL:
                raise UsageError(
                    f"The server is at its limit of {MAX_CLIENTS} sessions, so nothing ran. "
                    "Use a session that you have, or try again in a few minutes."
                )
            self._expire(idlest)
        client = self._by_key[key] = Client(key, partial(self._open_core, key))
        return client

    def drop(self, key: Key) -> None:
        if client := self._by_key.pop(key, None):
            self._closing.add(task := asyncio.create_task(client.close()))
            task.add_done_callback(self._closing.discard)

    async def expire_idle(self) -> None:
        """Runs until cancelled. A connection's one session lasts as long as the connection."""
        while True:
            await asyncio.sleep(IDLE_SECONDS / 30)
            for client in self:
                if client.key.kind != "connection" and client.idle_seconds > IDLE_SECONDS:
                    self._expire(client)

    async def close(self) -> None:
        for client in self:
            self.drop(client.key)
        await asyncio.gather(*self._closing)

    def _expire(self, client: Client) -> None:
        self._expired.append(client.key)
        self.drop(client.key)
