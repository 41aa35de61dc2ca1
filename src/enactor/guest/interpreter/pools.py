"""Thread pools in a forked copy, where the pools remain but their threads do not."""

from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any
from weakref import WeakSet

from .. import cpython

_pools: WeakSet[ThreadPoolExecutor] = WeakSet()


def track() -> None:
    """Remember each pool that is made from now on."""
    stock = ThreadPoolExecutor.__init__

    @wraps(stock)
    def initialize(self: ThreadPoolExecutor, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        _pools.add(self)

    ThreadPoolExecutor.__init__ = initialize  # type: ignore[method-assign]


def revive() -> None:
    """Make each pool as new, so that it starts threads again. Work that it had queued is lost."""
    for pool in _pools:
        cpython.reset_pool(pool)
