"""Clients' connections: those that stall are dropped, and strangers make way when there are many.

uvicorn times only the rest between two requests, and accepts for as long as it has descriptors.
"""

import asyncio
import contextlib
import json
import struct
import sys
from collections.abc import AsyncIterator
from typing import Any

import h11
from starlette.types import Scope
from uvicorn.protocols.http.h11_impl import H11Protocol

from enactor.serve._http.errors import ApiError

LEAST_BYTES_A_SECOND = 500
_LOOKS = 4  # at a connection, in each `stall_seconds`
_STRANGERS_SHARE = 8  # one in so many connections is kept for clients that are yet to show a key


class Patience:
    """How long a client may still keep the server waiting. The bytes that it moves buy time."""

    def __init__(self, seconds: float) -> None:
        self._most = self._left = seconds

    def renew(self) -> None:
        self._left = self._most

    def credit(self, moved: int) -> None:
        self._left = min(self._most, self._left + moved / LEAST_BYTES_A_SECOND)

    def outlasts(self, seconds: float) -> bool:
        self._left -= seconds
        return self._left >= 0


class Connections:
    """Those of one server. For its event loop alone."""

    def __init__(self, most: int, stall_seconds: float) -> None:
        self.most, self.stall_seconds = _within_open_files(most), stall_seconds
        # So few at a time that each is heard before those behind it can push it out.
        self.accepted_at_once = max(1, self.most // _STRANGERS_SHARE // 8)
        self.most_requests = max(1, self.most - 2 * self.most // _STRANGERS_SHARE)
        self._open: set[Connection] = set()
        # Those on which no request with a key is in progress, the oldest first.
        self._strangers: dict[Connection, None] = {}
        self._resting: dict[Connection, None] = {}

    def add(self, connection: "Connection") -> None:
        self._open.add(connection)
        self._strangers[connection] = None
        if len(self._open) > self.most:
            are_few = len(self._strangers) <= max(1, self.most // _STRANGERS_SHARE)
            next(iter(self._resting if are_few and self._resting else self._strangers)).drop()

    def protect(self, connection: "Connection") -> None:
        self._strangers.pop(connection, None)
        self._resting.pop(connection, None)

    def rest(self, connection: "Connection") -> None:
        if connection in self._open:
            self._resting[connection] = None

    def remove(self, connection: "Connection") -> None:
        self.protect(connection)
        self._open.discard(connection)


class Connection(H11Protocol):
    """Its clock runs only while the server waits for the client, never the other way round.

    Time is counted in looks, so that a busy server does not blame its own delays on a client.
    """

    def __init__(self, all_open: Connections, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self.app_state = {**self.app_state, "connection": self}
        self._all, self._patience = all_open, Patience(all_open.stall_seconds)
        self._interval = all_open.stall_seconds / _LOOKS
        self._unread = self._requests = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Nothing is added to a backlog, so whatever it loses, the client has read.
        transport.set_write_buffer_limits(0)
        self._next_look = self.loop.call_later(self._interval, self._look)
        self._all.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_look.cancel()
        self._all.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        cycle, was_resting = self.cycle, self.timeout_keep_alive_task is not None
        if self.conn.their_state is h11.SEND_BODY:  # a head gains no time by trickling
            self._patience.credit(len(data))
        super().data_received(data)
        if (was_resting or self.cycle is not cycle) and not self.flow.write_paused:
            self._patience.renew()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread = self._count_unread()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._patience.renew()

    def drop(self) -> None:
        self._all.remove(self)
        self.transport.abort()

    @contextlib.asynccontextmanager
    async def admitted(self) -> AsyncIterator[None]:
        self._requests += 1  # the next may begin while this one's response is still being read
        self._all.protect(self)
        try:
            yield
            await self.flow.drain()
        finally:
            self._requests -= 1
            if not self._requests:
                self._all.rest(self)

    def _look(self) -> None:
        self._next_look = self.loop.call_later(self._interval, self._look)
        if self.flow.write_paused:
            before, self._unread = self._unread, self._count_unread()
            self._patience.credit(max(0, before - self._unread))
        elif not self._awaits_request():
            self._patience.renew()
            return
        if not self._patience.outlasts(self._interval):
            self._say_why()
            self.drop()

    def _awaits_request(self) -> bool:
        if self.conn.their_state is h11.IDLE:
            return self.timeout_keep_alive_task is None
        return self.conn.their_state is h11.SEND_BODY and not self.flow.read_paused

    def _count_unread(self) -> int:
        """With the kernel's megabytes, behind which a slow reader would seem to stand still."""
        unread = self.transport.get_write_buffer_size()
        if sys.platform == "linux":
            import fcntl
            import termios

            with contextlib.suppress(OSError, ValueError):
                descriptor = self.transport.get_extra_info("socket").fileno()
                unread += struct.unpack("i", fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))[0]
        return unread

    def _say_why(self) -> None:
        has_half_a_head = self.conn.our_state is h11.IDLE and self.conn.trailing_data[0]
        if has_half_a_head or self.conn.our_state is h11.SEND_RESPONSE:
            cause = "The request came too slowly, and nothing of it was run. Send it again."
            body = json.dumps(ApiError(408, cause).body())
            self.transport.write(
                "HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n{body}".encode()
            )


def admitted(scope: Scope) -> contextlib.AbstractAsyncContextManager[None]:
    """Around a request that has shown its key. It ends once the response has been taken."""
    connection: Connection = scope["state"]["connection"]
    return connection.admitted()


def _within_open_files(wanted: int) -> int:
    """Half of the process's descriptors are left for sandboxes, tools and the journal."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if not 0 <= soft < 2 * wanted:
        return wanted
    raised = 2 * wanted if hard == resource.RLIM_INFINITY else min(2 * wanted, hard)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    return soft // 2
