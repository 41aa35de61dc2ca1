"""The event loop on which providers are asked.

An SDK imports, builds its parsers and loads certificates as it goes, for seconds in all. Here none
of that holds up the caller's loop, and every caller shares the same connections.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from enactor._background_loop import BackgroundLoop
from enactor._threads import CallerContext, spawn

T = TypeVar("T")
OnText = Callable[[str], None]


class _State:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.background: BackgroundLoop | None = None


_state = _State()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_state.__init__)  # type: ignore[misc]


def request_loop() -> asyncio.AbstractEventLoop:
    """No tool or other code of the user's runs on it, so none can block it."""
    with _state.lock:
        _state.background = _state.background or BackgroundLoop(spawn, lambda: None)
        return _state.background.loop


async def on_request_loop(
    work: Callable[[OnText | None], Awaitable[T]], on_text: OnText | None = None
) -> T:
    """Await `work` there. `on_text` is still called in this loop, and cancelling stops both."""
    here = asyncio.get_running_loop()
    texts: asyncio.Queue[str | None] = asyncio.Queue()

    def post(text: str | None) -> None:
        with suppress(RuntimeError):  # this loop has closed
            here.call_soon_threadsafe(texts.put_nowait, text)

    outcome = CallerContext(request_loop()).submit(work(post if on_text else None))
    outcome.add_done_callback(lambda _: post(None))
    try:
        while (text := await texts.get()) is not None and on_text:
            on_text(text)
        return outcome.result()
    finally:
        outcome.cancel()
