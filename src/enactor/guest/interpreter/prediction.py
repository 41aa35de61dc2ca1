"""Working out which calls a loop will make, by walking its syntax ahead of the real code.

It only reads, and only from plain data: no code of the model's is run, and nothing is changed or
used up. Whatever it cannot work out so, such as a call's result, is `UNKNOWN`, and a call that
depends on that is not predicted. It may still be wrong, which costs only an unused read.
"""

import ast
import functools
import linecache
from collections.abc import Callable, Container, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from . import plain_data
from .plain_data import UNKNOWN, Own, attempt, bare, is_plain, is_plain_throughout

LOOPS = (ast.For, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MAX_DEPTH = 4  # of the model's own functions
_MOST_SIDE_ROUNDS = 100  # of an inner loop that calls no tool, after which it is passed over
_FILE_WRITERS = ("write", "savefig", "to_csv", "to_excel", "to_parquet")  # as their names begin
_COMPOUNDS = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Slice, ast.FormattedValue, ast.JoinedStr),
    *(ast.List, ast.Tuple, ast.Set, ast.Dict),
)


class Predicted(NamedTuple):
    tool: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    line: int


# None is yielded for each round, so that whoever reads can bound the work.
Walk = Generator[Predicted | None, None, Any]


class _Leave(Exception):
    """Out of a round, a loop or a function, as `statement` says."""

    def __init__(self, statement: type[ast.AST], value: Any = UNKNOWN) -> None:
        self.statement, self.value = statement, value


class _Stop(Exception):
    """Nothing past this point is to be predicted."""


@dataclass
class Course:
    """What all the scopes of one walk share."""

    name_of: Callable[[Any], str | None]  # of a tool
    windows: Container[str]  # the tools that may run ahead
    # For each object that the loop changes: itself, and the items that were set, if only that.
    cells: dict[int, tuple[Any, dict[Any, Any] | None]] = field(default_factory=dict)
    loops: int = 0  # that the walk is in
    has_inner_calls: bool = False


def node_at(filename: str, line: int, column: int | None = None) -> Any:
    """The loop at this place of an action; with no column, the function. None if it sleeps."""
    return _places("".join(linecache.getlines(filename))).get((line, column), UNKNOWN)


@functools.lru_cache(maxsize=16)
def _places(source: str) -> dict[tuple[int, int | None], ast.AST | None]:
    """Code that sleeps waits for a change, or keeps to a rate. Either way it must not be outrun."""
    places: dict[tuple[int, int | None], ast.AST | None] = {}
    for node in ast.walk(ast.parse(source)):
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        if isinstance(node, (*LOOPS, ast.FunctionDef, ast.AsyncFunctionDef)):
            names = {getattr(each, "id", getattr(each, "attr", "")) for each in ast.walk(node)}
            line = [*getattr(node, "decorator_list", ()), node][0].lineno  # as its code has it
            place = line, None if is_function else node.col_offset
            places[place] = None if "sleep" in names else node
    return places


