"""One action's code, taken from each of Monty's suspensions to the next."""

import heapq
import math
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, tzinfo
from functools import partial
from typing import Any, TypeVar

from pydantic_monty import (
    ExternalResult,
    ExternalSettledResult,
    FunctionSnapshot,
    FutureSnapshot,
    MontyComplete,
    MontyRuntimeError,
    MontySyntaxError,
    SyncSnapshot,
)

from enactor._text import encodable
from enactor._threads import spell
from enactor.guest.wire.frames import MAX_CALLS_IN_FLIGHT
from enactor.guest.wire.tape import MAX_CLOCK_READINGS, Tape
from enactor.guest.wire.values import CannotCross, decode
from enactor.sandbox._contract import CallRequest, Outcome, Status
from enactor.sandbox._monty.values import TOOL_ERROR, from_monty, shown, to_monty
from enactor.sandbox._monty.worker import Worker

T = TypeVar("T")
Steps = Generator[CallRequest | None, None, T]  # None: nothing happened by `give_up_at`
CodeError = MontyRuntimeError | MontySyntaxError

_FUTURE: ExternalResult = {"future": ...}
_STUCK = "The code awaited what can never finish. Await a task in the action that starts it."

_SHORTEST_NAP, _LONGEST_NAP = 0.02, 3600

_MAX_ENTROPY = 2**20  # bytes in one request, which the host has to hold


class Killed(Exception):
    """The action cannot go on, and what it did to the variables must be undone."""

    def __init__(self, status: Status, cause: str | None = None) -> None:
        self.status, self.cause = status, cause


