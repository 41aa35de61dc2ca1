"""Judging a run by its task's `expect` and `check`. docs/reference/evals.md gives the rule.

A reply is judged by its last `Answer:` line, or else by its one value. Any other is `Unclear`.
"""

import ast
import dis
import functools
import inspect
import itertools
import re
import unicodedata
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import date
from pathlib import Path
from types import CodeType

from enactor._errors import UsageError
from enactor._text import clip
from enactor._threads import CallerContext, result_of
from enactor.agent import Figure, Run, figures_in
from enactor.evals._results import TaskNote
from enactor.evals._task import Expected, Member, Number, Task, as_decimal, read_expect
from enactor.guest.wire.tables import as_rows, library_of
from enactor.guest.wire.values import plain


def wants_workspace(task: Task) -> bool:
    try:
        return bool(task.check and "workspace" in inspect.signature(task.check).parameters)
    except ValueError:  # a builtin that has no signature
        return False


def run_check(
    task: Task, run: Run, workspace: Path | None, quote: Callable[[str], str]
) -> str | None:
    """None if it holds, else the reason. Raises `UsageError` if the check is broken."""
    if task.check is None:
        return None
    try:
        verdict = task.check(run, **({"workspace": workspace} if wants_workspace(task) else {}))
        if inspect.isawaitable(verdict):
            verdict = result_of(CallerContext().submit(verdict))
        if _holds(verdict) or (verdict is None and not _returns_a_value(task.check)):
            return None
    except AssertionError as error:
        return str(error) or "An assertion of the check failed."
    except Exception as error:
        # A file that the model did not write is its failure, not the suite's.
        if isinstance(error, FileNotFoundError) and (name := _within(workspace, error.filename)):
            return f"The workspace lacks {name}."
        raise UsageError(
            f"The check of the task {task.id!r} raised {type(error).__name__}: {error}. "
            "To fail a run, a check returns false or raises AssertionError."
        ) from error
    return f"The check returned {quote(repr(verdict))}."


def _holds(verdict: object) -> bool:
    """To Python, `(False, "why")` is true."""
    parts = verdict if isinstance(verdict, tuple | list) else ()
    return bool(verdict) and not any(part is False for part in parts)


def _within(workspace: Path | None, file: object) -> Path | None:
    path = Path(str(file))
    return path.relative_to(workspace) if workspace and path.is_relative_to(workspace) else None


def _returns_a_value(check: Callable[..., object]) -> bool:
    """None from a function of asserts is a pass. None from `return re.search(...)` is not."""
    code = _code_of(check)
    for before, step in itertools.pairwise(dis.get_instructions(code) if code else ()):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return True
        if step.opname == "RETURN_VALUE" and not _loads_none(before):
            return True
    return False


