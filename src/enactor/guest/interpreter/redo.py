"""Which actions need no checkpoint after them, because the last one can simply do them again.

Such an action is brief, and computes with small, plain data alone. So it runs no code but its own,
touches nothing outside the variables, and does the same each time. Any doubt means a checkpoint.
"""

import ast
import asyncio
import builtins
import gc
import io
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from operator import is_
from types import CodeType
from typing import Any

from ..cpython import raw_signal
from ..wire.frames import MAX_REDOS
from . import loop
from .compiler import CompiledAction
from .replay.patching import replace_function

_MOST_SECONDS = 0.02  # of all the actions that a rollback would do again
_BRIEF = 0.002  # seconds; a longer action gains little
_MOST_CHARS = 2000
_MOST_ITEMS = 1000
_MOST_DEPTH = 10

# No set, whose order can depend on addresses, and no bytes, whose codecs are anyone's code.
# By id, since hashing a class can run its metaclass.
_PLAIN = frozenset(map(id, (type(None), bool, int, float, str, list, tuple, dict)))
_HOLDERS = (list, tuple, dict)

# Given plain data, these give plain data.
_CONSUMERS = frozenset(
    {"all", "any", "dict", "len", "list", "max", "min", "sorted", "sum", "tuple"}
)
_FUNCTIONS = _CONSUMERS | {
    *("abs", "bin", "bool", "chr", "divmod", "float", "format", "hex", "int", "ord", "pow"),
    *("print", "repr", "round", "str"),
}
_METHODS = frozenset({*dir(str), *dir(list), *dir(dict)}) - {
    *("encode", "format", "format_map", "items", "keys", "values"),
    *(name for name in (*dir(str), *dir(list), *dir(dict)) if name.startswith("_")),
}
# What these give is not data: its text may hold an address. It must be gone through on the spot.
_ITERATORS = frozenset({"enumerate", "range", "reversed", "zip"})
_VIEWS = frozenset({"items", "keys", "values"})
_BUILTINS = _FUNCTIONS | _ITERATORS
_SYNTAX = (
    *(ast.Assign, ast.AugAssign, ast.Delete, ast.Expr, ast.If, ast.While, ast.Assert),
    *(ast.Pass, ast.Break, ast.Continue, ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare),
    *(ast.IfExp, ast.NamedExpr, ast.JoinedStr, ast.FormattedValue, ast.Subscript, ast.Slice),
    *(ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp, ast.Starred, ast.keyword),
)
_OPERATORS = (ast.expr_context, ast.operator, ast.boolop, ast.unaryop, ast.cmpop)

_SIGNALS = tuple(raw_signal.valid_signals())
_real_monotonic = time.monotonic  # from before the clocks go through the tape
_is_audited = False


def install() -> None:
    replace_function(sys, "addaudithook", _note_audit_hook)


