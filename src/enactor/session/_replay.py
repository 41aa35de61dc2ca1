"""Running an action again against its recorded answers, and checking all that it shows."""

import re
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Literal

from enactor.gate import are_same, fingerprint, fingerprint_of_rows
from enactor.guest.wire.arrays import UNLABELLED, unlabelled_call
from enactor.guest.wire.incidentals import without_incidentals
from enactor.guest.wire.tables import Table, holds_table
from enactor.guest.wire.values import decode, may_hold_table
from enactor.journal import ActionRecord, CallRecord
from enactor.sandbox import MOVE, Outcome, last_states
from enactor.session._action import Asked, Source, reply_with
from enactor.session._result import spell_call
from enactor.tools import to_text

Kind = Literal["calls", "status", "value", "stdout", "stderr", "error", "pictures", "files"]

# An action's stored note is only text, so a front end knows of a divergence by these words.
DIVERGED = "Replay diverged from the journal."
# By its length, or by its place in a repr: "found at 0x1f" is a value.
_ADDRESS = re.compile(r"(?<= at )0x(?:[0-9A-Fa-f]{12}\b|[0-9A-Fa-f]+(?=[>;]|, file |\.\.\.))")
_CUT = re.compile(r"\n\[\.\.\. [\d,]+ characters cut \.\.\.\]\n")
_HOSTS_NOTICE = re.compile(r"\AAfter the previous action had ended: .*\n")
# These depend on the tools and the settings. Other hints show values, such as a dict's keys.
_ADVICE = re.compile(
    r"""\n(?: Hint:\ (?:the\ nearest\ defined\ name|this\ code\ runs\ in|no\ import\ is\ needed
        |.*`expose`\.$).*
    | Variables:\ (?:none$|\w+\ \().* | These\ calls\ (?s:.*) )""",
    re.MULTILINE | re.VERBOSE,
)
# These depend on the tier, the fonts and the release. A picture that differs is still found.
_LIBRARY_NOTES = re.compile(
    r"""^(?: .*UserWarning:\ (?:Glyph\ \d+\ |.*joblib\ will\ operate\ in\ serial).*(?:\n\ \ .*)?
    | findfont:\ .* | No\ installed\ font\ can\ draw\ .* | Not\ installed,\ so\ the\ chart\ .*
    | Traceback.*\n\ \ File\ "<string>".*\nModuleNotFoundError:\ No\ module\ named\ 'joblib'
    )\n""",
    re.MULTILINE | re.VERBOSE,
)
# It sets no variable. What other actions get from the shell, the tape gives back.
_LONE_COMMAND = re.compile(r"""run_shell\((['"])(?>(?:\\.|(?!\1)[^\\])*)\1, capture=False\)\s*""")
_PROGRESS = re.compile(r"\d ?%|\d/\d|\[\d\d:\d\d|^$")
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
    is_repr = type(value) is str and value == action.text  # of what may have a plain form by now
    # A table that did not cross as itself was only shown, and the text is compared below.
    is_repr |= not action.final and holds_table(then) != holds_table(now)
    if not is_repr and not are_same(then, now):
        raise _diverged(action, "value", "had another value", to_text(then), to_text(now))
    # Equal values can still be shown in another order.
    _compare(action, "value", "had another value", action.text or "", outcome.text or "")
    _compare(action, "stdout", "printed something else", _drawn(action.stdout), outcome.stdout)
    stderr = _drawn(_HOSTS_NOTICE.sub("", action.stderr))
    said = (_LIBRARY_NOTES.sub("", text) for text in (stderr, outcome.stderr))
    _compare(action, "stderr", "printed something else", *said)
    raised = (_ADVICE.sub("", error or "").rstrip() for error in (action.error, outcome.error))
    _compare(action, "error", "raised something else", *raised)
    shown = [row[0] for row in decode(action.pictures)] if action.pictures else []
    if shown != [picture.data for picture in outcome.pictures]:
        raise Diverged(f"Action {action.number} drew other pictures.", "pictures")


def compare_beginnings(action: ActionRecord, stdout: str, stderr: str) -> None:
    """For an action that was killed or paused, which a replay stops at another moment."""
    streams: dict[Kind, str] = {"stdout": stdout, "stderr": stderr}
    for kind, output in streams.items():
        then = _before_bars(_drawn(_HOSTS_NOTICE.sub("", getattr(action, kind))))
        now = _before_bars(output)
        _compare(action, kind, "printed something else", then, now, whole=False)


def _drawn(output: str) -> str:
    """Journals of format 1 hold every redraw. Of a cut text, only the lines around them compare."""
    if not (moves := list(MOVE.finditer(output))):
        return output
    if not (cut := _CUT.search(output)):
        return last_states(output)
    head = output[: min(output.rfind("\n", 0, moves[0].start()) + 1, cut.start())]
    tail = output[max(moves[-1].end(), cut.end()) :].partition("\n")[2]
    return head + cut[0] + tail