class Predictor:
    """One scope of the walk."""

    def __init__(
        self, course: Course, names: dict[str, Any], outer: Mapping[str, Any], depth: int = 0
    ) -> None:
        self._course, self._names, self._outer, self._depth = course, names, outer, depth
        self._cells = course.cells

    def loop(self, node: Any, items: Any = UNKNOWN) -> Walk:
        """`items` are those of its first `for`, if they are known already."""
        self._course.loops += 1
        try:
            if isinstance(node, ast.For):
                yield from self._rounds(node, items, lambda: self._block(node.body))
                return UNKNOWN
            inner = Predictor(self._course, dict(self._names), self._outer, self._depth)
            parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            made: list[Any] = []
            yield from inner._clauses(node.generators, parts, items, made)
            is_known = not isinstance(node, ast.DictComp | ast.SetComp) and self._are_whole(made)
            return made if is_known else UNKNOWN
        finally:
            self._course.loops -= 1

    def _inner_loop(self, node: ast.AST) -> Walk:
        walk = self.loop(node)
        if any(type(self._look_up(name)) is FunctionType for name in _called_names(node)):
            return (yield from walk)
        try:
            for _ in range(_MOST_SIDE_ROUNDS):
                next(walk)
        except StopIteration as end:
            return end.value
        walk.close()
        if isinstance(node, ast.For):
            self._forget(node)
        return UNKNOWN

    def _rounds(self, clause: Any, items: Any, body: Callable[[], Walk]) -> Walk:
        """False if the items are not known."""
        if items is UNKNOWN:
            items = yield from self._value(clause.iter)
        if not self._is_readable(items) or (items := attempt(iter, bare(items))) is UNKNOWN:
            self._forget(clause)
            return False
        for item in items:
            yield None
            yield from self._bind(clause.target, item)
            try:
                yield from body()
            except _Leave as leave:
                if leave.statement is ast.Break:
                    break
                if leave.statement is not ast.Continue:
                    raise
        return True

    def _clauses(
        self, clauses: list[ast.comprehension], parts: list[ast.expr], items: Any, made: list[Any]
    ) -> Walk:
        def keep(value: Any) -> None:
            if not made or made[-1] is not UNKNOWN:
                made.append(value)

        def body() -> Walk:
            for test in clauses[0].ifs:
                if not (truth := self._truth((yield from self._value(test)))):
                    return keep(UNKNOWN) if truth is None else None
            if clauses[1:]:
                return (yield from self._clauses(clauses[1:], parts, UNKNOWN, made))
            return keep((yield from self._values(parts))[0])

        if not (yield from self._rounds(clauses[0], items, body)):
            keep(UNKNOWN)

    def _may_write(self) -> None:
        """A write would end this walk's use. Inner loops then do better each by itself."""
        if self._course.has_inner_calls:
            raise _Stop

    # Statements

    def _block(self, statements: Iterable[ast.stmt]) -> Walk:
        for statement in statements:
            yield from self._statement(statement)

    def _statement(self, node: ast.stmt) -> Walk:
        match node:
            case ast.Expr():
                yield from self._value(node.value)
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                value = yield from self._value(node.value)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    yield from self._bind(target, value)
            case ast.AugAssign():
                value = yield from self._value(_unaugmented(node))
                yield from self._bind(
                    node.target, value if type(value) in plain_data.CONSTANTS else UNKNOWN
                )
            case ast.For():
                yield from self._inner_loop(node)
            case ast.If():
                yield from self._if(node)
            case ast.Try():
                yield from self._try(node)
            case ast.With() | ast.AsyncWith():
                for each in node.items:
                    self._forget(each)
                yield from self._block(node.body)
            case ast.Return():
                raise _Leave(ast.Return, (yield from self._value(node.value)))
            case ast.Break() | ast.Continue() | ast.Raise():
                raise _Leave(type(node))
            case _:
                self._forget(node)

    def _try(self, node: ast.Try) -> Walk:
        """As if no call failed."""
        try:
            yield from self._block([*node.body, *node.orelse, *node.finalbody])
        except _Leave as leave:
            if leave.statement is ast.Raise and node.handlers:
                raise _Leave(ast.Return if self._depth else ast.Continue) from None
            raise

    def _if(self, node: ast.If) -> Walk:
        if (truth := self._truth((yield from self._value(node.test)))) is not None:
            return (yield from self._block(node.body if truth else node.orelse))
        self._forget(node)
        # It may guard the rest of the round. That it ends the whole loop is a risk to take.
        kinds = {type(each) for each in ast.walk(node)}
        if ast.Continue in kinds or (self._depth and ast.Return in kinds):
            raise _Leave(ast.Continue if ast.Continue in kinds else ast.Return)
        return None

    def _bind(self, target: ast.expr, value: Any) -> Walk:
        match target:
            case ast.Name():
                self._names[target.id] = value
            case ast.Tuple() | ast.List() if self._has_items(value, len(target.elts)):
                for each, item in zip(target.elts, value, strict=True):
                    yield from self._bind(each, item)
            case ast.Subscript():
                holder, key = yield from self._values([target.value, target.slice])
                self._change(holder, key, value)
            case ast.Attribute():
                self._change((yield from self._value(target.value)), target.attr, value)
            case _:
                self._forget(target)

    def _change(self, holder: Any, key: Any = UNKNOWN, value: Any = UNKNOWN) -> None:
        _, cells = self._cells.setdefault(id(holder), (holder, {}))
        if cells is not None and type(key) in (str, int):
            cells[key] = value
        else:
            self._cells[id(holder)] = holder, None

    def _forget(self, node: ast.AST) -> None:
        for each in ast.walk(node):
            if isinstance(each, ast.Name) and type(each.ctx) is not ast.Load:
                self._names[each.id] = UNKNOWN
            elif isinstance(each, ast.Name):
                self._look_up(each.id)  # it may write
            elif isinstance(each, ast.Attribute) and each.attr.startswith(_FILE_WRITERS):
                self._may_write()

    # Expressions

    def _values(self, nodes: Iterable[ast.expr]) -> Walk:
        values = []
        for node in nodes:
            values.append((yield from self._value(node)))
        return values

    def _value(self, node: ast.expr | None) -> Walk:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self._look_up(node.id)
            case ast.Await():
                return (yield from self._value(node.value))
            case ast.Yield():
                yield from self._value(node.value)
            case ast.Call():
                return (yield from self._call(node))
            case ast.Attribute():
                holder = yield from self._value(node.value)
                return self._part(holder, node.attr, plain_data.attribute)
            case ast.Subscript():
                holder, key = yield from self._values([node.value, node.slice])
                return self._part(holder, key, plain_data.item) if self._is_whole(key) else UNKNOWN
            case ast.BoolOp() | ast.IfExp():
                return (yield from self._choice(node))
            case ast.NamedExpr():
                yield from self._bind(node.target, value := (yield from self._value(node.value)))
                return value
        if isinstance(node, LOOPS):
            return (yield from self._inner_loop(node))
        return (yield from self._compound(node)) if isinstance(node, _COMPOUNDS) else UNKNOWN

    def _look_up(self, name: str) -> Any:
        builtins = self._outer.get("__builtins__", {})
        builtins = vars(builtins) if isinstance(builtins, ModuleType) else builtins
        value = self._names.get(name, self._outer.get(name, builtins.get(name, UNKNOWN)))
        tool = self._course.name_of(value)
        if name == "open" or (tool and tool not in self._course.windows):
            self._may_write()
        return value

    def _part(self, holder: Any, key: Any, read: Callable[[Any, Any], Any]) -> Any:
        _, cells = self._cells.get(id(holder), (None, {}))
        if holder is UNKNOWN or cells is None:
            return UNKNOWN
        is_set = type(key) in (str, int) and key in cells
        return cells[key] if is_set else attempt(read, holder, key)

    def _choice(self, node: ast.BoolOp | ast.IfExp) -> Walk:
        if isinstance(node, ast.IfExp):
            truth = self._truth((yield from self._value(node.test)))
            branch = None if truth is None else node.body if truth else node.orelse
            return (yield from self._value(branch))
        for operand in node.values[:-1]:
            truth = self._truth(value := (yield from self._value(operand)))
            if truth is None or truth == isinstance(node.op, ast.Or):
                return UNKNOWN if truth is None else value
        return (yield from self._value(node.values[-1]))

    def _compound(self, node: ast.expr) -> Walk:
        code, operands = _with_operands(node)
        values = yield from self._values(operands)
        looked_into = values
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
            if len(values) == 2 and type(values[1]) in (dict, set):
                key, holder = values
                _, cells = self._cells.get(id(holder), (None, {}))
                if cells is not None and type(key) in (str, int):
                    looked_into = values = [key, [key] * (key in cells or key in holder)]
        elif isinstance(node, ast.List | ast.Tuple) or _is_identity_test(node):
            looked_into = []
        elif isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            held = {value for key, value in pairs if key}
            looked_into = [v for v, each in zip(values, operands, strict=True) if each not in held]
        if not (self._are_whole(values) and is_plain_throughout(*looked_into, with_classes=True)):
            return UNKNOWN
        names = {f"_{n}": value for n, value in enumerate(values)}
        return attempt(eval, code, names | {"__name__": __name__})

    def _call(self, node: ast.Call) -> Walk:
        callee = holder = yield from self._value(getattr(node.func, "value", node.func))
        args: list[Any] = []
        for each in node.args:
            value = yield from self._value(each.value if isinstance(each, ast.Starred) else each)
            if not isinstance(each, ast.Starred):
                args.append(value)
            elif type(value) in (list, tuple) and self._is_whole(value):
                args += value
            else:
                callee = holder = UNKNOWN
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = yield from self._value(keyword.value)
            is_spread = keyword.arg is None and type(value) is dict and self._is_whole(value)
            kwargs |= value if is_spread else {keyword.arg or "": value if keyword.arg else UNKNOWN}
        if isinstance(node.func, ast.Attribute):
            callee = self._method(holder, node.func.attr, args)
        elif not isinstance(node.func, ast.Name):
            return UNKNOWN
        given, course = [*args, *kwargs.values()], self._course
        if tool := course.name_of(callee):
            is_known = self._are_whole(given) and is_plain_throughout(*given, with_classes=True)
            if is_known and tool in course.windows:
                course.has_inner_calls |= course.loops > 1
                yield Predicted(tool, tuple(args), kwargs, node.lineno)
        elif plain_data.is_pure(callee) and self._are_whole(given):
            return attempt(plain_data.call_pure, callee, args, kwargs)
        elif type(callee) is FunctionType and self._depth < _MAX_DEPTH:
            return (yield from self._enter(callee, args, kwargs))
        return UNKNOWN

    def _method(self, holder: Any, name: str, args: list[Any]) -> Any:
        if name.startswith(_FILE_WRITERS):
            self._may_write()
        if type(holder) is ModuleType:
            return vars(holder).get(name, UNKNOWN)
        if type(holder) is set and name == "add":
            self._change(holder, *args[:1])
        elif name not in plain_data.METHODS and type(holder) in (list, dict, set):
            self._change(holder)
        return plain_data.method(holder, name) if self._is_whole(holder) else UNKNOWN

    def _enter(self, function: FunctionType, args: list[Any], kwargs: dict[str, Any]) -> Walk:
        import inspect

        code = function.__code__
        if not code.co_filename.startswith("<") or inspect.isgeneratorfunction(function):
            return UNKNOWN
        node = node_at(code.co_filename, code.co_firstlineno)
        if node is None or "sleep" in code.co_names:
            raise _Stop
        if getattr(node, "name", None) != code.co_name:  # a lambda, or not the code's own
            return UNKNOWN
        signature = inspect.signature(function, follow_wrapped=False)
        if (bound := attempt(signature.bind, *args, **kwargs)) is UNKNOWN:
            return UNKNOWN
        bound.apply_defaults()
        names = dict.fromkeys((*code.co_varnames, *code.co_cellvars), UNKNOWN)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            names[name] = attempt(getattr, cell, "cell_contents")
        names |= bound.arguments
        inner = Predictor(self._course, names, function.__globals__, self._depth + 1)
        try:
            yield from inner._block(node.body)
        except _Leave as leave:
            if leave.statement is ast.Raise:
                raise
            return leave.value
        return None

    def _is_whole(self, value: Any) -> bool:
        """It is known, and the loop has changed no part of it."""
        return value is not UNKNOWN and id(value) not in self._cells

    def _are_whole(self, values: Iterable[Any]) -> bool:
        return all(map(self._is_whole, values))

    def _is_readable(self, value: Any) -> bool:
        return self._is_whole(value) and is_plain(value)

    def _has_items(self, value: Any, count: int) -> bool:
        is_sequence = issubclass(kind := type(value), tuple | list) and kind is not Own
        return is_sequence and self._is_readable(value) and len(value) == count

    def _truth(self, value: Any) -> bool | None:
        truth = attempt(bool, value) if self._is_readable(value) else UNKNOWN
        return None if truth is UNKNOWN else truth