def _loads_none(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_CONST", "LOAD_COMMON_CONSTANT") and step.argrepr == "None"


def _code_of(check: Callable[..., object]) -> CodeType | None:
    check = inspect.unwrap(check)
    if isinstance(check, functools.partial):
        return _code_of(check.func)
    return getattr(check if inspect.isroutine(check) else type(check).__call__, "__code__", None)


REQUEST = (
    "Give the final answer as a value alone, or end your reply with a line `Answer: VALUE`. "
    "Separate several values with commas."
)

_MARK = "\ue000"  # a private-use character, in place of each value
_LABEL = re.compile(
    r"(?:^[#>• ]*|(?<=[.!?] ))(?:(?:so|therefore|thus),? )?(?:the |my )?(?:final )?"
    r"answer(?: is\b ?:?| ?:)\s*",
    re.I | re.M,
)
_WORKING = re.compile(r"(?<![\d.,$])(?:\$?\d[\d.,]* ?[-+*/x\u00d7÷] ?){1,50}\$?\d[\d.,]* ?= ?")
_SEPARATOR = r"(?: ?(?:[,;|&\n•]|\band\b))+ ?"
_COUNTS = re.findall(r"\w+", "zero one two three four five six seven eight nine ten eleven twelve")
# With a denial or a number in words anywhere, or a hedge beside the value, a reply is unclear.
_DENIAL = re.compile(
    r"\b(?:not|no|never|none|wrong|incorrect|impossible|reject|actually|error|unable|guess\w*"
    rf"|{'|'.join(_COUNTS)}|\w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred)\b",
    re.I,
)
_HEDGE = re.compile(
    r"\b(?:or|but|if|maybe|perhaps|probably|possibly|might|could|will|than|over|under|above|below"
    r"|less|least|most|up to|near|nearly|almost|between|too|also|except|half|arguments)\b"
    rf"|\b(?:from|(?:short|north|south|east|west) of) {_MARK}"
    rf"|[?<>≤≥≠√]|{_MARK}(?:[+²³]| to {_MARK}|(?:st|nd|rd|th| ?[kmb])\b)|\w\({_MARK}",
    re.I,
)
_FILLER = set(
    re.findall(
        r"\w+",
        """a an the this that it its they their there here i we is are was were be been has have
        had and so in on at of for from to by with as based according which who both all only
        result total name named called""",
    )
)
_YES_OR_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_SHORT = 3  # words, in a text that is a value and no sentence


class Unclear(str):
    """An objection to a reply that may yet be right."""


def objection(reply: str, expected: Expected, task: str) -> str | None:
    """Why `reply` does not pass: None if it does, and "" if it just gives another value."""
    task, text = _tidy(task), _tidy(reply)
    stated = labelled_answer(reply)
    text = _WORKING.sub("", text if stated is None else stated)
    if not expected.members:
        is_empty = _bare(text) in ("none", "there are none")
        return None if is_empty else "" if _is_a_list(text) else Unclear("it names no items")
    only = None if expected.is_set else expected.members[0]
    if only is not None and is_just(text, only, task):
        return None
    if _bare(text) in ("", "none", *_YES_OR_NO):
        return ""
    if isinstance(only, Number):
        return _objection_to_number(text, only, task)
    if only is not None and only.casefold() in _YES_OR_NO:
        return _objection_to_verdict(text, _YES_OR_NO[only.casefold()])
    return _objection_to_names(text, expected, task)


def labelled_answer(reply: str) -> str | None:
    """The rest of the last line that says `Answer:`, or the lines below one that says no more."""
    text = _tidy(reply)
    if not (labels := list(_LABEL.finditer(text))):
        return None
    rest = text[labels[-1].end() :]
    return rest if labels[-1][0].endswith("\n") else rest.partition("\n")[0]


def is_just(answer: str, member: Member, task: str) -> bool:
    """Whether the text is this value and nothing more."""
    bare = _bare(answer)
    if isinstance(member, str):
        wanted = _bare(member)
        return _YES_OR_NO.get(bare, bare) == _YES_OR_NO.get(wanted, wanted)
    return any(f.text == bare and _is_number(f, member, task) for f in figures_in(bare))


def _objection_to_number(text: str, number: Number, task: str) -> str | None:
    figures = _own_figures(text, [number], task)
    if len({figure.value for figure in figures}) != 1:
        shown = " and ".join(repr(figure.text) for figure in figures[:2])
        return Unclear(f"it gives both {shown}" if figures else "it gives no figure")
    marked = _marked(text, [(figure.start, figure.end) for figure in figures])
    return _doubt(marked, task) or (None if _is_number(figures[0], number, task) else "")


def _objection_to_verdict(text: str, wanted: str) -> str | None:
    """A yes or a no must open the answer. The reasons that follow are free to say "not"."""
    opening = re.match(r"(yes|no|true|false)(?:[,.!:;\n]| ?[\u2013\u2014]| - )", text, re.I)
    if not opening:
        return Unclear("it does not begin with yes or no")
    rest = text[opening.end() :]
    if doubt := re.search(r"(?i)\b(?:yes|no(?! \w)|maybe|perhaps|actually|I \w+ not)\b", rest):
        return Unclear(f"it is put in doubt by {doubt[0]!r}")
    return None if _YES_OR_NO[opening[1].casefold()] == wanted else ""


def _objection_to_names(text: str, expected: Expected, task: str) -> str | None:
    marked, lacking = text, []
    # The longest go first, so that "York" is not found in "New York".
    for member in sorted(expected.members, key=lambda m: (isinstance(m, Number), -len(str(m)))):
        spans = _mentions(marked, member, task)
        marked = _marked(marked, spans)
        lacking += [] if spans else [member]
    if doubt := _doubt(marked, task):
        return doubt
    rivals = _rivals(marked, expected, task)
    if not lacking and not rivals:
        return None
    if not expected.is_set:
        if not lacking:
            return Unclear(f"it also gives {rivals[0]!r}")
        is_one_value = len(_words(text)) <= _SHORT or len(_new_phrases(text, task)) == 1
        return "" if is_one_value else Unclear("it gives no single value")
    why = f"it lacks {lacking[0]}" if lacking else f"it also gives {rivals[0]!r}"
    return why if _is_a_list(marked) else Unclear(why)


def _doubt(marked: str, task: str) -> Unclear | None:
    """A word of the task's is no doubt, as in "42 are not shipped", unless it leads the value."""
    stating = " ".join(s for s in re.split(r"(?<=[.!?]) |\n", marked) if _MARK in s)
    asked = set(_words(task)) - {"or"}
    for found in (*_DENIAL.finditer(marked), *_HEDGE.finditer(stating)):
        if found[0].casefold() not in asked or found.string[found.end() :].lstrip()[:1] == _MARK:
            return Unclear(f"it is put in doubt by {found[0].replace(_MARK, '').strip()!r}")
    return None


def _own_figures(text: str, members: list[Number], task: str) -> list[Figure]:
    """Without those that repeat the task, as in "order 1007 has"."""
    for count, word in enumerate(_COUNTS):
        task = re.sub(rf"(?i)\b{word}\b", str(count), task)
    given = figures_in(task)
    may_be_choices = any(_is_number(f, member, task) for f in given for member in members)
    is_prose = bool(re.search(r"[^\W\d]", re.sub(r"\band\b", "", text)))

    def is_echo(figure: Figure) -> bool:
        leads = {_word_before(task, same.start) for same in given if same.value == figure.value}
        lead = _word_before(text, figure.start)
        if lead in leads - _FILLER - {"", "or"}:
            return True
        is_stated = lead in ("", "is", "are", "was", "were", "has", "have")
        return bool(leads) and is_prose and not (is_stated or may_be_choices)

    return [figure for figure in figures_in(text) if not is_echo(figure)]


def _rivals(marked: str, expected: Expected, task: str) -> list[str]:
    """Other names, ids or figures like those expected, and whatever is listed beside them."""
    marked = re.sub(r" \(\d+\)", "", marked)  # counts beside the items of a list
    numbers = [member for member in expected.members if isinstance(member, Number)]
    texts = [member for member in expected.members if isinstance(member, str)]
    rivals = [figure.text for figure in _own_figures(marked, numbers, task)] if numbers else []
    kinds = [re.sub(r"\d+", r"\\d+", re.escape(t)) for t in texts if re.search(r"\d", t)]
    if len(kinds) < len(texts):
        kinds.append(r"[^\W\d_a-z][^\W\d_]*")
    offers_choices = any(_mentions(task, text, task) for text in texts)
    known = _FILLER.union(_words(task))
    alike = [word for kind in kinds for word in re.findall(rf"(?<![\w-]){kind}(?!\w)", marked)]
    joint = rf"(?:{_SEPARATOR}|/)" if len(_words(marked)) > _SHORT else rf"(?:{_SEPARATOR}|[/ ])"
    listed = re.findall(rf"(\w+){joint}{_MARK}", re.sub(r"^(?:\w+ ){2,}\w+, ", "", marked))
    listed += re.findall(rf"{_MARK}{joint}(\w+)", marked)
    listed += re.findall(rf"\b(?:is|are|was|were) (\w+)(?:[.,;]| {_MARK})", marked)
    rivals += [w for w in alike if w.casefold() not in (_FILLER if offers_choices else known)]
    return rivals + [word for word in listed if word.casefold() not in known]


def _new_phrases(text: str, task: str) -> list[str]:
    """The runs of words that are neither filler nor the task's."""
    known = _FILLER.union(_words(task))
    own = re.sub(r"\w+", lambda word: "," if word[0].casefold() in known else word[0], text)
    phrases = re.findall(r"\w+(?:[ -]\w+)*", own)
    return phrases if all(len(_words(phrase)) <= _SHORT for phrase in phrases) else []


def _is_a_list(text: str) -> bool:
    items = re.split(_SEPARATOR, re.split(r":|\b(?:is|are|was|were) ", text, maxsplit=1)[-1])
    return all(len(_words(item)) <= (0 if _MARK in item else _SHORT) for item in items)


def _mentions(text: str, member: Member, task: str) -> list[tuple[int, int]]:
    if isinstance(member, Number):
        return [(f.start, f.end) for f in figures_in(text) if _is_number(f, member, task)]
    phrase = r"\s".join(map(re.escape, _tidy(member).rstrip(".").split() or [member]))
    # A grade A or the code IT is not the word "a" or "it".
    flags = 0 if len(member) == 1 or member.casefold() in _FILLER else re.I
    whole = rf"(?<![\w@-])(?<!\w[./]){phrase}(?![\w@+#]|[-./]\w|-(?!\S))"
    return [found.span() for found in re.finditer(whole, text, flags)]


def _is_number(figure: Figure, number: Number, task: str) -> bool:
    if not figure.is_percent or number.is_percent or re.search(r"(?i)per ?cent|(?<!\d)%", task):
        return number.admits(figure.value)
    asks_for_a_share = re.search(r"(?i)\b(?:share|fraction|proportion|probability|rate)\b", task)
    return bool(asks_for_a_share) and number.admits(figure.value / 100)


def _marked(text: str, spans: list[tuple[int, int]]) -> str:
    for start, end in reversed(spans):
        text = f"{text[:start]}{_MARK}{text[end:]}"
    return text


def _tidy(text: str) -> str:
    """Without markdown, list numbers and contractions."""
    text = unicodedata.normalize("NFC", text).replace(_MARK, "?").replace("\u2019", "'")
    text = re.sub(r"~~(.+?)~~", r"not \1", text)
    text = re.sub(r"\$?\\boxed\{([^{}]*)\}\$?", r"\nAnswer: \1\n", text)
    text = re.sub(r"```\w*\n|`|\*\*|(?<![\w*])[*_](?=\w)|(?<=\w)[*_](?![\w*])", "", text)
    text = re.sub(r"[\"“”]|(?<!\w)'|'(?!\w)|\\(?=[$%])", "", text)
    text = re.sub(r"(?i)n't\b|(?<=\bcan)not\b|(?<=\bis)nt\b", " not", text)
    lines = [re.sub(r"[ \t]+", " ", line).strip() for line in text.splitlines() if line.strip()]
    if len(lines) > 1:
        lines = [re.sub(r"^(?:[-*•]|\d{1,2}[.)]) ", "• ", line) for line in lines]
    return "\n".join(lines)


def _bare(text: str) -> str:
    tidy = " ".join(_tidy(text).split()).casefold()
    return tidy.rstrip(".!") or tidy or text.strip()


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _word_before(text: str, place: int) -> str:
    found = re.search(r"(\w+):? ?[#$]?$", text[max(0, place - 40) : place])
    return found[1].casefold() if found else ""


_LONGEST_ANSWER = 20_000
_SHOWN = 120


def judge(
    task: Task, run: Run, workspace: Path | None = None, mask: Callable[[str], str] = str
) -> str | None:
    """None if the run passed, else the reason, which may be `Unclear`.

    Raises `UsageError` if the check is broken.
    """

    def quote(text: str) -> str:
        return clip(mask(text), _SHOWN)  # a private value that was cut would not be recognised

    if run.status != "done":
        return f"The run ended as {run.status}" + (f": {run.error}" if run.error else ".")
    if task.expect is not None:
        expected = read_expect(task.expect, task.tolerance)
        answer = as_rows(plain(run.answer)) if library_of(run.answer) else run.answer
        if (why := _objection(answer, expected, task.task)) is not None:
            stated = labelled_answer(mask(run.answer)) if isinstance(run.answer, str) else None
            got = f"Expected {quote(str(expected))}, got {quote(repr(stated or run.answer))}"
            reason = f"{got}: {quote(why)}." if why else f"{got}."
            if isinstance(why, Unclear):  # but a wrong final state is wrong, whatever was meant
                return run_check(task, run, workspace, quote) or Unclear(reason)
            return reason
    return run_check(task, run, workspace, quote)


def describe_expect(task: Task) -> str:
    parts = [] if task.expect is None else [str(read_expect(task.expect, task.tolerance))]
    return ", and ".join([*parts, "a check of the final state"] if task.check else parts)


def _objection(answer: object, expected: Expected, task: str) -> str | None:
    if isinstance(answer, str):
        stated = labelled_answer(answer[-_LONGEST_ANSWER:])
        if stated is None and len(answer) > _LONGEST_ANSWER:
            return Unclear("it is too long to be one answer")
        if not expected.is_set and is_just(answer, expected.members[0], task):
            return None
        answer = _as_collection(answer, stated)
    if isinstance(answer, Mapping):
        values = list(answer.values())
        if len(values) == 1 and isinstance(values[0], list | tuple | Set | Mapping | bool):
            return _objection(values[0], expected, task)
        fields = [f"{str(key).replace('_', ' ')}: {value}" for key, value in answer.items()]
        return objection("\n".join(fields), expected, task)
    if isinstance(answer, str):
        return objection(answer, expected, task)
    items = list(answer) if isinstance(answer, list | tuple | Set) else [answer]
    for member in expected.members:
        if not any(_is(item, member, task) for item in items):
            return f"it lacks {member}" if expected.is_set else ""
    for item in items:
        if not any(_is(item, member, task) for member in expected.members):
            return f"it also gives {item!r}"
    return None if expected.is_set or len(items) == 1 else "it is a list"


def _as_collection(text: str, stated: str | None) -> object:
    """A list or an object that was printed, or else the text that gives the answer."""
    for each in (text.strip(), stated or ""):
        if each.startswith(("[", "{")):
            with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                return ast.literal_eval(each)
    return text if stated is None else stated


def _is(value: object, member: Member, task: str) -> bool:
    if (number := as_decimal(value)) is not None:
        return member.admits(number) if isinstance(member, Number) else str(number) == member
    return isinstance(value, str | bool | date) and is_just(str(value), member, task)


def note_of(task: Task) -> TaskNote:
    return TaskNote(task.id, task.task, describe_expect(task), task.kind)
