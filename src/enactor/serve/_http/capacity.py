"""How many sandboxes may be alive at once, for sessions, runs and the gateway together."""

import threading

from enactor._text import counted
from enactor.serve._http.errors import ApiError


class Capacity:
    """Safe from any thread."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._taken: set[Slot] = set()
        self._lock = threading.Lock()

    @property
    def live(self) -> int:
        return len(self._taken)

    def take(self) -> "Slot":
        """Never waits: when there is no room, it raises a 429."""
        with self._lock:
            if len(self._taken) >= self._most:
                raise ApiError(
                    429,
                    f"The server is at its limit of {counted(self._most, 'live session')}. Try "
                    "again when one has ended, or raise `live_sessions` in [serve].",
                    retry_after=1,
                )
            self._taken.add(slot := Slot(self._taken))
            return slot


class Slot:
    def __init__(self, taken: "set[Slot]") -> None:
        self._taken = taken

    def release(self) -> None:
        """A second release does nothing."""
        self._taken.discard(self)
