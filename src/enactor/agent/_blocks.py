"""Python in a reply's text, where `run_python` was offered: is it an action, or the answer?

Small models write their programs so. But an answer may also show code, as an example or as a
record of what ran, and to run that could repeat a write. So a block runs at once only where that
can do no harm. Otherwise the model is asked which it meant.
"""

import ast
import re
from collections.abc import Iterable
from dataclasses import replace

from enactor.agent import _feedback as feedback
from enactor.agent._conversation import Conversation
from enactor.agent._reply import Code, Turn
from enactor.journal import ActionRecord
from enactor.models import Reply, UserMessage, find_actions
from enactor.session import LiveSession, may_hide_a_call, mended, parse_quietly

_CALLED = re.compile(r"(?<![\w.])(\w++)\(")
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*+")
_BOUND = re.compile(r"^(?:(?:def|class) (\w++)|(\w++) *+=(?!=))", re.MULTILINE)
_PRINTS = re.compile(r"^[ \t]*+print\(", re.MULTILINE)
_FENCED = re.compile(r"(```|~~~).*?(?:\1|\Z)", re.DOTALL)
_QUESTIONS = (feedback.BLOCK_NOT_RUN, feedback.BLOCK_RAN_BEFORE)
_AFTER_FAILED_BLOCK = (feedback.FIX_IT, feedback.FAILED_AGAIN)


def read_blocks(reply: Reply, turn: Turn, conversation: Conversation, session: LiveSession) -> Turn:
    """`turn` is the conversation's open reply, read as an answer."""
    found = find_actions(reply.text, reply.finish == "length")
    if turn.answer is None or found.unfinished or not found.blocks:
        return turn
    blocks, log = [*map(_unwrapped, found.blocks)], session.log
    acting = Turn([Code(block, None) for block in blocks])
    if log.journal.total(ActionRecord, run=log.run.id, step=conversation.step):
        return acting  # it was begun before the run was left

    code = _Blocks(blocks, turn.answer, conversation, session)
    if not code.may_be_an_action():
        return turn
    if code.has_run():
        is_no_answer = code.is_bare and not code.was_asked_about
        return Turn(fault=feedback.BLOCK_RAN_BEFORE) if is_no_answer else turn
    if code.only_reads() or code.is_plainly_meant():
        return acting
    if code.was_asked_about:
        return replace(turn, has_unrun_code=code.calls_tools)
    return Turn(fault=feedback.BLOCK_NOT_RUN)


def has_unrun_calls(text: str, functions: Iterable[str]) -> bool:
    """Whether a reply that was taken as the answer holds code which calls one of `functions`."""
    code = "\n".join(find_actions(text, cut_off=False).blocks)
    return not {*functions, "final_answer"}.isdisjoint(_CALLED.findall(code))


class _Blocks:
    """The signs of what the blocks of the open reply are for."""

    def __init__(
        self, blocks: list[str], text: str, conversation: Conversation, session: LiveSession
    ) -> None:
        self._blocks, self._text, self._code = blocks, text, "\n".join(blocks)
        self._log, self._toolbox = session.log, session.toolbox
        self._variables, self._before = session.variables(rebuild=True), conversation.messages[:-1]
        self._called = set(_CALLED.findall(self._code))
        unbound = set(_NAME.findall(self._code)).difference(*_BOUND.findall(self._code))
        self._names = unbound | self._called
        last = self._before[-1]
        self._is_repair = isinstance(last, UserMessage) and last.text.endswith(_AFTER_FAILED_BLOCK)
        self.was_asked_about = last.text in _QUESTIONS
        self.is_bare = not _FENCED.sub("", text).strip()
        tools = ["run_python", *self._toolbox.docstrings, *self._toolbox.predefined]
        self.calls_tools = not self._called.isdisjoint(tools)

    def may_be_an_action(self) -> bool:
        uses_variables = not self._names.isdisjoint(self._variables)
        if self.calls_tools or uses_variables or "final_answer" in self._called:
            return True
        if self._is_repair:
            return self.is_bare
        return self._text.endswith("```") and _PRINTS.search(self._code) is not None

    def has_run(self) -> bool:
        """A script for the user may well fail here, and is no less the answer."""
        actions = self._log.journal.values(ActionRecord, ["status", "source"], run=self._log.run.id)
        sources = (source for status, source in actions if status == "ok" or not self.calls_tools)
        done = {source.strip() for source in sources if source}
        return done >= {mended(block, self._toolbox).code.strip() for block in self._blocks}

    def only_reads(self) -> bool:
        toolbox = self._toolbox
        workspace, tools = toolbox.options.workspace, toolbox.tools
        if toolbox.skills or toolbox.access.egress or (workspace and not workspace.read_only):
            return False
        reached = [*filter(None, map(tools.find, self._names))]
        if may_hide_a_call(self._names, self._variables):  # an earlier function may call any tool
            reached += [*tools, *tools.builtins]
        return all(e.tool.effect == "read" and not (e.exposes or e.delegates) for e in reached)

    def is_plainly_meant(self) -> bool:
        return self.is_bare and (self.was_asked_about or self._is_repair or self._is_own_end())

    def _is_own_end(self) -> bool:
        """Somebody else may have written it, for the model to repeat."""
        heard = (message.text for message in self._before if not isinstance(message, Reply))
        is_quoted = any(block in text for text in heard for block in self._blocks)
        return "final_answer" in self._called and not is_quoted


def _unwrapped(block: str) -> str:
    """Of a block that is `run_python("code")`, the code."""
    match tree.body if (tree := parse_quietly(block)) else ():
        case [ast.Expr(ast.Call(ast.Name("run_python"), args, keywords))]:
            match [*args, *(keyword.value for keyword in keywords)]:
                case [ast.Constant(str(code))] | [ast.Dict(values=[ast.Constant(str(code))])]:
                    return code
    return block
