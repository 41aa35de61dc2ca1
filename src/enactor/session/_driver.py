"""`Driver`: the one caller whose work a session is doing, and whether it has been stopped."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from enactor._threads import CallerContext, result_of

if TYPE_CHECKING:
    from concurrent.futures import Future

    from enactor.gate import Call, Stop

T = TypeVar("T")


class Interrupted(Exception):
    """The session is closing. No call is in flight, and the run stays open in the journal."""


class Driver:
    """A stop lasts as long as its driver, so it can never reach the next one's work."""

    def __init__(
        self,
        origin: CallerContext | None = None,
        on_call: Callable[[str, Call], None] | None = None,
        *,
        ends_process: bool = False,
    ) -> None:
        """Make it on the thread that will drive. `on_call` gets the run's id and each call.

        Ctrl-C cancels an action, unless it `ends_process` too: then it is left for a resume.
        """
        self.origin = origin or CallerContext()
        self.on_call, self.ends_process = on_call, ends_process
        self.stop: Stop | None = None
        self._thread = threading.get_ident()
        self._awaited: Future[Any] | None = None

    @property
    def is_cancelled(self) -> bool:
        return self.stop == "cancel"

    def ask_to(self, stop: Stop) -> None:
        """From any thread. The first stop decides."""
        self.stop = self.stop or stop
        if awaited := self._awaited:
            awaited.cancel()

    def leave_if_interrupted(self) -> None:
        if self.stop == "interrupt":
            raise Interrupted

    def wait_for(self, work: Awaitable[T]) -> T:
        """Await it in the caller's event loop. A stop raises `CancelledError`."""
        self._awaited = awaited = self.origin.submit(work)
        try:
            if self.stop:  # before `ask_to` could see it
                awaited.cancel()
            return result_of(awaited)
        finally:
            awaited.cancel()
            self._awaited = None

    def is_waiting_for(self, origin: CallerContext) -> bool:
        """Whether `origin` is one of this driver's own tools, rules or signal handlers."""
        return origin.is_within(self.origin) or self._thread == threading.get_ident()

    def needs_this_thread(self) -> bool:
        return self._thread == threading.get_ident() or self.origin.needs_this_thread()
