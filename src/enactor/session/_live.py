"""`LiveSession`: the owner of a run in this process. Every front end drives one.

All that changes a session's state is in this file:

    IDLE      no action is open
    RUNNING   a driver is at work: on one action, or on all the steps of an agent's run
    PAUSED    an action is open, and waits for decisions or results
    FINISHED  the run has ended; the next run of its conversation can take over the sandbox
    CLOSED    the sandbox has ended, and only the journal has the run

Invariants. There is one driver at a time, and only it runs anything. A run is written only under
its lease. A pause gives the lease up, so that any process can resume the run, and whoever goes on
must win it back. Closing never ends work for good: what is open stays open in the journal.
"""

import atexit
import contextlib
import dataclasses
import enum
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from enactor import _telemetry, _threads
from enactor._errors import JournalError, UsageError
from enactor._threads import CallerContext
from enactor.gate import Account, Asker, CallCounts, Refusal, Request, Spending, Stop
from enactor.guest.wire.values import CannotCross, plain
from enactor.journal import UNFINISHED, Journal, Record, RunHistory, RunLog, RunRecord, RunStatus
from enactor.sandbox import CANCELLED
from enactor.session._answers import answered, unsealed
from enactor.session._decisions import (
    Decisions,
    cancel_open_action,
    keep,
    record_decisions,
    refuse_if_child,
    take_over,
)
from enactor.session._driver import Driver, Interrupted
from enactor.session._executor import Executor
from enactor.session._interpreter import crossing_variables
from enactor.session._options import RunInputs, metadata_as_json
from enactor.session._result import Place, Report, Result, last_report, recorded, report_at
from enactor.session._toolbox import Toolbox

Warm = Callable[[str], "LiveSession | None"]  # gives up the session that it has of a run
_QUEUE_CHECK_SECONDS = 0.05
_NO_INPUTS = RunInputs()
_NEVER_STARTED = Result("cancelled", error=CANCELLED)


class State(enum.Enum):
    IDLE, RUNNING, PAUSED, FINISHED, CLOSED = range(5)


_NEXT_STATES = {
    State.IDLE: {State.RUNNING, State.CLOSED},
    State.RUNNING: {State.IDLE, State.PAUSED, State.FINISHED},
    State.PAUSED: {State.RUNNING, State.CLOSED},
    State.FINISHED: {State.CLOSED},
    State.CLOSED: set(),
}


