"""Reading a reply: which actions does it ask for? The same reply always reads the same."""

import json
import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

from enactor._text import nearest
from enactor._user_text import without_repeats
from enactor.agent import _feedback as feedback
from enactor.agent._prompts import CALL_TOOL, RUN_PYTHON, RUN_SHELL
from enactor.gate import Refusal, Request
from enactor.guest.wire.skills import READ
from enactor.guest.wire.values import MAX_DEPTH, is_too_deep
from enactor.models import (
    Reply,
    ToolCall,
    find_actions,
    unfence,
    without_call_markup,
    without_thoughts,
)
from enactor.session import Style
from enactor.tools import Toolset


def visible_text(text: str) -> str:
    return without_thoughts(text).strip()


_MARKUP = re.compile(
    r"""
      <(?:\w+:)?(?:tool_?calls?|function_calls?|tool_use)>          # Hermes, Qwen, GLM, Nemotron
        \s*+(?:[{\[<`]|[\w.-]++\s*[\n<({]|\Z)
    | <function[=\ ]["'\w.=\ -]++>? \s*+[{<]                        # Llama, Qwen Coder
    | <(?:\w+:)?invoke\ name=
    | <\|(?:python_tag|python_start|action_start|tool_calls?(?:_\w+)?)\|?>(?!\ [a-z]++\ )
    | <start_function_call>                                         # Gemma
    | \[TOOL_(?:CALLS|REQUEST)\]\s*+(?:[\[{]|[\w.-]++\s*+[\[{])     # Mistral
    | \bto=functions\.\w | (?:<\|channel\|>\w++|commentary)\s++to=  # harmony
    | <\s?[|\uff5c]\s?(?:tool[\u2581_\ ]calls?[\u2581_\ ]begin|DSML)  # DeepSeek
    | ```tool_(?:code|calls?)\b
    """,
    re.VERBOSE | re.IGNORECASE,
)
_QUOTED = re.compile(r"```(?!tool_).*?```|`[^`\n]++`", re.DOTALL)
_FENCE = re.compile(r"\A```\w*+|```\Z")

_ARGUMENT_KEYS = (
    "arguments",
    "parameters",
    "args",
    "params",
    "input",
    "tool_input",
    "action_input",
)
_ARGUMENTS = rf"""["'](?:{"|".join(_ARGUMENT_KEYS)})["']\s*+:"""
_NAME_KEYS = "name|tool|tool_name|function|action|recipient_name"
_NAME = rf"""["'](?:{_NAME_KEYS})["']\s*+:\s*+["']([\w.-]++)["']"""
_LABELS = r"""(?:\s*+,\s*+["'](?:id|type)["']\s*+:\s*+["'][\w-]*+["'])*"""
_SCHEMA = r"""\s*+\{\s*+["']type["']\s*+:\s*+["']object["']"""  # so it describes the tool
_NAME_FIRST = re.compile(rf"{_NAME}{_LABELS}\s*+,\s*+{_ARGUMENTS}(?!{_SCHEMA})")
_NAME_LAST = re.compile(rf"""[}}"']\s*+,\s*+{_NAME}{_LABELS}\s*+\}}""")
_NAME_ALONE = re.compile(rf"\A\{{\s*+{_NAME}\s*+\}}\Z")
_PYTHONIC = re.compile(r"\A\[?([\w.]++)\(.*\)\]?\Z", re.DOTALL)
_REACT = re.compile(r"^Action: *+([\w.-]++)\s++Action Input:", re.MULTILINE)
_NEARBY = 200  # characters after a tag, within which its tool is named


