"""What one action read of the clock and of entropy: a queue of plain values for each key.

A tape is a series of pieces, so tapes can be joined. A piece is a length and a list of pairs.
"""

import struct
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

from .frames import MAX_TAPE
from .values import Malformed, decode_untrusted, encode

MAX_CLOCK_READINGS = 20_000  # for each key, so that a busy loop leaves room for other readings
_BUDGET = MAX_TAPE * 3 // 4
_OVERHEAD = 24  # bytes: no less than a pair's framing and a number
_PAIRS_IN_A_PIECE = 4096
_LENGTH = struct.Struct("<I")
_REHEARSAL = "rehearsal"


class Tape:
    """Gives back what was recorded, and records what comes after. Takes no lock.

    Invariant: what is kept of a key is a prefix of its readings, however often it is resumed.
    """

    def __init__(self, recorded: bytes | None = None) -> None:
        self.is_replay = recorded is not None
        self.unsent: deque[tuple[str, Any]] = deque()
        self._recorded: dict[str, deque[Any]] = defaultdict(deque)
        self._counts: dict[str, int] = defaultdict(int)
        self._room = _BUDGET
        if recorded:
            self.extend(recorded)

    def extend(self, more: bytes) -> None:
        """Readings to give once those that were recorded are used up."""
        # Sandboxed code can write any tape. A damaged one ends early, and replay diverges.
        with suppress(Malformed, struct.error, TypeError, ValueError):
            self._load(more)

    @property
    def is_a_rehearsals(self) -> bool:
        """If so, nothing is gained by sleeping."""
        return _REHEARSAL in self._recorded

    @property
    def is_blank(self) -> bool:
        return not self._counts

    def recall(self, key: str) -> Any:
        """The next recorded value, or None."""
        values = self._recorded.get(key)
        return values.popleft() if values else None

    def note(self, key: str, value: Any, limit: int = _BUDGET) -> None:
        """Record a scalar or a list of numbers, unless the key has `limit` or the tape is full."""
        if self._room > 0 and self._counts[key] < limit:
            self._charge(key, value)
            if self._room > 0:
                self.unsent.append((key, value))

    def settle(self, key: str, fresh: Any, limit: int = _BUDGET) -> Any:
        """The recorded value in place of `fresh`; or `fresh`, which is then recorded."""
        recalled = self.recall(key)
        if type(recalled) is type(fresh):
            return recalled
        self.note(key, fresh, limit)
        return fresh

    def take(self) -> bytes:
        """What was noted since the last time."""
        pieces = []
        while count := min(len(self.unsent), _PAIRS_IN_A_PIECE):
            body = encode([list(self.unsent.popleft()) for _ in range(count)])
            pieces += [_LENGTH.pack(len(body)), body]
        return b"".join(pieces)

    def only_entropy(self) -> bytes:
        """Of what was recorded. A clock's readings would be stale by the time they are used."""
        for key, values in self._recorded.items():
            if type(key) is str and ("urandom " in key or key.endswith("uuid1")):
                self.unsent.extend((key, value) for value in values)
        return self.take()

    def _load(self, recorded: bytes) -> None:
        end = 0
        while end < len(recorded):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(recorded, end)[0]
            for key, value in decode_untrusted(recorded[start:end]):
                self._charge(key, value)
                self._recorded[key].append(value)

    def _charge(self, key: str, value: Any) -> None:
        self._counts[key] += 1
        kind = type(value)
        size = len(value) if kind is bytes else 9 * len(value) if kind is list else 0
        self._room -= _OVERHEAD + len(key) + size


def of_a_rehearsal() -> bytes:
    (tape := Tape()).note(_REHEARSAL, True)
    return tape.take()