class LiveSession:
    """Make one with `open`, `begin`, `attach`, `reopen` or `for_child`. Safe from any thread."""

    def __init__(
        self, toolbox: Toolbox, log: RunLog, executor: Executor, held: contextlib.ExitStack
    ) -> None:
        self.toolbox, self.log, self.id = toolbox, log, log.run.id
        self.state = State.PAUSED if executor.is_open else State.IDLE
        self._executor, self._held = executor, held
        self._changed = threading.Condition()  # a signal handler may enter it again
        self._driver: Driver | None = None
        self._is_closing = False
        self._is_done_at_close = False  # a bare session's run lasts as long as the session
        self._process = os.getpid()

    # Starting

    @classmethod
    def open(
        cls,
        toolbox: Toolbox,
        inputs: RunInputs | None = None,
        *,
        counts: CallCounts | None = None,
        is_kept: bool = False,
    ) -> Self:
        """A bare session, with its sandbox started.

        `counts` is a budget to share. If it `is_kept`, others may decide on its calls, but no
        other process may resume it.
        """
        held = contextlib.ExitStack()
        held.callback((journal := toolbox.own_journal()).release)
        options = toolbox.options
        inputs = inputs or RunInputs(deps=options.deps, metadata=options.metadata)
        log = _begin_log(journal, toolbox.spec(), inputs)
        with cls._starting(toolbox, log, inputs.deps, counts=counts, held=held) as session:
            session._executor.prepare()
            if is_kept:
                session._held.callback(keep(log))
        session._is_done_at_close = True
        return session

    @classmethod
    def begin(
        cls,
        toolbox: Toolbox,
        model: str,
        *,
        task: str | None = None,
        after: str | None = None,
        inputs: RunInputs = _NO_INPUTS,
        warm: Warm = lambda _: None,
    ) -> Self:
        """A run in which `model` acts: an agent's if it has a `task`. No sandbox starts yet."""
        journal = toolbox.journal
        if after is not None and journal.run(after).status in UNFINISHED:
            raise UsageError(f"The run {after} has not finished. Resume or cancel it first.")
        if after is not None:
            refuse_if_child(journal, after)
        spec = toolbox.spec(of_agent=task is not None) | {"model": model}
        log = _begin_log(journal, spec, inputs, task, after)
        earlier = warm(after) if after else None
        if earlier and earlier.state is not State.FINISHED:  # another process finished it
            earlier.close()
            earlier = None
        with cls._starting(toolbox, log, inputs.deps, earlier) as session:
            session._executor.saves_always = True  # any process may follow it up
            return session

    @classmethod
    def attach(
        cls,
        toolbox: Toolbox,
        run_id: str,
        decisions: Decisions,
        deps: Any = None,
        warm: Warm = lambda _: None,
    ) -> Self:
        """Take over a paused or interrupted run, with these decisions on record."""
        from enactor.session._settings import RunSpec  # a new session does without pydantic

        if deps is None and RunSpec.of(toolbox.journal.run(run_id)).had_deps:
            raise UsageError(
                f"The run {run_id} was given `deps`, which the journal does not keep. Resume it "
                "from Python, and give them again: agent.resume(run, ..., deps=...)."
            )
        log = take_over(toolbox.journal, run_id, toolbox.tools, decisions)
        earlier = warm(run_id)
        if earlier and earlier.log.run.epoch + 1 != log.run.epoch:  # another process went on
            earlier.close()
            earlier = None
        with cls._starting(toolbox, log, deps, earlier) as session:
            session._is_done_at_close = log.run.kind == "session"
            session._executor.saves_always = RunSpec.of(log.run).model is not None
            return session

    @classmethod
    def reopen(cls, toolbox: Toolbox, run_id: str) -> Self:
        """Take over a run as it stands, even one that has ended. Use `record` to change that."""
        log = RunLog.take_over(toolbox.journal, run_id, even_finished=True)
        log.supersede()
        with cls._starting(toolbox, log) as session:
            session._executor.saves_always = True
            return session

    @classmethod
    def for_child(cls, toolbox: Toolbox, model: str, task: str, asker: Asker) -> Self:
        """The run that a call of `delegate` starts; or that run, taken over, if it has begun."""
        from enactor.session._settings import RunSpec  # a new session does without pydantic

        parent, journal = asker.account, toolbox.journal
        if journal.total(RunRecord, id=asker.call.child):
            log = RunLog.take_over(journal, asker.call.child or "")
            try:
                log.proceed()
            except BaseException:
                log.release()
                raise
        else:
            spec, run = toolbox.spec(of_agent=True) | {"model": model}, parent.log.run
            spec["run_instructions"] = RunSpec.of(run).run_instructions
            log = RunLog.begin(
                journal,
                "agent",
                spec,
                task=task,
                owner=run.owner,
                metadata=run.metadata,
                child_of=asker.call,
            )
        with cls._starting(toolbox, log, parent.deps, parent=parent) as session:
            session._executor.saves_always = True  # a pause ends its sandbox
            return session

    @classmethod
    @contextlib.contextmanager
    def _starting(
        cls,
        toolbox: Toolbox,
        log: RunLog,
        deps: Any = None,
        earlier: "LiveSession | None" = None,
        counts: CallCounts | None = None,
        held: contextlib.ExitStack | None = None,
        parent: Account | None = None,
    ) -> Iterator[Self]:
        with contextlib.ExitStack() as on_failure:
            held = on_failure.enter_context(held or contextlib.ExitStack())
            held.callback(log.release)
            held.callback(toolbox.hold())
            executor = earlier._hand_over() if earlier else Executor(toolbox, log, counts, parent)
            on_failure.callback(executor.close)
            executor.account.deps = deps
            if earlier:
                executor.carry_on(log)
            else:
                executor.take_up()
            yield (session := cls(toolbox, log, executor, held))
            _register(session)
            on_failure.pop_all()

    def _hand_over(self) -> Executor:
        """Close, and leave the sandbox running for the session that follows."""
        with self._changed, self._held:
            self._become(State.CLOSED)
            return self._executor

    # What a front end may know

    @property
    def sandbox(self) -> Mapping[str, Any] | None:
        """How its code is confined. None while it has no sandbox."""
        return self._executor.interpreter.config

    @property
    def counts(self) -> CallCounts:
        return self._executor.account.counts

    @property
    def spending(self) -> Spending:
        return self._executor.account.spending

    def is_stale(self) -> bool:
        """Another process has gone on with the run, or ended it, since it was paused here."""
        stored, known = self.log.journal.run(self.id), self.log.run
        return (stored.epoch, stored.status) != (known.epoch, known.status)

    def is_current(self) -> bool:
        """All that it did is in the journal, and no other process has added to that."""
        try:
            self.log.flush()
        except JournalError:
            self.log.journal.run(self.id)  # it raises if the journal is out of reach
            return False
        return not self.is_stale()

    def scrub(self, value: Any) -> Any:
        """Plain data without the conversation's private values."""
        vault = self._executor.account.vault
        return vault.scrub(value) if vault else value

    def unsealed(self, value: Any, *, as_text: bool = False) -> Any:
        """For the user alone: plain data with the real value for each sealed token."""
        vault = self._executor.account.vault
        return vault.open_within(value) if as_text else unsealed(value, vault)

    def answered(self, result: Result) -> Result:
        return answered(result, self._executor.account.vault)

    def vouch_for(self, variables: Mapping[str, Any]) -> None:
        """These come from the user, so a destination that they hold is no cause to ask."""
        if variables and self.toolbox.tools.has_untrusted:
            self._executor.account.exposure.note_variables(self.log, variables)

    def show_untrusted(self, is_shown: bool) -> None:
        """Whether such text goes to the model unsealed, because it has no code in reach."""
        self._executor.account.seals = not is_shown

    def variables(self, *, rebuild: bool = False) -> dict[str, str]:
        """The names that the next action will find, with their types.

        In a new process, only a replay can tell. A driver may have it made now, with `rebuild`.
        """
        if rebuild:
            self._executor.catch_up_if_possible()
        return self._executor.interpreter.next_variables()

    @property
    def next_action(self) -> int:
        return self._executor.last_number + 1

    def assign(self, name: str, value: Any, since: int | None = None) -> None:
        """Have a variable set before the next action; unless one from `since` on has set it."""
        self._executor.await_save()
        self._executor.interpreter.assign(name, value, self.next_action if since is None else since)

    def file_news(self) -> str:
        """What others have changed in the workspace since the conversation's last action."""
        files = self._executor.files
        return files.news() if files else ""

    def use(self, toolbox: Toolbox) -> None:
        """From the next action on, have this toolbox's tools. It must differ in nothing else."""
        self.toolbox = toolbox
        self._executor.use(toolbox)

    # One action at a time, as a bare session runs them

    def run(self, code: str, driver: Driver, variables: Mapping[str, Any] | None = None) -> Result:
        if not isinstance(code, str):
            raise UsageError(f"The code must be text, not {type(code).__name__}.")
        given = {} if variables is None else crossing_variables(variables, self.toolbox)

        def assign_and_run() -> Report:
            self._unpaused()
            self.vouch_for(given)
            for name, value in given.items():
                self.assign(name, value)
            return self.execute(code)

        return self._act(assign_and_run, driver)

    def call(self, name: str, arguments: Mapping[str, Any] | None, driver: Driver) -> Result:
        request = Request("direct", str(name), [], {})
        try:
            if not isinstance(arguments, Mapping | None):
                raise CannotCross(f"The arguments must be a dict, not {type(arguments).__name__}")
            request.kwargs = plain(arguments or {}, "arguments")
        except CannotCross as error:
            request.refusal = Refusal("invalid", f"{error}.")
        return self._act(lambda: self._unpaused().execute([request]), driver)

    def resume(self, decisions: Decisions, driver: Driver) -> Result:
        return self._act(lambda: self._decide_and_resume(decisions), driver)

    def go_on(self, driver: Driver) -> Result:
        """After `attach`: finish the open action; or, if only its process did not, report it."""
        if self.state is State.PAUSED:
            return self._act(self._executor.resume, driver)
        if report := last_report(self.log.journal, self.id):
            return report.as_one()
        raise UsageError(f"The session {self.id} ran no action, so it has now ended.")

    async def in_thread(self, action: Callable[[Driver], Result]) -> Result:
        """If the awaiting task is cancelled, so is its own action, and no other."""
        return await _threads.in_thread(lambda origin: action(Driver(origin)), self.cancel_driver)

    def _act(self, action: Callable[[], Report], driver: Driver) -> Result:
        if not self._admit(driver):
            return _NEVER_STARTED
        if driver.origin.abandoned:
            self._dismiss(driver)
            return _NEVER_STARTED
        return self._see_through(action, driver)

    def _see_through(self, action: Callable[[], Report], driver: Driver) -> Result:
        """Run to the end or to a pause."""
        try:
            if (result := recorded(action)).status != "paused":
                return result
            with self._changed:
                if not driver.is_cancelled:
                    self._leave_paused()
                    self._dismiss(driver)  # from here on, `cancel` finds a pause
                    return result
            return recorded(self._executor.resume)  # the cancellation came just as it paused
        except Interrupted:
            return self._as_interrupted()
        except BaseException:
            self._recover(driver)
            raise
        finally:
            self._see_out(driver)

    def _recover(self, driver: Driver) -> None:
        """An exception on the host, such as KeyboardInterrupt, has cut an action short."""
        if driver.stop == "interrupt" or driver.ends_process:
            self._is_done_at_close = False
        elif self._executor.is_mid_action:
            driver.ask_to("cancel")
            self._executor.resume()
        elif self._executor.is_open and self._is_done_at_close and self.log.holds_lease:
            self._leave_paused()  # no sandbox could be rebuilt

    def _leave_paused(self) -> None:
        with contextlib.suppress(JournalError):  # `reclaim` flushes again, and reports it
            self.log.leave("paused")

    def _unpaused(self) -> Self:
        if self._executor.is_open:
            raise UsageError("An action is paused for approval. Call resume() or cancel() first.")
        return self

    def _decide_and_resume(self, decisions: Decisions) -> Report:
        if not self._executor.is_open:
            raise UsageError("No action is paused, so there is nothing to resume.")
        self.log.reclaim()
        try:
            record_decisions(self.log, decisions)
            self.log.proceed()
        except BaseException:
            self.log.release()
            raise
        return self._executor.resume()

    def _as_interrupted(self) -> Result:
        result = _NEVER_STARTED
        with contextlib.suppress(JournalError):
            self.log.flush()
            if report := last_report(self.log.journal, self.id):
                result = report.result
        cause = f"The session was closed. `enactor resume {self.id}` goes on with this action."
        return dataclasses.replace(result, status="interrupted", error=cause)

    # Many actions under one driver, as an agent and the gateway run them

    @contextlib.contextmanager
    def driven_by(self, driver: Driver) -> Iterator[None]:
        """Inside the block, `driver` may `execute`, and `finish` the run."""
        self._admit(driver)
        try:
            if driver.origin.abandoned:
                driver.ask_to("cancel")
            yield
        finally:
            self._see_out(driver)

    def ended(self, place: Place) -> Report | None:
        """The action at this place of the run, if it ended before the run was last left."""
        return report_at(self.log.journal, self.id, place) if self.log.run.epoch > 1 else None

    def execute(
        self,
        action: str | Sequence[Request],
        place: Place = (None, None),
        results: Mapping[str, bytes | str] | None = None,
    ) -> Report:
        """Run code or typed calls. If an action is open, this must be it, and it goes on.

        `results` answer the calls that were delegated, by id: each encoded, or an error's text.
        """
        executor = self._executor
        if results is not None:
            executor.account.handed_in = dict(results)
        if not isinstance(action, str):
            return executor.resume(action) if executor.is_open else executor.call(action, place)
        if not _telemetry.is_on():
            return executor.resume() if executor.is_open else executor.run(action, place)
        with _telemetry.tool_span("run_python", None, {}).current() as span:
            report = executor.resume() if executor.is_open else executor.run(action, place)
            span.note({"enactor.status": report.result.status})
            if report.result.status not in ("ok", "paused"):
                span.fail(report.result.status)
            return report

    def await_save(self) -> None:
        """`finish` would wait for it too, which is too long for a caller that holds a lock."""
        self._executor.await_save()

    def record(self, status: RunStatus, along_with: Iterable[Record] = ()) -> None:
        """Say how the run stands, and keep its lease. `running` waits for the next commit."""
        if status != "running":
            self._executor.await_save()
        self.log.note_status(status, along_with)
        if status != "running":
            self.log.flush()

    def finish(
        self, status: RunStatus, answer: bytes, error: str | None, along_with: Iterable[Record]
    ) -> RunHistory:
        """End the drive with the run paused or ended, and give up the lease."""
        driver, executor, log = self._driver, self._executor, self.log
        assert driver
        executor.await_save()
        with self._changed:
            if status == "paused" and driver.is_cancelled:  # it came just as the run paused
                status = "cancelled"
            is_cut_off = executor.is_open and status != "paused"
            if is_cut_off:
                executor.close()
            if is_cut_off or status == "failed":
                log.flush()
                cancel_open_action(log)
            log.note_outcome(answer, error)
            log.mark(status, along_with)
            history = RunHistory(log.journal, self.id)  # before another process can go on with it
            log.release()
            executor.account.deps = None  # a kept sandbox must not keep the caller's objects
            self._dismiss(driver, None if status == "paused" else State.FINISHED)
        return history

    # Taking turns

    def _admit(self, driver: Driver) -> bool:
        """False if the task that awaits this driver is cancelled while it queues."""
        self._require_own_process()
        with self._changed:
            while self._driver:
                if self._driver.is_waiting_for(driver.origin):
                    raise UsageError(
                        "A tool, rule or approver cannot start an action in the session that is "
                        "waiting for it. Call the function itself, or use another session."
                    )
                if driver.origin.abandoned:
                    return False
                self._changed.wait(_QUEUE_CHECK_SECONDS)
            if self._is_closing:
                raise UsageError("This session is closed. Open a new one.")
            self._become(State.RUNNING)
            self._driver = self._executor.driver = driver
        return True

    def _see_out(self, driver: Driver) -> None:
        """Nothing that a driver began outlasts it."""
        try:
            if self._driver is driver:
                self._executor.await_save()
        finally:
            self._dismiss(driver)

    def _dismiss(self, driver: Driver, state: State | None = None) -> None:
        with self._changed:
            if self._driver is driver:
                self._driver = None
                self._become(state or (State.PAUSED if self._executor.is_open else State.IDLE))

    def _become(self, state: State) -> None:
        assert state in _NEXT_STATES[self.state], f"{self.state} cannot become {state}"
        self.state = state
        self._changed.notify_all()

    def _require_own_process(self) -> None:
        if self._process != os.getpid():
            raise UsageError(
                "This session was opened before a fork, so its sandbox is the parent process's. "
                "Open a new session in the child."
            )

    # Stopping

    def cancel(self) -> None:
        """End the running or paused action for good. The session goes on."""
        self._require_own_process()
        with self._changed:
            if self.state is not State.PAUSED or self._is_closing:
                return self.stop("cancel")
            self._admit(driver := Driver())  # at once, so no resume can outrun it
            driver.ask_to("cancel")
        if self.log.holds_lease:
            self._see_through(self._executor.resume, driver)
        else:
            self._see_through(lambda: self._decide_and_resume(Decisions()), driver)
        return None

    def cancel_driver(self, origin: CallerContext | None = None) -> None:
        """Cancel the work in progress, if there is any; with `origin`, only if it asked for it."""
        # Without the lock first: an event loop must not wait for another run's commit.
        if (driver := self._driver) and origin in (None, driver.origin):
            with self._changed:
                if self._driver is driver:
                    self.stop("cancel")

    def interrupt(self) -> None:
        """Begin to close, without waiting. Work in progress is left for a resume."""
        with self._changed:
            self._is_closing = True
            self.stop("interrupt")

    def set_aside(self) -> None:
        """Close a bare session without ending it, so that any process can `attach`."""
        self._is_done_at_close = False
        try:
            if self.state is State.IDLE and not self._is_closing:
                with self.driven_by(Driver()):
                    self._executor.save_if_due()
        finally:
            self.close()

    def close(self, deadline: float = math.inf) -> None:
        """Wait for the calls in flight, and end the sandbox."""
        if self._process != os.getpid():
            return
        with self._changed:
            self.interrupt()
            if self._driver and self._driver.needs_this_thread():
                _threads.spawn(self.close)
                return
            while self._driver:
                if time.monotonic() > deadline:
                    return
                self._changed.wait(_QUEUE_CHECK_SECONDS)
            if self.state is State.CLOSED:
                return
            is_done = self._is_done_at_close and self.state is State.IDLE
            self._become(State.CLOSED)
            with self._held:
                self._executor.close()
                # Its actions were committed as they ended, or else reported as unrecorded.
                with contextlib.suppress(JournalError):
                    if is_done:
                        self.log.note_status("done")
                    self.log.flush()

    def stop(self, stop: Stop) -> None:
        """Have the driver stop, if there is one."""
        with self._changed:
            if self._driver:
                self._driver.ask_to(stop)
                self._executor.heed_stop()


