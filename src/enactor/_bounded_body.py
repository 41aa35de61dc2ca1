"""An end to HTTP responses that have none of their own."""

from collections.abc import AsyncIterator

import httpx2


class BodyTooLong(httpx2.RequestError):
    pass


def bound(response: httpx2.Response, limit: int) -> None:
    """Call from a response hook. Over `limit` bytes, sent or unpacked, raise `BodyTooLong`."""
    if not isinstance(response.stream, httpx2.AsyncByteStream):
        return
    response.stream = _Bounded(response.stream, limit)
    if encoding := response.headers.pop("content-encoding", None):
        headers = {"content-encoding": encoding}
        packed = httpx2.Response(200, headers=headers, stream=response.stream)
        response.stream = _Bounded(_Unpacked(packed), limit)


class _Unpacked(httpx2.AsyncByteStream):
    def __init__(self, packed: httpx2.Response) -> None:
        self._packed = packed

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._packed.aiter_bytes()

    async def aclose(self) -> None:
        await self._packed.aclose()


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
