"""What the viewer, the MCP server and the REST interface share of serving HTTP."""

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp


def web_config(app: ASGIApp, **options: Any) -> uvicorn.Config:
    """Plain HTTP, with no log of requests and no trust in forwarding headers."""
    return uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        **options,
    )


class SignalFreeServer(uvicorn.Server):
    """It leaves signals to the command, which has sandboxes to close."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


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
