"""Serving one client on the process's stdin and stdout."""

import asyncio
import concurrent.futures
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar, cast

from mcp.server.stdio import stdio_server

from enactor import _threads
from enactor.serve._mcp.server import ToolServer

T = TypeVar("T")


class StdioTransport:
    """Private copies of stdin and stdout. Make it before stdout is reserved or any tool loaded."""

    def __init__(self) -> None:
        # Never closed, because a thread may be blocked on either as the process ends.
        self._incoming = os.fdopen(os.dup(0), "rb", closefd=False)
        self._outgoing = os.dup(1)
        self._stop = asyncio.Event()
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)  # a tool that reads stdin must not eat a request

    def stop(self) -> None:
        self._stop.set()

    async def serve(self, server: ToolServer) -> None:
        """Until the client closes stdin, or `stop` is called."""
        protocol, lines = server.protocol, cast(Any, self._lines())
        async with stdio_server(lines, cast(Any, self)) as (incoming, outgoing):
            await protocol.run(incoming, outgoing, protocol.create_initialization_options())

    async def write(self, text: str) -> None:
        await _unless(self._stop, lambda: self._write_all(text.encode()))

    async def flush(self) -> None:
        """Nothing is buffered."""

    async def _lines(self) -> AsyncIterator[str]:
        while line := await _unless(self._stop, self._incoming.readline):
            yield line.decode(errors="replace")

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._outgoing, rest) :]


async def _unless(stop: asyncio.Event, transfer: Callable[[], T]) -> T | None:
    """Await a read or a write that may block for ever. None if it fails, or `stop` comes first."""
    outcome: concurrent.futures.Future[T | None] = concurrent.futures.Future()

    def work() -> None:
        result = None
        with contextlib.suppress(OSError):
            result = transfer()
        outcome.set_result(result)

    if stop.is_set():
        return None
    outcome.set_running_or_notify_cancel()
    _threads.spawn(work)
    done = asyncio.wrap_future(outcome)
    stopped: asyncio.Future[Any] = asyncio.ensure_future(stop.wait())
    try:
        await asyncio.wait([done, stopped], return_when=asyncio.FIRST_COMPLETED)
        return done.result() if done.done() else None
    finally:
        done.cancel()
        stopped.cancel()
