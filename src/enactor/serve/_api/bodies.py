"""A request's body: read within the limit, and parsed as strict JSON."""

import itertools
import json
import math
import re
from typing import Any, NoReturn

from starlette.requests import Request

from enactor.serve._api.errors import ApiError

_MOST_DIGITS = 1000
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 and -1, as signed bytes
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[{]}"'))
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_PAIR = re.compile(rb"\\u[dD][89abAB]..\\u[dD][c-fC-F]")


async def read_body(request: Request, most: int) -> bytes:
    too_large = ApiError(
        413,
        f"The body is over the limit of {most:,} bytes. Send less, or raise `body_bytes` in "
        "[serve].",
    )
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise too_large
    return bytes(body)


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