def is_written_call(text: str, is_tool: Callable[[str], bool], fields: Container[str]) -> bool:
    """Open models write calls as text when a server lacks the parser for their markup.

    Such a call is only recognised, never made: text can also quote one that somebody else wrote.
    `fields` are those of a typed answer, which may be meant to look like a call.
    """
    if _MARKUP.search(_QUOTED.sub("", text)):
        return True
    # Quoted markup is an example, unless it calls one of this agent's tools.
    names = [
        word
        for tag in _MARKUP.finditer(text)
        for word in re.findall(r"""["'=.\]>]([\w-]++)""", text[tag.start() : tag.end() + _NEARBY])
    ]
    names += _REACT.findall(text) + _PYTHONIC.findall(text)
    if not any(key in fields for key in _ARGUMENT_KEYS):
        names += _NAME_FIRST.findall(text)
        names += _NAME_LAST.findall(text) if re.search(_ARGUMENTS, text) else ()
    if not fields:
        names += _NAME_ALONE.findall(_FENCE.sub("", text).strip())
    return any(is_tool(name) or is_tool(name.removeprefix("functions.")) for name in names)


_NAMESPACE = re.compile(r"\A(?:functions?|tools?|default_api)[.:/]|:\d+\Z")
_TOO_DEEP = f"The arguments are nested more than {MAX_DEPTH} deep."


@dataclass(frozen=True)
class Code:
    source: str
    call: ToolCall | None  # None for a block in the reply's text


@dataclass(frozen=True)
class Batch:
    """Typed calls that stand next to each other in the reply. They run concurrently."""

    calls: list[ToolCall] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)


@dataclass(frozen=True)
class Turn:
    actions: list[Code | Batch] = field(default_factory=list)
    answer: str | None = None
    fault: str = ""  # why nothing in the reply can be used
    has_unrun_code: bool = False  # in the answer, and it calls tools


def read_turn(reply: Reply, style: Style, tools: Toolset, has_shell: bool = False) -> Turn:
    is_cut_off = reply.finish == "length"
    if reply.finish == "malformed":
        return Turn(fault=feedback.MALFORMED)
    if reply.calls:
        actions = _plan(reply, style, tools, has_shell)
        return _whole_reads(actions, tools) if is_cut_off else Turn(actions)
    if style == "text":
        found = find_actions(reply.text, is_cut_off)
        if found.unfinished:
            return Turn(fault=feedback.CUT_OFF)
        if found.blocks:
            return Turn([Code(block, None) for block in found.blocks])
    if answer := visible_text(reply.text):
        return Turn(answer=answer)
    return Turn(fault=feedback.CUT_OFF if is_cut_off else feedback.EMPTY_REPLY)


def _plan(reply: Reply, style: Style, tools: Toolset, has_shell: bool) -> list[Code | Batch]:
    actions: list[Code | Batch] = []
    for call in reply.calls:
        name = _meant_name(call.name, tools)
        request = Request("direct", name, [], {})
        try:
            request.kwargs = _parse(call.arguments)
            if style != "direct" and name == RUN_PYTHON.name:
                actions.append(Code(_source(request.kwargs), call))
                continue
            if style != "direct" and has_shell and name == RUN_SHELL.name:
                actions.append(Code(_shell_source(request.kwargs), call))
                continue
            if style != "direct" and not tools.find(name):
                _refuse_if_misspelt(name, style, tools)
            reads_skill = name == READ and any(each.name == READ for each in tools.builtins)
            if style == "text" or (style == "code" and not reads_skill):
                raise Refusal("invalid", f"{name} is not a typed tool. Call it in Python code.")
            if name == CALL_TOOL.name:  # the gate sees only the real tool
                request.name = _meant_name(_wrapped_name(request.kwargs), tools)
                request.kwargs = _wrapped_arguments(request.kwargs)
        except Refusal as refusal:
            request.refusal = refusal
        if not actions or not isinstance(batch := actions[-1], Batch):
            actions.append(batch := Batch())
        batch.calls.append(call)
        batch.requests.append(request)
    return actions


