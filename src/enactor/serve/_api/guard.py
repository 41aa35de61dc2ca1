"""What every request passes before its route: the key, the rate, and the checks of its body."""

import time
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from enactor._threads import to_thread
from enactor.serve._api import bodies
from enactor.serve._api.errors import ApiError
from enactor.serve._api.keys import Keys
from enactor.serve._api.limits import ServerLimits
from enactor.serve._api.rate import Rate

MESSAGES = "/v1/messages"
_KEYLESS = ("/health", "/openapi.json")
_PARSED_IN_PLACE = 2**18  # bytes; a larger body would hold up other requests


class Guard:
    """A route finds its caller in `request.state.owner`, and its body in `request.state.json`."""

    def __init__(self, app: ASGIApp, keys: Keys, limits: ServerLimits) -> None:
        self._app, self._keys, self._limits = app, keys, limits
        self._rate = Rate(limits.requests_per_minute)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _KEYLESS:
            await self._app(scope, receive, send)
            return
        try:
            body = await self._admit(Request(scope, receive))
        except ApiError as refusal:
            await refusal.response()(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            unread: list[Message] = [{"type": "http.request", "body": body}]

            async def receive_again() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, receive_again, send)

    async def _admit(self, request: Request) -> bytes:
        request.state.owner = self._keys.owner(request.headers)
        self._rate.spend(request.state.owner, time.monotonic())
        request.state.json = None
        if body := await bodies.read_body(request, self._limits.body_bytes):
            bodies.require_json_type(request)
            # A conversation repeats whatever code has printed, so there a NUL must pass.
            is_conversation = request.scope["path"] == MESSAGES
            parse = partial(bodies.parse, body, self._limits.nesting, allows_nul=is_conversation)
            is_small = len(body) <= _PARSED_IN_PLACE
            request.state.json = parse() if is_small else await to_thread(parse)
        return body
