"""`Runner`: an agent's runs. It gives each a session and a loop, and keeps their sandboxes warm."""

import contextlib
import dataclasses
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast, get_args

from enactor._errors import EnactorError, JournalError, UsageError
from enactor._threads import CallerContext, wait_in_spells
from enactor.agent._answers import AnswerType, InvalidAnswer
from enactor.agent._asking import run_span
from enactor.agent._conversation import Conversation
from enactor.agent._events import Event, Listener
from enactor.agent._images import ImageLike, Opening, opening
from enactor.agent._loop import Ending, Loop
from enactor.agent._prompts import Offers
from enactor.agent._router.routing import out_of_reach
from enactor.agent._run import Run, Status, as_run, load_run
from enactor.gate import Asker, Call, Stop
from enactor.guest.wire.values import CannotCross, encode
from enactor.journal import RunFilter, RunHistory, agent_runs
from enactor.models import ContextOverflow, Model, model_name, resolve_model, resumed_model
from enactor.session import (
    Decisions,
    Driver,
    Interrupted,
    LiveSession,
    RunInputs,
    RunSpec,
    SessionPool,
    State,
    Toolbox,
    cancel_at_rest,
    crossing_variables,
    metadata_as_json,
)

_KEPT_CONVERSATIONS = 8
_NO_INPUTS = RunInputs()
KEPT_SANDBOXES = 8  # of paused and finished runs; any other is rebuilt from the journal


