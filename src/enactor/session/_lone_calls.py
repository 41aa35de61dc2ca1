"""Calls that belong to no session, put through the gate as a short run of their own."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from queue import SimpleQueue

from enactor._threads import CallerContext, spawn
from enactor.gate import Account, Approver, CallCounts, Gate, Ledger, Request, Vault
from enactor.guest.wire.values import encode
from enactor.journal import ActionRecord, CallRecord, RunLog
from enactor.session._toolbox import Toolbox

_HANDED_OVER = encode("(Handed to the client, which runs it.)")


def make_calls(
    toolbox: Toolbox,
    counts: CallCounts,
    requests: Sequence[Request],
    approver: Approver | None = None,
) -> list[CallRecord]:
    """Blocks until all are answered. Nothing can pause, so give an approver or delegated tools."""
    log = RunLog.begin(toolbox.journal, "session", toolbox.spec())
    with contextlib.ExitStack() as held:
        held.callback(log.release)
        action = ActionRecord(log.run.id, 1, None, None, None, 0, 0, time.time())
        log.save(action)
        ledger = Ledger(Account(log, Vault(log), counts), action.number)
        gate = Gate(
            dataclasses.replace(toolbox.authority, approver=approver), ledger, CallerContext()
        )
        answers: SimpleQueue[CallRecord] = SimpleQueue()
        for request in requests:
            spawn(gate.submit(request, answers.put))
        for call in gate.pending(revealed=False):
            ledger.settle(ledger.open[call.id], "ok", _HANDED_OVER)
        records = [answers.get() for _ in requests]
        action.status, action.seconds = "ok", time.time() - action.started
        log.save(action)
        log.mark("done")
    return sorted(records, key=lambda record: record.number)
