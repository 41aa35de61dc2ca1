"""The route that a task's words and its tools call for, before anything has run."""

import re

from enactor.agent._router.routes import Route
from enactor.gate import matches, restricts
from enactor.session import Toolbox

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


def route_for_task(task: str, toolbox: Toolbox, has_images: bool) -> Route:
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
    if need := need_for_code(toolbox) or (has_images and "its images may need code"):
        return Route("hybrid", f"{for_direct}, but {need}")
    return Route("direct", for_direct)


def need_for_code(toolbox: Toolbox) -> str | None:
    """What would be out of reach without `run_python`."""
    for entry in toolbox.tools:
        if "direct" not in entry.tool.allowed_callers:
            return f"{entry.name} can only be called from code"
    if toolbox.options.workspace:
        return "only code reaches the workspace"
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
