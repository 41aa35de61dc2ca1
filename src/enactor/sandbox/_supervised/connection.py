"""The host's end of the channel to one worker, which may send anything and read nothing."""

import operator
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from enactor.guest.wire import images
from enactor.guest.wire.control import NO_SIGPIPE
from enactor.guest.wire.frames import (
    LARGE_FRAME,
    MAX_AHEAD_BYTES,
    MAX_CALLS_IN_FLIGHT,
    MAX_GUEST_FRAME,
    MAX_TABLE_FRAME,
    MAX_TAPE,
    FrameReader,
    Kind,
    frame,
    guest_limit,
    header,
)
from enactor.guest.wire.values import Malformed, decode_untrusted
from enactor.sandbox._contract import CallRequest, Outcome

_MAX_UNANSWERED_BYTES = 2 * MAX_GUEST_FRAME
_TEXT = frozenset({str})
_DONE_FIELDS = operator.itemgetter("status", "value", "text", "error", "final", "variables")


class Connection:
    """Never blocks. It also keeps the action's clock, which stops while a call is unanswered."""

    def __init__(self, channel: socket.socket, wake: Callable[[], None]) -> None:
        channel.setblocking(False)
        self.socket = channel
        self._wake = wake  # tells the driving thread that `wants_*` changed
        self._reader = FrameReader(MAX_TABLE_FRAME)
        self._frames: deque[tuple[Kind, int, bytes]] = deque()
        self._tape, self._tape_bytes = bytearray(), 0
        self._ahead: tuple[int, list[list[Any]]] | None = None  # for the next call
        self._lock = threading.Lock()  # guards all below
        self._outbox: deque[memoryview] = deque()
        self._unanswered: dict[CallRequest, int] = {}
        self._unanswered_bytes = 0
        self._proxied: set[CallRequest] = set()  # unanswered calls that came by the proxy
        self._action = 0
        self._spent = self._running_since = 0.0

    def begin(self, action: int, body: bytes) -> None:
        self._tape_bytes = 0
        with self._lock:
            self._action, self._spent, self._running_since = action, 0.0, time.monotonic()
            self._send(frame(Kind.RUN, action, body))

    def reply(self, request: CallRequest, ok: bool, body: bytes) -> None:
        with self._lock:
            number = self._unanswered.pop(request, None)
            if number is None:
                return
            was_full = self._unanswered_bytes > _MAX_UNANSWERED_BYTES
            self._unanswered_bytes -= request.size
            self._running_since = time.monotonic()
            kind = Kind.RESULT if ok else Kind.FAILURE
            if len(body) > LARGE_FRAME:
                self._outbox.append(memoryview(header(kind, number, body)))
                self._send(body)
            else:
                self._send(frame(kind, number, body))
            if self._outbox or was_full:
                self._wake()

    def announce_pause(self) -> None:
        """So that the code's own timeouts do not run out while a person decides."""
        with self._lock:
            if self._unanswered:
                self._send(frame(Kind.PAUSE, next(iter(self._unanswered.values())), b""))

    def extend_tape(self, tape: bytes) -> None:
        with self._lock:
            self._send(frame(Kind.TAPE, 0, tape))
            self._wake()

    def admit_proxied(self, request: CallRequest) -> CallRequest:
        """It stops the clock and carries the tape like any call, and holds back the result."""
        request.tape = self.take_tape() or None
        with self._lock:
            self._stop_clock()
            self._proxied.add(request)
        return request

    def take_tape(self) -> bytes:
        self._gather_tape()
        tape, self._tape = bytes(self._tape), bytearray()
        return tape

    def release_proxied(self, request: CallRequest) -> None:
        with self._lock:
            if request in self._proxied:
                self._proxied.remove(request)
                self._running_since = time.monotonic()
                self._wake()

    def discount(self, seconds: float) -> None:
        with self._lock:
            self._running_since += seconds

    def seconds_spent(self) -> float:
        with self._lock:
            is_waiting = self._unanswered or self._proxied
            return self._spent + (0 if is_waiting else time.monotonic() - self._running_since)

    @property
    def wants_write(self) -> bool:
        return bool(self._outbox)

    @property
    def wants_read(self) -> bool:
        """An honest worker is never held up here; one that does not read its replies is."""
        return (
            not self._frames
            and len(self._outbox) <= MAX_CALLS_IN_FLIGHT
            and self._unanswered_bytes <= _MAX_UNANSWERED_BYTES
        )

    def descriptor(self) -> int | None:
        """None unless all that is left to do is to wait for the worker."""
        return None if self._frames or self._outbox else self.socket.fileno()

    def write(self) -> None:
        with self._lock:
            self._flush()

    def read(self) -> bool:
        """False once the worker has closed its end."""
        try:
            data = self.socket.recv(1 << 16)  # a plain recv, so no descriptor can be passed in
        except BlockingIOError:
            return True
        except OSError:
            return False
        self._frames += self._reader.feed(data)
        return bool(data)

    def next_event(self) -> CallRequest | Outcome | None:
        """The next whole frame. Raises `Malformed` if it is not what an honest worker sends."""
        if not self._frames:
            return None
        self._gather_tape()
        if self._frames and self._frames[0][0] is Kind.AHEAD and not self._ahead:
            _, loop, calls = self._frames.popleft()
            self._ahead = loop, _parse_ahead(calls)
        if not self._frames or (self._proxied and self._frames[0][0] is Kind.DONE):
            return None
        kind, number, body = self._frames.popleft()
        if len(body) > MAX_GUEST_FRAME and len(body) > (limit := guest_limit(body)):
            raise Malformed(f"a frame of {len(body):,} bytes (the limit is {limit:,})")
        event: CallRequest | Outcome
        if kind is Kind.CALL:
            event = self._admit(number, _parse_call(decode_untrusted(body), len(body)))
            if self._ahead:
                (event.loop, event.ahead), self._ahead = self._ahead, None
        elif kind is Kind.DONE and number == self._action and not self._unanswered:
            event = _parse_done(decode_untrusted(body))
        else:
            raise Malformed("a frame out of turn")
        if self._tape:
            event.tape, self._tape = bytes(self._tape), bytearray()
        return event

    def close(self) -> None:
        with self._lock:
            self._unanswered.clear()
            self._outbox.clear()
            self.socket.close()

    def _gather_tape(self) -> None:
        while self._frames and self._frames[0][0] is Kind.TAPE:
            self._tape += (piece := self._frames.popleft()[2])
            self._tape_bytes += len(piece)
            if self._tape_bytes > MAX_TAPE:
                raise Malformed(f"a tape of more than {MAX_TAPE:,} bytes")

    def _stop_clock(self) -> None:
        if not (self._unanswered or self._proxied):
            self._spent += time.monotonic() - self._running_since

    def _admit(self, number: int, request: CallRequest) -> CallRequest:
        with self._lock:
            if len(self._unanswered) >= MAX_CALLS_IN_FLIGHT:
                raise Malformed(f"more than {MAX_CALLS_IN_FLIGHT} calls at once")
            self._stop_clock()
            self._unanswered[request] = number
            self._unanswered_bytes += request.size
        return request

    def _send(self, data: bytes) -> None:
        sent = 0
        if not self._outbox:
            try:
                if (sent := self.socket.send(data, NO_SIGPIPE)) == len(data):
                    return
            except OSError:  # `_flush` meets it too
                sent = 0
        self._outbox.append(memoryview(data)[sent:])
        self._flush()

    def _flush(self) -> None:
        while self._outbox:
            try:
                sent = self.socket.send(self._outbox[0], NO_SIGPIPE)
            except BlockingIOError:
                return
            except OSError:  # the worker is gone, which reading will report
                self._outbox.clear()
                return
            if rest := self._outbox[0][sent:]:
                self._outbox[0] = rest
            else:
                self._outbox.popleft()


