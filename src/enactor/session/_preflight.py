"""Refuses an action that is certain to fail, before any of its calls has an effect.

Only what the action's top level evaluates unconditionally is checked, and every doubt is settled
by letting it run. The source is only parsed; nothing here executes it.
"""

import ast
import builtins as python_builtins
import keyword
import re
import symtable
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from enactor._text import clip, nearest
from enactor.tools import Entry

# The guest may be another version of Python, or may have been started with other options.
_PYTHON_NAMES = frozenset(vars(python_builtins)) | {
    *("_", "copyright", "credits", "exit", "help", "license", "quit"),
    *("ImportCycleError", "PythonFinalizationError", "frozendict", "sentinel"),
}
# Code without these leaves nothing behind that could run in a later action.
_LASTING_KEYWORDS = frozenset({"class", "def", "for", "global", "import", "lambda"})
_PLAIN_KEYWORDS = frozenset(keyword.kwlist) - _LASTING_KEYWORDS
_ASSIGNED = re.compile(r"^(\w++) *+=(?!=)", re.MULTILINE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")
_WORD = re.compile(r"\b[^\W\d]\w*")
_KEEPS_ERRORS = re.compile(
    r"\b(?:try|with|as_completed|create_task|ensure_future|return_exceptions|shield|wait)\b"
)
_ASYNC = re.compile(r"\b(?:async|await)\b[ \t]*")

_FILENAME = "<preflight>"
_MAX_CHARS = 200_000
_MAX_FSTRING_WORK = 10**9  # CPython rescans an f-string for each of its fields
_MAY_WARN = re.compile(r"\\|\d\.?[a-zA-Z]|0[xX]")  # as "\d" and `1if x else 2` do
_MAX_NAME = 80
_MAX_LINE = 200

# Words that can end an action without an error. So can a module that is not known to be quiet.
_EXITS = frozenset(
    {"SystemExit", "_exit", "exit", "final_answer", "quit"}
    | {"execl", "execle", "execlp", "execlpe", "execv", "execve", "execvp", "execvpe"}
)
_QUIET_MODULES = (
    sys.stdlib_module_names - {"argparse", "optparse", "signal", "site", "timeit", "unittest"}
) | {
    *("PIL", "bs4", "dateutil", "httpx", "matplotlib", "numpy", "openpyxl", "pandas", "polars"),
    *("pydantic", "requests", "scipy", "seaborn", "sklearn", "sympy", "yaml"),
}

# The ways to a namespace. With one in hand, code can define any name and hide any exit.
_DYNAMIC_NAMES = frozenset(
    {"__builtins__", "__import__", "breakpoint", "eval", "exec", "globals", "locals", "vars"}
)
_DYNAMIC_ATTRIBUTES = frozenset(
    {"__builtins__", "__code__", "__globals__", "__self__", "__subclasses__", "modules"}
    | {"f_builtins", "f_globals", "f_locals", "get_objects", "get_referrers", "getmodule"}
)
_DYNAMIC_MODULES = frozenset(
    {"__main__", "builtins", "cProfile", "code", "ctypes", "doctest", "gettext", "importlib"}
    | {"pdb", "pkgutil", "profile", "pydoc", "runpy", "trace"}
)
_DYNAMIC_WORDS = _DYNAMIC_NAMES | _DYNAMIC_ATTRIBUTES | {"builtins"}
_POWERFUL_MODULES = frozenset({"os", "sys"})  # dynamic when passed around, as to `getattr`
_WATCHED = _EXITS | _DYNAMIC_WORDS | _POWERFUL_MODULES

_USUAL_IMPORTS = {
    **{name: f"import {name}" for name in (*sys.stdlib_module_names, "numpy", "pandas")},
    **{name: f"from collections import {name}" for name in ("Counter", "defaultdict")},
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "plt": "import matplotlib.pyplot as plt",
    "Decimal": "from decimal import Decimal",
    "Path": "from pathlib import Path",
}


class Preflight:
    """The checker of one session. It must see every action that runs, in order."""

    def __init__(self, tools: Mapping[str, Entry], builtins: Collection[str]) -> None:
        self._tools = tools
        self._builtins = _PYTHON_NAMES.union(builtins)
        # These only grow more cautious, so an action that was undone needs no forgetting.
        self._is_dynamic = False
        self._holds_exit = False  # some value of the session may end the action that uses it
        self._bound_late: set[str] = set()  # names that a function or a generator may yet bind

    @property
    def memory(self) -> list[Any]:
        """What it has learnt, as plain data. Setting it adds to that."""
        return [self._is_dynamic, self._holds_exit, sorted(self._bound_late)]

    @memory.setter
    def memory(self, learnt: list[Any]) -> None:
        self._is_dynamic |= learnt[0]
        self._holds_exit |= learnt[1]
        self._bound_late.update(learnt[2])

    def set_tools(self, tools: Mapping[str, Entry], builtins: Collection[str] = ()) -> None:
        self._tools, self._builtins = tools, self._builtins.union(builtins)

    def check(self, code: str, variables: Mapping[str, str]) -> str | None:
        """The error to show in place of running `code`, if any. `variables` gives type names."""
        if self._is_dynamic or self._is_trivial(code, variables):
            return None
        if (tree := parse_quietly(code)) is None:  # it may still run, on a newer Python
            words = set(_WORD.findall(code))
            self._is_dynamic = not words.isdisjoint({"global", *_DYNAMIC_WORDS})
            self._holds_exit |= "def" in words and not words.isdisjoint(_EXITS)
            return None
        self._learn(tree)
        if self._is_dynamic or (bound := _bound_names(code)) is None:
            return None
        own = {*variables, *bound, *self._bound_late}
        # In asynchronous code a tool's error may wait for an `await`, and be handled there.
        may_defer = ("await" in code or "asyncio" in code) and _KEEPS_ERRORS.search(code)
        for node in self._certain(tree.body, own):
            match node:
                case ast.Name(id=name, ctx=ast.Load()) if name not in own and self._lacks(name):
                    candidates = chain(self._tools, self._builtins, variables, bound)
                    return refusal(code, node.lineno, _undefined(name, candidates, variables))
                case ast.Call(func=ast.Name(id=name)) if name in self._tools and name not in own:
                    tool = self._tools[name]
                    if not may_defer and (problem := _misfit(node, tool)):
                        error = f"ToolError: {name}() {problem}\n{_signature(name, tool)}"
                        return refusal(code, node.lineno, error)
        return None

    def _is_trivial(self, code: str, variables: Mapping[str, str]) -> bool:
        """Whether the words alone show that there is nothing to refuse or to remember."""
        if not code.isascii():  # Python normalizes identifiers, so spelling proves nothing
            return False
        unknown: set[str] = set()
        for word in _WORD.findall(code):
            if word in self._tools or word in _WATCHED:
                return False
            if not (word in variables or word in _PLAIN_KEYWORDS or word in self._builtins):
                unknown.add(word)
        return not unknown or (
            unknown.isdisjoint(_LASTING_KEYWORDS) and unknown.issubset(_ASSIGNED.findall(code))
        )

    def _lacks(self, name: str) -> bool:
        # Dunders vary with the version of Python.
        return not (name.startswith("__") or name in self._builtins or name in self._tools)

    def _learn(self, tree: ast.Module) -> None:
        for parent in ast.walk(tree):
            match parent:
                case ast.Global(names=names):
                    self._bound_late.update(names)
                case ast.NamedExpr(target=target):
                    self._bound_late.add(target.id)
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda() | ast.GeneratorExp():
                    self._holds_exit = self._holds_exit or any(map(_is_exit, ast.walk(parent)))
            for node in ast.iter_child_nodes(parent):
                self._is_dynamic |= _is_dynamic(node, parent)
                self._holds_exit |= _is_exit(node) and not _exits_at_once(node, parent)

    def _certain(self, body: Sequence[ast.stmt], own: Collection[str]) -> Iterator[ast.AST]:
        """What is evaluated for certain, unless the action has failed before."""

        def may_exit(root: ast.AST) -> bool:
            return any(
                _is_exit(node)
                or (self._holds_exit and isinstance(node, ast.Name) and node.id in own)
                for node in ast.walk(root)
            )

        for statement in body:
            pending = _evaluated(statement)[::-1]
            if any(map(may_exit, pending)):
                return
            while pending:
                yield (node := pending.pop())
                pending += _evaluated(node)[::-1]
            if may_exit(statement):
                return


def parse_quietly(code: str) -> ast.Module | None:
    """The tree of `code`, with no warning, or None if it is invalid or too dear to parse."""
    return tree if isinstance(tree := _parse(code), ast.Module) else None


def faulty_line(code: str) -> int:
    """The number of the line with a syntax error, or 0."""
    return (error.lineno or 0) if isinstance(error := _parse(code), SyntaxError) else 0


def _parse(code: str) -> ast.Module | SyntaxError | None:
    if len(code) > _MAX_CHARS or code.count("{") * len(code) > _MAX_FSTRING_WORK:
        return None
    if _MAY_WARN.search(code):
        # Unlike `catch_warnings`, a filter for our own file name is safe among threads.
        warnings.filterwarnings("ignore", module=_FILENAME)
    try:
        return ast.parse(code, _FILENAME)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError):
        return None


