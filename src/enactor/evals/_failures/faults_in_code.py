"""The class of a piece of code that failed, from its status and the type of its exception."""

import ast
import collections
import errno
import functools
import itertools
import math
import re
import statistics
import sys

from enactor.agent import TracedAction
from enactor.evals._results import Failure
from enactor.session import parse_quietly

# Frames are indented, so the first line that is not was written by Python, and names the
# exception that began the chain. All that follows may be a message, which anyone can write.
_EXCEPTION = re.compile(r"^(?P<type>[\w.<>]+)(?:: (?P<message>.*))?$", re.MULTILINE)
_FIRST_IN_GROUP = re.compile(r"^ +\+-\+-+ 1 -+\n", re.MULTILINE)
_GROUP_MARGIN = re.compile(r"^ +\| ", re.MULTILINE)
_UNDEFINED = re.compile(r"name '(\w+)'")
_REFUSALS = (errno.EAFNOSUPPORT, errno.ENETUNREACH, errno.EROFS, errno.EFBIG, errno.ENOSPC)
_REFUSED = tuple(f"[Errno {number}]" for number in _REFUSALS)
_HIDDEN_FILE = "[Errno 2] No such file or directory: '/"  # the host's files seem not to exist
_IMPORTABLE = sys.stdlib_module_names.union(
    *map(dir, (collections, functools, itertools, math, statistics)), ("date", "timedelta")
)
_KILLS: dict[str, tuple[Failure, str]] = {
    "timeout": ("infinite_loop", "the code did not end within its time limit."),
    "memory": ("sandbox_denial", "the code went over the sandbox's memory limit."),
    "crashed": ("malformed_code", "the code crashed its interpreter."),
}


def code_failure(action: TracedAction) -> tuple[Failure, str] | None:
    """None if the code did not fail, or if a failed call is the whole story."""
    if action.status != "error":
        return _KILLS.get(action.status)
    kind, message = _first_exception(action.error or "")
    if kind == "ToolError" and any(call.status != "ok" for call in action.calls):
        return None
    what = f"the code failed with {kind}{message and ': '}{message}"
    return _failure(kind, message, action.code or ""), what


def _first_exception(traceback: str) -> tuple[str, str]:
    if traceback.startswith("  + Exception Group"):
        traceback = _GROUP_MARGIN.sub("", _FIRST_IN_GROUP.split(traceback, maxsplit=1)[-1])
    found = _EXCEPTION.search(traceback)
    return (found["type"], found["message"] or "") if found else ("an error", "")


def _failure(kind: str, message: str, code: str) -> Failure:
    match kind:
        case "NameError" | "UnboundLocalError":
            name = _UNDEFINED.match(message)
            return "wrong_tool" if name and _is_used_as_tool(name[1], code) else "unknown_variable"
        case "ToolError":  # the call was refused before it reached the gate
            return "bad_arguments"
        case "RecursionError":
            return "infinite_loop"
        case "PermissionError" | "socket.gaierror":
            return "sandbox_denial"
        case "OSError" | "FileNotFoundError" if message.startswith((*_REFUSED, _HIDDEN_FILE)):
            return "sandbox_denial"
    return "malformed_code"


def _is_used_as_tool(name: str, code: str) -> bool:
    """It is called, and is no class, forgotten import or function of the program's own."""
    if name[0].isupper() or name in _IMPORTABLE:
        return False
    nodes = list(ast.walk(tree)) if (tree := parse_quietly(code)) else []
    functions = (n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
    callees = (node.func for node in nodes if isinstance(node, ast.Call))
    return name not in functions and any(isinstance(f, ast.Name) and f.id == name for f in callees)
