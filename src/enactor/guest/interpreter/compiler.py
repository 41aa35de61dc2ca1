"""From an action's source to code objects, rewritten so that tools work with or without `await`.

Each change wraps an expression in a call of one of the `Hooks`, and gives the new nodes the
position of the old, so that line numbers and carets stay true.
"""

import __future__

import ast
import builtins
import io
import linecache
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from inspect import CO_COROUTINE, isawaitable
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar

from .. import cpython
from .combinators import finished, is_combinator
from .pending import PendingCall, settled
from .positions import AsyncPositions, SyntaxIndex, called_name
from .prediction import LOOPS
from .tools import Toolbox

HOOKS_NAME = "__enactor__"  # a builtin; the closing underscores keep classes from mangling it

_MUTATORS = frozenset(
    {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "update"}
)

_WORD = re.compile(r"\w+")
_UNCALLED_WORD = re.compile(r"\b\w+\b(?!\()")
_NEEDS_TREE = re.compile(r"^ |[\n.]| = |:=|for")
_BARE_EXCEPT = re.compile(r"except\W*:")
_CATCH_ALLS = frozenset({"BaseException", "SystemExit"})
_TRIGGERS = _CATCH_ALLS | {"async", "asyncio", "await", "create_task", "gather"}

_OWN_FUNCTIONS = frozenset({"final_answer", "run_shell", "show"})
_PYTHON_FUNCTIONS = frozenset(name for name, value in vars(builtins).items() if callable(value))

FILENAME_PREFIX = "<action "
SKILL_PREFIX = "<skill "


class _Unawaited(NamedTuple):
    """Tells a call that `suspending` started from a value that some other callee returned."""

    call: PendingCall


class Hooks:
    """What rewritten code calls. The rewrite only guesses; these decide, on the actual objects."""

    def __init__(self, toolbox: Toolbox, namespace: Mapping[str, object]) -> None:
        self._toolbox = toolbox
        self._namespace = namespace
        self.stop_if_answered = toolbox.stop_if_answered

    def awaitable(self, operand: Any) -> Any:
        """The operand of `await`."""
        return operand if isawaitable(operand) else finished(operand)

    def starting(self, callee: Any) -> Any:
        """A callee in async position."""
        return self._toolbox.starter(callee) or callee

    def receiving(self, callee: Any) -> Any:
        """A callee that was taken for one of asyncio's helpers. Any other gets plain results."""
        if is_combinator(callee):
            return callee
        return lambda *args, **kwargs: callee(*map(settled, args), **settled(kwargs))

    def suspending(self, callee: Any) -> Any:
        """A callee in an `async def`, with no `await`. Its result goes to `resumed`."""
        start = self._toolbox.starter(callee)
        if start is None:
            return callee
        return lambda *args, **kwargs: _Unawaited(start(*args, **kwargs))

    def resumed(self, result: Any) -> Any:
        return result.call if type(result) is _Unawaited else finished(result)

    def looping(self, items: Any, line: int, column: int) -> Any:
        """What the loop at that place goes through, if it may call a tool that can run ahead."""
        lookahead, caller = self._toolbox.lookahead, cpython.frame_at(1)
        return lookahead.watch(items, caller, line, column) if lookahead.windows else items

    def unshadowed(self, callee: Any, name: str) -> Callable[..., Any] | Any:
        """A callee spelled like a tool or a builtin, whose name may by now hold a result."""
        if callable(callee):
            return callee
        # A parameter such as `format=None` is not meant for Python's function.
        if name in _OWN_FUNCTIONS or self._namespace.get(name, NotImplemented) is callee:
            callee = vars(builtins).get(name, callee)
        return self._toolbox.stubs.get(name, callee)


_Place = tuple[int, int]  # line and column


