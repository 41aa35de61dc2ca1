"""The life of an agent's runs: starting, taking over, ending, and keeping their sandboxes."""

import atexit
import contextlib
import dataclasses
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from enactor._errors import EnactorError, JournalError, UsageError
from enactor._threads import EXIT_SECONDS, Origin
from enactor._waiting import wait_in_spells
from enactor.agent._events import Listener
from enactor.agent._images import ImageLike, Opening, opening
from enactor.agent._loop import Brief, Ending, Loop
from enactor.agent._prompts.actions import Style
from enactor.agent._router.custom import Router
from enactor.agent._router.routing import Routing
from enactor.agent._run import Run, load_run
from enactor.agent._spans import run_span
from enactor.guest.wire.values import CannotCross, encode
from enactor.journal import IN_MEMORY, Journal, RunLog, open_journal
from enactor.models import ContextOverflow
from enactor.session import (
    Approvals,
    Denials,
    Interrupted,
    Runtime,
    Setup,
    cancel_open_action,
    take_over,
)

KEPT_SANDBOXES = 8  # of paused and finished runs; any other is rebuilt from the journal


class Runner:
    """An `Agent` without its public face. Commands, servers and evals get it by `runner_of`."""

    def __init__(
        self,
        setup: Setup,
        journal: Journal,
        brief_for: Callable[[Style, bool], Brief],  # and whether a router chose the style
        options: dict[str, Any],
        warnings: list[str],
        router: Router | None,
    ) -> None:
        self.options = options  # remembered with each run
        self.warnings = warnings  # given with each run
        self.setup, self.journal = setup, journal
        self._brief_for, self._router = brief_for, router
        self._lock = threading.Condition()
        self._active: dict[str, Loop] = {}
        self._kept: dict[str, Runtime] = {}  # oldest first
        self._closed = self._is_closing = self._is_inherited = False
        self._journal_users = 1  # the open agent, and each piece of work in progress
        self._workers: list[int] = []  # the thread of each piece of work
        _runners.add(self)
        # Last in, first out: before the sandboxes and the MCP servers that its calls need.
        atexit.unregister(_close_all)
        atexit.register(_close_all)

    def start(
        self,
        task: str,
        after: str | None,
        listener: Listener | None,
        origin: Origin,
        images: Iterable[ImageLike] = (),
    ) -> Run:
        if not isinstance(task, str) or not task.strip():
            raise UsageError(f"The task must be text that is not blank, not {task!r}.")
        has_pillow = self.options["style"] != "direct" and self.setup.backend != "monty"
        first = opening(task, images, self.setup.limits.memory_mb if has_pillow else None)
        with self._using_journal():
            if after is not None and self._is_unfinished(after):
                raise UsageError(f"The run {after} has not finished. Resume or cancel it first.")
            log = RunLog.begin(self.journal, "agent", self.options, task=task, parent=after)
            for warning in self.warnings:
                log.warn(warning)
            return self._drive(log, self._take_kept(after), listener, origin, first)

    def resume(
        self,
        run_id: str,
        approve: Approvals,
        deny: Denials,
        listener: Listener | None,
        origin: Origin,
    ) -> Run:
        with self._using_journal():
            if self.journal.run(run_id).kind != "agent":
                raise UsageError(
                    f"The run {run_id} is a session's. Resume it with `enactor resume`."
                )
            log = take_over(self.journal, run_id, self.setup.tools, approve, deny)
            kept = self._take_kept(run_id)
            if kept and kept.log.run.epoch + 1 != log.run.epoch:  # another process went on with it
                kept.close()
                kept = None
            return self._drive(log, kept, listener, origin)

    def check_sandbox(self) -> None:
        """Start one and end it, so that a fault is raised before a model has been paid."""
        self.setup.open_sandbox(self.journal.path).close()

    def commit(self, run_id: str) -> None:
        """Put an active run in the journal as it stands. Only its own listener may call this."""
        self._active[run_id].conversation.commit()

    # Cancelling and settling both hold the lock. So a cancellation is never lost on a run that is
    # just pausing, and never reaches the next run to use the same sandbox.

    def cancel(self, run_id: str | None) -> None:
        with self._lock:
            if run_id is None:
                for loop in self._active.values():
                    loop.cancel()
            elif run_id in self._active:
                self._active[run_id].cancel()
            else:
                self._cancel_at_rest(run_id)

    def cancel_for(self, origin: Origin) -> None:
        with self._lock:
            for loop in self._active.values():
                if loop.origin is origin:
                    loop.cancel()

    def interrupt(self) -> None:
        """Leave each run for a resume, also one that is just starting. It does not wait."""
        with self._lock:
            self._is_closing = True
            for loop in self._active.values():
                loop.interrupt()

    def close(self, timeout: float | None = None) -> None:
        """Wait for the runs to be left, unless that would keep one of them from getting there."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self.interrupt()
                while self._kept:
                    self._kept.popitem()[1].close()
                self._leave_journal()

            def is_over() -> bool:
                held_up = sum(loop.needs_this_thread() for loop in self._active.values())
                return len(self._workers) <= held_up or threading.get_ident() in self._workers

            wait_in_spells(lambda seconds: self._lock.wait_for(is_over, seconds), timeout)

    def leave_to_parent(self) -> None:
        """After a fork, the sandboxes and the live runs are the parent's. New runs work here."""
        _parents.append((self._active, self._kept))
        self._lock, self._active, self._kept, self._workers = threading.Condition(), {}, {}, []
        self._journal_users, self._is_inherited = int(not self._closed), True

    def _drive(
        self,
        log: RunLog,
        kept: Runtime | None,
        listener: Listener | None,
        origin: Origin,
        first: Opening | None = None,
    ) -> Run:
        runtime, run_id = kept, log.run.id
        try:
            runtime = runtime or Runtime(self.setup, log)
            runtime.adopt(log, is_live=kept is not None)
            routing = Routing(
                runtime, self._router, self.options["model"], self.options["base_url"]
            )
            current_brief = partial(self._current_brief, routing)
            loop = Loop(current_brief, routing, runtime, origin, listener, first)
            with self._lock:
                self._active[run_id] = loop
                if origin.abandoned:
                    loop.cancel()
                elif self._is_closing:
                    loop.interrupt()
                self._lock.notify_all()
            return self._settle(loop, _run_to_its_end(loop))
        except BaseException as error:
            # Ctrl-C, an outage, a full disk or a bug: leave the run as a crash would.
            with self._lock, contextlib.ExitStack() as cleanup:
                cleanup.callback(log.release)
                self._active.pop(run_id, None)
                if runtime:
                    runtime.close()
                with contextlib.suppress(JournalError):
                    log.flush()
            if isinstance(error, Interrupted):
                return dataclasses.replace(load_run(self.journal, run_id), status="interrupted")
            if isinstance(error, EnactorError):
                return self._cut_short(log, error)
            if log.is_stored and log.run.ended is None:
                error.add_note(f"The run {run_id} can be resumed.")
            raise

    def _current_brief(self, routing: Routing) -> Brief:
        return self._brief_for(routing.route.mode, routing.is_routed)

    def _cut_short(self, log: RunLog, error: EnactorError) -> Run:
        """It failed for its caller, and stays open in the journal."""
        run, cause = Run(log.run.id, "failed"), str(error)
        if log.is_stored:
            with contextlib.suppress(EnactorError):
                run = load_run(self.journal, run.id)
            if run.status not in ("failed", "paused") or run.error:
                return run  # its end was recorded after all
            cause += f" The run {run.id} can be resumed once that is put right."
        return dataclasses.replace(run, status="failed", error=cause)

    def _settle(self, loop: Loop, ending: Ending) -> Run:
        """Record how the run ended, and keep its sandbox if a later run can use it."""
        runtime, log = loop.runtime, loop.runtime.log
        with self._lock:
            del self._active[log.run.id]
            if ending.status == "paused" and runtime.cancelled:
                ending = Ending("cancelled")
            is_mid_action = runtime.is_paused and ending.status != "paused"
            # Without a sandbox, a runtime holds nothing that the journal lacks.
            is_kept = not (is_mid_action or self._is_closing or runtime.interpreter.config is None)
            if not is_kept:
                runtime.close()
            if is_mid_action or ending.status == "failed":
                log.flush()
                cancel_open_action(log)
            _note_ending(log, ending)
            loop.conversation.commit(ending.status)
            run = load_run(self.journal, log.run.id)  # before another process can go on with it
            if is_kept:
                self._keep(runtime)
            log.release()
        return dataclasses.replace(run, answer=ending.answer)

    def _keep(self, runtime: Runtime) -> None:
        runtime.on_call = None
        self._kept[runtime.log.run.id] = runtime
        if len(self._kept) > KEPT_SANDBOXES:
            finished = (key for key, each in self._kept.items() if not each.is_paused)
            self._kept.pop(next(finished, next(iter(self._kept)))).close()

    def _take_kept(self, run_id: str | None) -> Runtime | None:
        with self._lock:
            return None if run_id is None else self._kept.pop(run_id, None)

    def _cancel_at_rest(self, run_id: str) -> None:
        with self._using_journal():
            if not self._is_unfinished(run_id):
                return
            log = RunLog.take_over(self.journal, run_id)
            try:
                if kept := self._take_kept(run_id):
                    kept.close()
                cancel_open_action(log)
                log.mark("cancelled")
            finally:
                log.release()

    def _is_unfinished(self, run_id: str) -> bool:
        return self.journal.run(run_id).status in ("running", "paused")

    @contextlib.contextmanager
    def _using_journal(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise UsageError("This agent is closed. Make a new one.")
            if self._is_inherited and self.journal.path != IN_MEMORY:  # with leases of its own
                self.journal, self._is_inherited = open_journal(self.journal.path), False
            self._journal_users += 1
            self._workers.append(threading.get_ident())
        try:
            yield
        finally:
            with self._lock:
                self._workers.remove(threading.get_ident())
                self._leave_journal()

    def _leave_journal(self) -> None:
        with self._lock:
            self._journal_users -= 1
            if not self._journal_users:
                self.journal.release()
                self.setup.close()
            self._lock.notify_all()


_runners: weakref.WeakSet[Runner] = weakref.WeakSet()
_parents: list[object] = []  # never collected, so that nothing of theirs is cleaned up here


def _close_all() -> None:
    """Runs in other threads are left as `close` leaves them, and not with a call half made."""
    deadline = time.monotonic() + EXIT_SECONDS
    busy = [runner for runner in _runners if runner._active]
    for runner in busy:
        runner.interrupt()
    for runner in busy:
        runner.close(max(0, deadline - time.monotonic()))


def _leave_all_to_parent() -> None:
    for runner in _runners:
        runner.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_all_to_parent)


def _run_to_its_end(loop: Loop) -> Ending:
    with run_span(loop.runtime.log.run.id).current() as span:
        try:
            ending = loop.run()
        except Interrupted:
            span.note({"enactor.status": "interrupted"})
            raise
        except EnactorError as error:
            if _leaves_run_open(error, loop.runtime.log):
                span.fail("failed")
                raise
            ending = Ending("failed", error=str(error))
        span.note({"enactor.status": ending.status})
        if ending.status == "failed":
            span.fail("failed")
        return ending


def _leaves_run_open(error: EnactorError, log: RunLog) -> bool:
    """A resumed run holds people's decisions, which an outage must not throw away."""
    is_resumed = log.run.epoch > 1
    return isinstance(error, JournalError) or (
        is_resumed and not isinstance(error, ContextOverflow)
    )


def _note_ending(log: RunLog, ending: Ending) -> None:
    log.run.error = ending.error
    try:
        log.run.answer = encode(ending.answer)
    except CannotCross:
        log.run.answer = encode(repr(ending.answer))
