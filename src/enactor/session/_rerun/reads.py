"""Issuing a run's reads again, through the gate, to see whether the world has changed."""

import threading
from collections import Counter
from collections.abc import Hashable

from enactor._threads import Origin, spawn
from enactor._waiting import wait_in_spells
from enactor.gate import Account, CallCounts, Gate, Ledger, Request, Vault, fingerprint
from enactor.guest.wire.values import decode
from enactor.journal import IN_MEMORY, CallRecord, RunLog, open_journal
from enactor.session._differences import contrast
from enactor.session._rerun.conversation import Difference
from enactor.session._result import spell_call
from enactor.session._toolbox import Toolbox
from enactor.tools import to_text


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
        account = Account(log, vault, CallCounts(toolbox.options.budget, toolbox.tools, log))
        self._gate = Gate(toolbox.authority, Ledger(account, 1), Origin())

    def check(self, then: CallRecord) -> Difference | None:
        if then.effect != "read" or then.status not in ("ok", "error"):
            return None
        if self._toolbox.tools.find(then.tool) in self._toolbox.tools.builtins:  # not the world's
            return None
        name, args, kwargs = decode(then.request)
        now = self._issue(Request(then.caller, name, args, kwargs, then.line))
        if isinstance(now, str):
            self._left_out[then.tool, now] += 1
            return None
        self.issued += 1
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