def _parse_call(body: Any, size: int) -> CallRequest:
    if type(body) is list and [*map(type, body)] == [str, list, dict, int]:
        name, args, kwargs, line = body
        if 0 <= line < 2**31 and len(name) < 1024 and _TEXT.issuperset(map(type, kwargs)):
            return CallRequest(name, args, kwargs, line, size)
    raise Malformed("a call of the wrong shape")


def _parse_ahead(body: bytes) -> list[list[Any]]:
    rows = decode_untrusted(body) if len(body) <= 2 * MAX_AHEAD_BYTES else None
    if type(rows) is not list or len(rows) > MAX_CALLS_IN_FLIGHT:
        raise Malformed("too many predicted calls")
    calls = []
    for row in rows:
        if type(row) is not list or [*map(type, row)] != [int, bytes] or not 0 <= row[0] < 2**31:
            raise Malformed("a predicted call of the wrong shape")
        call = _parse_call(decode_untrusted(row[1]), 0)
        calls.append([call.name, call.args, call.kwargs, row[0]])
    return calls


def _parse_done(body: Any) -> Outcome:
    try:
        status, value, text, error, final, variables = _DONE_FIELDS(body)
        is_valid = (
            status in ("ok", "error", "memory")
            and {type(text), type(error)} <= {str, type(None)}
            and type(final) is bool
            and (
                variables is None or _TEXT.issuperset(map(type, (*variables, *variables.values())))
            )
        )
    except (TypeError, KeyError, AttributeError):
        is_valid = False
    if not is_valid:
        raise Malformed("a result of the wrong shape")
    outcome = Outcome(status, value, text, error=error, final=final, variables=variables)
    outcome.must_be_redone = "redo" in body
    if "pictures" in body:
        outcome.pictures = _parse_pictures(body["pictures"])
    return outcome


def _parse_pictures(rows: Any) -> list[images.Picture]:
    shape = [bytes, bool, int, int]
    if type(rows) is list and all(type(r) is tuple and [*map(type, r)] == shape for r in rows):
        pictures = [images.Picture(*row) for row in rows]
        shown = sum(picture.is_shown for picture in pictures)
        if (
            shown <= images.MAX_SHOWN
            and len(pictures) - shown <= images.MAX_FIGURES
            and sum(len(picture.data) for picture in pictures) <= images.MAX_ACTION_BYTES
            and all(images.media_type(picture.data) for picture in pictures)
            and all(0 <= side < 2**31 for picture in pictures for side in picture[2:])
        ):
            return pictures
    raise Malformed("pictures of the wrong shape")
