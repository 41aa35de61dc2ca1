"""Python in a reply's text, where `run_python` was offered: is it an action, or the answer?

Small models write their programs so. But an answer may also show code, as an example or as a
record of what ran, and to run that could repeat a write. So a block runs at once only where that
can do no harm. Otherwise the model is asked which it meant.
"""

import ast
import re
from dataclasses import replace

from enactor.agent import _feedback as feedback
from enactor.agent._conversation import Conversation
from enactor.agent._reply import Code, Turn
from enactor.journal import ActionRecord
from enactor.models import Reply, UserMessage, find_actions
from enactor.session import LiveSession, Toolbox, may_hide_a_call, mended, parse_quietly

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
    blocks, log, toolbox = [*map(_unwrapped, found.blocks)], session.log, session.toolbox
    acting = Turn([Code(block, None) for block in blocks])
    actions = log.journal.values(ActionRecord, ["step", "status", "source"], run=log.run.id)
    if any(step == conversation.step for step, _, _ in actions):
        return acting  # it was begun before the run was left

    code, (*earlier, last, _) = "\n".join(blocks), conversation.messages
    called, variables = set(_CALLED.findall(code)), session.variables(rebuild=True)
    names = set(_NAME.findall(code)).difference(*_BOUND.findall(code)) | called
    is_bare, was_asked = not _FENCED.sub("", turn.answer).strip(), last.text in _QUESTIONS
    is_repair = isinstance(last, UserMessage) and last.text.endswith(_AFTER_FAILED_BLOCK)
    calls_tools = not called.isdisjoint(["run_python", *toolbox.docstrings, *toolbox.predefined])
    needs_the_run = calls_tools or "final_answer" in called or not names.isdisjoint(variables)
    wants_output = turn.answer.endswith("```") and _PRINTS.search(code)
    if not (needs_the_run or (is_bare if is_repair else wants_output)):
        return turn

    # A script for the user may well fail here, and is no less the answer.
    counts = (source for _, status, source in actions if status == "ok" or not calls_tools)
    done = {source.strip() for source in counts if source}
    if all(mended(block, toolbox.tools).code.strip() in done for block in blocks):
        return Turn(fault=feedback.BLOCK_RAN_BEFORE) if is_bare and not was_asked else turn
    # Somebody else may have written it, for the model to repeat.
    heard = (message.text for message in (*earlier, last) if not isinstance(message, Reply))
    is_own_end = "final_answer" in called and not any(b in text for text in heard for b in blocks)
    if _only_reads(names, variables, toolbox) or (
        is_bare and (was_asked or is_repair or is_own_end)
    ):
        return acting
    if was_asked:
        return replace(turn, has_unrun_code=calls_tools)
    return Turn(fault=feedback.BLOCK_NOT_RUN)


def _unwrapped(block: str) -> str:
    """Of a block that is `run_python("code")`, the code."""
    match tree.body if (tree := parse_quietly(block)) else ():
        case [ast.Expr(ast.Call(ast.Name("run_python"), args, keywords))]:
            match [*args, *(keyword.value for keyword in keywords)]:
                case [ast.Constant(str(code))] | [ast.Dict(values=[ast.Constant(str(code))])]:
                    return code
    return block


def _only_reads(names: set[str], variables: dict[str, str], toolbox: Toolbox) -> bool:
    workspace, tools = toolbox.options.workspace, toolbox.tools
    if toolbox.skills or toolbox.access.egress or (workspace and not workspace.read_only):
        return False
    reached = [*filter(None, map(tools.find, names))]
    if may_hide_a_call(names, variables):  # a function of an earlier action may call any tool
        reached += [*tools, *tools.builtins]
    return all(e.tool.effect == "read" and not (e.exposes or e.delegates) for e in reached)
