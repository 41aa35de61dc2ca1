"""Tool calls that have started, and how threads and event loops wait for them."""

import asyncio
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from .. import cpython
from ..wire import hints
from .channel import CallReply, Channel, ToolError
from .encoding import decode_result
from .replay.strands import serials

# A loop watches the channel only while it has an entry here.
_awaited: dict[asyncio.AbstractEventLoop, set[asyncio.Future[Any]]] = {}


def outcome(reply: CallReply) -> Any:
    """The value in a reply that has arrived, or its ToolError."""
    assert reply.body is not None
    value = decode_result(reply.body)
    if reply.failed:
        raise ToolError(value)
    if reply.hint is None:
        return value
    try:
        return hints.built(reply.hint, value)
    except (ValueError, TypeError) as error:  # from what no schema says, such as 30 February
        raise ToolError(f"The result does not fit `returns`: {error}") from None


def awaited_calls(loop: asyncio.AbstractEventLoop) -> set[asyncio.Future[Any]]:
    """The futures of the unanswered calls that something on `loop` waits for."""
    return _awaited.get(loop, set())


def _pump(channel: Channel, loop: Any) -> None:
    if (seconds := channel.pump()) and hasattr(loop, "paused_seconds"):
        loop.paused_seconds += seconds


class PendingCall:
    """A call that is already on its way. It can be awaited any number of times, on any loop."""

    __slots__ = ("_channel", "_serial", "_unclaimed", "reply", "tool")

    def __init__(
        self, tool: str, channel: Channel, reply: CallReply, unclaimed: dict["PendingCall", None]
    ) -> None:
        """The call stays in `unclaimed` until something waits for its outcome."""
        self.tool = tool
        self.reply = reply
        self._channel = channel
        self._serial = next(serials)
        self._unclaimed = unclaimed
        unclaimed[self] = None

    def __repr__(self) -> str:
        return f"<call of {self.tool}>"

    def __await__(self) -> Generator[Any, None, Any]:
        loop = cpython.running_loop()
        if loop is None:
            return self.result()
        return (yield from self.future(loop))

    def result(self) -> Any:
        """Block for the value."""
        self._unclaimed.pop(self, None)
        self._channel.wait(self.reply)
        return outcome(self.reply)

    def future(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[Any]:
        """A future of the value. Cancelling it ends the wait, not the call."""
        self._unclaimed.pop(self, None)
        future: Any = loop.create_future()
        future._serial = self._serial
        if self.reply.body is None:
            self._watch(loop, future)

        def arrived() -> None:
            own_thread = cpython.running_loop() is loop
            schedule = loop.call_soon if own_thread else loop.call_soon_threadsafe
            with suppress(RuntimeError):  # the loop was closed in the meantime
                if timeline := getattr(loop, "timeline", None):
                    schedule(timeline.answer, self._resolve, future)
                else:
                    schedule(self._resolve, future)

        self._channel.listen(self.reply, arrived)
        return future  # type: ignore[no-any-return]

    def _watch(self, loop: asyncio.AbstractEventLoop, future: asyncio.Future[Any]) -> None:
        fd = self._channel.fd
        if loop not in _awaited:
            loop.add_reader(fd, _pump, self._channel, loop)
        futures = _awaited.setdefault(loop, set())
        futures.add(future)

        def unwatch(future: asyncio.Future[Any]) -> None:
            futures.discard(future)
            if not futures:
                loop.call_soon(stop_if_idle)  # the task that wakes first may make another call

        def stop_if_idle() -> None:
            if not futures and _awaited.get(loop) is futures:
                del _awaited[loop]
                loop.remove_reader(fd)

        future.add_done_callback(unwatch)

    def _resolve(self, future: asyncio.Future[Any]) -> None:
        if not future.done():
            try:
                future.set_result(outcome(self.reply))
            except Exception as error:
                future.set_exception(error)


def settled(value: Any) -> Any:
    """`value` as blocking calls would have made it. Lists and dicts are changed in place."""
    if isinstance(value, PendingCall):
        return value.result()
    if type(value) in (list, dict):
        for key, item in list(value.items() if type(value) is dict else enumerate(value)):
            if isinstance(item, PendingCall):
                value[key] = item.result()
    elif type(value) is tuple and any(isinstance(item, PendingCall) for item in value):
        return tuple(settled(list(value)))
    return value
