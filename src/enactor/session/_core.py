"""A bare session's life: one action at a time, the lease on its run, and closing."""

import atexit
import contextlib
import dataclasses
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from enactor import _threads
from enactor._errors import JournalError, UsageError
from enactor._threads import Origin
from enactor.gate import Refusal, Request
from enactor.guest.wire.values import CannotCross, decode, plain
from enactor.journal import Location, RunLog, open_journal
from enactor.session._action import Interrupted
from enactor.session._decisions import Approvals, Denials, record_decisions, take_over
from enactor.session._reports import Report, Unrecorded, last_report
from enactor.session._result import Result
from enactor.session._runtime import Runtime
from enactor.session._setup import Setup
from enactor.tools import result_text

_QUEUE_CHECK_SECONDS = 0.05
_NEVER_STARTED = Result("cancelled", error="The action was cancelled.")


class SessionCore:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._turn = threading.Lock()
        # Orders a cancellation against an action's start and end. A signal handler may re-enter.
        self._handover = threading.RLock()
        self._driver: Origin | None = None  # whose action is running
        self._driving_thread: int | None = None
        self._closed = False
        self.leaves_interrupted_open = False  # for a later resume, where the process is ending
        self._was_interrupted = False
        self._process = os.getpid()
        _live.add(self)
        # Last in, first out: before the sandboxes and the MCP servers that its calls need.
        atexit.unregister(_close_all)
        atexit.register(_close_all)

    @classmethod
    def begin(cls, setup: Setup, location: Location, **options: object) -> "SessionCore":
        """`options` are remembered with the run, beside the setup's own."""
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(setup.close)
            journal = open_journal(location)
            on_failure.callback(journal.release)
            log = RunLog.begin(journal, "session", setup.options() | options)
            on_failure.callback(log.release)
            runtime = Runtime(setup, log)
            runtime.interpreter.open()
            on_failure.callback(runtime.close)
            if runtime.files:
                runtime.files.prepare()
            on_failure.pop_all()
        return cls(runtime)

    @classmethod
    def take_over(
        cls, setup: Setup, location: Location, run_id: str, approve: Approvals, deny: Denials
    ) -> "SessionCore":
        """A session that another process left unfinished. Go on with `reopen`."""
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(setup.close)
            journal = open_journal(location)
            on_failure.callback(journal.release)
            log = take_over(journal, run_id, setup.tools, approve, deny)
            on_failure.callback(log.release)
            runtime = Runtime(setup, log)
            runtime.adopt(log, is_live=False)
            on_failure.pop_all()
        return cls(runtime)

    def reopen(self, origin: Origin) -> Result:
        """Go on with the open action; or, if only its process did not finish, give its result."""
        runtime = self.runtime
        if runtime.left_open:
            return self._act(lambda: runtime.resume(origin), origin)
        if report := last_report(runtime.log.journal, runtime.log.run.id):
            return _as_result(report)
        raise UsageError(f"The session {runtime.log.run.id} ran no action, so it has now ended.")

    def run(self, code: str, origin: Origin) -> Result:
        if not isinstance(code, str):
            raise UsageError(f"The code must be text, not {type(code).__name__}.")
        return self._act(lambda: self._run_code(code, origin), origin)

    def call(self, name: str, arguments: Mapping[str, Any] | None, origin: Origin) -> Result:
        request = Request("direct", str(name), [], {})
        try:
            if not isinstance(arguments, Mapping | None):
                raise CannotCross(f"The arguments must be a dict, not {type(arguments).__name__}")
            request.kwargs = plain(arguments or {}, "arguments")
        except CannotCross as error:
            request.refusal = Refusal("invalid", f"{error}.")
        return self._act(lambda: self._unpaused().run_calls([request], origin), origin)

    def resume(self, approve: Approvals, deny: Denials, origin: Origin) -> Result:
        def decide_and_go_on() -> Report:
            self._take_back(approve, deny)
            with self._pausing_if_left_open():
                return self.runtime.resume(origin)

        return self._act(decide_and_go_on, origin)

    async def in_thread(self, action: Callable[[Origin], Result]) -> Result:
        """If the awaiting task is cancelled, so is its own action, and no other."""
        return await _threads.in_thread(action, interrupt=self._cancel_for)

    def cancel(self) -> None:
        self._require_own_process()
        with self._handover:
            is_idle_pause = self.runtime.is_paused and not self._driver and not self._closed
            if self._driver or is_idle_pause:
                self.runtime.cancel()
        if is_idle_pause:
            self._act(self._cancel_pause, Origin())

    def interrupt(self) -> None:
        """Begin to close, without waiting. An action that is running is left for a resume."""
        with self._handover:
            self._closed = True
            if self._driver:
                self.runtime.interrupt()

    def close(self, deadline: float = math.inf) -> None:
        if self not in _live:  # closed already, or the parent's
            return
        self.interrupt()
        driver = self._driver
        is_driving = self._driving_thread == threading.get_ident()  # a rule or a signal handler
        if is_driving or (driver and driver.needs_this_thread()):
            _threads.spawn(self.close)
            return
        while not self._turn.acquire(timeout=_QUEUE_CHECK_SECONDS):
            if time.monotonic() > deadline:
                return
        try:
            if self in _live:
                _live.remove(self)
                self._end()
        finally:
            self._turn.release()

    def _end(self) -> None:
        log, runtime = self.runtime.log, self.runtime
        is_open = runtime.is_paused or self._was_interrupted
        runtime.close()
        # Its actions were committed as they ended, or else reported as unrecorded.
        with contextlib.suppress(JournalError):
            if is_open:
                log.flush()
            else:
                log.leave("done")
        log.release()
        log.journal.release()
        runtime.setup.close()

    def _require_own_process(self) -> None:
        if self._process != os.getpid():
            raise UsageError(
                "This session was opened before a fork, so its sandbox is the parent process's. "
                "Open a new session in the child."
            )

    def _run_code(self, code: str, origin: Origin) -> Report:
        runtime = self._unpaused()
        with self._pausing_if_left_open():
            return runtime.run_code(code, origin)

    @contextlib.contextmanager
    def _pausing_if_left_open(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self.runtime.left_open:  # its sandbox could not be rebuilt, so it waits for a resume
                with contextlib.suppress(JournalError):
                    self.runtime.log.leave("paused")
            raise

    def _act(self, action: Callable[[], Report], origin: Origin) -> Result:
        self._require_own_process()
        if not (self._turn.acquire(blocking=False) or self._wait_for_turn(origin)):
            return _NEVER_STARTED
        try:
            with self._handover:
                if self._closed:
                    raise UsageError("This session is closed. Open a new one.")
                self.runtime.cancelled &= self.runtime.is_paused  # a resume cannot outrun it
                self._driver, self._driving_thread = origin, threading.get_ident()
            return _NEVER_STARTED if origin.abandoned else self._see_through(action)
        except Interrupted:
            return self._as_interrupted()
        except BaseException:
            if self.leaves_interrupted_open or self.runtime.is_closing:
                self._was_interrupted = True
            elif self.runtime.is_interrupted:
                self._wind_down()
            raise
        finally:
            with self._handover:
                self._driver = self._driving_thread = None
            self._turn.release()

    def _as_interrupted(self) -> Result:
        log = self.runtime.log
        result = _NEVER_STARTED
        with contextlib.suppress(JournalError):
            log.flush()
            if report := last_report(log.journal, log.run.id):
                result = report.result
        cause = f"The session was closed. `enactor resume {log.run.id}` goes on with this action."
        return dataclasses.replace(result, status="interrupted", error=cause)

    def _wait_for_turn(self, origin: Origin) -> bool:
        """False if the task that awaits the action is cancelled first."""
        driver = self._driver
        if (driver and origin.is_within(driver)) or self._driving_thread == threading.get_ident():
            raise UsageError(
                "A tool, rule or approver cannot start an action in the session that is waiting "
                "for it. Call the function itself, or use another session."
            )
        while not origin.abandoned:
            if self._turn.acquire(timeout=_QUEUE_CHECK_SECONDS):
                return True
        return False

    def _see_through(self, action: Callable[[], Report]) -> Result:
        """Run to the end or to a pause, which gives up the lease."""
        result = _recorded(action)
        if result.status != "paused":
            return result
        with self._handover:
            if not self.runtime.cancelled:
                self._driver = None  # from here on, `cancel` finds a pause
                with contextlib.suppress(JournalError):  # `reclaim` flushes again, and reports it
                    self.runtime.log.leave("paused")
                return result
        return _recorded(self._wind_down)  # the cancellation came just as it paused

    def _cancel_pause(self) -> Report:
        if not self.runtime.is_paused:  # another thread has wound it down
            return Report(_NEVER_STARTED)
        self._take_back((), ())
        return self._wind_down()

    def _unpaused(self) -> Runtime:
        if self.runtime.is_paused:
            raise UsageError("An action is paused for approval. Call resume() or cancel() first.")
        return self.runtime

    def _take_back(self, approve: Approvals, deny: Denials) -> None:
        """A paused run has no lease, so another process may have resumed it meanwhile."""
        if not self.runtime.is_paused:
            raise UsageError("No action is paused, so there is nothing to resume.")
        log = self.runtime.log
        log.reclaim()
        try:
            record_decisions(log, approve, deny)
            log.proceed()
        except BaseException:
            log.release()
            raise

    def _wind_down(self) -> Report:
        self.runtime.cancel()
        return self.runtime.resume(Origin())

    def _cancel_for(self, origin: Origin) -> None:
        with self._handover:
            if self._driver is origin:
                self.runtime.cancel()


def _recorded(action: Callable[[], Report]) -> Result:
    """An action that the journal could not record is an error, whatever it gave."""
    try:
        return _as_result(action())
    except Unrecorded as error:
        result = _as_result(error.report)
        cause = "\n".join(filter(None, (result.error, str(error))))
        status = "error" if result.status == "ok" else result.status
        return dataclasses.replace(result, status=status, error=cause)


def _as_result(report: Report) -> Result:
    """A batch of one typed call reads as that call."""
    if not report.answers or report.result.status != "ok":
        return report.result
    (answer,) = report.answers
    if answer.result is None:
        return dataclasses.replace(report.result, status="error", error=answer.error)
    value = decode(answer.result)
    return dataclasses.replace(report.result, value=value, _shown=result_text(value))


_live: set[SessionCore] = set()
_parents: list[SessionCore] = []  # never collected, so that nothing of theirs is cleaned up here


def _close_all() -> None:
    deadline = time.monotonic() + _threads.EXIT_SECONDS
    for core in list(_live):
        core.interrupt()
    for core in list(_live):
        core.close(deadline)


def _leave_to_parent() -> None:
    _parents.extend(_live)
    _live.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
