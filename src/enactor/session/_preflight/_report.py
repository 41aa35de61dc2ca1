"""The text that tells the model what is wrong and what it may have meant."""

import re
import sys
from collections.abc import Collection, Iterable, Mapping
from itertools import chain, islice

from enactor._spelling import nearest
from enactor._text import clip

from ._faults import BadCall, Fault, Signature, UndefinedName

_MAX_VARIABLES = 30
_MAX_CANDIDATES = 2000
_MAX_NAME = 80
_MAX_LINE = 200
_USUAL_IMPORTS = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "plt": "import matplotlib.pyplot as plt",
    "numpy": "import numpy",
    "pandas": "import pandas",
    "Counter": "from collections import Counter",
    "Decimal": "from decimal import Decimal",
    "Path": "from pathlib import Path",
    "defaultdict": "from collections import defaultdict",
}


def report(
    fault: Fault,
    code: str,
    variables: Mapping[str, str],
    tools: Mapping[str, Signature],
    builtins: Collection[str],
) -> str:
    if isinstance(fault, UndefinedName):
        candidates = chain(tools, builtins, variables, *fault.in_scope)
        explanation = [_explain_name(fault.name, candidates), _list_variables(variables)]
    else:
        explanation = _explain_call(fault, tools[fault.tool])
    line = re.split(r"\r\n?|\n", code)[fault.line - 1]
    return "\n".join(
        [
            "Traceback (most recent call last):",
            f'  File "<action>", line {fault.line}',
            f"    {clip(line.strip(), _MAX_LINE)}",
            *explanation,
            "Nothing ran: this was found before the action started. Fix it and send it all again.",
        ]
    )


def _explain_name(name: str, candidates: Iterable[str]) -> str:
    error = f"NameError: name {clip(name, _MAX_NAME)!r} is not defined"
    statement = f"import {name}" if name in sys.stdlib_module_names else _USUAL_IMPORTS.get(name)
    forgot = f". Did you forget `{statement}`?" if statement else ""
    hint = _suggest(name, candidates, cutoff=0.8 if statement else 0.6)
    return error + (hint + forgot.removeprefix(".") if hint else forgot)


def _explain_call(fault: BadCall, signature: Signature) -> list[str]:
    parameters = signature.parameters
    error = f"ToolError: {fault.tool}() {clip(fault.problem, _MAX_LINE)}"
    if fault.unknown_keyword:
        error += _suggest(fault.unknown_keyword, (each.python_name for each in parameters), 0.4)
    shown = [each.python_name + ("" if each.required else "=...") for each in parameters]
    if signature.accepts_extra:
        shown.append("**extra")
    return [error, f"Signature: {fault.tool}({', '.join(shown)})"]


def _suggest(name: str, candidates: Iterable[str], cutoff: float) -> str:
    names = (each for each in islice(candidates, _MAX_CANDIDATES) if len(each) <= _MAX_NAME)
    meant = nearest(name[:_MAX_NAME], names, cutoff=cutoff)
    return f". Did you mean: {meant[0]!r}?" if meant else ""


def _list_variables(variables: Mapping[str, str]) -> str:
    newest = list(variables.items())[-_MAX_VARIABLES:]
    shown = [f"{clip(name, _MAX_NAME)} ({clip(kind, _MAX_NAME)})" for name, kind in newest]
    if hidden := len(variables) - len(shown):
        shown.append(f"and {hidden} more")
    return f"Live variables: {', '.join(shown) or 'none'}"