def _bound_names(code: str) -> list[str] | None:
    """The names that the top level binds anywhere, or None if that cannot be told."""
    try:  # `symtable` has no flag that allows a top-level `await`
        table = symtable.symtable(_ASYNC.sub("", code), _FILENAME, "exec")
    except (SyntaxError, RecursionError, MemoryError):
        return None
    if len(table.get_children()) * len(table.get_identifiers()) > 10**6:  # the cost of the symbols
        return None
    return [s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()]


def _evaluated(node: ast.AST) -> list[ast.AST]:
    """The parts of `node` that are evaluated in its own scope whenever it is."""
    match node:
        case ast.Expr(ast.Call(ast.Name() | ast.Attribute(ast.Name()) as function) as call):
            return [*call.args, *call.keywords] if _is_exit(function) else [call]
        case ast.If(first) | ast.While(first) | ast.IfExp(first) | ast.Assert(first):
            return [first]
        case ast.For(iter=first) | ast.Match(first) | ast.BoolOp(values=[first, *_]):
            return [first]
        case ast.With(items=[item, *_]):  # a context manager may swallow any later error
            return [item.context_expr]
        case ast.AnnAssign(value=value) if value:
            return [value]
        case ast.Compare():
            return [node.left, node.comparators[0]]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return [node.generators[0].iter]
        case ast.Expr() | ast.Assign() | ast.AugAssign() | ast.Raise() | ast.keyword() | ast.expr():
            return [] if isinstance(node, ast.Lambda) else list(ast.iter_child_nodes(node))
    return []


