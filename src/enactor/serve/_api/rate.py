"""How often each key may ask."""

import math

from enactor._text import counted
from enactor.serve._api.errors import ApiError


class Rate:
    """A bucket for each owner, which holds a minute's requests and refills evenly."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._buckets: dict[str, tuple[float, float]] = {}  # what was left, and when

    def spend(self, owner: str, now: float) -> None:
        most, per_second = self._per_minute, self._per_minute / 60
        left, then = self._buckets.get(owner, (most, now))
        left = min(most, left + (now - then) * per_second)
        if left < 1:
            raise ApiError(
                429,
                f"This key is over its rate limit of {counted(most, 'request')} a minute. Wait, "
                "or raise `requests_per_minute` in [serve].",
                retry_after=math.ceil((1 - left) / per_second),
            )
        self._buckets[owner] = (left - 1, now)
