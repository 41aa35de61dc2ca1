"""What keys share, and how: live sessions, requests in progress, and their bodies' bytes."""

import threading
from collections import Counter
from collections.abc import Awaitable, Callable

from enactor._text import counted
from enactor.serve._http.errors import ApiError


class Capacity:
    """Half of it is reserved for the keys, in equal parts. The rest goes to whoever comes first.

    Safe from any thread.
    """

    def __init__(
        self,
        most: int,
        keys: int = 1,
        per_key: int | None = None,
        *,
        noun: str = "live session",
        setting: str | None = "live_sessions",
    ) -> None:
        self._most, self._keys, self._per_key = most, keys, per_key
        self._noun, self._setting = noun, setting
        self._reserve = min(max(1, most // 2 // keys), per_key or most)
        self._taken: set[Slot] = set()
        self._counts: Counter[str] = Counter()  # by owner
        self._lock = threading.RLock()
        # Frees a slot that this owner could take, and says whether there was one to free.
        self.make_way: Callable[[str], Awaitable[bool]] | None = None

    @property
    def live(self) -> int:
        return len(self._taken)

    async def take(self, owner: str, size: int = 1) -> "Slot":
        """It never waits for a slot that is in use: when there is no room, it raises a 429.

        Any room admits a slot of any size, so that a small reserve shuts no large one out.
        """
        while True:
            with self._lock:
                if (cause := self._obstacle(owner, self._counts)) is None:
                    self._taken.add(slot := Slot(self, owner, size))
                    self._counts[owner] += size
                    return slot
            if not (self.make_way and await self.make_way(owner)):
                raise ApiError(429, cause, retry_after=1)

    def would_free_room(self, slot: "Slot", owner: str) -> bool:
        with self._lock:
            return self._obstacle(owner, self._counts - Counter({slot.owner: slot.size})) is None

    def give_back(self, slot: "Slot") -> None:
        with self._lock:
            if slot in self._taken:
                self._taken.remove(slot)
                self._counts[slot.owner] -= slot.size

    def _obstacle(self, owner: str, counts: Counter[str]) -> str | None:
        own, free = counts[owner], self._most - counts.total()
        setting, whose, limit = self._setting, "This key is at its quota", own
        if self._per_key and own >= self._per_key:
            setting = "sessions_per_key"
        elif free <= 0:
            whose, limit = "The server is at its limit", self._most
        elif own < self._reserve or free > self._kept_back(counts):
            return None
        return f"{whose} of {counted(limit, self._noun)}. {advice('Try again later', setting)}"

    def _kept_back(self, counts: Counter[str]) -> int:
        used = sum(min(count, self._reserve) for count in counts.values())
        return min(self._keys * self._reserve - used, self._most // 2)


def advice(remedy: str, setting: str | None) -> str:
    return f"{remedy}, or raise `{setting}` in [serve]." if setting else f"{remedy}."


class Slot:
    def __init__(self, capacity: Capacity, owner: str, size: int) -> None:
        self._capacity, self.owner, self.size = capacity, owner, size

    def release(self) -> None:
        """A second release does nothing."""
        self._capacity.give_back(self)
