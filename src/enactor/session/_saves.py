"""Saved variables, as the host sees them: bytes that only a sandbox ever unpickles."""

import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

from enactor._threads import spawn, wait_in_spells
from enactor.guest.wire.values import decode, encode
from enactor.journal import ActionRecord, Journal, RunLog, SaveRecord, damaged_column
from enactor.session._interpreter import Interpreter, listed_names, may_hide_a_call
from enactor.tools import restricts

MAX_SAVE_BYTES = 48 * 2**20
_SHARE_OF_MEMORY = 16  # saving holds the bytes several times over
_WORD = re.compile(r"\w+")
_GLANCE = 0.01  # seconds


def latest_save(journal: Journal, chain: Sequence[ActionRecord]) -> SaveRecord | None:
    """Of any state that these actions pass through."""
    states = {(action.run, action.number) for action in chain if action.state == action.number}
    runs = sorted({run for run, _ in states})
    found = states.intersection(journal.values(SaveRecord, ["run", "state"], run=runs))
    if not found:
        return None
    run, _ = max(found, key=lambda each: each[1])
    saves = journal.find(SaveRecord, run=run, checked=False)
    return next((each for each in saves if not damaged_column(each)), None)


def is_worth_saving_for(interpreter: Interpreter, source: str) -> bool:
    """Whether this code may come to wait for a person, and so be resumed by another process."""
    words = set(_WORD.findall(source))
    policy, tools = interpreter.toolbox.options.policy, interpreter.toolbox.tools
    is_indirect = may_hide_a_call(words, interpreter.variables)
    named = tools if is_indirect else filter(None, map(tools.find, words))
    return any(
        entry.tool.effect == "write"
        or policy.rules
        or entry.needs_approval
        or entry.delegates
        or (tools.has_untrusted and (entry.tool.effect is None or entry.tool.destinations))
        or any(restricts(glob, entry) for glob in policy.ask)
        for entry in named
    )


def is_due(interpreter: Interpreter) -> bool:
    return bool(interpreter.state and interpreter.unsaved and interpreter.can_save)


def save(interpreter: Interpreter, log: RunLog) -> None:
    """A run keeps its latest save alone. If none can be made, the one before stands."""
    state = interpreter.state
    made = interpreter.run_errand(_errand(interpreter, sources=[*interpreter.unsaved]))
    interpreter.unsaved.clear()
    match made and made.value:
        case [bytes(data), list(lost), dict() | None as digests] if len(data) <= MAX_SAVE_BYTES + 8:
            digests = digests and {str(name): digest for name, digest in digests.items()}
            facts = encode(
                [[str(name)[:200] for name in lost], digests, interpreter.preflight.memory]
            )
            log.save(SaveRecord(log.run.id, state, facts, data), size=len(data))
            log.flush_soon()


class BackgroundSave:
    """A save that is made while the driver does something else, such as ask the model."""

    def __init__(self, work: Callable[[], None], cancel: Callable[[], None]) -> None:
        self._work, self._cancel = work, cancel
        self._has_ended = threading.Event()
        self._error: BaseException | None = None
        spawn(self._run)

    def wait(self) -> None:
        """After this, even if Ctrl-C ends it, the sandbox is the caller's again."""
        try:
            wait_in_spells(self._has_ended.wait)
        except BaseException:
            while not self._has_ended.wait(_GLANCE):
                self._cancel()  # again and again, since it may not have begun
            raise
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            self._work()
        except BaseException as error:
            self._error = error
        self._has_ended.set()


class Save:
    def __init__(self, record: SaveRecord) -> None:
        self.state, self._data = record.state, record.data
        self.lost, self._digests, self._preflight = decode(record.facts)

    @property
    def is_whole(self) -> bool:
        return self._digests is None

    @property
    def losses(self) -> str:
        """For the model, once this save is all that is left."""
        if self.is_whole:
            return ""
        names = listed_names(self.lost)
        variables = (
            f"These variables are lost, since they could not be saved: {names}. " if names else ""
        )
        rest = "Threads, tasks, modules' settings and files outside a workspace are gone"
        return f"{variables}{rest}; all other variables are kept."

    def load(self, interpreter: Interpreter) -> bool:
        """Into a new sandbox. After False, that is of no more use."""
        if interpreter.packages:
            interpreter.open()
            interpreter.packages.catch_up(before=self.state + 1)
        outcome = interpreter.run_errand(_errand(interpreter, data=self._data), self.state)
        if outcome is None:
            return False
        interpreter.variables = outcome.variables or {}
        interpreter.preflight.memory = self._preflight
        return True

    def unequal_in(self, interpreter: Interpreter) -> list[str]:
        """The saved variables to which a replay has given other data."""
        then = {name: digest for name, digest in self._digests.items() if digest}
        outcome = then and interpreter.run_errand(_errand(interpreter, names=[*then]), self.state)
        now = outcome.value if outcome and isinstance(outcome.value, dict) else {}
        return [name for name, digest in then.items() if now.get(name) not in (digest, None)]


def _errand(interpreter: Interpreter, **fields: Any) -> dict[str, Any]:
    limits = interpreter.toolbox.options.limits
    most = min(MAX_SAVE_BYTES, limits.memory_mb * 2**20 // _SHARE_OF_MEMORY)
    return {"bytes": most, "seconds": limits.seconds / 2, **fields}