def _is_exit(node: ast.AST) -> bool:
    match node:
        case ast.Name(word) | ast.Attribute(attr=word) | ast.alias(word) | ast.Constant(str(word)):
            return word in _EXITS
    return not _imported_modules(node) <= _QUIET_MODULES


def _exits_at_once(node: ast.AST, parent: ast.AST) -> bool:
    if isinstance(node, ast.Name) and node.id == "SystemExit":
        return isinstance(parent, ast.Raise)
    return isinstance(parent, ast.Call) and parent.func is node


def _imported_modules(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Import):
        return {alias.name.partition(".")[0] for alias in node.names}
    return {(node.module or "").partition(".")[0]} if isinstance(node, ast.ImportFrom) else set()


def _is_dynamic(node: ast.AST, parent: ast.AST) -> bool:
    match node:
        case ast.Name(id="vars") if isinstance(parent, ast.Call) and parent.func is node:
            return not parent.args or isinstance(parent.args[0], ast.Starred)
        case ast.Name(id=name) if name in _POWERFUL_MODULES:
            return not isinstance(parent, ast.Attribute) or parent.attr == "__dict__"
        case ast.Name(id=name):
            return name in _DYNAMIC_NAMES
        case ast.Attribute(attr=name):
            return name in _DYNAMIC_ATTRIBUTES
        case ast.alias(name=name, asname=other):
            renames_module = name in _POWERFUL_MODULES and other is not None
            return name == "*" or name in _DYNAMIC_ATTRIBUTES or renames_module
        case ast.Import() | ast.ImportFrom():
            return not _imported_modules(node).isdisjoint(_DYNAMIC_MODULES)
        case ast.Constant(value=str(text)):  # as given to `getattr` or `mock.patch`
            return text.startswith(("builtins.", "__main__.")) or (
                text in _DYNAMIC_ATTRIBUTES and isinstance(parent, ast.Call)
            )
    return False


