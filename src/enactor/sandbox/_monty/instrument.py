"""Puts the prelude's hooks into an action's source. It adds text within lines, so none moves."""

import ast
import builtins
import warnings
from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import accumulate
from typing import NamedTuple

_CATCH_ALLS = frozenset({"BaseException", "SystemExit"})
_STOP_EARLY = ("any", "all", "next")

_TAKE_AWAITABLES = frozenset({"gather", "create_task", "run"})


class _Wrap(NamedTuple):
    start: int  # in bytes, as `ast` counts columns
    end: int
    before: str
    after: str


def instrument(code: str, tools: Container[str], variables: Container[str] = ()) -> str:
    """Raises what `ast.parse` does."""
    with warnings.catch_warnings(action="ignore"):  # they are about the model's code, not ours
        module = ast.parse(code)
    source = _Source(code)
    return source.wrapped(list(_wraps(module, source, tools, _hidden(module, variables))))


def _hidden(module: ast.Module, variables: Container[str]) -> set[str]:
    """The builtins that the code names, and whose names may hold data."""
    names = [node for node in ast.walk(module) if isinstance(node, ast.Name)]
    bound = {name.id for name in names if type(name.ctx) is ast.Store or name.id in variables}
    parameters = {node.arg for node in ast.walk(module) if isinstance(node, ast.arg)}
    return {"final_answer", *(bound - parameters) & vars(builtins).keys()}


def _wraps(
    module: ast.Module, source: "_Source", tools: Container[str], hidden: set[str]
) -> Iterator[_Wrap]:
    """Of two around the same expression, the outer comes first."""
    nodes = list(ast.walk(module))
    # Text that is added to an f-string could show, and before Python 3.12 positions there are off.
    quoted = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in _parts(node)}
    nodes = [node for node in nodes if node not in quoted]
    positions = AwaitedExpressions(nodes)

    if module.body and isinstance(last := module.body[-1], ast.Expr):
        yield source.hook("__show__", last.value)
    awaited_in_text = [n.value for n in quoted if isinstance(n, ast.Await) and source.is_await(n)]
    for value in positions.single + awaited_in_text:
        yield source.hook("__awaitable__", value)
    for values in positions.spread:
        yield source.hook("__awaitables__", values)
    for node in nodes:
        if isinstance(node, ast.Call):
            name = node.func.id if isinstance(node.func, ast.Name) else ""
            waits = node not in positions.calls
            if name in tools or name in hidden or not waits:
                yield source.hook("__calling__", node.func, node.lineno, waits, name)
            elif name in _STOP_EARLY and node.args and isinstance(node.args[0], ast.GeneratorExp):
                yield from _stopping_early(node.args[0], name, source)
        elif isinstance(node, ast.ExceptHandler):
            if node.type is None:
                after_keyword = source.offset(node.lineno, node.col_offset) + len("except")
                yield _Wrap(after_keyword, after_keyword, " __unless_answered__()", "")
            elif any(isinstance(n, ast.Name) and n.id in _CATCH_ALLS for n in ast.walk(node.type)):
                yield source.hook("__unless_answered__", node.type)


def _stopping_early(generator: ast.GeneratorExp, taker: str, source: "_Source") -> Iterator[_Wrap]:
    """Monty builds the whole list. So once an item settles the result, no other is evaluated."""
    first, *inner = generator.generators
    start = source.offset(first.target.lineno, first.target.col_offset)
    if not source.follows_for(start):
        return
    if taker == "next":
        yield source.around(generator, "(iter(", "))")
    yield _Wrap(start, start, "__settled__ in [[]] for ", "")
    item = f"(__settled__[0] if __settled__ else __settle__(__settled__, {taker!r}, ("
    yield source.around(generator.elt, item, ")))")
    for clause in inner:
        yield source.around(clause.iter, "([] if __settled__ else (", "))")
    for condition in (each for clause in generator.generators for each in clause.ifs):
        yield source.around(condition, "(not __settled__ and (", "))")


def _parts(text: ast.JoinedStr) -> Iterator[ast.AST]:
    return (part for value in text.values for part in ast.walk(value))


