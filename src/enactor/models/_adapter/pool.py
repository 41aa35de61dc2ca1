"""One pool of HTTP connections for each event loop, closed when that loop shuts down."""

import asyncio
from collections.abc import AsyncGenerator

import httpx2

from enactor._bounded_body import bound

MAX_RESPONSE_BYTES = 256 * 2**20  # a stream takes a few hundred for each token
TIMEOUT = httpx2.Timeout(600, connect=5)
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100, keepalive_expiry=60)

# A connection belongs to the loop that opened it. Each entry also keeps its owner alive.
_pools: dict[
    asyncio.AbstractEventLoop, tuple[httpx2.AsyncClient, AsyncGenerator[httpx2.AsyncClient]]
] = {}


async def pool_of_running_loop() -> httpx2.AsyncClient:
    """The pool that all models share on this loop. It holds no key."""
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        _forget_closed_loops()
        owner = _own_pool(loop)
        _pools[loop] = await anext(owner), owner
    return _pools[loop][0]


async def _own_pool(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[httpx2.AsyncClient]:
    # A loop has no shutdown hook, but it does close the async generators suspended on it.
    pool = httpx2.AsyncClient(timeout=TIMEOUT, limits=_LIMITS, event_hooks={"response": [_bound]})
    try:
        yield pool
    finally:
        _pools.pop(loop, None)
        await pool.aclose()


async def _bound(response: httpx2.Response) -> None:
    bound(response, MAX_RESPONSE_BYTES)


def _forget_closed_loops() -> None:
    """Let go of the loops that were closed by hand, without `shutdown_asyncgens`."""
    for loop in _pools.copy():
        if loop.is_closed():
            _pools.pop(loop, None)
