"""What code reads that differs from run to run: the clock, entropy and directory listings.

The clock and sleep go through the tape. Secrets are real entropy, recorded as it is read. The
global generators of `random` and numpy are seeded once, from entropy that the session's first
action records. Listings are by name, since the order of a file system is not repeatable.
"""

import os
import random
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, tzinfo
from functools import partial, wraps
from importlib import import_module
from typing import Any, Self

from ... import cpython
from ...wire.tape import MAX_CLOCK_READINGS, Tape
from . import recorder, strands
from .patching import replace_class_method, replace_function

_WALL_CLOCKS = ("time", "clock_gettime")
_STEADY_CLOCKS = ("monotonic", "perf_counter", "process_time", "thread_time")
_real_time, _real_time_ns = time.time, time.time_ns
_from_timestamp = vars(datetime)["fromtimestamp"]
_leads: dict[str, float] = {}  # how far each replayed steady clock was ahead of the real one

_SEED_BYTES, _NUMPY_SEED_BYTES = 32, 16


def install() -> None:
    _install_clock()
    _install_entropy()
    _install_listings()


def _install_clock() -> None:
    for names, read in ((_WALL_CLOCKS, _read), (_STEADY_CLOCKS, _read_steady)):
        for name in (*names, *(f"{name}_ns" for name in names)):
            replace_function(time, name, read)
    for name in ("localtime", "gmtime", "ctime"):
        replace_function(time, name, _of_seconds)
    replace_function(time, "asctime", partial(_of_fields, 0))
    replace_function(time, "strftime", partial(_of_fields, 1))
    replace_function(time, "sleep", _sleep)
    replace_class_method(date, "today", _today)
    replace_class_method(datetime, "now", _now)
    replace_class_method(datetime, "utcnow", _utcnow)


def _read(stock: Callable[..., Any], *args: Any) -> Any:
    fresh = stock(*args)
    if place := recorder.place(stock.__name__):
        return place[0].settle(place[1], fresh, MAX_CLOCK_READINGS)
    return fresh


def _read_steady(stock: Callable[[], float]) -> float:
    """It must not go back when the tape ends, though the process or the machine is another."""
    name, real = stock.__name__, stock()
    if not (place := recorder.place(name)):
        return real
    fresh = real + _leads.get(name, 0)
    reading: float = place[0].settle(place[1], fresh, MAX_CLOCK_READINGS)
    if reading > fresh:
        _leads[name] = reading - real
    return reading


def _of_seconds(stock: Callable[[float], Any], seconds: float | None = None, /) -> Any:
    return stock(_read(_real_time) if seconds is None else seconds)


def _of_fields(position: int, stock: Callable[..., str], *args: Any) -> str:
    return stock(*args, time.localtime()) if len(args) == position else stock(*args)


def _sleep(stock: Callable[[float], None], seconds: float, /) -> None:
    place = recorder.place("sleep")
    if place and place[0].is_a_rehearsals and not strands.may_be_waiting_for_others():
        return
    if place and place[0].recall(place[1]):
        if strands.may_be_waiting_for_others():
            stock(seconds)
        return
    stock(seconds)  # one that raises is not recorded, and so not skipped
    if place and place[0] is recorder.tape:
        place[0].note(place[1], True, MAX_CLOCK_READINGS)


def _today(cls: type[date]) -> date:
    return cls.fromtimestamp(_read(_real_time))


def _now(cls: type[datetime], tz: tzinfo | None = None) -> datetime:
    now: datetime = _from_timestamp(cls, _read(_real_time_ns) // 1000 / 1e6, tz)
    return now


def _utcnow(cls: type[datetime]) -> datetime:
    return _now(cls, UTC).replace(tzinfo=None)


_real_urandom = os.urandom
_numpy_seed = b""  # empty until the session is seeded
_state_at_fork: Any = None


def _install_entropy() -> None:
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


def state() -> tuple[Any, ...]:
    """Of the clocks and the global generators, to be saved with the variables."""
    clocks = (name + unit for name in _STEADY_CLOCKS for unit in ("", "_ns"))
    numpy = sys.modules.get("numpy.random")
    steady = {name: getattr(time, name)() + _leads.get(name, 0) for name in clocks}
    return steady, random.getstate(), _numpy_seed, numpy and numpy.get_state(legacy=False)


def take_up(saved: tuple[Any, ...]) -> None:
    global _numpy_seed
    steady, generator, _numpy_seed, numpys = saved
    _leads.update({name: max(then - getattr(time, name)(), 0) for name, then in steady.items()})
    random.setstate(generator)
    if numpys:
        import_module("numpy.random").set_state(numpys)
    elif preloaded := sys.modules.get("numpy.random"):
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


def _install_listings() -> None:
    replace_function(os, "listdir", _listdir)
    replace_function(os, "scandir", _scandir)
    os.supports_fd.update((os.listdir, os.scandir))


def _listdir(stock: Callable[..., list[Any]], *args: Any, **kwargs: Any) -> list[Any]:
    names = stock(*args, **kwargs)
    return names if recorder.tape is None else sorted(names)


def _scandir(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    entries = stock(*args, **kwargs)
    if recorder.tape is None:
        return entries
    with entries:
        return ScandirIterator(sorted(entries, key=lambda entry: entry.name))


class ScandirIterator:
    def __init__(self, entries: Iterable[os.DirEntry[Any]]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> os.DirEntry[Any]:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
