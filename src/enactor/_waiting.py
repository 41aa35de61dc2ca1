"""Waits that Ctrl-C can always end.

Python runs a signal's handler in the main thread, between two instructions. A signal does not
wake that thread if it comes just before a wait, if another thread receives it, or on Windows. So
the main thread waits in short spells.
"""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

_MAIN_THREAD_SPELL = 0.1
_LONGEST_SPELL = 3600.0  # the system's calls overflow on an endless timeout


def spell(seconds: float = _LONGEST_SPELL) -> float:
    """How much of a wait of `seconds` this thread may spend in one call."""
    is_main = threading.current_thread() is threading.main_thread()
    return min(seconds, _MAIN_THREAD_SPELL if is_main else _LONGEST_SPELL)


def wait_in_spells(wait: Callable[[float], object], timeout: float | None = None) -> None:
    """Call `wait`, such as an event's, until it returns true or `timeout` has passed."""
    left = float("inf") if timeout is None else timeout
    give_up = time.monotonic() + left
    while not wait(spell(left)) and (left := give_up - time.monotonic()) > 0:
        pass


def result_of(future: Future[T]) -> T:
    while not future.done():
        with suppress(TimeoutError):  # `result` would mix this up with the work's own
            future.exception(spell())
    return future.result()


def next_in(items: queue.SimpleQueue[T]) -> T:
    while True:
        with suppress(queue.Empty):
            return items.get(timeout=spell())
