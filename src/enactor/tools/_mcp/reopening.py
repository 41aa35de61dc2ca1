"""A server's stream of list changes is opened again however often it drops."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2
from mcp.client.oauth import OAuthError

_FIRST_SECONDS, _GROWTH, _LONGEST_SECONDS = 0.05, 1.4, 30
_PASSING_STATUSES = (408, 409, 429)  # 409: the server has yet to notice that the last one dropped


class Backoff:
    """The wait between streams grows while they are short, and starts afresh after a long one."""

    def __init__(self) -> None:
        self._seconds, self._opened = _FIRST_SECONDS, time.monotonic()

    async def wait(self) -> None:
        if time.monotonic() - self._opened > _LONGEST_SECONDS:
            self._seconds = _FIRST_SECONDS
        await asyncio.sleep(self._seconds)
        self._seconds = min(self._seconds * _GROWTH, _LONGEST_SECONDS)
        self._opened = time.monotonic()


class ReopeningClient(httpx2.AsyncClient):
    """Before protocol 2026-07-28, changes come on a GET stream.

    The SDK gives that up at its second failure, but always reopens one that has merely ended. So
    here its failures are ends.
    """

    def __init__(self, on_reopened: Callable[[], None], **options: Any) -> None:
        super().__init__(**options)
        self._on_reopened, self._backoff = on_reopened, Backoff()
        self._listener: object = None  # the SDK's task for that stream

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        is_again = asyncio.current_task() is self._listener
        # Any other GET resumes the answer to a call.
        if not is_again and (request.method != "GET" or "last-event-id" in request.headers):
            return await super().send(request, **options)
        self._listener = asyncio.current_task()
        if is_again:
            await self._backoff.wait()
        with contextlib.suppress(httpx2.TransportError, OAuthError):
            response = await super().send(request, **options)
            if not (response.is_server_error or response.status_code in _PASSING_STATUSES):
                until_dropped(response)
                if is_again and response.is_success:
                    self._on_reopened()
                return response
            await response.aclose()
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, request=request)


def until_dropped(response: httpx2.Response, on_end: Callable[[], None] = lambda: None) -> None:
    """Have a drop of its stream read as the end."""
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _UntilDropped(response.stream, on_end)


class _UntilDropped(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with contextlib.suppress(httpx2.TransportError):
            async for chunk in self._stream:
                yield chunk
        self._on_end()

    async def aclose(self) -> None:
        await self._stream.aclose()
