"""Approvals that were given ahead: the steps of a plan, and standing ones.

Invariants. A step is used by at most one call, which has its tool and its arguments, with real
results in its holes. An approved step is used only once the steps that it follows have succeeded
or were denied by a person. A grant is spent in the same commit as the call that it lets through.
A destination that may come from untrusted text needs a step that showed that very value.
"""

import contextlib
import json
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any

from enactor._errors import JournalError
from enactor.gate._admission import fingerprint
from enactor.gate._ledger import Ticket
from enactor.gate._privacy import Vault
from enactor.guest.wire.tables import Table
from enactor.guest.wire.values import decode
from enactor.journal import AllowanceRecord, CallRecord, RunLog, StepRecord
from enactor.tools import to_text

Path = list[Any]
Source = list[Any]  # a step's number, and a path into its result
# A path into the arguments; whether it is text; and its parts, each text or a source.
Hole = tuple[Path, bool, list[str | Source]]
_QUOTED = 80
_drawing = threading.Lock()


class Grants:
    """Those of one action. Call it under the ledger's lock."""

    def __init__(
        self,
        log: RunLog,
        vault: Vault,
        steps: Sequence[StepRecord],
        calls: Iterable[CallRecord] = (),
        allowances: Iterable[AllowanceRecord] = (),
    ) -> None:
        self.steps, self._log, self._vault = steps, log, vault
        self._allowed_by = {each.tool: each.run for each in allowances if each.remaining}
        self._tools = {step.tool for step in steps}
        self._by_call = {step.call: step for step in steps if step.call}
        self._holes: list[list[Hole]] = [decode(step.holes) if step.holes else [] for step in steps]
        self._sources = [_sources_of(holes) for holes in self._holes]
        self._users: dict[int, list[StepRecord]] = defaultdict(list)
        self._results: dict[int, bytes] = {}  # of the steps that have succeeded
        self._ready: dict[Hashable, list[StepRecord]] = defaultdict(list)
        self._order: _Order | None = None  # worked out once a call needs it
        for step, sources in zip(steps, self._sources, strict=True):
            for source in sources:
                self._users[source].append(step)
            self._offer(step)
        for call in calls:
            self.note_end(call)

    @classmethod
    def load(cls, log: RunLog, vault: Vault, action: int) -> "Grants":
        log.flush()
        journal, run = log.journal, log.run.id
        stored = journal.latest_plan(run, action)
        calls = journal.find(CallRecord, run=run, action=action, status="ok") if stored else ()
        allowances = journal.find(AllowanceRecord, run=journal.root(log.run).id)
        return cls(log, vault, stored.steps if stored else (), calls, allowances)

    def step_of(self, call: CallRecord) -> StepRecord | None:
        return self._by_call.get(call.id)

    def follow(self, call: CallRecord) -> StepRecord | None:
        """Tick off a call that needs no approval: other steps may follow it, or use its result."""
        if call.id not in self._by_call and (step := next(iter(self._like(call)), None)):
            self._use(step, call)
        return self.step_of(call)

    def cover(self, ticket: Ticket) -> bool:
        """Put the decision that was made ahead, if there is one, on a call that asks."""
        call = ticket.record
        if call.status == "unknown":
            return False
        unused = () if call.id in self._by_call else self._like(call)
        if step := next((each for each in unused if not self._obstacle(each, call)), None):
            if step.decision:
                call.decision, call.decided_by = step.decision, step.decided_by
                call.reason = step.reason
            self._use(step, call)
        if call.decision == "ask" and call.tool in self._allowed_by and self.may_stand_for(call):
            self._draw_on_allowance(call)
        return call.decision != "ask"

    def _draw_on_allowance(self, call: CallRecord) -> None:
        """The journal has the count, since a run and its child runs all draw on it."""
        with _drawing:
            run = self._allowed_by[call.tool]
            [allowance] = self._log.journal.find(AllowanceRecord, run=run, tool=call.tool)
            if allowance.remaining:
                allowance.remaining -= 1
                call.decision, call.decided_by = "allow", allowance.decided_by
                self._log.save_together([allowance, call])
                with contextlib.suppress(JournalError):  # the call's intent will meet it too
                    self._log.flush()

    def is_early(self, call: CallRecord) -> bool:
        """It was approved, and may only be waiting for a step that it follows."""
        return any(step.decision for step in self._like(call))

    def note_end(self, call: CallRecord) -> None:
        if call.result is not None and (step := self.step_of(call)):
            self._results[step.number] = call.result
            for user in self._users[step.number]:
                self._offer(user)

    def approve_all(self, but: Collection[str], by: str) -> None:
        for step in self.steps:
            if (step.asks or step.call) and step.decision is None:
                is_denied = step.id in but or step.call in but
                step.decision, step.decided_by = "deny" if is_denied else "allow", by
        self._log.save_together(self.steps)
        self._order = None

    def arguments_of(self, step: StepRecord) -> dict[str, Any]:
        """With the real value for each sealed token. Filled in, if they can be by now."""
        return self._arguments(step) or self._real(step.arguments)

    def may_stand_for(self, call: CallRecord) -> bool:
        """Whether a standing approval can cover it. Else a person must name that very call."""
        return call.status != "unknown" and not call.taint and not self._was_denied(call)

    def _was_denied(self, call: CallRecord) -> bool:
        denied = (s for s in self._by_call.values() if s.decision == "deny" and s.tool == call.tool)
        given = fingerprint(self._real(call.arguments or b""))
        return any(fingerprint(self.arguments_of(step)) == given for step in denied)

    def departure(self, call: CallRecord) -> str:
        """Why no step covers this call, for a person."""
        for step in self._like(call):
            if obstacle := self._obstacle(step, call):
                return f"{call.tool} is as planned, but {obstacle}."
        given = self._real(call.arguments) if call.arguments else {}
        unused = [step for step in self.steps if step.call is None and step.tool == call.tool]
        planned = [*map(self.arguments_of, unused)]
        if not planned:
            return f"The plan had no further call of {call.tool}."
        changes = min((_differences(then, given) for then in planned), key=len)
        return f"{call.tool} has {'; '.join(changes) or 'arguments that the plan lacks'}."

    def _like(self, call: CallRecord) -> list[StepRecord]:
        if call.tool not in self._tools or call.arguments is None:
            return []
        return self._ready.get((call.tool, fingerprint(self._real(call.arguments))), [])

    def _real(self, arguments: bytes) -> dict[str, Any]:
        """A rehearsal and the real run get different tokens for the same sealed value."""
        real: dict[str, Any] = self._vault.open(decode(arguments))
        return real

    def _use(self, step: StepRecord, call: CallRecord) -> None:
        self._like(call).remove(step)
        step.call, self._by_call[call.id] = call.id, step
        self._log.save_together([step, call])

    def _offer(self, step: StepRecord) -> None:
        if step.call is None and (arguments := self._arguments(step)) is not None:
            self._ready[step.tool, fingerprint(arguments)].append(step)

    def _arguments(self, step: StepRecord) -> dict[str, Any] | None:
        """None until its holes can be filled."""
        if not all(source in self._results for source in self._sources[step.number]):
            return None
        arguments: dict[str, Any] = decode(step.arguments)
        try:
            for path, is_text, parts in self._holes[step.number]:
                values = [p if isinstance(p, str) else self._value_of(p) for p in parts]
                value = "".join(map(str, values)) if is_text else values[0]
                arguments = with_value(arguments, path, value)
            real: dict[str, Any] = self._vault.open(arguments)
        except (LookupError, TypeError, ValueError):  # the real result has another shape
            return None
        return real

    def _value_of(self, source: Source) -> Any:
        value = decode(self._results[source[0]])
        for key in source[1]:
            value = (value.rows() if type(value) is Table else value)[key]
        return value

    def _obstacle(self, step: StepRecord, call: CallRecord) -> str | None:
        if step.decision == "deny":
            return None
        if step.schema_hash != call.schema_hash:
            return "the tool's schema has changed"
        if step.files != call.files:
            return "its file has changed"
        tainted = json.loads(call.taint or "{}")
        if name := next((p[0] for p, _, _ in self._holes[step.number] if p[0] in tainted), None):
            return f"the plan had only a placeholder for {name}, which may be untrusted"
        self._order = self._order or _Order(self.steps, self._sources, self._results)
        if before := self._order.missing_before(step):
            fate = "has not succeeded" if before.call else "was not made"
            arguments = _brief(decode(before.arguments))
            return f"it was to follow {before.tool} with {arguments}, which {fate}"
        return None


