"""Running a whole conversation's code again, to see whether it does what the journal says."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from enactor.journal import ActionRecord, CallRecord, RunRecord
from enactor.session._differences import Diverged, Kind
from enactor.session._interpreter import Interpreter
from enactor.session._restore import ActionChain, Restorer
from enactor.session._settings import RunSpec
from enactor.session._toolbox import Toolbox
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
    """It only reads the journal. `toolbox` gives the sandbox, and needs no tools."""

    def __init__(self, run_id: str, toolbox: Toolbox) -> None:
        self._journal = journal = toolbox.journal
        self._history = ActionChain(journal, run_id)
        self._tools = {run.id: _tools_of(run) for run in journal.lineage(run_id)}
        self._interpreter = Interpreter(toolbox)
        self._restorer = Restorer(self._interpreter)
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
                calls = self._journal.calls_of(action)
                if action.source is not None:
                    findings.difference = self._replay(action, calls)
                if check_call and not findings.difference:
                    findings.difference = next(filter(None, map(check_call, calls)), None)
                if findings.difference:
                    break
        return findings

    def _replay(self, action: ActionRecord, calls: list[CallRecord]) -> Difference | None:
        interpreter, restorer, findings = self._interpreter, self._restorer, self._findings
        restorer.functions = self._tools[action.run]
        try:
            if action.base != interpreter.state:  # a kill or a divergence had lost variables
                restorer.give_up()
                restorer.aim_at(self._history.leading_to(action.base, before=0))
                restorer.catch_up()
            if action.status in ("running", "paused"):
                restorer.reopen(action, calls)
                end = "its pause" if action.status == "paused" else "its last recorded call"
                findings.notes.append(f"Action {action.number} was replayed up to {end}.")
            else:
                restorer.replay(action, calls)
                interpreter.state = action.number
        except Diverged as diverged:
            return Difference(diverged.kind, action.run, action.number, str(diverged))
        findings.actions += 1
        findings.calls += len(calls)
        return None


def _tools_of(run: RunRecord) -> dict[str, str]:
    python_names, _ = tool_aliases(RunSpec.of(run).tools)
    return dict.fromkeys([*python_names.values(), "search_tools"], "")


def _why_skipped(action: ActionRecord) -> str | None:
    if action.source is None or action.status in ("running", "paused"):
        return None
    if action.state == action.number:
        return None
    if action.status == "error":
        return "it was refused or stopped before it could finish, and left no variables"
    return f"it was killed ({action.status}) and rolled back"
