"""Runs each action in one lasting namespace, and says how it ended."""

import asyncio
import builtins
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import CO_COROUTINE
from itertools import islice
from operator import is_
from types import CoroutineType, ModuleType
from typing import Any, NoReturn, TextIO

from .. import cpython
from ..wire.skills import NAMES as SKILL_NAMES
from ..wire.tables import as_native
from ..wire.values import encode
from . import combinators, fonts, libraries, loop, pictures, pools, redo
from .channel import Channel, ToolError, end_threads_quietly
from .compiler import FILENAME_PREFIX, HOOKS_NAME, CompiledAction, Compiler, Hooks
from .display import NOTHING, Shown, cut, show_expression
from .encoding import send_tables_of
from .pending import settled
from .replay import ordering, readings, recorder, strands
from .saving import Saver, Surroundings
from .skills import Skills
from .tools import Toolbox
from .tracebacks import MAX_TRACEBACK, format_error, hints

_MIN_RECURSION_LIMIT = 200  # what the interpreter's own code needs
_OUT_OF_MEMORY = encode(  # made ahead, while there is memory to make it
    dict.fromkeys(("value", "text", "variables"))
    | {"status": "memory", "error": "MemoryError", "final": False}
)

_DESCRIPTORS = {"stdin": 0, "stdout": 1, "stderr": 2}

_MAX_VARIABLES = 5000
_MAX_NAME = 200


def prepare() -> None:
    """Make the process-wide changes. Call it once, before any fork."""
    for part in (recorder, strands, readings, ordering, combinators, redo):
        part.install()
    pools.track()
    libraries.install()
    end_threads_quietly()
    # The stock `exit` closes stdin first, and is missing when `site` is not imported.
    vars(builtins).update(ToolError=ToolError, exit=_exit, quit=_exit, show=pictures.show)


def _exit(code: Any = None) -> NoReturn:
    raise SystemExit(code)