class MontyExecution:
    """The code runs only while the driving thread is inside `steps`."""

    def __init__(self, seconds: float, worker: Worker, recorded: bytes | None) -> None:
        self.tape = Tape(recorded)
        self.waits = Waits()
        self.give_up_at = math.inf
        self.killed_as: Status | None = None
        self._worker = worker
        self._lock = threading.Lock()  # an action is either killed or ended
        self._has_ended = self._has_slept = False
        self._futures: dict[int, int] = {}  # Monty's id of each, and its place in this action
        self._answer: Outcome | None = None
        self.clock = Clock(seconds, partial(self.kill, "timeout"))

    def kill(self, status: Status) -> None:
        """May come from any thread."""
        with self._lock:
            if not (self._has_ended or self.killed_as):
                self.killed_as = status
                self._worker.kill()
                self.waits.wake()

    def end(self) -> None:
        """From here on `kill` does nothing. Raises `Killed` if it came first."""
        with self._lock:
            if self.killed_as:
                raise Killed(self.killed_as)
            self._has_ended = True

    def steps(self, begin: Callable[[], SyncSnapshot]) -> Steps[Outcome | CodeError]:
        ending: Outcome | CodeError
        try:
            while not isinstance(snapshot := self._timed(begin), MontyComplete):
                begin = yield from self._serve(snapshot)
            ending = Outcome("ok", *shown(snapshot.output))
        except (MontyRuntimeError, MontySyntaxError) as error:
            if isinstance(error.exception(), MemoryError):
                raise Killed("memory") from None
            ending = Outcome("ok") if _is_clean_exit(error.exception()) else error
        yield from self._wait_until(lambda: not self.waits.unanswered)
        return self._answer or ending

    def _timed(self, turn: Callable[[], SyncSnapshot]) -> SyncSnapshot:
        with self.clock.running():
            return self._worker.interruptibly(turn)

    def _serve(self, snapshot: SyncSnapshot) -> Steps[Callable[[], SyncSnapshot]]:
        """Do what the code is suspended for, and return how to resume it."""
        assert not isinstance(snapshot, MontyComplete)
        if isinstance(snapshot, FutureSnapshot):
            return (yield from self._settle_one(snapshot))
        if isinstance(snapshot, FunctionSnapshot) and (result := (yield from self._call(snapshot))):
            if result is _FUTURE:
                self._futures[snapshot.call_id] = len(self._futures)
            return partial(snapshot.resume, result)
        # With no mounts, handler or names given to it, this refuses: a NameError, an OSError.
        return snapshot.resume_auto

    def _call(self, call: FunctionSnapshot) -> Steps[ExternalResult | None]:
        match call.is_os_function, call.function_name, call.args:
            case False, "__call_tool__", (str(name), list(args), dict(kwargs), int(line), waits):
                if self._answer:
                    return {"exception": SystemExit()}
                yield from self._ask(call.call_id, [name, args, kwargs], line)
                return (yield from self._result_of(call.call_id)) if waits else _FUTURE
            case False, "__answer__", (pair,):
                self._answer = self._answer or Outcome("ok", *shown(pair), final=True)
                return {"return_value": None}
            case True, "asyncio.sleep", (float(seconds),):
                self._has_slept = True
                self.waits.sleep(call.call_id, seconds)
                return _FUTURE
            case True, "time.sleep", (float(seconds),):
                if self.tape.recall("sleep") or self.tape.is_a_rehearsals:
                    return {"return_value": None}
                self.tape.note("sleep", True, MAX_CLOCK_READINGS)
                self.waits.sleep(call.call_id, seconds)
                return (yield from self._result_of(call.call_id))
            case True, "os.getenv", (_, default):
                return {"return_value": default}
            case True, "os.environ", _:
                return {"return_value": {}}
            case True, function, args:
                return _read_clock_or_entropy(self.tape, str(function), args)
        return None

    def _ask(self, call_id: int, call: list[Any], line: int) -> Steps[None]:
        try:
            (name, args, kwargs), size = from_monty(call)
            if len(name) >= 1024 or not 0 <= line < 2**31 or set(map(type, kwargs)) - {str}:
                raise CannotCross("the call has the wrong shape")
        except CannotCross as error:
            self.waits.settled[call_id] = tool_error(f"The arguments cannot be sent: {error}")
            return
        yield from self._wait_until(lambda: len(self.waits.unanswered) < MAX_CALLS_IN_FLIGHT)
        request = CallRequest(name, args, kwargs, line, size, self.tape.take() or None)
        self.waits.unanswered[request] = call_id
        yield request

    def _result_of(self, call_id: int) -> Steps[ExternalSettledResult]:
        yield from self._wait_until(lambda: call_id in self.waits.settled)
        return self.waits.settled.pop(call_id)

    def _settle_one(self, snapshot: FutureSnapshot) -> Steps[Callable[[], SyncSnapshot]]:
        """One at a time, oldest first: a replay then wakes the tasks in the same order."""
        pending, settled = set(snapshot.pending_call_ids), self.waits.settled
        if pending.isdisjoint(settled) and pending.isdisjoint(self.waits.known):
            raise Killed("crashed", _STUCK)
        if (call_id := self._woken_then(pending)) is not None:
            if self.waits.is_asleep(call_id):
                self.waits.end_sleep(call_id)
            return partial(snapshot.resume, {call_id: (yield from self._result_of(call_id))})
        yield from self._wait_until(lambda: not pending.isdisjoint(settled))
        call_id = next(call_id for call_id in settled if call_id in pending)
        if self._has_slept:  # else the order is that of the answers, which the journal has
            self.tape.note("woken", self._futures.get(call_id, -1), MAX_CLOCK_READINGS)
        return partial(snapshot.resume, {call_id: settled.pop(call_id)})

    def _woken_then(self, pending: set[int]) -> int | None:
        if not self._has_slept or (place := self.tape.recall("woken")) is None:
            return None
        return next((each for each in pending if self._futures.get(each) == place), None)

    def _wait_until(self, is_met: Callable[[], bool]) -> Steps[None]:
        while not is_met():
            with nullcontext() if self.waits.unanswered else self.clock.running():
                self.waits.collect(self.give_up_at)
            if self.killed_as:
                raise Killed(self.killed_as)
            if not is_met() and time.monotonic() >= self.give_up_at:
                yield None


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and not error.code


def tool_error(message: str) -> ExternalSettledResult:
    return {"exc_type": TOOL_ERROR, "message": encodable(message)}


