"""The contract, on Monty: a dump after each action, and a new worker from it after a kill."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from typing import Any

from pydantic_monty import MontyError, MontyRuntimeError, __version__

from enactor.guest.wire.values import CannotCross, plain
from enactor.sandbox._contract import (
    CANCELLED,
    OUT_OF_MEMORY,
    TIMED_OUT,
    Action,
    CallRequest,
    Capture,
    Limits,
    Outcome,
    Status,
)
from enactor.sandbox._monty.execution import Killed, MontyExecution, Steps
from enactor.sandbox._monty.instrument import instrument
from enactor.sandbox._monty.values import format_error, to_monty
from enactor.sandbox._monty.worker import Dump, Worker

_PRELUDE = files("enactor.sandbox._monty").joinpath("prelude.monty").read_text("utf-8")
_NO_ROOM_TO_SAVE = "It left too much in variables for a copy of them to be saved: keep less."


@dataclass(frozen=True)
class _Checkpoint:
    after: int = 0  # the number of an action
    dump: Dump | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    actions: int = 0  # how many of `_actions` it holds


class MontySandbox:
    def __init__(self, limits: Limits) -> None:
        self.config: Mapping[str, Any] = {
            "backend": "monty",
            "tier": "interpreter",
            "version": __version__,
            "hard": ["cpus", "disk_mb", "memory_mb", "processes"],
        }
        self._limits = limits
        self._causes: dict[Status, str] = {
            "timeout": TIMED_OUT.format(limits.seconds),
            "memory": OUT_OF_MEMORY.format(limits.memory_mb),
            "crashed": "The interpreter crashed, or was killed from outside.",
            "cancelled": CANCELLED,
        }
        self._output = {name: Capture(limits.output_chars) for name in ("stdout", "stderr")}
        self._actions: dict[str, Action] = {}  # by Monty's file name, for tracebacks
        self._checkpoint = _Checkpoint()
        self._variables: Mapping[str, str] = {}
        self._tools: Mapping[str, str] | None = None  # those that the worker has
        self._running: tuple[MontyExecution, Steps[Outcome]] | None = None
        self._restore()

    def start(self, action: Action) -> int | None:
        restored_to = None
        try:
            self._define(action.tools)
        except MontyError:
            restored_to = self._replace_worker()
            self._define(action.tools)
        execution = MontyExecution(self._limits.seconds, self._worker, action.tape)
        self._running = execution, self._steps(action, execution)
        return restored_to

    def next_event(self, timeout: float | None = None) -> CallRequest | Outcome | None:
        assert self._running
        execution, steps = self._running
        execution.give_up_at = math.inf if timeout is None else time.monotonic() + timeout
        try:
            if execution.killed_as:
                raise Killed(execution.killed_as)
            return next(steps)
        except StopIteration as end:
            outcome: Outcome = end.value
        except Killed as killed:
            outcome = self._roll_back(killed.status, killed.cause)
        except MontyError as error:
            outcome = self._roll_back(execution.killed_as or _status_of(error))
        except BaseException:  # such as Ctrl-C: `steps` cannot go on, so the next event is a kill
            execution.killed_as = "cancelled"
            self._worker.kill()
            raise
        execution.clock.discard()
        self._running = None
        outcome.tape = execution.tape.take() or None
        outcome.stdout, outcome.stderr = (capture.take() for capture in self._output.values())
        return outcome

    def reply(self, request: CallRequest, *, ok: bool, body: bytes) -> None:
        if running := self._running:
            running[0].waits.answer(request, ok, body)

    def descriptor(self) -> int | None:
        return None

    def discount(self, seconds: float) -> None:
        pass

    def suspend(self) -> bool:
        """The code only ever runs inside `next_event`."""
        return not (self._running and self._running[0].waits.has_news)

    def take_tape(self) -> bytes:
        return self._running[0].tape.take() if self._running else b""

    def extend_tape(self, tape: bytes) -> None:
        if running := self._running:
            running[0].tape.extend(tape)

    def output(self) -> tuple[str, str]:
        return self._output["stdout"].peek(), self._output["stderr"].peek()

    def cancel(self) -> None:
        if running := self._running:
            running[0].kill("cancelled")

    def close(self) -> None:
        if running := self._running:
            running[0].clock.discard()
            running[0].kill("cancelled")
        self._worker.close()

    def _define(self, tools: Mapping[str, str]) -> None:
        """A variable that has a tool's name is left alone. Raises if the worker has died."""
        lines = [
            f"__tool__({name!r})" if name in self._variables else f"{name} = __tool__({name!r})"
            for name in (() if tools is self._tools else tools)
        ]
        self._worker.run("\n".join([*lines, "None"]))
        self._tools = tools

    def _steps(self, action: Action, execution: MontyExecution) -> Steps[Outcome]:
        try:
            if action.assign:
                self._worker.run("None", to_monty(plain(dict(action.assign))))
            code = instrument(action.code, action.tools, self._variables)
        except CannotCross as error:
            outcome = Outcome("error", error=f"{', '.join(action.assign)} cannot be set: {error}")
        except (SyntaxError, ValueError, RecursionError) as error:
            outcome = Outcome("error", error=f"{type(error).__name__}: {error}")
        else:
            self._actions[self._worker.next_filename] = Action(action.number, action.code, {})
            ending = yield from execution.steps(partial(self._worker.start, code, self._print))
            if isinstance(ending, Outcome):
                outcome = ending
            else:
                outcome = Outcome("error", error=format_error(ending, self._actions))
        execution.end()
        outcome.variables = self._variables = self._survey()
        self._save(action.number)
        return outcome

    def _print(self, stream: str, text: str) -> None:
        self._output[stream].add(text.encode())

    def _survey(self) -> dict[str, str]:
        listing = self._worker.run("__survey__(__locals__())")
        if type(listing) is not dict or set(map(type, [*listing, *listing.values()])) - {str}:
            raise Killed("crashed", "The code overwrote a name that the sandbox needs.")
        return listing

    def _save(self, after: int) -> None:
        try:
            dump = self._worker.dump()
        except MontyRuntimeError:  # the worker builds it in its own memory
            cause = f"{self._causes['memory']} {_NO_ROOM_TO_SAVE}"
            raise Killed("memory", cause) from None
        self._checkpoint = _Checkpoint(after, dump, self._variables, len(self._actions))

    def _roll_back(self, status: Status, cause: str | None = None) -> Outcome:
        cause = cause or self._causes[status]
        return Outcome(status, error=cause, restored_to=self._replace_worker())

    def _replace_worker(self) -> int:
        self._worker.close()
        try:
            self._restore()
        except MontyError:
            self._checkpoint = _Checkpoint()
            self._restore()
        return self._checkpoint.after

    def _restore(self) -> None:
        checkpoint = self._checkpoint
        self._worker = Worker(self._limits, checkpoint.dump)
        if checkpoint.dump is None:
            self._worker.run(_PRELUDE)
        self._variables = checkpoint.variables
        self._tools = None
        while len(self._actions) > checkpoint.actions:
            self._actions.popitem()


def _status_of(error: MontyError) -> Status:
    return "memory" if isinstance(error.exception(), MemoryError) else "crashed"
