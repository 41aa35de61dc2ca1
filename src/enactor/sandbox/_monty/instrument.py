"""Puts the prelude's hooks into an action's source. It adds text within lines, so none moves."""

import ast
import warnings
from collections.abc import Container, Iterator
from itertools import accumulate
from typing import NamedTuple

from enactor.sandbox._monty.positions import AsyncPositions

_CATCH_ALLS = frozenset({"BaseException", "SystemExit"})
_STOP_EARLY = ("any", "all", "next")


class _Wrap(NamedTuple):
    start: int  # in bytes, as `ast` counts columns
    end: int
    before: str
    after: str


def instrument(code: str, tools: Container[str]) -> str:
    """Raises what `ast.parse` does."""
    with warnings.catch_warnings(action="ignore"):  # they are about the model's code, not ours
        module = ast.parse(code)
    source = _Source(code)
    return source.wrapped(list(_wraps(module, source, tools)))


def _wraps(module: ast.Module, source: "_Source", tools: Container[str]) -> Iterator[_Wrap]:
    """Of two around the same expression, the outer comes first."""
    nodes = list(ast.walk(module))
    # Text that is added to an f-string could show, and before Python 3.12 positions there are off.
    quoted = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in _parts(node)}
    nodes = [node for node in nodes if node not in quoted]
    positions = AsyncPositions(nodes)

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
            if name in tools or not waits:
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
