"""How a replay differs from its record: in anything that a model, a person or a tool has seen."""

import re
from typing import Any, Literal

from enactor.gate import fingerprint
from enactor.guest.wire.incidentals import without_incidentals
from enactor.guest.wire.values import decode
from enactor.journal import ActionRecord
from enactor.sandbox import Outcome
from enactor.tools import to_text

Kind = Literal["calls", "status", "value", "stdout", "stderr", "error", "pictures", "files"]
# By its length, or by its place in a repr: "found at 0x1f" is a value.
_ADDRESS = re.compile(r"(?<= at )0x(?:[0-9A-Fa-f]{12}\b|[0-9A-Fa-f]+(?=[>;]|, file |\.\.\.))")
_CUT = re.compile(r"\n\[\.\.\. [\d,]+ characters cut \.\.\.\]\n")
_HOSTS_NOTICE = re.compile(r"\AAfter the previous action had ended: .*\n")
# These depend on the tools and the settings. Other hints show values, such as a dict's keys.
_ADVICE = re.compile(
    r"""\n(?: Hint:\ (?:the\ nearest\ defined\ name|this\ code\ runs\ in|.*`expose`\.$).*
    | Variables:\ (?:none$|\w+\ \().* | These\ calls\ (?s:.*) )""",
    re.MULTILINE | re.VERBOSE,
)
# It sets no variable. What other actions get from the shell, the tape gives back.
_LONE_COMMAND = re.compile(r"""run_shell\((['"])(?:\\.|(?!\1)[^\\])*+\1, capture=False\)\s*""")
_ADDRESS_CHARS = 24  # a cut may go through an address
_BEFORE, _AFTER = 40, 80  # characters that are quoted around a difference


class Diverged(Exception):
    """The code did not do what the journal says that it did."""

    def __init__(self, message: str, kind: Kind = "calls") -> None:
        super().__init__(message)
        self.kind = kind


def compare_outcome(action: ActionRecord, outcome: Outcome) -> None:
    """Raises `Diverged`. Where an object lies in memory is no difference."""
    value = None if action.value is None else decode(action.value)
    then, now = _without_addresses(value), _without_addresses(outcome.value)
    if fingerprint(then) != fingerprint(now):
        raise _diverged(action, "value", "had another value", to_text(then), to_text(now))
    # Equal values can still be shown in another order.
    _compare(action, "value", "had another value", action.text or "", outcome.text or "")
    _compare(action, "stdout", "printed something else", action.stdout, outcome.stdout)
    stderr = _HOSTS_NOTICE.sub("", action.stderr)
    _compare(action, "stderr", "printed something else", stderr, outcome.stderr)
    raised = (_ADVICE.sub("", error or "").rstrip() for error in (action.error, outcome.error))
    _compare(action, "error", "raised something else", *raised)
    shown = [row[0] for row in decode(action.pictures)] if action.pictures else []
    if shown != [picture.data for picture in outcome.pictures]:
        raise Diverged(f"Action {action.number} drew other pictures.", "pictures")


def compare_beginnings(action: ActionRecord, outcome: Outcome) -> None:
    """For an action that was killed, which a replay stops at another moment."""
    for kind in ("stdout", "stderr"):
        then = _HOSTS_NOTICE.sub("", getattr(action, kind))
        _compare(action, kind, "printed something else", then, getattr(outcome, kind), whole=False)


def contrast(then: str, now: str) -> str:
    """Both texts, around the first place at which they differ."""
    unequal = (at for at, (old, new) in enumerate(zip(then, now, strict=False)) if old != new)
    at = next(unequal, min(len(then), len(now)))
    return f"{_around(now, at)}, where the journal has {_around(then, at)}."


def _compare(
    action: ActionRecord, kind: Kind, what: str, then: str, now: str, *, whole: bool = True
) -> None:
    """Either text may have lost its middle, each to its own limit on output."""
    old, new = (_CUT.split(_ADDRESS.sub("0x", text)) for text in (then, now))
    if action.source and _LONE_COMMAND.fullmatch(action.source):
        gists = ([without_incidentals(action.source, part) for part in text] for text in (old, new))
        if next(gists) == next(gists):
            return
    if whole and len(old) == len(new) == 1:
        is_same = old == new
    else:
        margin = _ADDRESS_CHARS if " at 0x" in then else 0
        is_same = _agree(old[0], new[0], margin if whole else 0) and (
            not whole or (bool(then) == bool(now) and _agree(old[-1][::-1], new[-1][::-1], margin))
        )
    if not is_same:
        raise _diverged(action, kind, what, "...".join(old), "...".join(new))


def _agree(one: str, other: str, margin: int) -> bool:
    length = max(min(len(one), len(other)) - margin, 0)
    return one[:length] == other[:length]


def _diverged(action: ActionRecord, kind: Kind, what: str, then: str, now: str) -> Diverged:
    return Diverged(f"Action {action.number} {what}: {contrast(then, now)}", kind)


def _around(text: str, at: int) -> str:
    start, end = max(at - _BEFORE, 0), at + _AFTER
    return f"{'...' if start else ''}{text[start:end]!r}{'...' if end < len(text) else ''}"


def _without_addresses(value: Any) -> Any:
    if type(value) is str:
        return _ADDRESS.sub("0x", value)
    if type(value) is dict:
        return {_without_addresses(key): _without_addresses(item) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_without_addresses, value))
    return value