def _before_bars(output: str) -> str:
    """Without the last lines, if they may have been about to be redrawn."""
    lines = output.split("\n")[:-1]
    while lines and _PROGRESS.search(lines[-1]):
        lines.pop()
    return "\n".join(lines)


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
        was, has = ([without_incidentals(action.source, p) for p in text] for text in (old, new))
        if was == has or (not whole and _agree(was[0], has[0], 0)):
            return
    if whole and len(old) == len(new) == 1:
        is_same = old == new
    else:
        margin = _ADDRESS_CHARS if " at 0x" in then and len(old) + len(new) > 2 else 0
        is_same = _agree(old[0], new[0], margin) and (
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
    if type(value) is Table:
        return value.changed(_without_addresses)
    return value


def _own_keywords(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name != UNLABELLED}


class Playback:
    """Matches what code asks for now against what it asked for before. A pure state machine.

    Invariants: a recorded call is matched at most once, by its request and its turn among equal
    requests. Answers are released in their recorded order, each once the code has asked as many
    calls as it had then. Nothing is left over for the gate until every recorded call is matched
    and every recorded answer released.
    """

    def __init__(self, recorded: Sequence[CallRecord]) -> None:
        self._unmatched: dict[Hashable, deque[CallRecord]] = defaultdict(deque)
        for record in recorded:
            self._unmatched[fingerprint(decode(record.request))].append(record)
        answered = (record for record in recorded if record.answered is not None)
        self._unreleased = deque(sorted(answered, key=lambda record: record.answered or 0))
        self._matched: dict[int, Asked] = {}  # by the record's number, until its answer is released
        self.asked = 0
        self.new_tape = bytearray()  # taken from the requests, in their order
        self.leftovers: list[tuple[Asked, CallRecord | None]] = []  # with no recorded answer

    def ask(self, asked: Asked) -> bool:
        """False if the record has no such call."""
        self.asked += 1
        if asked.tape:
            self.new_tape += asked.tape
            asked.tape = None
        key = fingerprint([asked.name, asked.args, asked.kwargs])
        if key not in self._unmatched and (unlabelled := unlabelled_call(asked.kwargs)):
            key = fingerprint([asked.name, *unlabelled])  # as journals of format 1 hold it
        if key not in self._unmatched:
            key = self._key_by_rows(asked)
        if key not in self._unmatched:
            self.leftovers.append((asked, None))
            return False
        record = self._unmatched[key].popleft()
        if not self._unmatched[key]:
            del self._unmatched[key]
        if record.answered is None:
            self.leftovers.append((asked, record))
        else:
            self._matched[record.number] = asked
        return True

    def _key_by_rows(self, asked: Asked) -> Hashable:
        """Of a recorded call that had rows for a table or a table for rows, or other bytes."""
        request = [asked.name, *(unlabelled_call(asked.kwargs) or (asked.args, asked.kwargs))]
        whole = [asked.name, asked.args, asked.kwargs]
        has_table = holds_table(whole)
        wanted: set[Hashable] = set()
        for key, records in self._unmatched.items():
            if not (has_table or may_hold_table(records[0].request)):
                continue
            if (then := decode(records[0].request))[0] != asked.name:
                continue
            if has_table and holds_table(then):
                if are_same(then, whole):
                    return key
                continue
            wanted = wanted or {
                fingerprint_of_rows([asked.name, asked.args, _own_keywords(asked.kwargs)]),
                fingerprint_of_rows(request, labelled=False),
            }
            if fingerprint_of_rows([*then[:2], _own_keywords(then[2])]) in wanted:
                return key
        return None

    def release(self) -> Iterator[tuple[Asked, CallRecord]]:
        while self._unreleased:
            record = self._unreleased[0]
            if record.number not in self._matched or self.asked < (record.asked_by_then or 0):
                return
            yield self._matched.pop(record.number), self._unreleased.popleft()

    @property
    def is_holding(self) -> bool:
        """The code has asked for something that it has not been given."""
        return bool(self._matched or self.leftovers)

    @property
    def is_used_up(self) -> bool:
        return not self._unmatched and not self._unreleased

    @property
    def expected(self) -> CallRecord | None:
        """The earliest recorded call that has not been asked for."""
        waiting = (records[0] for records in self._unmatched.values())
        return min(waiting, key=lambda record: record.number, default=None)

    @property
    def unexpected(self) -> Asked | None:
        """The earliest request that the record lacks."""
        return next((asked for asked, record in self.leftovers if record is None), None)


# Puts back what a call had done for the sandbox. It can have the code come to rest first.
BeforeAnswer = Callable[[CallRecord, Callable[[], None]], None]
_LEAST_PATIENCE = 3.0  # seconds
_QUIET = 0.002
_KILLED_SECONDS = (0.1, 2.0)  # for which a killed action runs on after its last call


def replay_whole(
    source: Source, action: ActionRecord, calls: Sequence[CallRecord], before_answer: BeforeAnswer
) -> Outcome:
    """Replay an action that ended, which `source` has just started."""
    playback = Playback(calls)
    outcome = _play(source, action, calls, playback, before_answer, to_the_end=True)
    assert outcome
    if not playback.is_used_up:
        raise Diverged(_early_end(action, playback, outcome))
    if outcome.status != action.status:
        cause = last_line(outcome)
        ended = f"ended as {outcome.status!r}, not {action.status!r}"
        raise Diverged(f"Action {action.number} {ended}{f': {cause}' if cause else ''}", "status")
    compare_outcome(action, outcome)
    return outcome


def replay_killed(
    source: Source, action: ActionRecord, calls: Sequence[CallRecord], before_answer: BeforeAnswer
) -> Outcome:
    """A killed action leaves no variables, but it may have shown those that it found."""
    answered = [call for call in calls if call.status not in ("cancelled", "unknown")]
    playback = Playback(answered)
    outcome = _play(source, action, answered, playback, before_answer, to_the_end=False)
    if outcome and not playback.is_used_up:
        raise Diverged(_early_end(action, playback, outcome))
    least, most = _KILLED_SECONDS
    stop = time.monotonic() + (least + min(action.seconds, most) if action.has_output else 0)
    while not outcome:
        if (left := stop - time.monotonic()) <= 0:
            source.cancel()
        event = source.next_event(max(left, _QUIET))
        outcome = event if isinstance(event, Outcome) else None
    compare_beginnings(action, outcome.stdout, outcome.stderr)
    return outcome


def replay_so_far(
    source: Source, action: ActionRecord, calls: Sequence[CallRecord], before_answer: BeforeAnswer
) -> list[tuple[Asked, CallRecord | None]]:
    """Bring an unfinished action back to where it was. Returns the requests that it waits on.

    What the code newly read on the way is added to the tape of the last call, to be saved again.
    """
    playback = Playback(calls)
    if outcome := _play(source, action, calls, playback, before_answer, to_the_end=False):
        raise Diverged(_early_end(action, playback, outcome))
    if action.status == "paused":  # its other tasks had come to rest too, with their files written
        _come_to_rest(source, action, playback)
        compare_beginnings(action, *source.output())
    if playback.new_tape:
        calls[-1].tape = (calls[-1].tape or b"") + playback.new_tape
    return playback.leftovers


def _play(
    source: Source,
    action: ActionRecord,
    calls: Sequence[CallRecord],
    playback: Playback,
    before_answer: BeforeAnswer,
    *,
    to_the_end: bool,
) -> Outcome | None:
    # While it waits for an answer the code's own clock is stopped, so a stall needs another.
    patience = _LEAST_PATIENCE + 2 * action.seconds
    over_limit = next((call for call in calls if call.decided_by == "limits"), None)
    while to_the_end or not playback.is_used_up:
        event = source.next_event(patience if playback.is_holding else None)
        if isinstance(event, Outcome):
            return event
        if event and over_limit and playback.asked >= over_limit.number:
            reply_with(source, event, over_limit)
            continue
        # An unfinished action may have asked for more than the journal had time to keep.
        if event is None or (not playback.ask(event) and to_the_end):
            raise Diverged(_difference(action, playback))
        for asked, record in playback.release():
            before_answer(record, lambda: _come_to_rest(source, action, playback))
            reply_with(source, asked, record)
    return None


def _come_to_rest(source: Source, action: ActionRecord, playback: Playback) -> None:
    while not source.suspend():
        if isinstance(event := source.next_event(_QUIET), Outcome):
            raise Diverged(_early_end(action, playback, event))
        if event:
            playback.ask(event)


def _early_end(action: ActionRecord, playback: Playback, outcome: Outcome) -> str:
    cause = last_line(outcome)
    return _difference(action, playback) + (f" It ended with: {cause}" if cause else "")


def last_line(outcome: Outcome) -> str:
    return (outcome.error or "").strip().rpartition("\n")[2]


def _difference(action: ActionRecord, playback: Playback) -> str:
    asked, record = playback.unexpected, playback.expected
    if not (asked or record):
        return f"Action {action.number} did not wait for its calls as the journal says that it did."
    now = spell_call(asked.name, asked.args, asked.kwargs) if asked else "nothing more"
    before = spell_call(*decode(record.request)) if record else "nothing more"
    line = (asked and asked.line) or (record and record.line)
    where = f"Action {action.number}{f', line {line},' if line else ''}"
    return f"{where} called {now}, where the journal has {before}."
