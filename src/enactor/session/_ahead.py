"""Running a loop's reads ahead of the code, as its sandbox predicts them.

An early call passes a gate of its own, which makes it only if it is a permitted read, and records
nothing. When the code comes to it, the call passes the real gate like any other, and takes the
early outcome in place of running the tool. So the journal has just what a serial loop would have
left, and a replay knows nothing of this.

Invariants. No result is used across a write, a pause or a change of the workspace. A loop holds at
most `concurrency` early calls of a tool. The sandbox's word decides nothing but what is read early.
"""

import dataclasses
import threading
from collections import Counter
from concurrent.futures import Future, wait
from typing import Any

from enactor._threads import spawn
from enactor.gate import Authority, Early, Gate, Ledger, Request, Ticket
from enactor.guest.wire.values import decode, encode
from enactor.journal import ActionRecord, HelperReplyRecord
from enactor.sandbox import CallRequest

_MOST_LOOPS = 64  # that hold early calls. One that has ended does not say so.
_GLANCE = 0.02  # seconds
_Held = dict[bytes, list[tuple[Ticket, Early]]]  # by request, in order


class RunAhead:
    """Of one action, until it ends or pauses. Any thread may `note_write`."""

    def __init__(self, authority: Authority, real: Gate, has_workspace: bool) -> None:
        self._tools, self._has_workspace = authority.tools, has_workspace
        self._real = real.ledger
        ledger = Ledger(real.ledger.account.for_running_ahead(), real.ledger.action)
        ledger.lock = real.ledger.lock
        self._gate = Gate(dataclasses.replace(authority, approver=None), ledger, real.origin)
        self._gate.stand_in = self._hold_back
        self._loops: dict[int, _Held] = {}
        self._unused: list[tuple[Ticket, Early]] = []
        self._is_stale = False
        self._room: Counter[str] = Counter()  # what the loop at hand holds, by tool
        self._admitted: Ticket | None = None

    def note_write(self) -> None:
        self._is_stale = True

    def take(self, asked: CallRequest) -> Early | None:
        """Before the real gate gets this call: its early run, if it has had one."""
        entry = self._tools.find(asked.name)
        if self._is_stale or (entry and entry.tool.effect != "read"):
            self._is_stale = False
            self._discard(*self._loops)
        held = self._loops.get(asked.loop // 2, {}).get(_key(asked.name, asked.args, asked.kwargs))
        return held.pop(0)[1] if held else None

    def start(self, asked: CallRequest) -> None:
        """After the real gate has got this call: start those that it names."""
        with self._real.lock:
            is_writing = any(each.record.effect != "read" for each in self._real.open.values())
        loop, is_new = divmod(asked.loop, 2)
        if is_writing or not (is_new or loop in self._loops):  # a write or a pause has ended it
            return
        held = self._loops[loop] = self._loops.pop(loop, {})
        for key in [key for key, calls in held.items() if not calls]:
            del held[key]
        self._discard(*[*self._loops][:-_MOST_LOOPS])
        self._room = Counter(each.entry.name for calls in held.values() for each, _ in calls)
        own = _key(asked.name, asked.args, asked.kwargs)
        for name, args, kwargs, line in asked.ahead:
            key, entry = _key(name, args, kwargs), self._tools.find(name)
            # To read the same thing again is to watch for a change. To ask again is to sample.
            if entry and (entry.is_builtin or (key != own and key not in held)):
                self._submit(Request("code", name, args, kwargs, line), held.setdefault(key, []))

    def finish(self, action: ActionRecord, *, waits: bool) -> None:
        """At the action's end or pause. It `waits` for the replies that are being paid for."""
        self._discard(*self._loops)
        if waits:
            self._await_unused()
            self._release_replies()
        self._gate.abandon()
        if rows := [ticket.record.outline() for ticket, _ in self._unused]:
            action.unused = encode([*(decode(action.unused) if action.unused else ()), *rows])
        self._unused.clear()

    def _await_unused(self) -> None:
        """They are stopped as the action's child runs are."""
        stopped = threading.Event()
        outcomes = [early.outcome for _, early in self._unused]
        with self._real.children.running(lambda _: stopped.set()):
            while not stopped.is_set() and wait(outcomes, _GLANCE).not_done:
                pass

    def _release_replies(self) -> None:
        """A plan's rehearsal and the resumed code must both find those that were paid for."""
        if calls := [early.id for ticket, early in self._unused if ticket.entry.is_builtin]:
            log = self._real.account.kept_log
            replies = log.journal.find(HelperReplyRecord, run=log.run.id, call=calls)
            for reply in replies:
                reply.call = None
            log.save_together(replies)

    def _submit(self, request: Request, held: list[tuple[Ticket, Early]]) -> None:
        outcome: Future[Any] = Future()
        self._admitted = None
        job = self._gate.submit(request, outcome.set_result)
        if ticket := self._admitted:
            held.append((ticket, Early(ticket.record.id, outcome)))
        spawn(job)

    def _hold_back(self, ticket: Ticket) -> bool:
        """False lets the gate make the call."""
        entry, count = ticket.entry, self._room[ticket.entry.name] + 1
        may_leave_files = ticket.is_tainted and self._has_workspace and not entry.is_builtin
        if (
            ticket.record.decision == "allow"
            and count <= entry.window
            and not may_leave_files
            and self._real.account.counts.has_room(entry, count)
            and (not entry.is_builtin or self._real.account.spending.has_room(entry.window + 1))
        ):
            self._room[entry.name], self._admitted = count, ticket
            return False
        self._gate.ledger.settle(ticket, "cancelled", "")
        return True

    def _discard(self, *loops: int) -> None:
        ledger = self._gate.ledger
        held = [
            each for loop in loops for calls in self._loops.pop(loop).values() for each in calls
        ]
        with ledger.lock:
            for ticket, early in held:
                has_begun = ticket.record.status != "pending"
                if has_begun:
                    self._unused.append((ticket, early))
                if not (has_begun and ticket.entry.is_builtin):  # or its tokens would go uncounted
                    ledger.settle(ticket, "cancelled", "The code did not come to it.")


def _key(name: str, args: list[Any], kwargs: dict[str, Any]) -> bytes:
    return encode([name, args, kwargs])
