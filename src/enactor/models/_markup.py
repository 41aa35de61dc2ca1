"""The markup in a reply's text: think sections, and the fenced Python blocks that are actions."""

import re
from dataclasses import dataclass, field

_PYTHON_TAG = re.compile(r"(?:py|i?python)(?:3(?:\.\d+)?)?", re.IGNORECASE)

# A tag that follows a quote or a backtick is being talked about, not used.
_LANDMARK = re.compile(r"""(?<![`"'])(?:</?think>|<thinking>)|`{3,}|~{3,}""", re.IGNORECASE)
_THINK_END = re.compile(r"""(?<![`"'])</think>|</think>(?![`"'])""", re.IGNORECASE)
_THINKING_END = re.compile("</thinking>", re.IGNORECASE)
_SENTENCE_GOES_ON = re.compile(r" [a-z(]|[.,;:?)]")
_INFO = re.compile(r"[ \t]*+([\w+#.-]*+)([^`\n]*+)(?:\n|\Z)")
_ONE_LINE_BLOCK = re.compile(r"(?i:python3?|py3?)[ \t]++([^`\n]++)`{3,}+[ \t\r]*+(?:\n|\Z)")
_INLINE_CODE = re.compile(r"[^`\n]*+`{3,}")
_LINE_END = re.compile(r"[ \t\r]*+(?:\n|\Z)")
# No possessive repeat of a group with a lookahead: early releases of 3.11 match it wrongly.
_PYTHON_TOKEN = re.compile(
    r"""
      \#[^\n]*+
    | (?P<quotes>"{3}|'{3}) (?:\\.|(?!(?P=quotes)).)* (?P<closed>(?P=quotes))?
    | (?P<quote>["']) (?:\\\r\n|\\.|(?!(?P=quote))[^\n])* (?P=quote)?
    | (?P<fence>`{3,}|~{3,})
    | (?P<think_end>(?i:</think>))
    """,
    re.VERBOSE | re.DOTALL,
)
_CALL_MARKUP = re.compile(
    r"""
      (?:assistant)?<\|channel\|>\w*+(?:\ json\b)? | <\|(?:constrain|start)\|>\ ?\w*+  # harmony
    | \bto=(?:functions\.)? | \ (?:json|commentary)\b
    | <?\b(?:function|name)= | </?[^<>=]*+> | \[[A-Z_]++\] | \(\) | [>"'`]
    """,
    re.VERBOSE,
)
_LONGEST_CALL_NAME = 300


@dataclass(frozen=True, slots=True)
class TextActions:
    blocks: list[str] = field(default_factory=list)
    """The whole Python blocks, in order."""
    unfinished: bool = False
    """The token limit fell inside a further Python block, which is not in `blocks`."""


def find_actions(text: str, cut_off: bool) -> TextActions:
    """The blocks to run. `cut_off` says that the token limit ended the reply."""
    reply = _MarkupScanner(text, cut_off)
    return TextActions(reply.blocks, reply.unfinished)


def without_thoughts(text: str) -> str:
    """The reply without its think sections."""
    return "".join(_MarkupScanner(text, cut_off=False).visible)


def before_open_thought(text: str) -> tuple[str, bool]:
    """`without_thoughts` of a reply's beginning, and whether that ends inside a thought."""
    reply = _MarkupScanner(text, cut_off=False)
    return "".join(reply.visible[: reply.open_thought]), reply.open_thought is not None


def without_call_markup(name: str) -> str:
    """A call's name, without the template's tokens that a server's parser left around it."""
    words = _CALL_MARKUP.sub(" ", name).split() if len(name) <= _LONGEST_CALL_NAME else []
    return words[0] if len(words) == 1 else name


def unfence(code: str) -> str:
    """`code` without the fence, bare or tagged as Python, that wraps all of it."""
    opening = re.match(r"\s*+(`{3,}+|~{3,}+)", code)
    if not opening:
        return code
    if one_line := _ONE_LINE_BLOCK.fullmatch(code.rstrip(), opening.end()):
        return one_line[1].strip()
    info = _INFO.match(code, opening.end())
    if not info or (info[0].strip() and not _PYTHON_TAG.fullmatch(info[1])):
        return code
    end, after = _python_end(code, info.end(), opening[1]) or (len(code), len(code))
    if code[after:].strip():
        return code
    return _tidy(code[info.end() : end], len(_line_before(code, opening.start(1))))


