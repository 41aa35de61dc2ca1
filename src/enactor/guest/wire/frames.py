"""Length-prefixed frames. A pure state machine: bytes in, frames out, with a bounded buffer."""

import contextlib
import mmap
import os
import struct
from enum import IntEnum
from typing import cast

from .values import Malformed, may_hold_table

MAX_GUEST_FRAME = 64 * 2**20
MAX_TABLE_FRAME = 120 * 2**20  # a guest's, if it has a table
MAX_HOST_FRAME = 1024 * 2**20
MAX_TAPE = 32 * 2**20  # for each action
MAX_AHEAD_BYTES = 2**20  # of the calls that one message predicts
MAX_REDOS = 256  # actions in a row with no checkpoint after them
MAX_CALLS_IN_FLIGHT = 256  # the guest holds further calls back; sending more is a violation

LARGE_FRAME = 2**22  # beyond which a copy of the body costs more than a system call

_HEADER = struct.Struct("<IBI")  # length of the body, kind, number


class Kind(IntEnum):
    """What a frame says. Bodies are encoded by `values`."""

    # Host to guest.
    RUN = 1  # number: the action. Body: {"code", "tools": {name: doc} or None, "assign", "tape"}
    # "windows" may say for some tools how many of their calls can run ahead of a loop.
    # With "errand" in place of "code", it saves or loads the variables of that action.
    # With "redo" in its place, it runs these [number, code] again, after a rollback.
    RESULT = 2  # number: the call. Body: the tool's value
    FAILURE = 3  # number: the call. Body: the text of the ToolError
    PAUSE = 7  # number: an unanswered call. No body. The action is paused until the next answer
    # Guest to host.
    CALL = 4  # number: the call. Body: [name, args, kwargs, line]
    DONE = 5  # number: the action. Body: {"status", "value", "text", "error", "final", "variables"}
    # With "redo", no checkpoint follows: after a rollback, the host is to have it run again.
    AHEAD = 8  # number: the next CALL's `loop`. Body: [line, CALL body] of those to come in it
    TAPE = 6  # Body: raw bytes to keep with the next CALL or DONE; a replay's RUN has them joined
    # The host sends a TAPE too: what a rehearsal drew, for the action to draw again.


Frame = tuple[Kind, int, bytes]
_KINDS = {int(kind): kind for kind in Kind}


def frame(kind: Kind, number: int, body: bytes) -> bytes:
    return _HEADER.pack(len(body), kind, number) + body


def header(kind: Kind, number: int, body: bytes) -> bytes:
    return _HEADER.pack(len(body), kind, number)


def guest_limit(body: bytes) -> int:
    """The most bytes that a guest may send in such a body."""
    is_large = len(body) > MAX_GUEST_FRAME // 2
    return MAX_TABLE_FRAME if is_large and may_hold_table(body) else MAX_GUEST_FRAME


class FrameReader:
    """Splits a byte stream into frames.

    Invariant: a header is judged as soon as it is whole, so between calls the buffer holds less
    than one frame of at most `limit` bytes. After `Malformed` the stream is beyond repair.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._large: mmap.mmap | None = None  # the body of the frame whose header is the buffer
        self._filled = 0

    def read(self, fd: int, size: int) -> list[Frame] | None:
        """Read once from a side that is trusted. None at the end of the stream.

        A large result is read straight into its place, so its body only acts like bytes.
        """
        if (body := self._large) is None:
            if not (data := os.read(fd, size)):
                return None
            frames = self.feed(data)
            if len(self._buffer) > _HEADER.size:
                self._make_room()
            return frames
        if not (count := os.readv(fd, [memoryview(body)[self._filled :]])):
            return None
        self._filled += count
        if self._filled < len(body):
            return []
        _, _, number = _HEADER.unpack(self._buffer)
        self._large, self._buffer = None, bytearray()
        return [(Kind.RESULT, number, cast(bytes, body))]

    def _make_room(self) -> None:
        length, kind, _ = _HEADER.unpack_from(self._buffer)
        if length > LARGE_FRAME and kind == Kind.RESULT:
            body = mmap.mmap(-1, length, mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError, AttributeError):  # or faults take most of the time
                body.madvise(mmap.MADV_HUGEPAGE)
            self._large, self._filled = body, len(self._buffer) - _HEADER.size
            body[: self._filled] = self._buffer[_HEADER.size :]
            del self._buffer[_HEADER.size :]

    def feed(self, data: bytes) -> list[Frame]:
        buffer = self._buffer
        if not buffer and len(data) >= _HEADER.size:  # most reads are one whole frame
            length, kind, number = _HEADER.unpack_from(data)
            if length == len(data) - _HEADER.size and length <= self._limit and kind in _KINDS:
                return [(_KINDS[kind], number, data[_HEADER.size :])]
        buffer += data
        frames: list[Frame] = []
        start = 0
        while len(buffer) - start >= _HEADER.size:
            length, kind, number = _HEADER.unpack_from(buffer, start)
            if kind not in _KINDS:
                raise Malformed(f"a frame of unknown kind {kind}")
            if length > self._limit:
                raise Malformed(f"a frame of {length:,} bytes (the limit is {self._limit:,})")
            end = start + _HEADER.size + length
            if end > len(buffer):
                break
            with memoryview(buffer) as view:
                frames.append((_KINDS[kind], number, bytes(view[end - length : end])))
            start = end
        del buffer[:start]
        return frames