class _Source:
    def __init__(self, code: str) -> None:
        self._bytes = code.encode()
        self._line_starts = [0, *accumulate(map(len, self._bytes.splitlines(keepends=True)))]

    def offset(self, line: int, column: int) -> int:
        return self._line_starts[line - 1] + column

    def is_await(self, node: ast.Await) -> bool:
        return self._bytes.startswith(b"await", self.offset(node.lineno, node.col_offset))

    def follows_for(self, offset: int) -> bool:
        return self._bytes[max(0, offset - 200) : offset].rstrip().endswith(b"for")

    def hook(self, name: str, node: ast.expr, *arguments: object) -> _Wrap:
        return self.around(node, f"({name}((", f"){''.join(f', {a!r}' for a in arguments)}))")

    def around(self, node: ast.expr, before: str, after: str) -> _Wrap:
        assert node.end_lineno is not None
        assert node.end_col_offset is not None
        start = self.offset(node.lineno, node.col_offset)
        end = self.offset(node.end_lineno, node.end_col_offset)
        return _Wrap(start, end, before, after)

    def wrapped(self, wraps: list[_Wrap]) -> str:
        outer_first = sorted(wraps, key=lambda wrap: wrap.start - wrap.end)
        closings = [(wrap.end, wrap.after) for wrap in reversed(outer_first)]
        openings = [(wrap.start, wrap.before) for wrap in outer_first]
        pieces, done = [], 0
        for offset, text in sorted(closings + openings, key=lambda insertion: insertion[0]):
            pieces += [self._bytes[done:offset].decode(), text]
            done = offset
        return "".join([*pieces, self._bytes[done:].decode()])


class AwaitedExpressions:
    """Errs towards blocking: a call that is missed here is still right, only not concurrent."""

    def __init__(self, nodes: list[ast.AST]) -> None:
        self.single: list[ast.expr] = []  # each must give an awaitable
        self.spread: list[ast.expr] = []  # each must give an iterable of them
        self.calls: set[ast.Call] = set()  # whose results go nowhere else

        self._reads: defaultdict[str, set[ast.expr]] = defaultdict(set)
        self._assigned: defaultdict[str, list[ast.expr]] = defaultdict(list)
        self._appended: defaultdict[str, list[ast.expr]] = defaultdict(list)
        self._receivers = set(_spellings_of_receivers(nodes))
        for node in nodes:
            self._index(node)
        for node in self.single:
            self._await_one(node)
        for node in self.spread:
            self._await_each(node)

    def _index(self, node: ast.AST) -> None:
        match node:
            case ast.Await(value):
                self.single.append(value)
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if (
                value
            ):
                self._assigned[name].append(value)
            case ast.Call(ast.Attribute(ast.Name(name) as holder, "append"), [item]):
                self._appended[name].append(item)
                self._reads[name] ^= {holder}  # cancels the read that the name itself counts as
            case ast.Call(func, args) if _spelling(func) in self._receivers:
                self.single += [arg for arg in args if not isinstance(arg, ast.Starred)]
                self.spread += [arg.value for arg in args if isinstance(arg, ast.Starred)]
            case ast.Name(name, ast.Load()):
                self._reads[name] ^= {node}

    def _await_one(self, node: ast.expr) -> None:
        match node:
            case ast.Call():
                self.calls.add(node)
            case ast.IfExp(_, body, orelse):
                self._await_one(body)
                self._await_one(orelse)
            case ast.Name(name) if self._is_last_read(node):
                for value in self._assigned.pop(name, ()):
                    self._await_one(value)

    def _await_each(self, node: ast.expr) -> None:
        match node:
            case ast.ListComp(item) | ast.GeneratorExp(item):
                self._await_one(item)
            case ast.List(items) | ast.Tuple(items):
                for item in items:
                    self._await_one(item)
            case ast.Name(name) if self._is_last_read(node):
                for value in self._assigned.pop(name, ()):
                    self._await_each(value)
                for item in self._appended.pop(name, ()):
                    self._await_one(item)

    def _is_last_read(self, awaited: ast.Name) -> bool:
        """Strike off one read of a variable. True once all of them have proved to be awaited."""
        self._reads[awaited.id].discard(awaited)
        return not self._reads[awaited.id]


def _spellings_of_receivers(nodes: list[ast.AST]) -> Iterator[str]:
    modules = ["asyncio"]
    for node in nodes:
        match node:
            case ast.alias("asyncio", str(alias)):
                modules.append(alias)
            case ast.ImportFrom("asyncio", names):
                yield from (n.asname or n.name for n in names if n.name in _TAKE_AWAITABLES)
    yield from (f"{module}.{name}" for module in modules for name in _TAKE_AWAITABLES)


def _spelling(callee: ast.expr) -> str | None:
    match callee:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(module), name):
            return f"{module}.{name}"
    return None
