"""The [serve] table of enactor.toml."""

import dataclasses
import math
from dataclasses import dataclass

from enactor._errors import UsageError

_DEEPEST = 200  # whatever reads a body recurses into it


@dataclass(frozen=True, kw_only=True)
class ServerLimits:
    """The limits of `enactor serve`. They apply to `/v1/messages` too.

    Attributes:
        body_bytes: The most bytes in a request's body. A larger body gets status 413.
            Open requests together may hold 8 times as much, and at least 256 MiB. One more gets
            status 429.
        nesting: The most levels of JSON in a body, up to 200. A deeper body gets status 413.
        live_sessions: The most sessions, running runs and gateway containers together. One more
            gets status 429. Each may use all of `[limits]`, so size this to the machine's memory.
        sessions_per_key: The most live sessions of one key. By default a key may have all but those
            that are reserved for the other keys.
        connections: The most open connections. It is cut to half of the system's limit on open
            files. Past it, a connection that has shown no key, or else an idle one, is closed.
        stall_seconds: The time allowed for a request's head, and for a body or a response that
            stands still. Then the connection is closed.
        handover_seconds: How long a request waits for another worker to hand over its session or
            run. Then it gets status 503.
        requests_per_minute: The most requests of each key in a minute. One more gets status 429.
        idle_seconds: How long a session lasts without an action. A paused one loses only its
            sandbox, which a resume rebuilds.
        drain_seconds: How long a shutdown waits for requests and runs in progress to finish.
    """

    body_bytes: int = 32 * 2**20
    nesting: int = 64
    live_sessions: int = 256
    sessions_per_key: int | None = None
    connections: int = 4096
    stall_seconds: float = 30
    handover_seconds: float = 30
    requests_per_minute: int = 60_000
    idle_seconds: float = 270
    drain_seconds: float = 20

    def __post_init__(self) -> None:
        for limit in dataclasses.fields(self):
            value, is_count = getattr(self, limit.name), limit.type is not float
            if value is None and limit.default is None:
                continue
            if not 0 < value < math.inf or (is_count and not isinstance(value, int)):
                kind = "whole number" if is_count else "number"
                raise UsageError(
                    f"`{limit.name}` in [serve] must be a positive {kind}, not {value!r}."
                )
        if self.nesting > _DEEPEST:
            raise UsageError(f"`nesting` in [serve] can be {_DEEPEST} at most.")
