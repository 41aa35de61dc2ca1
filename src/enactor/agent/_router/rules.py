"""The built-in router. It asks no model: it reads the task's words, and signs in the run so far.

Those signs never go away within a run, so a run moves at most to code, and then back for good.
"""

import re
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
from enactor.tools import Toolset, matches, restricts

_LONGEST_READ = 2_000  # characters from each end of a task; what lies between is mostly data
_LONGEST_LOOKUP = 20  # words
_SHORTEST_TELLING_WORD = 3  # of a tool's name
_IDLE_WORDS = frozenset({"get", "list", "read", "find", "fetch", "the", "for"})
_NO_TYPED_TOOL = "there is no tool to call directly"


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words})\b", re.DOTALL)


_FOR_CODE = {
    "the task covers many items": _any_of(
        r"each|every(?:one|body|thing)?|all|across|per|\d{2,} (?:[a-z]+ )?[a-z]{2,}s"
    ),
    "the task counts or computes": _any_of(
        r"how many|count|totals?|sum|average|median|percent(?:age)?|compute|calculate|multiply|"
        r"divide|sort|rank|top \d+|(?:high|low|larg|small|bigg|cheap|few)est|most|least|duplicates"
    ),
    "the task has fixed logic": _any_of(r"if\b.{1,200}\b(?:otherwise|else)|until|python"),
    "the task reads a lot of data": _any_of(r"csv|spreadsheet|dataset|thousands|millions"),
}
_FOR_DIRECT = {
    "the task asks for citations": _any_of(r"cite|citing|citations?|with (?:your |the )?sources"),
    "the task is to read for meaning": _any_of(
        r"summari[sz]e|summary|tone|sentiment|meaning|nuance|impl(?:y|ies|ied)|interpret|explain|"
        r"why|sarcas(?:m|tic)|translate|paraphrase|feels?|(?:un)?happy|really (?:means?|wants?)"
    ),
}
_LOOKUP = re.compile(r"(?:what|who|when|where|which|is|does|look up|get|show|tell me)\b")
# Several things, a comparison, arithmetic, or a second sentence.
_MORE_THAN_A_LOOKUP = re.compile(
    r"\b(?:and|or|are|were|have|than|over|under|above|below|between|exceed\w*|times|plus|minus)\b"
    r"|\d\s*[+*/^x]\s*\d|\d - \d|[.?!;]\s+\S|\n"
)


def route_for_task(task: str, toolbox: Toolbox, need: str | None, has_images: bool) -> Route:
    if not toolbox.tools.for_caller("direct"):
        return Route("code" if len(toolbox.tools) else "hybrid", _NO_TYPED_TOOL)
    if len(task) > 2 * _LONGEST_READ:
        task = f"{task[:_LONGEST_READ]}\n{task[-_LONGEST_READ:]}"
    task = task.strip().lower()
    words = _words(task)
    for_code = _first_match(_FOR_CODE, task) or _private_results(toolbox, words)
    for_direct = _first_match(_FOR_DIRECT, task) or _approval(toolbox, words)
    if for_code and for_direct:
        return Route("hybrid", f"{for_code}, but {for_direct}")
    if for_code:
        return Route("code", for_code)
    if not (for_direct := for_direct or _lookup(task)):
        return Route("hybrid", "nothing in the task favours typed calls or code")
    if need := need or ("its images may need code" if has_images else None):
        return Route("hybrid", f"{for_direct}, but {need}")
    return Route("direct", for_direct)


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


def _first_match(cues: dict[str, re.Pattern[str]], task: str) -> str | None:
    return next((reason for reason, cue in cues.items() if cue.search(task)), None)


def _private_results(toolbox: Toolbox, words: set[str]) -> str | None:
    for entry in toolbox.tools.for_caller("code"):
        fields = " ".join(entry.tool.sensitive)
        if fields and (len(toolbox.tools) == 1 or _words(f"{entry.name} {fields}") & words):
            return f"{entry.name} returns private data"
    return None


def _approval(toolbox: Toolbox, words: set[str]) -> str | None:
    """A tool that asks first, whose verb is in the task: `send` for `send_notice`."""
    policy = toolbox.options.policy
    for entry in toolbox.tools.for_caller("direct"):
        is_allowed = any(matches(glob, entry) for glob in policy.allow)
        is_listed = any(restricts(glob, entry) for glob in policy.ask)
        asks = is_listed or (entry.tool.effect == "write" and not is_allowed)
        if asks and _words(re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", entry.name)[0]) & words:
            return f"{entry.name} needs approval"
    return None


def _lookup(task: str) -> str | None:
    is_simple = len(task.split()) <= _LONGEST_LOOKUP and not _MORE_THAN_A_LOOKUP.search(task)
    return "the task looks like one lookup" if is_simple and _LOOKUP.match(task) else None


def _words(text: str) -> set[str]:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+", text)} - _IDLE_WORDS
    return {word.removesuffix("s") for word in words if len(word) >= _SHORTEST_TELLING_WORD}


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


def continuing(earlier: Route, own: Route) -> Route:
    """A follow-up may need the earlier run's variables, and its prompt is in the cache."""
    if earlier.mode in ("direct", "text") or earlier.mode == own.mode:
        return own
    if earlier.mode == "code" and own.mode == "hybrid":
        return Route("code", "the run continues a conversation in code")
    return Route("hybrid", "the run continues a conversation that may have variables")


def _away_from_code(reason: str, need: str | None) -> Route:
    if need:
        return Route("hybrid", f"{reason}, but {need}")
    return Route("direct", reason, refuses_code=True)