def _is_identity_test(node: ast.expr) -> bool:
    return isinstance(node, ast.Compare) and {*map(type, node.ops)} <= {ast.Is, ast.IsNot}


@functools.lru_cache(maxsize=256)
def _called_names(node: ast.AST) -> set[str]:
    callees = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
    return {callee.id for callee in callees if isinstance(callee, ast.Name)}


@functools.lru_cache(maxsize=256)
def _unaugmented(node: ast.AugAssign) -> ast.BinOp:
    return ast.BinOp(node.target, node.op, node.value)


@functools.lru_cache(maxsize=1024)
def _with_operands(node: ast.expr) -> tuple[CodeType, list[ast.expr]]:
    """Code for the node's own operation, on `_0`, `_1` and so on; and what those stand for."""
    operands: list[ast.expr] = []

    def replaced(part: Any) -> Any:
        if isinstance(part, list):
            return [*map(replaced, part)]
        if isinstance(part, ast.FormattedValue | ast.JoinedStr):
            return rebuilt(part)
        is_text = isinstance(node, ast.JoinedStr) and isinstance(part, ast.Constant)
        if is_text or not isinstance(part, ast.expr):
            return part
        operands.append(part)
        return ast.Name(f"_{len(operands) - 1}", ast.Load())

    def rebuilt(part: ast.expr) -> ast.expr:
        return type(part)(**{name: replaced(value) for name, value in ast.iter_fields(part)})

    own = rebuilt(node)
    if isinstance(own, ast.Slice):  # which stands only in a subscript
        bounds = [each or ast.Constant(None) for each in (own.lower, own.upper, own.step)]
        own = ast.Call(ast.Name("slice", ast.Load()), bounds, [])
    tree = ast.fix_missing_locations(ast.Expression(own))
    return compile(tree, "<prediction>", "eval"), operands
