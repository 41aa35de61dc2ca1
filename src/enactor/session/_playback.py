"""Matching what code asks for now against what it asked for before. A pure state machine.

Invariants: a recorded call is matched at most once, by its request and its turn among equal
requests. Answers are released in their recorded order, each once the code has asked as many
calls as it had then. Nothing is left over for the gate until every recorded call is matched
and every recorded answer released.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence

from enactor.gate import fingerprint
from enactor.guest.wire.tables import unlabelled_call
from enactor.guest.wire.values import decode
from enactor.journal import CallRecord
from enactor.session._action import Asked


class Playback:
    def __init__(self, recorded: Sequence[CallRecord]) -> None:
        self._unmatched: dict[Hashable, deque[CallRecord]] = defaultdict(deque)
        for record in recorded:
            self._unmatched[fingerprint(decode(record.request))].append(record)
        answered = (record for record in recorded if record.answered is not None)
        self._unreleased = deque(sorted(answered, key=lambda record: record.answered or 0))
        self._matched: dict[int, Asked] = {}  # by the record's number, until its answer is released
        self.asked = 0
        self.new_tape = bytearray()  # taken from the requests, in their order
        self.leftovers: list[tuple[Asked, CallRecord | None]] = []  # with no recorded answer

    def ask(self, asked: Asked) -> bool:
        """False if the record has no such call."""
        self.asked += 1
        if asked.tape:
            self.new_tape += asked.tape
            asked.tape = None
        key = fingerprint([asked.name, asked.args, asked.kwargs])
        if key not in self._unmatched and (unlabelled := unlabelled_call(asked.kwargs)):
            key = fingerprint([asked.name, *unlabelled])  # as journals of format 1 hold it
        if key not in self._unmatched:
            self.leftovers.append((asked, None))
            return False
        record = self._unmatched[key].popleft()
        if not self._unmatched[key]:
            del self._unmatched[key]
        if record.answered is None:
            self.leftovers.append((asked, record))
        else:
            self._matched[record.number] = asked
        return True

    def release(self) -> Iterator[tuple[Asked, CallRecord]]:
        while self._unreleased:
            record = self._unreleased[0]
            if record.number not in self._matched or self.asked < (record.asked_by_then or 0):
                return
            yield self._matched.pop(record.number), self._unreleased.popleft()

    @property
    def is_holding(self) -> bool:
        """The code has asked for something that it has not been given."""
        return bool(self._matched or self.leftovers)

    @property
    def is_used_up(self) -> bool:
        return not self._unmatched and not self._unreleased

    @property
    def expected(self) -> CallRecord | None:
        """The earliest recorded call that has not been asked for."""
        waiting = (records[0] for records in self._unmatched.values())
        return min(waiting, key=lambda record: record.number, default=None)

    @property
    def unexpected(self) -> Asked | None:
        """The earliest request that the record lacks."""
        return next((asked for asked, record in self.leftovers if record is None), None)