def suspension_points(tree: SyntaxIndex, tool_names: set[str]) -> list[ast.Call]:
    """The calls that may be of a tool, at places where a task can safely be suspended."""
    suspects = _possible_tools(tree, tool_names)
    updates = {f: list(_updates(tree, f)) for f in tree.all(ast.AsyncFunctionDef)}
    return [
        call
        for call in tree.all(ast.Call)
        if isinstance(function := tree.scope(call), ast.AsyncFunctionDef)
        and _root(call.func) in suspects
        and _can_await(tree, call, function)
        and not any(start <= _end(call) <= end for start, end in updates[function])
    ]


def _possible_tools(tree: SyntaxIndex, tool_names: set[str]) -> set[str]:
    """Names that may lead to a tool. Calls through any other keep their full speed."""
    names = set(tool_names)
    passed = False
    for use in tree.all(ast.Name):
        parent = tree.parent[use]
        if use.id not in tool_names or (isinstance(parent, ast.Call) and parent.func is use):
            continue
        passed = True
        statement = next(node for node in tree.ancestors(use) if isinstance(node, ast.stmt))
        stores = (n for n in ast.walk(statement) if isinstance(n, ast.Name))
        names.update(name.id for name in stores if type(name.ctx) is ast.Store)
    called = {call.func.id for call in tree.all(ast.Call) if isinstance(call.func, ast.Name)}
    parameters = {name for _, name in tree.parameters}
    return names | (parameters if passed else parameters & called)


def _can_await(tree: SyntaxIndex, call: ast.Call, function: ast.AsyncFunctionDef) -> bool:
    child: ast.AST = call
    for node in tree.ancestors(call):
        if node is function:
            break
        # A generator would turn asynchronous, and `with` may hold a lock that other tasks want.
        if isinstance(node, ast.GeneratorExp | ast.With):
            return False
        if isinstance(node, ast.AnnAssign) and child is node.annotation:
            return False
        child = node
    return True


def _updates(tree: SyntaxIndex, function: ast.AsyncFunctionDef) -> Iterator[tuple[_Place, _Place]]:
    """The stretches from a read of state that tasks may share to a write of it."""
    writes: dict[ast.Name, ast.AST] = {}
    names = [name for name in tree.all(ast.Name) if tree.scope(name) is function]
    for name in names:
        if write := _write_through(tree, name, function):
            writes[name] = write
    for name, write in writes.items():
        reads = [_start(use) for use in names if use.id == name.id and use not in writes]
        if isinstance(write, ast.AugAssign):
            reads.append(_start(write))
        if reads:
            yield min(reads), _end(write)


def _write_through(tree: SyntaxIndex, name: ast.Name, function: ast.AST) -> ast.AST | None:
    """The statement or call in which `name` is the root of a change that other tasks could see."""
    node: ast.AST = name
    while isinstance(parent := tree.parent[node], ast.Attribute | ast.Subscript):
        if parent.value is not node:
            break
        node = parent
    if type(getattr(node, "ctx", None)) in (ast.Store, ast.Del):
        if node is name and (function, name.id) not in tree.declared_outer:
            return None
        return next(a for a in tree.ancestors(node) if isinstance(a, ast.stmt))
    mutates = isinstance(node, ast.Attribute) and node.attr in _MUTATORS
    return parent if mutates and isinstance(parent, ast.Call) else None


def _root(node: ast.expr) -> str | None:
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _start(node: ast.AST) -> _Place:
    return node.lineno, node.col_offset  # type: ignore[attr-defined]


def _end(node: ast.AST) -> _Place:
    return node.end_lineno, node.end_col_offset  # type: ignore[attr-defined]


_Node = TypeVar("_Node", bound=ast.AST)


def may_need_rewrite(source: str, namespace: Mapping[str, object], toolbox: Toolbox) -> bool:
    """A quick look at the words, which spares most actions the analysis."""
    words = set(_WORD.findall(source))
    if not words.isdisjoint(_TRIGGERS) or ("except" in words and _BARE_EXCEPT.search(source)):
        return True
    if _may_hide_builtin(source, words, namespace) or (
        "for" in words and toolbox.lookahead.windows
    ):
        return True
    tools = words & toolbox.stubs.keys()
    return bool(tools) and (
        "def" in words  # it may be called after a later action has rebound the tool's name
        or "lambda" in words
        or not tools.isdisjoint(_UNCALLED_WORD.findall(source))
        or any(namespace[name] is not toolbox.stubs[name] for name in tools & namespace.keys())
    )


