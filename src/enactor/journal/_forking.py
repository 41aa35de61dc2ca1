"""Keeping a process's open journals sound across a fork."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable


def guard_forks(
    guards: Callable[[], Iterable[contextlib.AbstractContextManager[object]]],
    in_child: Callable[[], None],
) -> None:
    """Hold `guards` during each fork. A child calls `in_child` before it lets go of them.

    Each guard is entered before the next is asked for, so a lock can come ahead of what it guards.
    """
    forking = threading.local()

    def before() -> None:
        forking.held = held = contextlib.ExitStack()
        for guard in guards():
            held.enter_context(guard)

    def after() -> None:
        forking.held.close()

    def after_in_child() -> None:
        in_child()
        after()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=after, after_in_child=after_in_child)