def _whole_reads(actions: list[Code | Batch], tools: Toolset) -> Turn:
    """What runs of a reply that was cut off. A model that is only told so sends the same again.

    Its last call can still parse, and hold half a value. Its writes are half of a plan.
    """
    batch = Batch()
    for action in actions:
        if isinstance(action, Batch):
            batch.calls.extend(action.calls)
            batch.requests.extend(action.requests)
        elif action.call:
            batch.calls.append(action.call)
            batch.requests.append(Request("direct", RUN_PYTHON.name, [], {}))
    for request in batch.requests:
        entry = tools.find(request.name)
        if request is batch.requests[-1] or not (entry and entry.tool.effect == "read"):
            request.refusal = Refusal("invalid", feedback.CALL_CUT_OFF)
    if all(request.refusal for request in batch.requests):
        return Turn(fault=feedback.CUT_OFF)
    return Turn([batch])


def _meant_name(name: str, tools: Toolset) -> str:
    """Without what a chat template puts around it. A name that is merely near is never taken."""
    bare = without_call_markup(name)
    for spelling in (name, bare, _NAMESPACE.sub("", bare)):
        if spelling in (RUN_PYTHON.name, RUN_SHELL.name, CALL_TOOL.name) or tools.find(spelling):
            return spelling
    return name


def _refuse_if_misspelt(name: str, style: Style, tools: Toolset) -> None:
    """The gate suggests typed tools. It knows nothing of run_python, nor of what is on offer."""
    own = [] if style == "text" else nearest(name, [RUN_PYTHON.name])
    if style == "hybrid":
        meant, where = own and own + tools.nearest(name, "direct"), ""
    else:
        meant, where = own or tools.nearest(name, "code"), "" if own else ", in Python code"
    if meant:
        hint = f"Did you mean {', '.join(meant)}{where}?"
        raise Refusal("invalid", f"There is no tool named {name[:100]!r}. {hint}")


def _parse(text: str) -> dict[str, Any]:
    try:
        # Not strict: models put raw line breaks in strings, and their meaning is plain.
        arguments = json.loads(
            text.strip() or "{}", strict=False, object_pairs_hook=without_repeats
        )
    except RecursionError:
        raise Refusal("invalid", _TOO_DEEP) from None
    except ValueError as error:
        cause = str(error).partition("; use sys.set_int")[0]  # which a model cannot
        raise Refusal("invalid", f"The arguments are not valid JSON: {cause}.") from None
    is_nested = isinstance(arguments, str) and arguments.lstrip().startswith(("{", '"'))
    return _parse(arguments) if is_nested else _as_object(arguments)


def _as_object(arguments: object) -> dict[str, Any]:
    if arguments is None:
        return {}
    if isinstance(arguments, str):
        raise Refusal("invalid", "The arguments must be a JSON object, not a string: no quotes.")
    if not isinstance(arguments, dict):
        raise Refusal("invalid", "The arguments must be a JSON object.")
    if is_too_deep(arguments):
        raise Refusal("invalid", _TOO_DEEP)
    return arguments


def _wrapped_name(wrapper: dict[str, Any]) -> str:
    name = wrapper.get("name")
    if not isinstance(name, str) or not wrapper.keys() <= {"name", "arguments"}:
        raise Refusal("invalid", 'call_tool takes {"name": "<tool>", "arguments": {...}}.')
    return name


def _wrapped_arguments(wrapper: dict[str, Any]) -> dict[str, Any]:
    arguments = wrapper.get("arguments")
    # Where a schema names no fields, some models send the object as JSON text.
    return _parse(arguments) if isinstance(arguments, str) else _as_object(arguments)


def _shell_source(arguments: dict[str, Any]) -> str:
    """As code, it is confined, limited, journalled and replayed like any other action."""
    if arguments.keys() != {"command"} or not isinstance(arguments["command"], str):
        raise Refusal("invalid", 'run_shell takes one argument: {"command": "<shell command>"}.')
    return f"run_shell({arguments['command']!r}, capture=False)"


def _source(arguments: dict[str, Any]) -> str:
    if arguments.keys() != {"code"} or not isinstance(arguments["code"], str):
        raise Refusal("invalid", 'run_python takes one argument: {"code": "<Python source>"}.')
    return unfence(arguments["code"])
