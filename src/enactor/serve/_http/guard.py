"""What a request passes before its route: the key, the rate, and the checks of its body."""

import contextlib
import hashlib
import itertools
import json
import math
import re
import secrets
import time
from collections.abc import Iterable
from functools import partial
from typing import Any, NoReturn

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from enactor._text import counted
from enactor._threads import to_thread
from enactor.serve._http.capacity import Capacity
from enactor.serve._http.connections import admitted
from enactor.serve._http.errors import ApiError
from enactor.serve._http.limits import ServerLimits
from enactor.serve._http.uploads import Uploads, replaying

_ROUNDS = 100_000  # an owner's id is stored, so guessing a key from it should be slow


def bearer_key(headers: Headers) -> str:
    """Empty if the request has none."""
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key if scheme.lower() == "bearer" else ""


def digest_of_key(key: str) -> bytes:
    """Of one length, so that comparing tells nothing of the key's."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()


def digest_of_header(value: str) -> bytes:
    """Equal to `digest_of_key` of the key whose bytes were sent."""
    return hashlib.sha256(value.strip().encode("latin-1")).digest()


class Keys:
    def __init__(self, keys: Iterable[str]) -> None:
        self._owners = {digest_of_key(key): _owner_id(key) for key in keys}

    def __len__(self) -> int:
        return len(self._owners)

    def owner(self, headers: Headers) -> str:
        """An id for the request's key, which is the same after a restart."""
        # An SDK may send both, one of them left over in its environment.
        given = [headers.get("x-api-key", ""), bearer_key(headers)]
        found = [
            owner
            for digest in map(digest_of_header, given)
            for known, owner in self._owners.items()
            if secrets.compare_digest(known, digest)
        ]
        if not found:
            raise ApiError(
                401,
                f"The key is {'wrong' if any(given) else 'missing'}. Send one from the server's "
                "ENACTOR_API_KEY, as `x-api-key: KEY` or `Authorization: Bearer KEY`.",
                headers={"WWW-Authenticate": "Bearer"},
            )
        return found[0]


def _owner_id(key: str) -> str:
    """Stored with runs, so it must never change."""
    raw = key.encode(errors="surrogateescape")
    return hashlib.pbkdf2_hmac("sha256", raw, b"enactor serve", _ROUNDS, 16).hex()


class Rate:
    """A bucket for each owner, which holds a minute's requests and refills evenly."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._buckets: dict[str, tuple[float, float]] = {}  # what was left, and when

    def spend(self, owner: str, now: float) -> None:
        most, per_second = self._per_minute, self._per_minute / 60
        left, then = self._buckets.get(owner, (most, now))
        left = min(most, left + (now - then) * per_second)
        if left < 1:
            raise ApiError(
                429,
                f"This key is over its rate limit of {counted(most, 'request')} a minute. Wait, "
                "or raise `requests_per_minute` in [serve].",
                retry_after=math.ceil((1 - left) / per_second),
            )
        self._buckets[owner] = (left - 1, now)


_MOST_DIGITS = 1000
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 and -1, as signed bytes
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[{]}"'))
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_PAIR = re.compile(rb"\\u[dD][89abAB]..\\u[dD][c-fC-F]")


def require_json_type(request: Request) -> None:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/json":
        raise ApiError(415, "The body must be JSON, sent with `Content-Type: application/json`.")
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise ApiError(415, "Send the body uncompressed, with no Content-Encoding.")


def parse(body: bytes, deepest: int, *, allows_nul: bool = False) -> Any:
    # With these masked, every quote opens or closes a string, and every backslash escapes.
    masked = body.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    if _is_deeper(masked, deepest):
        raise ApiError(
            413,
            f"The body's nesting is over the limit of {deepest} levels. Flatten it, or raise "
            "`nesting` in [serve].",
        )
    try:
        value = json.loads(
            body.decode(), parse_constant=_not_finite, parse_float=_float, parse_int=_int
        )
    except UnicodeDecodeError as error:
        _refuse(f"it is not UTF-8, at byte {error.start:,}")
    except json.JSONDecodeError as error:
        _refuse(str(error))
    if _SURROGATE.search(_PAIR.sub(b"", masked)):
        _refuse("a string has a lone surrogate, which is half of a character")
    if not allows_nul and b"\\u0000" in masked:
        raise ApiError(400, "A string in the body has a NUL character (\\u0000). Remove it.")
    return value


def _is_deeper(masked: bytes, deepest: int) -> bool:
    pieces = masked.translate(_STEPS, _NOT_STRUCTURE).split(b'"')
    steps = memoryview(b"".join(pieces[::2])).cast("b")
    return any(map(deepest.__lt__, itertools.accumulate(steps)))


def _int(text: str) -> int:
    if len(text) > _MOST_DIGITS:
        _refuse(f"an integer has over {_MOST_DIGITS:,} digits. Send it as a string")
    return int(text)


def _float(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _not_finite("a number so large")


def _not_finite(what: str) -> NoReturn:
    _refuse(f"JSON cannot hold {what}. Send null or a string")


def _refuse(cause: str) -> NoReturn:
    raise ApiError(400, f"The body is not valid JSON: {cause}.") from None


MESSAGES, COUNT_TOKENS = "/v1/messages", "/v1/messages/count_tokens"
_KEYLESS = ("/health", "/openapi.json")
_PARSED_IN_PLACE = 2**18  # bytes; a larger body would hold up other requests


class Guard:
    """A route finds its caller in `request.state.owner`, and a conversation in `.json` there."""

    def __init__(self, app: ASGIApp, keys: Keys, limits: ServerLimits, most_requests: int) -> None:
        self._app, self._keys, self._limits = app, keys, limits
        self._rate = Rate(limits.requests_per_minute)
        self._requests = Capacity(
            most_requests, len(keys), noun="open request", setting="connections"
        )
        self._uploads = Uploads(limits.body_bytes, len(keys), "body_bytes")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _KEYLESS:
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            request.state.owner = owner = self._keys.owner(request.headers)
            self._rate.spend(owner, time.monotonic())
            slot = await self._requests.take(owner)
        except ApiError as refusal:
            await refusal.response()(scope, receive, send)
            return
        with contextlib.ExitStack() as held:
            held.callback(slot.release)
            async with admitted(scope):
                await self._pass_on(request, send, held)

    async def _pass_on(self, request: Request, send: Send, held: contextlib.ExitStack) -> None:
        scope, receive = request.scope, request.receive
        try:
            body = await self._uploads.read(request, request.state.owner, held)
            request.state.json = await self._check(request, body) if body else None
        except ApiError as refusal:
            await refusal.response()(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            held.callback(delattr, request.state, "json")  # an idle connection keeps its state
            await self._app(scope, replaying(body, receive), send)

    async def _check(self, request: Request, body: bytes) -> Any:
        """Returns a conversation. FastAPI parses any other body for itself."""
        require_json_type(request)
        # A conversation repeats whatever code has printed, so there a NUL must pass.
        is_conversation = request.scope["path"] in (MESSAGES, COUNT_TOKENS)
        read = partial(parse, body, self._limits.nesting, allows_nul=is_conversation)
        value = read() if len(body) <= _PARSED_IN_PLACE else await to_thread(read)
        return value if is_conversation else None
