"""Telling the host, with each call of a loop, which calls are likely to come next.

The code itself runs as it always does, one call after another. The host may start those calls
early, and then has their results at hand when the code asks.
"""

import ast
import functools
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

from ..wire.frames import MAX_AHEAD_BYTES, MAX_CALLS_IN_FLIGHT, Kind, frame
from ..wire.values import encode
from .plain_data import UNKNOWN, is_plain_throughout, own_copy
from .prediction import Course, Predicted, Predictor, Walk, node_at

Encoder = Callable[[str, tuple[Any, ...], dict[str, Any], int], bytes]
_MOST_IDLE_ROUNDS = 2000  # with no call to predict, after which the rest is not worth a look
_MOST_IDLE_RUNS = 50  # of a loop, in a row, after which it is taken to be mere computing
_Place = tuple[str, int, int]


class _Loop:
    def __init__(self, number: int, place: _Place, walk: Walk, windows: Mapping[str, int]) -> None:
        self.number, self.place, self.thread = number, place, threading.get_ident()
        self.is_new = True  # the host has not heard of it
        self._walk: Walk | None = walk
        self._room = Counter(windows)  # how many more calls of each tool the host may hold
        self._sent: list[tuple[str, bytes]] = []  # the host holds these
        self._next: tuple[Predicted, bytes] | None = None

    def take(self, call: bytes, encoder: Encoder) -> list[list[Any]] | None:
        """The calls to name with this one. None if it is not one that was predicted."""
        if not self._sent:
            if not (first := self._peek(encoder)) or first[1] != call:
                return None
            self._next = None
        elif (at := next((n for n, (_, each) in enumerate(self._sent) if each == call), -1)) < 0:
            return None
        else:  # those before it were passed over, and keep their room
            self._room[self._sent[at][0]] += 1
            del self._sent[: at + 1]
        named: list[list[Any]] = []
        size = 0
        while (found := self._peek(encoder)) and self._room[found[0].tool] > 0:
            (tool, _, _, line), body = found
            if (size := size + len(body)) > MAX_AHEAD_BYTES or len(named) == MAX_CALLS_IN_FLIGHT:
                break
            self._next = None
            self._room[tool] -= 1
            self._sent.append((tool, body))
            named.append([line, body])
        return named

    def _peek(self, encoder: Encoder) -> tuple[Predicted, bytes] | None:
        if self._next is None and (walk := self._walk):
            self._walk = None
            try:
                for _, call in zip(range(_MOST_IDLE_ROUNDS), walk, strict=False):
                    if call:
                        self._next = call, encoder(call.tool, call.args, call.kwargs, 0)
                        self._walk = walk
                        break
            except Exception:  # the prediction ends, and the code goes on
                pass
        return self._next


class Lookahead:
    def __init__(self, name_of: Callable[[Any], str | None], encoder: Encoder) -> None:
        self.windows: Mapping[str, int] = {}  # for each tool that may run ahead, how far
        self.loops: dict[int, _Loop] = {}  # those that are running, the outermost first
        self._name_of, self._encoder, self._count = name_of, encoder, 0
        self._idle_runs: Counter[_Place] = Counter()

    def begin_action(self, windows: Mapping[str, int]) -> None:
        self.windows = {name: min(most, MAX_CALLS_IN_FLIGHT) for name, most in windows.items()}
        self.loops.clear()
        self._idle_runs.clear()

    def watch(self, items: Any, caller: FrameType, line: int, column: int) -> Any:
        """What a loop is to go through in place of `items`."""
        place = caller.f_code.co_filename, line, column
        if self._idle_runs[place] >= _MOST_IDLE_RUNS:
            return items
        self._idle_runs[place] += 1
        try:
            node = node_at(*place)
            if node in (None, UNKNOWN) or not hasattr(type(items), "__iter__"):
                return items
            own = caller.f_locals
            used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            names = {name: own[name] for name in used if name in own}
            course = Course(self._name_of, self.windows)
            walk = Predictor(course, names, caller.f_globals).loop(node, own_copy(items))
            _silence_predictions()
        except Exception:
            return items
        return self._while_running(iter(items), place, walk)

    def ahead_of(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        """The frame to send before this call, if any."""
        if name not in self.windows or not is_plain_throughout(*args, *kwargs.values()):
            return b""
        call, thread = self._encoder(name, args, kwargs, 0), threading.get_ident()
        for loop in [*self.loops.values()]:
            self._idle_runs[loop.place] = 0
            if loop.thread == thread and (named := loop.take(call, self._encoder)) is not None:
                number, loop.is_new = 2 * loop.number + loop.is_new, loop.is_new and not named
                return frame(Kind.AHEAD, number, encode(named))
        return b""

    def _while_running(self, items: Iterator[Any], place: _Place, walk: Walk) -> Iterator[Any]:
        number = self._count = self._count % 2**29 + 1
        self.loops[number] = _Loop(number, place, walk, self.windows)
        try:
            for item in items:  # noqa: UP028 (`yield from` would close the model's generator)
                yield item
        finally:
            self.loops.pop(number, None)


@functools.cache
def _silence_predictions() -> None:
    """The code gets its warnings when it does the same thing for real."""
    warnings.filterwarnings("ignore", module=rf"{__package__}\.(prediction|plain_data)$")