_sessions: weakref.WeakSet[LiveSession] = weakref.WeakSet()
_toolboxes: weakref.WeakSet[Toolbox] = weakref.WeakSet()
_parents: list[LiveSession] = []  # never collected, so that nothing of theirs is cleaned up here


def _begin_log(
    journal: Journal,
    spec: dict[str, Any],
    inputs: RunInputs,
    task: str | None = None,
    after: str | None = None,
) -> RunLog:
    return RunLog.begin(
        journal,
        "session" if task is None else "agent",
        spec | inputs.stored(),
        task=task,
        parent=after,
        owner=inputs.owner,
        metadata=metadata_as_json(inputs.metadata),
    )


def _register(session: LiveSession) -> None:
    _sessions.add(session)
    if session.toolbox not in _toolboxes:
        _toolboxes.add(session.toolbox)
        # Last in, first out: before the sandboxes and the MCP servers that its calls need.
        atexit.unregister(_close_at_exit)
        atexit.register(_close_at_exit)


def _close_at_exit() -> None:
    deadline = time.monotonic() + _threads.EXIT_SECONDS
    sessions = list(_sessions)
    for session in sessions:
        session.interrupt()
    for session in sessions:
        session.close(deadline)


def _leave_to_parent() -> None:
    _parents.extend(_sessions)
    _sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
