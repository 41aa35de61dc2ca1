"""The host's picture of the sandbox's interpreter: which state it is in, and which names it has."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from enactor._errors import SandboxError, UsageError
from enactor.gate import ASK_MODEL, DELEGATE
from enactor.guest.wire import images, skills
from enactor.guest.wire.tables import TYPES, Table
from enactor.guest.wire.values import CannotCross, decode, encode, plain
from enactor.journal import ActionRecord, CallRecord, Journal
from enactor.sandbox import Action, Outcome, Sandbox
from enactor.session._magics import refuse_magics
from enactor.session._preflight import Preflight
from enactor.session._toolbox import Toolbox
from enactor.tools import UNSEAL, identifier

if TYPE_CHECKING:
    from enactor.session._files.staging import Inputs, PrivateCopy

KILLED = ("timeout", "memory", "crashed", "cancelled")
_PREDEFINED = ("ToolError", "final_answer", "show", "search_tools")
_HELPERS = frozenset({ASK_MODEL, DELEGATE, UNSEAL})  # if the toolbox has them
_LISTED_NAMES = 40
MAX_CODE_CHARS = 5_000_000
# Code that uses a variable of one of these types is not expected to call a tool through it.
_INERT_TYPES = frozenset(
    {"NoneType", "bool", "bytes", "dict", "float", "int", "list", "set", "str", "tuple"}
    | {"DataFrame", "Decimal", "Series", "Table", "date", "datetime", "module", "ndarray"}
)
_MOST_UNSAVED = 10_000


@dataclass
class _Offer:
    value: Any
    since: int  # an action before this one set another value of that name
    set_by: int | None = None  # the action that carried it into the sandbox


@dataclass(frozen=True)
class Started:
    sandbox: Sandbox
    assigned: bytes | None  # the variables that the host set first
    note: str | None  # what the model must know, if variables were lost since the last action


class Interpreter:
    def __init__(self, toolbox: Toolbox, journal: Journal) -> None:
        self.toolbox, self.journal = toolbox, journal
        self.packages = toolbox.packages.environment() if toolbox.packages else None
        self.copy: PrivateCopy | None = None  # the workspace of a sandbox that has replayed
        self.variables: Mapping[str, str] = {}
        self.state = 0
        self._sandbox: Sandbox | None = None
        self._inputs: Inputs | None = None  # in place of `copy`, if the workspace is read-only
        self.preflight = Preflight({}, (*_PREDEFINED, *toolbox.predefined))
        self._checked_tools: object = None
        self._offers: dict[str, _Offer] = {}
        self._offers_set: dict[str, int] = {}
        self.unsaved: dict[str, None] = {}  # the code that this sandbox has run since its last save
        self._is_unsavable = False
        self._untold: str | None = None  # what an errand found lost, for the next action's note

    @property
    def can_save(self) -> bool:
        config = self.config
        return config is not None and config["backend"] != "monty" and not self._is_unsavable

    def run_errand(self, errand: dict[str, Any], state: int | None = None) -> Outcome | None:
        """None if it failed. `state` is the sandbox's, if that is still being rebuilt."""
        sandbox, number = self.open(), state or self.state
        if not self.can_save:
            return None
        kept = sandbox.start(Action(number, "", self.toolbox.docstrings, errand=errand))
        try:
            outcome = _awaited(sandbox)
        except BaseException:  # Ctrl-C must not leave it running under the next action
            sandbox.cancel()
            with contextlib.suppress(SandboxError):
                _awaited(sandbox)
            raise
        self._is_unsavable = outcome.status in ("timeout", "memory", "crashed")
        kept = kept if outcome.restored_to is None else outcome.restored_to
        if kept is not None and kept != number and state is None:
            self._untold = self._roll_back_idle(kept)
        return outcome if outcome.status == "ok" and kept in (None, number) else None

    def _note_unsaved(self, source: str) -> None:
        self.unsaved[source] = None
        if len(self.unsaved) > _MOST_UNSAVED:  # nothing in this session asks for a save
            self._is_unsavable, self.unsaved = True, {}

    @property
    def staged(self) -> "PrivateCopy | Inputs | None":
        """The files that a replay reads and writes."""
        return self.copy or self._inputs

    def expect(self, chain: Sequence[ActionRecord]) -> None:
        """Count these recorded actions as run, ahead of their replay."""
        kept = [action for action in chain if action.status not in KILLED]
        self.state = kept[-1].number if kept else 0
        for action in kept:
            for name in decode(action.assigned) if action.assigned else ():
                self._offers_set[name] = action.number

    def go_back_to(self, chain: Sequence[ActionRecord]) -> None:
        """Expect fewer actions than before. What the others were given is due again."""
        self.expect(chain)
        self._roll_back(self.state)

    def restart(
        self, action: ActionRecord, calls: list[CallRecord], functions: Mapping[str, str] | None
    ) -> Sandbox:
        """Start a recorded action as it was started then; with today's `functions` by default."""
        assert action.source is not None
        self._check(action.source, self.variables)  # it learns from every source
        assigned = decode(action.assigned) if action.assigned else {}
        for name in assigned.keys() & self._offers.keys():
            if action.status not in KILLED and action.number >= self._offers[name].since:
                self._offers[name].set_by = action.number
        tools = dict(functions or self.toolbox.docstrings)
        # A tool that has since been removed still has its recorded answers.
        if gone := {decode(call.request)[0] for call in calls if call.tool not in tools}:
            tools = dict.fromkeys(gone, "") | tools
        self.stage(action)
        self._note_unsaved(action.source)
        sandbox = self.open()
        if self.packages:
            self.packages.catch_up(before=action.number)
        tape = b"".join(filter(None, [*(call.tape for call in calls), action.tape]))
        windows = self.toolbox.windows
        sandbox.start(Action(action.number, action.source, tools, assigned, tape, None, windows))
        return sandbox

    def stage(self, action: ActionRecord) -> None:
        """A replay never writes in the user's folder."""
        journal, access = self.journal, self.toolbox.access
        if access.folder is None:
            return
        from enactor.session._files.staging import Inputs, PrivateCopy

        if access.read_only:
            self._inputs = self._inputs or Inputs(journal, access.folder, access.expose)
            self._inputs.stage(action)
            return
        if self.copy is None:
            if self._sandbox:
                self.discard_sandbox()
            is_near = self.toolbox.shares_kernel
            self.copy = PrivateCopy(journal, access.folder, access.expose, shares_kernel=is_near)
        self.copy.stage(action)

    def reset(self) -> None:
        """Start again from nothing."""
        self.discard_sandbox()
        self._roll_back(0)

    def discard_sandbox(self) -> None:
        """The next action opens a new one."""
        self.close()
        self._sandbox, self.unsaved, self._is_unsavable = None, {}, False

    def cancel(self) -> None:
        if sandbox := self._sandbox:
            sandbox.cancel()

    @property
    def config(self) -> Mapping[str, Any] | None:
        return self._sandbox.config if self._sandbox else None

    def open(self) -> Sandbox:
        if self._sandbox is None:
            self._sandbox = self.toolbox.open_sandbox(self.journal, self.packages, self.copy)
        return self._sandbox

    def assign(self, name: str, value: Any, since: int) -> None:
        """Have a variable set before the next action, unless one from `since` on has set it."""
        known = self._offers.get(name)
        set_by = known.set_by if known else self._offers_set.get(name)
        self._offers[name] = _Offer(value, since, set_by if set_by and set_by >= since else None)

    def next_variables(self) -> dict[str, str]:
        """The names that the next action will find, with their types."""
        due = {n: _type_name(o.value) for n, o in self._offers.items() if o.set_by is None}
        due = {"images" if n.startswith(images.GIVEN) else n: kind for n, kind in due.items()}
        return {**self.variables, **due}

    def start(self, number: int, source: str) -> Started | str:
        """Start the code; or, if it is certain to fail, say why."""
        due = {name: offer.value for name, offer in self._offers.items() if offer.set_by is None}
        if len(source) > MAX_CODE_CHARS:
            return (
                f"Nothing ran: the code has {len(source):,} characters, and the limit is "
                f"{MAX_CODE_CHARS:,}. Get large data from a tool or a file."
            )
        installer = self.toolbox.packages.tool.name if self.toolbox.packages else None
        if problem := refuse_magics(source, self.toolbox.predefined, installer):
            return problem
        known = self.next_variables() if due else self.variables
        assigned = due
        if library := self.toolbox.skills:
            names = library.names()
            scripts = [skills.HAS_SCRIPTS] if self.toolbox.agent_skills else []
            assigned = {**due, skills.NAMES: [*names, *scripts]}
            mentioned = {skills.SAVE, *names}.intersection(re.findall(r"\w+", source))
            known = {**dict.fromkeys(sorted(mentioned), "function"), **known}
        if problem := self._check(source, known):
            return problem
        sandbox, note, self._untold = self.open(), self._untold, None
        self._note_unsaved(source)
        if self.packages:
            self.packages.catch_up(before=number)
        tools, windows = self.toolbox.docstrings, self.toolbox.windows
        kept = sandbox.start(Action(number, source, tools, assigned, windows=windows))
        if kept is not None and kept != self.state:
            note = self._roll_back_idle(kept)
        for name in due:
            self._offers[name].set_by = number
        return Started(sandbox, encode(assigned) if assigned else None, note)

    def _check(self, source: str, variables: Mapping[str, str]) -> str | None:
        if (tools := self.toolbox.tools) is not self._checked_tools:
            self._checked_tools = tools
            named = {entry.python_name: entry for entry in tools}
            self.preflight.set_tools(named, _HELPERS.intersection(self.toolbox.docstrings))
        return self.preflight.check(source, variables)

    def finish(self, number: int, outcome: Outcome) -> str | None:
        """Returns what to tell the model about its variables, if the action was killed."""
        if outcome.restored_to is not None:
            return self._roll_back(outcome.restored_to)
        self.state = number
        if outcome.variables is not None:
            self.variables = outcome.variables
        return None

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
        workspace, self.copy, self._inputs = self.staged, None, None
        if workspace:
            workspace.close()
        if self.packages:
            self.packages.close()

    def _roll_back_idle(self, kept: int) -> str:
        return f"The interpreter was killed between actions. {self._roll_back(kept)}"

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
        lost = listed_names(names)
        return f"Variables could not be restored. All are lost{f': {lost}' if lost else ''}."


