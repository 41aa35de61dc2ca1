"""Signs, in what a run has done so far, that it is on the wrong route. Each gives a reason."""

from collections import defaultdict
from itertools import groupby

from enactor.agent._conversation import Conversation
from enactor.agent._observations import LARGE_RESULT_CHARS
from enactor.agent._prompts.actions import RUN_PYTHON
from enactor.journal._log import RunLog
from enactor.models import ToolResult
from enactor.tools._toolset import Toolset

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
    FROM actions WHERE run = ? AND source IS NOT NULL"""
_TYPED_CALLS = """
    SELECT step, tool, calls.status FROM actions
    CROSS JOIN calls ON calls.run = actions.run AND action = actions.number
    WHERE actions.run = ? AND source IS NULL"""


class Signs:
    def __init__(self, log: RunLog, conversation: Conversation) -> None:
        self._code = log.journal.query(_CODE_FATES, log.run.id)
        self._typed = log.journal.query(_TYPED_CALLS, log.run.id)
        results = {
            place: message
            for place in conversation.calls
            if place > conversation.tasks[-1]
            and isinstance(message := conversation.messages[place], ToolResult)
            and message.name != "search_tools"
        }
        self._results = list(results.values())
        self.has_parked = any(place in conversation.variables for place in results)
        self.must_be_seen = any(result.sources or result.images for result in self._results)
        """Only a typed call gives the provider passages to cite, or shows an image at once."""

    def broken_code(self) -> str | None:
        """Turns that ran no code neither count nor break the row."""
        unreadable = [(step, True) for step, tool, _ in self._typed if tool == RUN_PYTHON.name]
        in_a_row = 0
        for _, fates in groupby(sorted([*self._code, *unreadable]), key=lambda fate: fate[0]):
            in_a_row = in_a_row + 1 if all(is_broken for _, is_broken in fates) else 0
            if in_a_row == _BROKEN_TURNS:
                return f"the model's code failed in {_BROKEN_TURNS} turns in a row"
        return None

    def swollen_results(self) -> str | None:
        sizes = [len(result.text) for result in self._results if not result.sources]
        if self.has_parked or max(sizes, default=0) > LARGE_RESULT_CHARS:
            return "a typed call gave a large result"
        return "the typed results have grown large" if sum(sizes) > _SWOLLEN_CHARS else None

    def repeated_call(self, tools: Toolset) -> str | None:
        steps: dict[str, list[int]] = defaultdict(list)
        for step, tool, status in self._typed:
            if status == "ok":
                steps[tool].append(step)
        for entry in tools.for_caller("code") if steps else ():
            own = steps.get(entry.name, [])
            if len(own) >= _REPEATED_CALLS or len(set(own)) >= _REPEATED_TURNS:
                return f"the call of {entry.name} was repeated {len(own)} times"
        return None
