"""Calls that a model wrote into its text, where nothing runs them.

Open models do so when a server lacks the parser for their markup. Such a call is only recognised,
never made: text can also quote a call that somebody else wrote.
"""

import re
from collections.abc import Callable, Container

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
    """`fields` are those of a typed answer, which may be meant to look like a call."""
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
