"""Entropy, through the tape.

Secrets are real entropy, recorded as it is read. The global generators of `random` and numpy are
seeded once, from entropy that the session's first action records.
"""

import os
import random
import sys
import uuid
from collections.abc import Callable
from functools import wraps
from typing import Any

from ... import cpython
from ...wire.tape import Tape
from . import recorder
from .patching import replace_function

_SEED_BYTES, _NUMPY_SEED_BYTES = 32, 16
_real_urandom = os.urandom
_numpy_seed = b""  # empty until the session is seeded
_state_at_fork: Any = None


def install() -> None:
    replace_function(os, "urandom", _urandom)
    replace_function(uuid, "uuid1", _uuid1)
    stock_seed = random.Random.seed

    @wraps(stock_seed)
    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        stock_seed(self, int.from_bytes(os.urandom(_SEED_BYTES)) if a is None else a, version)

    random.Random.seed = seed  # type: ignore[method-assign]
    cpython.rebind_random()
    # The stock generator of names starts afresh when the pid changes, as it does in a rollback.
    cpython.draw_temporary_names_from(random.SystemRandom())
    os.register_at_fork(before=_save_state, after_in_child=_restore_state)


def seed_once(tape: Tape) -> None:
    global _numpy_seed
    if _numpy_seed:
        return
    seed = tape.settle("seed", _real_urandom(_SEED_BYTES + _NUMPY_SEED_BYTES))
    random.seed(int.from_bytes(seed[:_SEED_BYTES]))
    _numpy_seed = seed[_SEED_BYTES:]
    if preloaded := sys.modules.get("numpy.random"):
        preloaded.set_state(preloaded.MT19937(int.from_bytes(_numpy_seed)).state)


def _urandom(stock: Callable[[int], bytes], size: int, /) -> Any:
    fresh = stock(size)
    if place := recorder.place(f"urandom {len(fresh)}"):
        return place[0].settle(place[1], fresh)
    return _numpy_seed if len(fresh) == len(_numpy_seed) and _is_seeding_numpy() else fresh


def _is_seeding_numpy() -> bool:
    """numpy makes its global generator while it is imported, which keeps it off the tape."""
    module = sys.modules.get("numpy.random.mtrand")
    is_unfinished = module is not None and not hasattr(module, "_rand")
    return is_unfinished and recorder.is_importing(cpython.frame_at())


def _uuid1(stock: Callable[..., uuid.UUID], *args: Any, **kwargs: Any) -> uuid.UUID:
    fresh = stock(*args, **kwargs)  # it may come from libuuid, with a clock of its own
    if place := recorder.place("uuid1"):
        return uuid.UUID(bytes=place[0].settle(place[1], fresh.bytes), is_safe=fresh.is_safe)
    return fresh


def _save_state() -> None:
    """`random` reseeds itself in a child. A fork between actions is a checkpoint, and must not."""
    global _state_at_fork
    is_checkpoint = _numpy_seed and recorder.tape is None and not recorder.is_child
    _state_at_fork = random.getstate() if is_checkpoint else None


def _restore_state() -> None:
    if _state_at_fork:
        random.setstate(_state_at_fork)
