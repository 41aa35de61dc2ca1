"""The sessions behind another framework's agent. Each starts when needed, and never pauses."""

import asyncio
import contextlib
import threading
import warnings
import weakref
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NoReturn, Self, TypedDict

from enactor import _threads
from enactor._errors import UsageError
from enactor._threads import Origin
from enactor.agent import describe, list_functions
from enactor.gate import Approver, Budget, Call, Policy, Refusal
from enactor.journal import Location
from enactor.sandbox import Container, Limits
from enactor.session import Result, SessionCore, Setup, SkillsFolder
from enactor.tools import (
    Confine,
    Tool,
    ToolSearch,
    Toolset,
    ToolSource,
    adopted,
    check_is_list,
    shared,
)
from enactor.workspace import WorkspaceLike


class Options(TypedDict, total=False):
    """Those of `Session`."""

    limits: Limits | None
    policy: Policy | None
    budget: Budget | None
    approver: Approver | None
    backend: str | Container
    journal: Location
    preload: Iterable[str]
    search: ToolSearch | None
    skills: SkillsFolder | None
    workspace: WorkspaceLike | None


def checked(options: Options) -> Options:
    for name in options:
        if name not in Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise UsageError(f"There is no option {name!r}. The options are {known}.")
    return options


def nobody_to_ask(call: Call) -> NoReturn:
    """The approver where none is given, since no framework can resume code that has paused."""
    reason = (
        "it needs approval, and there is no approver to ask. It did not run. "
        "Do not try again: tell the user."
    )
    raise Refusal("denied", reason, by="default")


class ChangingTools(ToolSource):
    """Tools that the framework replaces between actions."""

    warnings: Sequence[str] = ()

    def __init__(self) -> None:
        self.tools: Sequence[Tool] = ()

    def _connect(self, confine: Confine | None = None) -> Self:
        return self

    def close(self) -> None:
        """There is no connection to end."""


class Blueprint:
    """Tools and options, checked at once. Its sessions share its connections to MCP servers."""

    def __init__(self, tools: Iterable[object], options: Options, framework: str) -> None:
        check_is_list(tools)
        defaults = {"limits": None, "policy": None, "backend": "auto", "preload": ()}
        self._options: dict[str, Any] = {**defaults, **checked(options)}
        if self._options.get("approver") is None:
            self._options["approver"] = nobody_to_ask
        self._journal: Location = self._options.pop("journal", None)
        own = [each for given in tools for each in adopted(given, in_run_of=framework)]
        with contextlib.ExitStack() as connections:
            self._tools = connections.enter_context(shared(own))
            self._setup = Setup(self._tools, **self._options)
            self._options["preload"] = self._setup.preload  # it may have been an iterator
            self.close = connections.pop_all().close
        weakref.finalize(self, _threads.spawn, self.close).atexit = False
        for warning in self._setup.warnings:
            warnings.warn(warning, stacklevel=3)

    @property
    def tools(self) -> Toolset:
        self._setup.refresh()
        return self._setup.tools

    def describe(self) -> str:
        """What a model is told of `run_python`."""
        self._setup.refresh()
        return describe(self._setup, functions=list_functions(self._setup))

    def begin(self) -> SessionCore:
        return SessionCore.begin(Setup(self._tools, **self._options), self._journal)


class LazySession:
    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._lock = threading.Lock()
        self._core: SessionCore | None = None
        self._is_closed = False

    def run(self, code: str) -> Result:
        return self._run(code, Origin())

    async def arun(self, code: str) -> Result:
        core = self._core or await asyncio.to_thread(self._open)
        return await core.in_thread(partial(self._run, code))

    def assign(self, name: str, value: object) -> None:
        self._open().runtime.interpreter.assign(name, value)

    def cancel(self) -> None:
        if self._core:
            self._core.cancel()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._core:
            self._core.cancel()  # no framework can resume an action, so none is left open
            self._core.close()

    def _open(self) -> SessionCore:
        with self._lock:
            if self._is_closed:
                raise UsageError("This session is closed.")
            if self._core is None:
                self._core = core = self._blueprint.begin()
                # A collection can happen inside any lock, so closing is left to another thread.
                weakref.finalize(self, _threads.spawn, core.close).atexit = False
            return self._core

    def _run(self, code: str, origin: Origin) -> Result:
        core = self._open()
        result = core.run(code, origin)
        while result.status == "paused":  # on whether to repeat a write, which no approver decides
            result = core.resume((), result.pending, origin)
        return result
