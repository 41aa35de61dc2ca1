"""What one run may spend."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from enactor._errors import UsageError
from enactor.journal import CallRecord, Not, RunLog
from enactor.tools import Entry, Toolset, restricts


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Caps on one run, however often it is paused and resumed. `max_steps` caps its steps.

    Example:
        ```python
        from enactor import Budget, Session

        def ping() -> str:
            return "pong"

        with Session([ping], budget=Budget(calls={"ping": 1})) as session:
            result = session.run("ping(); ping()")
        print([call.status for call in result.calls])  # ['ok', 'denied']
        ```
    """

    tokens: int | float | None = None
    """Input and output together. Once they are spent, the model is not asked again."""
    cost: float | None = None
    """In US dollars, likewise."""
    calls: Mapping[str, int] = field(default_factory=dict)
    """The most calls of the tools that each name or glob matches. Further ones are denied."""

    def __post_init__(self) -> None:
        for name in ("tokens", "cost"):
            cap = getattr(self, name)
            if cap is not None and (type(cap) not in (int, float) or not 0 < cap < math.inf):
                raise UsageError(f"The budget's {name} must be a positive number, not {cap!r}.")
        if not isinstance(self.calls, Mapping) or not all(
            isinstance(glob, str) and type(most) is int and most >= 0
            for glob, most in self.calls.items()
        ):
            raise UsageError(
                f"The budget's calls must map tool names to whole numbers, not {self.calls!r}."
            )
        object.__setattr__(self, "calls", dict(self.calls))


class CallCounts:
    """A call counts from when it is allowed or put up for approval, unless it is then denied."""

    def __init__(self, budget: Budget, tools: Toolset, log: RunLog | None = None) -> None:
        self._caps = budget.calls
        self._used: Counter[str] = Counter()
        if self._caps and log and log.is_stored:
            made = Not(("invalid", "denied"))
            counted = log.journal.count(CallRecord, "tool", run=log.run.id, status=made)
            for (name,), count in counted.items():
                if entry := tools.find(name):
                    self._used.update(dict.fromkeys(self._globs(entry), count))

    def take(self, entry: Entry) -> str | None:
        """Count a call, and say which cap it exceeds, if any."""
        if not self._caps:
            return None
        globs = self._globs(entry)
        self._used.update(globs)
        for glob in globs:
            if self._used[glob] > self._caps[glob]:
                return f"the run's budget (at most {self._caps[glob]} calls of {glob!r})"
        return None

    def include(self, made: Iterable[Entry]) -> None:
        """`made` are all the calls of the conversation, of which some may be counted already."""
        if self._caps:
            self._used |= Counter(glob for entry in made for glob in self._globs(entry))

    def give_back(self, entry: Entry) -> None:
        self._used.subtract(self._globs(entry))

    def _globs(self, entry: Entry) -> list[str]:
        return [glob for glob in self._caps if restricts(glob, entry)]
