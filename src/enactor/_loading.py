"""Keeping the garbage collector from going over large imports again and again."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator

_is_paused = False
_has_users_code = False


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """For imports, which make many objects that last and next to no garbage."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    known = len(sys.modules)
    _is_paused = True
    gc.disable()
    try:
        yield
    finally:
        # Unfreezing puts all in the oldest generation, which would else take three passes. It must
        # not undo an application's own freeze, nor keep young garbage from ever being collected.
        if len(sys.modules) > known and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        _resume()


def _resume() -> None:
    global _is_paused
    gc.enable()
    _is_paused = False


if hasattr(os, "register_at_fork"):
    # The thread that was loading is not copied.
    os.register_at_fork(after_in_child=lambda: _resume() if _is_paused else None)


def note_users_code() -> None:
    global _has_users_code
    _has_users_code = True


def skip_teardown() -> None:
    """For the end of a command. Taking an SDK's classes apart is a fifth of a short run.

    It is done anyway for a user's code, which may count on it to close a file.
    """
    if _has_users_code:
        gc.disable()  # spares one pass; those that finalize the modules run regardless
    else:
        gc.freeze()
