"""Running an action again against its recorded answers. No tool runs here."""

import time
from collections.abc import Callable, Sequence

from enactor.guest.wire.values import decode
from enactor.journal import ActionRecord, CallRecord
from enactor.sandbox import Outcome
from enactor.session._action import Asked, Source, reply_with
from enactor.session._differences import Diverged, compare_beginnings, compare_outcome
from enactor.session._playback import Playback
from enactor.session._result import spell_call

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
        cause = _last_line(outcome)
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
    compare_beginnings(action, outcome)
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
    cause = _last_line(outcome)
    return _difference(action, playback) + (f" It ended with: {cause}" if cause else "")


def _last_line(outcome: Outcome) -> str:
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
