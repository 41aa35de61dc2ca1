"""Running a whole conversation's code again, to see whether it does what the journal says."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from enactor.journal import ActionRecord, CallRecord, Journal, RunRecord
from enactor.session._differences import Diverged, Kind
from enactor.session._history import History, calls_of
from enactor.session._interpreter import Interpreter
from enactor.session._setup import Setup
from enactor.tools import tool_aliases


@dataclass(frozen=True)
class Difference:
    kind: Kind | Literal["result"]
    run: str
    action: int
    message: str


CallCheck = Callable[[CallRecord], Difference | None]


@dataclass
class Findings:
    actions: int = 0  # that replayed the same
    calls: int = 0
    notes: list[str] = field(default_factory=list)  # on what was left out, and why
    difference: Difference | None = None


class Rerun:
    """It only reads the journal. `setup` gives the sandbox, and needs no tools."""

    def __init__(self, journal: Journal, run_id: str, setup: Setup) -> None:
        self._journal, self._setup = journal, setup
        self._history = History(journal, run_id)
        self._tools = {run.id: _tools_of(run) for run in journal.lineage(run_id)}
        self._interpreter = Interpreter(setup, journal.path)
        if packages := self._interpreter.packages:
            packages.recall(journal, run_id)
        self._findings = Findings()

    def compare(self, check_call: CallCheck | None = None) -> Findings:
        """Stops at the first difference. `check_call` gets the calls of each action without one."""
        findings = self._findings
        with contextlib.closing(self._interpreter):
            for action in self._history.actions.values():
                if reason := _why_skipped(action):
                    findings.notes.append(f"Action {action.number} was skipped: {reason}.")
                    continue
                calls = calls_of(self._journal, action)
                if action.source is not None:
                    findings.difference = self._replay(action, calls)
                if check_call and not findings.difference:
                    findings.difference = next(filter(None, map(check_call, calls)), None)
                if findings.difference:
                    break
        return findings

    def _replay(self, action: ActionRecord, calls: list[CallRecord]) -> Difference | None:
        interpreter, findings = self._interpreter, self._findings
        self._setup.docstrings = self._tools[action.run]
        try:
            if action.base != interpreter.state:  # a kill or a divergence had lost variables
                interpreter.reset()
                interpreter.inherit(self._history.leading_to(action.base, before=0))
                interpreter.catch_up(self._journal)
            if action.status in ("running", "paused"):
                interpreter.reopen(self._journal, action, calls)
                end = "its pause" if action.status == "paused" else "its last recorded call"
                findings.notes.append(f"Action {action.number} was replayed up to {end}.")
            else:
                interpreter.replay(self._journal, action, calls)
                interpreter.state = action.number
        except Diverged as diverged:
            return Difference(diverged.kind, action.run, action.number, str(diverged))
        findings.actions += 1
        findings.calls += len(calls)
        return None


def _tools_of(run: RunRecord) -> dict[str, str]:
    python_names, _ = tool_aliases(json.loads(run.options).get("tools", ()))
    return dict.fromkeys([*python_names.values(), "search_tools"], "")


def _why_skipped(action: ActionRecord) -> str | None:
    if action.source is None or action.status in ("running", "paused"):
        return None
    if action.state == action.number:
        return None
    if action.status == "error":
        return "it was refused or stopped before it could finish, and left no variables"
    return f"it was killed ({action.status}) and rolled back"
