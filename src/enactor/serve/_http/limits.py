"""The [serve] table of enactor.toml."""

import dataclasses
import math
from dataclasses import dataclass

from enactor._errors import UsageError

_DEEPEST = 200  # whatever reads a body recurses into it


@dataclass(frozen=True, kw_only=True)
class ServerLimits:
    body_bytes: int = 32 * 2**20
    nesting: int = 64
    live_sessions: int = 256
    sessions_per_key: int | None = None
    connections: int = 4096
    stall_seconds: float = 30
    handover_seconds: float = 30
    requests_per_minute: int = 60_000  # for each key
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
