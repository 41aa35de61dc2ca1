"""A conversation of another framework, as a chain of runs that any process can go on with.

Each run continues the one before it, as an agent's follow-up does. Two branches of a history are
two runs with one parent, so neither has the other's variables.
"""

import contextlib
import contextvars
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from enactor import _threads
from enactor._errors import JournalError, UsageError
from enactor.gate import Call
from enactor.guest.wire.values import encode
from enactor.integrations._marks import Place
from enactor.integrations._sessions import IDLE_SECONDS, VARIABLES_LOST, refusals
from enactor.journal import UNFINISHED, ActionRecord, CallRecord, Journal, Not
from enactor.session import (
    Decisions,
    Driver,
    LiveSession,
    Result,
    RunInputs,
    RunSpec,
    SessionPool,
    State,
    Toolbox,
    decide_only,
    stored_result,
)

T = TypeVar("T")
STILL_WAITING = "Nothing ran: other code is waiting for approval. Send this again after its result."


@dataclass(frozen=True)
class Answer:
    """What an application says of one call that it was shown."""

    call_id: str
    is_approved: bool
    reason: str = ""
    by: str | None = None


def shown_arguments(call: Call) -> dict[str, Any]:
    """As JSON, since a framework stores them, and a client shows them."""
    return dict(to_jsonable_python(call.arguments, bytes_mode="base64"))


def calls_at(journal: Journal, place: Place) -> list[CallRecord]:
    """Of an action, and of the child runs that it started."""
    calls = journal.find(CallRecord, run=place.run, action=place.action)
    if children := [call.child for call in calls if call.child]:
        children += [run.id for run in journal.descendants(children)]
        calls += journal.find(CallRecord, run=children)
    return calls


class WarmSessions:
    """The sandboxes of runs at rest. One that is no longer here is rebuilt from the journal."""

    def __init__(self, most: int) -> None:
        self._pool: SessionPool[str, LiveSession] = SessionPool(
            most_idle=most,
            idle_seconds=IDLE_SECONDS,
            worth=lambda session: session.state is State.PAUSED,
        )
        self.in_use: weakref.WeakSet[LiveSession] = weakref.WeakSet()
        self._alarm: object = None
        # A collection can happen inside any lock, so closing is left to another thread.
        pool = self._pool
        weakref.finalize(self, _threads.spawn, lambda: _close(pool.take_all())).atexit = False

    def toolbox_of(self, run_id: str) -> Toolbox | None:
        session = self._pool.get(run_id)
        return session.toolbox if session else None

    def take(self, run_id: str, toolbox: Toolbox | None = None) -> LiveSession | None:
        """With `toolbox`, only if the session is of that one."""
        return self._pool.take(run_id) if toolbox in (None, self.toolbox_of(run_id)) else None

    def keep(self, session: LiveSession) -> None:
        self.in_use.discard(session)
        if session.sandbox is None:  # it holds nothing that the journal lacks
            return session.close()
        self.end(session.id)
        self._pool.add(session.id, session)
        return self._sweep()

    def end(self, run_id: str) -> None:
        if session := self.take(run_id):
            session.close()

    def close(self) -> None:
        _threads.cancel_call(self._alarm)
        for session in list(self.in_use):
            session.cancel_driver()
        _close(self._pool.take_all())

    def _sweep(self) -> None:
        for session in self._pool.take_surplus():
            _threads.spawn(session.close)
        _threads.cancel_call(self._alarm)
        if self._pool:
            sweep = weakref.WeakMethod(self._sweep)
            self._alarm = _threads.call_later(IDLE_SECONDS / 30, lambda: (sweep() or bool)())


def _close(sessions: Iterable[LiveSession]) -> None:
    for session in sessions:
        session.close()


