"""Tools as functions in the model's namespace, and `final_answer`, which ends their use."""

import builtins
from collections.abc import Callable
from functools import partial
from types import FrameType, FunctionType
from typing import Any, NoReturn

from .. import cpython
from ..wire import hints
from ..wire.values import encode
from .channel import Answered, CallReply, Channel, ToolError
from .display import Shown, show_answer
from .encoding import encode_call
from .lookahead import Lookahead
from .pending import PendingCall, outcome

Starter = Callable[..., PendingCall]
_MAX_GLOBALS = 200  # more tools than this would swamp `dir()` and slow every action


class Toolbox:
    """The session's tools, and what the current action has done with them."""

    def __init__(self, channel: Channel, namespace: dict[str, Any]) -> None:
        self.stubs: dict[str, Callable[..., Any]] = {}
        self.globals: dict[str, Callable[..., Any]] = {}  # the other stubs are builtins
        self.answer: Shown | None = None
        self._channel = channel
        self._namespace = namespace
        self._names: dict[Callable[..., Any], str] = {}  # withdrawn tools too: aliases outlive them
        self._filename = ""
        self._unclaimed: dict[PendingCall, None] = {}
        self.lookahead = Lookahead(self.name_of, _encode_predicted)

    def replace(self, docs: dict[str, str]) -> None:
        """Make `docs` the set of tools. A variable that has a tool's name is left alone."""
        for name in self.stubs.keys() - docs.keys():
            for home in (self._namespace, vars(builtins)):
                if home.get(name) is self.stubs[name]:
                    del home[name]
        known = {name: stub for stub, name in self._names.items()}
        self.stubs = {name: known.get(name) or self._make_stub(name) for name in docs}
        for name, stub in self.stubs.items():
            stub.__doc__ = docs[name]
        is_few = len(docs) <= _MAX_GLOBALS
        self.globals = {
            name: stub
            for name, stub in self.stubs.items()
            if name in self.globals or (is_few and name != "search_tools")
        }
        vars(builtins).update({n: self.stubs[n] for n in self.stubs.keys() - self.globals.keys()})

    def begin_action(self, filename: str, source: str) -> None:
        if len(self.stubs) > _MAX_GLOBALS and "globals()" in source:  # it may look a tool up there
            self.globals = self.stubs
        self._filename = filename
        self.answer = None
        for name in self.globals.keys() - self._namespace.keys():
            self._namespace[name] = self.stubs[name]

    def take_unseen_failures(self) -> list[str]:
        """A line for each started call that failed with nothing there to receive the error."""
        unclaimed = list(self._unclaimed)
        self._unclaimed.clear()
        lines = []
        for call in unclaimed:
            if call.reply.failed:
                try:
                    call.result()
                except ToolError as error:
                    lines.append(f"A call of {call.tool} that was never awaited failed: {error}")
        return lines

    def name_of(self, function: object) -> str | None:
        return self._names.get(function) if type(function) is FunctionType else None

    def stub_of(self, name: str) -> Callable[..., Any]:
        """Even of a tool that is gone: the gate will say so."""
        return self.stubs.get(name) or self._make_stub(name)

    def starter(self, callee: object) -> Starter | None:
        """If `callee` is a tool or a partial of one, its form that does not wait for the result."""
        if type(callee) is FunctionType and callee in self._names:
            return partial(self._start, self._names[callee])
        if type(callee) is partial and (start := self.starter(callee.func)):
            return partial(start, *callee.args, **callee.keywords)
        return None

    def final_answer(self, answer: object = None, /, **named: object) -> NoReturn:
        """End the task with this answer. Nothing after the call runs."""
        if self._channel.inherited:
            raise RuntimeError("final_answer cannot be called from a child process")
        if named:
            if answer is not None or len(named) > 1:
                raise TypeError("final_answer takes one value; put several in a dict")
            [answer] = named.values()
        shown = show_answer(answer, self._namespace)
        self.answer = self.answer or shown
        raise Answered

    def stop_if_answered(self) -> None:
        if self.answer is not None:
            raise Answered

    def call(self, name: str, /, **kwargs: Any) -> Any:
        """Call a tool that has no function in the model's namespace."""
        reply = self._send(name, (), kwargs)
        self._channel.wait(reply)
        return outcome(reply)

    def _make_stub(self, name: str) -> Callable[..., Any]:
        def stub(*args: Any, **kwargs: Any) -> Any:
            reply = self._send(name, args, kwargs)
            self._channel.wait(reply)
            return outcome(reply)

        stub.__name__ = stub.__qualname__ = name
        stub.__module__ = "__main__"
        stub.__annotations__ = {}
        self._names[stub] = name
        return stub

    def _start(self, name: str, /, *args: Any, **kwargs: Any) -> PendingCall:
        try:
            reply = self._send(name, args, kwargs)
        except ToolError as error:  # raised where the call is awaited, like any other failure
            reply = CallReply()
            reply.failed, reply.body = True, encode(str(error))
        return PendingCall(name, self._channel, reply, self._unclaimed)

    def _send(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CallReply:
        hint = None
        if name in hints.TAKERS:
            args, kwargs, hint = _with_schema(name, args, kwargs)
        body = encode_call(name, args, kwargs, self._calling_line())
        self.stop_if_answered()
        ahead = self.lookahead.ahead_of(name, args, kwargs) if self.lookahead.loops else b""
        reply = self._channel.call(body, ahead)
        reply.hint = hint
        return reply

    def _calling_line(self) -> int:
        frame: FrameType | None = cpython.frame_at(2)
        while frame is not None and frame.f_code.co_filename != self._filename:
            frame = frame.f_back
        return (frame.f_lineno or 0) if frame else 0


def _encode_predicted(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], line: int) -> bytes:
    if name in hints.TAKERS:
        args, kwargs, _ = _with_schema(name, args, kwargs)
    return encode_call(name, args, kwargs, line)


def _with_schema(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
    """A type cannot cross, so `returns` goes as its schema. The type is kept for the result."""
    if args and "returns" not in kwargs and hints.is_hint(args[-1]):
        args, kwargs = args[:-1], {**kwargs, "returns": args[-1]}
    if not hints.is_hint(hint := kwargs.get("returns")):
        return args, kwargs, None
    try:
        return args, {**kwargs, "returns": hints.schema_of(hint)}, hint
    except (TypeError, NameError) as error:
        raise ToolError(f"{name}: returns cannot be used: {error}") from None
