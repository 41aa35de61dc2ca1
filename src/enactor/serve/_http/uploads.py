"""Reading requests' bodies, within a bound on the memory that they take together."""

import contextlib
import gc
from collections.abc import Callable

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from enactor.serve._http.capacity import Capacity, advice
from enactor.serve._http.connections import admitted
from enactor.serve._http.errors import ApiError

UNCOUNTED_BYTES = 2**16  # of each body, so that uploads hold up no approval
_LARGEST_AT_ONCE = 8
_LEAST_ROOM = 256 * 2**20  # a lower limit on each body is no reason to serve fewer conversations


class Uploads:
    """Those of one server. For its event loop alone."""

    def __init__(self, body_bytes: int, keys: int = 1, setting: str | None = None) -> None:
        self._body_bytes, self._setting = body_bytes, setting
        self._most = max(_LARGEST_AT_ONCE * body_bytes, _LEAST_ROOM)
        self._room = Capacity(self._most, keys, noun="uploaded byte", setting=setting)
        self._uncollected = 0

    async def read(self, request: Request, owner: str, held: contextlib.ExitStack) -> bytes:
        """The body counts against its owner until `held` is closed."""
        declared = self._checked(int(request.headers.get("content-length", 0)))
        body, room = bytearray(), UNCOUNTED_BYTES
        async for chunk in request.stream():
            if (size := self._checked(len(body) + len(chunk))) > room:
                # All at once if the length is known, so that no upload is refused half-way.
                more = (declared if size <= declared else min(2 * size, self._body_bytes)) - room
                held.callback((await self._room.take(owner, more)).release)
                held.callback(self._collect, more)
                room += more
            body += chunk
        return bytes(body)

    async def pass_on(
        self,
        app: ASGIApp,
        scope: Scope,
        receive: Receive,
        send: Send,
        refusal: Callable[[ApiError], ASGIApp],
    ) -> None:
        """For a server with one key: read the body within the bounds, then let `app` have it."""
        with contextlib.ExitStack() as held:
            async with admitted(scope):
                try:
                    body = await self.read(Request(scope, receive), "", held)
                except ApiError as error:
                    await refusal(error)(scope, receive, send)
                except ClientDisconnect:
                    pass
                else:
                    await app(scope, replaying(body, receive), send)

    def _checked(self, size: int) -> int:
        if size > self._body_bytes:
            cause = f"The body is over the limit of {self._body_bytes:,} bytes."
            raise ApiError(413, f"{cause} {advice('Send less', self._setting)}")
        return size

    def _collect(self, size: int) -> None:
        """A failure's traceback keeps its body in a cycle, and Python collects by count alone."""
        self._uncollected += size
        if self._uncollected >= self._most // 2:
            self._uncollected = 0
            gc.collect()


def replaying(body: bytes, receive: Receive) -> Receive:
    """For an application that reads the body again."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again
