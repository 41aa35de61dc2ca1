"""Keeping the journal and the sandboxes from holding up the event loop."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from enactor import _threads

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


async def off_loop(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Not asyncio's small pool, which a few slow pieces of work would fill."""
    return await _threads.in_thread(lambda _: work(*arguments), interrupt=lambda _: None)