class _Order:
    """Which steps must come before which.

    A site is a tool at a line. A stretch of steps in which sites recur is a loop, whose rounds may
    come in any order. A step follows all that came before its loop, the earlier steps of its own
    round, and the other sites' steps that share a value with it, as `backup(x)` and `delete(x)` do.
    """

    def __init__(
        self, steps: Sequence[StepRecord], sources: Sequence[set[int]], done: Collection[int]
    ) -> None:
        self._steps, self._done = steps, done
        sites = [(step.tool, step.line) for step in steps]
        last = {site: number for number, site in enumerate(sites)}
        first = {site: number for number, site in reversed([*enumerate(sites)])}
        self._loop_starts: list[int] = []
        self._rounds: list[range] = []
        start = end = 0
        for number, site in enumerate(sites):
            start, end = number if number > end else start, max(end, last[site])
            self._loop_starts.append(start)
            if steps[number].in_order:
                self._rounds.append(range(max(number - 1, start), number))
                continue
            if number > start and sites[number - 1] == site:
                self._rounds.append(self._rounds[-1])
                continue
            low = number
            while low > start and (other := sites[low - 1]) != site:
                if first[other] > first[site] and other[1] >= site[1]:
                    break  # it ends the round before
                low -= 1
            self._rounds.append(range(low, number))
        self._kin = _sharing_values(steps, sites)
        # What a denial makes the code skip must not hold up all that comes after the loop.
        self._excused = {step.number for step in steps if step.decision == "deny"}
        for number in range(len(steps)) if self._excused else ():
            if not self._excused.isdisjoint(
                (*self._rounds[number], *self._kin[number], *sources[number])
            ):
                self._excused.add(number)
        self._passed = 0  # the steps before this one are done or excused

    def missing_before(self, step: StepRecord) -> StepRecord | None:
        steps, done = self._steps, self._done
        for number in (*self._rounds[step.number], *self._kin[step.number]):
            if number not in done and steps[number].decision != "deny":
                return steps[number]
        for number in range(self._passed, self._loop_starts[step.number]):
            if number not in done and number not in self._excused:
                return steps[number]
            self._passed = number + 1
        return None