def _note_audit_hook(stock: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    global _is_audited
    _is_audited = True  # Python cannot be asked
    stock(*args, **kwargs)


class Backlog:
    """The actions since the last checkpoint. The host keeps their code."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._builtins = {k: v for k, v in vars(builtins).items() if callable(v)}
        self._hooks = self._current_hooks()
        self._is_undisturbed = False
        self._is_open = False  # there is a checkpoint, and nothing but the backlog has run since
        self._count, self._seconds, self._collected = 0, 0.0, 0
        self._began: float | None = None  # of the running action, if it may join

    def look_around(self) -> None:
        """Before a checkpoint: after it, each object that is touched would copy its page."""
        self._is_undisturbed = not self._may_run_unbidden()

    def start_over(self) -> None:
        """A checkpoint has just been taken, of a process with one thread."""
        self._count, self._seconds, self._collected = 0, 0.0, _collected()
        self._is_open = self._is_undisturbed

    def consider(self, source: str, program: CompiledAction) -> None:
        """Before the action runs, while its variables have the values that it will find."""
        self._began = None
        if self._is_open and len(source) <= _MOST_CHARS and self._is_repeatable(program):
            self._began = _real_monotonic()

    def admit(self, has_succeeded: bool) -> bool:
        """Whether the action that has just ended joins it. If not, a checkpoint is due."""
        began, self._began = self._began, None
        if began is None or not has_succeeded:
            self._is_open = False
            return False
        seconds = _real_monotonic() - began
        self._count, self._seconds = self._count + 1, self._seconds + seconds
        self._is_open = (
            seconds <= _BRIEF
            and self._seconds <= _MOST_SECONDS
            and self._count <= MAX_REDOS
            and _collected() == self._collected  # else a finalizer may have run
        )
        return self._is_open

    def _is_repeatable(self, program: CompiledAction) -> bool:
        namespace, values, codes = self._namespace, list[Any](), [*program.parts]
        for code in codes:
            for constant in code.co_consts:
                (codes if type(constant) is CodeType else values).append(constant)
            for name in code.co_names:  # those that it rebinds too: a dropped file writes
                if name in namespace:
                    values.append(namespace[name])
                elif name not in _BUILTINS and name in vars(builtins):
                    return False
        try:
            return _is_plain(values) and all(map(_keeps_plain, program.statements))
        except RecursionError:
            return False

    def _may_run_unbidden(self) -> bool:
        """Whether the code has left something that could run in the midst of another action."""
        session_loop = loop.existing_loop()
        monitoring = getattr(sys, "monitoring", None)
        handlers = filter(callable, map(raw_signal.getsignal, _SIGNALS))
        hooks = self._current_hooks()
        return bool(
            _is_audited
            or (session_loop and (session_loop.has_callbacks() or asyncio.all_tasks(session_loop)))
            or (monitoring and any(map(monitoring.get_tool, range(6))))
            or any(handler is not signal.default_int_handler for handler in handlers)
            or len(hooks) != len(self._hooks)
            or not all(map(is_, hooks, self._hooks))
            or not all(map(is_, map(vars(builtins).get, self._builtins), self._builtins.values()))
        )

    def _current_hooks(self) -> list[object]:
        streams = (sys.stdin, sys.stdout, sys.stderr)
        layers = [*streams, *(getattr(stream, "buffer", None) for stream in streams)]
        return [
            self._namespace.get("__builtins__"),
            *(sys.gettrace(), sys.getprofile(), warnings.showwarning, warnings.formatwarning),
            *(sys.modules.get("warnings"), vars(warnings).get("_showwarnmsg_impl"), *gc.callbacks),
            *(each for layer in layers for each in getattr(layer, "__dict__", {}).values()),
        ]


@contextmanager
def as_before() -> Iterator[None]:
    """For doing actions again. What they printed has been heard, and no finalizer ran in them."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        if was_collecting:
            gc.enable()


def _collected() -> int:
    young, middle, old = gc.get_stats()
    count: int = young["collected"] + middle["collected"] + old["collected"]
    return count


def _is_plain(level: list[Any]) -> bool:
    room = _MOST_ITEMS
    for _ in range(_MOST_DEPTH):
        if not _PLAIN.issuperset(map(id, map(type, level))):
            return False
        if not (holders := [value for value in level if type(value) in _HOLDERS]):
            return True
        if (room := room - sum(map(len, holders))) < 0:
            return False
        level = gc.get_referents(*holders)
    return False


def _keeps_plain(node: ast.AST) -> bool:
    """Whether, from plain variables, it makes only plain values."""
    match node:
        case ast.Constant():
            return True
        case ast.Name(name):
            return name not in vars(builtins)
        case ast.Call(ast.Name(name)) if name in _FUNCTIONS:
            # Of several arguments, `max` would return one as it is.
            return _takes_plain(node, goes_through=name in _CONSUMERS and len(node.args) == 1)
        case ast.Call(ast.Attribute(owner, name)) if name in _METHODS:
            return _keeps_plain(owner) and _takes_plain(node, name in ("extend", "join"))
        case ast.For() | ast.comprehension():
            rest = (each for each in ast.iter_child_nodes(node) if each is not node.iter)
            return _yields_plain(node.iter) and all(map(_keeps_plain, rest))
    if isinstance(node, _SYNTAX):
        return all(map(_keeps_plain, ast.iter_child_nodes(node)))
    return isinstance(node, _OPERATORS)


def _yields_plain(node: ast.AST) -> bool:
    match node:
        case ast.GeneratorExp():
            return all(map(_keeps_plain, ast.iter_child_nodes(node)))
        case ast.Call(ast.Name(name)) if name in _ITERATORS:
            return _takes_plain(node, goes_through=True)
        case ast.Call(ast.Attribute(owner, name), [], []) if name in _VIEWS:
            return _keeps_plain(owner)
    return _keeps_plain(node)


def _takes_plain(call: ast.Call, goes_through: bool) -> bool:
    check = _yields_plain if goes_through else _keeps_plain
    return all(map(check, call.args)) and all(map(_keeps_plain, call.keywords))
