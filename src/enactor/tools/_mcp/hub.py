"""A set of connected servers, on an event loop of their own that no caller can block."""

import asyncio
import atexit
import logging
import operator
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from enactor._errors import ToolError, UsageError
from enactor._waiting import result_of
from enactor.tools._mcp.config import Roster
from enactor.tools._mcp.server import Server
from enactor.tools._sources import Confine
from enactor.tools._tool import Tool

_CLOSING_SECONDS = 15

# Its failures reach the user as our errors. With no handler, Python would print its tracebacks.
for _name in ("mcp.client", "client"):  # the second is its session's
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Hub:
    def __init__(self, roster: Roster, confine: Confine | None) -> None:
        self._loop = asyncio.new_event_loop()
        self._servers = [Server(config, confine, self._loop) for config in roster.servers]
        self._failures = list(roster.faults)
        self._merged: tuple[list[Sequence[Tool]], Sequence[Tool]] = ([], ())
        self._closing = asyncio.Event()
        self._owner = os.getpid()
        opened: Future[bool] = Future()
        self._thread = threading.Thread(
            target=partial(self._run, opened), name="enactor-mcp", daemon=True
        )
        self._thread.start()
        atexit.register(self.close)
        try:
            if not result_of(opened) and self._failures:
                raise UsageError("\n".join(self._failures))
        except BaseException:
            self.close()
            raise

    @property
    def tools(self) -> Sequence[Tool]:
        for server in self._servers:
            server.check_process()
        lists = [server.tools for server in self._servers]
        seen, merged = self._merged
        if not seen or any(map(operator.is_not, lists, seen)):
            merged = tuple(tool for tools in lists for tool in tools)
            self._merged = lists, merged
        return merged

    @property
    def warnings(self) -> Sequence[str]:
        return [*self._failures, *(line for server in self._servers for line in server.warnings)]

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        atexit.unregister(self.close)
        try:
            self._loop.call_soon_threadsafe(self._closing.set)
        except RuntimeError:  # the loop has closed
            return
        self._thread.join(_CLOSING_SECONDS)

    def _run(self, opened: Future[bool]) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(opened))

    async def _serve(self, opened: Future[bool]) -> None:
        opening = asyncio.create_task(self._open(opened))
        await self._closing.wait()
        opening.cancel()
        await asyncio.gather(*(server.close() for server in self._servers))

    async def _open(self, opened: Future[bool]) -> None:
        """Tells `opened` whether any server connected."""
        attempts = (server.connect() for server in self._servers)
        outcomes = await asyncio.gather(*attempts, return_exceptions=True)
        errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
        self._failures += [str(e) if isinstance(e, ToolError) else repr(e) for e in errors]
        opened.set_result(len(errors) < len(outcomes))
