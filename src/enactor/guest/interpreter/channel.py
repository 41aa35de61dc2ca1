"""The worker's end of its socket to the host.

There is no reader thread, so the worker can be forked between actions. A thread that needs a reply
takes the baton, reads, and delivers whatever arrives. Others sleep on a lock of their own until
their reply is in or the baton is handed to them.
"""

import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from ..wire.frames import MAX_CALLS_IN_FLIGHT, MAX_HOST_FRAME, Frame, FrameReader, Kind, frame
from ..wire.tape import Tape
from ..wire.values import Malformed, decode

_READ_SIZE = 64 * 1024  # below malloc's mmap threshold, so that a read maps no memory
_CALL_NUMBERS = 2**32


class ToolError(Exception):
    """A tool call failed, was invalid, or was denied."""

    __module__ = "builtins"  # where the model finds it, and how tracebacks and pickle name it


class Answered(SystemExit):
    """Unwinds the action after `final_answer`.

    As a SystemExit it passes `except Exception` and stops an event loop.
    """


def end_threads_quietly() -> None:
    """Print no traceback for a thread that `Answered` ends."""
    stock = threading.excepthook

    def excepthook(args: threading.ExceptHookArgs) -> None:
        if args.exc_type is not Answered:
            stock(args)

    threading.excepthook = excepthook


_real_monotonic = time.monotonic  # from before the clocks go through the tape


class CallReply:
    """The host's answer to one call. `body` is None until it arrives."""

    __slots__ = ("body", "failed", "hint", "listeners")

    def __init__(self) -> None:
        self.body: bytes | None = None
        self.failed = False
        self.hint: object = None  # the type that the code asked for, if it did
        self.listeners: list[Callable[[], object]] = []