def _misfit(call: ast.Call, tool: Entry) -> str | None:
    """Why the tool would refuse `call`, whatever the values of its arguments."""
    if tool.takes_one_dict and len(call.args) == 1 and not call.keywords:
        return None
    parameters = tool.parameters
    positionals = sum(not isinstance(argument, ast.Starred) for argument in call.args)
    keywords = [each.arg for each in call.keywords if each.arg]
    if positionals > len(parameters):
        return f"takes at most {len(parameters)} positional arguments but got {positionals}"
    by_keyword = {each.name: each for each in parameters}
    by_keyword |= {each.python_name: each for each in parameters}
    given = {each.name for each in parameters[:positionals]}
    for word in keywords:
        if parameter := by_keyword.get(word):
            if parameter.name in given:
                return f"got multiple values for argument {word!r}"
            given.add(parameter.name)
        elif not tool.accepts_extra:
            hint = _suggest(word, (each.python_name for each in parameters), cutoff=0.4)
            return f"got an unexpected keyword argument {clip(word, _MAX_NAME)!r}{hint}"
    unpacks = positionals + len(keywords) < len(call.args) + len(call.keywords)
    missing = [each.python_name for each in parameters if each.required and each.name not in given]
    if unpacks or not missing:
        return None
    noun = "argument" if len(missing) == 1 else "arguments"
    return clip(f"is missing the required {noun} {', '.join(map(repr, missing))}", _MAX_LINE)


def _signature(name: str, tool: Entry) -> str:
    shown = [each.python_name + ("" if each.required else "=...") for each in tool.parameters]
    return f"Signature: {name}({', '.join([*shown, '**extra'] if tool.accepts_extra else shown)})"


def _undefined(name: str, candidates: Iterable[str], variables: Mapping[str, str]) -> str:
    error = f"NameError: name {clip(name, _MAX_NAME)!r} is not defined"
    error += _suggest(name, candidates, cutoff=0.8 if name in _USUAL_IMPORTS else 0.6)
    if statement := _USUAL_IMPORTS.get(name):
        error += f"{'' if error.endswith('?') else '.'} Did you forget `{statement}`?"
    elif name in ("display", "get_ipython"):
        error += f"{'' if error.endswith('?') else '.'} This is no notebook: use print() or show()."
    newest = list(variables.items())[-30:]
    shown = [f"{clip(each, _MAX_NAME)} ({clip(kind, _MAX_NAME)})" for each, kind in newest]
    if hidden := len(variables) - len(shown):
        shown.append(f"and {hidden} more")
    return f"{error}\nLive variables: {', '.join(shown) or 'none'}"


def _suggest(name: str, candidates: Iterable[str], cutoff: float) -> str:
    names = (each for each in islice(candidates, 2000) if len(each) <= _MAX_NAME)
    meant = nearest(name[:_MAX_NAME], names, cutoff=cutoff)
    return f". Did you mean: {meant[0]!r}?" if meant else ""


def source_lines(code: str) -> list[str]:
    """With their ends, and as Python counts them."""
    return _LINE.findall(code)


def refusal(code: str, number: int, error: str) -> str:
    line = clip(source_lines(code)[number - 1].strip(), _MAX_LINE)
    return (
        f'Traceback (most recent call last):\n  File "<action>", line {number}\n    {line}\n'
        f"{error}\n"
        "Nothing ran: this was found before the action started. Fix it and send it all again."
    )
