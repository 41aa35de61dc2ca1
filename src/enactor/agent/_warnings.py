"""Signs that an answer may be wrong although its run ended well. They become `Run.warnings`."""

import ast
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from enactor.agent._conversation import Conversation
from enactor.agent._figures import Figure, stated_figures, texts_in, unobserved
from enactor.agent._prompts import Offer
from enactor.agent._reply import Code, Turn
from enactor.journal import ActionRecord, CallRecord, Not, RunLog
from enactor.models import Reply
from enactor.session import LiveSession, is_cut, parse_quietly

_WORK = (ast.BinOp, ast.Compare, ast.Subscript, ast.comprehension, ast.For, ast.While, ast.Call)
_CONVERSIONS = ("Decimal", "dict", "float", "int", "round", "str")


class FinalCode:
    """The code of a turn that answered. It is only parsed."""

    def __init__(self, sources: Iterable[str]) -> None:
        nodes = [node for tree in map(parse_quietly, sources) if tree for node in ast.walk(tree)]
        finals = [n for n in nodes if isinstance(n, ast.Call) and _callee(n) == "final_answer"]
        self._constants = _constants(nodes)
        self.does_work = not finals or any(isinstance(n, _WORK) and n not in finals for n in nodes)
        self.literals: list[str] = []
        with contextlib.suppress(RecursionError, ValueError):  # too deep, or too long a number
            for final in finals:
                self.literals += self._literals(*final.args, *(k.value for k in final.keywords))

    def _literals(self, *nodes: ast.expr) -> Iterator[str]:
        """The constants that reach the answer unchanged."""
        for node in nodes:
            match node:
                case ast.Constant(value=value):
                    yield str(value)
                case ast.Name(id=name) if name in self._constants:
                    yield from self._literals(self._constants[name])
                case ast.UnaryOp(operand=inner) | ast.FormattedValue(value=inner):
                    yield from self._literals(inner)
                case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Set(elts=parts):
                    yield from self._literals(*parts)
                case ast.Dict(values=parts) | ast.JoinedStr(values=parts):
                    yield from self._literals(*parts)
                case ast.Call(args=args, keywords=keywords) if _callee(node) in _CONVERSIONS:
                    yield from self._literals(*args[:1], *(k.value for k in keywords))


def _callee(call: ast.Call) -> str | None:
    return call.func.id if isinstance(call.func, ast.Name) else None


def _constants(nodes: list[ast.AST]) -> dict[str, ast.Constant]:
    """The variables that are only ever given a literal."""
    stores = Counter(n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store)
    constants = {}
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant() as value):
                if stores[name] == 1:
                    constants[name] = value
    return constants


_NAMED_FIGURES = 10
_UNRUN_CODE = "The answer holds code that calls tools and was never run."


def warn_of_doubts(
    answer: Any, turn: Turn, conversation: Conversation, offer: Offer, session: LiveSession
) -> None:
    """`turn` is the conversation's latest, which gave the answer."""
    sources = [action.source for action in turn.actions if isinstance(action, Code)]
    code = FinalCode(sources) if sources else None
    replies = [at for at, message in enumerate(conversation.messages) if isinstance(message, Reply)]

    if turn.has_unrun_code:
        session.log.warn(_UNRUN_CODE)

    figures = _typed_figures(answer, code, session)
    # Any figure may have been read from an image.
    if figures and not any(getattr(each, "images", ()) for each in conversation.messages):
        doubted = unobserved(figures, _shown(conversation, offer, before=replies[-1]))
        if names := list(dict.fromkeys(figure.text for figure in doubted)):
            session.log.warn(_about_figures(names))

    if conversation.step < 2 or (code and code.does_work):
        return
    if _action_failed(session.log, conversation.step - 1):
        session.log.warn("The answer was given right after an action that failed.")
    elif (not code or code.literals) and _was_truncated(conversation, *replies[-2:]):
        session.log.warn("The answer was given right after an action that was truncated.")


def _typed_figures(answer: Any, code: FinalCode | None, session: LiveSession) -> list[Figure]:
    """Whatever else code passed on, it computed."""
    if code and not code.literals:
        return []
    figures = stated_figures(session.scrub(texts_in(answer)))
    if not code:
        return figures
    typed = {figure.value.copy_abs() for figure in stated_figures(texts_in(code.literals))}
    return [figure for figure in figures if figure.value.copy_abs() in typed]


def _about_figures(names: list[str]) -> str:
    listed, rest = "; ".join(names[:_NAMED_FIGURES]), len(names) - _NAMED_FIGURES
    more = f"; and {rest:,} more" if rest > 0 else ""
    return f"The answer has figures that appear in no observation, nor in the task: {listed}{more}."


def _shown(conversation: Conversation, offer: Offer, before: int) -> Iterator[str]:
    """All that the model has been told."""
    for place in range(before):
        if not isinstance(message := conversation.messages[place], Reply):
            yield conversation.cut_unread.get(place, message.text)
    yield from (line for lines in conversation.steers.values() for line in lines)
    yield offer.instructions
    yield "\n".join(f"{tool.description} {tool.parameters}" for tool in offer.tools)


def _action_failed(log: RunLog, step: int) -> bool:
    """Code that catches a `ToolError` has not failed. A batch of typed calls has, if one did."""
    journal, run = log.journal, log.run.id
    actions = journal.values(ActionRecord, ["number", "status"], run=run, step=step)
    failed = journal.total(
        CallRecord,
        run=run,
        action=[number for number, _ in actions],
        caller="direct",
        status=Not("ok"),
    )
    return bool(failed) or any(status != "ok" for _, status in actions)


def _was_truncated(conversation: Conversation, reply_at: int, next_reply_at: int) -> bool:
    """The reply was cut off, or the model saw only a part of what came of it."""
    reply = conversation.messages[reply_at]
    if isinstance(reply, Reply) and reply.finish == "length":
        return True
    return any(
        place in conversation.cut_unread
        or place in conversation.variables
        or is_cut(conversation.messages[place].text)
        for place in range(reply_at + 1, next_reply_at)
    )