class Channel:
    """Actions in, calls out. The process exits when the socket ends or breaks.

    Invariants: calls go out in the order they were made and only during an action; replies are
    delivered in the order they arrive; a call is held back only while the host has its fill.
    """

    def __init__(self, fd: int) -> None:
        self.reset(fd)

    def reset(self, fd: int) -> None:
        """Start afresh on `fd`, as the channel of the calling process and thread."""
        self.fd = fd
        self.tape = Tape()  # the action's; its new readings go ahead of each frame
        self._pid = os.getpid()
        self._owner = threading.get_ident()
        self._reader = FrameReader(MAX_HOST_FRAME)
        self._readable = select.poll()
        self._readable.register(fd, select.POLLIN)
        self._lock = threading.Lock()  # guards everything below, and writing
        self._action_began = threading.Condition(self._lock)
        self._accepting = False
        self._actions: deque[tuple[int, bytes]] = deque()
        self._last_call = 0
        self._in_flight: dict[int, CallReply] = {}
        self._held: deque[tuple[bytes, CallReply, bytes]] = deque()
        self._baton_taken = self._is_paused = False
        self._sleepers: dict[Callable[[], object], None] = {}  # alarms, oldest first

    @property
    def inherited(self) -> bool:
        """Whether this process is a child that the model's code forked."""
        return os.getpid() != self._pid

    def next_action(self) -> tuple[int, dict[str, Any]]:
        """Block until the host sends an action; return its number and request."""
        while not self._actions:
            if self._take_baton():
                try:
                    while not self._actions:
                        self._receive()
                finally:
                    self._pass_baton()
            else:
                os.sched_yield()  # no call is in flight, so the holder is about to let go
        number, body = self._actions.popleft()
        return number, decode(body)

    def accept_calls(self) -> None:
        with self._lock:
            self._accepting = True
            self._action_began.notify_all()

    def end_calls(self) -> None:
        """Make new calls wait for the next action, and see those already made answered."""
        with self._lock:
            self._accepting = False
            unanswered = [*self._in_flight.values(), *(reply for _, reply, _ in self._held)]
        for reply in unanswered:
            self.wait(reply)

    def finish(self, number: int, done: bytes) -> None:
        """Report the end of an action."""
        self.end_calls()
        self._write(self._after_readings(frame(Kind.DONE, number, done)))

    def call(self, body: bytes, ahead: bytes = b"") -> CallReply:
        """Send a call, or queue it, without waiting for the answer. `ahead` is a frame for it."""
        if self.inherited:
            raise ToolError(
                "tools cannot be called from a child process: "
                "call them from the main process, with threads or asyncio for concurrency"
            )
        reply = CallReply()
        with self._lock:
            while not self._accepting:
                if threading.get_ident() == self._owner:
                    raise ToolError("tools can be called only while an action runs")
                self._action_began.wait()
            if len(self._in_flight) < MAX_CALLS_IN_FLIGHT:
                self._send(body, reply, ahead)
            else:
                self._held.append((body, reply, ahead))
        return reply

    def send_readings(self) -> None:
        """Ahead of a call that reaches the host by another way."""
        if not self.inherited:
            with self._lock:
                if self._accepting and self.tape.unsent:
                    self._write(self._after_readings(b""))

    def wait(self, reply: CallReply) -> None:
        """Block until `reply` has arrived."""
        while reply.body is None:
            if not self._take_baton():
                self._sleep(reply)
                continue
            try:
                while reply.body is None:
                    self._receive()
            finally:
                self._pass_baton()

    def listen(self, reply: CallReply, listener: Callable[[], object]) -> None:
        """Call `listener` once `reply` is in. It may run in any thread and must not block."""
        with self._lock:
            if reply.body is None:
                reply.listeners.append(listener)
            else:
                listener()

    def pump(self) -> float:
        """Deliver what has arrived. For event loops that watch `fd`.

        It blocks only while the action is paused, and returns for how many seconds it did.
        """
        if not self._take_baton():
            return 0.0
        try:
            if self._readable.poll(0):  # another thread may have read since the loop polled
                self._receive()
            return self._sit_out_pause() if self._is_paused else 0.0
        finally:
            self._pass_baton()

    def _sit_out_pause(self) -> float:
        began = _real_monotonic()
        while self._is_paused:
            self._receive()
        return _real_monotonic() - began

    def _take_baton(self) -> bool:
        with self._lock:
            was_free = not self._baton_taken
            self._baton_taken = True
        return was_free

    def _pass_baton(self) -> None:
        with self._lock:
            self._baton_taken = False
            self._wake_next_reader()

    def _wake_next_reader(self) -> None:
        if self._sleepers and not self._baton_taken:
            next(iter(self._sleepers))()

    def _sleep(self, reply: CallReply) -> None:
        """Block until `reply` is in or the baton is free."""
        bed = threading.Lock()
        bed.acquire()

        def alarm() -> None:
            if alarm in self._sleepers:
                del self._sleepers[alarm]
                bed.release()

        with self._lock:
            if reply.body is not None or not self._baton_taken:
                return
            self._sleepers[alarm] = None
            reply.listeners.append(alarm)
        woken = False
        try:
            woken = bed.acquire()  # a signal handler can raise here
        finally:
            with self._lock:
                self._sleepers.pop(alarm, None)
                if not woken or reply.body is not None:
                    self._wake_next_reader()  # the baton may have been meant for this thread

    def _receive(self) -> None:
        """Read once and deliver the frames that are now whole."""
        try:
            frames = self._reader.read(self.fd, _READ_SIZE)
        except (OSError, Malformed, MemoryError) as error:
            _exit_unless_interruption(error)
            raise
        if frames is None:
            os._exit(0)
        with self._lock:
            for received in frames:
                self._deliver(received)

    def _deliver(self, received: Frame) -> None:
        kind, number, body = received
        if kind is Kind.RUN:
            self._actions.append((number, body))
        elif kind is Kind.TAPE:
            self.tape.extend(body)
        elif kind is Kind.PAUSE:
            self._is_paused = number in self._in_flight
            if self._is_paused and self.tape.unsent:  # other tasks may have printed what they read
                self._write(self._after_readings(b""))
        elif reply := self._in_flight.get(number):
            self._is_paused = False
            reply.failed = kind is Kind.FAILURE
            reply.body = body
            del self._in_flight[number]
            if self._held:
                self._send(*self._held.popleft())
            while reply.listeners:
                reply.listeners.pop(0)()

    def _send(self, body: bytes, reply: CallReply, ahead: bytes) -> None:
        number = self._last_call = (self._last_call + 1) % _CALL_NUMBERS
        data = self._after_readings(ahead + frame(Kind.CALL, number, body))
        self._in_flight[number] = reply
        self._write(data)

    def _after_readings(self, data: bytes) -> bytes:
        return frame(Kind.TAPE, 0, self.tape.take()) + data if self.tape.unsent else data

    def _write(self, data: bytes) -> None:
        try:
            sent = os.write(self.fd, data)
            while sent < len(data):
                sent += os.write(self.fd, memoryview(data)[sent:])
        except OSError as error:
            _exit_unless_interruption(error)
            raise


def _exit_unless_interruption(error: Exception) -> None:
    """An OSError with no errno is the model's own, such as a TimeoutError from `signal.alarm`."""
    if not isinstance(error, OSError) or error.errno is not None:
        os._exit(1)