def listed_names(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED_NAMES]) + (", ..." if len(names) > _LISTED_NAMES else "")


def _type_name(value: object) -> str:
    if type(value) is Table:
        return TYPES[value.layout.library].partition(".")[2]
    return type(value).__name__


def may_hide_a_call(names: Iterable[str], variables: Mapping[str, str]) -> bool:
    """Whether code that has these names may call a tool through a variable."""
    return any(variables.get(name, "int") not in _INERT_TYPES for name in names)


def _awaited(sandbox: Sandbox) -> Outcome:
    while not isinstance(event := sandbox.next_event(), Outcome):
        if event:  # a process in the background has asked the proxy
            sandbox.reply(event, ok=False, body=encode("No action is running."))
    return event


def crossing_variables(given: Mapping[str, Any] | None, toolbox: Toolbox) -> dict[str, Any]:
    """A user's variables as code will get them."""
    if not isinstance(given, Mapping | None):
        raise UsageError(f"`variables` must be a dict, not a {type(given).__name__}.")
    taken, variables = {*_PREDEFINED, *toolbox.predefined, *toolbox.docstrings}, {}
    for name, value in (given or {}).items():
        if not isinstance(name, str) or identifier(name) != name or name.startswith("__"):
            raise UsageError(f"The variable {name!r} needs a name that Python code can use.")
        if name in taken:
            raise UsageError(f"The variable {name!r} would hide the function of that name.")
        try:
            variables[name] = plain(value, name)
        except CannotCross as error:
            raise UsageError(
                f"The variable {error}. Give plain data, or put the object in `deps` for a tool."
            ) from None
    return variables
