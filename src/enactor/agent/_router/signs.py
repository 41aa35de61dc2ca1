"""Signs, in what a run has done so far, that it is on the wrong route. Each gives a reason."""

from collections import Counter, defaultdict
from itertools import groupby

from enactor.agent._conversation import Conversation
from enactor.agent._observations import LARGE_RESULT_CHARS
from enactor.agent._prompts.actions import RUN_PYTHON
from enactor.journal import RunLog
from enactor.models import ToolResult
from enactor.tools import Toolset

_BROKEN_TURNS = 3
_REPEATED_TURNS = 3
_REPEATED_CALLS = 5
_SWOLLEN_CHARS = 3 * LARGE_RESULT_CHARS  # of all typed results together

# Code that stops because a call was denied, or because a tool failed, is not broken.
_CODE_FATES = """
    SELECT step, status IN ('error', 'timeout', 'memory', 'crashed') AND NOT (
        instr(coalesce(error, ''), 'ToolError') AND EXISTS (
            SELECT 1 FROM calls WHERE run = actions.run AND action = actions.number
            AND status IN ('denied', 'error')))
    FROM actions WHERE run = ? AND number > ? AND source IS NOT NULL"""
_TYPED_CALLS = """
    SELECT step, tool, calls.status FROM actions
    CROSS JOIN calls ON calls.run = actions.run AND action = actions.number
    WHERE actions.run = ? AND actions.number > ? AND source IS NULL"""
_LAST_ACTION = "SELECT coalesce(max(number), -1) FROM actions WHERE run = ?"


class Signs:
    """It reads each action and message once, so that a step costs no more in a long run."""

    def __init__(self, log: RunLog) -> None:
        self._log = log
        self._last_action, self._next_place = -1, 0
        self._broken_in_a_row = 0  # once there are enough, it stays
        self._calls: dict[str, Counter[int]] = defaultdict(Counter)  # by tool, then by step
        self._results: set[int] = set()  # their places in the conversation
        self._result_chars, self._has_large_result = 0, False
        self.must_be_seen = False
        """Only a typed call gives the provider passages to cite, or shows an image at once."""

    def catch_up(self, conversation: Conversation) -> None:
        """Call between turns."""
        self._read_actions()
        self._read_results(conversation)

    def broken_code(self) -> str | None:
        if self._broken_in_a_row < _BROKEN_TURNS:
            return None
        return f"the model's code failed in {_BROKEN_TURNS} turns in a row"

    def swollen_results(self) -> str | None:
        if self._has_large_result:
            return "a typed call gave a large result"
        return "the typed results have grown large" if self._result_chars > _SWOLLEN_CHARS else None

    def repeated_call(self, tools: Toolset) -> str | None:
        for entry in tools.for_caller("code") if self._calls else ():
            steps = self._calls.get(entry.name)
            if steps and (len(steps) >= _REPEATED_TURNS or steps.total() >= _REPEATED_CALLS):
                return f"the call of {entry.name} was repeated {steps.total()} times"
        return None

    def _read_actions(self) -> None:
        query, run = self._log.journal.query, self._log.run.id
        fates = list(query(_CODE_FATES, run, self._last_action))
        for step, tool, status in query(_TYPED_CALLS, run, self._last_action):
            if tool == RUN_PYTHON.name:  # its arguments could not be read
                fates.append((step, True))
            if status == "ok":
                self._calls[tool][step] += 1
        self._last_action = query(_LAST_ACTION, run)[0][0]
        # Turns that ran no code neither count nor break the row.
        for _, turn in groupby(sorted(fates), key=lambda fate: fate[0]):
            if all(is_broken for _, is_broken in turn):
                self._broken_in_a_row += 1
            elif not self.broken_code():
                self._broken_in_a_row = 0

    def _read_results(self, conversation: Conversation) -> None:
        first = max(self._next_place, conversation.tasks[-1] + 1)
        for place, result in enumerate(conversation.messages[first:], first):
            is_typed = place in conversation.calls
            if is_typed and isinstance(result, ToolResult) and result.name != "search_tools":
                chars = 0 if result.sources else len(result.text)
                self._results.add(place)
                self._result_chars += chars
                self._has_large_result |= chars > LARGE_RESULT_CHARS
                self.must_be_seen |= bool(result.sources or result.images)
        self._next_place = len(conversation.messages)
        self._has_large_result |= not self._results.isdisjoint(conversation.variables)
