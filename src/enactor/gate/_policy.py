"""Which calls may run, which must ask first, and which may not."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from typing import Literal

from enactor._errors import UsageError
from enactor._text import nearest
from enactor.gate._call import Call
from enactor.tools import Arguments, Entry, Toolset, matches, restricts

Decision = Literal["allow", "ask", "deny"]
Rule = Callable[[Call], Decision | None]
_BY_STRICTNESS: tuple[Decision, ...] = ("allow", "ask", "deny")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Which calls run, which ask for approval, and which are denied.

    The strictest match wins. If nothing matches, a tool with `effect="write"` asks and the rest
    run.

    Attributes:
        allow: Names or globs of the tools that run without asking.
        ask: Names or globs of the tools whose calls need an approval.
        deny: Names or globs of the tools that never run.
        rules: Functions that take a validated `Call` and return `"allow"`, `"ask"`, `"deny"` or
            `None`. A rule that raises or returns anything else denies.

    Example:
        ```python
        from enactor import Policy, Session, tool

        @tool(effect="write")
        def pay(cents: int) -> str:
            return "paid"

        def small(call):
            return "allow" if call.arguments["cents"] < 1000 else None

        with Session([pay], policy=Policy(rules=[small])) as session:
            print(session.run("pay(500)").status, session.run("pay(5000)").status)  # ok paused
        ```
    """

    allow: Sequence[str] = ()
    ask: Sequence[str] = ()
    deny: Sequence[str] = ()
    rules: Sequence[Rule] = ()

    def __post_init__(self) -> None:
        for name in (*_BY_STRICTNESS, "rules"):
            given = getattr(self, name)
            is_list = isinstance(given, Iterable) and not isinstance(given, str)
            items = tuple(given) if is_list else (given,)
            for item in items:
                if not (callable(item) if name == "rules" else isinstance(item, str)):
                    holds = "functions" if name == "rules" else "tool names or globs, as text"
                    raise UsageError(f"The policy's {name} holds {holds}, not {item!r}.")
                if inspect.iscoroutinefunction(item):
                    raise UsageError(
                        f"The rule {item!r} is async. Make it a plain function, or have it "
                        'return "ask" and do the waiting in the approver.'
                    )
            object.__setattr__(self, name, items)


@dataclass(frozen=True, slots=True)
class Verdict:
    decision: Decision
    by: str  # what decided, for the journal and for the model