def _may_hide_builtin(source: str, words: set[str], namespace: Mapping[str, object]) -> bool:
    own = words & _OWN_FUNCTIONS
    if own and ("def" in words or "lambda" in words):
        return True
    called = {name for name in own | (words & _PYTHON_FUNCTIONS) if f"{name}(" in source}
    return bool(called) and (
        any(name in namespace for name in called)
        or not called.isdisjoint(_UNCALLED_WORD.findall(source))
    )


def rewrite(module: ast.Module, namespace: Mapping[str, object], toolbox: Toolbox) -> set[str]:
    """Change `module` in place. Returns the global variables that may get pending calls."""
    tree = SyntaxIndex(module)
    positions = AsyncPositions(tree, namespace)
    names = {name.id for name in tree.all(ast.Name)}
    tools = {n for n in names if n in toolbox.stubs or toolbox.starter(namespace.get(n))}
    suspending = [call for call in suspension_points(tree, tools) if call not in positions.calls]

    loops = [*_loops_to_watch(tree, positions, namespace, toolbox)]

    # Nodes are replaced first, while each is still where the index says.
    for call in suspending:
        tree.replace(call, _at(call, ast.Await(_hook("resumed", call))))
    stored = {name.id for name in tree.all(ast.Name) if type(name.ctx) is ast.Store}
    # Calls of Python's other functions keep their full speed.
    hidden = _OWN_FUNCTIONS | {
        n for n in names & _PYTHON_FUNCTIONS if n in stored or n in namespace
    }
    for call in tree.all(ast.Call):
        if (name := called_name(call)) in toolbox.stubs or name in hidden:
            call.func = _hook("unshadowed", call.func, _at(call.func, ast.Constant(name)))
    for hook, calls in (
        ("suspending", suspending),
        ("starting", positions.calls),
        ("receiving", positions.receivers),
    ):
        for call in calls:
            call.func = _hook(hook, call.func)
    for call in positions.maps:
        call.args[0] = _hook("starting", call.args[0])
    for node in tree.all(ast.Await):
        node.value = _hook("awaitable", node.value)
    for handler in filter(_catches_exits, tree.all(ast.ExceptHandler)):
        check = ast.Expr(_at(handler, ast.Call(_hook_named("stop_if_answered", handler), [], [])))
        handler.body.insert(0, _at(handler, check))
    for loop in loops:
        clause = loop if isinstance(loop, ast.For) else loop.generators[0]
        place = (_at(clause.iter, ast.Constant(each)) for each in _start(loop))
        clause.iter = _hook("looping", clause.iter, *place)
    return positions.globals


def _loops_to_watch(
    tree: SyntaxIndex, positions: AsyncPositions, namespace: Mapping[str, object], toolbox: Toolbox
) -> Iterator[Any]:
    """Those that may wait for call after call of a tool that can run ahead."""
    if not (windows := toolbox.lookahead.windows):
        return
    functions: tuple[Any, ...] = (*tree.all(ast.FunctionDef), *tree.all(ast.AsyncFunctionDef))
    defined = {node.name for node in functions}

    def may_lead_there(name: str | None) -> bool:
        value = namespace.get(name or "")
        is_own = type(value) is FunctionType and value.__code__.co_filename.startswith("<")
        return name in windows or name in defined or is_own

    for loop in (node for kind in LOOPS for node in tree.all(kind)):
        calls = [node for node in ast.walk(loop) if isinstance(node, ast.Call)]
        started = (call for call in calls if call in positions.calls)
        is_serial = all(isinstance(tree.parent[call], ast.Await) for call in started)
        is_async = any(clause.is_async for clause in getattr(loop, "generators", ()))
        if is_serial and not is_async and any(may_lead_there(called_name(c)) for c in calls):
            yield loop


