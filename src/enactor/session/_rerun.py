"""`enactor replay`: checking a conversation against its record, and its reads against today."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Literal

from enactor._threads import CallerContext, spawn, wait_in_spells
from enactor.gate import ASK_MODEL, Account, CallCounts, Gate, Ledger, Request, Vault, fingerprint
from enactor.guest.wire.values import decode, encode
from enactor.journal import IN_MEMORY, ActionRecord, CallRecord, RunLog, RunRecord, open_journal
from enactor.session._interpreter import Interpreter
from enactor.session._replay import Diverged, Kind, contrast
from enactor.session._restore import ActionChain, Restorer
from enactor.session._result import spell_call
from enactor.session._settings import RunSpec
from enactor.session._toolbox import Toolbox
from enactor.tools import to_text, tool_aliases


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
        self._interpreter = Interpreter(toolbox, journal)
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
                restorer.aim_at(self._history.leading_to(action.base, before=0), uses_save=False)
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


class LiveReads:
    """A call is issued only if it ran as a read then, and its tool is declared a read now."""

    def __init__(self, run_id: str, toolbox: Toolbox) -> None:
        journal = toolbox.journal
        self.issued = 0
        self._toolbox = toolbox
        self._left_out: Counter[tuple[str, str]] = Counter()
        # The run's own key gives the same tokens. This log is never flushed, so it stores nothing.
        vault = Vault.of(journal, journal.run(run_id))
        self._log = log = RunLog.begin(open_journal(IN_MEMORY), "session", {})
        self._vault = vault
        account = Account(log, vault, CallCounts(toolbox.options.budget, toolbox.tools, log))
        self._gate = Gate(toolbox.authority, Ledger(account, 1), CallerContext())

    def check(self, then: CallRecord) -> Difference | None:
        if then.effect != "read" or then.status not in ("ok", "error"):
            return None
        entry = self._toolbox.tools.find(then.tool)
        if entry.is_builtin if entry else then.tool == ASK_MODEL:  # not the world's
            return None
        name, args, kwargs = decode(then.request)
        now = self._issue(Request(then.caller, name, args, kwargs, then.line))
        if isinstance(now, str):
            self._left_out[then.tool, now] += 1
            return None
        self.issued += 1
        then, now = self._unsealed(then), self._unsealed(now)
        if _essence(then) == _essence(now):
            return None
        where = f"Action {then.action}{f', line {then.line}' if then.line else ''}"
        found = contrast(_shown(then), _shown(now))
        message = f"{where}: {spell_call(name, args, kwargs)} now gives {found}"
        return Difference("result", then.run, then.action, message)

    @property
    def notes(self) -> list[str]:
        return [
            f"{count:,} of the calls of {tool} were not issued again: {reason}."
            for (tool, reason), count in self._left_out.items()
        ]

    def close(self) -> None:
        self._gate.detach()
        self._log.release()
        self._log.journal.release()

    def _unsealed(self, call: CallRecord) -> CallRecord:
        """Each call gets fresh tokens, so only the real values compare."""
        if not self._vault.has_sealed:
            return call
        result = call.result and encode(self._vault.open(decode(call.result)))
        return replace(
            call, result=result, error=call.error and self._vault.open_within(call.error)
        )

    def _issue(self, request: Request) -> CallRecord | str:
        """The answer, or why there is none."""
        entry = self._toolbox.tools.find(request.name)
        if entry is None:
            return "the tool was not given"
        if entry.tool.effect != "read":
            return "it is no longer declared a read"
        answers: list[CallRecord] = []
        is_answered = threading.Event()

        def answer(record: CallRecord) -> None:
            answers.append(record)
            is_answered.set()

        spawn(self._gate.submit(request, answer))
        if self._gate.has_pending:
            self._gate.abandon()
            return "it needs an approval"
        wait_in_spells(is_answered.wait)
        (record,) = answers
        return f"it is denied by {record.decided_by}" if record.status == "denied" else record


def _essence(call: CallRecord) -> Hashable:
    return call.error if call.result is None else (fingerprint(decode(call.result)),)


def _shown(call: CallRecord) -> str:
    return f"ToolError: {call.error}" if call.result is None else to_text(decode(call.result))
