"""An end to HTTP responses that have none of their own."""

from collections.abc import AsyncIterator

import httpx2


class BodyTooLong(httpx2.RequestError):
    pass


def bound(response: httpx2.Response, limit: int) -> None:
    """Call from a response hook. Reading more than `limit` bytes then raises `BodyTooLong`."""
    if isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _Bounded(response.stream, limit)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, limit: int) -> None:
        self._stream, self._limit = stream, limit

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > self._limit:
                raise BodyTooLong(f"the response went on past {self._limit:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
