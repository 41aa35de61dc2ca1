"""What threads print, in its recorded order. No thread waits: text that comes early is held."""

import io
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ...wire.tape import MAX_CLOCK_READINGS, Tape
from . import recorder, strands

_turns: list["_Turns"] = []


def install() -> None:
    strands.on_branching.append(_begin)


def end() -> None:
    while _turns:
        _turns.pop().close()


def _begin() -> None:
    """At an action's first thread, so that other actions print at no cost."""
    if recorder.tape and not _turns:
        for name, stream in (("stdout", sys.__stdout__), ("stderr", sys.__stderr__)):
            if type(stream) is io.TextIOWrapper:
                _turns.append(_Turns(recorder.tape, name, stream))


class _Turns:
    def __init__(self, tape: Tape, name: str, stream: Any) -> None:
        self._tape, self._key = tape, f"turn {name}"
        self._stream = stream
        self._stock: Callable[[str], int] = stream.write
        self._order: deque[int] = deque(iter(partial(tape.recall, self._key), None))
        self._held: dict[int, deque[str]] = defaultdict(deque)
        self._lock = threading.RLock()
        self._stream.write = self._write

    def close(self) -> None:
        vars(self._stream).pop("write", None)
        with self._lock, suppress(ValueError, OSError):
            self._order.clear()
            self._release()

    def _write(self, text: str, /) -> int:
        if recorder.tape is not self._tape or not isinstance(text, str):
            return self._stock(text)
        with self._lock:
            if not self._order:
                self._tape.note(self._key, strands.current(), MAX_CLOCK_READINGS)
                return self._stock(text)
            self._held[strands.current()].append(text)
            self._release()
            return len(text)

    def _release(self) -> None:
        while self._order and (texts := self._held.get(self._order[0])):
            self._order.popleft()
            self._stock(texts.popleft())
        while self._held and not self._order:
            strand, texts = self._held.popitem()
            for text in texts:
                self._tape.note(self._key, strand, MAX_CLOCK_READINGS)
                self._stock(text)