class Waits:
    """Each is known by Monty's id of the call. `answer` and `wake` may come from any thread."""

    def __init__(self) -> None:
        self.settled: dict[int, ExternalSettledResult] = {}  # oldest first, until they are taken
        self.unanswered: dict[CallRequest, int] = {}
        self._sleeps: list[tuple[float, int]] = []  # a heap, by when they end
        self._inbox: list[tuple[CallRequest, bool, bytes]] = []
        self._news = threading.Event()

    def sleep(self, call_id: int, seconds: float) -> None:
        heapq.heappush(self._sleeps, (time.monotonic() + seconds, call_id))

    def is_asleep(self, call_id: int) -> bool:
        return call_id not in self.settled and call_id not in self.unanswered.values()

    def end_sleep(self, call_id: int) -> None:
        self._sleeps = sorted(sleep for sleep in self._sleeps if sleep[1] != call_id)
        self.settled[call_id] = {"return_value": None}

    def answer(self, request: CallRequest, ok: bool, body: bytes) -> None:
        self._inbox.append((request, ok, body))
        self.wake()

    def wake(self) -> None:
        self._news.set()

    @property
    def has_news(self) -> bool:
        return bool(self._inbox)

    @property
    def known(self) -> set[int]:
        return {*self.settled, *self.unanswered.values(), *(id_ for _, id_ in self._sleeps)}

    def collect(self, until: float) -> None:
        """Block until something may have happened, and settle all that has."""
        until = min(until, self._sleeps[0][0] if self._sleeps else math.inf)
        self._news.wait(spell(until - time.monotonic()))
        self._news.clear()
        while self._inbox:
            request, ok, body = self._inbox.pop(0)
            if request in self.unanswered:
                self.settled[self.unanswered.pop(request)] = _result(request, ok, body)
        while self._sleeps and self._sleeps[0][0] <= time.monotonic():
            self.settled[heapq.heappop(self._sleeps)[1]] = {"return_value": None}


def _result(request: CallRequest, ok: bool, body: bytes) -> ExternalSettledResult:
    if not ok:
        return tool_error(decode(body))
    try:
        return {"return_value": to_monty(decode(body))}
    except CannotCross as error:
        return tool_error(f"{request.name} ran, but its result cannot be received: {error}")


class Clock:
    """Counts only while `running`, and calls `on_expiry` from a thread of its own."""

    def __init__(self, seconds: float, on_expiry: Callable[[], None]) -> None:
        # One attribute, so that the watcher reads both at once: (seconds left, running since).
        self._reading: tuple[float, float | None] = seconds, None
        self._discarded = threading.Event()
        threading.Thread(
            target=self._watch, args=[on_expiry], name="enactor-monty-clock", daemon=True
        ).start()

    @contextmanager
    def running(self) -> Iterator[None]:
        self._reading = self._left(), time.monotonic()
        try:
            yield
        finally:
            self._reading = self._left(), None

    def discard(self) -> None:
        self._discarded.set()

    def _left(self) -> float:
        left, since = self._reading
        return left if since is None else left - (time.monotonic() - since)

    def _watch(self, on_expiry: Callable[[], None]) -> None:
        while not self._discarded.wait(min(max(self._left(), _SHORTEST_NAP), _LONGEST_NAP)):
            if self._left() <= 0:
                return on_expiry()
        return None


def _read_clock_or_entropy(
    tape: Tape, function: str, args: tuple[Any, ...]
) -> ExternalResult | None:
    """None if `function` is not one of them. The sandbox's own zone is UTC."""
    try:
        match function, args:
            case "time.time", _:
                value: object = _seconds(tape, "time")
            case "date.today", _:
                value = _now(tape, UTC).date()
            case "datetime.now", (tzinfo() as zone,):
                value = _now(tape, zone)
            case "datetime.now", _:
                value = _now(tape, UTC).replace(tzinfo=None)
            case "os.urandom", (int(size),):
                if size > _MAX_ENTROPY:
                    raise ValueError(f"os.urandom gives at most {_MAX_ENTROPY:,} bytes at a time")
                value = tape.settle(f"urandom {size}", os.urandom(size))
            case _:
                return None
    except (ValueError, OverflowError, OSError) as error:
        return {"exception": ValueError(str(error))}
    return {"return_value": value}


def _seconds(tape: Tape, key: str) -> float:
    seconds: float = tape.settle(key, time.time(), MAX_CLOCK_READINGS)
    return seconds


def _now(tape: Tape, zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(_seconds(tape, "now"), zone)
