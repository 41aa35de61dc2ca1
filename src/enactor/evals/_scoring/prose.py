"""Whether prose states the expected answer. docs/suites.md gives the rule and its limits.

Each mention of what is expected is replaced by a mark. What is left must neither doubt the mark
nor offer a rival to it. Every list of words here errs towards not passing.
"""

import re
import unicodedata
from collections.abc import Iterator

from enactor.agent._figures import Figure, figures_in
from enactor.evals._scoring.expect import Expected, Member, Number

_MARK = "\ue000"  # a private-use character
_WORD = re.compile(r"\w+")
_SENTENCE_END = re.compile(r"(?<=[.!?])[ ]+|\n")
_LABEL = re.compile(r"\b(?:final )?answer(?: is\b| ?:)|\\boxed", re.I)
_WORKING = re.compile(
    r"(?<![\d.,$(])(?:[$(]*\d[\d.,]*[%)]* ?[-+*/x\u00d7÷] ?){1,50}\$?\d[\d.,]*[%)]* ?= ?"
)

# These withdraw the answer wherever they stand.
_RETRACTION = re.compile(
    r"\b(?:wrong|incorrect|false|untrue|mistaken?|actually|instead|correction|guess\w*|unsure"
    r"|uncertain|unknown|unable|error|hypothetical\w*|placeholder|made (?:\w+ )?up|just kidding"
    r"|not (?:\w+ )?(?:sure|certain|right|correct|true|know|tell|it|answer|determine|verify"
    r"|able|say)|no idea|tool_call"
    r"|(?:arguments|parameters)(?=:))\b|(?:^|(?<=[.!?] ))(?:no|nope|wait)[,.!]",
    re.I | re.M,
)
# "Not really.", "It is not." After a yes or a no, these are reasons.
_AFTERTHOUGHT = re.compile(
    rf"(?:^|\()(?:(?:it|that|this) (?:is|was) +)?not(?: really| quite| so)?[.!)]|\bnot\n{_MARK}",
    re.I | re.M,
)
# These put in doubt the sentence that they stand in.
_DOUBT = re.compile(
    r"\b(?:not|no|never|neither|nor|none|except|excluding|or|either|between|versus|vs|maybe"
    r"|perhaps|possibly|probably|likely|unlikely|might|may(?= be| have)|could|doubt\w*|if|unless"
    r"|whether|assum\w+|suppos\w+|example|but|however|previously|formerly|used to|failed"
    r"|candidates?|options|possibilities|etc|others|ruled out|besides|apart from|far from"
    r"|(?:I|we) (?:reject|refuse|deny|dispute|disagree|expected|hoped|thought)"
    r"|(?:I|we)(?: will|'ll| need| should)|let me|let's)\b|[?≠]|!=",
    re.I,
)
# These make the value a bound, or a part of something else.
_BOUND = re.compile(
    r"(?:\b(?:not|or|than|over|under|above|below|least|most|up to|nearly|almost|exceeds?|unlike"
    r"|before|after|near|beyond|within|outside|twice|double|triple|non|close to|next to"
    r"|differ\w* from|(?:half|third|quarter|multiple|root|short|excess|upwards|outside|north|south"
    rf"|east|west|suburb|opposite) of)|(?<![-=])[<>≤≥]=?|[√¬])[ -]?{_MARK}"
    rf"|{_MARK} (?:less|minus|plus|times|divided by) \d"
    rf"|{_MARK} (?:is|was|are|were|seems|would be) (?:\w+ )?(?:too|close|off|impossible|invalid)\b"
    rf"|{_MARK}(?: ?\+|[!²³½]\S| or\b| at (?:least|most)\b| and (?:up|above|more)\b)"
    rf"|{_MARK}(?: to | through |[-\u2013]){_MARK}"
    rf"|[\w-](?<!answer)\((?=[^()]*{_MARK})",  # an argument in code that was never run
    re.I,
)
# After a figure, these make it an ordinal, an id or another size.
_MAKES_ANOTHER = re.compile(
    r"(?:st|nd|rd|th|[B-F]| ?(?:[kKMB]|MM|mn|bn|lakhs?|crores?|(?:ten|hundred|thousand)ths))\b"
    r"|[²³½]"
)
_NUMBER_WORDS = re.findall(
    r"\w+",
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty
    ninety hundred thousand million billion dozen half squared""",
)
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS[:21])}
_LINKING = {"is", "are", "was", "were", "be", "has", "have", "had", "equals", "answer"}
_PLAIN = _LINKING | set(
    _WORD.findall(
        """a an the this that these those it its they their there here he she his her i we you your
        my our and so thus therefore yes ok okay sure done in on at of for from to by with as after
        based according looking checking using because since which who whose both all only each
        final result results total name let please thanks hope totaling totalling respectively
        been now still already currently called named"""
    )
)
_JOIN = r"(?: ?(?:[,;/|&+]|\b(?:and|plus|also|then|as well as|along with)\b)){1,3} ?"
_OPENING = re.compile(r"^(?:based|according|after|looking|in|from|for|of|among)\b[^,\n]*, ", re.I)
_YES_OR_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}


def objection(answer: str, expected: Expected, task: str) -> str | None:
    """Why `answer` does not pass: None if it does, and "" if it just lacks what is expected."""
    answer, task = _tidy(answer), _tidy(task)
    only = None if expected.is_set else expected.members[0]
    if only is not None and is_just(answer, only, task):
        return None
    if not expected.members:
        return None if _bare(_conclusion(answer, task)) in ("none", "there are none") else ""
    statement = _conclusion(answer, task)
    if isinstance(only, str) and only.casefold() in _YES_OR_NO:
        return _objection_to_verdict(statement, _YES_OR_NO[only.casefold()], task)
    marked = statement
    # The longest go first, so that "York" is not found in "New York".
    for member in sorted(expected.members, key=lambda m: (isinstance(m, Number), -len(str(m)))):
        if marked == (marked := _mark(marked, member, task)):
            return f"it lacks {member}" if expected.is_set else ""
    if doubt := next(_doubts(marked, task), None):
        return f"it is put in doubt by {doubt.replace(_MARK, '').strip()!r}"
    if rival := next(_rivals(marked, expected, task), None):
        return f"it also gives {rival!r}"
    return None


def is_just(answer: str, member: Member, task: str) -> bool:
    """Whether the text is this value and nothing more."""
    bare = _bare(answer)
    if isinstance(member, str):
        wanted = _bare(member)
        return _YES_OR_NO.get(bare, bare) == _YES_OR_NO.get(wanted, wanted)
    return any(f.text == bare and _is_number(f, member, task) for f in figures_in(bare))


def _tidy(text: str) -> str:
    """Without markdown, list numbers and contractions."""
    text = unicodedata.normalize("NFC", text).replace(_MARK, "?").replace("\u2019", "'")
    text = re.sub(r"~~(.+?)~~", r"not \1", text)
    text = re.sub(r"```\w*\n|`|\*\*|(?<![\w*])[*_](?=\w)|(?<=\w)[*_](?![\w*])", "", text)
    text = re.sub(r"[\"“”]|(?<!\w)'|'(?!\w)|\\(?=[$%])", "", text)
    text = re.sub(
        r"(?i)n't\b|(?<=\bcan)not\b|(?:(?<=\bis)|(?<=\bwas)|(?<=\bare))nt\b", " not", text
    )
    lines = [re.sub(r"[ \t]+", " ", line).strip() for line in text.splitlines() if line.strip()]
    if len(lines) > 1:
        lines = [re.sub(r"^(?:[-*•]|\d{1,2}[.)]) ", "• ", line) for line in lines]
    return "\n".join(lines)


def _bare(text: str) -> str:
    tidy = " ".join(_tidy(text).split()).casefold()
    return tidy.rstrip(".!") or tidy or text.strip()


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _conclusion(answer: str, task: str) -> str:
    """From the sentence that says "Answer:", if one does, and without echoes of the task."""
    if label := _LABEL.search(answer):
        starts = [end.end() for end in _SENTENCE_END.finditer(answer, 0, label.start())]
        answer = answer[max(starts, default=0) :]
    asked = f" {' '.join(_words(task))} "
    own = [
        sentence
        for sentence in _SENTENCE_END.split(answer)
        if len(words := _words(sentence)) < 3 or f" {' '.join(words)} " not in asked
    ]
    return _WORKING.sub("= ", "\n".join(own))


def _objection_to_verdict(statement: str, wanted: str, task: str) -> str | None:
    """A yes or a no must open the answer. The reasons that follow are free to say "not"."""
    if label := _LABEL.search(statement):
        if doubt := _DOUBT.search(statement, 0, label.start()):
            return f"it is put in doubt by {doubt[0]!r}"
        statement = statement[label.end() :].lstrip(": \n")
    opening = re.match(r"(\w+)(?:$|[,.!:;\n]| ?[\u2013\u2014]| - )", statement)
    if not opening or _YES_OR_NO.get(opening[1].casefold()) != wanted:
        return ""
    rest = statement[opening.end() :]
    other = r"no(?! \w)|false" if wanted == "yes" else "yes|true"
    doubt = _RETRACTION.search(rest) or re.search(rf"(?i)\b(?:{other}|maybe|perhaps)\b", rest)
    if doubt and not (doubt.re is _RETRACTION and doubt[0].casefold() in _words(task)):
        return f"it is put in doubt by {doubt[0]!r}"
    return None


def _is_number(figure: Figure, number: Number, task: str) -> bool:
    if not figure.is_percent or number.is_percent or re.search(r"(?i)per ?cent|(?<!\d)%", task):
        return number.admits(figure.value)
    asks_for_a_share = re.search(r"(?i)\b(?:share|fraction|proportion|probability|rate)\b", task)
    return bool(asks_for_a_share) and number.admits(figure.value / 100)


def _mentions(text: str, member: Member, task: str) -> list[tuple[int, int]]:
    if isinstance(member, Number):
        return [
            (figure.start, figure.end)
            for figure in figures_in(text)
            if _is_number(figure, member, task) and not _MAKES_ANOTHER.match(text, figure.end)
        ]
    phrase = r"\s".join(map(re.escape, _tidy(member).rstrip(".").split() or [member]))
    # A grade A or the code IT is not the word "a" or "it".
    flags = 0 if len(member) == 1 or member.casefold() in _PLAIN else re.I
    whole = rf"(?<![\w@-])(?<!\w[./]){phrase}(?![\w@+#]|[-./]\w|-(?!\S))"
    return [found.span() for found in re.finditer(whole, text, flags)]


def _mark(text: str, member: Member, task: str) -> str:
    """The 42 of "order 42" is no answer if the task also says "order 42"."""
    leads = {_word_before(task, start) for start, _ in _mentions(task, member, task)} - _PLAIN
    for start, end in reversed(_mentions(text, member, task)):
        is_echo = isinstance(member, Number) and _word_before(text, start) in leads - {""}
        if not is_echo:
            text = f"{text[:start]}{_MARK}{text[end:]}"
    return text


def _word_before(text: str, place: int) -> str:
    found = re.search(r"(\w+):? ?#?$", text[max(0, place - 40) : place])
    return found[1].casefold() if found else ""


def _doubts(marked: str, task: str) -> Iterator[str]:
    """A word does not count where it restates the task, as in "42 are not shipped"."""
    yield from (found[0] for words in (_BOUND, _AFTERTHOUGHT) for found in words.finditer(marked))
    restated = {_with_next(f) for words in (_DOUBT, _RETRACTION) for f in words.finditer(task)}
    stating = "\n".join(
        line
        for line in marked.splitlines()
        if _MARK in line or line[-1:] == ":" or _LABEL.search(line)
    )
    for found in _DOUBT.finditer(stating):
        if found[0] == "?" or _with_next(found) not in restated:
            yield found[0]
    asked = _words(task)
    for found in _RETRACTION.finditer(marked):
        is_about_it = re.search(rf"(?:{_MARK}|(?i:that|this|which)) (?:is|was) $", _lead(found))
        if is_about_it or found[0].casefold() not in asked:
            yield found[0]


def _lead(found: re.Match[str]) -> str:
    return found.string[max(0, found.start() - 40) : found.start()]


def _with_next(found: re.Match[str]) -> tuple[str, ...]:
    following = _words(found.string[found.end() : found.end() + 60].partition(_MARK)[0])
    return found[0].casefold(), *[w for w in following if w not in ("be", "been", "yet")][:1]


def _rivals(marked: str, expected: Expected, task: str) -> Iterator[str]:
    """Other things of the kind that is expected."""
    members = expected.members
    # If the task names the answer, whatever else it names may be a choice that it offers.
    offers_choices = any(_mentions(task, member, task) for member in members)
    if any(isinstance(member, Number) for member in members):
        yield from _rival_figures(marked, task, offers_choices)
    texts = [member for member in members if isinstance(member, str)]
    if texts or expected.is_set:
        yield from _listed_beside(marked)
    if texts:
        yield from _rival_words(marked, texts, task, offers_choices)
        yield from _qualifiers(marked, task)


def _rival_figures(marked: str, task: str, offers_choices: bool) -> Iterator[str]:
    task = _WORD.sub(lambda word: _DIGITS.get(word[0].casefold(), word[0]), task)
    given = figures_in(task)
    has_words = bool(re.search(r"[^\W\d]", re.sub(r"\band\b", "", _LABEL.sub("", marked))))
    for figure in figures_in(marked):
        leads = {_word_before(task, same.start) for same in given if same.value == figure.value}
        lead = _word_before(marked, figure.start)
        before, after = marked[: figure.start], marked[figure.end :]
        is_stated = lead in _LINKING or before.endswith((": ", "= ")) or not has_words
        is_joined = before.endswith((f"{_MARK}-", f"{_MARK}/", f"{_MARK} to ", f"{_MARK} and "))
        is_joined = is_joined or bool(re.match(rf"(?:[-/\u2013]| to | and ){_MARK}", after))
        is_echo = lead in {*leads, "than"} - _LINKING - {""}
        if not leads or is_joined or (not is_echo and (is_stated or offers_choices)):
            yield figure.text
    known = _words(task)
    for word in _words(re.sub(r"(?i)\b(?:the|this|that|each) one\b", "", marked)):
        if word in _NUMBER_WORDS and _DIGITS.get(word, word) not in known:
            yield word


def _listed_beside(marked: str) -> Iterator[str]:
    """The other items of a list that holds the mark."""
    lines = [_OPENING.sub("", re.sub(r" ?\([^()]*\d[^()]*\)", "", s)) for s in marked.splitlines()]
    for line in lines:
        is_item = line.startswith("• ") or (len(line.split()) <= 2 and not line.endswith(":"))
        if is_item and _MARK not in line and not _PLAIN.issuperset(_words(line)):
            yield line.removeprefix("• ")
        before = re.findall(rf"\b(\w+){_JOIN}(?:the |an? )?{_MARK}", line)
        after = re.findall(rf"{_MARK}(?:{_JOIN}| \()(?:the |an? )?(\w+)", line)
        spaced = rf"(?<={_MARK} )\w+(?= {_MARK})|(?<={_MARK} {_MARK} )\w+|\w+(?= {_MARK} {_MARK})"
        also = re.findall(rf"(?i)\b(?:also|too|as well)\b|{spaced}", line)
        yield from (word for word in before + after + also if word.casefold() not in _PLAIN)


def _qualifiers(marked: str, task: str) -> Iterator[str]:
    """The "dark" of "dark blue", and the other words of a list that has no commas."""
    known = _PLAIN.union(_words(task))
    for line in marked.splitlines():
        if _MARK in line and known.isdisjoint(_words(line)) and not re.search(r"[:\d]|boxed", line):
            yield from _words(line)
        before = re.findall(rf"\b(?:is|are|was|were) ([a-z]+) {_MARK}", line)
        yield from (word for word in before if word not in known)


def _rival_words(marked: str, texts: list[str], task: str, offers_choices: bool) -> Iterator[str]:
    """Ids of the same shape, other names beside a name, and other states beside a plain word."""
    shapes = {re.sub(r"\d+", r"\\d+", re.escape(text)) for text in texts if re.search(r"\d", text)}
    kinds = [rf"(?<![\w-])(?i:{shape})(?!\w)" for shape in sorted(shapes)]
    if words := [text for text in texts if not re.search(r"\d", text)]:
        kinds.append(r"\b[^\W\d_a-z][^\W\d_]*\b")
        if any(word.islower() for word in words):
            kinds.append(r"(?:(?<=\bis )|(?<=\bare )|(?<=\bwas )|(?<=: ))[a-z]+(?=[.,;]|$)")
    for found in re.finditer("|".join(kinds), marked, re.M):
        word, lead = found[0], _word_before(marked, found.start())
        if word.casefold() in _PLAIN and (len(word) > 1 or word == "I" or not lead):
            continue
        leads = {_word_before(task, start) for start, _ in _mentions(task, word, task)}
        is_echo = lead in {*leads, "than"} - _LINKING - {"", "or", "and"}
        is_choice = offers_choices and word in task
        if not leads or (not is_echo and (is_choice or lead in _LINKING)):
            yield word
