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
from enactor.session import LiveSession, may_hide_a_call, parse_quietly

_CALLED = re.compile(r"(?<![\w.])(\w++)\(")
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*+")
_DEFINED = re.compile(r"^(?:def|class) (\w+)", re.MULTILINE)
_PRINTS = re.compile(r"^\s*+print\(", re.MULTILINE)
_FENCED = re.compile(r"(```|~~~).*?(?:\1|\Z)", re.DOTALL)
_QUESTIONS = (feedback.BLOCK_NOT_RUN, feedback.BLOCK_RAN_BEFORE)
_AFTER_FAILED_BLOCK = (feedback.FIX_IT, feedback.FAILED_AGAIN)


def read_blocks(reply: Reply, turn: Turn, conversation: Conversation, session: LiveSession) -> Turn:
    """`turn` is the conversation's open reply, read as an answer."""
    blocks = [*map(_unwrapped, find_actions(reply.text, reply.finish == "length").blocks)]
    if turn.answer is None or not blocks:
        return turn
    acting, log = Turn([Code(block, None) for block in blocks]), session.log
    if log.journal.total(ActionRecord, run=log.run.id, step=conversation.step):
        return acting  # it was begun before the run was left
    code, variables = "\n".join(blocks), session.variables()
    called, names = set(_CALLED.findall(code)), set(_NAME.findall(code))
    functions = ["run_python", *session.toolbox.docstrings, *session.toolbox.predefined]
    calls_tools = not called.isdisjoint(functions)
    wants_output = turn.answer.endswith("```") and bool(_PRINTS.search(code))
    is_final = "final_answer" in called
    if not (calls_tools or is_final or wants_output or not names.isdisjoint(variables)):
        return turn

    *earlier, last, _ = conversation.messages
    was_asked, is_bare = last.text in _QUESTIONS, not _FENCED.sub("", turn.answer).strip()
    if all(_has_run(block, session) for block in blocks) and not is_final:
        return Turn(fault=feedback.BLOCK_RAN_BEFORE) if is_bare and not was_asked else turn
    is_repair = isinstance(last, UserMessage) and last.text.endswith(_AFTER_FAILED_BLOCK)
    if _is_harmless(code, names, session) or (is_bare and (was_asked or is_repair)):
        return acting
    # Somebody else may have written it, for the model to repeat.
    heard = (message.text for message in (*earlier, last) if not isinstance(message, Reply))
    if is_final and not any(block in text for text in heard for block in blocks):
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


def _has_run(block: str, session: LiveSession) -> bool:
    log = session.log
    return bool(log.journal.total(ActionRecord, run=log.run.id, status="ok", source=block))


def _is_harmless(code: str, names: set[str], session: LiveSession) -> bool:
    toolbox, workspace = session.toolbox, session.toolbox.options.workspace
    if toolbox.skills or toolbox.access.egress or (workspace and not workspace.read_only):
        return False
    # A function of an earlier action may call any tool.
    is_open = may_hide_a_call(names.difference(_DEFINED.findall(code)), session.variables())
    reached = [*filter(None, map(toolbox.tools.find, names)), *(toolbox.tools if is_open else ())]
    return all(entry.tool.effect == "read" for entry in reached)