def _catches_exits(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or any(
        isinstance(node, ast.Name) and node.id in _CATCH_ALLS for node in ast.walk(handler.type)
    )


def _hook(name: str, subject: ast.expr, *more: ast.expr) -> ast.Call:
    return _at(subject, ast.Call(_hook_named(name, subject), [subject, *more], []))


def _hook_named(name: str, place: ast.AST) -> ast.Attribute:
    hooks = _at(place, ast.Name(HOOKS_NAME, ast.Load()))
    return _at(place, ast.Attribute(hooks, name, ast.Load()))


def _at(place: ast.AST, node: _Node) -> _Node:
    return ast.copy_location(node, place)


class CompiledAction(NamedTuple):
    parts: list[CodeType]  # to be evaluated in order; the last one gives the action's value
    pending_globals: set[str]
    statements: Sequence[ast.stmt] = ()  # none for an expression that has no way to change data

    @property
    def awaits(self) -> bool:
        return any(part.co_flags & CO_COROUTINE for part in self.parts)


class Compiler:
    def __init__(self, namespace: dict[str, Any], toolbox: Toolbox) -> None:
        self._namespace = namespace
        self._toolbox = toolbox
        self.flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._spent: str | None = None  # the last action, if none of its code can run again

    def compile(self, source: str, filename: str) -> CompiledAction:
        """Raises SyntaxError for any source that is not a program."""
        if self._spent:
            linecache.cache.pop(self._spent, None)
        self._spent = filename
        lines = io.StringIO(source, newline=None).readlines()
        if lines and not lines[-1].endswith("\n"):
            lines[-1] += "\n"
        # With no modification time, the entry survives `linecache.checkcache`.
        linecache.cache[filename] = (len(source), None, lines, filename)
        if "\0" in source:
            number, line = next((n, line) for n, line in enumerate(lines, 1) if "\0" in line)
            place = (filename, number, line.index("\0") + 1, line.replace("\0", " "))
            raise SyntaxError("source code cannot contain null bytes", place)
        try:
            program = self._compile(source, filename)
        except SyntaxError as error:
            if error.text is None and error.lineno:  # found after parsing, with the text gone
                error.text = linecache.getline(filename, error.lineno)
            raise
        except (RecursionError, MemoryError):  # how the parser reports that its stack is full
            raise SyntaxError("the code is nested too deeply to compile") from None
        except UnicodeError as error:
            raise SyntaxError(f"the code is not valid text: {error}") from None
        if any(CodeType in map(type, part.co_consts) for part in program.parts):
            self._spent = None  # a later traceback may pass through its functions
        return program

    def _compile(self, source: str, filename: str) -> CompiledAction:
        may_change = may_need_rewrite(source, self._namespace, self._toolbox)
        if not may_change and not _NEEDS_TREE.search(source):
            with suppress(SyntaxError):  # a lone expression needs no tree, which is half the cost
                return CompiledAction([compile(source, filename, "eval", self.flags, True)], set())
        module = compile(source, filename, "exec", self.flags | ast.PyCF_ONLY_AST, True)
        pending_globals: set[str] = set()
        if may_change:
            pending_globals = rewrite(module, self._namespace, self._toolbox)
        statements = [*module.body]
        ends_in_expression = module.body and isinstance(module.body[-1], ast.Expr)
        last = ast.Expression(module.body.pop().value) if ends_in_expression else None
        parts = []
        if module.body:
            parts.append(compile(module, filename, "exec", self.flags, True))
            # As in a notebook, the import holds for later actions too.
            self.flags |= parts[0].co_flags & __future__.annotations.compiler_flag
        if last:
            parts.append(compile(last, filename, "eval", self.flags, True))
        return CompiledAction(parts, pending_globals, statements)
