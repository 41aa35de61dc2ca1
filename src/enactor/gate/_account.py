"""What a run's calls have in common, from one action to the next and down to its child runs."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

from enactor._threads import CallerContext, wait_in_spells
from enactor.gate._budget import Budget, CallCounts, Spending
from enactor.gate._exposure import Exposure
from enactor.gate._privacy import Vault
from enactor.journal import CallRecord, RunLog, ScratchLog
from enactor.tools import Toolset

# A cancellation ends the work for good. An interruption leaves it in the journal, for a resume.
Stop = Literal["cancel", "interrupt"]
_GLANCE = 0.05  # seconds


class ChildPaused(Exception):
    """A call's child run waits for a person. Once the call is made again, the child goes on."""


class Children:
    """The child runs that one action has at work."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: list[Callable[[Stop], None]] = []
        self._stop: Stop | None = None

    def __bool__(self) -> bool:
        return bool(self._running)

    @contextlib.contextmanager
    def running(self, stop: Callable[[Stop], None]) -> Iterator[None]:
        with self._changed:
            self._running.append(stop)
            if self._stop:
                stop(self._stop)
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(stop)
                self._changed.notify_all()

    def stop(self, how: Stop) -> None:
        """Also any that is just starting. It does not wait."""
        with self._changed:
            self._stop = self._stop or how
            running = [*self._running]
        for stop in running:
            stop(how)

    def wait(self) -> None:
        with self._changed:
            wait_in_spells(lambda seconds: self._changed.wait_for(lambda: not self, seconds))


class Questions:
    """A run and its children ask the approver one thing at a time: it may be a terminal."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._latest: Callable[[], bool] | None = None

    def await_turn(self, is_open: Callable[[], bool]) -> None:
        """The turn lasts while `is_open`: until the answer comes, or the question's action ends."""
        with self._changed:
            while self._latest and self._latest():
                self._changed.wait(_GLANCE)
            self._latest = is_open

    def note_answer(self) -> None:
        with self._changed:
            if self._latest and not self._latest():
                self._latest = None
                self._changed.notify_all()


@dataclass
class Account:
    log: RunLog
    vault: Vault
    counts: CallCounts
    deps: Any = None
    spending: Spending = field(default_factory=lambda: Spending(Budget()))
    exposure: Exposure = field(default_factory=Exposure)
    seals: bool = True  # False while the model has no code in reach, and so must read the text
    is_rehearsal: bool = False
    questions: Questions = field(default_factory=Questions)
    # The outcomes of delegated calls, by id: each an encoded result, or the text of an error.
    handed_in: dict[str, bytes | str] = field(default_factory=dict)

    @property
    def kept_log(self) -> RunLog:
        """The run's own, even in a rehearsal: for what has been paid for."""
        return self.vault.log

    @property
    def own_log(self) -> RunLog:
        """For what a call changes in the conversation, which a rehearsed one must not."""
        return self.log if self.is_rehearsal else self.kept_log

    def for_running_ahead(self) -> Self:
        """Its calls are real, but neither recorded nor counted until the code comes to them."""
        return replace(self, log=ScratchLog(self.log), counts=CallCounts(Budget(), Toolset(())))

    def for_child(self, log: RunLog) -> Self:
        return replace(self, log=log, vault=self.vault.shared_with(log), seals=True, handed_in={})

    def for_rehearsal(self) -> Self:
        """It spends no calls, and exposes nothing."""
        return replace(
            self,
            log=ScratchLog(self.log),
            counts=copy.deepcopy(self.counts),
            exposure=self.exposure.for_rehearsal(),
            handed_in={},
            is_rehearsal=True,
        )

    def expose(self, cause: str) -> None:
        self.exposure.expose(self.own_log, cause)


class Asker(NamedTuple):
    """What one of Enactor's own tools knows of the call that it serves."""

    account: Account
    call: CallRecord
    origin: CallerContext
    children: Children


current_asker: ContextVar[Asker] = ContextVar("enactor_asker")