class _MarkupScanner:
    """One pass over a reply. Fences mean nothing in thoughts, and think tags nothing in code."""

    def __init__(self, text: str, cut_off: bool) -> None:
        self.blocks: list[str] = []
        self.visible: list[str] = []
        self.unfinished = False
        self.open_thought: int | None = None  # the place in `visible` of a tag that never closes
        self._text = text
        self._cut_off = cut_off
        self._strings_close = True
        position = 0
        while landmark := _LANDMARK.search(text, position):
            self.visible.append(text[position : landmark.start()])
            position = self._read(landmark)
        self.visible.append(text[position:])

    def _read(self, landmark: re.Match[str]) -> int:
        """Read what begins at `landmark`, and return where prose resumes."""
        tag = landmark[0].lower()
        if tag == "<think>":
            return self._read_thought(landmark)
        if tag == "</think>":  # the chat template opened it, so all before was thought
            self.blocks.clear()
            if _is_mention(self._text, landmark):
                self.visible.append(landmark[0])
            else:
                self.visible.clear()
            return landmark.end()
        # A prompt asks for <thinking>, so it stays in the text. Still, nothing in it runs.
        end = self._thinking_end(landmark) if tag == "<thinking>" else self._read_fence(landmark)
        self.visible.append(self._text[landmark.start() : end])
        return end

    def _read_thought(self, opening: re.Match[str]) -> int:
        text = self._text
        if closing := _THINK_END.search(text, opening.end()):
            return closing.end()
        self.open_thought = len(self.visible)
        if _is_mention(text, opening):
            self.visible.append(text[opening.start() :])
        return len(text)

    def _thinking_end(self, opening: re.Match[str]) -> int:
        if not _starts_line(self._text, opening.start()):
            return opening.end()
        closing = _THINKING_END.search(self._text, opening.end())
        return closing.end() if closing else len(self._text)

    def _read_fence(self, fence: re.Match[str]) -> int:
        text = self._text
        starts_line = _starts_line(text, fence.start())
        if starts_line and (one_line := _ONE_LINE_BLOCK.match(text, fence.end())):
            self.blocks.append(one_line[1].strip())
            return one_line.end()
        info = _INFO.match(text, fence.end()) if starts_line or fence[0][0] == "`" else None
        if not info:
            inline = _INLINE_CODE.match(text, fence.end()) if fence[0][0] == "`" else None
            return (inline or fence).end()
        before = _line_before(text, fence.start())
        is_python = _PYTHON_TAG.fullmatch(info[1])
        if not starts_line and info[2].strip():
            return fence.end()  # a sentence about fences
        if is_python and not before.lstrip().startswith(">"):
            return self._read_python(info.end(), fence[0], len(before))
        return _quotation_end(text, info.end(), fence[0])

    def _read_python(self, start: int, fence: str, column: int) -> int:
        text = self._text
        found = _python_end(text, start, fence) if self._strings_close else None
        if found is None and not self._cut_off:
            # A string literal that never closes must not swallow the rest of the reply.
            self._strings_close = False
            after = _quotation_end(text, start, fence)
            found = start + len(text[start:after].rstrip().rstrip(fence[0])), after
        end, after = found or (len(text), len(text))
        if end == len(text) and self._cut_off:
            self.unfinished = True
        elif code := _tidy(text[start:end], column):
            self.blocks.append(code)
        return after


def _python_end(text: str, start: int, fence: str) -> tuple[int, int] | None:
    """Where the code ends and where prose resumes; None if a string literal never closes."""
    for token in _PYTHON_TOKEN.finditer(text, start):
        if token["quotes"] and not token["closed"]:
            return None
        if token["think_end"]:
            return token.start(), token.start()
        if not token[0].startswith(fence):
            continue
        if _LINE_END.match(text, token.end()):
            return token.span()
        if fence[0] == "`":  # unlike tildes, backticks are never Python
            info = _INFO.match(text, token.end())
            opens_next = info and _PYTHON_TAG.fullmatch(info[1])
            return token.start(), token.start() if opens_next else token.end()
    return len(text), len(text)


def _quotation_end(text: str, start: int, fence: str) -> int:
    """Where prose resumes after a block whose content is not read."""
    mark = fence[0]
    for run in re.compile(f"{mark}{{3,}}").finditer(text, start):
        if len(run[0]) >= len(fence) and _LINE_END.match(text, run.end()):
            return run.end()
    return len(text)


def _is_mention(text: str, tag: re.Match[str]) -> bool:
    """Whether a tag with no partner is a word of a sentence. A guess: it saves text, never code."""
    follows_word = not _starts_line(text, tag.start()) and text[tag.start() - 1] == " "
    return follows_word and bool(_SENTENCE_GOES_ON.match(text, tag.end()))


def _starts_line(text: str, position: int) -> bool:
    while position and text[position - 1] in " \t":
        position -= 1
    return position == 0 or text[position - 1] == "\n"


def _line_before(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 : position]


def _tidy(code: str, column: int) -> str:
    """Remove the indentation that all lines share, or the first and the fence at `column`."""
    lines = code.replace("\r\n", "\n").rstrip().split("\n")
    depths = [_indentation(line) for line in lines if line.strip()] or [0]
    margin = max(min(column, depths[0]), min(depths))
    return "\n".join(line[min(margin, _indentation(line)) :] for line in lines)


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))