class Conversation:
    """Drives one for as long as its framework is at work on it, one action at a time. Then `rest`.

    A result is `paused` only if the framework `can_pause`. Otherwise a call that asks is denied.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        warm: WarmSessions,
        framework: str,
        deps: Any,
        *,
        owner: str | None = None,
        has_one_budget: bool = False,
    ) -> None:
        """`deps` are the framework's. A budget is a run's, unless the chain `has_one_budget`."""
        options = toolbox.options
        deps = deps if options.deps is None else options.deps
        self._inputs = RunInputs(deps=deps, metadata=options.metadata, owner=owner)
        self._toolbox, self._warm, self._framework = toolbox, warm, framework
        self._has_one_budget = has_one_budget
        self._live: LiveSession | None = None
        self._at_work, self._origins = threading.Lock(), list[_threads.CallerContext]()
        self.journal = toolbox.journal
        self.can_pause = self._is_leaving = self._has_ended = False
        self.place: Place | None = None  # of its last action
        self.has_past = False  # the model has seen code run, and may expect its variables

    def run(self, code: str, driver: Driver) -> Result:
        is_lost = self._live is None and not self._continue() and self.has_past
        live = self._live
        assert live
        self.has_past, number = True, live.next_action
        result = live.run(code, driver)
        if live.next_action > number:
            self.place = Place(live.id, number)
        result = self._see_through(live, result, driver)
        return _noting_loss(result) if is_lost else result

    def resume(self, place: Place, answers: Sequence[Answer], driver: Driver) -> Result:
        """Go on inside an action's code. If that has been done already, say how it stands."""
        self.rest()
        self.place, self.has_past = place, True
        run = self.journal.run(place.run)
        (action,) = self.journal.find(ActionRecord, run=run.id, number=place.action)
        calls = self.journal.calls_of(action)
        *others, last = _decisions(calls_at(self.journal, place), answers) or [Decisions()]
        result = stored_result(run, action, calls)
        waiting = [call for call in calls if call.answered is None]
        is_undecided = all((c.status, c.decision) == ("pending", "ask") for c in waiting)
        is_same = run.status == "paused" and is_undecided and last == Decisions()
        if action.status in UNFINISHED and not (is_same and self.can_pause):
            if self._inputs.deps is None and RunSpec.of(run).had_deps:
                raise UsageError(
                    "The paused code was given `deps`, or its framework's context, which the "
                    "journal does not keep. Give them to the run that resumes it too."
                )
            for decisions in others:
                decide_only(self.journal, run.id, decisions)
            deps, take = self._inputs.deps, partial(self._warm.take, toolbox=self._toolbox)
            live = self._use(LiveSession.attach(self._toolbox, run.id, last, deps, take))
            result = self._see_through(live, live.go_on(driver), driver)
        # A paused action's text is never shown, so the news of a new session has waited.
        return _noting_loss(result) if self._began_afresh(place) else result

    def _began_afresh(self, place: Place) -> bool:
        return place.action == 1 and VARIABLES_LOST in self.journal.run(place.run).warnings

    async def in_thread(self, work: Callable[[Driver], T]) -> T:
        """If the awaiting task is cancelled, so is the action."""

        def drive(origin: _threads.CallerContext) -> T:
            with self._at_work:
                self._origins = [origin]
                origin.abandoned |= self._has_ended
                return work(Driver(origin))

        return await _threads.in_thread(drive, self.cancel)

    def end(self) -> None:
        """`rest`, for a framework that may leave while an action is still running `in_thread`."""
        self._has_ended = True
        for origin in self._origins:
            origin.abandoned = True
        self.cancel()
        with self._at_work:
            self._origins = []
            self.rest()

    def cancel(self, origin: _threads.CallerContext | None = None) -> None:
        if live := self._live:
            live.cancel_driver(origin)

    def leave_asking(self) -> None:
        """For an approver: stop the code, and pause on the calls that wait for it."""
        assert self._live
        self._is_leaving = True
        self._live.interrupt()

    def rest(self, *, ends_run: bool = True) -> None:
        """Leave it to any process. Unless this `ends_run`, the next action here joins that run."""
        live, self._live = self._live, None
        if live is None:
            return
        with contextlib.ExitStack() as on_failure, contextlib.suppress(JournalError):
            on_failure.callback(live.close)
            if live.state is State.IDLE and ends_run:
                # A kept session has its last driver, which must not keep the caller's objects.
                with live.driven_by(contextvars.Context().run(Driver)):
                    live.finish("done", live.log.run.answer or encode(None), None, ())
            elif live.state is State.IDLE:
                live.record("done")
            elif live.log.holds_lease:  # it was cut short
                return
            self._warm.keep(live)
            on_failure.pop_all()

    def _continue(self) -> bool:
        """Open a session. False if it cannot have the variables of `place`."""
        after = self.place.run if self.place and self._is_last_of_run(self.place) else None
        warm = self._warm.take(after, self._toolbox) if after else None
        if warm and warm.state is State.IDLE:
            self._use(warm).record("running")
            return True
        live = LiveSession.begin(
            self._toolbox, self._framework, after=after, inputs=self._inputs, warm=lambda _: warm
        )
        if self.has_past and not after:
            live.log.warn(VARIABLES_LOST)
        self._use(live)
        return after is not None

    def _is_last_of_run(self, place: Place) -> bool:
        """If not, the run has the variables of another branch."""
        rows = self.journal.values(ActionRecord, ["number", "state"], run=place.run)
        states: dict[int, int] = dict(rows)
        is_last = place.action in states and states[place.action] == states[max(states)]
        return is_last and self.journal.run(place.run).status not in UNFINISHED

    def _use(self, live: LiveSession) -> LiveSession:
        self._live = live
        self._warm.in_use.add(live)
        if self._has_one_budget and self._toolbox.options.budget.calls and live.log.run.parent:
            runs = [live.id, *(run.id for run in self.journal.lineage(live.log.run.parent))]
            runs += [run.id for run in self.journal.descendants(runs)]
            made = Not(("invalid", "denied"))
            names = self.journal.values(CallRecord, ["tool"], run=runs, status=made)
            live.counts.include(filter(None, (self._toolbox.tools.find(n) for (n,) in names)))
        return live

    def _see_through(self, live: LiveSession, result: Result, driver: Driver) -> Result:
        while result.status == "paused":
            # Whether to repeat a write is not asked: that would look like any other approval.
            refused = [c for c in result.pending if c.status == "unknown" or not self.can_pause]
            if not refused:
                break
            result = live.resume(refusals(refused), driver)
        if self._is_leaving and result.status == "interrupted":
            live.record("paused")
            result = replace(result, status="paused", error=None)
        if self._is_leaving:
            self._is_leaving, self._live = False, None
            if live.state is State.IDLE:  # the code ended first
                live.record("done")
            live.close()
        return result


def _noting_loss(result: Result) -> Result:
    return replace(result, _note="\n".join(filter(None, [VARIABLES_LOST, result._note])))


def _decisions(calls: Sequence[CallRecord], answers: Sequence[Answer]) -> list[Decisions]:
    """One for each person. An answer may be given again once it has had its effect, not changed."""
    records, by_whom = {call.id: call for call in calls}, dict[str | None, list[Answer]]()
    for answer in answers:
        if (call := records.get(answer.call_id)) is None:
            raise UsageError(f"The paused code made no call {answer.call_id!r}.")
        if call.status == "pending":
            by_whom.setdefault(answer.by, []).append(answer)
        elif call.status != "unknown" and call.decision == (
            "deny" if answer.is_approved else "allow"
        ):
            fate = "denied" if answer.is_approved else "approved"
            raise UsageError(
                f"The call {call.id} of {call.tool} was already {fate}, and its code has gone on. "
                "Continue from the result of that resume."
            )
    return [
        Decisions(
            [each.call_id for each in theirs if each.is_approved],
            {each.call_id: each.reason for each in theirs if not each.is_approved},
            by,
        )
        for by, theirs in by_whom.items()
    ]
