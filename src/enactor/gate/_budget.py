"""What one run may spend."""

import math
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from enactor._errors import UsageError
from enactor.journal import CallRecord, Not, RunLog, usages
from enactor.tools import Entry, Toolset, restricts

ASK_MODEL, DELEGATE = "ask_model", "delegate"
_MOST_ASKED, _MOST_DELEGATED = 1000, 100
_DEFAULT_CAPS = {ASK_MODEL: _MOST_ASKED, DELEGATE: _MOST_DELEGATED}
_counting = threading.Lock()  # child runs count from threads of their own


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Caps on one run, however often it is paused and resumed. `max_steps` caps its steps.

    What the run's helper model and child runs spend counts too.

    Attributes:
        tokens: The most tokens, input and output together. Once they are spent, no model is asked
            again and the run fails. The request that crosses the cap is paid in full.
        cost: The most US dollars, enforced in the same way as `tokens`. If the model has no known
            price, the run fails after its first step.
        calls: For each tool's name or glob, the most calls of the tools that it matches. Further
            calls are denied, and the run goes on. Unless they are named here, `ask_model` has 1,000
            and `delegate` has 100.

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
    cost: float | None = None
    calls: Mapping[str, int] = field(default_factory=dict)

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
        """Child runs share their parent's."""
        named = [glob for glob in budget.calls if glob != "*"]
        self._caps = dict(budget.calls) | {
            entry.name: _DEFAULT_CAPS[entry.name]
            for entry in tools.builtins
            if entry.name in _DEFAULT_CAPS and not any(restricts(glob, entry) for glob in named)
        }
        self._used: Counter[str] = Counter()
        if self._caps and log and log.is_stored:
            runs = [log.run.id, *(run.id for run in log.journal.descendants([log.run.id]))]
            made = Not(("invalid", "denied"))
            counted = log.journal.count(CallRecord, "tool", run=runs, status=made)
            for (name,), count in counted.items():
                if entry := tools.find(name):
                    self._used.update(dict.fromkeys(self._globs(entry), count))

    def take(self, entry: Entry) -> str | None:
        """Count a call, and say which cap it exceeds, if any."""
        if not self._caps:
            return None
        globs = self._globs(entry)
        with _counting:
            self._used.update(globs)
            over = next((glob for glob in globs if self._used[glob] > self._caps[glob]), None)
        return over and f"the run's budget (at most {self._caps[over]} calls of {over!r})"

    def has_room(self, entry: Entry, calls: int) -> bool:
        return all(self._used[glob] + calls <= self._caps[glob] for glob in self._globs(entry))

    def include(self, made: Iterable[Entry]) -> None:
        """`made` are all the calls of the conversation, of which some may be counted already."""
        if self._caps:
            self._used |= Counter(glob for entry in made for glob in self._globs(entry))

    def give_back(self, entry: Entry) -> None:
        with _counting:
            self._used.subtract(self._globs(entry))

    def _globs(self, entry: Entry) -> list[str]:
        return [glob for glob in self._caps if restricts(glob, entry)]


class Spending:
    """The tokens and dollars that a run has spent, with its helper and its child runs."""

    def __init__(self, budget: Budget, log: RunLog | None = None) -> None:
        self._budget, self._tokens = budget, 0
        self._cost: float | None = 0.0
        self._most_tokens, self._most_cost = 0, 0.0  # of one request
        if log and log.is_stored and (budget.tokens or budget.cost):
            for usage in usages(log.journal, log.run.id, with_own_steps=True):
                self.add(usage["input_tokens"] + usage["output_tokens"], usage["cost"])

    def add(self, tokens: int, cost: float | None) -> None:
        """A `cost` of None is one that is not known."""
        with _counting:
            self._tokens += tokens
            self._most_tokens = max(self._most_tokens, tokens)
            self._most_cost = max(self._most_cost, cost or 0.0)
            if tokens or cost:
                self._cost = None if cost is None or self._cost is None else self._cost + cost

    def has_room(self, requests: int) -> bool:
        """For so many more, each twice the largest so far. Before the first, nobody can tell."""
        budget, room = self._budget, 2 * requests
        if not (budget.tokens or budget.cost):
            return True
        tokens = self._tokens + room * self._most_tokens
        cost = (self._cost or 0.0) + room * self._most_cost
        is_over = (budget.tokens and tokens >= budget.tokens) or (
            budget.cost and cost >= budget.cost
        )
        return bool(self._most_tokens) and not (is_over or self.excess())

    def excess(self) -> str | None:
        """Why no model may be asked again, if none may."""
        budget, tokens, cost = self._budget, self._tokens, self._cost
        if budget.tokens and tokens >= budget.tokens:
            return f"No answer within the budget of {budget.tokens:,} tokens: {tokens:,} are spent."
        if budget.cost and cost is None:
            return "The cost budget cannot be kept: this model's price is unknown. Budget tokens."
        if budget.cost and cost and cost >= budget.cost:
            return f"No answer within the budget of ${budget.cost:g}: ${cost:.4g} is spent."
        return None
