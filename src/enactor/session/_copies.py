"""Code that defines a tool again, as by copying a stub from its prompt, or that imports it.

Run as it stands, a copy would hide the tool, and give None or made-up data in its place.
"""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from enactor.session._magics import without_idle_magics
from enactor.session._preflight import parse_quietly, refusal, source_lines
from enactor.session._toolbox import Toolbox
from enactor.tools import Entry, Toolset

_DEFINED = re.compile(r"\bdef[ \t]+(\w+)")
_IMPORTS_TYPED_DICT = re.compile(r"\bimport\b[\s\w,(]*?\bTypedDict\b")
_MADE_UP_MODULES = ("tools", "functions", "default_api")
_MADE_UP_IMPORT = re.compile(rf"from (?:{'|'.join(_MADE_UP_MODULES)}) import ")
_LEFT_OUT = "Your definition of {} was left out, and the real tool was used."
_HIDDEN = "Your own function {} now hides the tool of that name."
_HIDES = (
    "{} is a tool, and is already defined. Remove this definition to call the tool, or give your "
    "function another name."
)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Mended(NamedTuple):
    code: str  # no line has moved
    note: str | None = None  # for the model
    problem: str | None = None  # why it must not run


def mended(code: str, toolbox: Toolbox, *, may_hide: bool = True) -> Mended:
    """The code as it is run and recorded, without idle magics, and copies and imports of tools.

    With `may_hide`, a function with other parameters may take a tool's name, as Python allows.
    """
    code, tools = without_idle_magics(code), toolbox.tools
    if not toolbox.options.workspace:  # where such a module may well be real
        code = _without_imports_of(tools, code)
    named = {name: entry for name in _DEFINED.findall(code) if (entry := _function(tools, name))}
    if not named or (tree := parse_quietly(code)) is None:
        return Mended(code)
    lines, wrapped, left_out, notes = source_lines(code), _kept_names(tree), [], []
    for function in _top_functions(tree):
        if (entry := named.get(name := function.name)) is None or name in wrapped:
            continue
        if _is_copy(function, entry):
            left_out.append(name)
            _replace(lines, function, "pass")
        elif may_hide and not _has_its_parameters(function, entry):
            notes.append(_HIDDEN.format(name))
        else:
            return Mended(code, problem=refusal(code, function.lineno, _HIDES.format(name)))
    if left_out:
        notes.append(_LEFT_OUT.format(", ".join(left_out)))
        for node in () if _IMPORTS_TYPED_DICT.search(code) else tree.body:
            match node:
                case ast.ClassDef(bases=[ast.Name("TypedDict")]):  # it was copied with them
                    _replace(lines, node, f"{node.name} = dict")
    return Mended("".join(lines), "\n".join(notes) or None)


def _function(tools: Toolset, name: str) -> Entry | None:
    return entry if (entry := tools.find(name)) and entry.python_name == name else None


def _without_imports_of(tools: Toolset, code: str) -> str:
    """Small models make up a module for their tools, and give up when it is not found."""
    if not _MADE_UP_IMPORT.search(code) or (tree := parse_quietly(code)) is None:
        return code
    lines = source_lines(code)
    for node in reversed(tree.body):
        if node.lineno == node.end_lineno and _imports_only_tools(node, tools):
            line = lines[node.lineno - 1].encode()  # offsets count bytes
            line = line[: node.col_offset] + b"pass" + line[node.end_col_offset :]
            lines[node.lineno - 1] = line.decode()
    return "".join(lines)


def _imports_only_tools(node: ast.stmt, tools: Toolset) -> bool:
    match node:
        case ast.ImportFrom(module, names, 0) if module in _MADE_UP_MODULES:
            return all(not n.asname and (n.name == "*" or _function(tools, n.name)) for n in names)
    return False


def _top_functions(tree: ast.Module) -> Iterator[_Function]:
    waiting: list[ast.AST] = [*tree.body]
    for node in waiting:
        if isinstance(node, _Function):
            yield node
        elif not isinstance(node, ast.ClassDef | ast.expr):
            waiting += ast.iter_child_nodes(node)


def _kept_names(tree: ast.Module) -> set[str]:
    """As by `real = tool`, which comes before a wrapper of it."""
    values = (node.value for node in ast.walk(tree) if isinstance(node, ast.Assign))
    return {value.id for value in values if isinstance(value, ast.Name)}


def _is_copy(function: _Function, entry: Entry) -> bool:
    """A made-up body for a tool with effects may be a dry run, which the real one would not be."""
    if entry.tool.effect == "read":
        return _is_empty(function) or _has_its_parameters(function, entry)
    return _is_empty(function) and isinstance(function.body[0], ast.Expr)  # not a bare `pass`


def _has_its_parameters(function: _Function, entry: Entry) -> bool:
    given = function.args
    names = {each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs)}
    required = {each.python_name for each in entry.parameters if each.required}
    return required <= names <= {each.python_name for each in entry.parameters}


def _is_empty(function: _Function) -> bool:
    return all(
        isinstance(each, ast.Pass)
        or (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
        for each in function.body
    )


def _replace(lines: list[str], node: _Function | ast.ClassDef, statement: str) -> None:
    """Its own lines stay, as comments."""
    first = min(each.lineno for each in (node, *node.decorator_list)) - 1
    indent = lines[node.lineno - 1][: node.col_offset]
    for at in range(first, node.end_lineno or 0):
        lines[at] = f"{indent}{statement}  # {lines[at]}" if at == first else f"# {lines[at]}"
