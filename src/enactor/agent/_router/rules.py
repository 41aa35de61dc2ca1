"""The built-in router. It asks no model: it reads signs in the run so far.

Those signs never go away within a run, so a run moves at most to code, and then back for good.
"""

from collections import Counter, defaultdict
from itertools import groupby

from enactor.agent._conversation import Conversation
from enactor.agent._observations import LARGE_RESULT_CHARS, is_to_be_read
from enactor.agent._prompts import RUN_PYTHON
from enactor.agent._router.profiles import Profile
from enactor.agent._run import Route
from enactor.journal import ActionRecord, AtLeast, CallRecord, RunLog
from enactor.models import ToolResult
from enactor.session import Toolbox
from enactor.tools import Toolset

_NO_TYPED_TOOL = "there is no tool to call directly"


def first_route(toolbox: Toolbox) -> Route:
    if toolbox.tools.for_caller("direct"):
        return Route("hybrid", "nothing so far favours typed calls or code")
    return Route("code" if len(toolbox.tools) else "hybrid", _NO_TYPED_TOOL)


def need_for_code(toolbox: Toolbox, *, has_variables: bool) -> str | None:
    """What would be out of reach without `run_python`."""
    for entry in toolbox.tools:
        if "direct" not in entry.tool.allowed_callers:
            return f"{entry.name} can only be called from code"
    if toolbox.options.workspace:
        return "only code reaches the workspace"
    if has_variables:
        return "only code reaches the variables"
    if toolbox.skills:
        return "only code can use skills"
    return None if len(toolbox.tools) else _NO_TYPED_TOOL


_BROKEN_TURNS = 3
_REPEATED_TURNS = 3
_REPEATED_CALLS = 5
_SWOLLEN_CHARS = 3 * LARGE_RESULT_CHARS  # of all typed results together


class Signs:
    """It reads each action and message once, so that a step costs no more in a long run."""

    def __init__(self, log: RunLog) -> None:
        self._log = log
        self._last_action, self._next_place = -1, 0
        self._broken_in_a_row = 0  # once there are enough, it stays
        self._calls: dict[str, Counter[int]] = defaultdict(Counter)  # by tool, then by step
        self._results: set[int] = set()  # their places in the conversation
        self._result_chars, self._has_large_result = 0, False
        self.must_be_seen = False
        """Only a typed call gives the provider passages to cite, or shows an image at once."""

    def catch_up(self, conversation: Conversation) -> None:
        """Call between turns."""
        self._read_actions()
        self._read_results(conversation)

    def broken_code(self) -> str | None:
        if self._broken_in_a_row < _BROKEN_TURNS:
            return None
        return f"the model's code failed in {_BROKEN_TURNS} turns in a row"

    def swollen_results(self) -> str | None:
        if self._has_large_result:
            return "a typed call gave a large result"
        return "the typed results have grown large" if self._result_chars > _SWOLLEN_CHARS else None

    def repeated_call(self, tools: Toolset) -> str | None:
        for entry in tools.for_caller("code") if self._calls else ():
            steps = self._calls.get(entry.name)
            if steps and (len(steps) >= _REPEATED_TURNS or steps.total() >= _REPEATED_CALLS):
                return f"the call of {entry.name} was repeated {steps.total()} times"
        return None

    def _read_actions(self) -> None:
        journal, run, new = self._log.journal, self._log.run.id, AtLeast(self._last_action + 1)
        calls: dict[int, list[tuple[str, str]]] = defaultdict(list)
        names = ["action", "tool", "status"]
        for action, tool, status in journal.values(CallRecord, names, run=run, action=new):
            calls[action].append((tool, status))
        fates = []
        names = ["number", "step", "source", "status", "error"]
        for number, step, source, status, error in journal.values(
            ActionRecord, names, run=run, number=new
        ):
            self._last_action = number
            if source is not None:
                fates.append((step, _is_broken(status, error or "", calls[number])))
            for tool, ending in calls[number] if source is None else ():
                if tool == RUN_PYTHON.name:  # its arguments could not be read
                    fates.append((step, True))
                if ending == "ok":
                    self._calls[tool][step] += 1
        # Turns that ran no code neither count nor break the row.
        for _, turn in groupby(sorted(fates), key=lambda fate: fate[0]):
            if all(is_broken for _, is_broken in turn):
                self._broken_in_a_row += 1
            elif not self.broken_code():
                self._broken_in_a_row = 0

    def _read_results(self, conversation: Conversation) -> None:
        first = max(self._next_place, conversation.tasks[-1] + 1)
        for place, result in enumerate(conversation.messages[first:], first):
            if place not in conversation.calls or not isinstance(result, ToolResult):
                continue
            if not is_to_be_read(result.name, result.text):
                chars = 0 if result.sources else len(result.text)
                self._results.add(place)
                self._result_chars += chars
                self._has_large_result |= chars > LARGE_RESULT_CHARS
                self.must_be_seen |= bool(result.sources or result.images)
        self._next_place = len(conversation.messages)
        self._has_large_result |= not self._results.isdisjoint(conversation.variables)


def _is_broken(status: str, error: str, calls: list[tuple[str, str]]) -> bool:
    """Code that stops because a call was denied, or because a tool failed, is not broken."""
    is_excused = "ToolError" in error and any(ending in ("denied", "error") for _, ending in calls)
    return status in ("error", "timeout", "memory", "crashed") and not is_excused


def choose(
    opening: Route, signs: Signs, profile: Profile | None, toolbox: Toolbox, need: str | None
) -> Route:
    if profile and profile.is_poor_at_code:
        return _away_from_code(f"the model's profile shows it poor at code ({profile})", need)
    if reason := signs.broken_code():
        return _away_from_code(reason, need)
    if opening.mode == "code":
        return opening
    if reason := signs.swollen_results():
        return Route("hybrid" if signs.must_be_seen else "code", reason)
    if not signs.must_be_seen and (reason := signs.repeated_call(toolbox.tools)):
        return Route("code", reason)
    return opening


def _away_from_code(reason: str, need: str | None) -> Route:
    if need:
        return Route("hybrid", f"{reason}, but {need}")
    return Route("direct", reason, refuses_code=True)
