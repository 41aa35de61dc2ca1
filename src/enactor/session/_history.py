"""What the journal holds of a conversation's actions."""

import math

from enactor.journal import ActionRecord, CallRecord, Journal

KILLED = ("timeout", "memory", "crashed", "cancelled")


class History:
    def __init__(self, journal: Journal, run_id: str | None) -> None:
        self._journal = journal
        self.actions = {
            action.number: action
            for run in (journal.lineage(run_id) if run_id else ())
            for action in journal.select(ActionRecord, "run = ?", run.id)
        }
        self.last = self.actions[max(self.actions)] if self.actions else None

    def leading_to(self, state: int, before: float = math.inf) -> list[ActionRecord]:
        """The actions that rebuild a state, and the killed ones that showed something of it."""
        chain = []
        while state:
            chain.append(self.actions[state])
            state = chain[-1].base
        states = {action.number for action in chain}
        chain += [
            action
            for action in self.actions.values()
            if action.status in KILLED and action.source and action.base in states
            if action.number < before and (action.has_output or calls_of(self._journal, action))
        ]
        return sorted(chain, key=lambda action: action.number)


def calls_of(journal: Journal, action: ActionRecord) -> list[CallRecord]:
    return journal.select(CallRecord, "run = ? AND action = ?", action.run, action.number)