def _sharing_values(steps: Sequence[StepRecord], sites: Sequence[Hashable]) -> list[set[int]]:
    """For each step, the latest earlier one of each other site that has one of its values."""
    values = [set(_scalars(decode(step.arguments))) for step in steps]
    sizes = Counter(sites)
    uses = Counter((site, value) for site, own in zip(sites, values, strict=True) for value in own)
    latest: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)
    kin = []
    for number, (site, own) in enumerate(zip(sites, values, strict=True)):
        kin.append({n for value in own for other, n in latest[value].items() if other != site})
        for value in own:
            if not 1 < sizes[site] == uses[site, value]:  # a constant says nothing of the round
                latest[value][site] = number
    return kin


def _scalars(value: Any) -> Iterator[Hashable]:
    if type(value) is Table:
        yield from _scalars(value.rows())
    elif type(value) in (dict, list, tuple, set, frozenset):
        for item in value.values() if type(value) is dict else value:
            yield from _scalars(item)
    elif value and type(value) is not bool:
        yield fingerprint(value)


def with_value(data: Any, path: Path, value: Any) -> Any:
    """A copy of plain data, with `value` at `path`."""
    if not path:
        return value
    changed = dict(data) if type(data) is dict else list(data)
    changed[path[0]] = with_value(data[path[0]], path[1:], value)
    return type(data)(changed)


def _sources_of(holes: Iterable[Hole]) -> set[int]:
    return {part[0] for _, _, parts in holes for part in parts if not isinstance(part, str)}


def _differences(planned: dict[str, Any], given: dict[str, Any]) -> list[str]:
    return [
        f"{name} = {_brief(given.get(name))}, where the plan had {_brief(planned.get(name))}"
        for name in planned | given
        if fingerprint(given.get(name)) != fingerprint(planned.get(name))
    ]


def _brief(value: Any) -> str:
    text = to_text([value])[1:-1]
    return text if len(text) <= _QUOTED else f"{text[:_QUOTED]}..."