class Interpreter:
    """The model's Python session. It takes over `__main__`, so a process has only one."""

    def __init__(self, channel: Channel) -> None:
        main = sys.modules["__main__"] = ModuleType("__main__")
        self._namespace = vars(main)
        self._namespace["__builtins__"] = builtins
        self._channel = channel
        self._toolbox = Toolbox(channel, self._namespace)
        self._compiler = Compiler(self._namespace, self._toolbox)
        self._skills = Skills(self._toolbox, self._namespace)
        self._streams = Streams()
        self._variables = Variables(self._namespace)
        self._pending_globals: set[str] = set()
        start = Surroundings(os.getcwd(), dict(os.environ), [*sys.path])
        self._saver = Saver(self._namespace, self._toolbox, self._compiler, self._skills, start)
        self.backlog = redo.Backlog(self._namespace)
        self.needs_checkpoint = True  # after the last action
        self.ran_out_of_memory = False  # in the last action, which the host will roll back
        vars(builtins)["final_answer"] = self._toolbox.final_answer
        vars(builtins)[HOOKS_NAME] = Hooks(self._toolbox, self._namespace)
        loop.adopt()

    def after_restore(self) -> None:
        """Carry on in a forked copy of the process, after `Channel.reset`."""
        loop.adopt()
        pools.revive()
        strands.after_restore()
        self._variables.forget()

    def run(self, number: int, request: dict[str, Any]) -> bytes:
        """Run one action and return the body of its DONE frame. Never raises."""
        self.needs_checkpoint = True
        if "errand" in request:
            self.backlog.admit(has_succeeded=False)
            return self._run_errand(request)
        shown, failure = NOTHING, None
        try:
            if number:  # 0 is a rehearsal, of which the host hears nothing
                self._load_tape(number, request.get("tape"))
            if "redo" in request:
                with redo.as_before():
                    for earlier, code in request["redo"]:
                        self._execute(f"{FILENAME_PREFIX}{earlier}>", {"code": code})
            else:
                shown = self._execute(f"{FILENAME_PREFIX}{number}>", request)
        except BaseException as error:
            failure = error
        if sys.getrecursionlimit() < _MIN_RECURSION_LIMIT:
            sys.setrecursionlimit(_MIN_RECURSION_LIMIT)
        steps: list[Callable[[], None]] = []
        if self.backlog.admit(has_succeeded=failure is None):
            self.needs_checkpoint = False  # nor has it left tasks, calls or figures
        elif self._channel.inherited:
            self._end_child(failure)
        else:
            steps = [self._finish_tasks, self._finish_calls, self._keep_figures]
            steps.append(ordering.end_printing)
        for step in (*steps, self._streams.restore):
            try:
                step()
            except BaseException as error:
                failure = failure or error
        try:
            return self._report(shown, failure)
        except MemoryError:
            self.ran_out_of_memory = True
            return _OUT_OF_MEMORY
        finally:
            recorder.end()

    def _run_errand(self, request: dict[str, Any]) -> bytes:
        done = dict.fromkeys(("value", "text", "error", "variables"))
        done |= {"status": "ok", "final": False}
        try:
            if request["tools"] is not None:
                self._toolbox.replace(request["tools"])
            done["value"] = self._saver.perform(request["errand"])
            if "data" in request["errand"]:
                self._variables.refresh(self._toolbox.globals)
                done["variables"] = self._variables.listing
            return encode(done)
        except BaseException as error:
            return encode(done | {"status": "error", "value": None, "error": type_name(error)})

    def _load_tape(self, number: int, recorded: bytes | None) -> None:
        tape = self._channel.tape = recorder.begin(number, recorded)
        readings.seed_once(tape)
        if session_loop := loop.existing_loop():
            session_loop.timeline.begin()

    def _execute(self, filename: str, request: dict[str, Any]) -> Shown:
        if (tools := request.get("tools")) is not None:
            self._toolbox.replace(tools)
        if (shared := request.get("tables")) is not None:
            send_tables_of(shared)
        if assigned := request.get("assign"):
            self._namespace.update(as_native(assigned))
            pictures.open_given(assigned, self._namespace)
        if SKILL_NAMES in (request.get("assign") or ()):
            self._skills.begin_action(self._namespace.pop(SKILL_NAMES), request["code"], filename)
        self._toolbox.begin_action(filename, request["code"])
        self._toolbox.lookahead.begin_action(request.get("windows") or {})
        program = self._compiler.compile(request["code"], filename)
        self._pending_globals = program.pending_globals
        if request.get("tools", ()) is None and not request.get("assign"):  # it is code alone
            self.backlog.consider(request["code"], program)
        self._channel.accept_calls()
        value: Any = None
        if program.awaits:
            value = loop.complete(self._evaluate_on_loop(program))
        else:
            for part in program.parts:
                value = eval(part, self._namespace)
        while _lacks_await(value):
            value = loop.complete(value)
        if type(value) is asyncio.Task and (session_loop := loop.existing_loop()):
            session_loop.drain()
            value = value.result() if value.done() and not value.cancelled() else None
        pictures.show_if_picture(value)
        return show_expression(value)

    async def _evaluate_on_loop(self, program: CompiledAction) -> Any:
        value = None
        for part in program.parts:
            value = eval(part, self._namespace)
            if part.co_flags & CO_COROUTINE:
                value = await value
        return value

    def _end_child(self, failure: BaseException | None) -> NoReturn:
        """A forked child has reached the end of the action, which is the end of its program."""
        status = 1
        try:
            code = failure.code if isinstance(failure, SystemExit) else failure
            if code is None or isinstance(code, int):
                status = (code or 0) & 0xFF
            elif failure:
                self._streams.warn(format_error(failure))
            self._streams.restore()
        finally:
            os._exit(status)

    def _finish_tasks(self) -> None:
        if (session_loop := loop.existing_loop()) is None:
            return
        try:
            if self._toolbox.answer is None:
                session_loop.drain()
        finally:
            if self._toolbox.answer is not None:
                session_loop.cancel(asyncio.all_tasks(session_loop))
        if count := session_loop.count_newly_waiting():
            self._streams.warn(
                f"{count} unfinished task(s) will go on only while an action awaits."
            )

    def _finish_calls(self) -> None:
        self._channel.end_calls()
        for line in self._toolbox.take_unseen_failures():
            self._streams.warn(line)
        # Later actions were not part of the analysis, and may use these variables as data.
        while self._pending_globals:
            name = self._pending_globals.pop()
            with suppress(KeyError, ToolError):
                self._namespace[name] = settled(self._namespace[name])

    def _keep_figures(self) -> None:
        pictures.keep_open_figures(self._streams.warn)
        fonts.report(self._streams.warn)

    def _report(self, shown: Shown, failure: BaseException | None) -> bytes:
        answer = self._toolbox.answer
        if answer is not None:
            shown, failure = answer, None
        elif isinstance(failure, SystemExit) and _is_success(failure.code):
            failure = None
        changed = self._variables.refresh(self._toolbox.globals)
        done = {
            "status": _status(failure),
            "value": shown.value,
            "text": shown.text,
            "error": None if failure is None else self._explain(failure),
            "final": answer is not None,
            "variables": self._variables.listing if changed else None,
        }
        if taken := pictures.take():
            done["pictures"] = taken
        if not self.needs_checkpoint:
            done["redo"] = True
        self.ran_out_of_memory = done["status"] == "memory"
        return encode(done)

    def _explain(self, failure: BaseException) -> str:
        try:
            advice = hints(failure, self._variables.listing, self._toolbox.stubs)
            return cut("\n".join([format_error(failure), *advice]), 2 * MAX_TRACEBACK)
        except BaseException:  # an exception's own methods are the model's code too
            return type_name(failure)