class Runner:
    """What `Agent` is the public face of. Commands and servers make one of their own."""

    def __init__(
        self, toolbox: Toolbox, *, name: str | None = None, kept: int = KEPT_SANDBOXES
    ) -> None:
        """`name` is what the journal calls the model, if not by its own."""
        self.toolbox, options = toolbox, toolbox.options
        self._model = resolve_model(
            cast("str | Model", options.model),
            options.base_url,
            options.api_key,
            options.model_settings,
        )
        given = options.model if isinstance(options.model, str) else None
        self.model_name = name or given or model_name(self._model)
        self._offers = Offers(toolbox, AnswerType.of(options.output_type))
        # Now, so that a fault is reported before the model has been paid for a turn.
        said = toolbox.server_instructions, toolbox.skill_listing
        self._offers.current(options.style, options.is_routed, *said)
        self.warnings = toolbox.warnings + out_of_reach(toolbox.tools, options.style)
        library = toolbox.skills
        if library and options.style == "direct" and (library.names() or not toolbox.agent_skills):
            self.warnings.append("Saved skills are not offered: mode 'direct' runs no code.")
        journal = toolbox.journal
        if options.style != "direct":
            toolbox.check_workspace(journal)
        self._kept, self._is_closed, self._is_closing = kept, False, False
        self._conversations: dict[str | None, Conversation] = {}  # by their latest run
        self._forget_work()
        self._let_go = toolbox.hold()
        _runners.add(self)

    def start(
        self,
        task: str,
        origin: CallerContext,
        listener: Listener | None = None,
        *,
        images: Iterable[ImageLike] = (),
        after: str | None = None,
        variables: Mapping[str, Any] | None = None,
        inputs: RunInputs = _NO_INPUTS,
    ) -> Run:
        if not isinstance(task, str) or not task.strip():
            raise UsageError(f"The task must be text that is not blank, not {task!r}.")
        options = self.toolbox.options
        has_pillow = options.style != "direct" and options.backend != "monty"
        first = opening(task, images, options.limits.memory_mb if has_pillow else None)
        first = dataclasses.replace(first, variables=self._checked(variables, first))
        with self._working(origin, listener) as driver:
            session = LiveSession.begin(
                self.toolbox,
                self.model_name,
                task=task,
                after=after,
                inputs=inputs,
                warm=self._take_warm,
            )
            for warning in self.warnings:
                session.log.warn(warning)
            return self._drive(session, driver, listener, first)

    def resume(
        self,
        run_id: str,
        decisions: Decisions,
        origin: CallerContext,
        listener: Listener | None = None,
        deps: Any = None,
    ) -> Run:
        with self._working(origin, listener) as driver:
            if self.toolbox.journal.run(run_id).kind != "agent":
                raise UsageError(
                    f"The run {run_id} is a session's. Resume it with `enactor resume`."
                )
            session = LiveSession.attach(self.toolbox, run_id, decisions, deps, self._take_warm)
            return self._drive(session, driver, listener)

    def serve(self, task: str, asker: Asker) -> Run:
        """Do a task that code has delegated, or go on with it."""
        with self._working(asker.origin, None) as driver:
            session = LiveSession.for_child(self.toolbox, self.model_name, task, asker)

            def stop(how: Stop) -> None:
                driver.ask_to(how)  # it may not be the session's driver yet
                session.stop(how)

            first = None if session.log.is_stored else opening(task, (), None)
            with asker.children.running(stop):
                return self._drive(session, driver, None, first)

    def get(self, run_id: str) -> Run:
        with self._working(CallerContext(), None):
            history = RunHistory(self.toolbox.journal, run_id)
        if history.run.kind != "agent":
            raise UsageError(f"The run {run_id} is a session's. `enactor trace` shows it.")
        run = as_run(history)
        if run.status == "done" and RunSpec.of(history.run).typed_answer:
            with contextlib.suppress(InvalidAnswer):  # another agent's type: it stays plain data
                answer = self._offers.answer_type.from_value(run.answer)
                return dataclasses.replace(run, answer=answer)
        return run

    def runs(
        self, status: str | None, metadata: Mapping[str, Any] | None, limit: int | None
    ) -> list[Run]:
        if status not in (None, *(statuses := get_args(Status))):
            raise UsageError(f"There is no status {status!r}. Use one of: {', '.join(statuses)}.")
        if limit is not None and (type(limit) is not int or limit < 0):
            raise UsageError(f"`limit` must be a whole number, 0 or more, not {limit!r}.")
        metadata_as_json(metadata)
        with self._working(CallerContext(), None):
            found = agent_runs(self.toolbox.journal, RunFilter(status, metadata=metadata), limit)
        runs = []
        for record in found:
            with contextlib.suppress(UsageError):  # it has just been pruned
                runs.append(self.get(record.id))
        return [run for run in runs if status in (None, run.status)]  # it may have moved on

    def _checked(self, given: Mapping[str, Any] | None, first: Opening) -> dict[str, Any]:
        variables = {} if given is None else crossing_variables(given, self.toolbox)
        if variables and self.toolbox.options.style == "direct":
            raise UsageError("Only code reaches `variables`, and mode 'direct' runs none.")
        if first.files and "images" in variables:
            raise UsageError("The variable 'images' would hide the task's images. Rename it.")
        return variables

    # Cancelling and finishing both hold the lock, so a cancellation finds a run either active or
    # at rest, and is never lost between the two.

    def cancel(self, run_id: str | None = None) -> None:
        """One run, also a paused one; or all that are running."""
        with self._lock:
            if run_id is None or run_id in self._active:
                for session in self._active.values():
                    if run_id in (None, session.id):
                        session.cancel_driver()
                return
            with self._working(CallerContext(), None):
                cancel_at_rest(self.toolbox.journal, run_id)
            if (warm := self._warm.get(run_id)) and warm.state is State.PAUSED:
                self._warm.take(run_id)
                warm.close()

    def cancel_for(self, origin: CallerContext) -> None:
        """Call once `origin` is marked as abandoned, which a run that is just starting sees."""
        for session in list(self._active.values()):
            session.cancel_driver(origin)

    def interrupt(self) -> None:
        """Leave each run for a resume, also one that is just starting. It does not wait."""
        self._is_closing = True
        for session in list(self._active.values()):
            session.interrupt()

    def close(self) -> None:
        """Wait for the runs to be left, unless that would keep one of them from getting there."""
        with self._lock:
            self._is_closed = True
            self.interrupt()
            self._conversations.clear()
            for session in self._warm.take_all():
                session.close()
            self._let_go()

            def is_over() -> bool:
                return all(driver.needs_this_thread() for driver in self._drivers)

            wait_in_spells(lambda seconds: self._lock.wait_for(is_over, seconds))

    def _drive(
        self,
        session: LiveSession,
        driver: Driver,
        listener: Listener | None,
        first: Opening | None = None,
    ) -> Run:
        try:
            with session.driven_by(driver):
                with self._lock:
                    self._active[session.id] = session
                    earlier = (
                        self._conversations.pop(session.log.run.parent, None) if first else None
                    )
                    if driver.origin.abandoned:
                        session.cancel_driver()
                    elif self._is_closing:
                        session.interrupt()
                model = self._model
                if first is None:
                    model = resumed_model(model, RunSpec.of(session.log.run).model_settings)
                loop = Loop(session, driver, model, self._offers, listener, first, earlier)
                return self._finish(session, loop, _run_to_its_end(session, loop))
        except BaseException as error:
            # Ctrl-C, an outage, a full disk or a bug: leave the run as a crash would.
            with self._lock:
                self._active.pop(session.id, None)
                session.close()
            if isinstance(error, Interrupted):
                run = load_run(self.toolbox.journal, session.id)
                return dataclasses.replace(run, status="interrupted")
            if isinstance(error, EnactorError):
                return self._cut_short(session, error)
            if session.log.is_stored and session.log.run.ended is None:
                error.add_note(f"The run {session.id} can be resumed.")
            raise

    def _finish(self, session: LiveSession, loop: Loop, ending: Ending) -> Run:
        """Record how the run ended, and keep its sandbox if a later run can use it."""
        try:
            answer = encode(ending.answer)
        except CannotCross:
            answer = encode(repr(ending.answer))
        session.await_save()  # it can take seconds, in which other runs must start and be cancelled
        with self._lock:
            history = session.finish(ending.status, answer, ending.error, loop.take_unsaved())
            del self._active[session.id]
            if ending.status == "done" and not self._is_closing:
                self._conversations[session.id] = loop.conversation
                if len(self._conversations) > _KEPT_CONVERSATIONS:
                    del self._conversations[next(iter(self._conversations))]
            # Without a sandbox, a session holds nothing that the journal lacks.
            surplus = [session]
            if session.sandbox is not None and not self._is_closing:
                self._warm.add(session.id, session)
                surplus = list(self._warm.take_surplus())
        for each in surplus:
            each.close()
        return dataclasses.replace(as_run(history), answer=ending.answer, _cause=ending.cause)

    def _take_warm(self, run_id: str) -> LiveSession | None:
        with (
            self._lock
        ):  # a run that is just finishing is in the pool by the time that this is free
            return self._warm.take(run_id)

    def _cut_short(self, session: LiveSession, error: EnactorError) -> Run:
        """It failed for its caller, and stays open in the journal."""
        run, cause = Run(session.id, "failed"), str(error)
        if session.log.is_stored:
            with contextlib.suppress(EnactorError):
                run = load_run(self.toolbox.journal, run.id)
            if run.status not in ("failed", "paused", "interrupted") or run.error:
                return run  # its end was recorded after all
            cause += f" The run {run.id} can be resumed once that is put right."
        return dataclasses.replace(
            run, status="failed", error=cause, _cause=error.with_traceback(None)
        )

    @contextlib.contextmanager
    def _working(self, origin: CallerContext, listener: Listener | None) -> Iterator[Driver]:
        def on_call(run_id: str, call: Call) -> None:
            assert listener
            listener(Event("call", run_id, call=call))

        driver = Driver(origin, on_call if listener else None)
        with contextlib.ExitStack() as cleanup:
            with self._lock:
                if self._is_closed:
                    raise UsageError("This agent is closed. Make a new one.")
                self._drivers.add(driver)
                cleanup.callback(self._dismiss, driver)
                cleanup.callback(self.toolbox.hold())
            yield driver

    def _dismiss(self, driver: Driver) -> None:
        with self._lock:
            self._drivers.discard(driver)
            self._lock.notify_all()

    def _forget_work(self) -> None:
        self._lock = threading.Condition()
        self._drivers: set[Driver] = set()
        self._active: dict[str, LiveSession] = {}
        self._warm: SessionPool[str, LiveSession] = SessionPool(
            most_idle=self._kept, worth=lambda session: session.state is State.PAUSED
        )


_runners: weakref.WeakSet[Runner] = weakref.WeakSet()


def _leave_work_to_parent() -> None:
    """After a fork, the sandboxes and the live runs are the parent's. New runs work here."""
    for runner in _runners:
        runner._forget_work()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_work_to_parent)


def _run_to_its_end(session: LiveSession, loop: Loop) -> Ending:
    with run_span(session.id).current() as span:
        try:
            ending = loop.run()
        except Interrupted:
            span.note({"enactor.status": "interrupted"})
            raise
        except EnactorError as error:
            if _leaves_run_open(error, is_resumed=session.log.run.epoch > 1):
                span.fail("failed")
                raise
            ending = Ending("failed", error=str(error), cause=error.with_traceback(None))
        span.note({"enactor.status": ending.status})
        if ending.status == "failed":
            span.fail("failed")
        return ending


def _leaves_run_open(error: EnactorError, *, is_resumed: bool) -> bool:
    """A resumed run holds people's decisions, which an outage must not throw away."""
    return isinstance(error, JournalError) or (
        is_resumed and not isinstance(error, ContextOverflow)
    )
