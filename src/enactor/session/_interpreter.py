"""The host's picture of the sandbox's interpreter: which state it is in, and which names it has."""

import re
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from enactor.guest.wire import images, skills
from enactor.guest.wire.values import decode, encode
from enactor.journal import ActionRecord, CallRecord, Journal
from enactor.sandbox import Action, Outcome, Sandbox
from enactor.session._action import Asked
from enactor.session._differences import Diverged
from enactor.session._history import KILLED, calls_of
from enactor.session._preflight import Preflight
from enactor.session._replay import replay_killed, replay_so_far, replay_whole
from enactor.session._setup import Setup

if TYPE_CHECKING:
    from enactor.session._files.inputs import Inputs
    from enactor.session._files.private_copy import PrivateCopy

_PREDEFINED = ("ToolError", "final_answer", "show", "search_tools")
_LISTED_NAMES = 40
MAX_CODE_CHARS = 5_000_000


@dataclass
class _Offer:
    value: Any
    set_by: int | None = None  # the action that carried it into the sandbox


class Interpreter:
    def __init__(self, setup: Setup, journal_path: str) -> None:
        self._setup, self._journal_path = setup, journal_path
        self._sandbox: Sandbox | None = None
        self.packages = setup.packages.environment() if setup.packages else None
        self._preflight = Preflight({}, (*_PREDEFINED, *setup.predefined))
        self.copy: PrivateCopy | None = None  # the workspace of a sandbox that has replayed
        self._inputs: Inputs | None = None  # the same, if it is read-only
        self._checked_tools: object = None
        self._offers: dict[str, _Offer] = {}
        self.variables: Mapping[str, str] = {}
        self.state = 0
        self._inherited: list[ActionRecord] = []
        self._to_replay: deque[ActionRecord] = deque()
        self._offers_set: dict[str, int] = {}

    def use(self, setup: Setup) -> None:
        self._setup = setup

    def inherit(self, chain: list[ActionRecord]) -> None:
        """Take up a state from the journal. It is rebuilt only if code comes to need it."""
        self._inherited, self._to_replay = chain, deque(chain)
        kept = [action for action in chain if action.status not in KILLED]
        self.state = kept[-1].number if kept else 0
        for action in kept:
            for name in decode(action.assigned) if action.assigned else ():
                self._offers_set[name] = action.number

    @property
    def is_behind(self) -> bool:
        return bool(self._to_replay)

    def catch_up(self, journal: Journal, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        """Rebuild the inherited state by replay. After `Diverged`, call `reset` or `rewind`."""
        while self._to_replay:
            if is_cancelled():
                raise Diverged("The replay was cancelled.")
            action = self._to_replay.popleft()
            calls = calls_of(journal, action)
            if action.status not in KILLED:
                self.replay(journal, action, calls)
                continue
            sandbox = self.restart(journal, action, calls)
            if replay_killed(sandbox, action, calls, self.before_answer).restored_to != action.base:
                self._inherited.remove(action)  # it is checked, but this time it was not undone
                self.rewind()

    def replay(self, journal: Journal, action: ActionRecord, calls: list[CallRecord]) -> None:
        """Run an action that ended once more, and check all that it did."""
        sandbox = self.restart(journal, action, calls)
        try:
            outcome = replay_whole(sandbox, action, calls, self.before_answer)
        except Diverged:
            self._check_inputs(action)  # that is the better explanation
            raise
        if workspace := self.copy or self._inputs:
            workspace.check(action)
        if outcome.variables is not None:
            self.variables = outcome.variables

    def reopen(
        self,
        journal: Journal,
        action: ActionRecord,
        calls: list[CallRecord],
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> tuple[Sandbox, list[tuple[Asked, CallRecord | None]]]:
        """Bring an unfinished action back to where it was, with the requests that it waits on."""
        sandbox = self.restart(journal, action, calls)
        if is_cancelled():  # starting an action forgets an earlier cancellation
            sandbox.cancel()
        try:
            waiting = replay_so_far(sandbox, action, calls, self.before_answer)
        except Diverged:
            self._check_inputs(action)
            raise
        if workspace := self.copy or self._inputs:
            workspace.check(action)
        return sandbox, waiting

    def _check_inputs(self, action: ActionRecord) -> None:
        if workspace := self.copy or self._inputs:
            workspace.check_inputs(action)

    def restart(self, journal: Journal, action: ActionRecord, calls: list[CallRecord]) -> Sandbox:
        """Start a recorded action as it was started then."""
        assert action.source is not None
        self._check(action.source, self.variables)  # it learns from every source
        assigned = decode(action.assigned) if action.assigned else {}
        for name in assigned.keys() & self._offers.keys():
            if action.status not in KILLED:
                self._offers[name].set_by = action.number
        tools = self._setup.docstrings
        # A tool that has since been removed still has its recorded answers.
        if gone := {decode(call.request)[0] for call in calls if call.tool not in tools}:
            tools = dict.fromkeys(gone, "") | tools
        self._stage(journal, action)
        sandbox = self.open()
        if self.packages:
            self.packages.catch_up(before=action.number)
        tape = b"".join(filter(None, [*(call.tape for call in calls), action.tape]))
        sandbox.start(Action(action.number, action.source, tools, assigned, tape))
        return sandbox

    def _stage(self, journal: Journal, action: ActionRecord) -> None:
        """A replay never writes in the user's folder."""
        if (folder := self._setup.access.folder) is None:
            return
        from enactor.session._files.inputs import Inputs
        from enactor.session._files.private_copy import PrivateCopy

        if self._setup.access.read_only:
            self._inputs = self._inputs or Inputs(journal, folder, self._setup.access.expose)
            self._inputs.stage(action)
            return
        if self.copy is None:
            if self._sandbox:
                self.discard_sandbox()
            self.copy = PrivateCopy(journal, folder, self._setup.access.expose)
        self.copy.stage(action)

    def before_answer(self, call: CallRecord, rest: Callable[[], None]) -> None:
        """A replay is about to give the code this recorded answer."""
        if self.packages:
            self.packages.replay(call)
        if self.copy:
            self.copy.before_answer(call, rest)

    def reset(self) -> str:
        """Start again from nothing. Returns what to tell the model."""
        self.discard_sandbox()
        self._inherited, self._to_replay = [], deque()
        self._roll_back(0)
        return "All earlier variables are lost."

    def rewind(self) -> None:
        """Undo a replay that was cut short, so that the inherited state can still be rebuilt."""
        self.discard_sandbox()
        self.variables, self._to_replay = {}, deque(self._inherited)

    def discard_sandbox(self) -> None:
        """The next action opens a new one."""
        self.close()
        self._sandbox = None

    def cancel(self) -> None:
        if sandbox := self._sandbox:
            sandbox.cancel()

    @property
    def config(self) -> Mapping[str, Any] | None:
        return self._sandbox.config if self._sandbox else None

    def open(self) -> Sandbox:
        if self._sandbox is None:
            copy = self.copy.path if self.copy else None
            self._sandbox = self._setup.open_sandbox(self._journal_path, self.packages, copy)
        return self._sandbox

    def offer(self, name: str, value: Any) -> None:
        """Have a variable set before the next action. It starts no sandbox."""
        self._offers.setdefault(name, _Offer(value, self._offers_set.get(name)))

    def assign(self, name: str, value: Any) -> None:
        """As `offer`, but even if that name has been set before."""
        self._offers[name] = _Offer(value)

    def next_variables(self) -> dict[str, str]:
        """The names that the next action will find, with their types."""
        due = {n: type(o.value).__name__ for n, o in self._offers.items() if o.set_by is None}
        due = {"images" if n.startswith(images.GIVEN) else n: kind for n, kind in due.items()}
        return {**self.variables, **due}

    def start(self, record: ActionRecord) -> Sandbox | None:
        """Start the record's code; or, if it is certain to fail, fill in why and return None."""
        assert record.source is not None
        due = {name: offer.value for name, offer in self._offers.items() if offer.set_by is None}
        if len(record.source) > MAX_CODE_CHARS:
            record.status = "error"
            record.error = (
                f"Nothing ran: the code has {len(record.source):,} characters, and the limit is "
                f"{MAX_CODE_CHARS:,}. Get large data from a tool or a file."
            )
            return None
        known = self.next_variables() if due else self.variables
        assigned = due
        if library := self._setup.skills:
            names = library.names()
            assigned = {**due, skills.NAMES: names}
            mentioned = {skills.SAVE, *names}.intersection(re.findall(r"\w+", record.source))
            known = {**dict.fromkeys(sorted(mentioned), "function"), **known}
        if problem := self._check(record.source, known):
            record.status, record.error = "error", problem
            return None
        sandbox = self.open()
        if self.packages:
            self.packages.catch_up(before=record.number)
        kept = sandbox.start(Action(record.number, record.source, self._setup.docstrings, assigned))
        if kept is not None and kept != self.state:
            record.note = f"The interpreter was killed between actions. {self._roll_back(kept)}"
            record.base = record.state = self.state
        for name in due:
            self._offers[name].set_by = record.number
        record.assigned = encode(assigned) if assigned else None
        return sandbox

    def _check(self, source: str, variables: Mapping[str, str]) -> str | None:
        if (tools := self._setup.tools) is not self._checked_tools:
            self._checked_tools = tools
            self._preflight.set_tools({entry.python_name: entry for entry in tools})
        return self._preflight.check(source, variables)

    def finish(self, record: ActionRecord, outcome: Outcome) -> str | None:
        """Returns what to tell the model about its variables, if the action was killed."""
        if outcome.restored_to is None:
            self.state = record.state = record.number
            if outcome.variables is not None:
                self.variables = outcome.variables
            return None
        told = self._roll_back(outcome.restored_to)
        record.state = self.state
        return told

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
        workspace, self.copy, self._inputs = self.copy or self._inputs, None, None
        if workspace:
            workspace.close()
        if self.packages:
            self.packages.close()

    def _roll_back(self, kept: int) -> str:
        is_whole, names = kept == self.state, list(self.variables)
        self.state = kept = min(kept, self.state)  # the sandbox's word is not trusted
        for offer in self._offers.values():
            if offer.set_by is not None and offer.set_by > kept:
                offer.set_by = None
        if is_whole:
            return "Variables are as they were before this action; files are not rolled back."
        if kept:
            return (
                f"Variables could only be restored to how action {kept} left them: "
                "what later actions set is lost, so run that code again."
            )
        self.variables = {}
        lost = ", ".join(names[:_LISTED_NAMES]) + (", ..." if len(names) > _LISTED_NAMES else "")
        return f"Variables could not be restored. All are lost{f': {lost}' if lost else ''}."