class Rulebook:
    """A policy applied to one set of tools."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._by_globs: dict[str, list[Verdict]] = {}

    def judge(self, entry: Entry, call: Callable[[], Call]) -> Verdict:
        """Each rule gets a `Call` of its own, so that none can change what the next one sees."""
        if entry.name not in self._by_globs:
            self._by_globs[entry.name] = [
                Verdict(decision, f"policy ({decision} {glob!r})")
                for decision in _BY_STRICTNESS
                for glob in getattr(self._policy, decision)
                if _matcher(decision)(glob, entry)
            ]
        verdicts = self._by_globs[entry.name]
        if self._policy.rules:
            verdicts = [*verdicts, *filter(None, (_apply(r, call()) for r in self._policy.rules))]
        if entry.needs_approval and _framework_asks(entry.needs_approval, call()):
            verdicts = [*verdicts, _FRAMEWORK_ASKS]
        if not verdicts:
            return _WRITES_ASK if entry.tool.effect == "write" else _THE_REST_RUN
        return max(verdicts, key=lambda verdict: _BY_STRICTNESS.index(verdict.decision))


_WRITES_ASK = Verdict("ask", "default (a write)")
_FRAMEWORK_ASKS = Verdict("ask", "the tool's framework")
_THE_REST_RUN = Verdict("allow", "default")


def caution(policy: Policy, entry: Entry) -> str:
    """For a model: whether the tool writes, and whether its calls ask. Empty if neither."""
    writes = entry.tool.effect == "write"
    by_default = writes and not any(matches(glob, entry) for glob in policy.allow)
    if any(restricts(glob, entry) for glob in policy.deny):
        asks = "Every call is denied."
    elif any(restricts(glob, entry) for glob in policy.ask) or (by_default and not policy.rules):
        asks = "A call waits for the user's approval."
    elif entry.needs_approval or (writes and policy.rules):
        asks = "A call may wait for the user's approval."
    else:
        asks = ""
    return f"Writes. {asks}".strip() if writes else asks


def idle_globs(policy: Policy, budgeted: Iterable[str], tools: Toolset) -> list[str]:
    """A warning for each glob that matches no tool: most likely it is misspelt."""
    lists = [(f"policy's {d}", getattr(policy, d), _matcher(d)) for d in _BY_STRICTNESS]
    entries = (*tools, *tools.builtins)
    return [
        f"The {name} pattern {glob!r} matches no tool."
        + "".join(f" Did you mean {near!r}?" for near in nearest(glob, (e.name for e in entries)))
        for name, globs, fits in (*lists, ("budget's", budgeted, restricts))
        for glob in globs
        if glob != "*" and not any(fits(glob, entry) for entry in entries)
    ]


def refuse_near_misses(policy: Policy, budgeted: Iterable[str], tools: Toolset) -> None:
    """A misspelt glob that was meant to hold a tool back would let it run."""
    entries = (*tools, *tools.builtins)
    lists = {"policy's deny": policy.deny, "policy's ask": policy.ask, "budget's": (*budgeted,)}
    for name, globs in lists.items():
        for glob in (
            part for each in globs for part in ([each] if "[" in each else each.split(","))
        ):
            if any(restricts(glob, entry) for entry in entries):
                continue
            for entry in entries:
                if (
                    any(_nearly(glob, spelling) for spelling in entry.spellings)
                    and not any(restricts(other, entry) for other in (*globs, *policy.deny))
                    and not any(each in entry.spellings for each in policy.allow)
                ):
                    raise UsageError(
                        f"The {name} pattern {glob!r} matches no tool. Did you mean "
                        f"{entry.name!r}? Correct it; or, if it means another tool, add "
                        f"{entry.name!r} to that list or to the policy's allow."
                    )


def _nearly(glob: str, name: str) -> bool:
    meant, given = _words(glob), _words(name)
    bare = [word for word in meant if word != "*"]
    if "".join(bare).replace("*", "") == "".join(given) or sorted(bare) == sorted(given):
        return True
    spelt = "_".join(given)
    if len(bare) > 1 and fnmatchcase(spelt, "*_" + "_".join(meant)):  # a server's prefix is missing
        return True
    return _slips("_".join(meant)).match(spelt) is not None


def _words(name: str) -> list[str]:
    return re.findall(r"(?:[^\W_]|[*?])+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold())


@functools.lru_cache(maxsize=256)
def _slips(glob: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, _one_slip_from(glob))))


def _one_slip_from(glob: str) -> Iterator[str]:
    """Other digits, a first letter or a short name's letter make another name: `get`, `set`."""
    yield from (
        glob,
        f"{glob}s",
        f"{glob}es",
        re.sub(r"ies\b", "y", glob),
        re.sub(r"y$", "ies", glob),
    )
    yield from (glob.removesuffix("s"), glob.removesuffix("es"))
    letters = sum(map(str.isalpha, glob))
    for at, letter in enumerate(glob):
        before, after = glob[:at], glob[at + 1 :]
        if letter.isalpha() and after[:1].isalpha():
            yield before + after[0] + letter + after[1:]
        if letter.isalpha() and letters >= (5 if "*" in glob else 4):
            yield before + after
            yield f"{before}{letter}[a-z]{after}"
            if letters > 5 and before[-1:].isalpha():
                yield f"{before}[a-z]{after}"


def _matcher(decision: Decision) -> Callable[[str, Entry], bool]:
    return matches if decision == "allow" else restricts


def _framework_asks(asks: Callable[[Arguments], bool], call: Call) -> bool:
    try:
        return asks(call.arguments)
    except Exception:  # in doubt, a person decides
        return True


def _apply(rule: Rule, call: Call) -> Verdict | None:
    name = f"rule {getattr(rule, '__name__', type(rule).__name__)}"
    try:
        decision = rule(call)
    except Exception as error:
        return Verdict("deny", f"{name}, which raised {type(error).__name__}")
    if decision is None:
        return None
    if not isinstance(decision, str) or decision not in _BY_STRICTNESS:
        return Verdict("deny", f"{name}, which returned neither allow, ask, deny nor None")
    return Verdict(decision, name)