def _lacks_await(value: object) -> bool:
    """Whether a last expression is work to be awaited. A task is meant to run in the background."""
    return type(value) in (CoroutineType, cpython.GatheringFuture)


def _is_success(exit_code: object) -> bool:
    return exit_code is None or (type(exit_code) in (int, bool) and exit_code == 0)


def _status(failure: BaseException | None) -> str:
    if failure is None:
        return "ok"
    return "memory" if isinstance(failure, MemoryError) else "error"


class Streams:
    """Keeps the standard streams usable, whatever an action did to them."""

    def __init__(self) -> None:
        self._streams: dict[str, TextIO] = {name: getattr(sys, name) for name in _DESCRIPTORS}

    def warn(self, line: str) -> None:
        """Write to the real stderr, wherever the action has pointed `sys.stderr`."""
        self.restore()
        with suppress(ValueError, OSError):
            print(line, file=self._streams["stderr"])

    def restore(self) -> None:
        """Flush what was written, and put back each stream that was replaced or closed."""
        for name, stream in self._streams.items():
            current = getattr(sys, name, None)
            if current is not stream:
                with suppress(Exception):
                    current.flush()  # type: ignore[union-attr]
                # Dropping a wrapper closes the buffer under it, so do that before the check.
                del current
                setattr(sys, name, stream)
            try:
                stream.flush()
            except (ValueError, OSError):
                self._reopen(name)

    def _reopen(self, name: str) -> None:
        with suppress(OSError):  # the descriptor itself is closed
            stream = open(  # noqa: SIM115
                _DESCRIPTORS[name],
                "r" if name == "stdin" else "w",
                buffering=1,
                encoding="utf-8",
                errors="backslashreplace",
                closefd=False,
            )
            self._streams[name] = stream
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)


_name_of_type = vars(type)["__name__"].__get__  # a metaclass cannot intercept this


def type_name(value: object) -> str:
    name: str = _name_of_type(type(value))
    return name[:_MAX_NAME]


class Variables:
    """Keeps `listing` up to date. It runs after every action, so "no change" is found in C."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.listing: dict[str, str] = {}
        self._namespace = namespace
        self._fingerprint: list[object] | None = None

    def forget(self) -> None:
        """Make the next `refresh` report a change."""
        self._fingerprint = None

    def refresh(self, stubs: Mapping[str, object]) -> bool:
        """Return whether the listing has changed. A tool is listed only if its name is rebound."""
        namespace = self._namespace.copy()  # background threads may be changing it
        intact = map(is_, map(namespace.get, stubs), stubs.values())
        fingerprint = [*namespace, *map(type, namespace.values()), *intact]
        known, self._fingerprint = self._fingerprint, fingerprint
        if known and len(known) == len(fingerprint) and all(map(is_, known, fingerprint)):
            return False
        entries = (
            (name, type_name(value))
            for name, value in namespace.items()
            if _is_listed(name) and not (name in stubs and stubs[name] is value)
        )
        previous, self.listing = self.listing, dict(islice(entries, _MAX_VARIABLES))
        return known is None or self.listing != previous


def _is_listed(name: object) -> bool:
    return type(name) is str and len(name) <= _MAX_NAME and not name[:2] == name[-2:] == "__"
