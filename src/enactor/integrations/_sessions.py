"""The sessions behind another framework's agent. Each starts when it is needed."""

import contextlib
import threading
import warnings
import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NoReturn, Self

from enactor import _threads
from enactor._errors import SandboxError, UsageError
from enactor._threads import to_thread
from enactor.agent import toolbox_for
from enactor.gate import Call, Refusal
from enactor.guest.wire.values import plain
from enactor.journal import Journal, concealed
from enactor.session import (
    Decisions,
    Driver,
    LiveSession,
    Options,
    Result,
    SessionKeywords,
    SessionPool,
    Toolbox,
)
from enactor.tools import (
    Confine,
    Tool,
    ToolSource,
    adopted,
    check_is_list,
)

MAX_IDLE = 64
IDLE_SECONDS = 1800
VARIABLES_LOST = "This is a new session: the variables of earlier calls are gone."
_NO_APPROVER = (
    "it needs approval, and there is no approver to ask. It did not run. "
    "Do not try again: tell the user."
)
_ANSWER = "_enactor_answer"
_NOT_UNSEALED = (
    "No more code can run: the model may have read untrusted text in its last answer, and the "
    "call of `unseal` that records this failed. Allow `unseal`, or start a new conversation."
)


def checked(options: SessionKeywords) -> SessionKeywords:
    for name in options:
        if name not in SessionKeywords.__annotations__:
            known = ", ".join(SessionKeywords.__annotations__)
            raise UsageError(f"There is no option {name!r}. The options are {known}.")
    if "journal" in options:  # a framework may show or save the object that keeps these
        return options | {"journal": concealed(options["journal"])}
    return options


def nobody_to_ask(call: Call) -> NoReturn:
    """For an approver that has found nobody."""
    raise Refusal("denied", _NO_APPROVER, by="default")


def refusals(pending: Iterable[Call]) -> Decisions:
    """For calls that the framework cannot put to anybody."""
    reasons = {call.id: "" if call.status == "unknown" else _NO_APPROVER for call in pending}
    return Decisions(deny=reasons, by="default")


class ChangingTools(ToolSource):
    """Tools that the framework replaces between actions."""

    warnings: Sequence[str] = ()
    instructions = ""

    def __init__(self) -> None:
        self.tools: Sequence[Tool] = ()

    def _connect(self, confine: Confine | None = None) -> Self:
        return self

    def close(self) -> None:
        """There is no connection to end."""


def open_toolbox(
    tools: Iterable[object],
    keywords: SessionKeywords,
    framework: str,
    journal: Journal | None = None,
) -> Toolbox:
    """The tools and options are checked at once, before any session is needed."""
    check_is_list(tools)
    options = Options.of(**checked(keywords), plans=False)
    own = [each for given in tools for each in adopted(given, in_run_of=framework)]
    toolbox = toolbox_for(own, options, journal)
    for warning in toolbox.warnings:
        warnings.warn(warning, stacklevel=3)
    return toolbox


class LazySession:
    """One that never pauses, and lasts no longer than its process."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._lock = threading.Lock()
        self._live: LiveSession | None = None
        self._is_closed = False
        self._opened_answer: object = None  # with its tokens, if the framework got their values

    def run(self, code: str) -> Result:
        return self._run(code, Driver())

    async def arun(self, code: str) -> Result:
        live = self._live or await to_thread(self._open)
        return await live.in_thread(partial(self._run, code))

    def assign(self, name: str, value: object) -> None:
        """A variable of the user's."""
        (live := self._open()).vouch_for({name: value})
        live.assign(name, value)

    def answered(self, result: Result) -> Result:
        """With real values in a final answer. Any later code is in an exposed conversation."""
        opened = self._open().answered(result)
        if opened.value is not result.value:
            self._opened_answer = result.value
        return opened

    def unsealed(self, value: object) -> object:
        """For the user alone."""
        return self._open().unsealed(value)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._live:
            self._live.cancel()  # nobody can resume its action, so none is left open
            self._live.close()

    def _open(self) -> LiveSession:
        with self._lock:
            if self._is_closed:
                raise UsageError("This session is closed.")
            if self._live is None:
                self._live = live = LiveSession.open(self._toolbox)
                # A collection can happen inside any lock, so closing is left to another thread.
                weakref.finalize(self, _threads.spawn, live.close).atexit = False
            return self._live

    def _run(self, code: str, driver: Driver) -> Result:
        live = self._open()
        # A framework that goes on after an answer shows it to its model, in an error or a memory.
        if self._opened_answer is not None and not live.log.run.exposure:
            live.assign(_ANSWER, plain(self._opened_answer))
            self._to_its_end(live, f"unseal({_ANSWER})\ndel {_ANSWER}", driver)
            if not live.log.run.exposure:
                raise SandboxError(_NOT_UNSEALED)
        return self._to_its_end(live, code, driver)

    def _to_its_end(self, live: LiveSession, code: str, driver: Driver) -> Result:
        result = live.run(code, driver)
        while result.status == "paused":
            result = live.resume(refusals(result.pending), driver)
        return result


class SharedToolbox:
    """It is opened again if it is needed after `close`."""

    def __init__(self, tools: Iterable[object], keywords: SessionKeywords, framework: str) -> None:
        check_is_list(tools)
        self._open = partial(open_toolbox, [*tools], keywords, framework)
        self._lock = threading.Lock()
        self._toolbox: Toolbox | None = None

    def get(self) -> Toolbox:
        with self._lock:
            if self._toolbox is None:
                self._toolbox = self._open()
                weakref.finalize(self, _threads.spawn, self._toolbox.close).atexit = False
            return self._toolbox

    def close(self) -> None:
        toolbox, self._toolbox = self._toolbox, None
        if toolbox:
            toolbox.close()


class SessionsByKey:
    """For calls that come with no history, and with no word of when they have ended."""

    def __init__(self) -> None:
        self._pool: SessionPool[Hashable, LazySession] = SessionPool(
            most_idle=MAX_IDLE, idle_seconds=IDLE_SECONDS
        )
        self._alarm: object = None

    @contextlib.contextmanager
    def use(self, key: Hashable | None, toolbox: Toolbox) -> Iterator[LazySession]:
        """Without a key, the session ends with the block."""
        own = object() if key is None else key
        try:
            with self._pool.use(own, partial(LazySession, toolbox)) as session:
                yield session
        finally:
            if key is None and (alone := self._pool.take(own)):
                _threads.spawn(alone.close)
            self._sweep()

    def close(self) -> None:
        _threads.cancel_call(self._alarm)
        for session in self._pool.take_all():
            session.close()

    def _sweep(self) -> None:
        for session in self._pool.take_surplus():
            _threads.spawn(session.close)
        _threads.cancel_call(self._alarm)
        if self._pool:
            self._alarm = _threads.call_later(IDLE_SECONDS / 30, self._sweep)
