"""How every server runs uvicorn."""

import contextlib
from collections.abc import Iterator
from typing import Any

import uvicorn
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
